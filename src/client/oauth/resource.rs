//! The server that a login is for: how it is named, and which URLs belong to it.

use serde::{Deserialize, Serialize};

use crate::client::http::parse_url;
use crate::config::login;
use crate::config::url::Url;

#[derive(Clone, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Resource {
    url: Url,
}

impl TryFrom<String> for Resource {
    type Error = String;

    fn try_from(text: String) -> Result<Resource, String> {
        Resource::parse(&text)
    }
}

impl From<Resource> for String {
    fn from(resource: Resource) -> String {
        resource.url.expose().to_owned()
    }
}

impl Resource {
    /// Fails for a URL that a token must not be sent to.
    pub fn parse(text: &str) -> Result<Resource, String> {
        let url = parse_url(text)?;
        if !url.is_confidential() {
            return Err("a login needs an https URL, or a loopback one".to_owned());
        } else if url.userinfo().is_some() {
            return Err("the URL's own user and password are sent in place of a login".to_owned());
        }
        Ok(Resource { url })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn id(&self) -> String {
        login::id(&self.url)
    }

    /// Its resource indicator (RFC 8707), if its metadata gives none.
    pub fn canonical(&self) -> String {
        self.url.origin() + self.url.path().trim_end_matches('/')
    }

    /// What a user types for it: its URL, or its id if the URL may hold a secret.
    pub fn argument(&self) -> String {
        match (is_public(&self.url), self.url.host().starts_with('[')) {
            (false, _) => self.id(),
            (true, false) => show(&self.url),
            (true, true) => format!("'{}'", show(&self.url)),
        }
    }

    pub fn is_public(&self) -> bool {
        is_public(&self.url)
    }

    pub fn show(&self) -> String {
        show(&self.url)
    }

    /// An authorization request, unless its resource indicator may hold a secret.
    pub fn for_log(&self, request: &str) -> String {
        let query = request.split_once('?').unwrap_or_default().1;
        let is_secret = |url: &str| Url::parse(url).is_ok_and(|url| !is_public(&url));
        let mut parameters = url::form_urlencoded::parse(query.as_bytes());
        match parameters.any(|(name, value)| name == "resource" && is_secret(&value)) {
            true => format!("the address that `standpipe login {}` prints", self.argument()),
            false => request.to_owned(),
        }
    }
}

/// The URL, or only its origin if the rest may hold a secret.
pub fn show(url: &Url) -> String {
    url.origin() + if is_public(url) { url.path() } else { "/***" }
}

fn is_public(url: &Url) -> bool {
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|n| n.parse::<u8>().is_ok());
    !url.expose().contains('?') && url.secrets().all(is_version)
}

/// Whether `url` is the resource `indicator`, or lies below it.
pub fn is_within(url: &Url, indicator: &str) -> bool {
    // A server would resolve `..`, however it is spelt.
    let path = |url: &Url| {
        let path = url::Url::parse(url.expose()).ok()?.path().trim_end_matches('/').to_owned();
        Some(path + "/")
    };
    let Some(outer) = Url::parse(indicator).ok().filter(|it| it.origin() == url.origin()) else {
        return false;
    };
    path(url).zip(path(&outer)).is_some_and(|(inner, outer)| inner.starts_with(&outer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_the_paths_below_it() {
        let covers = |url| is_within(&Url::parse(url).unwrap(), "https://h.test/a/mcp");
        for url in ["https://H.test:443/a/mcp", "https://h.test/a/mcp/", "https://h.test/a/mcp/x?y"]
        {
            assert!(covers(url), "{url}");
        }
        for path in ["/a/mcp2", "/a", "/b/mcp", "/a/mcp/../b", "/a/mcp/%2E%2e/b", ":444/a/mcp"] {
            let url = Url::parse(&format!("https://h.test{path}")).unwrap();
            assert!(!is_within(&url, "https://h.test/a/mcp"), "{path}");
        }
        assert!(!covers("http://h.test/a/mcp"));
    }

    #[test]
    fn a_token_is_never_for_plain_http_off_loopback() {
        assert!(Resource::parse("http://h.test/mcp").is_err());
        assert!(Resource::parse("http://localhost.h.test/mcp").is_err());
        assert!(Resource::parse("http://[::1]:81/mcp").is_ok());
    }

    #[test]
    fn a_url_that_may_hold_a_secret_goes_by_its_id() {
        let argument = |url| Resource::parse(url).unwrap().argument();
        assert_eq!(argument("https://h.test/v1/mcp"), "https://h.test/v1/mcp");
        for url in ["https://h.test/s/aB3xY9/mcp", "https://h.test/mcp?k=v1", "https://h.test/a;b"]
        {
            assert_eq!(argument(url), Resource::parse(url).unwrap().id());
        }
    }
}
