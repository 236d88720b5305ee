//! HTTP over the network: TLS roots, proxies, and connections that are kept and can be cut.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use ureq::config::{AutoHeaderValue, Config};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, BodyReader, Proxy, ProxyProtocol, Timeout};

use super::abort::{Abort, Hook};
use super::{Failure, Reply};
use crate::config::url::Url;
use crate::wire::envelope::{MAX_HEAD, Request, Response};

/// Node and uvicorn close an idle connection after 5 s. A request that crossed that close could
/// not be repeated, so we give the connection up first.
const MAX_IDLE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Timeouts {
    /// Ten seconds unless given.
    pub connect: Option<Duration>,
    pub response: Option<Duration>,
    pub idle: Option<Duration>,
}

/// A client for one origin.
pub struct Direct {
    config: Config,
    /// An agent can only cut all of its connections, so each exchange borrows one for itself.
    kept: Kept,
}

/// Agents that are not in use, each with when it was given back, oldest first.
type Kept = Arc<Mutex<Vec<(Agent, Instant)>>>;

impl Direct {
    pub fn new(url: &Url, ca_file: Option<&Path>, timeouts: Timeouts) -> Result<Direct, String> {
        let proxy = proxy_for(url)?;
        let mut roots = ca_file.map(read_roots).transpose()?.unwrap_or_default();
        if url.scheme() == "https"
            || proxy.as_ref().is_some_and(|p| p.protocol() == ProxyProtocol::Https)
        {
            roots.extend(rustls_native_certs::load_native_certs().certs);
        }
        let roots = roots.iter().map(|der| Certificate::from_der(der).to_owned());
        let tls = TlsConfig::builder().root_certs(RootCerts::Specific(Arc::new(roots.collect())));
        let connect = timeouts.connect.or(Some(Duration::from_secs(10)));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy)
            .http_status_as_error(false)
            .max_redirects(0)
            .allow_non_standard_methods(true)
            .user_agent(AutoHeaderValue::None)
            .accept(AutoHeaderValue::None)
            .accept_encoding(AutoHeaderValue::None)
            .max_response_header_size(MAX_HEAD)
            .max_idle_age(MAX_IDLE)
            .timeout_resolve(connect)
            .timeout_connect(connect)
            .timeout_recv_response(timeouts.response)
            .timeout_per_read(timeouts.idle)
            .build();
        Ok(Direct { config, kept: Arc::default() })
    }

    pub fn send(
        &self,
        request: &Request,
        body: impl AsSendBody,
        abort: &Abort,
    ) -> Result<Reply, Failure> {
        let start =
            ureq::http::Request::builder().method(request.method.as_str()).uri(&request.url);
        let built =
            request.headers.iter().fold(start, |built, (name, value)| built.header(name, value));
        let request = built.body(body).map_err(|error| Failure::unsent(error.to_string()))?;

        let agent = self.kept.lock().pop();
        let agent = agent.map_or_else(|| self.config.new_agent(), |(agent, _)| agent);
        let cut = agent.clone();
        let loan = Loan { hook: abort.hook(|| cut.shutdown()), agent, kept: self.kept.clone() };
        let (parts, body) = loan.agent.run(request).map_err(explain)?.into_parts();
        let headers = parts.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        Ok(Reply {
            head: Response { status: parts.status.as_u16(), headers: headers.collect() },
            body: Box::new(Body { reader: body.into_reader(), _loan: loan }),
        })
    }
}

struct Loan {
    hook: Hook,
    agent: Agent,
    kept: Kept,
}

impl Drop for Loan {
    fn drop(&mut self) {
        let usable = self.hook.disarm();
        let mut kept = self.kept.lock();
        kept.retain(|(_, since)| since.elapsed() < MAX_IDLE);
        if usable {
            kept.push((self.agent.clone(), Instant::now()));
        }
    }
}

struct Body {
    reader: BodyReader<'static>,
    _loan: Loan,
}

impl Read for Body {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buf)
    }
}

pub fn read_roots(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let roots =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match roots {
        Ok(roots) if !roots.is_empty() => Ok(roots),
        Ok(_) => Err(format!("{} holds no PEM certificate (ca-file)", file.display())),
        Err(error) => Err(format!("cannot read {}: {error} (ca-file)", file.display())),
    }
}

/// ureq alone would take the first variable that is set, whatever the URL's scheme, and would
/// send loopback traffic to the proxy.
fn proxy_for(url: &Url) -> Result<Option<Proxy>, String> {
    let own = match url.scheme() {
        "https" => ["https_proxy", "HTTPS_PROXY"],
        _ => ["http_proxy", "HTTP_PROXY"],
    };
    let set = |name| Some((name, std::env::var(name).ok().filter(|value| !value.is_empty())?));
    let Some((name, value)) = own.into_iter().chain(["all_proxy", "ALL_PROXY"]).find_map(set)
    else {
        return Ok(None);
    };
    let is_exempt = |proxy: Proxy| url.expose().parse().is_ok_and(|uri| proxy.is_no_proxy(&uri));
    if url.host().eq_ignore_ascii_case("localhost")
        || url.ip().is_some_and(|ip| ip.is_loopback())
        || Proxy::try_from_env().is_some_and(is_exempt)
    {
        return Ok(None);
    }
    match Proxy::new(&value) {
        Ok(proxy) if matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) => {
            Ok(Some(proxy))
        }
        _ => Err(format!("{name} is not the URL of an http or https proxy")),
    }
}

fn explain(error: ureq::Error) -> Failure {
    use ureq::Error;
    match error {
        Error::Io(error) => {
            let tls = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>());
            let text = error.to_string();
            match (tls, error.kind()) {
                (Some(rustls::Error::InvalidCertificate(cause)), _) => {
                    Failure::unsent(format!("its certificate is not trusted: {}", distrust(cause)))
                }
                (Some(rustls::Error::InvalidMessage(_)), _) => {
                    Failure::broken("its reply is not TLS; should the URL begin with http://?")
                }
                (Some(_), _) => Failure::broken(format!("TLS failed: {text}")),
                (_, ErrorKind::ConnectionRefused) => Failure::unsent("connection refused"),
                (_, ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
                    Failure::unsent(text)
                }
                // The standard library gives a failed lookup no kind of its own.
                _ if text.contains("lookup address") => Failure::unsent(text),
                _ => Failure::broken(text),
            }
        }
        Error::Timeout(Timeout::Resolve | Timeout::Connect) => {
            Failure::unsent("connecting timed out")
        }
        Error::HostNotFound
        | Error::ConnectionFailed
        | Error::ConnectProxyFailed(_)
        | Error::Tls(_) => Failure::unsent(error.to_string()),
        // Its text quotes the URL.
        Error::BadUri(_) => Failure::unsent("the URL is not valid"),
        Error::Protocol(cause) if cause.to_string().contains("HTTP version") => {
            Failure::broken("its reply is not HTTP/1; should the URL begin with https://?")
        }
        other => Failure::broken(other.to_string()),
    }
}

fn distrust(cause: &CertificateError) -> String {
    match cause {
        CertificateError::UnknownIssuer => {
            "its issuer is unknown; name a private authority with --ca-file or SSL_CERT_FILE".into()
        }
        // What `openssl req -x509` makes by default. rustls has no variant for it.
        CertificateError::Other(other) if format!("{other:?}").contains("CaUsedAsEndEntity") => {
            "it is an authority's, which no server may use; make a self-signed one with \
             basicConstraints=CA:FALSE"
                .into()
        }
        other => other.to_string(),
    }
}
