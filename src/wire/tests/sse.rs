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
    type Expected = (&'static str, &'static str, Option<&'static str>);
    let cases: &[(&str, &[Expected])] = &[
        ("data: a\n\n", &[("message", "a", None)]),
        ("\u{feff}data:a\r\n\r\n\u{feff}data:b\n\n", &[("message", "a", None)]),
        ("data:  a\rdata\r\ndata: b:c\n\r", &[("message", " a\n\nb:c", None)]),
        ("event: e\ndata: a\n\ndata: b\n\n", &[("e", "a", None), ("message", "b", None)]),
        (": keep-alive\n\nevent: e\n\nData: x\nother\ndata: a\n\n", &[("message", "a", None)]),
        ("id: 1\ndata:\n\ndata: a\n\n", &[("message", "", Some("1")), ("message", "a", Some("1"))]),
        (
            "id: 1\n\nid: \0\ndata\n\nid\ndata\n\n",
            &[("message", "", Some("1")), ("message", "", None)],
        ),
        ("data: unfinished\n", &[]),
    ];
    for &(stream, expected) in cases {
        let expected = expected.iter().map(|&(name, data, id)| Event {
            name: name.into(),
            data: data.into(),
            id: id.map(String::from),
        });
        assert_eq!(read(stream, 100), Ok(expected.collect()), "{stream:?}");
    }
}

#[test]
fn retry_takes_digits_only() {
    let mut parser = Parser::new(100);
    assert_eq!(parser.retry(), None);
    parser.feed(b"retry: 250\nretry: 1s\nretry: -1\nretry:\n").unwrap();
    assert_eq!(parser.retry(), Some(Duration::from_millis(250)));
}

#[test]
fn the_limit_is_on_one_event_and_not_on_the_stream() {
    assert_eq!(read(&"data: 12\ndata: 45\n\n".repeat(1000), 5).unwrap().len(), 1000);
    assert_eq!(read(&": keep-alive\n".repeat(1000), 5), Ok(vec![]));
    assert_eq!(read("data: 123456\n", 5), Err(TooLarge));
    assert_eq!(read(&"data\n".repeat(7), 5), Err(TooLarge));
    assert_eq!(read(&"x".repeat(10_000), 5), Err(TooLarge));
    assert_eq!(read(&format!("id: {}\n", "x".repeat(4097)), 1 << 20), Err(TooLarge));
}
