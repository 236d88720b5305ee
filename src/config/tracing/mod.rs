//! Where spans go and which calls get one, from `otlp-endpoint` and OpenTelemetry's variables.
//! Those may be meant for another program, so they alone never keep standpipe from starting.

mod variables;

use std::time::Duration;

use rustls::pki_types::CertificateDer;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};
use variables::Variables;

use super::environment::Environment;
use super::roots::read_roots;
use super::url::{Url, http_setting};

const PATH: &str = "/v1/traces";
/// The largest queue or batch, in spans.
const MAX_SPANS: u32 = 1 << 20;

/// The setting `otlp-endpoint`.
#[derive(Clone, Default, PartialEq)]
pub enum OtlpEndpoint {
    /// The variables decide.
    #[default]
    Unset,
    Off,
    Url(String),
}

/// No `Debug`: the URL and the headers hold secrets.
#[derive(Clone, PartialEq)]
pub struct Tracing {
    /// A valid HTTP URL, which spans are posted to.
    pub url: String,
    pub headers: HeaderMap,
    /// Trusted beside the system's.
    pub roots: Vec<CertificateDer<'static>>,
    pub gzip: bool,
    /// For one batch, with its retries.
    pub timeout: Duration,
    /// How long a span may wait for its batch to fill.
    pub delay: Duration,
    /// How many spans of each loop may wait.
    pub max_queue: usize,
    pub max_batch: usize,
    pub sampler: Sampler,
    /// Of two attributes with one name, the later counts.
    pub resource: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    /// A call that has a parent is sampled if its parent is.
    pub follows_parent: bool,
    /// The share of other traces that are sampled.
    pub ratio: f64,
}

impl Tracing {
    /// `None` where there are to be no spans.
    pub(super) fn resolve(
        endpoint: &OtlpEndpoint,
        environment: &Environment,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Tracing>, String> {
        let mut variables = Variables::new(environment, warnings);
        match endpoint {
            OtlpEndpoint::Off => Ok(None),
            OtlpEndpoint::Url(url) => Tracing::from_setting(url, &mut variables)
                .map_err(|why| format!("{why} (otlp-endpoint)")),
            OtlpEndpoint::Unset => Tracing::from_variables(&mut variables).or_else(|why| {
                variables.warn(format!("{why}; no spans will be sent"));
                Ok(None)
            }),
        }
    }

    fn from_setting(url: &str, variables: &mut Variables) -> Result<Option<Tracing>, String> {
        if let Some(name) = disabled_by(variables) {
            variables.warn(format!("{name} turns tracing off, though otlp-endpoint is set"));
            return Ok(None);
        }
        Tracing::new(with_path(url), variables).map(Some)
    }

    fn from_variables(variables: &mut Variables) -> Result<Option<Tracing>, String> {
        let Some((name, url)) = variables.exporter("ENDPOINT") else { return Ok(None) };
        if disabled_by(variables).is_some() {
            return Ok(None);
        }
        let protocol = variables.exporter("PROTOCOL");
        if let Some((name, _)) = protocol.filter(|(_, value)| value.eq_ignore_ascii_case("grpc")) {
            return Err(format!("{name} is grpc, and standpipe exports only over HTTP"));
        }
        let url = check_endpoint(url).map_err(|why| format!("{name} {why}"))?;
        let url = if name.contains("TRACES") { url } else { with_path(&url) };
        Tracing::new(url, variables).map(Some)
    }

    fn new(url: String, variables: &mut Variables) -> Result<Tracing, String> {
        variables.choice(variables.exporter("PROTOCOL"), &[("http/protobuf", ())]);
        let compression = variables.exporter("COMPRESSION");
        let roots = variables.exporter("CERTIFICATE");
        let roots = roots.map(|(name, path)| read_roots(&variables.path(path)?, &name));
        let mut number = |name, least| variables.number(variables.get(name), least);
        let delay = number("OTEL_BSP_SCHEDULE_DELAY", 0).unwrap_or(5000);
        let max_queue = number("OTEL_BSP_MAX_QUEUE_SIZE", 1).unwrap_or(2048).min(MAX_SPANS);
        let max_batch = number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 1).unwrap_or(512).min(max_queue);
        let timeouts = [
            number("OTEL_BSP_EXPORT_TIMEOUT", 0).unwrap_or(30_000),
            variables.number(variables.exporter("TIMEOUT"), 0).unwrap_or(10_000),
        ];
        // Zero stands for no limit.
        let timeout = timeouts.into_iter().filter(|&millis| millis > 0).min().unwrap_or(u32::MAX);
        Ok(Tracing {
            url,
            headers: headers(variables)?,
            roots: roots.transpose()?.unwrap_or_default(),
            gzip: variables.choice(compression, &[("gzip", true), ("none", false)]) == Some(true),
            timeout: Duration::from_millis(timeout.into()),
            delay: Duration::from_millis(delay.into()),
            max_queue: max_queue as usize,
            max_batch: max_batch as usize,
            sampler: sampler(variables),
            resource: resource(variables),
        })
    }
}

/// Checks a collector's URL. The error quotes none of it.
pub(super) fn check_endpoint(text: &str) -> Result<String, String> {
    let url = http_setting(text)?;
    Url::parse(&url).map_err(|error| format!("has an {error}"))?;
    ureq::http::Uri::try_from(&url).map_err(|error| format!("is not a URL: {error}"))?;
    Ok(url)
}

/// A collector's URL with the path for traces, unless it ends in that already.
fn with_path(url: &str) -> String {
    let (base, query) = url.split_at(url.find(['?', '#']).unwrap_or(url.len()));
    let base = base.trim_end_matches('/');
    format!("{}{PATH}{query}", base.strip_suffix(PATH).unwrap_or(base))
}

/// The variable that turns tracing off, if one does.
fn disabled_by(variables: &mut Variables) -> Option<&'static str> {
    let [disabled, exporters] = ["OTEL_SDK_DISABLED", "OTEL_TRACES_EXPORTER"];
    if variables.choice(variables.get(disabled), &[("true", true), ("false", false)]) == Some(true)
    {
        return Some(disabled);
    }
    let (_, names) = variables.get(exporters)?;
    (!names.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"))).then_some(exporters)
}

fn headers(variables: &Variables) -> Result<HeaderMap, String> {
    let Some((name, list)) = variables.exporter("HEADERS") else { return Ok(HeaderMap::new()) };
    let header = |(key, value): (String, String)| {
        Some((HeaderName::try_from(key).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let headers = variables::pairs(list).and_then(|all| all.into_iter().map(header).collect());
    headers.ok_or_else(|| format!("{name} is not a list of headers, as NAME=VALUE,NAME=VALUE"))
}

fn sampler(variables: &mut Variables) -> Sampler {
    let samplers = [
        ("parentbased_always_on", (true, Some(1.0))),
        ("parentbased_always_off", (true, Some(0.0))),
        ("parentbased_traceidratio", (true, None)),
        ("always_on", (false, Some(1.0))),
        ("always_off", (false, Some(0.0))),
        ("traceidratio", (false, None)),
    ];
    let chosen = variables.choice(variables.get("OTEL_TRACES_SAMPLER"), &samplers);
    let (follows_parent, ratio) = chosen.unwrap_or(samplers[0].1);
    let ratio = ratio.or_else(|| {
        let parse = |text: &str| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        variables.parse(variables.get("OTEL_TRACES_SAMPLER_ARG"), "a number from 0 to 1", parse)
    });
    Sampler { follows_parent, ratio: ratio.unwrap_or(1.0) }
}

fn resource(variables: &mut Variables) -> Vec<(String, String)> {
    let given = variables.get("OTEL_RESOURCE_ATTRIBUTES");
    let given = variables.parse(given, "a list, as NAME=VALUE,NAME=VALUE", variables::pairs);
    let named = variables.get("OTEL_SERVICE_NAME").map(|(_, name)| name.to_owned());
    let named = named.map(|name| ("service.name".to_owned(), name));
    given.into_iter().flatten().chain(named).collect()
}
