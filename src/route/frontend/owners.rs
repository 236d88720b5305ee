//! Which server on the merged endpoint a resource's URI, or a page's name for a tool, belongs to.

use std::cmp::Reverse;
use std::sync::Arc;

use super::shape::MAX_NAME;
use crate::access::{Caller, View};
use crate::mcp::{Fault, Reason, jsonrpc};
use crate::route::lists::{Entry, List, ListKind, Name};
use crate::route::{Backend, EndpointId, naming};

/// The scheme of an MCP App's page.
const PAGE: &str = "ui";

pub fn is_page(uri: &str) -> bool {
    naming::scheme(uri) == PAGE
}

/// What one server offers. A list is `None` until it has been fetched.
pub struct Offer {
    pub server: EndpointId,
    pub resources: Option<Arc<List>>,
    pub templates: Option<Arc<List>>,
    /// Tools may name pages that are in no other list.
    pub tools: Option<Arc<List>>,
}

impl Offer {
    fn lists(&self) -> impl Iterator<Item = &Arc<List>> {
        self.resources.iter().chain(&self.templates)
    }

    fn names(&self, uri: &str) -> bool {
        self.lists().any(|list| list.get(Name::Own(uri.as_bytes())).is_some())
            || is_page(uri) && self.tools.as_ref().is_some_and(|tools| tools.names_page(uri))
    }

    fn has_scheme(&self, scheme: &str) -> bool {
        self.lists().any(|list| list.has_scheme(scheme))
            || scheme == PAGE && self.tools.as_ref().is_some_and(|tools| tools.has_pages())
    }
}

/// The servers that one caller sees, in the order of the configuration.
pub struct Owners(pub Vec<Offer>);

/// The one owner, or else all that might be it, which may be none.
pub type Owner = Result<EndpointId, Vec<EndpointId>>;

impl Owners {
    /// Whether every list that could name `uri` is here.
    pub fn has_every_list(&self, uri: &str) -> bool {
        self.0.iter().all(|offer| offer.lists().count() == 2)
            && (!is_page(uri) || self.0.iter().all(|offer| offer.tools.is_some()))
    }

    /// The server that names `uri`, or has the template that fits it best. Of several the first has
    /// it, as in the merged list. But a page is code, which must not run with another server's data.
    pub fn exact(&self, uri: &str) -> Option<Owner> {
        let fit = |offer: &Offer| offer.templates.as_ref()?.best_fit(uri);
        if let Some(first) = self.0.iter().find(|offer| offer.names(uri)) {
            return if is_page(uri) {
                self.only(|it| it.names(uri))
            } else {
                Some(Ok(first.server))
            };
        }
        let fitting = self.0.iter().filter(|_| uri.len() <= MAX_NAME);
        let fitting = fitting.filter_map(|offer| Some((fit(offer)?, offer.server)));
        let (best, first) = fitting.min_by_key(|&(fit, _)| Reverse(fit))?;
        if is_page(uri) { self.only(|offer| fit(offer) == Some(best)) } else { Some(Ok(first)) }
    }

    /// The exact owner of `uri` or, failing that, the only server with resources of its scheme, or
    /// the only one with any at all. A tool may link to a resource that is in no list, so last comes
    /// the only server that `declares` resources.
    pub fn likely(&self, uri: &str, declares: impl Fn(EndpointId) -> bool) -> Owner {
        let has_any = |offer: &Offer| offer.lists().any(|list| !list.is_empty());
        self.exact(uri)
            .or_else(|| self.only(|offer| offer.has_scheme(naming::scheme(uri))))
            .or_else(|| self.only(has_any).filter(Result::is_ok))
            .or_else(|| self.only(|offer| declares(offer.server)).filter(Result::is_ok))
            .unwrap_or(Err(Vec::new()))
    }

    /// `None` if no server is like this.
    fn only(&self, like: impl Fn(&Offer) -> bool) -> Option<Owner> {
        let alike: Vec<_> = self.0.iter().filter(|it| like(it)).map(|it| it.server).collect();
        Some(if alike.len() > 1 { Err(alike) } else { Ok(*alike.first()?) })
    }
}

/// Which of the servers with pages has the tool that a page calls by this name. The call does not
/// say whose page made it, so a page whose own tool is denied must not get another server's.
pub fn app_with_tool<'a>(
    apps: &[(&'a Arc<Backend>, &List)],
    name: &[u8],
    caller: &Caller,
) -> Result<Option<&'a Arc<Backend>>, Fault> {
    let denies = |(backend, tools): &(&Arc<Backend>, &List)| {
        let is_denied = |tool: &Entry| !tool.is_in(View::of(&backend.spec, caller), &backend.spec);
        tools.hides(Name::Own(name)) || tools.get(Name::Own(name)).is_some_and(is_denied)
    };
    if apps.iter().any(denies) {
        return Ok(None);
    }
    let has_it = |tools: &List| tools.get(Name::Own(name)).is_some_and(|tool| tool.serves_pages);
    let owners: Vec<_> = apps.iter().filter(|app| has_it(app.1)).map(|app| app.0).collect();
    match owners[..] {
        [_, _, ..] => Err(ambiguous(ListKind::Tools, name, &owners)),
        _ => Ok(owners.first().copied()),
    }
}

/// The refusal of a name or URI that any of `servers` could own.
pub fn ambiguous(kind: ListKind, name: &[u8], servers: &[&Arc<Backend>]) -> Fault {
    let all: Vec<_> = servers.iter().map(|backend| format!("{:?}", backend.spec.name)).collect();
    let why =
        format!("could belong to any of the servers {}; use /servers/NAME/mcp", all.join(", "));
    let (label, name) = (kind.label(str::from_utf8(name).ok()), jsonrpc::excerpt(name));
    servers.first().inspect(|first| {
        first.warn_once((&label, &why), format_args!("refused {label} that {why}"))
    });
    Fault::new(Reason::InvalidParams, format!("{} {name} {why}", kind.item().0)).status(200)
}
