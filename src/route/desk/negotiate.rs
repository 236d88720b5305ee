//! Which revision a client is served in, and what it has said that it can do.

use super::admit::invalid;
use super::{Client, Desk, MERGED};
use crate::config::Mode;
use crate::mcp::{Capabilities, Fault, Level, Method, Reason, Revision, Transport, allows, mirror};
use crate::route::mail::{Asker, Profile};
use crate::route::port::{Cx, Id};
use crate::route::text;
use crate::wire::{Field, Message, Raw, quote};

/// A session keeps the params of its `initialize`.
const MAX_INITIALIZE: usize = 64 * 1024;
pub(super) fn level_of(level: Raw) -> Result<Level, Fault> {
    let known = level.unquoted().and_then(|level| Level::parse(&level));
    known.ok_or_else(|| {
        Fault::new(Reason::InvalidParams, format!("{} is not a log level", text::brief(level.0)))
    })
}

impl Desk {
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
    pub(super) fn modern_asker(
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
            Capabilities::NONE
        } else {
            Capabilities::from_json(capabilities)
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
    pub(super) fn legacy_asker(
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
                .map_or(Capabilities::NONE, |profile| profile.abilities),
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
}
