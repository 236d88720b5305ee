//! Tools that run only as legacy tasks, for clients that cannot be given tasks. standpipe makes the
//! task and waits for its result, and all that time the call stays in flight under its first id.

use std::time::Duration;

use super::channel::Channel;
use crate::mcp::{Fault, Method, Reason, jsonrpc, tasks};
use crate::route::bridge::ChildCall;
use crate::route::{Cx, Map, PoolCall, RequestId};
use crate::wire::{CowMessage, Field, Message, OwnedMessage, Raw};

/// How much longer than `timeout` the child is asked to keep a task, since progress extends a call.
const KEPT_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct TaskRuns {
    is_used: bool,
    /// By the call's request.
    runs: Map<RequestId, Run>,
    /// The call's request, by its `tasks/result`.
    calls: Map<RequestId, RequestId>,
}

struct Run {
    /// The task's id, as a JSON string.
    task: Vec<u8>,
    /// Our `tasks/result`.
    fetch: RequestId,
}

/// A shared child's reply to `tools/list` with no tool that requires a task, if it had any. The
/// official clients would not call such a tool.
pub fn plain_list(call: &ChildCall, reply: Message, channel: &Channel) -> Option<OwnedMessage> {
    if call.internal || channel.session().is_some() {
        return None;
    }
    tasks::plain_reply(reply, channel.info()?)
}

impl TaskRuns {
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.runs.len() + self.calls.len()
    }

    pub fn is_used(&self) -> bool {
        self.is_used
    }

    /// Has the call ask to be a task, if the child has tasks at all.
    #[cold]
    pub fn prepare(&mut self, call: &mut PoolCall, channel: &Channel) -> Result<(), Fault> {
        call.as_task = channel.info().is_some_and(|info| tasks::are_offered(info));
        if call.as_task {
            let task = format!(r#"{{"ttl":{}}}"#, (channel.spec().timeout + KEPT_FOR).as_millis());
            let changes = [("task", Some(task.as_bytes()))];
            let request = jsonrpc::rewrite(call.request.message(), "params", &changes)?;
            (call.request, self.is_used) = (CowMessage::Owned(request), true);
            let cause = "a tool requires a task, so standpipe runs that for the client (mode)";
            channel.backend().warn_once("task", format_args!("{cause}"));
        }
        Ok(())
    }

    /// The request that `reply` ends. `None` if it only says that a task has begun.
    #[cold]
    pub fn on_reply(
        &mut self,
        id: RequestId,
        reply: Message,
        channel: &mut Channel,
        cx: &mut Cx,
    ) -> Option<RequestId> {
        let task = || reply.get(Field::Result)?.get("task")?.get("taskId");
        let call = channel.get(id).map(|request| &request.call);
        let is_ours = call.is_none_or(|call| call.as_task) && !self.calls.contains_key(&id);
        let Some(task) = is_ours.then(task).flatten() else { return Some(self.end(id)) };
        match call.map(|call| call.client.caller) {
            Some(_) if self.runs.contains_key(&id) => {}
            Some(caller) => {
                let fetch = cx.new_id();
                let request = jsonrpc::request(fetch, Method::TasksResult, &params(task.0));
                cx.write_for(caller, channel.id(), &request);
                self.calls.insert(fetch, id);
                self.runs.insert(id, Run { task: task.0.to_vec(), fetch });
            }
            // The call was given up first. It stays unanswered, since the task may run on.
            None => {
                let caller = channel.unawaited().caller_of(id);
                channel.write_own(Method::TasksCancel, &params(task.0), caller, cx);
            }
        }
        None
    }

    /// The call's request, if `id` is its `tasks/result`, and else `id`.
    pub fn call_of(&self, id: RequestId) -> RequestId {
        self.calls.get(&id).copied().unwrap_or(id)
    }

    /// Forgets the task that this request made or waits for, if any. Returns the call's request.
    pub fn end(&mut self, id: RequestId) -> RequestId {
        let call = self.call_of(id);
        self.remove(call);
        call
    }

    fn remove(&mut self, call: RequestId) -> Option<Run> {
        let run = self.runs.remove(&call)?;
        self.calls.remove(&run.fetch);
        Some(run)
    }

    /// Cancels the task of a call that is being given up, if it has one.
    pub fn cancel(&mut self, id: RequestId, why: Reason, channel: &mut Channel, cx: &mut Cx) {
        let caller = channel.get(id).map(|request| request.call.client.caller);
        if let Some((run, caller)) = self.remove(id).zip(caller) {
            channel.write_own(Method::TasksCancel, &params(&run.task), caller, cx);
            cx.write_for(caller, channel.id(), &jsonrpc::cancelled(run.fetch, why));
        }
    }

    /// Takes the notification if it is a task's status, of which a client that knows of no task
    /// must not hear. Like progress, it restarts the call's timeout.
    pub fn on_status(&self, notice: Message, channel: &mut Channel, cx: &mut Cx) -> bool {
        let is_status = |name: Raw| name.is("notifications/tasks/status");
        if !self.is_used || !notice.get(Field::Method).is_some_and(is_status) {
            return false;
        }
        let task = jsonrpc::param(notice, "taskId");
        if let Some((&id, _)) = self.runs.iter().find(|(_, run)| Some(Raw(&run.task)) == task) {
            channel.extend_deadline(id, cx);
        }
        true
    }
}

fn params(task: &[u8]) -> Vec<u8> {
    jsonrpc::object(&[("taskId", task)])
}
