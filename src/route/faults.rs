//! The errors that more than one part of the router gives or recognizes.

use std::fmt::Display;

use crate::config::Server;
use crate::mcp::jsonrpc::excerpt;
use crate::mcp::{Capabilities, Fault, Reason};
use crate::wire::Raw;

/// Whether a child's `error` has the code that goes with this reason.
pub fn has_code(error: Raw, reason: Reason) -> bool {
    error.get("code").and_then(Raw::as_i64) == Some(reason.code().into())
}

pub fn draining() -> Fault {
    Fault::new(Reason::Draining, "standpipe is stopping")
}

pub fn invalid(message: &str) -> Fault {
    Fault::new(Reason::InvalidRequest, message)
}

pub fn removed_by_reload() -> Fault {
    Fault::new(Reason::Unavailable, "a reload removed the server, or closed it to this caller")
}

/// A filtered tool is refused in the same words as one that does not exist.
pub fn unknown(what: &str, name: &[u8]) -> Fault {
    Fault::new(Reason::InvalidParams, format!("unknown {what}: {}", excerpt(name))).status(200)
}

pub fn of_server(server: &Server, reason: Reason, cause: impl Display) -> Fault {
    Fault::new(reason, format!("server {:?}: {cause}", server.name))
}

pub fn timeout(server: &Server, awaited: &str) -> Fault {
    let timeout = humantime::format_duration(server.timeout);
    of_server(server, Reason::Timeout, format_args!("no {awaited} in {timeout} (timeout)"))
        .status(200)
}

pub fn no_free_child(server: &Server) -> Fault {
    let most = server.max_children;
    let cause = format_args!("all {most} children are in use (max-children)");
    of_server(server, Reason::Overloaded, cause)
}

/// Another child may have a task of the same id, which is someone else's.
pub fn lost_task() -> Fault {
    let cause = "taskId is not known: the child that made the task has ended";
    Fault::new(Reason::InvalidParams, cause).status(200)
}

/// Tells a session that its child has gone for this `cause`.
pub fn lost_state(cause: &Fault) -> Fault {
    let loss =
        "what the session had set up there is lost; this call has not run, and can be sent again";
    Fault::new(Reason::Unavailable, format!("{}, and {loss}", cause.message)).status(200)
}

pub fn missing_capability(lacked: Capabilities) -> Fault {
    let capabilities = lacked.to_json();
    let cause = "the server needs a capability that the client did not declare";
    Fault::new(Reason::MissingCapability, format!("{cause}: {capabilities}"))
        .data(format!(r#""requiredCapabilities":{capabilities}"#))
}

pub fn session_ended() -> Fault {
    Fault::new(Reason::UnknownSession, "the session has ended")
}
