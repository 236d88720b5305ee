//! The merged endpoint's results for lists. The last of each kind is kept for a moment, so that a
//! batch or a crowd of clients has it built once.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::mcp::{Revision, ServerInfo, jsonrpc, lower};
use crate::route::Cx;
use crate::route::lists::{List, ListKind};
use crate::wire::Raw;

const KEPT_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct JoinedLists([Option<Joined>; 4]);

struct Joined {
    parts: Vec<Arc<List>>,
    revision: Revision,
    result: Arc<[u8]>,
    expires: Instant,
}

impl JoinedLists {
    /// One page with every entry of `parts`. Where two show one name, the first has it.
    pub fn result(
        &mut self,
        kind: ListKind,
        parts: Vec<Arc<List>>,
        revision: Revision,
        cx: &mut Cx,
    ) -> Arc<[u8]> {
        let last = &mut self.0[kind as usize];
        last.take_if(|last| {
            last.revision != revision
                || last.parts.iter().map(Arc::as_ptr).ne(parts.iter().map(Arc::as_ptr))
        });
        let last = last.get_or_insert_with(|| {
            let result = join(kind, &parts, revision).into();
            Joined { parts, revision, result, expires: cx.after(KEPT_FOR) }
        });
        last.result.clone()
    }

    pub fn expire(&mut self, cx: &mut Cx) {
        for last in &mut self.0 {
            last.take_if(|last| cx.is_due(last.expires));
        }
    }
}

fn join(kind: ListKind, parts: &[Arc<List>], revision: Revision) -> Vec<u8> {
    let mut seen = HashSet::new();
    let entries = parts.iter().flat_map(|list| list.entries());
    let entries = entries.filter(|entry| seen.insert(&entry.shown));
    let items = jsonrpc::array(entries.map(|entry| &entry.json[..]));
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
