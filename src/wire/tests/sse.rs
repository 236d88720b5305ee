use std::time::Duration;

use crate::wire::sse::{Event, Parser, TooLarge, write_event};
use crate::wire::{Span, Splice};

fn written(event: &str, data: &Splice) -> String {
    let mut out = Vec::new();
    write_event(&mut out, event, data);
    String::from_utf8(out).unwrap()
}

/// The events of `stream`, which must be the same however it is split.
fn read(stream: &str, max_event: usize) -> Result<Vec<Event>, TooLarge> {
    let feed = |pieces: &mut dyn Iterator<Item = &[u8]>| {
        let mut parser = Parser::new(max_event);
        pieces.map(|piece| parser.feed(piece)).collect::<Result<Vec<_>, _>>().map(|e| e.concat())
    };
    let whole = feed(&mut stream.as_bytes().chunks(1));
    for split in 0..stream.len().min(100) {
        let (first, second) = stream.as_bytes().split_at(split);
        assert_eq!(feed(&mut [first, b"", second].into_iter()), whole, "{stream:?} at {split}");
    }
    whole
}

#[test]
fn an_event_is_its_name_and_one_line_of_data() {
    let mut data = Splice::new(br#"{"id":1}"#);
    data.replace(Span { start: 6, end: 7 }, "\"\u{2028}\"".as_bytes());
    assert_eq!(written("message", &data), "event: message\ndata: {\"id\":\"\\u2028\"}\n\n");
    assert_eq!(written("", &Splice::new(b"{}")), "data: {}\n\n");
}

#[test]
fn line_separators_are_escaped_and_their_neighbours_are_not() {
    let text = "\u{2028}\u{2029}\u{85}\u{2027}\u{202a}\u{2068}\u{84}\u{a8}\u{145}“\u{85}";
    let escaped = "\\u2028\\u2029\\u0085\u{2027}\u{202a}\u{2068}\u{84}\u{a8}\u{145}“\\u0085";
    for before in 0..140 {
        for after in [0, 1, 80] {
            let (before, after) = ("a".repeat(before), "a".repeat(after));
            let got = written("", &Splice::new(format!("“{before}{text}{after}").as_bytes()));
            assert_eq!(got, format!("data: “{before}{escaped}{after}\n\n"));
        }
    }
}

#[test]
fn a_stream_reads_as_the_standard_says() {
    let cases: &[(&str, &[(&str, &str)])] = &[
        ("data: a\n\n", &[("message", "a")]),
        ("\u{feff}data:a\r\n\r\n\u{feff}data:b\n\n", &[("message", "a")]),
        ("data:  a\rdata\r\ndata: b:c\n\r", &[("message", " a\n\nb:c")]),
        ("event: e\ndata: a\n\ndata: b\n\n", &[("e", "a"), ("message", "b")]),
        (": keep-alive\n\nevent: e\n\nData: x\nother\ndata: a\n\n", &[("message", "a")]),
        ("id: 1\n\nid: 2\ndata:\n\ndata\ndata\n\n", &[("message", ""), ("message", "\n")]),
        ("data: unfinished\n", &[]),
    ];
    for &(stream, expected) in cases {
        let event = |&(name, data): &(&str, &str)| Event { name: name.into(), data: data.into() };
        assert_eq!(read(stream, 100), Ok(expected.iter().map(event).collect()), "{stream:?}");
    }
}

#[test]
fn any_finished_block_sets_the_last_event_id() {
    for (stream, expected) in [
        ("id: 1\n\n", Some("1")),
        ("id: 1\nid: 2\ndata: a\n\ndata: b\n\n", Some("2")),
        ("id: 1\n\nid: 2\ndata: unfinished\n", Some("1")),
        ("id: 1\n\nid: 2\0\n\n", Some("1")),
        ("id: 1\n\nid\n\n", Some("")),
        (&format!("id: 1\n\nid: {}\n\n", "x".repeat(4097)), Some("")),
        ("data: a\n\n", None),
    ] {
        let mut parser = Parser::new(100);
        parser.feed(stream.as_bytes()).unwrap();
        assert_eq!((parser.take_id().as_deref(), parser.take_id()), (expected, None), "{stream:?}");
    }
}

#[test]
fn retry_takes_digits_only() {
    let mut parser = Parser::new(100);
    assert_eq!(parser.retry(), None);
    parser.feed(b"retry: 0250\nretry: 1s\nretry: -1\nretry:\n").unwrap();
    assert_eq!(parser.retry(), Some(Duration::from_millis(250)));
}

#[test]
fn the_limit_is_on_one_event_and_not_on_the_stream() {
    assert_eq!(read(&"data: 12\ndata: 45\n\n".repeat(1000), 5).unwrap().len(), 1000);
    assert_eq!(read(&": keep-alive\n".repeat(1000), 5), Ok(vec![]));
    assert_eq!(read("data: 123456\n", 5), Err(TooLarge));
    assert_eq!(read(&"data\n".repeat(7), 5), Err(TooLarge));
    assert_eq!(read(&"x".repeat(10_000), 5), Err(TooLarge));
}
