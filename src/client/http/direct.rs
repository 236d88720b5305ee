//! HTTP over the network: TLS roots, proxies, and kept-alive connections that can be shut down.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::CertificateError;
use ureq::config::{AutoHeaderValue, Config};
use ureq::{Agent, AsSendBody, BodyReader, Timeout};

use super::cancel::{CancelGuard, CancelToken};
use super::response::{Response, SendError};
use crate::config::url::Url;
use crate::config::{proxy_for, read_roots, system_roots, tls_trusting};
use crate::wire::envelope::{self, MAX_HEAD, Request};

/// Node and uvicorn close an idle connection after 5 s. A request that raced with that close
/// could not be retried safely, so we close the connection first.
const MAX_IDLE: Duration = Duration::from_secs(4);
/// Each connection has two. One must hold a whole head, and show when that is too long.
const BUFFER: usize = MAX_HEAD + 1024;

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
    /// Shutting an agent down closes all its connections, so each exchange takes one for itself.
    idle: IdleAgents,
}

/// Agents that are not in use, each with the time when it was returned, oldest first.
type IdleAgents = Arc<Mutex<Vec<(Agent, Instant)>>>;

impl Direct {
    pub fn new(url: &Url, ca_file: Option<&Path>, timeouts: Timeouts) -> Result<Direct, String> {
        let proxy = proxy_for(url)?;
        let mut roots =
            ca_file.map(|file| read_roots(file, "ca-file")).transpose()?.unwrap_or_default();
        roots.extend(system_roots(url, proxy.as_ref()));
        let connect = timeouts.connect.or(Some(Duration::from_secs(10)));
        let config = Agent::config_builder()
            .tls_config(tls_trusting(&roots))
            .proxy(proxy)
            .http_status_as_error(false)
            .max_redirects(0)
            .allow_non_standard_methods(true)
            .user_agent(AutoHeaderValue::None)
            .accept(AutoHeaderValue::None)
            .accept_encoding(AutoHeaderValue::None)
            .max_response_header_size(MAX_HEAD)
            .input_buffer_size(BUFFER)
            .output_buffer_size(BUFFER)
            .max_idle_age(MAX_IDLE)
            .timeout_resolve(connect)
            .timeout_connect(connect)
            .timeout_recv_response(timeouts.response)
            .timeout_per_read(timeouts.idle)
            .build();
        Ok(Direct { config, idle: Arc::default() })
    }

    /// Returns once the response's head arrives. `cancel` also stops the reading of its body.
    pub fn send(
        &self,
        request: &Request,
        body: impl AsSendBody,
        cancel: &CancelToken,
    ) -> Result<Response, SendError> {
        let mut built = ureq::http::Request::builder().method(&*request.method).uri(&request.url);
        for (name, value) in request.headers.iter() {
            built = built.header(name, value);
        }
        let request = built.body(body).map_err(|error| SendError::unsent(error.to_string()))?;

        let agent = self.idle.lock().pop();
        let agent = agent.map_or_else(|| self.config.new_agent(), |(agent, _)| agent);
        let handle = agent.clone();
        let guard = cancel.on_cancel(|| handle.shutdown());
        let pooled = PooledAgent { guard, agent, idle: self.idle.clone() };
        let (parts, body) = pooled.agent.run(request).map_err(classify)?.into_parts();
        let headers = parts.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        Ok(Response {
            head: envelope::Response { status: parts.status.as_u16(), headers: headers.collect() },
            body: Box::new(Body { reader: body.into_reader(), _agent: pooled }),
        })
    }
}

/// An agent in use. Dropping it returns it to the idle list, unless it has been shut down.
struct PooledAgent {
    guard: CancelGuard,
    agent: Agent,
    idle: IdleAgents,
}

impl Drop for PooledAgent {
    fn drop(&mut self) {
        let usable = self.guard.disarm();
        let mut idle = self.idle.lock();
        let expired = idle.partition_point(|(_, since)| since.elapsed() >= MAX_IDLE);
        idle.drain(..expired);
        if usable {
            idle.push((self.agent.clone(), Instant::now()));
        }
    }
}

struct Body {
    reader: BodyReader<'static>,
    _agent: PooledAgent,
}

impl Read for Body {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buf)
    }
}

fn classify(error: ureq::Error) -> SendError {
    use ureq::Error;
    match error {
        Error::Io(error) => {
            let tls = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>());
            let text = error.to_string();
            match (tls, error.kind()) {
                (Some(rustls::Error::InvalidCertificate(cause)), _) => untrusted(cause),
                (Some(rustls::Error::InvalidMessage(_)), _) => SendError::maybe_sent(
                    "its reply is not TLS; should the URL begin with http://?",
                ),
                (Some(_), _) => SendError::maybe_sent(format!("TLS failed: {text}")),
                (_, ErrorKind::ConnectionRefused) => SendError::unsent("connection refused"),
                (_, ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
                    SendError::unsent(text)
                }
                // The standard library gives a failed lookup no kind of its own.
                _ if text.contains("lookup address") => SendError::unsent(text),
                _ => SendError::maybe_sent(text),
            }
        }
        Error::Timeout(Timeout::Resolve | Timeout::Connect) => {
            SendError::unsent("connecting timed out")
        }
        Error::HostNotFound
        | Error::ConnectionFailed
        | Error::ConnectProxyFailed(_)
        | Error::Tls(_) => SendError::unsent(error.to_string()),
        // ureq's own message would quote the URL.
        Error::BadUri(_) => SendError::unsent("the URL is not valid"),
        Error::Protocol(cause) if cause.to_string().contains("HTTP version") => {
            SendError::maybe_sent("its reply is not HTTP/1; should the URL begin with https://?")
        }
        other => SendError::maybe_sent(other.to_string()),
    }
}

fn untrusted(cause: &CertificateError) -> SendError {
    let problem = match cause {
        CertificateError::UnknownIssuer => {
            "its issuer is unknown; name a private authority with --ca-file or SSL_CERT_FILE"
        }
        // What `openssl req -x509` makes by default. rustls has no variant for it.
        CertificateError::Other(other) if format!("{other:?}").contains("CaUsedAsEndEntity") => {
            "it is an authority's, which no server may use; make a self-signed one with \
             basicConstraints=CA:FALSE"
        }
        other => &other.to_string(),
    };
    SendError::unsent(format!("its certificate is not trusted: {problem}"))
}
