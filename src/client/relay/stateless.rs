//! The stateless transport of 2026-07-28: no session, headers that mirror the body, and cancelling
//! by closing. A call is posted again only after the remote refused its headers without running it.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;

use super::calls::{Call, Calls, method_of};
use super::error::RemoteResult;
use super::events::Reconnect;
use super::inbound::Inbound;
use super::log::log_sparingly;
use super::remote::{BACKGROUND_TIMEOUT, Remote};
use super::stdout::emit_list_changes;
use crate::client::http::CancelToken;
use crate::mcp::mirror::{self, Params};
use crate::mcp::{Fault, Method, Reason, jsonrpc, mirror_rules};
use crate::wire::envelope::Headers;
use crate::wire::{Field, Message, OwnedMessage, Raw};

const MAX_PAGES: usize = 1000;
/// How many bytes of definitions the tools that want headers may have, before all are forgotten.
const MAX_TOOL_BYTES: usize = 32 << 20;

pub struct Stateless {
    remote: Arc<Remote>,
    calls: Arc<Calls>,
    inbound: Arc<Inbound>,
    tools: Mutex<Tools>,
}

/// The arguments that each tool wants mirrored in headers, as of the last list that was seen.
#[derive(Default)]
struct Tools {
    /// Each with the length of the tool's definition.
    params: HashMap<String, (Arc<Params>, usize)>,
    bytes: usize,
}

impl Tools {
    fn learn(&mut self, name: &str, params: Params, len: usize) {
        self.bytes -= self.params.remove(name).map_or(0, |(_, len)| len);
        // A tool that is still there is learned again when the remote refuses a call's headers.
        if self.bytes > MAX_TOOL_BYTES {
            *self = Tools::default();
        }
        if !params.is_empty() {
            self.params.insert(name.to_owned(), (Arc::new(params), len));
            self.bytes += len;
        }
    }

    fn get(&self, name: &str) -> Option<Arc<Params>> {
        self.params.get(name).map(|(params, _)| params.clone())
    }
}

impl Stateless {
    pub fn new(remote: Arc<Remote>, calls: Arc<Calls>, inbound: Arc<Inbound>) -> Stateless {
        Stateless { remote, calls, inbound, tools: Mutex::default() }
    }

    pub fn notify(&self, method: Method, notification: Message) {
        let headers = self.headers(method, notification);
        let post = |cancel: &_| self.remote.post(None, headers, notification.bytes, cancel);
        if let Err(error) = CancelToken::new().with_timeout(BACKGROUND_TIMEOUT, post) {
            log_sparingly(&format!("a message was lost: {error}"));
        }
    }

    pub fn call(&self, call: &Call) -> RemoteResult<OwnedMessage> {
        if call.method() == Method::Listen {
            return self.listen(call);
        }
        self.calls.await_subscriptions();
        let headers = self.headers(call.method(), call.request());
        let outcome = self.post(call, headers.clone());
        // The remote did not run the call. The tool's schema may now ask for other headers.
        if call.method() == Method::ToolsCall
            && outcome.as_ref().is_err_and(|error| error.is(Reason::HeaderMismatch))
        {
            self.refresh_tools(call);
            let fresh = self.headers(call.method(), call.request());
            if fresh != headers {
                return self.post(call, fresh);
            }
        }
        outcome
    }

    fn post(&self, call: &Call, headers: Headers) -> RemoteResult<OwnedMessage> {
        let post = |cancel: &_| self.remote.post(None, headers, call.request().bytes, cancel);
        let reply = self.inbound.exchange(call, None, post)?;
        if call.method() == Method::ToolsList {
            return Ok(self.learn_tools(reply)?);
        }
        Ok(reply)
    }

    /// Notes the headers that each tool wants, and leaves out a tool that asks for an invalid one.
    fn learn_tools(&self, list: OwnedMessage) -> Result<OwnedMessage, Fault> {
        let tools = list.message().get(Field::Result).and_then(|result| result.get("tools"));
        let (mut kept, mut is_whole) = (Vec::new(), true);
        for tool in tools.into_iter().flat_map(Raw::elements) {
            let name = tool.get("name").and_then(Raw::text).unwrap_or_default();
            self.tools.lock().learn(&name, Params::of(tool), tool.0.len());
            if let Err(breach) = mirror_rules::check(tool) {
                let shown = self.remote.errors().redact(&name);
                let habit = format_args!("tool {shown:?} is left out: its x-mcp-header {breach}");
                self.remote.warn_once(("x-mcp-header", &name), habit);
                is_whole = false;
            } else {
                kept.push(tool.0);
            }
        }
        if is_whole {
            return Ok(list);
        }
        let kept = [b"[", &kept.join(&b',')[..], b"]"].concat();
        jsonrpc::rewrite(list.message(), "result", &[("tools", Some(&kept))])
    }

    /// The headers that mirror a message's body.
    fn headers(&self, method: Method, message: Message) -> Headers {
        let text = |field| message.get(field)?.text();
        let name = mirror::named_field(method).and_then(text);
        let standard = [
            ("MCP-Protocol-Version", text(Field::ProtocolVersion)),
            ("Mcp-Method", text(Field::Method)),
            ("Mcp-Name", name.clone()),
        ];
        let mut headers: Headers = standard
            .into_iter()
            .filter_map(|(header, value)| Some((header, mirror::encode(&value?))))
            .collect();
        let tool = name.filter(|_| method == Method::ToolsCall);
        if let Some(params) = tool.and_then(|name| self.tools.lock().get(&name)) {
            for (header, value) in params.headers(message.get(Field::Arguments)) {
                headers.push(header, value);
            }
        }
        headers
    }

    /// Lists every page of tools, so that `learn_tools` sees them. It stops at the first failure.
    fn refresh_tools(&self, call: &Call) -> Option<()> {
        let meta = call.request().get(Field::Meta)?.edit(&[("progressToken", None)]);
        let mut cursors = HashSet::new();
        let mut cursor = None;
        while cursors.len() < MAX_PAGES && cursors.insert(cursors.hasher().hash_one(&cursor)) {
            let params = Raw(b"{}").edit(&[("_meta", Some(&meta)), ("cursor", cursor.as_deref())]);
            let list = self.calls.open_internal(Method::ToolsList, &params, call.token());
            let page = self.call(&list).ok()?;
            let next = page.message().get(Field::Result)?.get("nextCursor")?;
            cursor = Some(next.is_string().then(|| next.0.to_vec())?);
        }
        None
    }

    /// Keeps a subscription open until it is cancelled. Once it has been acknowledged, it is
    /// reopened whenever the remote ends it, and the gateway sees one unbroken stream.
    fn listen(&self, call: &Call) -> RemoteResult<OwnedMessage> {
        let (mut reconnect, mut acknowledged) = (Reconnect::default(), false);
        loop {
            let ended = self.listen_once(call, &mut reconnect, &mut acknowledged);
            call.release_waiters();
            let transient = ended.as_ref().is_err_and(|e| !matches!(e.status(), Some(..429)));
            if !(acknowledged || transient) || !reconnect.wait(call.token()) {
                return ended;
            }
        }
    }

    fn listen_once(
        &self,
        call: &Call,
        reconnect: &mut Reconnect,
        acked: &mut bool,
    ) -> RemoteResult<OwnedMessage> {
        let headers = self.headers(call.method(), call.request());
        let response = self.remote.post(None, headers, call.request().bytes, call.token())?;
        let mut events = self.remote.events(response, call.token())?;
        loop {
            let event = events.next(reconnect)?;
            let message = OwnedMessage::scan(event.0.data.clone()).ok();
            match message.as_ref().and_then(|message| Some((method_of(message)?, message))) {
                Some((Method::Cancelled, _)) => {}
                Some((Method::Acknowledged, again)) if *acked => emit_missed(again, call.id()),
                found => {
                    *acked |= matches!(found, Some((Method::Acknowledged, _)));
                    self.inbound.receive_event(event, None, Some(call));
                }
            }
            call.release_waiters();
            if let Ok(reply) = call.reply().try_recv() {
                return Ok(reply?);
            }
        }
    }
}

/// Reports a change to each subscribed list, since any may have changed while the stream was down.
fn emit_missed(acknowledgement: &OwnedMessage, id: &[u8]) {
    let acknowledged = acknowledgement.message().get(Field::Params);
    let wants = |list: &str| acknowledged?.get("notifications")?.get(&format!("{list}ListChanged"));
    let id = String::from_utf8_lossy(id);
    let params = format!(r#"{{"_meta":{{"io.modelcontextprotocol/subscriptionId":{id}}}}}"#);
    emit_list_changes(&params, |list| wants(list).is_some_and(Raw::is_true));
}
