//! Fetches a URL that a stranger chose. The addresses that are checked are the ones connected to,
//! so a name cannot resolve one way for the check and another for the request. No proxy is used,
//! since it would resolve the name itself.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Error};

use super::public_ip::is_public;
use crate::config::system_roots;
use crate::config::url::Url;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT: u64 = 16 * 1024;

pub(super) struct Fetcher {
    may_reach: fn(IpAddr) -> bool,
    roots: OnceLock<RootCerts>,
    timeout: Duration,
}

pub(super) struct Fetched {
    pub body: Vec<u8>,
    pub cache_control: String,
}

impl Default for Fetcher {
    fn default() -> Fetcher {
        Fetcher { may_reach: is_public, roots: OnceLock::new(), timeout: TIMEOUT }
    }
}

impl Fetcher {
    /// It blocks. The error may be shown to the stranger.
    pub(super) fn get(&self, url: &Url) -> Result<Fetched, String> {
        let roots = self.roots.get_or_init(|| {
            system_roots(url, None).iter().map(|it| Certificate::from_der(it).to_owned()).into()
        });
        let config = Agent::config_builder()
            .https_only(true)
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(self.timeout))
            .user_agent(concat!("standpipe/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(roots.clone()).build());
        let agent = Agent::with_parts(
            config.build(),
            DefaultConnector::new(),
            PublicResolver(self.may_reach),
        );
        let request = agent.get(url.expose()).header("Accept", "application/json");
        let response = request.header("Accept-Encoding", "identity").call().map_err(describe)?;
        if response.status() != 200 {
            return Err(format!("its server answered {}, not 200", response.status().as_u16()));
        }
        let cache_control = response.headers().get("cache-control").and_then(|it| it.to_str().ok());
        let cache_control = cache_control.unwrap_or_default().to_owned();
        let body = response.into_body().into_with_config().limit(MAX_DOCUMENT).read_to_vec();
        Ok(Fetched { body: body.map_err(describe)?, cache_control })
    }
}

fn describe(error: Error) -> String {
    match error {
        Error::HostNotFound => "its host has no address, or one that is not public".into(),
        Error::Timeout(_) => "its server took too long".into(),
        Error::BodyExceedsLimit(limit) => format!("it is larger than {limit} bytes"),
        error => error.to_string(),
    }
}

/// A private name fails as an unknown one does, so that a stranger cannot learn which exist.
#[derive(Debug)]
struct PublicResolver(fn(IpAddr) -> bool);

impl Resolver for PublicResolver {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        match DefaultResolver::default().resolve(uri, config, timeout) {
            Ok(found) if found.iter().all(|address| (self.0)(address.ip())) => Ok(found),
            Err(late @ Error::Timeout(_)) => Err(late),
            _ => Err(Error::HostNotFound),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use rustls::pki_types::PrivateKeyDer;
    use rustls::{ServerConfig, ServerConnection, StreamOwned};

    use super::*;

    /// An https server on loopback, and a fetcher that trusts it and may reach only loopback.
    pub(in super::super) struct Mock {
        pub url: String,
        pub fetcher: Fetcher,
        pub connections: Arc<AtomicUsize>,
    }

    /// `respond` is given the URL. The connection stays open until its client leaves.
    pub(in super::super) fn mock(respond: impl Fn(&str) -> String + Send + 'static) -> Mock {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let roots = RootCerts::from([Certificate::from_der(made.cert.der()).to_owned()]);
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}/client.json", listener.local_addr().unwrap());
        let connections = Arc::new(AtomicUsize::new(0));
        let (own, count) = (url.clone(), connections.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                count.fetch_add(1, SeqCst);
                let tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
                let mut tls = BufReader::new(tls);
                if (&mut tls).lines().map_while(Result::ok).any(|line| line.is_empty()) {
                    let _ = tls.get_mut().write_all(respond(&own).as_bytes());
                    let _ = tls.fill_buf();
                }
            }
        });
        let may_reach = |address: IpAddr| address.is_loopback();
        Mock {
            url,
            fetcher: Fetcher { may_reach, roots: roots.into(), timeout: TIMEOUT },
            connections,
        }
    }

    pub(in super::super) fn ok(headers: &str, body: &str) -> String {
        format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
    }

    fn get(mock: &Mock) -> Result<Vec<u8>, String> {
        mock.fetcher.get(&Url::parse(&mock.url).unwrap()).map(|fetched| fetched.body)
    }

    #[test]
    fn a_private_address_is_never_connected_to() {
        let mut mock = mock(|_| ok("", "{}"));
        assert_eq!(get(&mock).unwrap(), b"{}");
        mock.fetcher.may_reach = Fetcher::default().may_reach;
        assert!(get(&mock).unwrap_err().contains("not public"));
        assert_eq!(mock.connections.load(SeqCst), 1);
    }

    #[test]
    fn a_redirect_is_not_followed() {
        let mock = mock(|own| {
            format!("HTTP/1.1 302 Found\r\nLocation: {own}\r\nContent-Length: 0\r\n\r\n")
        });
        assert!(get(&mock).unwrap_err().contains("302"));
        assert_eq!(mock.connections.load(SeqCst), 1);
    }

    #[test]
    fn a_document_is_bounded_in_size_and_time() {
        assert!(get(&mock(|_| ok("", &" ".repeat(20_000)))).unwrap_err().contains("larger"));
        let mut stalled = mock(|_| "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{".into());
        stalled.fetcher.timeout = Duration::from_millis(200);
        let error = get(&stalled).unwrap_err();
        assert!(error.contains("too long"), "{error}");
    }

    #[test]
    fn an_unknown_certificate_is_refused() {
        let [one, other] = [(); 2].map(|()| mock(|_| ok("", "{}")));
        assert!(get(&Mock { url: other.url, ..one }).unwrap_err().contains("certificate"));
    }
}
