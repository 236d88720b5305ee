//! One OTLP request to the collector. A message names the collector by its origin, and never quotes
//! a header or a response, which may repeat one.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use ureq::http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue};
use ureq::{Agent, Error};

use super::protobuf::{Writer, rejected_spans};
use crate::config::url::Url;
use crate::config::{Tracing, proxy_for, system_roots, tls_trusting};

const NAME: &str = env!("CARGO_PKG_NAME");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_RESPONSE: u64 = 64 << 10;
const GRPC_PORT: u16 = 4317;

pub struct Collector {
    url: Url,
    agent: Agent,
    headers: HeaderMap,
    gzip: bool,
    resource: BTreeMap<String, String>,
}

pub struct Failure {
    pub cause: String,
    /// The least wait before another try. `None` if the request must not be sent again.
    pub retry_after: Option<Duration>,
}

impl Collector {
    pub fn new(settings: &Tracing) -> Result<Collector, String> {
        let url = Url::parse(&settings.url).map_err(|error| error.to_string())?;
        let proxy = proxy_for(&url)?;
        let system = system_roots(&url, proxy.as_ref());
        let config = Agent::config_builder()
            .tls_config(tls_trusting(system.iter().chain(&settings.roots)))
            .proxy(proxy)
            .http_status_as_error(false)
            // A redirect would take the headers elsewhere.
            .max_redirects(0)
            .user_agent(format!("{NAME}/{VERSION}"));

        let mut headers = settings.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        if settings.gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        if let Some(login) = url.basic_auth().and_then(|login| login.try_into().ok()) {
            headers.entry(AUTHORIZATION).or_insert(login);
        }
        let own = [("service.name", NAME), ("service.version", VERSION)];
        let own = own.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let resource = own.into_iter().chain(settings.resource.clone()).collect();
        let agent = config.build().new_agent();
        Ok(Collector { url, agent, headers, gzip: settings.gzip, resource })
    }

    pub fn origin(&self) -> String {
        self.url.origin()
    }

    /// The body for these spans: an `ExportTraceServiceRequest` with one `ResourceSpans`, which has
    /// the `Resource` and one `ScopeSpans`.
    pub fn request(&self, spans: &[u8]) -> Vec<u8> {
        let mut body = Vec::new();
        Writer(&mut body).nested(1, |out| {
            out.nested(1, |out| self.resource.iter().for_each(|(k, v)| out.attribute(1, k, v)));
            out.nested(2, |out| {
                out.nested(1, |scope| {
                    scope.bytes(1, NAME.as_bytes());
                    scope.bytes(2, VERSION.as_bytes());
                });
                out.0.extend_from_slice(spans);
            });
        });
        if !self.gzip {
            return body;
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body).and_then(|()| encoder.finish()).expect("a Vec takes any write")
    }

    /// Returns how many of the spans the collector says that it has rejected.
    pub fn post(&self, body: &[u8], timeout: Duration) -> Result<u64, Failure> {
        let request = self.agent.post(self.url.expose());
        let mut request = request.config().timeout_global(Some(timeout)).build();
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let response = request.send(body).map_err(|error| self.unanswered(error))?;
        let (head, body) = response.into_parts();
        // Reading it frees the connection for the next batch.
        let body = body.into_with_config().limit(MAX_RESPONSE).read_to_vec().unwrap_or_default();
        if head.status.is_success() {
            return Ok(rejected_spans(&body).unwrap_or(0));
        }
        let advice = match head.status.as_u16() {
            401 | 403 => "; set OTEL_EXPORTER_OTLP_HEADERS",
            _ => "",
        };
        let asked = head.headers.get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
        let is_passing = matches!(head.status.as_u16(), 429 | 502..=504);
        Err(Failure {
            cause: format!("it answers {}{advice}", head.status),
            retry_after: is_passing.then(|| Duration::from_secs(asked.unwrap_or(0))),
        })
    }

    fn unanswered(&self, error: Error) -> Failure {
        let mut cause = match error {
            Error::Timeout(_) => "no answer in time (OTEL_EXPORTER_OTLP_TIMEOUT)".to_owned(),
            Error::Io(error) => error.to_string(),
            // ureq's own message would quote the URL.
            Error::BadUri(_) => "the URL is not valid".to_owned(),
            error => error.to_string(),
        };
        if cause.contains("UnknownIssuer") {
            cause += "; name its authority in OTEL_EXPORTER_OTLP_CERTIFICATE";
        } else if self.url.port() == Some(GRPC_PORT) {
            cause += "; that is the port for gRPC, and the one for HTTP is usually 4318";
        }
        Failure { cause, retry_after: Some(Duration::ZERO) }
    }
}
