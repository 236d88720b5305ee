//! Faults put between a router and the world, to show that each invariant can fail.
//! A schedule that is given none is left as it is.

use std::sync::Arc;

use super::invariant::Invariant;
use super::ledger::{Ledger, nonces};
use super::outbox::{Action, Sent};
use crate::config::{Config, Groups};
use crate::route::{PoolCall, RouterMsg, ToPool};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    LoseReplies,
    RepeatReplies,
    /// A result goes to another exchange that waits under the same id.
    SwapReplies,
    /// Progress, log messages and questions go to another client.
    LeakEvents,
    RepeatCalls,
    /// Pools on other loops never hear that a session has ended.
    LoseLeaves,
    /// Children are never stopped.
    SpareChildren,
    CutFrames,
    /// Pools on other loops never hear what to watch.
    LoseWatches,
    /// An envelope's child is given two requests.
    RepeatAssignments,
    /// The routers take all callers for one, and so treat them as they do one caller's sessions.
    MergeCallers,
    /// A request about a child's second task names its first.
    SwapTasks,
    /// The routers are given a larger budget than the plan's.
    LiftBudget,
    /// What a child had not read stays charged.
    KeepCharges,
    /// Each reload changes every child's environment.
    RestartChildren,
    /// The routers are not told who is in a group.
    EmptyGroups,
    /// A call that crosses to another loop is not judged again after a reload.
    DropPermits,
    /// The routers are not given the notification that a list has changed.
    LoseChanges,
}

impl Sabotage {
    pub const ALL: [(Sabotage, Invariant); 19] = [
        (Sabotage::LoseReplies, Invariant::EndsOnce),
        (Sabotage::RepeatReplies, Invariant::EndsOnce),
        (Sabotage::SwapReplies, Invariant::OwnerOnly),
        (Sabotage::LeakEvents, Invariant::OwnerOnly),
        (Sabotage::RepeatCalls, Invariant::WrittenOnce),
        (Sabotage::LoseLeaves, Invariant::NothingLeft),
        (Sabotage::SpareChildren, Invariant::WithinLimits),
        (Sabotage::CutFrames, Invariant::WellFormed),
        (Sabotage::LoseWatches, Invariant::Recovers),
        (Sabotage::RepeatAssignments, Invariant::WrittenOnce),
        (Sabotage::MergeCallers, Invariant::CallerOnly),
        (Sabotage::MergeCallers, Invariant::FairShares),
        (Sabotage::SwapTasks, Invariant::OwnerOnly),
        (Sabotage::LiftBudget, Invariant::WithinBudget),
        (Sabotage::KeepCharges, Invariant::NothingLeft),
        (Sabotage::RestartChildren, Invariant::Revises),
        (Sabotage::EmptyGroups, Invariant::Permitted),
        (Sabotage::DropPermits, Invariant::Permitted),
        (Sabotage::LoseChanges, Invariant::Fresh),
    ];

    /// What the routers are given in place of `config`.
    pub fn configure(sabotage: Option<Sabotage>, mut config: Config, generation: u64) -> Config {
        for server in config.servers.iter_mut().filter(|_| sabotage == Some(Self::RestartChildren))
        {
            Arc::make_mut(server).launch.env = vec![("N".into(), generation.to_string().into())];
        }
        for server in config.servers.iter_mut().filter(|_| sabotage == Some(Self::EmptyGroups)) {
            Arc::make_mut(server).groups = Groups::default();
        }
        config
    }

    /// What happens in place of `action`.
    pub fn apply(sabotage: Option<Sabotage>, action: Action, ledger: &Ledger) -> Vec<Action> {
        let Some(sabotage) = sabotage else { return vec![action] };
        let is_marked = |body: &[u8]| nonces(body).next().is_some();
        match (sabotage, action) {
            (Self::LoseReplies, Action::Client(_, Sent::Reply(body, _))) if is_marked(&body) => {
                vec![]
            }
            (Self::RepeatReplies, Action::Client(sink, sent @ Sent::Reply(..))) => {
                vec![Action::Client(sink, sent.clone()), Action::Client(sink, sent)]
            }
            (Self::SwapReplies, Action::Client(sink, Sent::Reply(body, session)))
                if is_marked(&body) =>
            {
                let own = ledger.calls.iter().find(|call| call.open && call.pipe == sink);
                let twin = ledger.calls.iter().find(|call| {
                    call.open && call.pipe != sink && own.is_some_and(|own| own.id == call.id)
                });
                let sink = twin.map_or(sink, |call| call.pipe);
                vec![Action::Client(sink, Sent::Reply(body, session))]
            }
            (Self::LeakEvents, Action::Client(sink, Sent::Event(body))) if is_marked(&body) => {
                let client = ledger.pipes[sink].client;
                let other =
                    ledger.pipes.iter().position(|pipe| pipe.is_open() && pipe.client != client);
                vec![Action::Client(other.unwrap_or(sink), Sent::Event(body))]
            }
            (Self::RepeatCalls, Action::Write(child, frame)) if is_marked(&frame) => {
                vec![Action::Write(child, frame.clone()), Action::Write(child, frame)]
            }
            (Self::RepeatAssignments, Action::Assign(child, sink)) => {
                vec![Action::Assign(child, sink), Action::Assign(child, sink)]
            }
            (Self::CutFrames, Action::Write(child, frame)) if is_marked(&frame) => {
                vec![Action::Write(child, frame[..frame.len() - 1].to_vec())]
            }
            (Self::SwapTasks, Action::Write(child, frame)) => {
                let frame = String::from_utf8_lossy(&frame).replace("task-2", "task-1");
                vec![Action::Write(child, frame.into_bytes())]
            }
            (
                Self::DropPermits,
                Action::Message(to, RouterMsg::ToPool(key, ToPool::Call(call))),
            ) => {
                let call = ToPool::Call(PoolCall { permit: None, ..call });
                vec![Action::Message(to, RouterMsg::ToPool(key, call))]
            }
            (Self::LoseWatches, Action::Message(_, RouterMsg::ToPool(_, ToPool::Watch(..))))
            | (Self::LoseLeaves, Action::Message(_, RouterMsg::ToPool(_, ToPool::Leave(_))))
            | (Self::SpareChildren, Action::Stop(_)) => vec![],
            (_, action) => vec![action],
        }
    }
}
