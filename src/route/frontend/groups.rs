//! An index from a key to an ordered set. A key whose set is empty takes no room.

use std::collections::{BTreeMap, BTreeSet};

pub struct Groups<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Groups<K, V> {
    fn default() -> Groups<K, V> {
        Groups(BTreeMap::new())
    }
}

impl<K: Ord, V: Ord + Copy> Groups<K, V> {
    pub fn add(&mut self, key: K, value: V) {
        self.0.entry(key).or_default().insert(value);
    }

    pub fn remove(&mut self, key: &K, value: V) {
        if self.0.get_mut(key).is_some_and(|group| group.remove(&value) && group.is_empty()) {
            self.0.remove(key);
        }
    }

    pub fn get<'a>(&'a self, key: &K) -> impl DoubleEndedIterator<Item = V> + use<'a, K, V> {
        self.0.get(key).into_iter().flatten().copied()
    }

    /// The groups whose keys are `first` or later.
    pub fn starting_at(&self, first: K) -> impl Iterator<Item = (&K, &BTreeSet<V>)> {
        self.0.range(first..)
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}
