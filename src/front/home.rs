//! Which loop should serve a request. Its connection moves there, so the calls that follow on it
//! cross nothing. The choice rests on the head alone, and is never a check.

use super::{Request, Route};
use crate::route::{Plan, session_id};
use crate::wire::http::Header;

/// `turn` counts this loop's choices among servers.
#[inline]
pub fn home(plan: &Plan, request: &Request, buf: &[u8], me: usize, turn: &mut usize) -> usize {
    let loops = plan.config.threads;
    if loops == 1 {
        return me;
    }
    if let Some(session) = request.session(buf) {
        return session_id::home(session, loops);
    }
    let stateless = request.head.get(buf, Header::McpMethod).is_some();
    match (request.route, plan.at(request.slot)) {
        (Route::Envelope, Some(served)) => served.shards[0].home,
        (Route::Mcp, Some(served)) if stateless => served.home_of_call(me),
        (Route::Mcp, None) if stateless => {
            let name = request.head.get(buf, Header::McpName);
            name.and_then(|name| plan.owners_of(name).next())
                .map_or(me, |owner| owner.home_of_call(me))
        }
        (Route::Mcp | Route::Sse, Some(served)) => served.next_home(),
        (Route::Mcp | Route::Sse, None) => any_home(plan, turn),
        _ => me,
    }
}

/// Each loop that has children, in turn.
pub fn any_home(plan: &Plan, turn: &mut usize) -> usize {
    *turn = turn.wrapping_add(1);
    let Some(served) = turn.checked_rem(plan.servers.len()).map(|index| &plan.servers[index])
    else {
        return 0;
    };
    served.shards[*turn / plan.servers.len() % served.shards.len()].home
}
