//! Which names we answer to, and which web pages may call: the Host and Origin checks that stop
//! DNS rebinding and calls from other sites.

use std::net::IpAddr;

use crate::config::Access;
use crate::config::url::Url;

/// A host and perhaps a port, as in a Host header. Its characters are safe to repeat in a header.
#[derive(Clone, Copy)]
pub(super) struct Authority<'a> {
    /// Without brackets or a final dot.
    host: &'a str,
    port: Option<u16>,
}

impl<'a> Authority<'a> {
    /// Allocates nothing, since it may run for every request.
    pub(super) fn parse(text: &'a str) -> Option<Authority<'a>> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().ok()?)),
            _ => (text, None),
        };
        let authority = Authority::new(host, port);
        let is_ipv6 = host.starts_with('[') && host.ends_with(']');
        let marks = if is_ipv6 { ":." } else { "-._*" };
        let plain = authority.host.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
        (plain && !authority.host.is_empty()).then_some(authority)
    }

    /// `url` must come from [`parse_url`].
    pub(super) fn of(url: &'a Url) -> Authority<'a> {
        Authority::new(url.host(), url.port())
    }

    fn new(host: &'a str, port: Option<u16>) -> Authority<'a> {
        let ipv6 = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        Authority { host: ipv6.or(host.strip_suffix('.')).unwrap_or(host), port }
    }

    pub(super) fn is_loopback(self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
    }
}

/// Accepts a URL that has no userinfo and is safe to repeat in a quoted header value.
pub(super) fn parse_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let (origin, path) = url.split_at_path();
    Authority::parse(&origin[url.scheme().len() + "://".len()..])?;
    let plain = url.scheme().bytes().all(|b| b.is_ascii_alphanumeric() || b"+-.".contains(&b))
        && path.bytes().all(|b| b.is_ascii_graphic() && !b"\"\\".contains(&b))
        && !path.starts_with(['?', '#']);
    plain.then_some(url)
}

/// Everything after the origin, with no trailing slash. A query is included, so that a URL which
/// has one never matches a route.
pub(super) fn path_of(url: &Url) -> &str {
    url.split_at_path().1.trim_end_matches('/')
}

pub(super) fn same_origin(one: &Url, other: &Url) -> bool {
    one.scheme().eq_ignore_ascii_case(other.scheme())
        && Authority::of(one).host.eq_ignore_ascii_case(Authority::of(other).host)
        && one.port() == other.port()
}

/// A host name, `*.` and a suffix, or `*`.
#[derive(Clone)]
struct Pattern {
    host: String,
    port: Option<u16>,
}

impl Pattern {
    fn new(authority: Authority) -> Option<Pattern> {
        let Authority { host, port } = authority;
        let fixed = host == "*" || !host.strip_prefix("*.").unwrap_or(host).contains('*');
        fixed.then(|| Pattern { host: host.into(), port })
    }

    fn covers(&self, host: &str) -> bool {
        match self.host.strip_prefix('*') {
            Some(suffix) => (host.len().checked_sub(suffix.len()))
                .is_some_and(|start| host[start..].eq_ignore_ascii_case(suffix)),
            None => host.eq_ignore_ascii_case(&self.host),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Sites {
    hosts: Vec<Pattern>,
    /// Each with its scheme.
    origins: Vec<(String, Pattern)>,
    pub any_origin: bool,
    null_origin: bool,
}

impl Sites {
    pub(super) fn new(access: &Access, public: Option<&Url>) -> Result<Sites, String> {
        let mut sites = Sites::default();
        for text in &access.allow_host {
            let pattern = with_allowed_host(text, Pattern::new).flatten().ok_or_else(|| {
                format!("--allow-host {text}: write NAME, NAME:PORT or *.NAME, in ASCII")
            })?;
            sites.hosts.push(pattern);
        }
        for text in &access.allow_origin {
            match text.trim() {
                "*" => sites.any_origin = true,
                "null" => sites.null_origin = true,
                text => {
                    let url = parse_url(text).filter(|url| path_of(url).is_empty());
                    sites.origins.push(url.as_ref().and_then(origin_pattern).ok_or_else(|| {
                        format!(
                            "--allow-origin {text}: write a scheme, a host and perhaps a port, \
                             as in https://app.example"
                        )
                    })?);
                }
            }
        }
        if let Some(url) = public {
            // Proxies differ on whether Host keeps its port.
            sites.hosts.extend(Pattern::new(Authority { port: None, ..Authority::of(url) }));
            sites.origins.extend(origin_pattern(url));
        }
        Ok(sites)
    }

    pub(super) fn allows_host(&self, value: &[u8]) -> bool {
        let Some(given) = str::from_utf8(value).ok().and_then(Authority::parse) else {
            return false;
        };
        given.is_loopback()
            || self.hosts.iter().any(|allowed| {
                allowed.covers(given.host) && (allowed.port.is_none() || allowed.port == given.port)
            })
    }

    /// An origin that is allowed here is safe to repeat in a response header.
    pub(super) fn allows_origin(&self, value: &[u8]) -> bool {
        if value == b"null" {
            return self.null_origin || self.any_origin;
        }
        let url = str::from_utf8(value).ok().and_then(parse_url);
        let Some(url) = url.filter(|url| path_of(url).is_empty()) else { return false };
        let (scheme, authority) = (url.scheme(), Authority::of(&url));
        self.any_origin
            || authority.is_loopback()
            || self.origins.iter().any(|(allowed_scheme, allowed)| {
                scheme.eq_ignore_ascii_case(allowed_scheme)
                    && allowed.covers(authority.host)
                    && allowed.port == authority.port
            })
    }
}

/// Calls `read` with the host in a value of `--allow-host`, which people also paste as a URL.
pub(super) fn with_allowed_host<T>(text: &str, read: fn(Authority) -> T) -> Option<T> {
    let text = text.trim();
    Authority::parse(text).map(read).or_else(|| Some(read(Authority::of(&parse_url(text)?))))
}

fn origin_pattern(url: &Url) -> Option<(String, Pattern)> {
    Some((url.scheme().into(), Pattern::new(Authority::of(url))?))
}

/// Audiences that are URLs may differ in the case of scheme and host, and in a trailing slash.
pub(super) fn same_audience(one: &str, other: &str) -> bool {
    let urls = parse_url(one).zip(parse_url(other));
    one == other || urls.is_some_and(|(a, b)| same_origin(&a, &b) && path_of(&a) == path_of(&b))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sites(hosts: &[&str], origins: &[&str]) -> Result<Sites, String> {
        let own = |list: &[&str]| list.iter().map(|&text| text.into()).collect();
        let access =
            Access { allow_host: own(hosts), allow_origin: own(origins), ..Access::default() };
        Sites::new(&access, parse_url("https://public.example:8443/tools").as_ref())
    }

    #[test]
    fn hosts_are_loopback_or_listed() {
        let listed = ["One.example", "two.example:81", "*.many.example", "https://url.example/mcp"];
        let sites = sites(&listed, &[]).unwrap();
        let allowed = "localhost LOCALHOST:1 localhost.:1 127.0.0.1:8 127.9.9.9 [::1] [::1]:8 \
            [::ffff:127.0.0.1] one.example:5 two.example:81 a.b.many.example url.example \
            public.example";
        for host in allowed.split(' ') {
            assert!(sites.allows_host(host.as_bytes()), "{host}");
        }
        let refused = " other.example localhost.other.example 127.0.0.1.other.example 0.0.0.0 \
            localhost:1@other.example other.example@localhost [::1 [::2] two.example \
            two.example:82 many.example toomany.example é.many.example";
        for host in refused.split(' ') {
            assert!(!sites.allows_host(host.as_bytes()), "{host}");
        }
    }

    #[test]
    fn origins_match_in_scheme_host_and_port() {
        let listed = ["HTTPS://App.example:443/", "https://*.many.example", "vscode-webview://*"];
        let sites = sites(&[], &listed).unwrap();
        let allowed = "http://localhost:6274 https://[::1] https://app.example \
            https://a.many.example vscode-webview://1a2b https://public.example:8443";
        for origin in allowed.split(' ') {
            assert!(sites.allows_origin(origin.as_bytes()), "{origin}");
        }
        let refused = " null localhost http://app.example https://app.example:444 \
            https://app.example.other.example https://toomany.example https://public.example \
            http://localhost.other.example https://other.example/.many.example \
            http://127.1 http://0x7f000001 http://%6cocalhost http://local\thost http://a@localhost \
            http://localhost\\@a http://localhost/a/.. http://localhost?a http:localhost";
        for origin in refused.split(' ') {
            assert!(!sites.allows_origin(origin.as_bytes()), "{origin}");
        }
    }

    #[test]
    fn a_value_that_could_never_match_names_its_flag() {
        for origin in ["app.example", "https://app.example/page", "https://*app.example"] {
            assert!(sites(&[], &[origin]).err().unwrap().starts_with("--allow-origin"));
        }
        assert!(sites(&["a b"], &[]).err().unwrap().starts_with("--allow-host a b"));
    }
}
