//! Reads what the user pastes on stdin, without ever waiting for it.

use std::io::{IsTerminal, stdin};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;

const MAX_LINE: usize = 64 << 10;

pub struct Keyboard {
    is_open: bool,
    line: Vec<u8>,
}

impl Keyboard {
    pub fn new(is_open: bool) -> Keyboard {
        Keyboard { is_open, line: Vec::new() }
    }

    /// The next line, if it has come whole. What follows it is left for `call` and its questions.
    pub fn line(&mut self) -> Option<String> {
        // Reading a terminal from the background would stop this process.
        if !self.is_open
            || (stdin().is_terminal() && tcgetpgrp(stdin()).is_ok_and(|it| it != getpgrp()))
        {
            return None;
        }
        let (stdin, mut byte) = (stdin(), [0]);
        while poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default())) == Ok(1) {
            self.is_open = rustix::io::read(&stdin, &mut byte) == Ok(1);
            if !self.is_open || byte == *b"\n" || self.line.len() == MAX_LINE {
                return Some(String::from_utf8_lossy(&std::mem::take(&mut self.line)).into_owned());
            }
            self.line.extend(byte);
        }
        None
    }
}
