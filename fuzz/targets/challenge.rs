//! Any `WWW-Authenticate` can be read. What is found in it reads the same when it is written again,
//! and a quoted value can neither begin a challenge nor add a parameter.
#![no_main]

#[path = "../../src/wire/http/challenge.rs"]
mod challenge;

use challenge::bearer_challenge;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    for found in [&*text, &format!("Bearer {text}")].into_iter().filter_map(bearer_challenge) {
        let written = found.iter().map(|(name, value)| format!(", {name}={}", quote(value)));
        assert_eq!(bearer_challenge(&format!("Bearer{}", String::from_iter(written))), Some(found));
    }
    let quoted = quote(&text);
    assert_eq!(bearer_challenge(&format!("Basic realm={quoted}")), None);
    let among = format!("Basic realm={quoted}, Bearer scope={quoted}, DPoP algs={quoted}");
    assert_eq!(bearer_challenge(&among), Some(vec![("scope".to_owned(), text.into_owned())]));
});

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
