//! Deciding what a client's message is, which era it speaks, and whether it may come in.

use super::{Accepted, Call, Client, Desk, MERGED, To, order};
use crate::config::Mode;
use crate::mcp::{Abilities, Fault, Level, Method, Reason, Revision, Transport, allows, mirror};
use crate::route::mail::{Asker, Order, Profile, Token};
use crate::route::pool::Pools;
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message, Raw, quote};

/// A session keeps the params of its `initialize`.
const MAX_INITIALIZE: usize = 64 * 1024;

fn invalid(message: &str) -> Fault {
    Fault::new(Reason::InvalidRequest, message)
}

/// The method of a well-formed request or notification, or `None` for an answer.
#[inline]
pub(super) fn check_shape(message: Message) -> Result<Option<Method>, Fault> {
    if message.fields.lookalike {
        return Err(invalid("a key differs only by case from one that the message is routed on"));
    }
    if !message.get(Field::Jsonrpc).is_some_and(|version| version.is("2.0")) {
        return Err(invalid(r#"the message lacks "jsonrpc": "2.0""#));
    }
    let is_id = |id: Raw| id.is_string() || id.is_number();
    let is_reply = message.span(Field::Result).or(message.span(Field::Error)).is_some();
    match (message.span(Field::Method), text::method_of(message)) {
        (None, _) if is_reply => Ok(None),
        (None, _) => Err(invalid("the message has no method, result or error")),
        (Some(_), None) => Err(invalid("method must be a string")),
        // A child that took it for an answer would take it for another client's.
        _ if is_reply => Err(invalid("the message has both a method and a result or error")),
        _ if !message.get(Field::Id).is_none_or(is_id) => {
            Err(invalid("id must be a string or a number"))
        }
        _ if !message.get(Field::Params).is_none_or(|p| p.is_object() || p.is_null()) => {
            Err(invalid("params must be an object"))
        }
        (_, method) => Ok(method),
    }
}

#[inline]
fn is_modern(client: &Client, message: Message, method: Option<Method>) -> bool {
    let has_session = client.session.is_some() && client.transport == Transport::Http;
    match message.get(Field::ProtocolVersion) {
        Some(version) => {
            !has_session
                || version
                    .unquoted()
                    .and_then(|v| Revision::parse(&v))
                    .is_none_or(Revision::is_modern)
        }
        None if matches!(method, Some(Method::Discover | Method::Listen)) => true,
        None => {
            !has_session
                && client
                    .mirror
                    .and_then(|m| Revision::parse(m.version?))
                    .is_some_and(Revision::is_modern)
        }
    }
}

impl Desk {
    #[inline]
    pub fn message(
        &mut self,
        client: &Client,
        message: Message,
        pools: &mut Pools,
        cx: &mut Cx,
    ) -> Result<Accepted, Fault> {
        if message.fields.batch {
            return self.batch(client, message, pools, cx);
        }
        let method = check_shape(message)?;
        let to = if client.transport == Transport::Http {
            To::Exchange(client.sink)
        } else {
            To::Stream(client.sink)
        };
        self.admit(client, message, method, to, pools, cx)
    }

    #[inline]
    pub(super) fn admit(
        &mut self,
        client: &Client,
        message: Message,
        method: Option<Method>,
        to: To,
        pools: &mut Pools,
        cx: &mut Cx,
    ) -> Result<Accepted, Fault> {
        let over_http = client.transport == Transport::Http;
        let modern = is_modern(client, message, method);
        let Some((method, own_id)) = method.zip(message.get(Field::Id)) else {
            if !(modern && over_http) {
                let owner = self.find_session(client, cx)?;
                self.tell(owner, method, message, cx);
            }
            return Ok(Accepted::Done);
        };
        let id = cx.id();
        let mut session = match over_http && (modern || method == Method::Initialize) {
            true => None,
            false => Some(self.find_session(client, cx)?),
        };
        let shared = session.filter(|_| !over_http).and_then(|owner| self.sessions.get(&owner));
        if shared.is_some_and(|session| session.in_flight.contains_key(own_id.0)) {
            return Err(Fault::new(
                Reason::DuplicateId,
                "a call with this id is in flight on this stream",
            ));
        }
        let asker = if modern {
            self.modern_asker(id, client, message, method)
        } else {
            self.legacy_asker(&mut session, client, message, method, cx)
        };
        let to = match (to, session.and_then(|owner| self.sessions.get(&owner))) {
            (To::Stream(_), Some(session)) => {
                session.streams.last().map_or(To::Nobody, |&sink| To::Stream(sink))
            }
            (to, _) => to,
        };
        let named = mirror::named_field(method).or(matches!(
            method,
            Method::Subscribe | Method::Unsubscribe
        )
        .then_some(Field::Uri));
        let name = named.and_then(|field| message.get(field)?.unquoted());
        let call = Call {
            to,
            slot: client.slot,
            counted: client.slot,
            session,
            id: Token::from_slice(own_id.0),
            method,
            name: name.map_or_else(Token::new, |name| Token::from_slice(&name)),
            revision: asker.as_ref().map_or(Revision::MODERN, |asker| asker.revision),
            transport: if modern && over_http {
                Transport::HttpStateless
            } else {
                client.transport
            },
            identity: client.identity.clone(),
            streams: client.streams,
            started: cx.now,
            bytes: message.bytes.len(),
            pool: None,
            kept: None,
        };
        let asker = match asker {
            Err(fault) if over_http => return Err(fault),
            asker => asker,
        };
        self.enter(id, &call, cx);
        match asker {
            Ok(asker) => self.start(
                id,
                call,
                asker,
                message,
                client.mirror.filter(|_| modern).map(|m| m.params),
                Some(pools),
                cx,
            ),
            Err(fault) => self.refuse(id, call, &fault, cx),
        }
        Ok(Accepted::Pending(id))
    }

    /// Whether `revision` is served on this endpoint, over this front.
    #[inline]
    pub(super) fn serves(&self, slot: usize, front: Transport, revision: Revision) -> bool {
        let config = &self.plan.config;
        let fits = |transport| {
            let strays = !config.strict_transports && transport != Transport::HttpStateless;
            allows(Some(revision), transport) || strays
        };
        let offered = |transport| config.transports.contains(&transport) && fits(transport);
        let carried = if front == Transport::Http {
            offered(front) || offered(Transport::HttpStateless)
        } else {
            fits(front)
        };
        carried
            && !(revision.is_modern()
                && self.plan.at(slot).is_some_and(|served| served.spec.mode == Mode::Session))
    }

    pub(super) fn revisions(&self, slot: usize, front: Transport) -> Vec<Revision> {
        let front = if front == Transport::HttpStateless { Transport::Http } else { front };
        Revision::ALL
            .iter()
            .copied()
            .filter(|&revision| self.serves(slot, front, revision))
            .collect()
    }

    fn unsupported(&self, client: &Client, requested: &[u8], legacy_only: bool) -> Fault {
        let mut served = self.revisions(client.slot, client.transport);
        served.retain(|revision| !(legacy_only && revision.is_modern()));
        let (supported, requested) = (Revision::list(&served), text::brief(requested));
        let why = match Revision::parse(requested.as_bytes()) {
            None => "is not known",
            Some(known) if served.contains(&known) => "needs initialize and a session",
            Some(known)
                if known.is_modern()
                    && (legacy_only || self.serves(MERGED, client.transport, known)) =>
            {
                "has no sessions, and a server here needs one (mode session)"
            }
            Some(_) => "is not served over this transport (transports, strict-transports)",
        };
        Fault::new(Reason::UnsupportedRevision, format!("protocol version {requested} {why}"))
            .data(format!(r#""supported":{supported},"requested":{}"#, quote(&requested)))
    }

    #[inline]
    fn modern_asker(
        &self,
        id: Id,
        client: &Client,
        message: Message,
        method: Method,
    ) -> Result<Asker, Fault> {
        let missing = |key| {
            Fault::new(
                Reason::InvalidParams,
                format!("params._meta lacks io.modelcontextprotocol/{key}"),
            )
        };
        let version = message
            .get(Field::ProtocolVersion)
            .and_then(Raw::unquoted)
            .ok_or_else(|| missing("protocolVersion"))?;
        let capabilities = message.get(Field::ClientCapabilities).filter(|caps| caps.is_object());
        let capabilities = capabilities.ok_or_else(|| missing("clientCapabilities"))?;
        if let Some(headers) = client.mirror {
            mirror::check(message, method, headers.version, headers.method, headers.name)?;
        }
        let revision = Revision::parse(&version)
            .filter(|&r| r.is_modern() && self.serves(client.slot, client.transport, r));
        let revision = revision.ok_or_else(|| self.unsupported(client, &version, false))?;
        if method == Method::Discover && client.slot == MERGED {
            // Clients that can fall back to `initialize` then see every server.
            let mut servers = self.visible(client.identity, Revision::NEWEST_LEGACY);
            if servers.any(|served| served.spec.mode == Mode::Session) {
                return Err(self.unsupported(client, &version, true));
            }
        }
        if method.is_legacy_only() {
            return Err(Fault::new(
                Reason::UnknownMethod,
                format!("{method} does not exist in {revision}"),
            ));
        }
        let level = message.get(Field::LogLevel).map(level_of).transpose()?;
        let abilities = if capabilities.is_empty() {
            Abilities::NONE
        } else {
            Abilities::from_capabilities(capabilities)
        };
        Ok(Asker {
            owner: id,
            in_session: false,
            revision,
            abilities,
            level,
            streaming: false,
            profile: None,
        })
    }

    #[inline]
    fn legacy_asker(
        &mut self,
        owner: &mut Option<Id>,
        client: &Client,
        message: Message,
        method: Method,
        cx: &mut Cx,
    ) -> Result<Asker, Fault> {
        if method == Method::Initialize {
            self.initialize(owner, client, message, cx)?;
        } else if let Some(version) =
            client.mirror.and_then(|m| m.version).filter(|v| Revision::parse(v).is_none())
        {
            // Clients misstate a known revision harmlessly: the session's own is used.
            return Err(self.unsupported(client, version, false));
        }
        let session = owner.and_then(|owner| Some((owner, self.sessions.get(&owner)?)));
        let (owner, session) = session.ok_or_else(|| invalid("the session has ended"))?;
        if session.profile.is_none() && method != Method::Ping {
            return Err(invalid("send initialize first"));
        }
        let streaming = session.is_streaming();
        let profile = session.profile.as_ref();
        let reachable = (client.streams || streaming) && !session.silent;
        Ok(Asker {
            owner,
            in_session: true,
            revision: profile.map_or(Revision::NEWEST_LEGACY, |profile| profile.revision),
            abilities: profile
                .filter(|_| reachable)
                .map_or(Abilities::NONE, |profile| profile.abilities),
            level: session.level,
            streaming,
            profile: profile.cloned(),
        })
    }

    /// Settles the revision, and over HTTP starts the session.
    fn initialize(
        &mut self,
        owner: &mut Option<Id>,
        client: &Client,
        message: Message,
        cx: &mut Cx,
    ) -> Result<(), Fault> {
        let params =
            message.get(Field::Params).filter(|params| params.is_object()).unwrap_or(Raw(b"{}"));
        if params.0.len() > MAX_INITIALIZE {
            return Err(Fault::new(
                Reason::TooLarge,
                format!("the params of initialize are longer than {MAX_INITIALIZE} bytes"),
            ));
        }
        let requested = params.get("protocolVersion").and_then(Raw::unquoted);
        let requested = requested.ok_or_else(|| {
            Fault::new(Reason::InvalidParams, "initialize lacks params.protocolVersion")
        })?;
        let mut served = self
            .revisions(client.slot, client.transport)
            .into_iter()
            .filter(|revision| !revision.is_modern());
        let revision = match Revision::parse(&requested).filter(|revision| !revision.is_modern()) {
            Some(known) => served.find(|&revision| revision == known),
            None => served.next_back(),
        };
        let profile = Profile::new(
            revision.ok_or_else(|| self.unsupported(client, &requested, false))?,
            params,
        );
        let owner = match *owner {
            Some(owner) => owner,
            None => *owner.insert(self.create_session(client, Some(&profile), cx)?),
        };
        if let Some(session) = self.sessions.get_mut(&owner) {
            session.profile = Some(profile);
        }
        Ok(())
    }

    /// A session's answer or notification. Only the pools that it has called can have use for it.
    fn tell(&mut self, owner: Id, method: Option<Method>, message: Message, cx: &mut Cx) {
        let is_notification = || {
            message
                .get(Field::Method)
                .and_then(Raw::unquoted)
                .is_some_and(|m| m.starts_with(b"notifications/"))
        };
        match method {
            Some(Method::Cancelled) => {
                drop(message.get(Field::RequestId).map(|id| self.cancel_by_id(owner, id, cx)))
            }
            Some(Method::Initialized) => {}
            // A request without an id would slip past the tool filter.
            Some(_) if !is_notification() => {}
            _ => {
                let message = message.to_parcel();
                for address in self.sessions.get(&owner).iter().flat_map(|session| &session.pools) {
                    order(address, Order::Tell { owner, message: message.clone() }, cx);
                }
            }
        }
    }
}

pub(super) fn level_of(level: Raw) -> Result<Level, Fault> {
    let known = level.unquoted().and_then(|level| Level::parse(&level));
    known.ok_or_else(|| {
        Fault::new(Reason::InvalidParams, format!("{} is not a log level", text::brief(level.0)))
    })
}
