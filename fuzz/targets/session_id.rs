//! A session id opens only as it was minted, and no text or signed payload makes its reader panic.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/access/signer.rs"]
mod access;
#[allow(dead_code, unused_imports)]
#[path = "../../src/mcp/mod.rs"]
mod mcp;
#[path = "../../src/route/session_id.rs"]
mod session_id;
mod sys;
#[allow(dead_code, unused_imports)]
#[path = "../../src/wire/mod.rs"]
mod wire;

use access::Signer;
use mcp::{Capabilities, Revision};
use session_id::{loop_of, mint, open};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[loop_id, revision, capabilities, place, ref text @ ..] = input else { return };
    // libFuzzer learns the ids that are compared below, and would replay one under a fixed secret.
    let (signer, now) = (Signer::new(input), 1_000_000);
    let bound_to: &[&[u8]] = &[b"server", b"caller"];

    assert_eq!(open(&signer, bound_to, text, now), None);
    assert!(loop_of(text, 3) < 3);

    // What another release, holding the same secret, might have signed.
    let signed = signer.sign(bound_to, text);
    assert_eq!(signer.open(bound_to, signed.as_bytes()).as_deref(), Some(text));
    assert!(open(&signer, bound_to, signed.as_bytes(), now).is_none() || text[0] == 1);

    let client =
        Revision::ALL.get(usize::from(revision)).map(|&each| (each, Capabilities(capabilities)));
    let id = mint(&signer, bound_to, loop_id.into(), client, now).into_bytes();
    assert_eq!(open(&signer, bound_to, &id, now), client);
    assert_eq!(loop_of(&id, 256), usize::from(loop_id));

    for both in [text, b"servercaller"] {
        let (server, caller) = both.split_at(usize::from(place).min(both.len()));
        assert_eq!(signer.open(&[server, caller], &id).is_some(), [server, caller] == bound_to);
    }

    let at = usize::from(place) % (id.len() + 1);
    let overwritten = [&id[..at], text, id.get(at + text.len()..).unwrap_or_default()].concat();
    for altered in [overwritten, [&id[..at], text, &id[at..]].concat(), id[..at].to_vec()] {
        assert_eq!(signer.open(bound_to, &altered).is_some(), altered == id);
    }
});
