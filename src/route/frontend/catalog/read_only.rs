//! Whether a server's list shows a tool to be read-only. A list that may be out of date shows
//! nothing, and one that was kept from an earlier child is good only for refusing.

use std::time::Instant;

use super::lists::Lists;
use super::query::{Found, Need, Query};
use crate::route::lists::{Entry, Name};

pub enum Verdict<'a> {
    ReadOnly(&'a Entry),
    Refused(Found),
    /// The list must be fetched first. If it `needs_child`, a kept copy will not do.
    Fetch {
        needs_child: bool,
    },
}

#[inline]
pub fn judge<'a>(lists: &'a Lists, query: Query, name: Name, now: Instant) -> Verdict<'a> {
    let Query { backend, request, kind, .. } = query;
    let (cached, reader) = (&lists.by_kind[kind as usize], request.call.id);
    let entry = cached.list().and_then(|list| list.get(name));
    let permitted = entry.filter(|entry| entry.is_read_only);
    let is_outdated = match (permitted, name) {
        // The merged endpoint asks again by itself, once no server has the name.
        (None, Name::Own(_)) => {
            cached.is_outdated(reader, Need::Recent, lists.must_poll(kind), now)
        }
        _ => cached.is_outdated(reader, Need::Known, false, now),
    };
    if is_outdated {
        return Verdict::Fetch { needs_child: permitted.is_some() };
    }
    if let Some(cause) = cached.failure() {
        let cause =
            format!("{} failed, so no tool is known to be read-only: {cause}", kind.method());
        return Verdict::Refused(Found::Failed(format!("server {:?}: {cause}", backend.spec.name)));
    }
    match permitted {
        Some(entry) if cached.is_from_child() => Verdict::ReadOnly(entry),
        Some(_) => Verdict::Fetch { needs_child: true },
        None => Verdict::Refused(if entry.is_some() { Found::Denied } else { Found::Missing }),
    }
}
