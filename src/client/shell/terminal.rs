//! The person's terminal: prompts go to stderr, and lines come from stdin. Stdin is read only while
//! a prompt is open, and never by a process that the read would stop.

use std::io::{self, BufRead, ErrorKind, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};

use super::output::plain;
use crate::client::error::{Error, log_line, printable};

/// Why a prompt ended with no line.
pub enum Stop {
    /// The person typed Ctrl-D, or the terminal has gone.
    Dismissed,
    /// The server no longer waits for the answer.
    Withdrawn,
    Failed(Error),
}

/// Called over and over while a prompt is open. Each call attends to the server for a moment.
pub type Meanwhile<'a> = &'a mut dyn FnMut() -> Result<(), Stop>;

/// A thread reads each line, so that signals and the server are heard while the person thinks.
pub struct Terminal {
    wanted: Sender<()>,
    lines: Receiver<Vec<u8>>,
    /// Whether the thread owes a line. A prompt that is withdrawn leaves it to the next.
    reading: bool,
}

impl Terminal {
    /// `None` unless somebody can see a prompt and answer it.
    pub fn open() -> Option<Terminal> {
        let in_background =
            tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() || in_background {
            return None;
        }
        let ((wanted, requests), (typed, lines)) = (bounded(1), bounded(1));
        let read = move || requests.iter().try_for_each(|()| typed.send(read_line()));
        thread::Builder::new().spawn(read).ok()?;
        Some(Terminal { wanted, lines, reading: false })
    }
}

/// Empty at end of input.
fn read_line() -> Vec<u8> {
    let mut line = Vec::new();
    // Another program may have left the terminal non-blocking.
    while let Err(error) = io::stdin().lock().read_until(b'\n', &mut line)
        && error.kind() == ErrorKind::WouldBlock
    {
        thread::sleep(Duration::from_millis(20));
    }
    line
}

/// The terminal, for the length of one question.
pub struct Dialog<'a> {
    terminal: &'a mut Terminal,
    meanwhile: Meanwhile<'a>,
}

impl<'a> Dialog<'a> {
    pub fn new(terminal: &'a mut Terminal, meanwhile: Meanwhile<'a>) -> Dialog<'a> {
        Dialog { terminal, meanwhile }
    }

    /// Shows a server's text, marked so that none of its lines can pass for one of ours.
    pub fn quote(&self, text: &str) {
        plain(text).lines().for_each(|line| log_line(&format!("  | {line}")));
    }

    /// The line that the person types, without its end.
    pub fn ask(&mut self, prompt: &str) -> Result<String, Stop> {
        loop {
            let _ = write!(io::stderr(), "{} ", printable(prompt));
            let line = self.next_line().inspect_err(|_| log_line(""))?;
            match String::from_utf8(line) {
                Ok(line) => return Ok(line.trim_end_matches(['\r', '\n']).to_owned()),
                Err(_) => log_line("  That is not UTF-8."),
            }
        }
    }

    /// One of `words`, which the person may shorten to its first letter.
    pub fn choose(
        &mut self,
        words: &[&'static str],
        default: Option<&'static str>,
    ) -> Result<&'static str, Stop> {
        let marked: Vec<_> = words.iter().map(|w| format!("({}){}", &w[..1], &w[1..])).collect();
        let shown = default.map_or(String::new(), |word| format!(" [{word}]"));
        loop {
            let typed = self.ask(&format!("{}{shown}:", marked.join(", ")))?.trim().to_lowercase();
            let chosen = match typed.as_str() {
                "" => default,
                "y" | "yes" => words.first().copied(),
                "n" | "no" => words.iter().copied().find(|word| *word == "decline"),
                start => words.iter().copied().find(|word| word.starts_with(start)),
            };
            if let Some(word) = chosen {
                return Ok(word);
            }
        }
    }

    fn next_line(&mut self) -> Result<Vec<u8>, Stop> {
        if !std::mem::replace(&mut self.terminal.reading, true) {
            let _ = self.terminal.wanted.send(());
        }
        loop {
            match self.terminal.lines.try_recv() {
                // Half an answer must not go to the next question, or to the shell.
                Err(TryRecvError::Empty) => (self.meanwhile)().inspect_err(|_| {
                    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
                })?,
                line => {
                    self.terminal.reading = false;
                    return line.ok().filter(|line| line.ends_with(b"\n")).ok_or(Stop::Dismissed);
                }
            }
        }
    }
}
