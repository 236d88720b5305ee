//! The one way in for an HTTP request. From its head alone, this decides whether it may come in,
//! whose it is, and which loop serves it.

use std::sync::Arc;
use std::time::Instant;

use super::audit::Unread;
use super::request::{Request, is_copy};
use super::routes::Route;
use super::writer::ResponseWriter;
use crate::access::{
    AccessPolicy, Authorizer, Caller, HttpResponse, OAuthEndpoint, Outcome, RequestInfo,
};
use crate::observe::audit::AuditLog;
use crate::route::{Plan, session_id};
use crate::wire::http::Header;
use crate::wire::{Message, Raw};

pub struct Admission {
    authorizer: Authorizer,
    plan: Arc<Plan>,
    loop_id: usize,
    audit_log: Option<AuditLog>,
    /// How many round-robin choices of a loop it has made.
    choices: usize,
    draining: bool,
    revocations: u64,
}

impl Admission {
    pub fn new(
        policy: Arc<AccessPolicy>,
        plan: Arc<Plan>,
        loop_id: usize,
        audit_log: Option<AuditLog>,
    ) -> Admission {
        let authorizer = Authorizer::new(policy);
        Admission {
            authorizer,
            plan,
            loop_id,
            audit_log,
            choices: 0,
            draining: false,
            revocations: 0,
        }
    }

    pub fn adopt_plan(&mut self, plan: Arc<Plan>) {
        self.plan = plan;
    }

    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// Puts the request in `slot`. A refusal has been given to the audit log.
    pub fn admit<'a>(
        &mut self,
        info: &RequestInfo,
        slot: &'a mut Option<Request>,
        writer: &mut ResponseWriter,
        now: Instant,
    ) -> Result<&'a Request, HttpResponse> {
        let admitted = self.check(info, slot, writer, now);
        if let (Err(response), Some(log)) = (&admitted, &self.audit_log)
            && !is_copy(info)
        {
            Unread::from_head(info, &self.plan).write(response, log, now);
        }
        admitted
    }

    #[inline]
    fn check<'a>(
        &mut self,
        info: &RequestInfo,
        slot: &'a mut Option<Request>,
        writer: &mut ResponseWriter,
        now: Instant,
    ) -> Result<&'a Request, HttpResponse> {
        writer.close_unless(!self.draining);
        let mut authorized = self.authorizer.check(info, now)?;
        writer.set_cors_headers(std::mem::take(&mut authorized.headers));
        let is_audited = self.audit_log.is_some() && authorized.oauth.is_none();
        let caller = is_audited.then(|| authorized.caller.clone());
        Request::resolve(&self.plan, info, authorized, slot)
            .map_err(|refusal| refusal.concerning(caller.as_deref().map(Caller::name), None))
    }

    /// A batch counts as its length against `rate`. Its head has been counted as one request.
    pub fn admit_message(
        &self,
        request: &Request,
        message: Message,
        now: Instant,
    ) -> Result<(), HttpResponse> {
        if !message.fields.batch {
            return Ok(());
        }
        let messages = Raw(message.bytes).elements();
        self.authorizer.check_batch(&request.identity.caller, request.peer, messages, now)
    }

    /// `bytes` is the whole request.
    pub fn serve_oauth(
        &self,
        endpoint: OAuthEndpoint,
        request: &Request,
        bytes: &[u8],
        now: Instant,
    ) -> Outcome {
        self.authorizer.serve_oauth(endpoint, &request.head, bytes, now)
    }

    /// Whether a grant has ended since this was last asked.
    pub fn has_new_revocations(&mut self) -> bool {
        let now = self.authorizer.revocations();
        std::mem::replace(&mut self.revocations, now) != now
    }

    pub fn follow_tokens(&mut self) {
        self.authorizer.follow_reload();
    }

    pub fn still_admits(&self, caller: &Caller) -> bool {
        self.authorizer.still_admits(caller)
    }

    /// The loop that should serve the request, unless that is this one. Its connection moves there,
    /// so that the calls which follow on it cross nothing. This is a hint, and never a check.
    pub fn other_loop(&mut self, request: &Request, buf: &[u8]) -> Option<usize> {
        let (plan, here, loops) = (&self.plan, self.loop_id, self.plan.config.threads);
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
            (_, Route::Mcp | Route::Sse, None) => self.next_with_children(),
            _ => here,
        };
        (best != here).then_some(best)
    }

    /// The loop for a new connection. A TLS handshake is work that any loop can share.
    pub fn loop_for_connection(&mut self, tls: bool) -> usize {
        if !tls {
            return self.next_with_children();
        }
        self.choices = self.choices.wrapping_add(1);
        self.choices % self.plan.config.threads
    }

    /// Each loop that has children, in turn.
    fn next_with_children(&mut self) -> usize {
        self.choices = self.choices.wrapping_add(1);
        let Some(index) = self.choices.checked_rem(self.plan.backends.len()) else { return 0 };
        let shards = &self.plan.backends[index].shards;
        shards[self.choices / self.plan.backends.len() % shards.len()].loop_id
    }
}
