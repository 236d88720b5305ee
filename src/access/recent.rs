//! One loop's memory of the fixed tokens that it has let in, which spares them SHA-256.
//!
//! A lookup does the same work whatever the slot holds, and a miss goes on to the digests, so its
//! time says nothing of how near a guess was.

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::sync::Arc;

use super::Caller;

const SLOTS: usize = 256;
const WIDTH: usize = 128;

/// A token, zeros, and the token's length in the last byte.
type Padded = [u8; WIDTH];

#[derive(Clone)]
struct Slot {
    token: Padded,
    caller: Option<Arc<Caller>>,
}

#[derive(Default)]
pub(super) struct Recent {
    hasher: foldhash::fast::RandomState,
    /// Empty until a token is let in.
    slots: Vec<Slot>,
}

impl Recent {
    #[inline]
    pub(super) fn get(&self, token: &[u8]) -> Option<&Arc<Caller>> {
        let (padded, slot) = (pad(token)?, self.slots.get(self.index(token))?);
        let difference = padded.iter().zip(&slot.token).fold(0, |all, (a, b)| all | (a ^ b));
        // The compiler has to produce every bit, so it cannot stop at the first that differs.
        if black_box(difference) == 0 { slot.caller.as_ref() } else { None }
    }

    /// Takes the place of any token that has the same slot.
    pub(super) fn insert(&mut self, token: &[u8], caller: &Arc<Caller>) {
        let Some(padded) = pad(token) else { return };
        self.slots.resize(SLOTS, Slot { token: [0; WIDTH], caller: None });
        let index = self.index(token);
        self.slots[index] = Slot { token: padded, caller: Some(caller.clone()) };
    }

    #[inline]
    fn index(&self, token: &[u8]) -> usize {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(token);
        hasher.finish() as usize % SLOTS
    }
}

#[inline]
fn pad(token: &[u8]) -> Option<Padded> {
    let mut padded = [0; WIDTH];
    padded[..WIDTH - 1].get_mut(..token.len())?.copy_from_slice(token);
    padded[WIDTH - 1] = token.len() as u8;
    Some(padded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_token_is_found_even_in_its_own_slot() {
        for length in [1, 48, WIDTH - 1] {
            let (mut recent, token) = (Recent::default(), vec![b'a'; length]);
            recent.insert(&token, &Caller::named("ann"));
            let slot = recent.slots[recent.index(&token)].clone();
            recent.slots.fill(slot);
            assert_eq!(recent.get(&token).unwrap().name(), "ann");
            assert!(recent.get(&[&token[..], b"\0"].concat()).is_none());
            for at in 0..length {
                let mut other = token.clone();
                other[at] = b'b';
                assert!(recent.get(&other).is_none() && recent.get(&token[..at]).is_none());
            }
        }
    }

    #[test]
    fn tokens_that_share_a_slot_never_get_each_others_caller() {
        let mut recent = Recent::default();
        let names: Vec<String> = (0..SLOTS * 4).map(|number| number.to_string()).collect();
        for name in &names {
            recent.insert(name.as_bytes(), &Caller::named(name));
            assert!(recent.get(name.as_bytes()).is_some());
        }
        for name in &names {
            assert!(recent.get(name.as_bytes()).is_none_or(|caller| caller.name() == name));
        }
    }

    #[test]
    fn a_token_too_long_for_a_slot_is_not_remembered() {
        let mut recent = Recent::default();
        recent.insert(&[b'a'; WIDTH], &Caller::named("ann"));
        assert!(recent.get(&[b'a'; WIDTH]).is_none() && recent.get(&[b'a'; WIDTH - 1]).is_none());
    }
}
