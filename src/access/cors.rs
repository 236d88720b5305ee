//! The headers that let a page from an allowed origin make calls and read their replies.
//! Cookies are never allowed: a page sends its token like any other client.

use super::request::RequestInfo;
use super::response::HttpResponse;
use crate::wire::http::Verb;

/// The headers for every response to `origin`. Refusals too: a page must read a 401's challenge.
pub(super) fn headers(origin: &[u8]) -> Vec<u8> {
    const REST: &[u8] = b"\r\nVary: Origin\r\nAccess-Control-Expose-Headers: \
        Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate, Retry-After\r\n";
    [b"Access-Control-Allow-Origin: ", origin, REST].concat()
}

/// The response, if this is a preflight. It allows whatever is asked, since `Mcp-Param-*` and
/// `--env-from-header` leave no fixed list of names, and the request itself is still checked.
pub(super) fn preflight(request: &RequestInfo) -> Option<HttpResponse> {
    if !matches!(request.head.verb, Verb::Options) {
        return None;
    }
    let asked = |wanted: &str| {
        let found = request.head.headers(request.buf).find(|(n, _)| n.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value).filter(|value| !value.iter().any(u8::is_ascii_control))
    };
    let mut response = HttpResponse::empty(204)
        .header("Access-Control-Allow-Methods", asked("access-control-request-method")?)
        .header("Access-Control-Max-Age", "600");
    if let Some(names) = asked("access-control-request-headers") {
        response = response.header("Access-Control-Allow-Headers", names);
    }
    if asked("access-control-request-private-network").is_some() {
        response = response.header("Access-Control-Allow-Private-Network", "true");
    }
    Some(response)
}
