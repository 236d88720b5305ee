//! Small edits to a peer's JSON. `None` always means that nothing changes, so that a message which
//! needs no translation is never copied.

use std::borrow::Cow;

use crate::wire::Raw;

pub fn array<T: AsRef<[u8]>>(elements: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut out = vec![b'['];
    for element in elements {
        if out.len() > 1 {
            out.push(b',');
        }
        out.extend_from_slice(element.as_ref());
    }
    out.push(b']');
    out
}

/// `changed`, or else the original.
pub fn or_original(changed: Option<Vec<u8>>, original: Raw<'_>) -> Cow<'_, [u8]> {
    changed.map_or(Cow::Borrowed(original.0), Cow::Owned)
}

/// The array with `change` applied to each element.
pub fn map_elements(
    elements: Raw,
    mut change: impl FnMut(Raw) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let all: Vec<_> =
        elements.elements().map(|element| or_original(change(element), element)).collect();
    all.iter().any(|element| matches!(element, Cow::Owned(_))).then(|| array(all))
}

/// The object with `change` applied to each member's value.
pub fn map_values(object: Raw, mut change: impl FnMut(Raw) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    map_members(object, |_, value| change(value))
}

/// The same, where the change depends on the member's key too.
pub fn map_members(
    object: Raw,
    mut change: impl FnMut(Raw, Raw) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let all: Vec<_> = object
        .members()
        .map(|(key, value)| (key, or_original(change(key, value), value)))
        .collect();
    all.iter().any(|(_, value)| matches!(value, Cow::Owned(_))).then(|| {
        let members: Vec<_> =
            all.iter().map(|(key, value)| [key.0, b":", value].concat()).collect();
        [b"{", &members.join(&b',')[..], b"}"].concat()
    })
}

/// The object with `change` applied to one member's value.
pub fn map_member(
    object: Raw,
    key: &str,
    change: impl FnOnce(Raw) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let value = change(object.get(key)?)?;
    Some(object.edit(&[(key, Some(&value))]))
}

/// Collects changes to the members of one object, so that the object is copied only once.
pub struct ObjectEdit<'a> {
    object: Raw<'a>,
    members: Vec<(&'static str, Option<Vec<u8>>)>,
}

impl<'a> ObjectEdit<'a> {
    pub fn new(object: Raw<'a>) -> ObjectEdit<'a> {
        ObjectEdit { object, members: Vec::new() }
    }

    pub fn set(&mut self, key: &'static str, value: Vec<u8>) {
        self.members.push((key, Some(value)));
    }

    /// Removes those of `keys` that are there.
    pub fn remove(&mut self, keys: &[&'static str]) {
        for (name, _) in self.object.members() {
            if let Some(&key) = keys.iter().find(|key| name.is(key))
                && self.members.iter().all(|(seen, _)| *seen != key)
            {
                self.members.push((key, None));
            }
        }
    }

    pub fn update(&mut self, key: &'static str, change: impl FnOnce(Raw) -> Option<Vec<u8>>) {
        if let Some(value) = self.object.get(key).and_then(change) {
            self.set(key, value);
        }
    }

    /// Removes `inner` from the object at `key`, and `key` too if that leaves it empty.
    pub fn remove_nested(&mut self, key: &'static str, inner: &str) {
        if let Some(outer) = self.object.get(key).filter(|outer| outer.get(inner).is_some()) {
            let rest = outer.edit(&[(inner, None)]);
            self.members.push((key, (!Raw(&rest).is_empty()).then_some(rest)));
        }
    }

    pub fn apply(self) -> Option<Vec<u8>> {
        let edits: Vec<_> =
            self.members.iter().map(|(key, value)| (*key, value.as_deref())).collect();
        (!edits.is_empty()).then(|| self.object.edit(&edits))
    }

    /// The edited object, or a copy of the original if nothing changed.
    pub fn into_vec(self) -> Vec<u8> {
        let object = self.object;
        or_original(self.apply(), object).into_owned()
    }
}
