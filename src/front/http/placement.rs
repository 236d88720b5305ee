//! Which loop should serve a request. Its connection moves there, so that the calls which follow on
//! it cross nothing. The choice rests on the head alone, and is never a check.

use super::request::Request;
use super::routes::Route;
use crate::route::{Plan, session_id};
use crate::wire::http::Header;

pub struct Placement {
    loop_id: usize,
    /// How many round-robin choices this loop has made.
    choices: usize,
}

impl Placement {
    pub fn new(loop_id: usize) -> Placement {
        Placement { loop_id, choices: 0 }
    }

    /// The loop that should serve the request, unless that is this one.
    #[inline]
    pub fn other_loop(&mut self, plan: &Plan, request: &Request, buf: &[u8]) -> Option<usize> {
        let (here, loops) = (self.loop_id, plan.config.threads);
        if loops == 1 {
            return None;
        }
        let stateless = request.head.get(buf, Header::McpMethod).is_some();
        let best = match (request.session(buf), request.route, plan.backend(request.endpoint)) {
            (Some(session), ..) => session_id::loop_of(session, loops),
            (_, Route::Envelope, Some(backend)) => backend.shards[0].loop_id,
            (_, Route::Mcp, Some(backend)) if stateless => backend.loop_for_call(here),
            (_, Route::Mcp, None) if stateless => {
                let name = request.head.get(buf, Header::McpName);
                plan.owners_of(name?).next()?.loop_for_call(here)
            }
            (_, Route::Mcp | Route::Sse, Some(backend)) => backend.loop_for_new_session(),
            (_, Route::Mcp | Route::Sse, None) => self.next_with_children(plan),
            _ => here,
        };
        (best != here).then_some(best)
    }

    /// The loop for a new connection. A TLS handshake is work that any loop can share.
    pub fn loop_for_connection(&mut self, plan: &Plan, tls: bool) -> usize {
        if !tls {
            return self.next_with_children(plan);
        }
        self.choices = self.choices.wrapping_add(1);
        self.choices % plan.config.threads
    }

    /// Each loop that has children, in turn.
    fn next_with_children(&mut self, plan: &Plan) -> usize {
        self.choices = self.choices.wrapping_add(1);
        let Some(index) = self.choices.checked_rem(plan.backends.len()) else { return 0 };
        let shards = &plan.backends[index].shards;
        shards[self.choices / plan.backends.len() % shards.len()].loop_id
    }
}
