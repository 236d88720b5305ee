//! Lists as they were last sent: merged, or narrowed for a caller. Each is built once for all the
//! clients who have the same view of it, and is found by the very lists that it was built from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::access::View;
use crate::mcp::Revision;
use crate::route::lists::{List, ListKind, SharedResult};
use crate::route::{Cx, EndpointId};

const KEPT_FOR: Duration = Duration::from_secs(60);
/// Past either of these the oldest gives way, but the newest is kept whatever its size.
const MAX_KEPT: usize = 64;
const MAX_BYTES: usize = 16 << 20;

/// A view has a meaning only under one plan, so a reload must empty this.
#[derive(Default)]
pub struct Rendered(Vec<Rendering>);

struct Rendering {
    source: Source,
    result: SharedResult,
    bytes: usize,
    expires: Instant,
}

pub enum Source {
    /// Each server's list, and what the caller has of it.
    Merged { kind: ListKind, revision: Revision, parts: Vec<(Arc<List>, View)> },
    /// One child's result, less the tools that are not in `view`.
    Own { server: EndpointId, result: SharedResult, view: Option<View>, is_private: bool },
}

impl Source {
    fn is(&self, other: &Source) -> bool {
        use Source::{Merged, Own};
        match (self, other) {
            (
                Merged { kind, revision, parts },
                Merged { kind: of, revision: to, parts: others },
            ) => {
                let address = |(list, view): &(Arc<List>, View)| (Arc::as_ptr(list), *view);
                (kind, revision) == (of, to)
                    && parts.iter().map(address).eq(others.iter().map(address))
            }
            (
                Own { server, result, view, is_private },
                Own { server: at, result: of, view: by, is_private: too },
            ) => Arc::ptr_eq(result, of) && (server, view, is_private) == (at, by, too),
            _ => false,
        }
    }

    /// About how much memory it keeps from being freed.
    fn bytes(&self) -> usize {
        match self {
            Source::Merged { parts, .. } => parts.iter().map(|(list, _)| list.bytes()).sum(),
            Source::Own { result, .. } => result.len(),
        }
    }
}

impl Rendered {
    pub fn get(
        &mut self,
        source: Source,
        cx: &mut Cx,
        build: impl FnOnce() -> Vec<u8>,
    ) -> SharedResult {
        if let Some(known) = self.0.iter().find(|known| known.source.is(&source)) {
            return known.result.clone();
        }
        let result = cx.shared.lists().share(build());
        let (bytes, expires) = (source.bytes() + result.len(), cx.after(KEPT_FOR));
        self.0.push(Rendering { source, result: result.clone(), bytes, expires });
        let total = |all: &[Rendering]| all.iter().map(|it| it.bytes).sum::<usize>();
        while self.0.len() > MAX_KEPT || self.0.len() > 1 && total(&self.0) > MAX_BYTES {
            self.0.remove(0);
        }
        result
    }

    pub fn expire(&mut self, cx: &mut Cx) {
        self.0.retain(|rendering| !cx.is_due(rendering.expires));
    }
}
