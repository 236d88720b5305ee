//! What a request's path means for access: its prefixes, its server, and whether it is open.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// Removes the public URL's prefix, which some proxies remove and others pass on.
pub(super) fn without_prefix<'a>(path: &'a str, prefix: &str) -> &'a str {
    // Something must follow, or a prefix of `/mcp` would swallow the route of that name.
    path.strip_prefix(prefix).filter(|rest| rest.len() > 1 && rest.starts_with('/')).unwrap_or(path)
}

/// Splits a path into `/t/TOKEN`, which is empty if absent, and the rest.
pub(super) fn split_token(path: &str) -> (&str, &str) {
    match path.strip_prefix("/t/").map(|rest| rest.find('/')) {
        Some(Some(length)) => path.split_at("/t/".len() + length),
        Some(None) => (path, "/"),
        None => ("", path),
    }
}

/// The token in `/t/TOKEN`, with its `%XX` escapes undone.
pub(super) fn token(prefix: &str) -> Cow<'_, [u8]> {
    percent_decode_str(&prefix["/t/".len()..]).into()
}

/// Splits a path into `/servers/NAME`, which is empty if absent, and the rest without a final `/`.
pub fn split_server(path: &str) -> (&str, &str) {
    let path = path.strip_suffix('/').unwrap_or(path);
    let in_slug = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    match path.strip_prefix("/servers/").and_then(|rest| rest.split('/').next()) {
        Some(name) if !name.is_empty() && name.bytes().all(in_slug) => {
            path.split_at("/servers/".len() + name.len())
        }
        _ => ("", path),
    }
}

pub(super) fn is_health(path: &str) -> bool {
    matches!(split_server(path), ("", "/healthz") | (_, "/readyz"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_health_routes_themselves_are_open() {
        for path in ["/healthz", "/readyz/", "/servers/a-1/readyz", "/servers/a/readyz/"] {
            assert!(is_health(path), "{path}");
        }
        let others = "/mcp /healthz/mcp /x/readyz /servers//readyz /servers/../readyz \
            /servers/a/b/readyz /servers/a/healthz /readyz//";
        for path in others.split(' ') {
            assert!(!is_health(path), "{path}");
        }
    }

    #[test]
    fn a_prefix_is_removed_only_as_whole_segments() {
        assert_eq!(without_prefix("/tools/mcp", "/tools"), "/mcp");
        assert_eq!(without_prefix("/toolshed/mcp", "/tools"), "/toolshed/mcp");
        assert_eq!(without_prefix("/mcp/mcp", "/mcp"), "/mcp");
        assert_eq!(without_prefix("/mcp/", "/mcp"), "/mcp/");
    }

    #[test]
    fn a_token_in_a_path_may_be_escaped() {
        let (prefix, rest) = split_token("/t/a%2Fb+%3d%/mcp");
        assert_eq!((&*token(prefix), rest), (&b"a/b+=%"[..], "/mcp"));
        assert_eq!(split_token("/t/"), ("/t/", "/"));
        assert_eq!(split_token("/tools"), ("", "/tools"));
    }
}
