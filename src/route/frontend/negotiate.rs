//! Which revision a client is served in, and what it has said that it can do.

use std::sync::Arc;

use super::input::{Client, Incoming};
use super::policy::Policy;
use super::sessions::{Sessions, profile_bytes, signed_id};
use crate::config::Mode;
use crate::mcp::jsonrpc::excerpt;
use crate::mcp::{
    Capabilities, Fault, Level, Method, Reason, Revision, Transport, allows, handshake, mirror,
};
use crate::route::faults::invalid;
use crate::route::{
    Backend, CallId, ClientContext, Cx, EndpointId, Owner, Plan, Profile, SessionId,
};
use crate::wire::{Field, Message, Raw, quote};

/// A session keeps the params of its `initialize`, so they are bounded.
const MAX_INITIALIZE: usize = 64 * 1024;
/// Longer ones are kept whole only where a child could be started with them.
const ALWAYS_KEPT: usize = 4 * 1024;

pub fn parse_level(level: Raw) -> Result<Level, Fault> {
    level.unquoted().and_then(|level| Level::parse(&level)).ok_or_else(|| {
        Fault::new(Reason::InvalidParams, format!("{} is not a log level", excerpt(level.0)))
    })
}

/// Whether `revision` is served on this endpoint, over this front.
fn serves(plan: &Plan, endpoint: EndpointId, front: Transport, revision: Revision) -> bool {
    let config = &plan.config;
    let fits = |transport| {
        let lenient = !config.strict_transports && transport != Transport::HttpStateless;
        allows(Some(revision), transport) || lenient
    };
    let offered = |transport| config.transports.contains(&transport) && fits(transport);
    let carried = match front {
        Transport::Http | Transport::HttpStateless => {
            offered(Transport::Http) || offered(Transport::HttpStateless)
        }
        _ => fits(front),
    };
    let needs_session = || plan.backend(endpoint).is_some_and(|b| b.spec.mode == Mode::Session);
    carried && !(revision.is_modern() && needs_session())
}

pub fn revisions(plan: &Plan, endpoint: EndpointId, front: Transport) -> Vec<Revision> {
    Revision::ALL.iter().copied().filter(|&each| serves(plan, endpoint, front, each)).collect()
}

fn unsupported(plan: &Plan, client: &Client, requested: &[u8], legacy_only: bool) -> Fault {
    let mut served = revisions(plan, client.endpoint, client.transport);
    served.retain(|revision| !(legacy_only && revision.is_modern()));
    let (supported, requested) = (Revision::list(&served), excerpt(requested));
    let is_carried = |known| serves(plan, EndpointId::MERGED, client.transport, known);
    let why = match Revision::parse(requested.as_bytes()) {
        None => "is not known",
        Some(known) if served.contains(&known) => "needs initialize and a session",
        Some(known) if known.is_modern() && (legacy_only || is_carried(known)) => {
            "has no sessions, and a server here needs one (mode session)"
        }
        Some(_) => "is not served over this transport (transports, strict-transports)",
    };
    Fault::new(Reason::UnsupportedRevision, format!("protocol version {requested} {why}"))
        .data(format!(r#""supported":{supported},"requested":{}"#, quote(&requested)))
}

/// -32022 marks a server as modern, and the Rust SDK then gives up. So where the client's usual
/// `initialize` would work and nothing modern would, it gets the code that a legacy server gives.
fn refuse_discovery(plan: &Plan, client: &Client, requested: &[u8], legacy_only: bool) -> Fault {
    let fault = unsupported(plan, client, requested, legacy_only);
    let serves = |revision| serves(plan, client.endpoint, client.transport, revision);
    let falls_back = serves(Revision::NEWEST_LEGACY) && (legacy_only || !serves(Revision::MODERN));
    if falls_back { fault.code(Reason::UnknownMethod.code()) } else { fault }
}

/// A modern client describes itself in every request.
pub fn modern(call: CallId, incoming: Incoming, plan: &Plan) -> Result<ClientContext, Fault> {
    let Incoming { client, message, method, .. } = incoming;
    let missing = |key| {
        let cause = format!("params._meta lacks io.modelcontextprotocol/{key}");
        Fault::new(Reason::InvalidParams, cause)
    };
    let version = message.get(Field::ProtocolVersion).and_then(Raw::unquoted);
    let version = version.ok_or_else(|| missing("protocolVersion"))?;
    let capabilities = message.get(Field::ClientCapabilities).filter(|all| all.is_object());
    let capabilities = capabilities.ok_or_else(|| missing("clientCapabilities"))?;
    if let Some(headers) = client.headers {
        mirror::check(message, method, headers.version, headers.method, headers.name)?;
    }
    let refuse = |legacy_only| match method {
        Method::Discover => refuse_discovery(plan, client, &version, legacy_only),
        _ => unsupported(plan, client, &version, legacy_only),
    };
    let revision = Revision::parse(&version)
        .filter(|&r| r.is_modern() && serves(plan, client.endpoint, client.transport, r))
        .ok_or_else(|| refuse(false))?;
    if method == Method::Discover && client.endpoint.is_merged() {
        // Refusing makes a client fall back to `initialize`, after which it sees every server.
        let mut servers = Policy::new(plan, client.identity, Revision::NEWEST_LEGACY).visible();
        if servers.any(|backend| backend.spec.mode == Mode::Session) {
            return Err(refuse(true));
        }
    }
    if method.is_legacy_only() {
        let cause = format!("{method} does not exist in {revision}");
        return Err(Fault::new(Reason::UnknownMethod, cause));
    }
    Ok(ClientContext {
        owner: Owner::Call(call),
        caller: client.identity.caller.id(),
        revision,
        capabilities: match capabilities.is_empty() {
            true => Capabilities::NONE,
            false => Capabilities::from_json(capabilities),
        },
        level: message.get(Field::LogLevel).map(parse_level).transpose()?,
        streaming: false,
        profile: None,
        tenant: None,
    })
}

/// A legacy client is described by its session. Over HTTP, `initialize` creates that and sets `id`.
pub fn legacy(
    id: &mut Option<SessionId>,
    Incoming { client, message, method, .. }: Incoming,
    sessions: &mut Sessions,
    cx: &mut Cx,
) -> Result<ClientContext, Fault> {
    if method == Method::Initialize {
        let profile = initialize(client, message, cx.plan)?;
        match *id {
            Some(id) => {
                sessions.room().reserve(id, profile_bytes(&profile), cx)?;
                if let Some(session) = sessions.get(id) {
                    session.set_profile(Some(profile));
                }
            }
            None => {
                let signed_id = signed_id::mint(client, Some(&profile), cx);
                *id = Some(sessions.insert(client, signed_id, Some(profile), cx)?);
            }
        }
    }
    let session = id.and_then(|id| sessions.get(id));
    let session = session.ok_or_else(|| invalid("the session has ended"))?;
    if session.revision().is_none() && method != Method::Ping {
        return Err(invalid("send initialize first"));
    }
    // Real clients give a known revision that is not the session's, or go on giving the one that
    // they asked for and did not get.
    let stated = client.headers.and_then(|headers| headers.version);
    if let Some(unknown) = stated.filter(|version| Revision::parse(version).is_none())
        && method != Method::Initialize
        && !has_asked_for(unknown, &session.context(false))
    {
        return Err(unsupported(cx.plan, client, unknown, false));
    }
    Ok(session.context(client.streams || session.is_streaming()))
}

#[cold]
fn has_asked_for(version: &[u8], client: &ClientContext) -> bool {
    let asked_for = || Raw(&client.profile.as_ref()?.params).get("protocolVersion")?.unquoted();
    asked_for().is_some_and(|asked| *asked == *version)
}

/// Settles the revision that an `initialize` gets.
fn initialize(client: &Client, message: Message, plan: &Plan) -> Result<Arc<Profile>, Fault> {
    let params = message.get(Field::Params).filter(|all| all.is_object()).unwrap_or(Raw(b"{}"));
    if params.0.len() > MAX_INITIALIZE {
        let cause = format!("the params of initialize are longer than {MAX_INITIALIZE} bytes");
        return Err(Fault::new(Reason::TooLarge, cause));
    }
    let requested = params.get("protocolVersion").and_then(Raw::unquoted).ok_or_else(|| {
        Fault::new(Reason::InvalidParams, "initialize lacks params.protocolVersion")
    })?;
    let served = revisions(plan, client.endpoint, client.transport);
    let mut served = served.into_iter().filter(|revision| !revision.is_modern());
    let revision = match Revision::parse(&requested).filter(|revision| !revision.is_modern()) {
        Some(known) => served.find(|&revision| revision == known),
        None => served.next_back(),
    };
    let revision = revision.ok_or_else(|| unsupported(plan, client, &requested, false))?;
    let mut profile = Profile::new(revision, params);
    let starts_child = |backend: &Arc<Backend>| {
        backend.spec.mode == Mode::Session
            && (client.endpoint.is_merged() || client.endpoint == backend.endpoint)
    };
    if params.0.len() > ALWAYS_KEPT
        && !plan.backends.iter().any(starts_child)
        && let Some(profile) = Arc::get_mut(&mut profile)
    {
        profile.params = handshake::initialize_params(revision, profile.capabilities);
    }
    Ok(profile)
}
