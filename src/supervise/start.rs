//! Start-up. All that can fail is done before any loop runs, so a failure leaves no child.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::Instant;

use mio::unix::SourceFd;
use mio::{Interest, Poll, Token};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::control::Control;
use super::list_cache::ListCache;
use super::listeners::{Inherited, Listeners};
use super::process::{Processes, check_launch};
use super::sockets::Sockets;
use super::spawner::Spawner;
use super::supervisor::{Signals, Supervisor};
use crate::access::{self, AccessPolicy, Signer, load_signer};
use crate::config::{Config, Listen, Mode, Server};
use crate::observe::audit::AuditLog;
use crate::reactor::{Loop, Mailbox, Shared};
use crate::route::{Plan, Router, SharedState};
use crate::sys;

/// Why `serve` could not run.
pub enum Failure {
    Config(String),
    Unavailable(String),
}

pub(super) fn start(
    mut config: Config,
    mut inherited: Inherited,
    preface: Vec<u8>,
) -> Result<(Supervisor, Vec<JoinHandle<()>>), Failure> {
    sys::tune_allocator();
    sys::raise_descriptor_limit();
    // The links in it are read now, while they lead to this program.
    let _ = sys::installed_path();
    inherited.apply_to(&mut config);
    let policy = AccessPolicy::new(&config).map_err(Failure::Config)?;
    let signer = match (&inherited.upgrade, &config.listen[..]) {
        (Some(offer), _) => Signer::new(&offer.secret),
        // No session outlives its stdin, so no secret is kept.
        (_, []) => Signer::new(&access::random::<32>()),
        _ => load_signer(config.access.session_secret_file.as_deref()).map_err(Failure::Config)?,
    };
    if let Some(lone) = config.servers.first().filter(|_| !config.merged) {
        check_launch(&lone.launch).map_err(|error| Failure::Unavailable(error.to_string()))?;
    }
    let open = |path| AuditLog::open(path, config.threads, config.stdio).map_err(Failure::Config);
    let audit_log = config.audit_log.as_deref().map(open).transpose()?;
    let listeners =
        Listeners::open(&config.listen, &mut inherited).map_err(Failure::Unavailable)?;
    policy.start_oauth(&config.access, &signer).map_err(Failure::Config)?;
    // After binding, so that a second gateway that was started by mistake ends no grant. An
    // upgrade may still fail, so its new process waits until it has taken over.
    if inherited.upgrade.is_none() {
        policy.end_orphaned_grants().map_err(Failure::Config)?;
    }
    let control = config.control.as_deref().map(|path| Control::open(path, &mut inherited));
    let control = control.transpose().map_err(Failure::Unavailable)?;

    let boot = inherited.upgrade.as_ref().map(|offer| offer.boot);
    let boot = boot.unwrap_or_else(|| u64::from_ne_bytes(access::random()));
    let (mut supervisor, mut loops) =
        assemble(config, policy, (signer, boot), audit_log, (listeners, control)).map_err(
            |error| {
                Failure::Unavailable(format!(
                    "cannot set up the loops (threads, ulimit -n): {error}"
                ))
            },
        )?;
    let no_thread = |error| {
        Failure::Unavailable(format!("cannot start a thread (threads, ulimit -u): {error}"))
    };
    let (senders, threads): (Vec<_>, Vec<_>) =
        (0..loops.len()).map(start_thread).collect::<io::Result<_>>().map_err(no_thread)?;
    supervisor.open_sockets(inherited.upgrade).map_err(no_thread)?;
    if supervisor.config().stdio {
        loops[0].serve_stdio(preface).map_err(no_thread)?;
    }
    supervisor.watch_files();
    supervisor.config().tracing.iter().for_each(crate::observe::trace::start);
    announce(supervisor.config(), &supervisor.addresses());
    for (sender, each) in senders.into_iter().zip(loops) {
        let _ = sender.send(each);
    }
    Ok((supervisor, threads))
}

/// A thread that waits to be given its loop.
fn start_thread(number: usize) -> io::Result<(crossbeam_channel::Sender<Loop>, JoinHandle<()>)> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    let thread = Builder::new()
        .name(format!("loop {number}"))
        .spawn(move || receiver.recv().into_iter().for_each(Loop::run))?;
    Ok((sender, thread))
}

fn assemble(
    config: Config,
    policy: Arc<AccessPolicy>,
    (signer, boot): (Signer, u64),
    audit_log: Option<AuditLog>,
    (listeners, control): (Listeners, Option<Control>),
) -> io::Result<(Supervisor, Vec<Loop>)> {
    let poll = Poll::new()?;
    let (reader, writer) = UnixStream::pair()?;
    poll.registry().register(&mut SourceFd(&reader.as_raw_fd()), Token(0), Interest::READABLE)?;
    let signals = Signals::with_pipe(
        reader,
        writer,
        SignalOnly,
        [SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR2],
    )?;
    let (main, messages) = Mailbox::new(&poll)?;

    let polls = (0..config.threads).map(|_| Poll::new()).collect::<io::Result<Vec<_>>>()?;
    let (mailboxes, receivers): (Vec<_>, Vec<_>) =
        polls.iter().map(Mailbox::new).collect::<io::Result<_>>()?;
    let epoch = (Instant::now(), sys::unix_now());
    let state = Arc::new(SharedState::new(signer, boot, epoch, &config));
    let shared = Shared::new(mailboxes, main, policy, audit_log, state.budget().clone());
    let plan = Arc::new(Plan::new(config, None));
    let mut list_cache = ListCache::default();
    list_cache.load(&plan);

    let mut loops = Vec::new();
    for (loop_id, (poll, receiver)) in polls.into_iter().zip(receivers).enumerate() {
        let router = Router::new(loop_id, plan.clone(), state.clone(), epoch.0);
        loops.push(Loop::new(loop_id, poll, receiver, router, shared.clone())?);
    }
    listeners.iter().try_for_each(|(_, listener)| loops[0].listen(listener.clone()))?;

    let spawner = Spawner::new(Processes::new()?, shared.clone());
    let sockets = Sockets::new(listeners, control, shared.clone(), state);
    let inputs = (poll, signals, messages);
    Ok((Supervisor::new(inputs, shared, plan, spawner, list_cache, sockets), loops))
}

fn announce(config: &Config, addresses: &[Listen]) {
    let scheme = if config.access.tls.is_some() { "https" } else { "http" };
    let is_envelope = !config.merged && config.servers.iter().all(|lone| lone.envelope);
    let path = if is_envelope { "/" } else { "/mcp" };
    for address in addresses {
        match address {
            Listen::Tcp(_) => log::info!("listening on {scheme}://{address}{path}"),
            Listen::Unix(_) => log::info!("listening on {address}"),
        }
    }
    let is_shared = |server: &Arc<Server>| server.mode == Mode::Shared && !server.envelope;
    if !addresses.is_empty() && config.servers.iter().any(is_shared) {
        log::info!(
            "in shared mode all clients share a child's state and directory; --mode caller gives each caller its own, and --mode session each session"
        );
    }
}
