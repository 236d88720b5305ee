//! What is known of one call. The access log, `tail`, the audit log, spans and metrics all read it.

use std::time::Duration;

use super::requester::Requester;
use crate::mcp::{Method, Reason, Transport};

/// One call, at its start or its end. It never holds arguments or results.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// No other call of this process has it.
    pub id: u64,
    /// The server's slug. Empty for a call to the merged endpoint that is for no one server.
    pub server: &'a str,
    pub method: Method,
    /// The tool, prompt, resource or task, as the client named it. For [`Method::Other`], the method.
    pub name: &'a [u8],
    pub caller: &'a str,
    /// Gathered only under `Config::observes_calls`.
    pub requester: Option<&'a Requester>,
    pub transport: Transport,
    /// The call began this long before the event in which the record is made.
    pub duration: Duration,
    pub bytes_in: usize,
    pub bytes_out: usize,
    /// As its client was told.
    pub outcome: Reason,
    /// A restriction refused it, though `outcome` may say that there is no such tool.
    pub is_forbidden: bool,
    /// Its result has `isError: true`. Looked for only under `Config::observes_calls`.
    pub tool_error: bool,
}

impl Record<'static> {
    /// What a record has where nothing is known.
    pub const BLANK: Record<'static> = Record {
        id: 0,
        server: "",
        method: Method::Other,
        name: b"",
        caller: "",
        requester: None,
        transport: Transport::Http,
        duration: Duration::ZERO,
        bytes_in: 0,
        bytes_out: 0,
        outcome: Reason::Ok,
        is_forbidden: false,
        tool_error: false,
    };
}

impl<'a> Record<'a> {
    /// The outcome for the audit log and spans, which tell a hidden tool from one that does not exist.
    pub fn true_outcome(&self) -> Reason {
        if self.is_forbidden { Reason::Forbidden } else { self.outcome }
    }

    /// The tool, prompt, resource or task that the call names.
    pub fn item(&self) -> Option<&'a [u8]> {
        (self.method != Method::Other && !self.name.is_empty()).then_some(self.name)
    }
}
