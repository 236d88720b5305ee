//! Runs `standpipe` on a terminal of the test's own, and plays the person at it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::support::*;

/// Killed when dropped.
pub struct OnTerminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
    /// How much of the screen has been waited for.
    seen: usize,
}

impl OnTerminal {
    /// Its stdout is a pipe, as in `x=$(standpipe call …)`.
    pub fn start(command: Command) -> OnTerminal {
        OnTerminal::start_with(command, |command, _| command.stdout(Stdio::piped()))
    }

    /// Stdin and stderr are the terminal, unless `redirect` says otherwise.
    pub fn start_with(
        mut command: Command,
        redirect: impl FnOnce(&mut Command, File) -> &mut Command,
    ) -> OnTerminal {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        fcntl_setfd(&master, FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let (name, flags) = (ptsname(&master, []).unwrap(), OFlags::NOCTTY | OFlags::CLOEXEC);
        let line = File::from(rustix::fs::open(name, OFlags::RDWR | flags, Mode::empty()).unwrap());
        command.stdin(line.try_clone().unwrap()).stderr(line.try_clone().unwrap());
        let child = redirect(&mut command, line).spawn().unwrap();
        let (keyboard, screen) = (File::from(master), Arc::<Mutex<Vec<u8>>>::default());
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        let reader = std::thread::spawn(move || {
            let mut piece = [0; 4096];
            while let Ok(len @ 1..) = output.read(&mut piece) {
                shown.lock().extend(&piece[..len]);
            }
        });
        OnTerminal { child, keyboard, screen, reader, seen: 0 }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock()).replace("\r\n", "\n")
    }

    /// Waits for `text` to appear after all that was waited for before.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut OnTerminal {
        let at = wait_for(&format!("{text:?} on the screen"), || {
            let ended = self.reader.is_finished();
            let at = self.screen()[self.seen..].find(text);
            assert!(at.is_some() || !ended, "it ended without {text:?}");
            at
        });
        self.seen += at + text.len();
        self
    }

    pub fn press(&mut self, keys: impl AsRef<[u8]>) -> &mut OnTerminal {
        self.keyboard.write_all(keys.as_ref()).unwrap();
        self
    }

    /// Waits for a prompt, and types a line.
    #[track_caller]
    pub fn reply(&mut self, prompt: &str, line: &str) -> &mut OnTerminal {
        self.expect(prompt).press(format!("{line}\n"))
    }

    /// Waits for it to exit. `stderr` is the whole screen.
    #[track_caller]
    pub fn finish(&mut self) -> Ran {
        let code = wait_for("the process to exit", || self.child.try_wait().unwrap()).code();
        wait_until("the terminal to close", || self.reader.is_finished());
        let stdout = self.child.stdout.take().map(|pipe| std::io::read_to_string(pipe).unwrap());
        Ran { code, stdout: stdout.unwrap_or_default(), stderr: self.screen() }
    }
}

impl Drop for OnTerminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the screen\n{}", self.screen());
        }
    }
}
