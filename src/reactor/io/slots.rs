//! A table whose keys are never reused, so that a late event or reply finds nothing.

/// An index in its low bits, and a serial number above them. It fits in 61 bits.
pub type Key = u64;

const INDEX_BITS: u32 = 24;
const SERIAL_BITS: u32 = 37;

pub struct Slots<T> {
    entries: Vec<Option<(Key, Box<T>)>>,
    free: Vec<usize>,
    serial: u64,
}

impl<T> Default for Slots<T> {
    fn default() -> Slots<T> {
        Slots { entries: Vec::new(), free: Vec::new(), serial: 0 }
    }
}

fn index(key: Key) -> usize {
    (key & ((1 << INDEX_BITS) - 1)) as usize
}

impl<T> Slots<T> {
    pub fn insert(&mut self, value: Box<T>) -> (Key, &mut T) {
        let index = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() - 1
        });
        let key = self.alias(index as Key);
        (key, &mut self.entries[index].insert((key, value)).1)
    }

    /// A new name for the slot of `key`, which only [`Slots::occupant`] takes.
    pub fn alias(&mut self, key: Key) -> Key {
        self.serial = (self.serial + 1) & ((1 << SERIAL_BITS) - 1);
        self.serial << INDEX_BITS | index(key) as Key
    }

    pub fn get(&mut self, key: Key) -> Option<&mut T> {
        self.occupant(key).filter(|&(own, _)| own == key).map(|(_, value)| value)
    }

    /// Whatever is now in the slot of `alias`, with its key.
    pub fn occupant(&mut self, alias: Key) -> Option<(Key, &mut T)> {
        self.entries.get_mut(index(alias))?.as_mut().map(|(key, value)| (*key, &mut **value))
    }

    pub fn remove(&mut self, key: Key) -> Option<Box<T>> {
        let (_, value) = self.entries.get_mut(index(key))?.take_if(|(own, _)| *own == key)?;
        self.free.push(index(key));
        Some(value)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Key, &mut T)> {
        self.entries.iter_mut().flatten().map(|(key, value)| (*key, &mut **value))
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_key_does_not_open_a_reused_slot() {
        let mut slots = Slots::default();
        let old = slots.insert(Box::new("old")).0;
        assert_eq!(slots.remove(old), Some(Box::new("old")));
        let new = slots.insert(Box::new("new")).0;
        assert_eq!((index(old), slots.get(old)), (index(new), None));
        assert_eq!((slots.remove(old), slots.len()), (None, 1));
        assert_eq!(slots.occupant(old), Some((new, &mut "new")));
    }
}
