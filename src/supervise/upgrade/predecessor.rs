//! The new process's side of an upgrade. Until the old one has released them, it accepts nothing on
//! the sockets that it was given, and removes none of their files.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;

use super::format::{self, FORMAT, Offer, Release, Role, Verdict};
use crate::config::UPGRADE_VARIABLE;
use crate::reactor::Shared;
use crate::route::Plan;
use crate::sys;

/// How often the children's health is looked at.
const LOOK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const REPORT_WAIT: Duration = Duration::from_secs(10);

/// The way to the process that started this one to take its place.
#[derive(Clone)]
pub struct Predecessor(Arc<UnixStream>);

/// What that process has offered.
pub struct Inheritance {
    pub from: Predecessor,
    pub secret: Vec<u8>,
    pub boot: u64,
    pub working: Vec<String>,
    pub descriptors: Vec<(Role, OwnedFd)>,
}

impl Predecessor {
    /// `None` unless an upgrade started this process. It must run before anything is spawned.
    pub fn inherit() -> Result<Option<Inheritance>, String> {
        if std::env::var_os(UPGRADE_VARIABLE).is_none() {
            return Ok(None);
        }
        let unread = |error: io::Error| format!("cannot take over ({UPGRADE_VARIABLE}): {error}");
        let from = Predecessor(Arc::new(sys::take_stdin().map_err(unread)?.into()));
        let inherited = from.read_offer().map_err(unread);
        inherited.inspect_err(|cause| from.fail(cause)).map(Some)
    }

    fn read_offer(&self) -> io::Result<Inheritance> {
        let next = || format::receive_descriptor(&self.0, &mut [0]).transpose();
        let fds = std::iter::from_fn(next).collect::<io::Result<Vec<_>>>()?;
        let offer: Value = format::receive(&self.0)?;
        if let Some(theirs) = offer["format"].as_u64().filter(|&it| it != u64::from(FORMAT)) {
            return Err(io::Error::other(format!(
                "the running standpipe hands over in format {theirs}, and the new one reads format \
                 {FORMAT}; restart it"
            )));
        }
        let offer = serde_json::from_value::<Offer>(offer).ok();
        let Offer { descriptors, secret, boot, working, .. } = offer
            .filter(|offer| offer.descriptors.len() == fds.len())
            .ok_or_else(|| io::Error::other("the offer did not come whole (ulimit -n)"))?;
        let descriptors = descriptors.into_iter().zip(fds).collect();
        Ok(Inheritance { from: self.clone(), secret, boot, working, descriptors })
    }

    /// Says why this process exits. After the release nobody hears it.
    pub fn fail(&self, cause: &str) {
        let _ = format::send(&self.0, &Verdict::Failed(cause.to_owned()));
    }

    /// Waits, on a thread, until the servers have started and the old process has let go.
    pub fn await_release(
        self,
        working: Vec<String>,
        plan: Arc<Plan>,
        shared: Arc<Shared>,
    ) -> io::Result<Probation> {
        let (sender, outcome) = crossbeam_channel::bounded(1);
        let probation = Probation { outcome, from: self.clone() };
        std::thread::Builder::new().name("upgrade".into()).spawn(move || {
            let released = self.await_servers(&working, &plan, &shared).and_then(|()| {
                let ready = format::send(&self.0, &Verdict::Ready);
                ready.and_then(|()| format::receive(&self.0)).map_err(|_| abandoned())
            });
            released.as_ref().err().inspect(|cause| self.fail(cause));
            let _ = sender.send(released);
            shared.supervisor.wake();
        })?;
        Ok(probation)
    }

    /// A server that is broken in the old process too holds nothing up, unless it is `required`.
    fn await_servers(
        &self,
        working: &[String],
        plan: &Plan,
        shared: &Shared,
    ) -> Result<(), String> {
        loop {
            let mut unready = plan.backends.iter().filter(|backend| {
                let is_needed = backend.spec.required || working.contains(&backend.spec.slug);
                is_needed && !backend.is_ready()
            });
            if plan.backends.iter().all(|backend| !backend.is_starting()) {
                let Some(first) = unready.next() else { return Ok(()) };
                let report = shared.report(REPORT_WAIT).unwrap_or_default();
                for backend in [first].into_iter().chain(unready) {
                    let row = report.servers.get(&backend.spec.slug);
                    if let Some(error) = row.and_then(|row| row.last_error.as_ref()) {
                        return Err(format!(
                            "server {:?}: cannot start: {error}",
                            backend.spec.name
                        ));
                    }
                }
            }
            // The old process says nothing more until we have, so input is its end.
            if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&LOOK_EVERY)) == Ok(1) {
                return Err(abandoned());
            }
        }
    }
}

fn abandoned() -> String {
    "the process that was to hand over has given up, or has gone".to_owned()
}

/// The time between a successor's start and its release.
pub struct Probation {
    outcome: Receiver<Result<Release, String>>,
    from: Predecessor,
}

impl Probation {
    /// The main thread is woken when there is one.
    pub fn outcome(&self) -> Option<Result<Release, String>> {
        self.outcome.try_recv().ok()
    }
}

impl Drop for Probation {
    /// A successor that is stopping must not go on to say that it is ready.
    fn drop(&mut self) {
        let _ = self.from.0.shutdown(std::net::Shutdown::Both);
    }
}
