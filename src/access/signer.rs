//! Signs values that clients hold for us. The signature is a stored format: ids from earlier
//! releases must still open. The fuzz targets include this file alone, so it imports no other.

use std::sync::Arc;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use subtle::ConstantTimeEq;

const TAG: usize = 16;

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of random bytes");
    bytes
}

#[derive(Clone)]
pub struct Signer {
    key: hmac::Key,
    secret: Arc<[u8]>,
}

impl Signer {
    pub fn new(secret: &[u8]) -> Signer {
        Signer { key: hmac::Key::new(hmac::HMAC_SHA256, secret), secret: secret.into() }
    }

    /// For the process that takes this one's place.
    pub fn secret(&self) -> &[u8] {
        &self.secret
    }

    /// The payload, which stays readable, and a tag over it and `bound_to`, in base64url.
    pub fn sign(&self, bound_to: &[&[u8]], payload: &[u8]) -> String {
        let tag = self.tag(bound_to, payload);
        URL_SAFE_NO_PAD.encode([payload, &tag.as_ref()[..TAG]].concat())
    }

    /// The payload, if `text` is exactly what `sign` gave for the same `bound_to`.
    pub fn open(&self, bound_to: &[&[u8]], text: &[u8]) -> Option<Vec<u8>> {
        // This engine refuses padding and stray bits, so a deleted id has no second spelling.
        let mut bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let length = bytes.len().checked_sub(TAG)?;
        let tag = self.tag(bound_to, &bytes[..length]);
        let genuine = bool::from(tag.as_ref()[..TAG].ct_eq(&bytes[length..]));
        bytes.truncate(length);
        genuine.then_some(bytes)
    }

    /// The payload, unchecked.
    pub fn peek(text: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        bytes.truncate(bytes.len().checked_sub(TAG)?);
        Some(bytes)
    }

    fn tag(&self, bound_to: &[&[u8]], payload: &[u8]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.key);
        // Each part follows its length, so that no bytes can move from one to the next.
        for part in bound_to.iter().chain([&payload]) {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        context.sign()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_secret_and_bindings() {
        let signer = Signer::new(b"one");
        let text = signer.sign(&[b"ab", b"c"], b"payload").into_bytes();
        assert_eq!(signer.open(&[b"ab", b"c"], &text).unwrap(), b"payload");
        assert_eq!(signer.open(&[b"a", b"bc"], &text), None);
        assert_eq!(signer.open(&[b"ab"], &text), None);
        assert_eq!(Signer::new(b"two").open(&[b"ab", b"c"], &text), None);
    }

    #[test]
    fn a_value_has_one_spelling() {
        let signer = Signer::new(b"one");
        let text = signer.sign(&[], b"abc").into_bytes();
        for at in 0..text.len() {
            assert_eq!(signer.open(&[], &text[..at]), None);
            for byte in (0..=255).filter(|&byte| byte != text[at]) {
                let mut other = text.clone();
                other[at] = byte;
                assert_eq!(signer.open(&[], &other), None);
            }
        }
        assert_eq!(signer.open(&[], &[&text[..], b"=="].concat()), None);
    }
}
