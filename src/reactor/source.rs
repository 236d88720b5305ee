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
            Source::Listeners => (4, 0),
            Source::Alarm => (5, 0),
            Source::Messages => (6, 0),
            Source::Router => (7, 0),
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
            4 => Source::Listeners,
            5 => Source::Alarm,
            6 => Source::Messages,
            _ => Source::Router,
        }
    }
}
