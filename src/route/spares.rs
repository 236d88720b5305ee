//! Boxes that are used again. A call's record is a few hundred bytes and passes through many hands,
//! so it is written once into a box, and a plain call still allocates nothing.

use std::ops::{Deref, DerefMut};

/// How many empty boxes are kept.
const MAX_SPARES: usize = 256;

/// A value in a box that [`Spares`] can take back. One that is dropped is freed like any other.
pub struct Boxed<T>(Box<Option<T>>);

pub struct Spares<T>(Vec<Boxed<T>>);

impl<T> Default for Spares<T> {
    fn default() -> Spares<T> {
        Spares(Vec::new())
    }
}

impl<T> Spares<T> {
    /// Takes a closure, so that the value can be built where it will lie.
    #[inline(always)]
    pub fn boxed(&mut self, make: impl FnOnce() -> T) -> Boxed<T> {
        let mut spare = self.0.pop().unwrap_or_else(|| Boxed(Box::new(None)));
        spare.0.get_or_insert_with(make);
        spare
    }

    /// Drops the value, and keeps its box.
    pub fn recycle(&mut self, mut used: Boxed<T>) {
        *used.0 = None;
        if self.0.len() < MAX_SPARES {
            self.0.push(used);
        }
    }
}

const FULL: &str = "only `Spares` holds an empty box";

impl<T> Boxed<T> {
    pub fn into_inner(self) -> T {
        self.0.expect(FULL)
    }
}

impl<T> Deref for Boxed<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        Option::as_ref(&self.0).expect(FULL)
    }
}

impl<T> DerefMut for Boxed<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        Option::as_mut(&mut self.0).expect(FULL)
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    #[test]
    fn a_box_is_used_again_and_keeps_nothing_of_its_last_value() {
        let (mut spares, old) = (Spares::default(), Rc::new("old"));
        let first = spares.boxed(|| old.clone());
        let address = &raw const *first;
        spares.recycle(first);
        assert_eq!(Rc::strong_count(&old), 1);
        let second = spares.boxed(|| Rc::new("new"));
        assert_eq!((&raw const *second, **second), (address, "new"));
    }
}
