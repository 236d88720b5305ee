//! An error that standpipe itself writes, as opposed to one that it passes on from a child.

use super::Reason;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub reason: Reason,
    pub status: u16,
    pub code: i32,
    pub message: String,
    /// Further members of `data`, as JSON text with no braces.
    pub data: Option<String>,
    /// A restriction refused the call, though `reason` may tell the client something else.
    pub is_forbidden: bool,
}

impl Fault {
    pub fn new(reason: Reason, message: impl Into<String>) -> Fault {
        let (status, code) = (reason.status(), reason.code());
        Fault { reason, status, code, message: message.into(), data: None, is_forbidden: false }
    }

    pub fn status(self, status: u16) -> Fault {
        Fault { status, ..self }
    }

    pub fn code(self, code: i32) -> Fault {
        Fault { code, ..self }
    }

    pub fn data(self, members: String) -> Fault {
        Fault { data: Some(members), ..self }
    }

    pub fn forbidden(self) -> Fault {
        Fault { is_forbidden: true, ..self }
    }

    /// The JSON-RPC response. `id` is the request's id exactly as it was sent, if it could be read.
    pub fn render(&self, id: Option<&[u8]>) -> Vec<u8> {
        let id = id.map_or(String::new(), |id| format!(r#""id":{},"#, String::from_utf8_lossy(id)));
        let more = self.data.as_ref().map_or(String::new(), |data| format!(",{data}"));
        let message = serde_json::Value::from(self.message.as_str());
        let (code, reason) = (self.code, self.reason);
        format!(r#"{{"jsonrpc":"2.0",{id}"error":{{"code":{code},"message":{message},"data":{{"reason":"{reason}"{more}}}}}}}"#)
            .into_bytes()
    }
}
