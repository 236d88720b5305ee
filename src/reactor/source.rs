//! What an event is about, and how that is packed into mio's token.

use mio::Token;

use super::io::Key;
use crate::route::{ChildId, Id};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Conn(Key),
    /// The pipes of a child.
    Stdin(ChildId),
    Stdout(ChildId),
    Stderr(ChildId),
    /// The descriptors of a `share` process.
    ShareStdin(Key),
    ShareStdout(Key),
    ShareSocket(Key),
    Listeners,
    Alarm,
    Messages,
    /// Work that the router has left for a later turn.
    Router,
}

impl Source {
    pub fn token(self) -> Token {
        let (kind, name) = match self {
            Source::Conn(key) => (0, key),
            Source::Stdin(child) => (1, child.number()),
            Source::Stdout(child) => (2, child.number()),
            Source::Stderr(child) => (3, child.number()),
            Source::ShareStdin(key) => (4, key),
            Source::ShareStdout(key) => (5, key),
            Source::ShareSocket(key) => (6, key),
            Source::Listeners => (7, 0),
            Source::Alarm => (7, 1),
            Source::Messages => (7, 2),
            Source::Router => (7, 3),
        };
        Token((name as usize) << 3 | kind)
    }

    pub fn of(Token(token): Token) -> Source {
        const { assert!(usize::BITS == 64, "a token must hold a key") };
        let name = (token >> 3) as u64;
        match token & 7 {
            0 => Source::Conn(name),
            1 => Source::Stdin(Id::from_number(name)),
            2 => Source::Stdout(Id::from_number(name)),
            3 => Source::Stderr(Id::from_number(name)),
            4 => Source::ShareStdin(name),
            5 => Source::ShareStdout(name),
            6 => Source::ShareSocket(name),
            _ if name == 0 => Source::Listeners,
            _ if name == 1 => Source::Alarm,
            _ if name == 2 => Source::Messages,
            _ => Source::Router,
        }
    }
}
