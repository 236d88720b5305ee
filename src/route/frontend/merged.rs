//! The merged endpoint: every server's lists as one, and each call to the server that owns its name.

use std::collections::HashSet;
use std::sync::Arc;

use super::call::Request;
use super::catalog::{Catalog, Found, Query};
use super::policy::Policy;
use super::sessions::{Session, Sessions};
use super::target::{Decision, Target};
use crate::mcp::{Fault, Method, Reason, Revision, ServerInfo, jsonrpc, lower};
use crate::route::faults::unknown;
use crate::route::lists::{List, ListKind, Name};
use crate::route::{Backend, Cx, EndpointId, Plan, naming};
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
            Method::Initialize => {
                Ok(Decision::Answer(ServerInfo::merged().initialize_result(call.revision, false)))
            }
            Method::Listen if self.names_resources() && !self.has_resources(cx) => {
                Ok(Decision::Wait)
            }
            Method::Discover | Method::Listen => {
                Ok(Decision::Answer(ServerInfo::merged().discover_result(&[Revision::MODERN])))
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

    fn cached(&self, backend: &Arc<Backend>, kind: ListKind) -> Option<&List> {
        self.catalog.list(Query::new(backend, self.request, kind))
    }

    /// A server's cached lists of resources and of templates.
    fn resources(&self, backend: &Arc<Backend>) -> impl Iterator<Item = &List> {
        ListKind::RESOURCES.iter().filter_map(|&kind| self.cached(backend, kind))
    }

    fn by_name(&mut self, kind: ListKind, name: &[u8], cx: &mut Cx) -> Routed {
        let (mut waiting, mut failure) = (false, None);
        let (request, policy) = (self.request, self.policy);
        for backend in self.plan.owners_of(name).filter(|backend| policy.sees(backend)) {
            match self.catalog.lookup(Query::new(backend, request, kind), Name::Merged(name), cx)? {
                Found::Here(_) if request.call.bytes > backend.spec.max_message => {
                    let most = backend.spec.max_message;
                    let cause = format!("the request is longer than {most} bytes (max-message)");
                    return Err(Fault::new(Reason::TooLarge, cause));
                }
                Found::Here(own) => {
                    let target = Target { rename: Some(own), ..Target::new(backend.endpoint) };
                    return Ok(Decision::Send(target));
                }
                Found::Wait => waiting = true,
                Found::Failed(cause) => failure = failure.or(Some(cause)),
                Found::Missing => {}
            }
        }
        match failure {
            _ if waiting => Ok(Decision::Wait),
            Some(cause) => Err(Fault::new(Reason::Unavailable, cause)),
            None => Err(unknown(if kind == ListKind::Tools { "tool" } else { "prompt" }, name)),
        }
    }

    /// Whether a listen subscribes to any resource.
    fn names_resources(&self) -> bool {
        let filter = jsonrpc::param(self.request.message, "notifications");
        let uris = filter.and_then(|filter| filter.get("resourceSubscriptions"));
        uris.is_some_and(|uris| !uris.is_empty())
    }

    fn has_resources(&mut self, cx: &mut Cx) -> bool {
        self.has_lists(ListKind::Resources, cx) & self.has_lists(ListKind::Templates, cx)
    }

    /// Starts every fetch that is needed. True if each list is here or has been waited for enough.
    fn has_lists(&mut self, kind: ListKind, cx: &mut Cx) -> bool {
        let wait = self.plan.config.list_wait;
        let queries = self.policy.visible().map(|backend| Query::new(backend, self.request, kind));
        queries.filter(|&query| !self.catalog.refresh(query, wait, cx)).count() == 0
    }

    /// The server that lists `uri`, or has the template that fits it best.
    fn exact_owner(&self, uri: &str) -> Option<EndpointId> {
        let lists_it = |backend: &&'a Arc<Backend>| {
            self.resources(backend).any(|list| list.get(Name::Own(uri.as_bytes())).is_some())
        };
        let fit = |backend: &'a Arc<Backend>| {
            let templates = self.cached(backend, ListKind::Templates)?.entries();
            let best = templates.filter_map(|template| naming::fit(&template.name, uri)).max()?;
            Some((std::cmp::Reverse(best), backend))
        };
        let fitting = || self.policy.visible().filter_map(fit).min_by_key(|&(fit, _)| fit);
        let owner = self.policy.visible().find(lists_it).or_else(|| Some(fitting()?.1));
        owner.map(|backend| backend.endpoint)
    }

    /// The exact owner of `uri` or, failing that, the only server with resources of its scheme, or
    /// the only one with any at all.
    pub fn likely_owner(&self, uri: &str) -> Option<EndpointId> {
        let only = |like: &dyn Fn(&str) -> bool| {
            let mut alike = self.policy.visible().filter(|backend| {
                self.resources(backend).flat_map(List::entries).any(|entry| like(&entry.name))
            });
            alike.next().filter(|_| alike.next().is_none()).map(|backend| backend.endpoint)
        };
        self.exact_owner(uri)
            .or_else(|| only(&|name| naming::scheme(name) == naming::scheme(uri)))
            .or_else(|| only(&|_| true))
    }

    fn by_uri(&mut self, uri: &[u8], cx: &mut Cx) -> Routed {
        let (uri, call) = (String::from_utf8_lossy(uri), self.request.call);
        // Until every list is here, a better owner may be among those that are not.
        let is_known = |backend| self.resources(backend).count() == ListKind::RESOURCES.len();
        let all_known = self.policy.visible().all(is_known);
        let mut owner = self.exact_owner(&uri).filter(|_| all_known);
        if owner.is_none() {
            if !self.has_resources(cx) {
                return Ok(Decision::Wait);
            }
            owner = self.likely_owner(&uri);
        }
        match owner {
            Some(server) => Ok(Decision::Send(Target::new(server))),
            None if call.method == Method::Unsubscribe => Ok(Decision::Answer(b"{}".to_vec())),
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
        let own = call.session.and_then(|id| sessions.get(id)).map(Session::subscriptions);
        let server = own.as_ref().and_then(|own| own.server_of(&String::from_utf8_lossy(uri)));
        match server.and_then(|server| self.plan.backend(server)).zip(own) {
            Some((backend, _)) if self.policy.sees(backend) => {
                Ok(Decision::Send(Target::new(backend.endpoint)))
            }
            Some((_, own)) => {
                own.unsubscribe(uri);
                Ok(Decision::Answer(b"{}".to_vec()))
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

    /// One page with every server's entries. Where two servers show one name, the first has it.
    fn list(&mut self, kind: ListKind, cx: &mut Cx) -> Routed {
        let request = self.request;
        if jsonrpc::param(request.message, "cursor").is_some_and(|c| !c.is_null() && !c.is("")) {
            let cause = "the cursor is not valid: a merged list has one page";
            return Err(Fault::new(Reason::InvalidParams, cause).status(200));
        }
        if !self.has_lists(kind, cx) {
            return Ok(Decision::Wait);
        }
        for backend in self.policy.visible() {
            self.catalog.mark_shown(Query::new(backend, request, kind));
        }
        let lists = self.policy.visible().filter_map(|backend| self.cached(backend, kind));
        let mut seen = HashSet::new();
        let entries = lists.flat_map(|list| list.entries()).filter(|each| seen.insert(&each.shown));
        let items = jsonrpc::array(entries.map(|entry| &entry.json[..]));
        let revision = request.call.revision;
        Ok(Decision::Answer(if revision.is_modern() {
            let meta = [b"{", ServerInfo::merged().server_info_member(), b"}"].concat();
            let hints: [(&str, &[u8]); 3] =
                [("resultType", b"\"complete\""), ("ttlMs", b"0"), ("cacheScope", b"\"private\"")];
            jsonrpc::object(&[&hints[..], &[("_meta", &meta), (kind.member(), &items)]].concat())
        } else {
            let result = jsonrpc::object(&[(kind.member(), &items)]);
            lower::result(kind.method(), Raw(&result), Revision::MODERN, revision).unwrap_or(result)
        }))
    }
}
