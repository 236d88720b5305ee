//! The authorities that the system trusts, for a request that standpipe makes.

use rustls::pki_types::CertificateDer;
use ureq::{Proxy, ProxyProtocol};

use super::url::Url;

/// None unless the request uses TLS, since macOS asks its keychains about each one in turn.
pub fn system_roots(url: &Url, proxy: Option<&Proxy>) -> Vec<CertificateDer<'static>> {
    if uses_tls(url, proxy) { rustls_native_certs::load_native_certs().certs } else { Vec::new() }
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
