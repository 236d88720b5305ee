//! The scan, `Raw`, outlines and the salvage of ids, against serde_json.
#![no_main]

#[path = "../../src/wire/tests/oracle.rs"]
mod oracle;
#[allow(dead_code, unused_imports)]
#[path = "../../src/wire/mod.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    oracle::agrees_with_serde(input);
    // Few inputs are JSON by chance, so each is also tried where less has to be right.
    let places: [(&[u8], &[u8]); 3] =
        [(b"[\"", b"\"]"), (b"{\"params\":{\"", b"\":0}}"), (b"{\"params\":{\"_meta\":{", b"}}}")];
    for (before, after) in places {
        oracle::agrees_with_serde(&[before, input, after].concat());
    }
});
