//! What `share` knows of its client from the daemon's notes: the calls in flight, and what the
//! client has set up. It does no I/O.

use std::collections::BTreeMap;

use crate::mcp::{Fault, Method, Reason, jsonrpc};
use crate::wire::link::{Note, OWN_ID};
use crate::wire::{Field, OwnedMessage, Raw};

#[derive(Default)]
pub struct Ledger {
    /// By id, with how many calls have it.
    calls: BTreeMap<Vec<u8>, usize>,
    initialize: Option<OwnedMessage>,
    level: Option<OwnedMessage>,
    /// By URI.
    subscriptions: BTreeMap<String, OwnedMessage>,
    is_mid_line: bool,
}

impl Ledger {
    pub fn note(&mut self, note: Note) {
        match note {
            Note::Began(id) => *self.calls.entry(id.to_vec()).or_default() += 1,
            Note::Ended(id) => match self.calls.get_mut(id) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.calls.remove(id)),
            },
            Note::Lasting(request) => {
                OwnedMessage::scan(request.to_vec()).into_iter().for_each(|it| self.keep(it))
            }
            Note::MidLine(is_mid_line) => self.is_mid_line = is_mid_line,
            Note::Stderr(_) | Note::Done | Note::Moved => {}
        }
    }

    fn keep(&mut self, request: OwnedMessage) {
        let uri = request.message().get(Field::Uri).and_then(Raw::text).map(String::from);
        match (jsonrpc::method_of(request.message()), uri) {
            (Some(Method::Initialize), _) => self.initialize = Some(request),
            (Some(Method::SetLevel), _) => self.level = Some(request),
            (Some(Method::Subscribe), Some(uri))
                if self.subscriptions.len() < jsonrpc::MAX_SUBSCRIPTIONS =>
            {
                self.subscriptions.insert(uri, request);
            }
            (Some(Method::Unsubscribe), Some(uri)) => drop(self.subscriptions.remove(&uri)),
            _ => {}
        }
    }

    /// What to write to the client once its daemon has gone: an error for each call in flight.
    pub fn fail_calls(&mut self) -> Vec<u8> {
        let cause = "standpipe's daemon ended before the reply; the call may have run";
        let fault = Fault::new(Reason::ChildExited, cause);
        let mut lines = Vec::from_iter(std::mem::take(&mut self.is_mid_line).then_some(b'\n'));
        for id in std::mem::take(&mut self.calls).into_keys() {
            lines.extend(fault.render(Some(&id)));
            lines.push(b'\n');
        }
        lines
    }

    /// The messages that bring a new server to where the client has left the last one. The
    /// requests have ids of our own.
    pub fn replay(&self) -> Vec<String> {
        let Some(initialize) = &self.initialize else { return Vec::new() };
        let requests =
            [initialize].into_iter().chain(&self.level).chain(self.subscriptions.values());
        let with_own_id = |(number, request): (usize, &OwnedMessage)| {
            request.message().with(Field::Id, format!("{OWN_ID}{number}\"").as_bytes())
        };
        let mut lines: Vec<_> = requests.enumerate().map(with_own_id).collect();
        lines.insert(1, jsonrpc::notification(Method::Initialized, None));
        lines.iter().map(|line| String::from_utf8_lossy(line).into_owned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_the_calls_that_have_not_ended_fail_and_only_once() {
        use Note::*;
        let mut ledger = Ledger::default();
        let (one, two) = (&b"1"[..], &b"\"two\""[..]);
        let notes = [Began(one), Began(two), Began(two), Ended(one), Ended(two), Ended(b"9")];
        notes.into_iter().chain([MidLine(true)]).for_each(|note| ledger.note(note));
        let lines = String::from_utf8(ledger.fail_calls()).unwrap();
        let error: Value = serde_json::from_str(lines.strip_prefix('\n').unwrap()).unwrap();
        assert_eq!((&error["id"], &error["error"]["code"]), (&json!("two"), &json!(-31001)));
        assert_eq!(ledger.fail_calls(), b"");
    }

    #[test]
    fn the_replay_is_what_still_holds() {
        let mut ledger = Ledger::default();
        for (method, params) in [
            ("initialize", json!({})),
            ("logging/setLevel", json!({"level": "debug"})),
            ("resources/subscribe", json!({"uri": "a"})),
            ("resources/subscribe", json!({"uri": "b"})),
            ("logging/setLevel", json!({"level": "error"})),
            ("resources/unsubscribe", json!({"uri": "a"})),
        ] {
            let request = jsonrpc::request(7, method, params.to_string().as_bytes());
            ledger.note(Note::Lasting(&request));
        }
        let read = |line: &String| {
            let message: Value = serde_json::from_str(line).unwrap();
            json!([message["id"], message["method"], message["params"]])
        };
        assert_eq!(
            ledger.replay().iter().map(read).collect::<Value>(),
            json!([
                ["standpipe-own-0", "initialize", {}],
                [null, "notifications/initialized", null],
                ["standpipe-own-1", "logging/setLevel", {"level": "error"}],
                ["standpipe-own-2", "resources/subscribe", {"uri": "b"}],
            ])
        );
    }
}
