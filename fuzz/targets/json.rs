//! The scan, `Raw`, outlines, mending and the search for frames and ids, against serde_json.
#![no_main]

#[path = "../../src/wire/tests/oracle.rs"]
mod oracle;
mod sys;
#[allow(dead_code, unused_imports)]
#[path = "../../src/wire/mod.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    oracle::agrees_with_serde(input);
    oracle::is_read_leniently(input);
    // Few inputs are JSON by chance, so each is also tried where less has to be right.
    let places: [(&[u8], &[u8]); 3] =
        [(b"[\"", b"\"]"), (b"{\"params\":{\"", b"\":0}}"), (b"{\"params\":{\"_meta\":{", b"}}}")];
    for (before, after) in places {
        let placed = [before, input, after].concat();
        oracle::agrees_with_serde(&placed);
        oracle::is_read_leniently(&placed);
    }
});
