//! How many of something each holder has, and who has most.

use std::collections::BTreeSet;
use std::hash::Hash;

use super::ids::Map;

pub struct Tally<K> {
    /// No count is zero.
    counts: Map<K, usize>,
    ranked: BTreeSet<(usize, K)>,
}

impl<K> Default for Tally<K> {
    fn default() -> Tally<K> {
        Tally { counts: Map::default(), ranked: BTreeSet::new() }
    }
}

impl<K: Copy + Ord + Hash> Tally<K> {
    pub fn get(&self, holder: K) -> usize {
        self.counts.get(&holder).copied().unwrap_or(0)
    }

    /// Each holder with its count, largest first.
    pub fn ranked(&self) -> impl ExactSizeIterator<Item = (K, usize)> {
        self.ranked.iter().rev().map(|&(count, holder)| (holder, count))
    }

    pub fn add(&mut self, holder: K) {
        self.set(holder, self.get(holder) + 1);
    }

    pub fn remove(&mut self, holder: K) {
        self.set(holder, self.get(holder).saturating_sub(1));
    }

    /// Who must give one up so that `newcomer` can have one: whoever holds most, if that leaves
    /// them no fewer than the newcomer. Otherwise two holders would take it from each other in turn.
    pub fn gives_way_to(&self, newcomer: K) -> Option<K> {
        let (holder, most) = self.ranked().next()?;
        (most > self.get(newcomer) + 1).then_some(holder)
    }

    fn set(&mut self, holder: K, count: usize) {
        let old = match count {
            0 => self.counts.remove(&holder),
            _ => self.counts.insert(holder, count),
        };
        old.map(|old| self.ranked.remove(&(old, holder)));
        if count > 0 {
            self.ranked.insert((count, holder));
        }
    }
}

impl<K: Copy + Ord + Hash> FromIterator<K> for Tally<K> {
    fn from_iter<I: IntoIterator<Item = K>>(holders: I) -> Tally<K> {
        let mut counts = Map::default();
        holders.into_iter().for_each(|holder| *counts.entry(holder).or_default() += 1);
        Tally { ranked: counts.iter().map(|(&holder, &count)| (count, holder)).collect(), counts }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_holds_most_gives_way_unless_that_would_only_swap_places() {
        let mut tally: Tally<char> = "aaab".chars().collect();
        assert_eq!(['a', 'b', 'c'].map(|c| tally.gives_way_to(c)), [None, Some('a'), Some('a')]);
        tally.remove('a');
        assert_eq!(['b', 'c'].map(|c| tally.gives_way_to(c)), [None, Some('a')]);
        tally.remove('b');
        tally.add('c');
        assert_eq!(tally.ranked().collect::<Vec<_>>(), [('a', 2), ('c', 1)]);
    }
}
