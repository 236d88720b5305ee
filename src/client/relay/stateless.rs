//! Requests of 2026-07-28: no session, headers that mirror the body, and cancelling by closing.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::calls::{Call, method_of};
use super::events::{Cursor, Events};
use super::miss::{self, Miss};
use super::{Relay, announce};
use crate::client::http::CancelToken;
use crate::mcp::mirror::{self, Params};
use crate::mcp::{Method, Reason, Transport};
use crate::wire::envelope::Headers;
use crate::wire::{Field, OwnedMessage, Raw};

const MAX_PAGES: usize = 1000;

/// The tools that want arguments mirrored, as of the last list that passed through.
#[derive(Default)]
pub struct Tools(Mutex<HashMap<String, Params>>);

impl Tools {
    fn learn(&self, list: &OwnedMessage) {
        let tools = list.message().get(Field::Result).and_then(|result| result.get("tools"));
        let mut known = self.0.lock();
        for tool in tools.into_iter().flat_map(Raw::elements) {
            let Some(name) = tool.get("name").and_then(Raw::text) else { continue };
            match Params::of(tool) {
                params if params.is_empty() => known.remove(&*name),
                params => known.insert(name.into_owned(), params),
            };
        }
    }
}

impl Relay {
    pub(super) fn call_stateless(&self, call: &Call) -> Result<OwnedMessage, Miss> {
        if self.remote.forced == Some(Transport::Sse) {
            let cause = "the sse transport needs initialize (transport)";
            return Err(self.remote.fault(Reason::UnknownMethod, cause).into());
        }
        if call.method == Method::Listen {
            return self.listen(call);
        }
        self.calls.await_subscriptions();
        let headers = self.mirrored(&call.request);
        let outcome = self.post_stateless(call, headers.clone());
        // The remote refused the call unrun, and its schema may want headers that we have not seen.
        if call.method == Method::ToolsCall
            && outcome.as_ref().is_err_and(|miss| miss.is(Reason::HeaderMismatch))
        {
            self.relearn_tools(call);
            let fresh = self.mirrored(&call.request);
            if fresh != headers {
                return self.post_stateless(call, fresh);
            }
        }
        outcome
    }

    fn post_stateless(&self, call: &Call, headers: Headers) -> Result<OwnedMessage, Miss> {
        let body = call.request.message().bytes;
        let reply = self.exchange(call, None, |cancel| {
            self.remote.post(&self.remote.url, headers, body, cancel)
        })?;
        if call.method == Method::ToolsList {
            self.tools.learn(&reply);
        }
        Ok(reply)
    }

    pub(super) fn mirrored(&self, request: &OwnedMessage) -> Headers {
        let (message, method) = (request.message(), method_of(request));
        let text = |field| message.get(field)?.text();
        let name = method.and_then(mirror::named_field).and_then(text);
        let standard = [
            ("MCP-Protocol-Version", text(Field::ProtocolVersion)),
            ("Mcp-Method", text(Field::Method)),
            ("Mcp-Name", name.clone()),
        ];
        let mut headers: Headers = standard
            .into_iter()
            .filter_map(|(header, value)| Some((header, mirror::encode(&value?))))
            .collect();
        if method == Some(Method::ToolsCall)
            && let Some(params) = self.tools.0.lock().get(name.as_deref().unwrap_or_default())
        {
            for (header, value) in params.headers(message.get(Field::Arguments)) {
                headers.push(header, value);
            }
        }
        headers
    }

    fn relearn_tools(&self, call: &Call) -> Option<()> {
        let meta = call.request.message().get(Field::Meta)?.edit(&[("progressToken", None)]);
        let mut cursors = HashSet::new();
        let mut cursor = None;
        while cursors.len() < MAX_PAGES && cursors.insert(cursor.clone()) {
            let params = Raw(b"{}").edit(&[("_meta", Some(&meta)), ("cursor", cursor.as_deref())]);
            let page = self
                .call_stateless(&self.calls.open_own(Method::ToolsList, &params, &call.cancel))
                .ok()?;
            let next = page
                .message()
                .get(Field::Result)?
                .get("nextCursor")
                .filter(|next| next.is_string())?;
            cursor = Some(next.0.to_vec());
        }
        None
    }

    /// Keeps a subscription open until it is cancelled. Once it has been acknowledged, the remote's
    /// ending it is hidden from the gateway, which sees one unbroken stream.
    fn listen(&self, call: &Call) -> Result<OwnedMessage, Miss> {
        let mut cursor = Cursor::default();
        let mut acknowledged = false;
        loop {
            let ended = self.listen_once(call, &mut cursor, &mut acknowledged);
            call.begun.iter().for_each(CancelToken::cancel);
            let transient = ended.as_ref().is_err_and(|miss| !matches!(miss.status, Some(..429)));
            if !(acknowledged || transient) || !cursor.pause(&call.cancel) {
                return ended;
            }
        }
    }

    fn listen_once(
        &self,
        call: &Call,
        cursor: &mut Cursor,
        acknowledged: &mut bool,
    ) -> Result<OwnedMessage, Miss> {
        let (remote, request) = (&self.remote, call.request.message());
        let reply =
            remote.post(&remote.url, self.mirrored(&call.request), request.bytes, &call.cancel)?;
        if !reply.has_type("text/event-stream") {
            return Err(miss::refusal(remote, reply));
        }
        let mut events = Events::new(reply, remote);
        loop {
            let event = events.next(cursor, remote)?;
            let parcel = OwnedMessage::scan(event.data.clone()).ok();
            match parcel.as_ref().and_then(|parcel| Some((method_of(parcel)?, parcel))) {
                Some((Method::Cancelled, _)) => {}
                Some((Method::Acknowledged, again)) if *acknowledged => {
                    announce_missed(again, &call.id)
                }
                found => {
                    *acknowledged |= matches!(found, Some((Method::Acknowledged, _)));
                    self.receive_event(&event, None);
                }
            }
            call.begun.iter().for_each(CancelToken::cancel);
            if let Ok(settled) = call.reply.try_recv() {
                return Ok(settled?);
            }
        }
    }
}

/// Any list may have changed while the subscription was down.
fn announce_missed(acknowledgement: &OwnedMessage, id: &[u8]) {
    let filter =
        acknowledgement.message().get(Field::Params).and_then(|params| params.get("notifications"));
    let id = String::from_utf8_lossy(id);
    let params = format!(r#"{{"_meta":{{"io.modelcontextprotocol/subscriptionId":{id}}}}}"#);
    announce(&params, |list| {
        filter
            .and_then(|filter| filter.get(&format!("{list}ListChanged")))
            .is_some_and(Raw::is_true)
    });
}
