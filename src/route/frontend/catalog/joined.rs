//! Joins the servers' lists into the merged endpoint's one result.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;

use crate::access::View;
use crate::mcp::{Revision, ServerInfo, jsonrpc, lower};
use crate::route::Backend;
use crate::route::lists::{Entry, List, ListKind};
use crate::wire::Raw;

/// One server's list, and what the caller has of it.
pub type Part<'a> = (&'a Backend, Arc<List>, View);

/// One page with every entry of `parts`. Where two answer to one name, the first has it.
pub fn join(kind: ListKind, parts: &[Part], revision: Revision) -> Vec<u8> {
    let (mut owners, mut ids, mut items) = (HashMap::new(), SchemaIds::default(), Vec::new());
    for (backend, list, view) in parts {
        for entry in list.entries().filter(|entry| entry.is_in(*view, &backend.spec)) {
            if let Some(first) = owners.get(entry.shown.as_bytes()) {
                let (label, key) = (kind.label(Some(&entry.name)), kind.key());
                let cause = format_args!(
                    "{label} is left out of the merged list: server {first:?} has the same {key}"
                );
                backend.warn_once((&label, first), cause);
                continue;
            }
            owners.insert(entry.shown.as_bytes(), &backend.spec.name);
            items
                .push(ids.claim(backend, entry).map_or(Cow::Borrowed(&entry.json[..]), Cow::Owned));
        }
        for (name, _) in list.merged_names().filter(|it| it.1.is_in(*view, &backend.spec)) {
            owners.entry(name).or_insert(&backend.spec.name);
        }
    }
    let items = jsonrpc::array(items);
    if revision.is_modern() {
        let meta = [b"{", ServerInfo::merged().server_info_member(), b"}"].concat();
        let hints: [(&str, &[u8]); 3] =
            [("resultType", b"\"complete\""), ("ttlMs", b"0"), ("cacheScope", b"\"private\"")];
        jsonrpc::object(&[&hints[..], &[("_meta", &meta), (kind.member(), &items)]].concat())
    } else {
        let result = jsonrpc::object(&[(kind.member(), &items)]);
        lower::result(kind.method(), Raw(&result), Revision::MODERN, revision).unwrap_or(result)
    }
}

/// A client keeps one schema for each `$id`, and would check one tool's results by another's schema.
/// This has a digest of the schema that has each.
#[derive(Default)]
struct SchemaIds<'a>(HashMap<&'a str, u64>);

impl<'a> SchemaIds<'a> {
    /// The tool without its `outputSchema`, if a different one has taken an `$id` that is in it.
    fn claim(&mut self, backend: &Backend, tool: &'a Entry) -> Option<Vec<u8>> {
        tool.schema_ids.first()?;
        let digest = FixedState::default().hash_one(Raw(&tool.json).get("outputSchema")?.0);
        tool.schema_ids.iter().find(|id| *self.0.entry(id).or_insert(digest) != digest)?;
        let label = ListKind::Tools.label(Some(&tool.name));
        let cause = "an earlier tool's outputSchema has the same $id";
        backend.warn_once(cause, format_args!("{label} is repaired in the merged list: {cause}"));
        Some(Raw(&tool.json).edit(&[("outputSchema", None)]))
    }
}
