//! The authorities that are trusted for a request that standpipe makes.

use std::path::Path;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use ureq::tls::{Certificate, TlsConfig};
use ureq::{Proxy, ProxyProtocol};

use super::url::Url;

/// None unless the request uses TLS, since macOS asks its keychains about each one in turn.
pub fn system_roots(url: &Url, proxy: Option<&Proxy>) -> Vec<CertificateDer<'static>> {
    if uses_tls(url, proxy) { rustls_native_certs::load_native_certs().certs } else { Vec::new() }
}

/// The authorities in the file that `setting` names.
pub fn read_roots(file: &Path, setting: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let roots =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match roots {
        Ok(roots) if !roots.is_empty() => Ok(roots),
        Ok(_) => Err(format!("{} holds no PEM certificate ({setting})", file.display())),
        Err(error) => Err(format!("cannot read {}: {error} ({setting})", file.display())),
    }
}

/// TLS that trusts these authorities and no others.
pub fn tls_trusting<'a>(roots: impl IntoIterator<Item = &'a CertificateDer<'static>>) -> TlsConfig {
    let roots = roots.into_iter().map(|root| Certificate::from_der(root).to_owned());
    TlsConfig::builder().root_certs(roots.into()).build()
}

fn uses_tls(url: &Url, proxy: Option<&Proxy>) -> bool {
    url.scheme().eq_ignore_ascii_case("https")
        || proxy.is_some_and(|proxy| proxy.protocol() == ProxyProtocol::Https)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_the_url_or_its_proxy_may_need_tls() {
        for (url, proxy, expected) in [
            ("http://a.test", None, false),
            ("http://a.test", Some("http://proxy.test"), false),
            ("http://a.test", Some("https://proxy.test"), true),
            ("HTTPS://a.test", None, true),
            ("https://a.test", Some("http://proxy.test"), true),
        ] {
            let (url, proxy) = (Url::parse(url).unwrap(), proxy.map(|it| Proxy::new(it).unwrap()));
            assert_eq!(uses_tls(&url, proxy.as_ref()), expected);
        }
    }
}
