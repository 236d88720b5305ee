//! The steps that remove one container: the engine lists it, and then removes it. Nothing here
//! waits. Its owner reaps the commands and says how they ended.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::super::launch::Pipes;
use super::super::pid::{Exit, signal_group};
use super::container::{Container, is_id};

/// podman gives a container 10 seconds to stop before it kills it.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// An engine that cannot list is down, and is not waited for. One that cannot remove may be
/// removing the container by itself, for `--rm`, so that is tried until the time is up.
const MAX_FAILED_LISTS: u32 = 3;
/// An engine may go on to create a container after the client that asked for it has been killed.
const SECOND_LOOK: Duration = Duration::from_secs(1);
const MAX_OUTPUT: u64 = 64 << 10;

enum Step {
    ListAt(Instant),
    Listing(Pipes),
    Remove(String),
    Removing(Pipes),
    Ended(Result<(), String>),
}

pub struct Removal {
    container: Container,
    step: Step,
    deadline: Instant,
    looks_again: bool,
    retry: Duration,
    failed_lists: u32,
    last_failure: Option<String>,
}

impl Removal {
    pub fn new(container: Container, client_was_killed: bool, now: Instant) -> Removal {
        Removal {
            container,
            step: Step::ListAt(now),
            deadline: now + TIME_LIMIT,
            looks_again: client_was_killed,
            retry: FIRST_RETRY,
            failed_lists: 0,
            last_failure: None,
        }
    }

    /// Starts the command that is due, with this tag. Returns when it must next be called, or
    /// `None` once the container has been removed or given up.
    pub fn tick(&mut self, tag: u64, now: Instant) -> Option<Instant> {
        match &self.step {
            Step::Ended(_) => {}
            _ if now >= self.deadline => {
                self.command().into_iter().for_each(|pid| signal_group(pid, Signal::KILL));
                let late = format!("the engine took more than {}s", TIME_LIMIT.as_secs());
                self.step = Step::Ended(Err(self.last_failure.take().unwrap_or(late)));
            }
            &Step::ListAt(due) if due <= now => {
                self.step = self.started(self.container.list(tag).map(Step::Listing), now);
            }
            Step::Remove(id) => {
                self.step = self.started(self.container.remove(id, tag).map(Step::Removing), now);
            }
            _ => {}
        }
        match &self.step {
            &Step::ListAt(due) => return Some(due.min(self.deadline)),
            Step::Ended(Ok(())) => self.container.remove_id_file(),
            Step::Ended(Err(cause)) => {
                let label = self.container.label();
                log::warn!(
                    "cannot remove the container with label {label}, if there is one: {cause}"
                );
            }
            _ => return Some(self.deadline),
        }
        None
    }

    fn started(&mut self, step: io::Result<Step>, now: Instant) -> Step {
        step.unwrap_or_else(|error| self.list_failed(error.to_string(), now))
    }

    /// The pid of the command that runs.
    pub fn command(&self) -> Option<u32> {
        match &self.step {
            Step::Listing(pipes) | Step::Removing(pipes) => Some(pipes.pid),
            _ => None,
        }
    }

    pub fn command_ended(&mut self, exit: Exit, now: Instant) {
        let succeeded = exit.code == Some(0);
        self.step = match std::mem::replace(&mut self.step, Step::ListAt(now)) {
            Step::Listing(pipes) if succeeded => self.listed(&read(pipes.stdout), now),
            Step::Listing(pipes) => self.list_failed(failure("ps", exit, pipes), now),
            Step::Removing(_) if succeeded => Step::Ended(Ok(())),
            Step::Removing(pipes) => self.try_again(failure("rm", exit, pipes), now),
            other => other,
        };
    }

    fn listed(&mut self, output: &str, now: Instant) -> Step {
        let looks_again = std::mem::take(&mut self.looks_again);
        match output.lines().filter(|line| is_id(line)).collect::<Vec<_>>()[..] {
            [] if looks_again => Step::ListAt(now + SECOND_LOOK),
            [] => Step::Ended(Ok(())),
            [id] => Step::Remove(id.to_owned()),
            // One `run` makes one container, so these are not all ours.
            _ => Step::Ended(Err("the engine lists several with that label".to_owned())),
        }
    }

    fn list_failed(&mut self, cause: String, now: Instant) -> Step {
        self.failed_lists += 1;
        match self.failed_lists {
            ..MAX_FAILED_LISTS => self.try_again(cause, now),
            _ => Step::Ended(Err(cause)),
        }
    }

    fn try_again(&mut self, cause: String, now: Instant) -> Step {
        let due = now + self.retry;
        (self.last_failure, self.retry) = (Some(cause), self.retry * 2);
        Step::ListAt(due)
    }
}

/// What a command that has ended left in a pipe, which does not block.
fn read(pipe: OwnedFd) -> String {
    let mut bytes = Vec::new();
    let _ = File::from(pipe).take(MAX_OUTPUT).read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

fn failure(verb: &str, exit: Exit, pipes: Pipes) -> String {
    let stderr = read(pipes.stderr);
    let said: String = stderr.trim().lines().last().unwrap_or_default().chars().take(300).collect();
    format!("{verb} ended with {exit}: {said:?}")
}
