//! A process that a test started: its stderr as a log to wait on, its stdin and stdout as lines.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::*;

/// What a finished process left.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Killed when dropped. Its log is shown if the test fails.
pub struct Process {
    child: Mutex<Child>,
    stdin: Mutex<Option<ChildStdin>>,
    stdout: Mutex<mpsc::Receiver<String>>,
    log: Arc<Mutex<Vec<String>>>,
    log_reader: JoinHandle<()>,
}

fn read_lines(
    from: impl Read + Send + 'static,
    mut each: impl FnMut(String) + Send + 'static,
) -> JoinHandle<()> {
    std::thread::spawn(move || {
        for line in BufReader::new(from).split(b'\n').map_while(Result::ok) {
            each(String::from_utf8_lossy(&line).into_owned());
        }
    })
}

impl Process {
    pub fn spawn(mut command: Command) -> Process {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (lines, stdout) = mpsc::channel();
        read_lines(child.stdout.take().unwrap(), move |line| _ = lines.send(line));
        let log = Arc::new(Mutex::new(Vec::new()));
        let kept = log.clone();
        let log_reader = read_lines(child.stderr.take().unwrap(), move |l| kept.lock().push(l));
        let stdin = Mutex::new(child.stdin.take());
        Process { child: Mutex::new(child), stdin, stdout: Mutex::new(stdout), log, log_reader }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// Does nothing once it has been reaped, when the pid may be another's.
    pub fn signal(&self, which: Signal) {
        if self.exit_status().is_none() {
            signal(self.pid(), which);
        }
    }

    pub fn write(&self, bytes: impl AsRef<[u8]>) {
        self.stdin.lock().as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn close_stdin(&self) {
        self.stdin.lock().take();
    }

    /// The next line of stdout, or `None` at its end.
    #[track_caller]
    pub fn read_line(&self) -> Option<String> {
        let line = self.stdout.lock().recv_timeout(DEADLINE);
        assert!(line != Err(mpsc::RecvTimeoutError::Timeout), "gave up waiting for stdout");
        line.ok()
    }

    /// Its stderr so far.
    pub fn log(&self) -> String {
        self.log.lock().join("\n")
    }

    pub fn log_lines(&self, part: &str) -> Vec<String> {
        self.log.lock().iter().filter(|line| line.contains(part)).cloned().collect()
    }

    /// Waits for a line that contains `part`.
    #[track_caller]
    pub fn wait_log(&self, part: &str) -> String {
        self.wait_log_count(part, 1)
    }

    /// Waits for the `count`th such line.
    #[track_caller]
    pub fn wait_log_count(&self, part: &str, count: usize) -> String {
        wait_for(&format!("{part:?} in the log"), || {
            let ended = self.log_reader.is_finished();
            let found = self.log_lines(part).into_iter().nth(count - 1);
            assert!(found.is_some() || !ended, "the log ended without {part:?}");
            found
        })
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().unwrap()
    }

    /// Waits for it to exit, and for the end of its log.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        let status = wait_for("the process to exit", || self.exit_status());
        wait_until("stderr to close", || self.log_reader.is_finished());
        status
    }

    /// Closes its stdin and waits for it to exit.
    #[track_caller]
    pub fn finish(&self) -> Ran {
        self.close_stdin();
        let code = self.wait().code();
        let stdout = std::iter::from_fn(|| self.read_line()).map(|line| line + "\n").collect();
        Ran { code, stdout, stderr: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
        if std::thread::panicking() {
            let log = self.log.lock();
            eprintln!("--- the last of the log of process {}", child.id());
            log[log.len().saturating_sub(40)..].iter().for_each(|line| eprintln!("{line:.400}"));
        } else {
            assert!(self.log_lines("panicked at").is_empty(), "{}", self.log());
        }
    }
}
