//! What is said on a control socket: one line of JSON each way, and after `tail`'s reply a line for
//! each event. Every request and reply has the version of this protocol.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// It changes only when an older peer would misread a message. Unknown keys are ignored.
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub protocol: u32,
    #[serde(flatten)]
    pub verb: Verb,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "lowercase")]
pub enum Verb {
    Status,
    Restart {
        name: String,
    },
    Reload,
    /// It is answered when the new process has taken over, or has failed.
    Upgrade,
    /// The connection then stays open until the process has gone.
    Stop,
    Tail {
        name: Option<String>,
        bodies: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub protocol: u32,
    pub pid: u32,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Status(Value),
    /// With lines for a person.
    Done(Vec<String>),
    /// The process with this pid has taken over.
    Upgraded(u32),
    /// No server has the name. These are the names that servers have.
    UnknownServer(Vec<String>),
    BadConfig(String),
    /// A restarted server did not start. It says how each has fared.
    NotStarted(String),
    Failed(String),
}

/// It is in the failure with which a process answers a verb that is newer than it.
pub const UNKNOWN_REQUEST: &str = "does not know this request";

/// Whether `user` may control a process of `owner`'s.
pub fn may_control(user: u32, owner: u32) -> bool {
    user == owner || user == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_owner_and_root_may_control() {
        let pairs = [(1000, 1000), (0, 1000), (1001, 1000), (1000, 0)];
        assert_eq!(pairs.map(|(user, owner)| may_control(user, owner)), [true, true, false, false]);
    }
}
