//! The merged endpoint: every server's lists as one, and each call to the server that owns its name.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::call::Request;
use super::catalog::{Catalog, Found, Query, Wait};
use super::owners::{Offer, Owners};
use super::policy::Policy;
use super::sessions::Sessions;
use super::target::{Decision, Target};
use crate::mcp::{Fault, Method, Reason, Revision, ServerInfo, jsonrpc};
use crate::route::faults::unknown;
use crate::route::lists::{ListKind, Name};
use crate::route::{Cx, Plan};
use crate::wire::{Field, Raw, quote};

type Routed = Result<Decision<Target>, Fault>;

/// The merged endpoint as one request sees it.
pub struct Merged<'a> {
    request: &'a Request<'a>,
    catalog: &'a mut Catalog,
    plan: &'a Plan,
    policy: Policy<'a>,
}

impl<'a> Merged<'a> {
    pub fn new(request: &'a Request, catalog: &'a mut Catalog, plan: &'a Plan) -> Merged<'a> {
        let policy = Policy::new(plan, &request.call.identity, request.call.revision);
        Merged { request, catalog, plan, policy }
    }

    pub fn route(&mut self, sessions: &mut Sessions, cx: &mut Cx) -> Routed {
        let Request { call, message, .. } = *self.request;
        match call.method {
            Method::ToolsCall => self.by_name(ListKind::Tools, &call.name, cx),
            Method::PromptsGet => self.by_name(ListKind::Prompts, &call.name, cx),
            Method::ResourcesRead | Method::Subscribe => self.by_uri(&call.name, cx),
            Method::Unsubscribe => self.unsubscribe(sessions, cx),
            Method::Complete => self.completion(cx),
            Method::Initialize => Ok(Decision::Answer(
                ServerInfo::merged().initialize_result(call.revision, false).into(),
            )),
            Method::Discover | Method::Listen => {
                let needs_lists = call.method == Method::Listen && self.names_resources();
                if needs_lists && let Some(wait) = self.refresh(&ListKind::RESOURCES, cx)? {
                    return Ok(Decision::Wait(wait));
                }
                let result = ServerInfo::merged().discover_result(&[Revision::MODERN]);
                Ok(Decision::Answer(result.into()))
            }
            method => match ListKind::listed_by(method) {
                Some(kind) => self.list(kind, cx),
                None => {
                    let name = jsonrpc::excerpt(message.get(Field::Method).map_or(b"", |m| m.0));
                    let cause = format!(
                        "{name} is not served on the merged endpoint; use /servers/NAME/mcp"
                    );
                    Err(Fault::new(Reason::UnknownMethod, cause))
                }
            },
        }
    }

    /// The resources and templates that are cached now.
    pub fn owners(&self) -> Owners {
        let offers = self.policy.visible().map(|backend| {
            let cached = |kind| self.catalog.list(Query::new(backend, self.request, kind)).cloned();
            let [resources, templates] = ListKind::RESOURCES.map(cached);
            Offer { server: backend.endpoint, resources, templates }
        });
        Owners(offers.collect())
    }

    fn by_name(&mut self, kind: ListKind, name: &[u8], cx: &mut Cx) -> Routed {
        let (mut waiting, mut failure) = (None::<Wait>, None);
        let (request, policy) = (self.request, self.policy);
        for backend in self.plan.owners_of(name).filter(|backend| policy.sees(backend)) {
            match self.catalog.lookup(Query::new(backend, request, kind), Name::Merged(name), cx)? {
                Found::Here { .. } if request.call.bytes > backend.spec.max_message => {
                    let most = backend.spec.max_message;
                    let cause = format!("the request is longer than {most} bytes (max-message)");
                    return Err(Fault::new(Reason::TooLarge, cause));
                }
                Found::Here { own, needs_task } => {
                    let target =
                        Target { rename: Some(own), needs_task, ..Target::new(backend.endpoint) };
                    return Ok(Decision::Send(target));
                }
                Found::Wait(wait) => waiting = waiting.into_iter().chain([wait]).reduce(Wait::or),
                Found::Failed(cause) => {
                    failure.get_or_insert_with(|| Fault::new(Reason::Unavailable, cause));
                }
                Found::Late(fault) => failure = failure.or(Some(fault)),
                Found::Missing => {}
            }
        }
        let what = if kind == ListKind::Tools { "tool" } else { "prompt" };
        waiting.map(Decision::Wait).ok_or_else(|| failure.unwrap_or_else(|| unknown(what, name)))
    }

    /// Whether a listen subscribes to any resource.
    fn names_resources(&self) -> bool {
        let filter = jsonrpc::param(self.request.message, "notifications");
        let uris = filter.and_then(|filter| filter.get("resourceSubscriptions"));
        uris.is_some_and(|uris| !uris.is_empty())
    }

    /// Starts every fetch that is needed. `None` if each list is here or has been waited for enough.
    fn refresh(&mut self, kinds: &[ListKind], cx: &mut Cx) -> Result<Option<Wait>, Fault> {
        let (request, most) = (self.request, self.plan.config.list_wait);
        let queries = self
            .policy
            .visible()
            .flat_map(|backend| kinds.iter().map(move |&kind| Query::new(backend, request, kind)));
        let waits = queries.filter_map(|query| self.catalog.refresh(query, most, cx).transpose());
        let waits = waits.collect::<Result<Vec<_>, _>>()?;
        // The call needs them all, so it is enough to wait for one. One picked as if at random
        // comes after half of the rest, so the call is tried only a few times however many there are.
        Ok(waits.into_iter().max_by_key(|wait| FixedState::default().hash_one(&wait.lists)))
    }

    fn by_uri(&mut self, uri: &[u8], cx: &mut Cx) -> Routed {
        let (uri, call) = (String::from_utf8_lossy(uri), self.request.call);
        // Until every list is here, a better owner may be among those that are not.
        let mut owner =
            Some(self.owners()).filter(Owners::has_every_list).and_then(|all| all.exact(&uri));
        if owner.is_none() {
            if let Some(wait) = self.refresh(&ListKind::RESOURCES, cx)? {
                return Ok(Decision::Wait(wait));
            }
            owner = self.owners().likely(&uri);
        }
        match owner {
            Some(server) => Ok(Decision::Send(Target::new(server))),
            None if call.method == Method::Unsubscribe => Ok(Decision::empty_result()),
            None => {
                let fault =
                    unknown("resource", uri.as_bytes()).data(format!(r#""uri":{}"#, quote(&uri)));
                Err(if call.revision.is_modern() { fault } else { fault.code(-32002) })
            }
        }
    }

    /// Goes to the server that took the subscription, unless a reload has closed that to the caller.
    fn unsubscribe(&mut self, sessions: &mut Sessions, cx: &mut Cx) -> Routed {
        let (call, uri) = (self.request.call, &self.request.call.name);
        let mut own = call.session.and_then(|id| sessions.get(id));
        let server = own
            .as_mut()
            .and_then(|own| own.subscriptions().server_of(&String::from_utf8_lossy(uri)));
        match server.and_then(|server| self.plan.backend(server)).zip(own) {
            Some((backend, _)) if self.policy.sees(backend) => {
                Ok(Decision::Send(Target::new(backend.endpoint)))
            }
            Some((_, own)) => {
                own.unsubscribe(uri);
                Ok(Decision::empty_result())
            }
            None => self.by_uri(uri, cx),
        }
    }

    fn completion(&mut self, cx: &mut Cx) -> Routed {
        let message = self.request.message;
        let reference = jsonrpc::param(message, "ref").unwrap_or(Raw(b"{}"));
        if let Some(uri) = reference.get("uri").and_then(Raw::unquoted) {
            return self.by_uri(&uri, cx);
        }
        let name = reference.get("name").and_then(Raw::unquoted).unwrap_or_default();
        let mut decision = self.by_name(ListKind::Prompts, &name, cx)?;
        if let Decision::Send(target) = &mut decision {
            let reference = reference.edit(&[("name", target.rename.take().as_deref())]);
            target.edit(message, &[("ref", Some(&reference))])?;
        }
        Ok(decision)
    }

    /// One page with every server's entries.
    fn list(&mut self, kind: ListKind, cx: &mut Cx) -> Routed {
        let request = self.request;
        if jsonrpc::param(request.message, "cursor").is_some_and(|c| !c.is_null() && !c.is("")) {
            let cause = "the cursor is not valid: a merged list has one page";
            return Err(Fault::new(Reason::InvalidParams, cause).status(200));
        }
        if let Some(wait) = self.refresh(&[kind], cx)? {
            return Ok(Decision::Wait(wait));
        }
        let queries = self.policy.visible().map(|backend| Query::new(backend, request, kind));
        let parts = queries.filter_map(|query| self.catalog.show(query)).collect();
        Ok(Decision::Answer(self.catalog.joined().result(kind, parts, request.call.revision, cx)))
    }
}
