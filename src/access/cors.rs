//! The headers that let a page from an allowed origin make calls and read their replies.
//! Cookies are never allowed: a page shows its token like any other client.

use super::{HttpResponse, RequestInfo};
use crate::wire::http::Verb;

/// For every response to that origin, refusals too: a page has to read the challenge in a 401.
pub(super) fn headers(origin: &[u8]) -> Vec<u8> {
    const REST: &[u8] = b"\r\nVary: Origin\r\nAccess-Control-Expose-Headers: \
        Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate, Retry-After\r\n";
    [b"Access-Control-Allow-Origin: ", origin, REST].concat()
}

/// The answer, if this is a preflight. What is asked for is granted, since `Mcp-Param-*` and
/// `--env-from-header` leave no fixed list of names, and the request itself is still checked.
pub(super) fn preflight(knock: &RequestInfo) -> Option<HttpResponse> {
    if !matches!(knock.head.verb, Verb::Options) {
        return None;
    }
    let asked = |wanted: &str| {
        let found = knock.head.headers(knock.buf).find(|(n, _)| n.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value).filter(|value| !value.iter().any(u8::is_ascii_control))
    };
    let mut answer = HttpResponse::empty(204)
        .header("Access-Control-Allow-Methods", asked("access-control-request-method")?)
        .header("Access-Control-Max-Age", "600");
    if let Some(names) = asked("access-control-request-headers") {
        answer = answer.header("Access-Control-Allow-Headers", names);
    }
    if asked("access-control-request-private-network").is_some() {
        answer = answer.header("Access-Control-Allow-Private-Network", "true");
    }
    Some(answer)
}
