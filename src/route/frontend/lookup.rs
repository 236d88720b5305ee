//! Finding a name among what one caller has of one server's list.

use super::catalog::{Catalog, Found, Query};
use super::signed;
use crate::access::View;
use crate::mcp::Fault;
use crate::route::Cx;
use crate::route::lists::{List, ListKind, Name};

/// For the merged endpoint. A tool that the caller lacks is denied before its headers are checked,
/// which would give it away.
#[inline]
pub fn in_view(
    catalog: &mut Catalog,
    query: Query,
    name: Name,
    cx: &mut Cx,
) -> Result<Found, Fault> {
    if query.kind != ListKind::Tools || !query.backend.spec.has_rules() {
        return catalog.lookup(query, name, cx);
    }
    match catalog.view_for(query, name) {
        Some(view) if view.is_read_only() => read_only(catalog, query, name, cx),
        Some(_) => catalog.lookup(query, name, cx),
        None => Ok(Found::Denied),
    }
}

/// For a caller who has only read-only tools. The retry of a parked call does not wait for a newer
/// list: its child is still running the call, and may answer nothing else until that has its answers.
#[inline]
pub fn read_only(
    catalog: &mut Catalog,
    query: Query,
    name: Name,
    cx: &mut Cx,
) -> Result<Found, Fault> {
    let found = catalog.lookup_read_only(query, name, cx)?;
    let was_read_only = || catalog.list(query)?.get(name).map(|tool| tool.is_read_only);
    if matches!(found, Found::Wait(_))
        && was_read_only() == Some(true)
        && signed::resumes_parked(query.request, cx)
    {
        return catalog.lookup(query, name, cx);
    }
    Ok(found)
}

/// Whether the cached list gives the caller a tool of this merged name.
pub fn is_listed(catalog: &Catalog, query: Query, name: &[u8]) -> bool {
    let (spec, caller) = (&query.backend.spec, &query.request.call.identity.caller);
    let tools = catalog.list(query).filter(|_| query.kind == ListKind::Tools);
    let tool = tools.and_then(|tools| tools.get(Name::Merged(name)));
    tool.is_some_and(|tool| tool.is_in(View::of(spec, caller), spec))
}

/// For a merged name that was not found, whether a restriction of this server's is the cause.
#[cold]
pub fn is_withheld(catalog: &Catalog, query: Query, name: &[u8]) -> bool {
    let (backend, name) = (query.backend, Name::Merged(name));
    let has_it = |list: &List| list.hides(name) || list.get(name).is_some();
    let is_closed = !backend.admits(&query.request.call.identity.caller);
    is_closed && !backend.spec.prefix.is_empty() || catalog.list(query).is_some_and(|it| has_it(it))
}
