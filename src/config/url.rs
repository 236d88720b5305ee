//! The one URL type. Its parts are returned as written: a rewritten URL could reach another route,
//! match another audience, or hold a secret in a spelling that is not masked. Any part but the
//! origin may hold a token, so no error here quotes a URL.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
pub use url::ParseError;
use url::Position;

/// An absolute URL with a valid host and port. It has no `Debug` or `Display`: it holds secrets.
#[derive(Clone)]
pub struct Url {
    text: String,
    /// The host and port alone, as the `url` crate read them.
    address: url::Url,
}

/// The components of a URL (RFC 3986, section 3), not validated.
#[derive(Default)]
struct Parts<'a> {
    scheme: &'a str,
    userinfo: Option<&'a str>,
    host_and_port: &'a str,
    /// The path, query and fragment.
    tail: &'a str,
}

impl Parts<'_> {
    fn of(text: &str) -> Option<Parts<'_>> {
        let (scheme, rest) = text.split_once("://")?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (userinfo, host_and_port) = authority.rsplit_once('@').unzip();
        Some(Parts { scheme, userinfo, host_and_port: host_and_port.unwrap_or(authority), tail })
    }
}

impl Url {
    /// Accepts any scheme and any path. Each caller adds the limits that it needs.
    pub fn parse(text: &str) -> Result<Url, ParseError> {
        let written = Parts::of(text).ok_or(ParseError::RelativeUrlWithoutBase)?.host_and_port;
        // The crate would drop a tab or a line break silently.
        if written.contains(char::is_control) {
            return Err(ParseError::InvalidDomainCharacter);
        }
        // The crate refuses the zone of an IPv6 address, as in `[fe80::1%2]`.
        let zone = written.find('%').zip(written.find(']')).and_then(|(a, b)| written.get(a..b));
        let unzoned = written.replacen(zone.unwrap_or_default(), "", 1);
        // Under `http` it would take `0x7f.1` for 127.0.0.1 and refuse `web.1`. Under a scheme
        // that it does not know, it leaves a host name alone.
        let address = url::Url::parse(&format!("generic://{unzoned}/"))?;
        address.host().ok_or(ParseError::EmptyHost)?;
        Ok(Url { text: text.to_owned(), address })
    }

    fn parts(&self) -> Parts<'_> {
        Parts::of(&self.text).unwrap_or_default()
    }

    /// The whole URL. Use it for a request, and never in a message.
    pub fn expose(&self) -> &str {
        &self.text
    }

    pub fn scheme(&self) -> &str {
        self.parts().scheme
    }

    pub fn userinfo(&self) -> Option<&str> {
        self.parts().userinfo
    }

    /// An IPv6 address keeps its brackets.
    pub fn host(&self) -> &str {
        let ipv6 = || self.parts().host_and_port.split_inclusive(']').next().unwrap_or_default();
        self.address.domain().unwrap_or_else(ipv6)
    }

    /// The host, if it is an IP address in standard notation.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host().trim_matches(['[', ']']).parse().ok()
    }

    pub fn is_loopback(&self) -> bool {
        self.host().trim_end_matches('.').eq_ignore_ascii_case("localhost")
            || self.ip().is_some_and(|ip| ip.to_canonical().is_loopback())
    }

    /// Whether nobody on the way to it can read a token.
    pub fn is_confidential(&self) -> bool {
        self.scheme() == "https" || (self.scheme() == "http" && self.is_loopback())
    }

    /// `None` if the URL has no port, or has its scheme's default one.
    pub fn port(&self) -> Option<u16> {
        self.address.port().filter(|&port| Some(port) != self.default_port())
    }

    pub fn default_port(&self) -> Option<u16> {
        let is = |scheme| self.scheme().eq_ignore_ascii_case(scheme);
        is("http").then_some(80).or(is("https").then_some(443))
    }

    /// The scheme, host and port, in lower case and without a default port. Safe to show.
    pub fn origin(&self) -> String {
        let port = self.port().map_or(String::new(), |port| format!(":{port}"));
        format!("{}://{}{port}", self.scheme(), self.host()).to_ascii_lowercase()
    }

    /// The text before the path, and the text from the path on.
    pub fn split_at_path(&self) -> (&str, &str) {
        self.text.split_at(self.text.len() - self.parts().tail.len())
    }

    pub fn path(&self) -> &str {
        self.parts().tail.split(['?', '#']).next().unwrap_or_default()
    }

    /// The pieces that may be a token: userinfo, query, and path segments other than short words.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let is_word = |segment: &str| {
            segment.len() < 16 && segment.bytes().all(|c| c.is_ascii_lowercase() || c == b'-')
        };
        let Parts { userinfo, tail, .. } = self.parts();
        let user = userinfo.into_iter().flat_map(|user| user.split(':'));
        let path = self.path().split('/').filter(move |segment| !is_word(segment));
        let query = tail.split_once('?').into_iter();
        user.chain(path).chain(query.flat_map(|(_, query)| query.split(['&', '=', ';'])))
    }

    /// The Authorization header for the URL's userinfo. ureq would not undo its escapes.
    pub fn basic_auth(&self) -> Option<String> {
        let userinfo = self.userinfo()?;
        let colon = (!userinfo.contains(':')).then_some(b':');
        let login: Vec<u8> = percent_decode_str(userinfo).chain(colon).collect();
        Some(format!("Basic {}", STANDARD.encode(login)))
    }

    /// Resolves a reference, as found in `Location` or an `endpoint` event.
    pub fn resolve(&self, reference: &str) -> Result<String, ParseError> {
        if reference.starts_with("//") {
            return Ok(format!("{}:{reference}", self.scheme()));
        } else if url::Url::parse(reference) != Err(ParseError::RelativeUrlWithoutBase) {
            return Ok(reference.to_owned());
        }
        let (origin, tail) = self.split_at_path();
        let joined = self.address.join(tail)?.join(reference)?;
        Ok(format!("{origin}{}", &joined[Position::BeforePath..]))
    }
}

/// Checks a setting that holds an HTTP URL, and puts its scheme in lower case. The host and port
/// are checked only where the URL is used, so that one bad entry does not stop a whole file.
pub fn http_setting(text: &str) -> Result<String, String> {
    let text = text.trim();
    let Parts { scheme, userinfo, host_and_port, .. } = Parts::of(text).unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    if !matches!(scheme.as_str(), "http" | "https") {
        return Err("must start with http:// or https://".to_owned());
    }
    if userinfo.unwrap_or(host_and_port).starts_with(':')
        || userinfo.is_none() && host_and_port.is_empty()
    {
        return Err("has no host".to_owned());
    }
    if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err("must have no spaces".to_owned());
    }
    Ok(format!("{scheme}{}", &text[scheme.len()..]))
}

/// Like [`http_setting`], for a URL that paths are appended to.
pub fn base_setting(text: &str) -> Result<String, String> {
    if text.contains(['?', '#']) {
        return Err("must have no query or fragment".to_owned());
    }
    Ok(http_setting(text)?.trim_end_matches('/').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_resolve_against_the_base() {
        let base = Url::parse("https://h/a/b/sse?key=1").unwrap();
        for (reference, expected) in [
            ("/messages?s=1", "https://h/messages?s=1"),
            ("messages/?to=http://x", "https://h/a/b/messages/?to=http://x"),
            ("../messages", "https://h/a/messages"),
            ("?s=1", "https://h/a/b/sse?s=1"),
            ("//other/m", "https://other/m"),
            ("http://other:81/m", "http://other:81/m"),
            ("", "https://h/a/b/sse?key=1"),
            ("/\\other/é?s='", "https://h/%C3%A9?s='"),
        ] {
            assert_eq!(base.resolve(reference).unwrap(), expected);
        }
    }

    #[test]
    fn the_host_and_plain_words_are_not_secrets() {
        let url = Url::parse("http://me:p=w@127.0.0.1/servers/my-db/aB3/abcdefghijklmnop?k='v");
        let expected = ["me", "p=w", "aB3", "abcdefghijklmnop", "k", "'v"];
        assert_eq!(url.unwrap().secrets().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn the_origin_has_one_spelling_and_no_secret() {
        let origin = |text| Url::parse(text).unwrap().origin();
        let secret = "HTTPS://me:secret@Example.com:443/t/secret/mcp?k=secret";
        assert_eq!(origin(secret), "https://example.com");
        assert_eq!(origin("http://me:1@h:/"), "http://h");
        for kept in ["http://[0::1]:81", "http://[fe80::1%2]", "http://0x7f.1", "http://web.1"] {
            assert_eq!(origin(kept), kept);
        }
    }
}
