//! Runs a refresh or a relay's login in a process of its own, which outlives the relay. Clients
//! kill their servers at any moment, and some start each one twice. That must neither lose a token
//! that has been issued, nor leave the user at a page whose callback has gone.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use super::flow::Flow;
use super::refresh::Refresh;
use super::turn;
use crate::client::error::{Error, log_line};
use crate::config::RELAY_VARIABLE;
use crate::sys;

/// What the process reads on stdin.
#[derive(Deserialize, Serialize)]
pub enum Job {
    Refresh(Box<Refresh>),
    LogIn(Box<Flow>),
}

/// Runs a login as a job, which ends soon after the last process that waits for it.
pub fn log_in_apart(flow: Flow) -> Result<(), String> {
    let _waiting = turn::join_waiters(&flow.store)?;
    Job::LogIn(Box::new(flow)).run()
}

impl Job {
    /// `T` is what this kind of job gives.
    pub(super) fn run<T: for<'a> Deserialize<'a>>(&self) -> Result<T, String> {
        let run = || -> io::Result<Result<T, String>> {
            let mut command = Command::new(sys::own_image()?);
            command.arg0("standpipe").arg("authorize").env_remove(RELAY_VARIABLE).process_group(0);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let (input, mut child) =
                (serde_json::to_vec(self)?, sys::spawn_released(&mut command)?);
            // A failure to write shows in the outcome.
            let _ = child.stdin.take().map(|mut stdin| stdin.write_all(&input));
            // It gets no pipe of our client's, which would wait for that to close.
            let lines = child.stderr.take().into_iter().flat_map(|it| BufReader::new(it).lines());
            lines.map_while(Result::ok).for_each(|line| log_line(&line));
            let output = child.wait_with_output()?;
            let ended = |_| io::Error::other(format!("it ended with {}", output.status));
            serde_json::from_slice(&output.stdout).map_err(ended)
        };
        run().map_err(|error| format!("standpipe authorize: {error}"))?
    }
}

/// The hidden verb `standpipe authorize`.
pub fn authorize() -> Result<(), Error> {
    sys::rename_process(c"standpipe");
    let job = serde_json::from_reader(io::stdin().lock());
    let written = match job.or(Err(Error::Usage("authorize is for standpipe's own use".into())))? {
        Job::Refresh(refresh) => {
            sys::ignore_job_signals();
            serde_json::to_writer(io::stdout(), &refresh.run())
        }
        Job::LogIn(flow) => serde_json::to_writer(io::stdout(), &flow.run()),
    };
    written.map_err(|error| Error::Output(error.into()))
}
