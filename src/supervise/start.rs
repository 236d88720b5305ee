//! Start-up. All that can fail is done before any loop runs, so a failure leaves no child.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::{Instant, SystemTime};

use mio::unix::SourceFd;
use mio::{Interest, Poll, Token};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::control::Control;
use super::process::{Processes, find_program};
use super::{Failure, ListCache, Spawner, Stage, Supervisor};
use crate::access::{self, AccessPolicy, Signer};
use crate::config::{Config, Listen, Mode, Server};
use crate::reactor::{Listener, Loop, Mailbox, Shared};
use crate::route::{Plan, Router, SharedState};
use crate::sys;

pub type Signals = SignalDelivery<UnixStream, SignalOnly>;

pub(super) fn start(
    config: Config,
    preface: Vec<u8>,
) -> Result<(Supervisor, Vec<JoinHandle<()>>), Failure> {
    sys::tune_allocator();
    sys::raise_descriptor_limit();
    let policy = AccessPolicy::new(&config).map_err(Failure::Config)?;
    let signer = match config.listen[..] {
        // No session outlives its stdin, so no secret is kept.
        [] => Signer::new(&access::random::<32>()),
        _ => Signer::load(config.access.session_secret_file.as_deref()).map_err(Failure::Config)?,
    };
    if let Some(lone) = config.servers.first().filter(|_| !config.merged) {
        find_program(&lone.launch).map_err(|error| Failure::Unavailable(error.to_string()))?;
    }
    let bind = |address| {
        Listener::bind(address).map_err(|error| {
            Failure::Unavailable(format!("cannot listen on {}: {error} (listen)", show(address)))
        })
    };
    let listeners = config.listen.iter().map(bind).collect::<Result<Vec<_>, _>>()?;
    // After binding, so that a second gateway that was started by mistake ends no grant.
    policy.start_oauth(&config.access, &signer).map_err(Failure::Config)?;
    let addresses: Vec<_> = listeners.iter().map(|listener| listener.address.clone()).collect();
    let control = config.control.as_deref().map(Control::bind);
    let control = control.transpose().map_err(Failure::Unavailable)?;

    let (mut supervisor, mut loops) =
        assemble(config, policy, signer, listeners).map_err(|error| {
            Failure::Unavailable(format!("cannot set up the loops (threads, ulimit -n): {error}"))
        })?;
    let no_thread = |error| {
        Failure::Unavailable(format!("cannot start a thread (threads, ulimit -u): {error}"))
    };
    let (senders, threads): (Vec<_>, Vec<_>) =
        (0..loops.len()).map(start_thread).collect::<io::Result<_>>().map_err(no_thread)?;
    supervisor.control = control;
    if let Some(control) = &supervisor.control {
        control.serve(supervisor.shared.clone()).map_err(no_thread)?;
    }
    if supervisor.plan.config.stdio {
        loops[0].serve_stdio(preface).map_err(no_thread)?;
    }
    supervisor.watcher.follow(&supervisor.plan, &supervisor.shared);
    supervisor.logins.follow(&supervisor.plan, &supervisor.shared);
    announce(&supervisor.plan.config, &addresses);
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
    signer: Signer,
    listeners: Vec<Listener>,
) -> io::Result<(Supervisor, Vec<Loop>)> {
    let poll = Poll::new()?;
    let (reader, writer) = UnixStream::pair()?;
    poll.registry().register(&mut SourceFd(&reader.as_raw_fd()), Token(0), Interest::READABLE)?;
    let signals =
        Signals::with_pipe(reader, writer, SignalOnly, [SIGCHLD, SIGHUP, SIGINT, SIGTERM])?;
    let (main, messages) = Mailbox::new(&poll)?;

    let polls = (0..config.threads).map(|_| Poll::new()).collect::<io::Result<Vec<_>>>()?;
    let (mailboxes, receivers): (Vec<_>, Vec<_>) =
        polls.iter().map(Mailbox::new).collect::<io::Result<_>>()?;
    let epoch = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    let boot = u64::from_ne_bytes(access::random());
    let state = Arc::new(SharedState::new(signer, boot, epoch, &config));
    let shared = Shared::new(mailboxes, main, policy, state.budget().clone());
    let plan = Arc::new(Plan::new(config, None));
    let mut list_cache = ListCache::default();
    list_cache.load(&plan);

    let mut loops = Vec::new();
    for (loop_id, (poll, receiver)) in polls.into_iter().zip(receivers).enumerate() {
        let router = Router::new(loop_id, plan.clone(), state.clone(), epoch.0);
        loops.push(Loop::new(loop_id, poll, receiver, router, shared.clone())?);
    }
    listeners.into_iter().try_for_each(|listener| loops[0].listen(listener))?;

    let supervisor = Supervisor {
        poll,
        signals,
        messages,
        spawner: Spawner::new(Processes::new()?, shared.clone()),
        list_cache,
        output_open: plan.config.stdio,
        shared,
        plan,
        stage: Stage::Serving,
        deadline: None,
        signalled: false,
        give_up: None,
        failure: None,
        daemon: None,
        control: None,
        reloads: Default::default(),
        watcher: Default::default(),
        logins: Default::default(),
    };
    Ok((supervisor, loops))
}

fn show(address: &Listen) -> String {
    match address {
        Listen::Tcp(address) => address.to_string(),
        Listen::Unix(path) => format!("unix:{}", path.display()),
    }
}

fn announce(config: &Config, addresses: &[Listen]) {
    let scheme = if config.access.tls.is_some() { "https" } else { "http" };
    let is_envelope = !config.merged && config.servers.iter().all(|lone| lone.envelope);
    let path = if is_envelope { "/" } else { "/mcp" };
    for address in addresses {
        match address {
            Listen::Tcp(_) => log::info!("listening on {scheme}://{}{path}", show(address)),
            Listen::Unix(_) => log::info!("listening on {}", show(address)),
        }
    }
    let is_shared = |server: &Arc<Server>| server.mode == Mode::Shared && !server.envelope;
    if !addresses.is_empty() && config.servers.iter().any(is_shared) {
        log::info!(
            "in shared mode all clients share a child's state and directory; --mode caller gives each caller its own, and --mode session each session"
        );
    }
}
