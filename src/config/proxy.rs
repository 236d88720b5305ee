//! Chooses the proxy for a request that standpipe makes, from the variables that curl reads.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::{Proxy, ProxyProtocol};

use super::url::Url;

/// ureq alone would take the first variable that is set, whatever the URL's scheme, and would
/// send loopback traffic to the proxy.
pub fn proxy_for(url: &Url) -> Result<Option<Proxy>, String> {
    choose(url, |name| std::env::var(name).ok())
}

fn choose(url: &Url, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>, String> {
    let first_set = |names: [&'static str; 2]| {
        names.into_iter().find_map(|name| Some((name, variable(name).filter(|v| !v.is_empty())?)))
    };
    let own = match url.scheme().eq_ignore_ascii_case("https") {
        true => first_set(["https_proxy", "HTTPS_PROXY"]),
        false => first_set(["http_proxy", "HTTP_PROXY"]),
    };
    let Some((name, value)) = own.or_else(|| first_set(["all_proxy", "ALL_PROXY"])) else {
        return Ok(None);
    };
    let (_, exempt) = first_set(["no_proxy", "NO_PROXY"]).unwrap_or_default();
    if url.is_loopback() || exempt.split([',', ' ', '\t']).any(|entry| covers(entry, url)) {
        return Ok(None);
    }
    match Proxy::new(&value) {
        Ok(proxy) if matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) => {
            Ok(Some(proxy))
        }
        _ => Err(format!("{name} is not the URL of an http or https proxy")),
    }
}

/// Whether one entry of `no_proxy` covers the URL's host. Unlike curl, it takes a `*` at either end
/// of an entry for any text.
fn covers(entry: &str, url: &Url) -> bool {
    let plain = |name: &str| name.trim_matches(['.', '[', ']']).to_ascii_lowercase();
    let (entry, host) = (plain(entry), plain(url.host()));
    if let Some(suffix) = entry.strip_prefix('*') {
        host.ends_with(suffix)
    } else if let Some(prefix) = entry.strip_suffix('*') {
        host.starts_with(prefix)
    } else if let Some(ip) = url.ip() {
        entry.parse::<IpAddr>() == Ok(ip) || entry.parse().is_ok_and(|net: IpNet| net.contains(&ip))
    } else {
        host.strip_suffix(&entry).is_some_and(|below| below.is_empty() || below.ends_with('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host of the proxy, or `direct`.
    fn chosen(url: &str, variables: &[(&str, &str)]) -> String {
        let get = |name: &str| Some(variables.iter().find(|set| set.0 == name)?.1.to_owned());
        match choose(&Url::parse(url).unwrap(), get) {
            Ok(proxy) => proxy.as_ref().map_or("direct", Proxy::host).to_owned(),
            Err(error) => error,
        }
    }

    #[test]
    fn no_proxy_covers_domains_addresses_and_ranges() {
        let cases: [(_, &[_], &[_]); 6] = [
            (
                "corp.test:81",
                &["corp.test", ".corp.test", "corp.test.", "test", "*", "x,*"],
                &["", ",", ".", "orp.test", "a.corp.test", "*.corp.test", "corp.test:81"],
            ),
            (
                "a.CORP.test.",
                &["corp.TEST", "x, corp.test", "x corp.test", "x,\tcorp.test ,", "*.corp.test"],
                &["corp", "0.0.0.0/0"],
            ),
            (
                "192.0.2.7",
                &["192.0.2.7", "192.0.2.0/24", "x, 192.0.2.9/24", "192.0.2.*"],
                &["2.7", "192.0.2.70", "192.0.3.0/24", "192.0.2.7/33", "::/0"],
            ),
            (
                "[2001:db8::1]",
                &["2001:db8::1", "[2001:DB8:0::1]", "2001:db8::/32"],
                &["2001:db8::2", "2001:db9::/32"],
            ),
            ("LocalHost.", &[""], &[]),
            ("[::ffff:127.0.0.1]", &[""], &[]),
        ];
        for (host, covering, others) in cases {
            for (lists, expected) in [(covering, "direct"), (others, "p")] {
                for list in lists {
                    let variables = [("http_proxy", "p:1"), ("NO_PROXY", *list)];
                    assert_eq!(chosen(&format!("http://{host}/"), &variables), expected, "{list}");
                }
            }
        }
    }

    #[test]
    fn the_schemes_variable_comes_first_and_lower_case_before_upper() {
        let cases: [(&[_], _); 8] = [
            (&[("http_proxy", "a")], "direct"),
            (&[("https_proxy", "a"), ("HTTPS_PROXY", "b")], "a"),
            (&[("https_proxy", ""), ("HTTPS_PROXY", "b")], "b"),
            (&[("HTTPS_PROXY", "a"), ("all_proxy", "b")], "a"),
            (&[("ALL_PROXY", "a"), ("all_proxy", "b")], "b"),
            (&[("all_proxy", "a"), ("no_proxy", "x"), ("NO_PROXY", "*")], "a"),
            (&[("all_proxy", "socks5://a"), ("no_proxy", ""), ("NO_PROXY", "*")], "direct"),
            (&[("all_proxy", "socks5://a")], "all_proxy is not the URL of an http or https proxy"),
        ];
        for (variables, expected) in cases {
            assert_eq!(chosen("https://corp.test/", variables), expected, "{variables:?}");
        }
    }
}
