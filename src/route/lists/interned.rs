//! Lists as the bytes that are sent. Equal ones are held once, whichever loops, children, revisions
//! and callers they are for.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

/// The `result` of a reply, which is written to each client from where it lies.
pub type SharedResult = Arc<Vec<u8>>;

/// The results that are held, by a hash of each. It keeps none of them alive.
#[derive(Default)]
pub struct Interned(Mutex<HashMap<u64, Weak<Vec<u8>>>>);

impl Interned {
    pub fn share(&self, mut result: Vec<u8>) -> SharedResult {
        let hasher = self.0.lock().hasher().clone();
        let hash = hasher.hash_one(&result);
        let known = self.0.lock().get(&hash).and_then(Weak::upgrade);
        if let Some(known) = known.filter(|known| **known == result) {
            return known;
        }
        result.shrink_to_fit();
        let (result, mut all) = (Arc::new(result), self.0.lock());
        if all.len() == all.capacity() {
            all.retain(|_, each| each.strong_count() > 0);
            let live = all.len();
            all.reserve(live);
        }
        all.insert(hash, Arc::downgrade(&result));
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_results_are_one_and_those_that_nobody_holds_are_forgotten() {
        let interned = Interned::default();
        let first = interned.share(b"[1]".to_vec());
        for number in 0..1000 {
            assert_eq!(*interned.share(format!("{number}").into()), format!("{number}").as_bytes());
        }
        assert!(Arc::ptr_eq(&first, &interned.share(b"[1]".to_vec())));
        assert!(interned.0.lock().len() < 16);
    }
}
