//! Telling clients that lists have changed: by a child's word, a restart or a reload.

use std::sync::Arc;

use super::merged::is_visible;
use super::sessions::Session;
use super::{Desk, MERGED};
use crate::mcp::{Method, Revision, Transport};
use crate::route::mail::{Change, PoolKey};
use crate::route::plan::{Plan, Served, Tenant};
use crate::route::port::{Cx, Id};
use crate::route::text;

/// A set of the three lists that can change.
#[derive(Clone, Copy, Default)]
pub(super) struct Lists(u8);

impl Lists {
    pub const NONE: Lists = Lists(0);
    const ALL: Lists = Lists(7);
    pub const NAMES: [(&str, Method); 3] = [
        ("tools", Method::ToolsChanged),
        ("prompts", Method::PromptsChanged),
        ("resources", Method::ResourcesChanged),
    ];

    pub fn add(&mut self, notice: Method) {
        self.0 |=
            Lists::NAMES.iter().position(|&(_, each)| each == notice).map_or(0, |bit| 1 << bit);
    }

    pub fn notices(self) -> impl Iterator<Item = Method> {
        (0..3).filter(move |bit| self.0 & (1 << bit) != 0).map(|bit| Lists::NAMES[bit].1)
    }
}

impl Session {
    pub(super) fn notify(&mut self, notice: Method, cx: &mut Cx) {
        match &self.listen {
            Some(listen) if listen.lists.notices().any(|wanted| wanted == notice) => {
                self.push(listen.notice(notice), cx)
            }
            Some(_) => {}
            None if self.profile.is_none() => {}
            None if self.is_streaming() => self.push(text::notification(notice, None), cx),
            None => self.missed.add(notice),
        }
    }

    fn sees(&self, served: &Served) -> bool {
        let revision =
            if self.listen.is_some() { Revision::MODERN } else { Revision::NEWEST_LEGACY };
        (self.slot == MERGED || self.slot == served.slot)
            && is_visible(served, &self.identity, revision)
    }
}

impl Desk {
    pub(super) fn changed(
        &mut self,
        served: &Served,
        tenant: &Tenant,
        owner: Option<Id>,
        change: Change,
        cx: &mut Cx,
    ) {
        let key = (PoolKey { server: served.id, tenant: tenant.clone() }, owner);
        match change {
            Change::List(notice) => {
                self.catalog.outdate(served, &key, notice);
                self.notify(served, tenant, owner, notice, true, cx);
            }
            Change::Ready => {
                self.catalog.renew(&key, cx);
                self.release_held(cx);
            }
            Change::Gone => self.catalog.forget_pool(&key.0),
        }
    }

    /// Tells the clients that see this pool's lists: on the merged endpoint, and if `direct` on
    /// the server's own.
    pub(super) fn notify(
        &mut self,
        served: &Served,
        tenant: &Tenant,
        owner: Option<Id>,
        notice: Method,
        direct: bool,
        cx: &mut Cx,
    ) {
        let mut tell = |session: &mut Box<Session>| {
            if (direct || session.slot == MERGED)
                && session.sees(served)
                && served.tenant(&session.identity).as_ref() == Ok(tenant)
            {
                session.notify(notice, cx);
            }
        };
        match owner {
            Some(owner) => self.sessions.get_mut(&owner).into_iter().for_each(&mut tell),
            None => self.sessions.values_mut().for_each(&mut tell),
        }
    }

    /// Goes over to a new plan. Sessions outlive a change to their server, but not its removal.
    pub fn adopt(&mut self, plan: Arc<Plan>, cx: &mut Cx) {
        let old = std::mem::replace(&mut self.plan, plan.clone());
        self.counters.resize(plan.slugs.len(), Default::default());
        self.catalog.keep_only(&plan);
        let differs =
            |slot| old.at(slot).map(|served| served.id) != plan.at(slot).map(|served| served.id);
        let changed: Vec<_> =
            old.servers.iter().chain(&plan.servers).filter(|served| differs(served.slot)).collect();
        for owner in self.sessions.keys().copied().collect::<Vec<_>>() {
            let Some(session) = self.sessions.get_mut(&owner) else { continue };
            if session.slot != MERGED
                && !plan.at(session.slot).is_some_and(|served| session.sees(served))
            {
                let why = super::reloaded_away();
                if session.transport != Transport::Http && session.calls > 0 {
                    session.closing = Some(Box::new(why));
                } else {
                    self.end_session(owner, Some(&why), cx);
                }
            } else if changed.iter().any(|served| session.sees(served)) {
                Lists::ALL.notices().for_each(|notice| session.notify(notice, cx));
                self.renew_uris(owner, differs, cx);
            }
        }
        cx.wake(cx.now);
    }
}
