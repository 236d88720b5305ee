//! A minimal MCP client, for a server of either era. It declares no capability, makes one request
//! at a time, and shows progress and log messages on stderr.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::link::{Heard, Link};
use super::{items, show};
use crate::client::args::TargetArgs;
use crate::client::relay::Settings;
use crate::client::{Stop, note};
use crate::config::Launch;
use crate::config::units::show_duration;
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, ServerInfo, handshake};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// How long `server/discover` may go unanswered before `initialize` follows it.
const PROBE_WAIT: Duration = Duration::from_secs(3);
const DISCOVER: u64 = 1;
const INITIALIZE: u64 = 2;

pub struct Peer {
    link: Link,
    timeout: Duration,
    last_id: u64,
    /// What a modern server wants in every `_meta`, as an object.
    meta: Option<Vec<u8>>,
}

/// The result of the handshake, as read and as the server wrote it.
pub struct Hello {
    pub greeting: ServerInfo,
    pub result: Vec<u8>,
}

/// What ends a wait for a reply.
enum Turn {
    Reply(u64, OwnedMessage),
    Silence,
    Exited(Stop),
}

impl Peer {
    pub fn open(target: &TargetArgs) -> Result<(Peer, Hello), Stop> {
        let launch = match (&target.url, target.command.split_first()) {
            (Some(url), _) => Settings::from_args(url, &target.remote)?.launch()?.1,
            (None, Some((program, args))) => Launch::inheriting(program.clone(), args.to_vec()),
            (None, None) => return Err(Stop::Usage("give --url URL or -- CMD".into())),
        };
        let link = Link::start(launch).map_err(|error| Stop::Unavailable(error.to_string()))?;
        let mut peer = Peer { link, timeout: target.timeout, last_id: INITIALIZE, meta: None };
        let hello = peer.shake_hands().map_err(|stop| match stop {
            Stop::Refused(message) => Stop::Unavailable(message),
            other => other,
        })?;
        if hello.greeting.revision.is_modern() {
            let params = handshake::initialize_params(Revision::NEWEST_LEGACY, Capabilities::NONE);
            peer.meta = Some([b"{", &handshake::modern_meta(Raw(&params))[..], b"}"].concat());
        } else {
            peer.link.send(br#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.to_vec());
        }
        Ok((peer, hello))
    }

    fn shake_hands(&mut self) -> Result<Hello, Stop> {
        self.link.send(handshake::discover(DISCOVER));
        let mut discovered = None;
        let mut probing = false;
        match self.wait(PROBE_WAIT.min(self.timeout))? {
            Turn::Reply(_, reply) => discovered = Some(reply),
            Turn::Silence => probing = true,
            Turn::Exited(_) => self.restart()?,
        }
        if let Some(hello) = discovered.as_ref().and_then(modern_hello) {
            return Ok(hello);
        }
        let listed = discovered
            .as_ref()
            .and_then(|reply| handshake::pick(listed_revisions(reply.message())?));
        let revision =
            listed.filter(|revision| !revision.is_modern()).unwrap_or(Revision::NEWEST_LEGACY);
        let params = handshake::initialize_params(revision, Capabilities::NONE);
        self.link.send(handshake::initialize(INITIALIZE, &params));

        // A slow server reads both requests, and its reply to `initialize` decides.
        let mut refusal = None;
        while probing || refusal.is_none() {
            match self.wait(if refusal.is_some() { PROBE_WAIT } else { self.timeout })? {
                Turn::Reply(INITIALIZE, reply) => {
                    match result_of(Method::Initialize.as_str(), &reply) {
                        Ok(result) => {
                            let greeting = ServerInfo::from_initialize(Raw(&result))
                                .map_err(Stop::Unavailable)?;
                            return Ok(Hello { greeting, result });
                        }
                        Err(stop) => refusal = Some(stop),
                    }
                }
                Turn::Reply(_, reply) => (discovered, probing) = (Some(reply), false),
                Turn::Exited(_) if probing && refusal.is_none() => {
                    self.restart()?;
                    self.link.send(handshake::initialize(INITIALIZE, &params));
                    probing = false;
                }
                Turn::Exited(stop) => return Err(refusal.unwrap_or(stop)),
                Turn::Silence => {
                    return Err(refusal.unwrap_or_else(|| self.timed_out("initialize")));
                }
            }
        }
        discovered
            .as_ref()
            .and_then(modern_hello)
            .ok_or_else(|| refusal.unwrap_or_else(|| self.timed_out("initialize")))
    }

    /// Some legacy servers exit at a method that they do not know.
    fn restart(&mut self) -> Result<(), Stop> {
        self.link.restart().map_err(|error| Stop::Unavailable(error.to_string()))
    }

    /// The result of one request. `params` is an object.
    pub fn request(&mut self, method: &str, params: &[u8]) -> Result<Vec<u8>, Stop> {
        self.last_id += 1;
        let id = self.last_id.to_string();
        let token = (method == Method::ToolsCall.as_str()).then_some(id.as_bytes());
        let meta = Raw(self.meta.as_deref().unwrap_or(b"{}")).edit(&[("progressToken", token)]);
        let params =
            Raw(params).edit(&[("_meta", Some(&meta[..]).filter(|meta| !Raw(meta).is_empty()))]);
        let start = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":"#);
        self.link.send([start.as_bytes(), &params, b"}"].concat());
        let stop = loop {
            match self.wait(self.timeout) {
                Ok(Turn::Reply(id, reply)) if id == self.last_id => {
                    return result_of(method, &reply);
                }
                Ok(Turn::Reply(..)) => {}
                Ok(Turn::Exited(stop)) => return Err(stop),
                Ok(Turn::Silence) => break self.timed_out(method),
                Err(stop) => break stop,
            }
        };
        let cancel = format!(
            r#"{{"jsonrpc":"2.0","method":"{}","params":{{"requestId":{id}}}}}"#,
            Method::Cancelled
        );
        self.link.send(cancel.into_bytes());
        Err(stop)
    }

    /// The array at `key` of every page of a list, as one array.
    pub fn list(&mut self, method: Method, key: &str) -> Result<Vec<u8>, Stop> {
        let (mut all, mut cursors, mut cursor) = (Vec::new(), HashSet::new(), None);
        while cursors.insert(cursor.clone()) {
            let page =
                self.request(method.as_str(), &Raw(b"{}").edit(&[("cursor", cursor.as_deref())]))?;
            all.extend(items(Raw(&page), key).map(|item| item.0.to_vec()));
            cursor = Raw(&page)
                .get("nextCursor")
                .filter(|next| next.is_string())
                .map(|next| next.0.to_vec());
        }
        Ok([b"[", &all.join(&b',')[..], b"]"].concat())
    }

    fn wait(&mut self, silence: Duration) -> Result<Turn, Stop> {
        let mut deadline = Instant::now() + silence;
        loop {
            let parcel = match self.link.hear(deadline)? {
                Heard::Message(parcel) => parcel,
                Heard::Invalid(id, _) if id > self.last_id => continue,
                Heard::Invalid(_, cause) => {
                    return Err(Stop::Unavailable(format!(
                        "the server's reply is not valid: {cause}"
                    )));
                }
                Heard::Silence => return Ok(Turn::Silence),
                Heard::Exited(exit) => {
                    return Ok(Turn::Exited(Stop::Unavailable(format!(
                        "the server ended with {exit} before it replied"
                    ))));
                }
            };
            let message = parcel.message();
            let params = message.get(Field::Params).unwrap_or(Raw(b"{}"));
            match (message.get(Field::Method), message.get(Field::Id)) {
                (None, id) => {
                    if let Some(id) = id.and_then(Raw::as_u64) {
                        return Ok(Turn::Reply(id, parcel));
                    }
                }
                (Some(method), Some(id)) => self.link.send(answer(method, id)),
                (Some(method), None) if method.is(Method::Progress.as_str()) => {
                    deadline = Instant::now() + silence;
                    let total = params
                        .get("total")
                        .map_or(String::new(), |_| format!("/{}", show(params, "total")));
                    note(
                        format!(
                            "progress {}{total} {}",
                            show(params, "progress"),
                            show(params, "message")
                        )
                        .trim_end(),
                    );
                }
                (Some(method), None) if method.is(Method::Log.as_str()) => {
                    note(&format!("{}: {}", show(params, "level"), show(params, "data")));
                }
                (Some(_), None) => {}
            }
        }
    }

    fn timed_out(&self, method: &str) -> Stop {
        Stop::Unavailable(format!(
            "{method}: no reply in {} (timeout)",
            show_duration(self.timeout)
        ))
    }
}

fn modern_hello(discovered: &OwnedMessage) -> Option<Hello> {
    let result = discovered.message().get(Field::Result)?;
    let greeting =
        ServerInfo::from_discover(result).ok().filter(|greeting| greeting.revision.is_modern())?;
    Some(Hello { greeting, result: result.0.to_vec() })
}

fn listed_revisions(discovered: Message<'_>) -> Option<Raw<'_>> {
    match discovered.get(Field::Result) {
        Some(result) => result.get("supportedVersions"),
        None => discovered.get(Field::Error)?.get("data")?.get("supported"),
    }
}

fn answer(method: Raw, id: Raw) -> Vec<u8> {
    if method.is(Method::Ping.as_str()) {
        return [br#"{"jsonrpc":"2.0","result":{},"id":"#, id.0, b"}"].concat();
    }
    Fault::new(Reason::UnknownMethod, "standpipe call answers no questions").render(Some(id.0))
}

fn result_of(method: &str, reply: &OwnedMessage) -> Result<Vec<u8>, Stop> {
    let Some(error) = reply.message().get(Field::Error) else {
        let result = reply.message().get(Field::Result).map(|result| result.0.to_vec());
        return result
            .ok_or_else(|| Stop::Unavailable(format!("{method}: the reply has no result")));
    };
    let data = error.get("data").unwrap_or(Raw(b"{}"));
    let (code, text) = (show(error, "code"), show(error, "message"));
    // Our own codes, and our HTTP statuses, say that the server was not reached or did not answer.
    let ours = Reason::parse(show(data, "reason").as_bytes())
        .filter(|reason| reason.code().to_string() == code);
    if ours.is_some_and(|reason| reason.code() > -32000 || data.get("status").is_some()) {
        return Err(Stop::Unavailable(text));
    }
    let supported = data
        .get("supported")
        .map_or(String::new(), |_| format!("; it supports {}", show(data, "supported")));
    Err(Stop::Refused(format!("{method}: {text} (error {code}){supported}")))
}
