//! Where an envelope's request is aimed: at its own URL, or at the upstream's.

use super::heads::request_head;
use crate::access::{Authorized, RequestInfo};
use crate::config::Server;
use crate::mcp::{Fault, Reason};
use crate::route::Plan;
use crate::wire::http;

/// The head that the child reads. `rest` is the path, less `/servers/NAME`.
pub fn child_head(
    plan: &Plan,
    server: &Server,
    info: &RequestInfo,
    authorized: &Authorized,
    rest: &str,
) -> Result<Vec<u8>, Fault> {
    let RequestInfo { head, buf, .. } = *info;
    let invalid = |message| Err(Fault::new(Reason::InvalidRequest, message));
    let mut url = match (&server.upstream, &plan.config.access.public_url) {
        _ if !authorized.path.starts_with('/') => return invalid("the target must be a path"),
        (Some(_), _) if climbs(rest) => {
            return invalid("a path with .. could leave the upstream's own (upstream)");
        }
        (Some(upstream), _) => format!("{}{rest}", upstream.trim_end_matches('/')),
        (None, Some(public)) => format!("{public}{}", authorized.path),
        (None, None) => {
            let host =
                String::from_utf8_lossy(head.get(buf, http::Header::Host).unwrap_or(b"localhost"));
            format!("{}://{host}{}", if info.tls { "https" } else { "http" }, authorized.path)
        }
    };
    if !head.query(buf).is_empty() {
        url = format!("{url}?{}", head.query(buf));
    }
    let dropped = authorized.token_headers(head, buf);
    Ok(request_head(head, buf, &url, server.upstream.is_some(), &dropped))
}

/// Whether a segment is `..`, in any spelling that a server is known to resolve.
fn climbs(path: &str) -> bool {
    let plain =
        path.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
    plain.split(['/', '\\', ';', '#']).any(|segment| segment == "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_climbs_however_its_dots_are_spelled() {
        let climbing = ["/..", "/a/../b", "/%2E%2e/", "/.%2e%2Fb", "/..;x/b", "/..#x", "/..\\b"];
        assert!(climbing.into_iter().all(climbs));
        assert!(!["/a..b", "/...", "/./a", "/a%2eb"].into_iter().any(climbs));
    }
}
