//! The pages of one fetch, and whether to ask for another. A server may go on naming cursors for
//! ever, so the list ends where they stop leading to anything new.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;

use crate::route::lists::ListKind;
use crate::wire::Raw;

pub const MAX_ENTRIES: usize = 250_000;

#[derive(Default)]
pub struct Pages {
    /// The array of each page so far.
    arrays: Vec<Vec<u8>>,
    bytes: usize,
    entries: usize,
    /// Hashes of the cursors that were followed, and of the names that were read.
    cursors: HashSet<u64>,
    names: HashSet<u64>,
    /// The cursor that was followed last was empty. Many servers mean by that that there is no more.
    is_doubtful: bool,
}

pub enum Next<'a> {
    Cursor(Raw<'a>),
    End,
    /// The page has only what was read before, and was not kept.
    Repeat,
}

fn hash(bytes: &[u8]) -> u64 {
    FixedState::default().hash_one(bytes)
}

impl Pages {
    /// Takes in the result that holds a page.
    pub fn push<'a>(&mut self, kind: ListKind, result: Raw<'a>) -> Next<'a> {
        let array = result.get(kind.member()).unwrap_or(Raw(b"[]"));
        let items = || array.elements().take(MAX_ENTRIES + 1);
        let cursor = result.get("nextCursor").filter(|it| it.is_string() || it.is_number());
        if cursor.is_some() || !self.arrays.is_empty() {
            let known = self.names.len();
            self.names.extend(items().filter_map(|item| Some(hash(item.get(kind.key())?.0))));
            // A cursor that stays the same may be a handle, behind which the server keeps its place.
            let is_old = cursor.is_some_and(|cursor| !self.cursors.insert(hash(cursor.0)));
            if self.names.len() == known && is_old {
                return Next::Repeat;
            }
        }
        self.bytes += array.0.len();
        self.entries += items().count();
        self.arrays.push(array.0.to_vec());
        self.is_doubtful = cursor.is_some_and(|cursor| cursor.is(""));
        cursor.map_or(Next::End, Next::Cursor)
    }

    pub fn count(&self) -> usize {
        self.arrays.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    /// Whether the list is whole if the server refuses the next page.
    pub fn may_be_whole(&self) -> bool {
        self.is_doubtful
    }

    /// Equal for two fetches that read the same.
    pub fn digest(&self) -> u64 {
        FixedState::default().hash_one(&self.arrays)
    }

    pub fn items(&self) -> impl Iterator<Item = Raw<'_>> {
        self.arrays.iter().flat_map(|array| Raw(array).elements())
    }
}
