//! Session ids: signed, and holding enough for any replica to resume the session.
//!
//! Format 1 is base64url of: the format (1 byte), the session's loop (1), the revision (1; 0 for a
//! session that cannot be resumed), the client's capabilities (1), the expiry in Unix seconds (8,
//! big-endian), a nonce (12), and the signature, which also covers the server and the caller.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::access::{Signer, random};
use crate::mcp::{Capabilities, Revision};

const FORMAT: u8 = 1;
/// How long after its `initialize` a session that is no longer in memory can be resumed.
const LIFE_SECONDS: u64 = 90 * 24 * 60 * 60;

/// Makes an id. `client` is `None` for a session that lives and dies with its child or stream.
pub fn mint(
    signer: &Signer,
    bound_to: &[&[u8]],
    loop_id: usize,
    client: Option<(Revision, Capabilities)>,
    unix: u64,
) -> String {
    let (revision, capabilities) =
        client.map_or((0, 0), |(revision, capabilities)| (revision as u8 + 1, capabilities.0));
    let expiry = (unix + LIFE_SECONDS).to_be_bytes();
    let start = [FORMAT, loop_id as u8, revision, capabilities];
    signer.sign(bound_to, &[&start[..], &expiry, &random::<12>()].concat())
}

/// What is needed to resume the session, if we signed the id for this caller and it has not expired.
pub fn open(
    signer: &Signer,
    bound_to: &[&[u8]],
    id: &[u8],
    unix: u64,
) -> Option<(Revision, Capabilities)> {
    let payload = signer.open(bound_to, id)?;
    let (&[format, _, revision, capabilities], rest) = payload.split_first_chunk()?;
    let expiry = u64::from_be_bytes(*rest.first_chunk()?);
    let revision = *Revision::ALL.get(usize::from(revision).checked_sub(1)?)?;
    (format == FORMAT && unix < expiry).then_some((revision, Capabilities(capabilities)))
}

/// The loop that holds the session. The id has not been checked: this only chooses who checks it.
pub fn loop_of(id: &[u8], loops: usize) -> usize {
    let mut start = [0; 3];
    let decoded =
        id.get(..4).is_some_and(|text| URL_SAFE_NO_PAD.decode_slice(text, &mut start).is_ok());
    if decoded { usize::from(start[1]) % loops } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT: Option<(Revision, Capabilities)> =
        Some((Revision::V2025_06_18, Capabilities::SAMPLING));

    #[test]
    fn an_id_opens_for_its_own_binding_until_it_expires() {
        let signer = Signer::new(b"secret");
        let id = mint(&signer, &[b"ada"], 5, CLIENT, 1000).into_bytes();
        assert_eq!(open(&signer, &[b"ada"], &id, 1000 + LIFE_SECONDS - 1), CLIENT);
        assert_eq!(open(&signer, &[b"ada"], &id, 1000 + LIFE_SECONDS), None);
        assert_eq!(open(&signer, &[b"bob"], &id, 1000), None);
        assert_eq!((loop_of(&id, 8), loop_of(&id, 2)), (5, 1));
    }

    #[test]
    fn a_session_tied_to_its_child_is_never_resumed() {
        let signer = Signer::new(b"secret");
        assert_eq!(open(&signer, &[], mint(&signer, &[], 0, None, 0).as_bytes(), 0), None);
    }
}
