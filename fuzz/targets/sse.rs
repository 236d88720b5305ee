//! An event stream reads the same however it arrives, and a message written as an event reads
//! back as the same JSON. The first byte of the input is the size of the pieces, and the limit.
#![no_main]

mod sys;
#[allow(dead_code, unused_imports)]
#[path = "../../src/wire/mod.rs"]
mod wire;

use wire::sse::{Event, Parser, TooLarge, write_event};
use wire::{Raw, Splice, quote};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size @ 1..=255, stream @ ..] = input else { return };
    let size = usize::from(*size);
    let whole = read(stream, usize::MAX, size);
    assert_eq!(read(stream, size, size), whole);
    assert!(whole.iter().flatten().all(|event| event.data.len() <= size));

    let text = String::from_utf8_lossy(stream);
    let mut out = Vec::new();
    write_event(&mut out, "message", &Splice::new(quote(&text).as_bytes()));
    assert!(!str::from_utf8(&out).unwrap().contains(['\r', '\u{85}', '\u{2028}', '\u{2029}']));
    let events = read(&out, size, usize::MAX).unwrap();
    assert!(matches!(&events[..], [event] if Raw(&event.data).is(&text)));
});

fn read(stream: &[u8], size: usize, max_event: usize) -> Result<Vec<Event>, TooLarge> {
    let (mut parser, mut events) = (Parser::new(max_event), Vec::new());
    for piece in stream.chunks(size) {
        events.extend(parser.feed(piece)?);
    }
    Ok(events)
}
