//! The catalog's requests to pools that have had no reply, and the lists whose fetches have ended.

use super::lists::Lists;
use super::query::ListId;
use crate::route::lists::ListKind;
use crate::route::{CallId, Cx, Map, ToPool};
use crate::wire::Raw;

#[derive(Default)]
pub struct Requests {
    unanswered: Map<CallId, ListId>,
    settled: Vec<ListId>,
}

impl Requests {
    /// Begins to fetch a list, unless that is under way. A copy that the pool has kept will do.
    pub fn fetch(&mut self, lists: &mut Lists, kind: ListKind, cx: &mut Cx) {
        self.begin_fetch(lists, kind, false, cx);
    }

    /// As `fetch`, but if it `needs_child` only a child may answer.
    pub fn begin_fetch(
        &mut self,
        lists: &mut Lists,
        kind: ListKind,
        needs_child: bool,
        cx: &mut Cx,
    ) {
        let needs_child = needs_child || !lists.source.backend.kept.is_on();
        if lists.by_kind[kind as usize].begin_fetch(needs_child, cx) {
            // The pool answers this first, so the server's capabilities are known when the list comes.
            self.ask_info(lists, cx);
            self.send(lists, Some(kind), None, cx);
        }
    }

    pub fn ask_info(&mut self, lists: &mut Lists, cx: &mut Cx) {
        if lists.info.is_wanted() {
            self.send(lists, None, None, cx);
        }
    }

    pub fn ask_next_page(&mut self, lists: &mut Lists, kind: ListKind, cursor: Raw, cx: &mut Cx) {
        self.send(lists, Some(kind), Some(cursor), cx);
    }

    fn send(
        &mut self,
        lists: &mut Lists,
        kind: Option<ListKind>,
        cursor: Option<Raw>,
        cx: &mut Cx,
    ) {
        let sent = lists.request(kind, cursor, cx);
        self.unanswered.extend(sent.map(|id| (id, (lists.key(), kind))));
    }

    /// The list that a reply is for, if it is to one of these requests.
    pub fn answered(&mut self, id: CallId) -> Option<ListId> {
        self.unanswered.remove(&id)
    }

    /// Empties these lists, and gives up the fetches that are under way.
    pub fn clear(&mut self, lists: &mut Lists, cx: &mut Cx) {
        let pages = std::mem::take(&mut lists.by_kind).map(|list| list.request());
        let pages = ListKind::ALL.map(Some).into_iter().zip(pages);
        for (kind, request) in pages.chain([(None, std::mem::take(&mut lists.info).request())]) {
            if let Some(request) = request {
                self.unanswered.remove(&request);
                self.settle((lists.key(), kind));
                cx.send_to_pool(lists.pool(cx), ToPool::Cancel(request));
            }
        }
        lists.recharge();
    }

    /// Notes that the calls that wait for this list are worth trying again.
    pub fn settle(&mut self, list: ListId) {
        self.settled.push(list);
    }

    pub fn take_settled(&mut self) -> Vec<ListId> {
        std::mem::take(&mut self.settled)
    }

    #[cfg(test)]
    pub fn unfinished(&self) -> usize {
        self.unanswered.len()
    }
}
