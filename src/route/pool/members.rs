//! The sessions and listeners of a pool: which child each stays with, and its log level.

use std::collections::BTreeSet;

use super::watches::uri_params;
use super::{Member, Pool, Stage};
use crate::mcp::{Fault, Level, Method, Reason};
use crate::route::mail::{Asker, Mail, News};
use crate::route::port::{Cx, Id};

impl Pool {
    /// Notes a session's call, and gives the child that it stays with.
    #[inline]
    pub(super) fn join(&mut self, asker: &Asker, cx: &mut Cx) -> Result<Option<usize>, Fault> {
        if let Some(member) = self.members.get_mut(&asker.owner) {
            member.last_call = cx.now;
            return Ok(member.child.and_then(|child| self.index_of(child)));
        }
        if !self.is_shared()
            && self.seats() + self.life.taken_by_others >= self.served.spec.max_children
        {
            self.evict_member(cx)?;
        }
        let Asker { level, streaming, .. } = *asker;
        let member = Member {
            child: None,
            profile: asker.profile.clone(),
            uris: BTreeSet::new(),
            everywhere: asker.revision.is_modern(),
            level,
            streaming,
            silent: false,
            last_call: cx.now,
        };
        self.members.insert(asker.owner, member);
        Ok(None)
    }

    /// Ends the session that has been idle longest, to free its child.
    fn evict_member(&mut self, cx: &mut Cx) -> Result<(), Fault> {
        let is_idle = |owner: Id, member: &Member| {
            let child = self.child_of(owner).map(|index| &self.children[index]);
            !member.streaming
                && child.is_none_or(|child| child.load == 0 && child.queue.is_empty())
                && self.queue.iter().all(|waiting| waiting.job.asker.owner != owner)
                && self.asking.values().all(|asking| asking.call.asker.owner != owner)
        };
        let idle = self.members.iter().filter(|(owner, member)| is_idle(**owner, member));
        let Some((_, owner)) = idle.map(|(&owner, member)| (member.last_call, owner)).min() else {
            let most = self.served.spec.max_children;
            return Err(self.fault(
                Reason::Overloaded,
                format_args!("all {most} children are in use (max-children)"),
            ));
        };
        cx.send(cx.loop_of(owner), Mail::News(News::Evicted { owner }));
        self.leave(owner, cx);
        Ok(())
    }

    pub(super) fn child_of(&self, owner: Id) -> Option<usize> {
        self.index_of(self.members.get(&owner)?.child?)
    }

    /// In session mode, the session's child: the one that it has, the spare, or a new one.
    pub(super) fn own_child(&mut self, owner: Id, cx: &mut Cx) -> Option<usize> {
        if let Some(index) = self.child_of(owner) {
            return Some(index);
        }
        let spare =
            self.children.iter().position(|child| child.owner.is_none() && !child.is_stopping());
        let index = spare.or_else(|| self.spawn(cx))?;
        self.children[index].owner = Some(owner);
        self.bind(owner, index, cx);
        if matches!(self.children[index].stage, Stage::Spare) {
            self.greet(index, cx);
        }
        Some(index)
    }

    pub(super) fn bind(&mut self, owner: Id, index: usize, cx: &mut Cx) {
        let Some(member) = self.members.get_mut(&owner).filter(|member| member.child.is_none())
        else {
            return;
        };
        member.child = Some(self.children[index].id);
        self.children[index].members += 1;
        self.watch_for(owner, index, cx);
    }

    pub(super) fn update(&mut self, owner: Id, level: Option<Level>, streaming: bool, cx: &mut Cx) {
        let Some(member) = self.members.get_mut(&owner) else { return };
        (member.level, member.streaming) = (level, streaming);
        if let Some(index) = self.child_of(owner) {
            self.tune(index, level, cx);
        }
    }

    /// Has a legacy child log at `wanted`. A shared one is told to log everything, once, and each
    /// client's level is applied here.
    pub(super) fn tune(&mut self, index: usize, wanted: Option<Level>, cx: &mut Cx) {
        let child = &mut self.children[index];
        let Some(level) =
            wanted.map(|wanted| if child.owner.is_some() { wanted } else { Level::Debug })
        else {
            return;
        };
        if child.level != Some(level)
            && child.greeting().is_some_and(|g| !g.revision.is_modern() && g.has(&["logging"]))
        {
            child.level = Some(level);
            self.request(
                index,
                Method::SetLevel,
                format!(r#"{{"level":"{level}"}}"#).as_bytes(),
                cx,
            );
        }
    }

    pub(super) fn silence(&mut self, owner: Id, cx: &mut Cx) {
        if let Some(member) = self.members.get_mut(&owner) {
            member.silent = true;
        }
        (0..self.children.len()).for_each(|index| self.refuse_questions_of(index, owner, cx));
        self.stop_asking(owner, cx);
    }

    /// Whether the session is still there to answer a question.
    pub(super) fn can_answer(&self, owner: Id) -> bool {
        self.members.get(&owner).is_some_and(|member| !member.silent)
    }

    /// The session has ended. Calls that it still has are left to finish.
    pub(super) fn leave(&mut self, owner: Id, cx: &mut Cx) {
        if let Some(index) = self.child_of(owner) {
            self.children[index].members -= 1;
        }
        for uri in &self.members.remove(&owner).map(|member| member.uris).unwrap_or_default() {
            for index in 0..self.children.len() {
                if self.children[index].watches.contains_key(uri)
                    && self.unwatch(index, owner, uri, cx)
                    && self.is_shared()
                {
                    self.request(index, Method::Unsubscribe, &uri_params(uri), cx);
                }
            }
        }
        self.silence(owner, cx);
        if !self.is_shared() {
            let fault =
                self.fault(Reason::Unavailable, "the session ended before its child was ready");
            self.refuse_queued(|waiting| waiting.job.asker.owner == owner, &fault, cx);
        }
        self.reconcile(cx);
    }

    /// Stops the children whose sessions have ended, once they have finished their calls.
    pub(super) fn stop_orphans(&mut self, cx: &mut Cx) {
        for index in 0..self.children.len() {
            let child = &self.children[index];
            if child.owner.is_some()
                && child.members == 0
                && child.load == 0
                && !child.is_stopping()
            {
                self.stop_child(index, cx);
            }
        }
    }
}
