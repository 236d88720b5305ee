//! The merged endpoint: every server's lists as one, and each call to the server that owns its name.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;

use super::call::Request;
use super::catalog::{Catalog, Found, Need, Query, Source, Wait, join};
use super::owners::{self, Offer, Owners, ambiguous, app_with_tool};
use super::policy::Policy;
use super::sessions::Sessions;
use super::target::{Decision, Target};
use super::{introduction, lookup};
use crate::mcp::{Fault, Method, Reason, Revision, ServerInfo, jsonrpc};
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
            Method::Initialize | Method::Discover => self.introduce(cx),
            Method::Listen => {
                if self.names_resources()
                    && let Some(wait) = self.refresh(&ListKind::RESOURCES, Need::Current, cx)?
                {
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

    fn introduce(&mut self, cx: &mut Cx) -> Routed {
        let (request, most) = (self.request, self.plan.config.list_wait);
        let query = |backend| Query::new(backend, request, ListKind::Tools);
        let waits = self.policy.visible().map(|it| self.catalog.refresh_info(query(it), most, cx));
        if let Some(wait) = wait_for_all(waits)? {
            return Ok(Decision::Wait(wait));
        }
        let known =
            self.policy.visible().filter_map(|it| Some((it, self.catalog.info(query(it))?)));
        let info = introduction::of_servers(&known.collect::<Vec<_>>());
        let result = match request.call.method {
            Method::Initialize => info.initialize_result(request.call.revision, false),
            _ => info.discover_result(&[Revision::MODERN]),
        };
        Ok(Decision::Answer(result.into()))
    }

    fn cached(&self, backend: &Arc<Backend>, kind: ListKind) -> Option<&Arc<List>> {
        self.catalog.list(Query::new(backend, self.request, kind))
    }

    /// The resources and templates that are cached now and, `with_pages`, the tools.
    pub fn owners(&self, with_pages: bool) -> Owners {
        let offers = self.policy.visible().map(|backend| {
            let cached = |kind| self.cached(backend, kind).cloned();
            let [resources, templates] = ListKind::RESOURCES.map(cached);
            let tools = with_pages.then(|| cached(ListKind::Tools)).flatten();
            Offer { server: backend.endpoint, resources, templates, tools }
        });
        Owners(offers.collect())
    }

    pub fn declares_resources(&self, server: EndpointId) -> bool {
        let query = |backend| Query::new(backend, self.request, ListKind::Resources);
        let info = self.plan.backend(server).and_then(|backend| self.catalog.info(query(backend)));
        info.is_some_and(|info| info.has(&["resources"]))
    }

    fn by_name(&mut self, kind: ListKind, name: &[u8], cx: &mut Cx) -> Routed {
        let (mut waiting, mut failure) = (None::<Wait>, None);
        let (request, policy) = (self.request, self.policy);
        for backend in self.plan.owners_of(name).filter(|backend| policy.sees(backend)) {
            let query = Query::new(backend, request, kind);
            match lookup::in_view(self.catalog, query, Name::Merged(name), cx)? {
                Found::Here { own, needs_task } => return self.send(backend, own, needs_task),
                Found::Wait(wait) => waiting = waiting.into_iter().chain([wait]).reduce(Wait::or),
                Found::Failed(cause) => {
                    failure.get_or_insert_with(|| Fault::new(Reason::Unavailable, cause));
                }
                Found::Late(fault) => failure = failure.or(Some(fault)),
                Found::Missing | Found::Denied => continue,
            }
            // The name is this server's until its list says otherwise, and no later one's.
            if lookup::is_listed(self.catalog, query, name) {
                break;
            }
        }
        match waiting {
            Some(wait) => Ok(Decision::Wait(wait)),
            None => self
                .by_unlisted_name(kind, name, cx)?
                .ok_or_else(|| failure.unwrap_or_else(|| self.unknown(kind, name))),
        }
    }

    fn unknown(&self, kind: ListKind, name: &[u8]) -> Fault {
        let mut queries = self.plan.owners_of(name).map(|it| Query::new(it, self.request, kind));
        let is_forbidden = queries.any(|query| lookup::is_withheld(self.catalog, query, name));
        Fault { is_forbidden, ..unknown(kind.item().0, name) }
    }

    fn send(&self, backend: &Backend, own: Arc<[u8]>, needs_task: bool) -> Routed {
        let most = backend.spec.max_message;
        if self.request.call.bytes > most {
            let cause = format!("the request is longer than {most} bytes (max-message)");
            return Err(Fault::new(Reason::TooLarge, cause));
        }
        Ok(Decision::Send(Target {
            rename: Some(own),
            needs_task,
            ..Target::new(backend.endpoint)
        }))
    }

    /// A name that no list shows may be a page's name for its own tool, or new at a server that
    /// does not announce changes.
    #[cold]
    fn by_unlisted_name(
        &mut self,
        kind: ListKind,
        name: &[u8],
        cx: &mut Cx,
    ) -> Result<Option<Decision<Target>>, Fault> {
        let (plan, policy) = (self.plan, self.policy);
        let mut servers: Vec<_> = plan.owners_of(name).filter(|it| policy.sees(it)).collect();
        let mut owner = None;
        if kind == ListKind::Tools {
            // Any server may turn out to have pages.
            if naming::prefix_of(name).is_none()
                && policy.visible().any(|backend| self.cached(backend, kind).is_none())
                && let Some(wait) = self.refresh(&[kind], Need::Known, cx)?
            {
                return Ok(Some(Decision::Wait(wait)));
            }
            let apps = policy.visible().filter_map(|it| Some((it, &**self.cached(it, kind)?)));
            let apps: Vec<_> = apps.filter(|(_, tools)| tools.has_pages()).collect();
            owner = app_with_tool(&apps, name, &self.request.call.identity.caller)?;
            servers.extend(apps.iter().map(|app| app.0));
        }
        let (request, most) = (self.request, plan.config.list_wait);
        let query = |backend| Query::new(backend, request, kind);
        let Some(backend) = owner else {
            let waits = servers
                .into_iter()
                .map(|it| self.catalog.refresh(query(it), Need::Recent, most, cx));
            return Ok(wait_for_all(waits)?.map(Decision::Wait));
        };
        Ok(match lookup::in_view(self.catalog, query(backend), Name::Own(name), cx)? {
            Found::Here { own, needs_task } => Some(self.send(backend, own, needs_task)?),
            Found::Wait(wait) => Some(Decision::Wait(wait)),
            Found::Missing | Found::Denied | Found::Failed(_) | Found::Late(_) => None,
        })
    }

    /// Whether a listen subscribes to any resource.
    fn names_resources(&self) -> bool {
        let filter = jsonrpc::param(self.request.message, "notifications");
        let uris = filter.and_then(|filter| filter.get("resourceSubscriptions"));
        uris.is_some_and(|uris| !uris.is_empty())
    }

    /// Starts every fetch that is needed. `None` if each list is here or has been waited for enough.
    fn refresh(
        &mut self,
        kinds: &[ListKind],
        need: Need,
        cx: &mut Cx,
    ) -> Result<Option<Wait>, Fault> {
        let (request, most) = (self.request, self.plan.config.list_wait);
        let queries = self
            .policy
            .visible()
            .flat_map(|backend| kinds.iter().map(move |&kind| Query::new(backend, request, kind)));
        wait_for_all(queries.map(|query| self.catalog.refresh(query, need, most, cx)))
    }

    fn by_uri(&mut self, uri: &[u8], cx: &mut Cx) -> Routed {
        let (uri, call) = (String::from_utf8_lossy(uri), self.request.call);
        let is_page = owners::is_page(&uri);
        let kinds = [ListKind::Resources, ListKind::Templates, ListKind::Tools];
        let kinds = &kinds[..2 + usize::from(is_page)];
        // Until every list is here, a better owner may be among those that are not.
        let known = Some(self.owners(is_page)).filter(|all| all.has_every_list(&uri));
        let mut owner = known.and_then(|all| all.exact(&uri));
        for need in [Need::Known, Need::Current] {
            if owner.is_none() {
                if let Some(wait) = self.refresh(kinds, need, cx)? {
                    return Ok(Decision::Wait(wait));
                }
                owner = self.owners(is_page).exact(&uri);
            }
        }
        match owner
            .unwrap_or_else(|| self.owners(is_page).likely(&uri, |it| self.declares_resources(it)))
        {
            Ok(server) => Ok(Decision::Send(Target::new(server))),
            Err(_) if call.method == Method::Unsubscribe => Ok(Decision::empty_result()),
            Err(servers) => {
                let fault = match servers.is_empty() {
                    true => unknown("resource", uri.as_bytes()),
                    false => {
                        let servers = servers.into_iter().filter_map(|it| self.plan.backend(it));
                        ambiguous(ListKind::Resources, uri.as_bytes(), &servers.collect::<Vec<_>>())
                    }
                };
                let fault = fault.data(format!(r#""uri":{}"#, quote(&uri)));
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
        if let Some(wait) = self.refresh(&[kind], Need::Current, cx)? {
            return Ok(Decision::Wait(wait));
        }
        let policy = self.policy;
        let show = |it: &'a Arc<Backend>| {
            let list = self.catalog.show(Query::new(it, request, kind))?;
            let view = (kind == ListKind::Tools)
                .then(|| self.catalog.views().of(it, &request.call.identity.caller));
            Some((&**it, list, view.unwrap_or_default()))
        };
        let (shown, revision) = (policy.visible().filter_map(show), request.call.revision);
        let shown: Vec<_> = shown.collect();
        let parts = shown.iter().map(|(_, list, view)| (list.clone(), *view)).collect();
        let (source, build) =
            (Source::Merged { kind, revision, parts }, || join(kind, &shown, revision));
        Ok(Decision::Answer(self.catalog.rendered().get(source, cx, build)))
    }
}

/// The call needs them all, so it is enough to wait for one. One picked as if at random comes after
/// half of the rest, so the call is tried only a few times however many there are.
fn wait_for_all(
    waits: impl Iterator<Item = Result<Option<Wait>, Fault>>,
) -> Result<Option<Wait>, Fault> {
    let waits = waits.filter_map(Result::transpose).collect::<Result<Vec<_>, _>>()?;
    Ok(waits.into_iter().max_by_key(|wait| FixedState::default().hash_one(&wait.lists)))
}
