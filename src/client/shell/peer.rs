//! A minimal MCP client, for a server of either era: the handshake, and one request at a time.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use super::answerer::{Answer, Answerer};
use super::link::{Link, Outcome};
use super::output::{items, show};
use super::stdio::StdioTransport;
use crate::client::args::TargetArgs;
use crate::client::error::{Error, log_line};
use crate::client::oauth;
use crate::client::relay;
use crate::client::settings::Settings;
use crate::config::Launch;
use crate::config::units::{show_duration, show_size};
use crate::mcp::{Capabilities, Level, Method, Reason, Revision, ServerInfo, handshake, jsonrpc};
use crate::wire::{Field, Message, OwnedMessage, Raw, quote};

/// How long `server/discover` may go unanswered, once read, before `initialize` follows it.
const PROBE_WAIT: Duration = Duration::from_secs(3);
/// How often to check whether a starting server has read it.
const READ_CHECK: Duration = Duration::from_millis(50);
/// Where a list that never ends is given up.
const MAX_PAGES: usize = 10_000;
const MAX_LIST: usize = 256 << 20;
const DISCOVER: u64 = 1;
const INITIALIZE: u64 = 2;
const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";

#[derive(Default)]
pub struct Options {
    pub answerer: Answerer,
    /// The revision to speak, if it is not to be the server's newest.
    pub revision: Option<Revision>,
    /// Log messages below it are not shown.
    pub log_level: Option<Level>,
}

pub struct Peer {
    link: Link,
    timeout: Duration,
    last_id: u64,
    /// The `_meta` object that a modern server requires in every request.
    meta: Option<Vec<u8>>,
}

/// The result of the handshake, both parsed and as the server wrote it.
pub struct Handshake {
    pub info: ServerInfo,
    pub result: Vec<u8>,
}

impl Peer {
    pub fn open(target: &TargetArgs, options: Options) -> Result<(Peer, Handshake), Error> {
        let launch = match (&target.url, target.command.split_first()) {
            (Some(url), _) => {
                let settings = Settings::from_args(url, &target.remote)?;
                if settings.login.is_automatic && settings.login.no_browser {
                    oauth::login_if_refused(&settings)?;
                }
                relay::launch(&settings)?.1
            }
            (None, Some((program, args))) => Launch::inheriting(program.clone(), args.to_vec()),
            (None, None) => return Err(Error::Usage("give --url URL or -- CMD".into())),
        };
        let stdio =
            StdioTransport::start(launch).map_err(|error| Error::Unavailable(error.to_string()))?;
        let link = Link::new(stdio, options.log_level);
        let mut peer = Peer { link, timeout: target.timeout, last_id: INITIALIZE, meta: None };
        let capabilities = options.answerer.capabilities();
        let handshake =
            peer.handshake(options.revision, capabilities).map_err(|error| match error {
                Error::Refused(message) => Error::Unavailable(message),
                other => other,
            })?;
        let spoken = handshake.info.revision;
        if let Some(wanted) = options.revision.filter(|wanted| *wanted != spoken) {
            let message = format!("the server speaks {spoken}, and not {wanted} (--revision)");
            return Err(Error::Unavailable(message));
        }
        peer.link.establish(&handshake.info.name, options.answerer);
        if spoken.is_modern() {
            let params = handshake::initialize_params(Revision::NEWEST_LEGACY, capabilities);
            peer.meta = Some([b"{", &handshake::modern_meta(Raw(&params))[..], b"}"].concat());
        } else {
            peer.link.notify(Method::Initialized, None);
        }
        Ok((peer, handshake))
    }

    fn handshake(
        &mut self,
        wanted: Option<Revision>,
        capabilities: Capabilities,
    ) -> Result<Handshake, Error> {
        let wanted = wanted.filter(|revision| !revision.is_modern());
        let mut discovered = None;
        let mut probing = false;
        if wanted.is_none() {
            match self.discover()? {
                Outcome::Reply(_, reply) => discovered = Some(reply),
                Outcome::TimedOut => probing = true,
                // Some legacy servers exit at a method that they do not know.
                Outcome::Exited(_) => self.link.restart()?,
            }
        }
        if let Some(handshake) = discovered.as_ref().and_then(modern_handshake) {
            return Ok(handshake);
        }
        let listed = discovered.as_ref().and_then(|reply| listed_revisions(reply.message()));
        let legacy = listed.and_then(handshake::pick).filter(|revision| !revision.is_modern());
        let revision = wanted.or(legacy).unwrap_or(Revision::NEWEST_LEGACY);
        let params = handshake::initialize_params(revision, capabilities);
        let initialize = handshake::initialize(INITIALIZE, &params);
        self.link.send_request(INITIALIZE, Method::Initialize, initialize.clone());

        // A slow server may answer both requests. A successful `initialize` takes precedence.
        let mut refusal = None;
        while probing || refusal.is_none() {
            match self.link.wait(if refusal.is_some() { PROBE_WAIT } else { self.timeout })? {
                Outcome::Reply(INITIALIZE, reply) => match result_of("initialize", &reply) {
                    Ok(result) => {
                        let info = ServerInfo::from_initialize(Raw(&result));
                        return Ok(Handshake { info: info.map_err(Error::Unavailable)?, result });
                    }
                    Err(error) => refusal = Some(error),
                },
                Outcome::Reply(_, reply) => (discovered, probing) = (Some(reply), false),
                Outcome::Exited(_) if probing && refusal.is_none() => {
                    self.link.restart()?;
                    self.link.send_request(INITIALIZE, Method::Initialize, initialize.clone());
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
        self.link.send_request(DISCOVER, Method::Discover, handshake::discover(DISCOVER));
        let deadline = Instant::now() + self.timeout;
        while !self.link.has_read_all() {
            match self.link.wait(READ_CHECK)? {
                Outcome::TimedOut if Instant::now() < deadline => {}
                Outcome::TimedOut => return Err(self.timed_out(Method::Discover.as_str())),
                outcome => return Ok(outcome),
            }
        }
        self.link.wait(PROBE_WAIT.min(self.timeout))
    }

    /// Asks the server for log messages of this level and above.
    pub fn ask_for_logs(&mut self, level: Level, server: &ServerInfo) -> Result<(), Error> {
        let level = quote(level.as_str()).into_bytes();
        if let Some(meta) = &mut self.meta {
            *meta = Raw(meta).edit(&[(LOG_LEVEL, Some(&level))]);
        } else if server.has(&["logging"]) {
            match self.request(Method::SetLevel.as_str(), &jsonrpc::object(&[("level", &level)])) {
                Err(Error::Refused(message)) => log_line(&format!("standpipe: {message}")),
                other => drop(other?),
            }
        }
        Ok(())
    }

    /// Answers a question that came in a reply.
    pub fn answer(&mut self, question: Raw) -> Result<Answer, Error> {
        self.link.answer(question)
    }

    /// Sends one request and returns its result. `params` is an object.
    pub fn request(&mut self, method: &str, params: &[u8]) -> Result<Vec<u8>, Error> {
        result_of(method, &self.exchange(method, params)?)
    }

    /// Sends one request and returns its reply, which may be an error.
    pub fn exchange(&mut self, method: &str, params: &[u8]) -> Result<OwnedMessage, Error> {
        self.last_id += 1;
        let id = self.last_id.to_string();
        let known = Method::parse(method.as_bytes()).unwrap_or(Method::Other);
        let token = known.may_ask().then_some(id.as_bytes());
        let meta = Raw(self.meta.as_deref().unwrap_or(b"{}")).edit(&[("progressToken", token)]);
        let params =
            Raw(params).edit(&[("_meta", Some(&meta[..]).filter(|meta| !Raw(meta).is_empty()))]);
        self.link.send_request(self.last_id, known, jsonrpc::request(&id, method, &params));
        let error = loop {
            match self.link.wait(self.timeout) {
                Ok(Outcome::Reply(id, reply)) if id == self.last_id => return Ok(reply),
                Ok(Outcome::Reply(..)) => {}
                Ok(Outcome::Exited(error)) => return Err(error),
                Ok(Outcome::TimedOut) => break self.timed_out(method),
                Err(error) => break error,
            }
        };
        let params = jsonrpc::object(&[("requestId", id.as_bytes())]);
        self.link.notify(Method::Cancelled, Some(&params));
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

    fn timed_out(&self, method: &str) -> Error {
        let timeout = show_duration(self.timeout);
        Error::Unavailable(format!("{method}: no reply in {timeout} (timeout)"))
    }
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

pub fn result_of(method: &str, reply: &OwnedMessage) -> Result<Vec<u8>, Error> {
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
