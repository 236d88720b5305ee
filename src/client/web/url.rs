//! An http or https URL. Any part but its origin may hold a token, so only that is ever shown.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ureq::http::Uri;

#[derive(Clone)]
pub struct Url(Uri);

impl Url {
    pub fn parse(text: &str) -> Result<Url, String> {
        const SHAPE: &str = "the URL must start with http:// or https://, and name a host";
        if !text.contains("://") {
            return Err(SHAPE.into());
        }
        let uri: Uri =
            text.trim().parse().map_err(|error| format!("the URL is not valid: {error}"))?;
        let host = uri.host().unwrap_or_default();
        if !matches!(uri.scheme_str(), Some("http" | "https")) || host.is_empty() {
            return Err(SHAPE.into());
        }
        // `Uri` takes a bad port for none, and the request would go to port 80 or 443.
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        if uri.port_u16().is_none()
            && authority.rsplit('@').next().is_some_and(|at| at.trim_end_matches(':') != host)
        {
            return Err("the URL's port is not a number up to 65535".into());
        }
        Ok(Url(uri))
    }

    pub fn uri(&self) -> &Uri {
        &self.0
    }

    /// The whole URL, for a request line and not for a message.
    pub fn expose(&self) -> String {
        self.0.to_string()
    }

    /// The parts that may be a token: all but the host, and the plain words of the path.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let is_word = |segment: &&str| {
            segment.len() < 16 && segment.bytes().all(|c| c.is_ascii_lowercase() || c == b'-')
        };
        let user = self.0.authority().and_then(|all| all.as_str().rsplit_once('@'));
        let user = user.into_iter().flat_map(|(user, _)| user.split(':'));
        let query = self.0.query().into_iter().flat_map(|query| query.split(['&', '=', ';']));
        user.chain(self.0.path().split('/').filter(move |segment| !is_word(segment))).chain(query)
    }

    /// The Authorization header that a login in the URL stands for. ureq would leave its escapes.
    pub fn basic_login(&self) -> Option<String> {
        let (login, _) = self.0.authority()?.as_str().rsplit_once('@')?;
        let mut parts = login.split('%');
        let mut bytes = parts.next()?.as_bytes().to_vec();
        for part in parts {
            match part.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
                Some(byte) => bytes.extend([&[byte], &part.as_bytes()[2..]].concat()),
                None => bytes.extend([b"%", part.as_bytes()].concat()),
            }
        }
        bytes.extend((!login.contains(':')).then_some(b':'));
        Some(format!("Basic {}", STANDARD.encode(bytes)))
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.0.host().unwrap_or_default().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    /// Scheme, host and port, in one spelling.
    pub fn origin(&self) -> String {
        let (scheme, usual) = if self.is_https() { ("https", 443) } else { ("http", 80) };
        let host = self.0.host().unwrap_or_default().to_ascii_lowercase();
        match self.0.port_u16().filter(|&port| port != usual) {
            Some(port) => format!("{scheme}://{host}:{port}"),
            None => format!("{scheme}://{host}"),
        }
    }

    /// Resolves a reference, as found in `Location` or an `endpoint` event (RFC 3986, section 5).
    pub fn join(&self, reference: &str) -> Result<Url, String> {
        let scheme = self.0.scheme_str().unwrap_or_default();
        let authority = self.0.authority().map_or("", |authority| authority.as_str());
        let (path, query) =
            reference.split_at(reference.find(['?', '#']).unwrap_or(reference.len()));
        if path.starts_with("//") {
            return Url::parse(&format!("{scheme}:{reference}"));
        }
        if path.split('/').next().is_some_and(|first| first.contains(':')) {
            return Url::parse(reference);
        }
        let base = self.0.path();
        let merged = match path.chars().next() {
            None => base.to_owned(),
            Some('/') => path.to_owned(),
            Some(_) => format!("{}/{path}", base.rsplit_once('/').map_or("", |(folder, _)| folder)),
        };
        let mut segments = Vec::new();
        for segment in merged.split('/').skip(1) {
            match segment {
                "." => {}
                ".." => drop(segments.pop()),
                _ => segments.push(segment),
            }
        }
        Url::parse(&format!("{scheme}://{authority}/{}{query}", segments.join("/")))
    }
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
        ] {
            assert_eq!(base.join(reference).unwrap().expose(), expected);
        }
    }

    #[test]
    fn the_host_and_plain_words_are_not_secrets() {
        let url =
            Url::parse("http://me:pw@127.0.0.1/servers/my-db/aB3/abcdefghijklmnop?k=v").unwrap();
        assert_eq!(
            url.secrets().collect::<Vec<_>>(),
            ["me", "pw", "aB3", "abcdefghijklmnop", "k", "v"]
        );
    }

    #[test]
    fn a_bad_port_is_refused_and_not_taken_for_the_usual_one() {
        for text in ["http://h:99999/", "http://h:8o80/", "https://me:1@[::1]:x", "http://h:h"] {
            assert_eq!(
                Url::parse(text).err().unwrap(),
                "the URL's port is not a number up to 65535"
            );
        }
        assert_eq!(Url::parse("http://me:1@h:/").unwrap().origin(), "http://h");
        assert!(Url::parse("localhost:81/mcp").err().unwrap().contains("start with http://"));
    }

    #[test]
    fn the_origin_has_one_spelling_and_no_secret() {
        let origin = |text| Url::parse(text).unwrap().origin();
        assert_eq!(
            origin("HTTPS://me:secret@Example.com:443/t/secret/mcp?k=secret"),
            "https://example.com"
        );
        assert_eq!(origin("http://[::1]:81/"), "http://[::1]:81");
    }
}
