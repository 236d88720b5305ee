//! `standpipe connect`: the gateway on stdio, with a relay as its one child. The gateway bridges
//! eras and the relay does the transport, so neither is written twice.

use std::cell::Cell;
use std::io::BufRead;
use std::sync::Arc;

use super::args::ConnectArgs;
use super::error::Error;
use super::relay;
use super::settings::{Settings, StandInSettings};
use crate::config::{Config, Mode, Server};
use crate::front;
use crate::mcp::Method;
use crate::observe::log;
use crate::supervise::{self, Failure, Reread};
use crate::wire::{Field, Fields};

/// Each call in flight has a thread and a connection of its own.
const MAX_IN_FLIGHT: usize = 128;
/// Makes each relay's environment differ from the last one's.
const RELOADS: &str = "STANDPIPE_RELOADS";

pub fn connect(args: ConnectArgs) -> Result<(), Error> {
    let mut settings = Settings::from_args(&args.url, &args.remote)?;
    settings.max_message = Some(args.max_message);
    settings.max_buffered = args.max_buffered;
    let parent = std::process::id();
    let mut launch_with = |has_logged_in| {
        settings.stand_in = args.remote.login.then_some(StandInSettings { parent, has_logged_in });
        relay::launch(&settings)
    };
    let (origin, launch) = launch_with(false)?;
    let relaunch = args.remote.login.then(|| launch_with(true)).transpose()?;
    let preface =
        read_preface(args.max_message).map_err(|error| Error::Usage(format!("stdin: {error}")))?;
    if preface.is_empty() {
        return Ok(());
    }

    let mut server = Server::new(&origin, launch);
    // In session mode the remote sees the client's own handshake, and can ask for roots.
    server.mode = if opens_a_session(&preface) { Mode::Session } else { Mode::Shared };
    server.timeout = args.timeout;
    // No second session will come, so no spare relay is wanted.
    server.max_children = 1;
    server.max_in_flight = MAX_IN_FLIGHT;
    server.max_message = args.max_message;
    let mut config = Config::new(vec![Arc::new(server)]);
    config.listen.clear();
    config.stdio = true;
    config.threads = 1;
    config.max_message = args.max_message;
    config.max_buffered = args.max_buffered;

    log::init(config.log_level, config.log_format);
    // A relay that has stood in during a login asks for a reload, which must replace it.
    let (first, reloads) = (config.clone(), Cell::new(0u64));
    let reload = || {
        let mut config = first.clone();
        if let Some((_, mut launch)) = relaunch.clone() {
            launch
                .env
                .push((RELOADS.into(), reloads.replace(reloads.get() + 1).to_string().into()));
            launch.env.sort();
            Arc::make_mut(&mut config.servers[0]).launch = launch;
        }
        Ok(Reread::Now(Box::new(config)))
    };
    supervise::serve(config, Default::default(), &reload, preface).map_err(
        |failure| match failure {
            Failure::Config(message) => Error::Config(message),
            Failure::Unavailable(message) => Error::Unavailable(message),
        },
    )
}

/// Reads the first line that is not blank, and whatever else was buffered with it. Nothing may
/// stay in std's buffer, since the gateway reads the descriptor directly.
fn read_preface(limit: usize) -> std::io::Result<Vec<u8>> {
    let mut stdin = std::io::stdin().lock();
    let mut preface = Vec::new();
    let mut begun = false;
    loop {
        let piece = stdin.fill_buf()?;
        preface.extend_from_slice(piece);
        let line = if begun { piece } else { piece.trim_ascii_start() };
        begun |= !line.is_empty();
        let (len, whole) = (piece.len(), line.contains(&b'\n'));
        stdin.consume(len);
        if len == 0 || whole || preface.len() > limit {
            return Ok(preface);
        }
    }
}

fn opens_a_session(preface: &[u8]) -> bool {
    let line = preface.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
    // Only a legacy client pings, and it may do so first.
    let opens = [Method::Initialize, Method::Ping].map(Method::as_str);
    front::scan(&mut line.to_vec(), &mut Fields::default()).is_ok_and(|message| {
        message.get(Field::Method).is_some_and(|name| opens.iter().any(|known| name.is(known)))
    })
}
