//! Which URLs a request can be sent to.

use ureq::http::Uri;

use crate::config::url::{ParseError, Url};

/// Accepts an http or https URL that ureq can send. The result has a lower-case scheme, a path,
/// and no fragment. An error never quotes the URL.
pub fn parse_url(text: &str) -> Result<Url, String> {
    const SHAPE: &str = "the URL must start with http:// or https://, and name a host";
    if !text.contains("://") {
        return Err(SHAPE.into());
    }
    let uri: Uri = text.trim().parse().map_err(|error| format!("the URL is not valid: {error}"))?;
    if !matches!(uri.scheme_str(), Some("http" | "https")) || uri.host().is_none_or(str::is_empty) {
        return Err(SHAPE.into());
    }
    // `Uri` alone takes a bad port for none, and the request would go to port 80 or 443.
    Url::parse(&uri.to_string()).map_err(|error| match error {
        ParseError::InvalidPort => "the URL's port is not a number up to 65535".into(),
        error => format!("the URL is not valid: {error}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_port_is_refused_and_not_taken_for_the_usual_one() {
        let error = |text| parse_url(text).err().unwrap();
        for text in ["http://h:99999/", "http://h:8o80/", "https://me:1@[::1]:x", "http://h:h"] {
            assert_eq!(error(text), "the URL's port is not a number up to 65535");
        }
        assert!(error("localhost:81/mcp").contains("start with http://"));
    }
}
