//! The merged endpoint: every server's lists as one, and each call to the server that owns its name.

use std::collections::HashSet;
use std::sync::Arc;

use super::calls::Params;
use super::catalog::{Found, Reader};
use super::steer::{Step, Target, unknown};
use super::{Call, Desk};
use crate::config::Mode;
use crate::mcp::{Fault, Method, Reason, Revision, ServerInfo, lower};
use crate::route::lists::Kind;
use crate::route::plan::{Identity, Served};
use crate::route::port::Cx;
use crate::route::{naming, text};
use crate::wire::{Field, Message, Raw, quote};

/// Whether this client sees the server on the merged endpoint.
#[inline]
pub(super) fn is_visible(served: &Served, identity: &Identity, revision: Revision) -> bool {
    !served.spec.envelope
        && (served.spec.mode == Mode::Shared || !revision.is_modern())
        && served.admits(&identity.caller)
        && served.tenant(identity).is_ok()
}

impl Desk {
    pub(super) fn visible<'a>(
        &'a self,
        identity: &'a Identity,
        revision: Revision,
    ) -> impl Iterator<Item = &'a Arc<Served>> {
        self.plan.servers.iter().filter(move |served| is_visible(served, identity, revision))
    }

    #[inline]
    pub(super) fn steer_merged(
        &mut self,
        call: &Call,
        reader: &Reader,
        request: Message,
        params: Params,
        cx: &mut Cx,
    ) -> Result<Step, Fault> {
        match call.method {
            Method::ToolsCall => {
                self.by_name(Kind::Tools, &call.name, call, reader, request, params, cx)
            }
            Method::PromptsGet => {
                self.by_name(Kind::Prompts, &call.name, call, reader, request, None, cx)
            }
            Method::ResourcesRead | Method::Subscribe | Method::Unsubscribe => {
                self.by_uri(&call.name, call, reader, cx)
            }
            Method::Complete => self.completion(call, reader, request, cx),
            Method::Initialize => {
                Ok(Step::Answer(ServerInfo::merged().initialize_result(call.revision, false)))
            }
            Method::Listen if names_resources(request) && !self.has_resources(reader, cx) => {
                Ok(Step::Wait)
            }
            Method::Discover | Method::Listen => {
                Ok(Step::Answer(ServerInfo::merged().discover_result(&[Revision::MODERN])))
            }
            method => match Kind::listed_by(method) {
                Some(kind) => self.list(kind, reader, request, cx),
                None => {
                    let name = request
                        .get(Field::Method)
                        .map_or(String::new(), |name| text::brief(name.0));
                    Err(Fault::new(
                        Reason::UnknownMethod,
                        format!(
                            "{name} is not served on the merged endpoint; use /servers/NAME/mcp"
                        ),
                    ))
                }
            },
        }
    }

    #[inline]
    #[allow(clippy::too_many_arguments)]
    fn by_name(
        &mut self,
        kind: Kind,
        name: &[u8],
        call: &Call,
        reader: &Reader,
        request: Message,
        params: Params,
        cx: &mut Cx,
    ) -> Result<Step, Fault> {
        let (mut waiting, mut failure) = (false, None);
        for served in self
            .plan
            .owners_of(name)
            .filter(|served| is_visible(served, &call.identity, call.revision))
        {
            let found = match kind {
                Kind::Tools => {
                    let check = params.map(|headers| (request.get(Field::Arguments), headers));
                    self.catalog.checked_tool(served, reader, name, true, check, cx)?
                }
                _ => self
                    .catalog
                    .find(served, reader, kind, name, true, cx)
                    .map(|entry| entry.own.clone()),
            };
            match found {
                Found::Here(own) => {
                    if call.bytes > served.spec.max_message {
                        let most = served.spec.max_message;
                        return Err(Fault::new(
                            Reason::TooLarge,
                            format!("the request is longer than {most} bytes (max-message)"),
                        ));
                    }
                    let target = Target::new(served, &call.identity, reader.asker.in_session, cx)?;
                    return Ok(Step::Send(Target { rename: Some(own), ..target }));
                }
                Found::Wait => waiting = true,
                Found::Failed(cause) => failure = failure.or(Some(cause)),
                Found::Missing => {}
            }
        }
        match failure {
            _ if waiting => Ok(Step::Wait),
            Some(cause) => Err(Fault::new(Reason::Unavailable, cause)),
            None => Err(unknown(if kind == Kind::Tools { "tool" } else { "prompt" }, name)),
        }
    }

    /// Whether every server's resources and templates are here, or have been waited for.
    fn has_resources(&mut self, reader: &Reader, cx: &mut Cx) -> bool {
        self.has_lists(Kind::Resources, reader, cx) & self.has_lists(Kind::Templates, reader, cx)
    }

    fn has_lists(&mut self, kind: Kind, reader: &Reader, cx: &mut Cx) -> bool {
        let servers = self
            .plan
            .servers
            .iter()
            .filter(|served| is_visible(served, reader.identity, reader.asker.revision));
        let wait = self.plan.config.list_wait;
        servers.filter(|served| !self.catalog.freshen(served, reader, kind, wait, cx)).count() == 0
    }

    /// The server that lists `uri`, or has the template that fits it best. Failing those, and
    /// unless `exact`, the only server with resources of its scheme, or with any at all.
    pub(super) fn owner_of(&self, uri: &str, reader: &Reader, exact: bool) -> Option<Arc<Served>> {
        let servers = || self.visible(reader.identity, reader.asker.revision);
        let list = |served, kind| self.catalog.list(served, reader, kind);
        let entries = |served, kind| list(served, kind).into_iter().flat_map(|list| list.entries());
        let lists_it = |served: &&Arc<Served>| {
            Kind::RESOURCES.iter().any(|&kind| {
                self.catalog
                    .list(served, reader, kind)
                    .is_some_and(|list| list.get(uri.as_bytes(), false).is_some())
            })
        };
        let fit = |served| {
            entries(served, Kind::Templates)
                .filter_map(|template| naming::fit(&template.name, uri))
                .max()
        };
        let fitting = || {
            servers()
                .filter_map(|served| Some((std::cmp::Reverse(fit(served)?), served)))
                .min_by_key(|&(fit, _)| fit)
        };
        let only = |like: &dyn Fn(&str) -> bool| {
            let mut alike = servers().filter(|served| {
                Kind::RESOURCES.iter().any(|&kind| entries(served, kind).any(|e| like(&e.name)))
            });
            alike.next().filter(|_| !exact && alike.next().is_none())
        };
        let owner = servers().find(lists_it).or_else(|| fitting().map(|(_, served)| served));
        owner
            .or_else(|| only(&|name| naming::scheme(name) == naming::scheme(uri)))
            .or_else(|| only(&|_| true))
            .cloned()
    }

    fn by_uri(
        &mut self,
        uri: &[u8],
        call: &Call,
        reader: &Reader,
        cx: &mut Cx,
    ) -> Result<Step, Fault> {
        let uri = String::from_utf8_lossy(uri);
        let session =
            self.sessions.get(&reader.asker.owner).filter(|_| call.method == Method::Unsubscribe);
        let subscribed =
            session.and_then(|session| self.plan.at(*session.uris.get(&*uri)?)).cloned();
        // Until every list is here, a better owner may be among those that are not.
        let is_known = |served: &Arc<Served>| {
            Kind::RESOURCES.iter().all(|&kind| self.catalog.list(served, reader, kind).is_some())
        };
        let all_known = self.visible(reader.identity, reader.asker.revision).all(is_known);
        let mut owner =
            subscribed.or_else(|| self.owner_of(&uri, reader, true).filter(|_| all_known));
        if owner.is_none() {
            if !self.has_resources(reader, cx) {
                return Ok(Step::Wait);
            }
            owner = self.owner_of(&uri, reader, false);
        }
        match owner {
            Some(served) => {
                Target::new(&served, &call.identity, reader.asker.in_session, cx).map(Step::Send)
            }
            None if call.method == Method::Unsubscribe => Ok(Step::Answer(b"{}".to_vec())),
            None => {
                let fault =
                    unknown("resource", uri.as_bytes()).data(format!(r#""uri":{}"#, quote(&uri)));
                Err(if call.revision.is_modern() { fault } else { fault.code(-32002) })
            }
        }
    }

    fn completion(
        &mut self,
        call: &Call,
        reader: &Reader,
        request: Message,
        cx: &mut Cx,
    ) -> Result<Step, Fault> {
        let reference =
            request.get(Field::Params).and_then(|params| params.get("ref")).unwrap_or(Raw(b"{}"));
        if let Some(uri) = reference.get("uri").and_then(Raw::unquoted) {
            return self.by_uri(&uri, call, reader, cx);
        }
        let name = reference.get("name").and_then(Raw::unquoted).unwrap_or_default();
        let mut step = self.by_name(Kind::Prompts, &name, call, reader, request, None, cx)?;
        if let Step::Send(target) = &mut step {
            let reference = reference.edit(&[("name", target.rename.take().as_deref())]);
            target.edit(request, &[("ref", Some(&reference))])?;
        }
        Ok(step)
    }

    /// One page with everything. Where two servers show one name, the first has it.
    fn list(
        &mut self,
        kind: Kind,
        reader: &Reader,
        request: Message,
        cx: &mut Cx,
    ) -> Result<Step, Fault> {
        if request
            .get(Field::Params)
            .and_then(|params| params.get("cursor"))
            .is_some_and(|c| !c.is_null() && !c.is(""))
        {
            return Err(Fault::new(
                Reason::InvalidParams,
                "the cursor is not valid: a merged list has one page",
            )
            .status(200));
        }
        if !self.has_lists(kind, reader, cx) {
            return Ok(Step::Wait);
        }
        let revision = reader.asker.revision;
        let servers: Vec<_> = self.visible(reader.identity, revision).cloned().collect();
        servers.iter().for_each(|served| self.catalog.mark_shown(served, reader, kind));
        let mut seen = HashSet::new();
        let entries = servers
            .iter()
            .filter_map(|served| self.catalog.list(served, reader, kind))
            .flat_map(|list| list.entries());
        let items = text::array(
            entries.filter(|entry| seen.insert(&entry.shown)).map(|entry| &entry.json[..]),
        );
        Ok(Step::Answer(if revision.is_modern() {
            let meta = [b"{", ServerInfo::merged().server_info_member(), b"}"].concat();
            let hints: [(&str, &[u8]); 3] =
                [("resultType", b"\"complete\""), ("ttlMs", b"0"), ("cacheScope", b"\"private\"")];
            text::object(&[&hints[..], &[("_meta", &meta), (kind.member(), &items)]].concat())
        } else {
            let result = text::object(&[(kind.member(), &items)]);
            lower::result(kind.method(), Raw(&result), Revision::MODERN, revision).unwrap_or(result)
        }))
    }
}

fn names_resources(listen: Message) -> bool {
    let uris = || listen.get(Field::Params)?.get("notifications")?.get("resourceSubscriptions");
    uris().is_some_and(|uris| !uris.is_empty())
}
