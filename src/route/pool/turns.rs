//! A table whose entries take turns: a new one joins at the back, and one that has been served
//! goes there.

use std::collections::BTreeMap;
use std::hash::Hash;

use crate::route::Map;

pub struct Turns<K, V> {
    /// Each with its place in `order`.
    entries: Map<K, (u64, V)>,
    order: BTreeMap<u64, K>,
    last_place: u64,
}

impl<K, V> Default for Turns<K, V> {
    fn default() -> Turns<K, V> {
        Turns { entries: Map::default(), order: BTreeMap::new(), last_place: 0 }
    }
}

impl<K: Copy + Eq + Hash, V: Default> Turns<K, V> {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.entries.get(&key).map(|(_, value)| value)
    }

    /// From the one whose turn it is.
    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.order.values().filter_map(|&key| Some((key, self.get(key)?)))
    }

    pub fn entry(&mut self, key: K) -> &mut V {
        let (_, value) = self.entries.entry(key).or_insert_with(|| {
            self.last_place += 1;
            self.order.insert(self.last_place, key);
            (self.last_place, V::default())
        });
        value
    }

    /// Takes something out of an entry, which goes to the back if it was `served`. `take` returns
    /// whether the entry is now empty, and it then goes altogether. Returns whether the table is.
    pub fn take_from(&mut self, key: K, served: bool, take: impl FnOnce(&mut V) -> bool) -> bool {
        let Some((place, value)) = self.entries.get_mut(&key) else { return self.is_empty() };
        if take(value) {
            self.order.remove(place);
            self.entries.remove(&key);
        } else if served && *place != self.last_place {
            self.order.remove(place);
            self.last_place += 1;
            *place = self.last_place;
            self.order.insert(*place, key);
        }
        self.is_empty()
    }
}
