//! A running `standpipe serve`. It dereferences to the [`Endpoint`] of its first listener.

use std::process::{Command, ExitStatus};

use super::*;

pub struct Gateway {
    pub process: Process,
    pub endpoint: Endpoint,
    pub sandbox: Sandbox,
}

impl std::ops::Deref for Gateway {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Gateway {
    /// `standpipe serve FLAGS -- scripted-child CHILD` in a new sandbox, ready.
    #[track_caller]
    pub fn start(flags: &[&str], child: &[&str]) -> Gateway {
        Sandbox::new().serve_child(flags, child)
    }

    #[track_caller]
    pub(super) fn launch(sandbox: Sandbox, command: Command) -> Gateway {
        let args = command.get_args().filter_map(|arg| arg.to_str());
        let listen = args.skip_while(|arg| *arg != "--listen").nth(1).unwrap_or_default();
        let socket = listen.strip_prefix("unix:").map(|path| sandbox.dir().join(path));
        let process = Process::spawn(command);
        let line = process.wait_log("listening on ");
        let endpoint = socket.map_or_else(|| Endpoint::from_url(&line), Endpoint::unix);
        Gateway { process, endpoint, sandbox }
    }

    /// Waits for `/readyz`.
    #[track_caller]
    pub fn ready(self) -> Gateway {
        wait_until("/readyz", || self.get("/readyz").status == 200);
        self
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    #[track_caller]
    pub fn wait_log(&self, part: &str) -> String {
        self.process.wait_log(part)
    }

    /// Sends SIGHUP, and gives the log line that says how the reload went.
    #[track_caller]
    pub fn reload(&self) -> String {
        let outcomes = || {
            let mut lines = self.process.log_lines("reload");
            lines.retain(|line| line.contains("reloaded:") || line.contains("reload failed:"));
            lines
        };
        let before = outcomes().len();
        self.process.signal(Signal::HUP);
        wait_for("the reload", || outcomes().into_iter().nth(before))
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn stop(&self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        self.process.wait()
    }
}
