//! A request that a [`Client`] has sent, and what comes back for it.

use super::*;

/// A request in flight. Over `/mcp`, dropping it closes its connection.
pub struct Pending<'a> {
    client: &'a Client,
    pub id: Value,
    conn: Option<Conn>,
    pub(super) response: Option<Response>,
}

impl<'a> Pending<'a> {
    pub(super) fn new(client: &'a Client, id: Value, conn: Option<Conn>) -> Pending<'a> {
        Pending { client, id, conn, response: None }
    }

    /// Over `/mcp`: waits for the head of its response.
    #[track_caller]
    pub fn response(&mut self) -> &mut Response {
        if let Some(conn) = self.conn.take() {
            self.response = Some(conn.response());
        }
        self.response.as_mut().expect("only a call to /mcp has a response of its own")
    }

    /// The next notification or question on its stream, or its reply. `None` at the stream's end.
    #[track_caller]
    #[allow(clippy::should_implement_trait)]
    pub fn next(&mut self) -> Option<Value> {
        let client = self.client;
        if client.via == Via::Http {
            return self.response().message().map(|message| client.note(message));
        }
        let mut early = client.early.lock();
        if let Some(at) = early.iter().position(|reply| reply["id"] == self.id) {
            return Some(early.remove(at));
        }
        loop {
            let message = client.read()?;
            if message.get("method").is_some() || message["id"] == self.id {
                return Some(message);
            }
            early.push(message);
        }
    }

    /// Its reply. What came before is kept for [`Client::notification`] and [`Client::take_aside`].
    #[track_caller]
    pub fn reply(mut self) -> Value {
        loop {
            let message = self.next().expect("the call ended with no reply");
            if message.get("method").is_none() {
                assert!(message.get("id").is_none_or(|id| *id == self.id), "another's: {message}");
                return message;
            }
            self.client.aside.lock().push_back(message);
        }
    }

    /// Over `/mcp`: the HTTP status, and the reply.
    #[track_caller]
    pub fn outcome(mut self) -> (u16, Value) {
        (self.response().status, self.reply())
    }

    /// Cancels it as its era and transport do.
    #[track_caller]
    pub fn cancel(&mut self) {
        if self.client.is_modern() && self.client.via == Via::Http {
            (self.conn, self.response) = (None, None);
        } else {
            self.client.notify("notifications/cancelled", json!({"requestId": self.id}));
        }
    }
}
