//! What routing decides about a call.

use std::sync::Arc;

use super::catalog::Wait;
use super::policy::Grant;
use crate::mcp::Fault;
use crate::mcp::jsonrpc::{self, Changes};
use crate::route::lists::SharedResult;
use crate::route::{Cx, EndpointId, PoolAddress, PoolKey, Resume, ServerId};
use crate::wire::{Message, OwnedMessage};

pub enum Decision<T> {
    Send(T),
    /// The frontend answers the call itself, with this result.
    Answer(SharedResult),
    /// The call must wait for a list that is being fetched.
    Wait(Wait),
}

impl<T> Decision<T> {
    pub fn empty_result() -> Decision<T> {
        Decision::Answer(Arc::new(b"{}".to_vec()))
    }
}

/// The server that a call is for, and how its request must change on the way.
pub struct Target {
    pub server: EndpointId,
    /// The server's own name for a merged tool or prompt, as a JSON string.
    pub rename: Option<Arc<[u8]>>,
    /// The same for the tool that made the task which the request is about.
    pub task_tool: Option<Box<[u8]>>,
    /// The request, where more than a splice had to change.
    pub rewritten: Option<OwnedMessage>,
    pub pin: Option<ResumeTarget>,
    /// The tool runs only as a legacy task.
    pub needs_task: bool,
}

/// The child or parked call that a signed state or task id names.
#[derive(Clone, Copy)]
pub struct ResumeTarget {
    /// A parked call may be in the pool of a configuration that a reload has replaced.
    pub server: ServerId,
    pub loop_id: usize,
    pub resume: Resume,
}

impl Target {
    pub fn new(server: EndpointId) -> Target {
        Target {
            server,
            rename: None,
            task_tool: None,
            rewritten: None,
            pin: None,
            needs_task: false,
        }
    }

    /// The pool that the call goes to. All of a session's calls go to one loop's.
    pub fn address(&self, grant: &Grant, in_session: bool, cx: &Cx) -> PoolAddress {
        let (server, loop_id) = match self.pin {
            Some(pin) => (pin.server, pin.loop_id),
            None if in_session => (grant.pool.server, grant.backend.loop_for_session(cx.loop_id())),
            None => (grant.pool.server, grant.backend.loop_for_call(cx.loop_id())),
        };
        PoolAddress { loop_id, key: PoolKey { server, ..grant.pool } }
    }

    /// Changes members of the request's params.
    pub fn edit(&mut self, request: Message, changes: Changes) -> Result<(), Fault> {
        let request = self.rewritten.as_ref().map_or(request, OwnedMessage::message);
        self.rewritten = Some(jsonrpc::rewrite(request, "params", changes)?);
        Ok(())
    }
}
