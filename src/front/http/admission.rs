//! The one way in for an HTTP request. From its head alone, this decides whether it may come in,
//! whose it is, and which loop serves it.

use std::sync::Arc;
use std::time::Instant;

use super::placement::Placement;
use super::refusals::refusal;
use super::request::Request;
use super::writer::ResponseWriter;
use crate::access::{AccessPolicy, Authorizer, Caller, HttpResponse, RequestInfo};
use crate::mcp::{Fault, Reason};
use crate::route::Plan;

pub struct Admission {
    authorizer: Authorizer,
    placement: Placement,
}

impl Admission {
    pub fn new(policy: Arc<AccessPolicy>, loop_id: usize) -> Admission {
        Admission { authorizer: Authorizer::new(policy), placement: Placement::new(loop_id) }
    }

    /// `over_limit` is for a connection past `max-connections`, which may ask only about health.
    #[inline]
    pub fn admit(
        &mut self,
        info: &RequestInfo,
        over_limit: bool,
        writer: &mut ResponseWriter,
        plan: &Plan,
        now: Instant,
    ) -> Result<Request, HttpResponse> {
        let mut authorized = self.authorizer.check(info, now)?;
        writer.set_cors_headers(std::mem::take(&mut authorized.headers));
        let request = Request::resolve(plan, info, authorized)?;
        if over_limit && !request.route.is_health() {
            let most = plan.config.max_connections;
            let cause = format!("all {most} connections are in use (max-connections)");
            return Err(refusal(Fault::new(Reason::Overloaded, cause), None));
        }
        Ok(request)
    }

    pub fn still_admits(&mut self, caller: &Caller) -> bool {
        self.authorizer.still_admits(caller)
    }

    #[inline]
    pub fn placement(&mut self) -> &mut Placement {
        &mut self.placement
    }
}
