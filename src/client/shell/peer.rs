//! A minimal MCP client, for a server of either era. It declares no capability, makes one request
//! at a time, and shows progress and log messages on stderr.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use super::output::{items, show};
use super::stdio::{ChildEvent, StdioTransport};
use crate::client::args::TargetArgs;
use crate::client::error::{Error, log_line};
use crate::client::relay::{self, Settings};
use crate::config::Launch;
use crate::config::units::{show_duration, show_size};
use crate::mcp::{Capabilities, Fault, Method, Reason, Revision, ServerInfo, handshake, jsonrpc};
use crate::wire::{Field, Message, OwnedMessage, Raw};

/// How long `server/discover` may go unanswered, once read, before `initialize` follows it.
const PROBE_WAIT: Duration = Duration::from_secs(3);
/// How often to check whether a starting server has read it.
const READ_CHECK: Duration = Duration::from_millis(50);
/// Where a list that never ends is given up.
const MAX_PAGES: usize = 10_000;
const MAX_LIST: usize = 256 << 20;
const DISCOVER: u64 = 1;
const INITIALIZE: u64 = 2;

pub struct Peer {
    stdio: StdioTransport,
    timeout: Duration,
    last_id: u64,
    /// A reply to anything else is skipped, and does not start the timeout again.
    unanswered: HashSet<u64>,
    /// The `_meta` object that a modern server requires in every request.
    meta: Option<Vec<u8>>,
}

/// The result of the handshake, both parsed and as the server wrote it.
pub struct Handshake {
    pub info: ServerInfo,
    pub result: Vec<u8>,
}

/// How a wait for a reply ended.
enum Outcome {
    Reply(u64, OwnedMessage),
    TimedOut,
    Exited(Error),
}

impl Peer {
    pub fn open(target: &TargetArgs) -> Result<(Peer, Handshake), Error> {
        let launch = match (&target.url, target.command.split_first()) {
            (Some(url), _) => relay::launch(&Settings::from_args(url, &target.remote)?)?.1,
            (None, Some((program, args))) => Launch::inheriting(program.clone(), args.to_vec()),
            (None, None) => return Err(Error::Usage("give --url URL or -- CMD".into())),
        };
        let stdio =
            StdioTransport::start(launch).map_err(|error| Error::Unavailable(error.to_string()))?;
        let (timeout, unanswered) = (target.timeout, HashSet::from([DISCOVER]));
        let mut peer = Peer { stdio, timeout, last_id: INITIALIZE, unanswered, meta: None };
        let handshake = peer.handshake().map_err(|error| match error {
            Error::Refused(message) => Error::Unavailable(message),
            other => other,
        })?;
        peer.unanswered.clear();
        if handshake.info.revision.is_modern() {
            let params = handshake::initialize_params(Revision::NEWEST_LEGACY, Capabilities::NONE);
            peer.meta = Some([b"{", &handshake::modern_meta(Raw(&params))[..], b"}"].concat());
        } else {
            peer.stdio.send(jsonrpc::notification(Method::Initialized, None));
        }
        Ok((peer, handshake))
    }

    fn handshake(&mut self) -> Result<Handshake, Error> {
        let mut discovered = None;
        let mut probing = false;
        match self.discover()? {
            Outcome::Reply(_, reply) => discovered = Some(reply),
            Outcome::TimedOut => probing = true,
            Outcome::Exited(_) => self.restart()?,
        }
        if let Some(handshake) = discovered.as_ref().and_then(modern_handshake) {
            return Ok(handshake);
        }
        let listed = discovered.as_ref().and_then(|reply| listed_revisions(reply.message()));
        let legacy = listed.and_then(handshake::pick).filter(|revision| !revision.is_modern());
        let revision = legacy.unwrap_or(Revision::NEWEST_LEGACY);
        let params = handshake::initialize_params(revision, Capabilities::NONE);
        self.unanswered.insert(INITIALIZE);
        self.stdio.send(handshake::initialize(INITIALIZE, &params));

        // A slow server may answer both requests. A successful `initialize` takes precedence.
        let mut refusal = None;
        while probing || refusal.is_none() {
            match self.wait(if refusal.is_some() { PROBE_WAIT } else { self.timeout })? {
                Outcome::Reply(INITIALIZE, reply) => match result_of("initialize", &reply) {
                    Ok(result) => {
                        let info = ServerInfo::from_initialize(Raw(&result));
                        return Ok(Handshake { info: info.map_err(Error::Unavailable)?, result });
                    }
                    Err(error) => refusal = Some(error),
                },
                Outcome::Reply(_, reply) => (discovered, probing) = (Some(reply), false),
                Outcome::Exited(_) if probing && refusal.is_none() => {
                    self.restart()?;
                    self.stdio.send(handshake::initialize(INITIALIZE, &params));
                    probing = false;
                }
                Outcome::Exited(error) => return Err(refusal.unwrap_or(error)),
                Outcome::TimedOut => {
                    return Err(refusal.unwrap_or_else(|| self.timed_out("initialize")));
                }
            }
        }
        let modern = discovered.as_ref().and_then(modern_handshake);
        modern.ok_or_else(|| refusal.unwrap_or_else(|| self.timed_out("initialize")))
    }

    /// A server that is still starting is not silent, so the wait begins when it reads the request.
    fn discover(&mut self) -> Result<Outcome, Error> {
        self.stdio.send(handshake::discover(DISCOVER));
        let deadline = Instant::now() + self.timeout;
        while !self.stdio.has_read_all() {
            match self.wait(READ_CHECK)? {
                Outcome::TimedOut if Instant::now() < deadline => {}
                Outcome::TimedOut => return Err(self.timed_out(Method::Discover.as_str())),
                outcome => return Ok(outcome),
            }
        }
        self.wait(PROBE_WAIT.min(self.timeout))
    }

    /// Some legacy servers exit at a method that they do not know.
    fn restart(&mut self) -> Result<(), Error> {
        self.unanswered.remove(&DISCOVER);
        self.stdio.restart().map_err(|error| Error::Unavailable(error.to_string()))
    }

    /// Sends one request and returns its result. `params` is an object.
    pub fn request(&mut self, method: &str, params: &[u8]) -> Result<Vec<u8>, Error> {
        self.last_id += 1;
        self.unanswered.insert(self.last_id);
        let id = self.last_id.to_string();
        let token = (method == Method::ToolsCall.as_str()).then_some(id.as_bytes());
        let meta = Raw(self.meta.as_deref().unwrap_or(b"{}")).edit(&[("progressToken", token)]);
        let params =
            Raw(params).edit(&[("_meta", Some(&meta[..]).filter(|meta| !Raw(meta).is_empty()))]);
        self.stdio.send(jsonrpc::request(&id, method, &params));
        let error = loop {
            match self.wait(self.timeout) {
                Ok(Outcome::Reply(id, reply)) if id == self.last_id => {
                    return result_of(method, &reply);
                }
                Ok(Outcome::Reply(..)) => {}
                Ok(Outcome::Exited(error)) => return Err(error),
                Ok(Outcome::TimedOut) => break self.timed_out(method),
                Err(error) => break error,
            }
        };
        let params = jsonrpc::object(&[("requestId", id.as_bytes())]);
        self.stdio.send(jsonrpc::notification(Method::Cancelled, Some(&params)));
        Err(error)
    }

    /// Fetches every page of a list, and joins their arrays at `key` into one.
    pub fn list(&mut self, method: Method, key: &str) -> Result<Vec<u8>, Error> {
        let (mut all, mut cursors, mut cursor) = (b"[".to_vec(), HashSet::new(), None);
        let mut listed = HashSet::new();
        while cursors.insert(cursors.hasher().hash_one(&cursor)) {
            if cursors.len() > MAX_PAGES || all.len() > MAX_LIST {
                let most = format!("{MAX_PAGES} pages or {}", show_size(MAX_LIST));
                return Err(Error::Refused(format!("{method}: the list goes on past {most}")));
            }
            let page =
                self.request(method.as_str(), &Raw(b"{}").edit(&[("cursor", cursor.as_deref())]))?;
            // A cursor that leads back gives a page twice.
            for item in items(Raw(&page), key)
                .filter(|item| listed.insert(cursors.hasher().hash_one(item.0)))
            {
                all.extend((all.len() > 1).then_some(b','));
                all.extend_from_slice(item.0);
            }
            let next = Raw(&page).get("nextCursor").filter(|next| next.is_string());
            cursor = next.map(|next| next.0.to_vec());
        }
        all.push(b']');
        Ok(all)
    }

    fn wait(&mut self, timeout: Duration) -> Result<Outcome, Error> {
        let mut deadline = Instant::now() + timeout;
        loop {
            let frame = match self.stdio.recv(deadline)? {
                ChildEvent::Message(frame) => frame,
                ChildEvent::Invalid(id, _) if id > self.last_id => continue,
                ChildEvent::Invalid(_, cause) => {
                    let text = format!("the server's reply is not valid: {cause}");
                    return Err(Error::Unavailable(text));
                }
                ChildEvent::TimedOut => return Ok(Outcome::TimedOut),
                ChildEvent::Exited(exit) => {
                    let text = format!("the server ended with {exit} before it replied");
                    return Ok(Outcome::Exited(Error::Unavailable(text)));
                }
            };
            let message = frame.message();
            let params = message.get(Field::Params).unwrap_or(Raw(b"{}"));
            match (message.get(Field::Method), message.get(Field::Id)) {
                (None, id) => {
                    let owner = match (id.filter(|id| !id.is_null()), relay::error_of(message)) {
                        (None, Some(error)) => self.owner_of(error),
                        (id, _) => id.and_then(Raw::as_whole_number),
                    };
                    if let Some(id) = owner.filter(|id| self.unanswered.remove(id)) {
                        return Ok(Outcome::Reply(id, frame));
                    }
                }
                (Some(method), Some(id)) => self.stdio.send_answer(reply_to_question(method, id)),
                (Some(method), None) if method.is(Method::Progress.as_str()) => {
                    deadline = Instant::now() + timeout;
                    log_line(progress_line(params).trim_end());
                }
                (Some(method), None) if method.is(Method::Log.as_str()) => {
                    log_line(&format!("{}: {}", show(params, "level"), show(params, "data")));
                }
                (Some(_), None) => {}
            }
        }
    }

    /// The request that an error with no id answers, if only one can be meant.
    fn owner_of(&self, error: Raw) -> Option<u64> {
        if self.unanswered.len() == 1 {
            return self.unanswered.iter().next().copied();
        }
        log_line(&format!("skipped an error that has no id: {}", show(error, "message")));
        None
    }

    fn timed_out(&self, method: &str) -> Error {
        let timeout = show_duration(self.timeout);
        Error::Unavailable(format!("{method}: no reply in {timeout} (timeout)"))
    }
}

fn progress_line(params: Raw) -> String {
    let total =
        params.get("total").map_or(String::new(), |_| format!("/{}", show(params, "total")));
    format!("progress {}{total} {}", show(params, "progress"), show(params, "message"))
}

fn modern_handshake(discovered: &OwnedMessage) -> Option<Handshake> {
    let result = discovered.message().get(Field::Result)?;
    let info = ServerInfo::from_discover(result).ok().filter(|info| info.revision.is_modern())?;
    Some(Handshake { info, result: result.0.to_vec() })
}

fn listed_revisions(discovered: Message<'_>) -> Option<Raw<'_>> {
    match discovered.get(Field::Result) {
        Some(result) => result.get("supportedVersions"),
        None => discovered.get(Field::Error)?.get("data")?.get("supported"),
    }
}

fn reply_to_question(method: Raw, id: Raw) -> Vec<u8> {
    if method.is(Method::Ping.as_str()) {
        return jsonrpc::result(id.0, b"{}");
    }
    Fault::new(Reason::UnknownMethod, "standpipe call answers no questions").render(Some(id.0))
}

fn result_of(method: &str, reply: &OwnedMessage) -> Result<Vec<u8>, Error> {
    let Some(error) = reply.message().get(Field::Error) else {
        let result = reply.message().get(Field::Result).map(|result| result.0.to_vec());
        return result
            .ok_or_else(|| Error::Unavailable(format!("{method}: the reply has no result")));
    };
    let data = error.get("data").unwrap_or(Raw(b"{}"));
    let (code, text) = (show(error, "code"), show(error, "message"));
    // standpipe's own codes and HTTP statuses mean that the server was not reached or did not answer.
    let ours = Reason::parse(show(data, "reason").as_bytes())
        .filter(|reason| reason.code().to_string() == code);
    if ours.is_some_and(|reason| reason.code() > -32000 || data.get("status").is_some()) {
        return Err(Error::Unavailable(text));
    }
    let supported = data.get("supported").map(|_| show(data, "supported"));
    let supported = supported.map_or(String::new(), |list| format!("; it supports {list}"));
    Err(Error::Refused(format!("{method}: {text} (error {code}){supported}")))
}
