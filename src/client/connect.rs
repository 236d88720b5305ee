//! `standpipe connect`: the gateway on stdio, with a relay as its one child. The gateway bridges
//! eras and the relay does the transport, so neither is written twice.

use std::io::BufRead;
use std::sync::Arc;

use super::args::ConnectArgs;
use super::error::Error;
use super::relay::{self, Settings};
use crate::config::{Config, Mode, Server};
use crate::front;
use crate::mcp::Method;
use crate::observe::log;
use crate::supervise::{self, Failure, Reread};
use crate::wire::{Field, Fields};

/// Each call in flight has a thread and a connection of its own.
const MAX_IN_FLIGHT: usize = 128;

pub fn connect(args: ConnectArgs) -> Result<(), Error> {
    let mut settings = Settings::from_args(&args.url, &args.remote)?;
    settings.max_message = Some(args.max_message);
    settings.max_buffered = args.max_buffered;
    let (origin, launch) = relay::launch(&settings)?;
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
    let unchanged = Box::new(config.clone());
    let reload = || Ok(Reread::Now(unchanged.clone()));
    supervise::serve(config, &reload, preface).map_err(|failure| match failure {
        Failure::Config(message) => Error::Config(message),
        Failure::Unavailable(message) => Error::Unavailable(message),
    })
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
