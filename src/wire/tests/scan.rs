use fastrand::Rng;

use super::generate;
use super::oracle::{PATHS, agrees_with_serde};
use crate::wire::http::Chunked;
use crate::wire::{Field, Fields, Lines, OwnedMessage, Raw, ScanError, salvage_id, scan};

fn scanned(json: impl AsRef<[u8]>) -> Result<OwnedMessage, ScanError> {
    OwnedMessage::scan(json.as_ref().to_vec())
}

#[test]
fn accepts_what_serde_json_accepts_and_finds_the_same_members() {
    let (mut accepted, mut refused, mut lookalikes, mut seen) = (0, 0, 0, [0; PATHS.len()]);
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let whole = generate::message(&mut rng);
        if agrees_with_serde(&whole) {
            accepted += 1;
            let owned = scanned(&whole).unwrap();
            lookalikes += usize::from(owned.message().fields.lookalike);
            for (count, (field, _)) in seen.iter_mut().zip(PATHS) {
                *count += usize::from(owned.message().get(field).is_some());
            }
        }
        for _ in 0..4 {
            let mut damaged = whole.clone();
            generate::damage(&mut rng, &mut damaged);
            refused += usize::from(!agrees_with_serde(&damaged));
        }
    }
    // The generator must keep reaching every case.
    assert!(
        accepted > 2000 && refused > 4000 && lookalikes > 50,
        "{accepted} {refused} {lookalikes}"
    );
    assert!(seen.iter().all(|&count| count >= 10), "{seen:?}");
}

#[test]
fn every_escape_is_judged_alike_at_every_place_in_a_block() {
    let valid = r#"\\ \" \\\" \\\\ \\u \/ \b \f \n \r \t \u09aF \ud800 é"#.split(' ');
    let invalid =
        r#"\ \\" \\\ \a \N \é \u \u123 \u12g4 \u/123 \u1:23 \u12@3 \u123` \U1234"#.split(' ');
    let controls = ["\n", "\0", "\x1f", "\\\n", "\\u\x10123"];
    let cases = valid.map(|each| (each, true)).chain(invalid.chain(controls).map(|e| (e, false)));
    for (piece, expected) in cases {
        for before in 0..200 {
            // An early escape moves where the blocks begin; space after the string fills one.
            for (lead, after, pad) in [("", 0, 0), ("", 0, 70), ("", 70, 0), ("\\n", 70, 0)] {
                let (before, after) = ("z".repeat(before), "z".repeat(after));
                let json = format!("[\"{lead}{before}{piece}{after}\"{}]", "\n".repeat(pad));
                assert_eq!(scanned(&json).is_ok(), expected, "{json}");
                if expected {
                    let string = Raw(json.as_bytes()).elements().next().unwrap();
                    assert_eq!(string.0.len(), json.len() - pad - 2, "{json}");
                }
            }
        }
    }
}

#[test]
fn a_run_of_backslashes_may_span_blocks() {
    for before in 0..4 {
        for run in 0..200 {
            let json = format!("[\"\\n{}{}\"{:70}]", "z".repeat(before), "\\".repeat(run), "");
            assert_eq!(agrees_with_serde(json.as_bytes()), run % 2 == 0);
        }
    }
}

fn samples() -> impl Iterator<Item = Vec<u8>> {
    (0..120).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = generate::message(&mut rng);
        if seed % 3 == 0 {
            generate::damage(&mut rng, &mut bytes);
        }
        bytes
    })
}

#[test]
fn frames_come_out_whole_at_every_split() {
    for mut frame in samples() {
        frame.retain(|byte| !b"\r\n".contains(byte));
        let expected = (frame.clone(), agrees_with_serde(&frame));
        let stream = [&frame[..], b"\r\n", &frame, b"\n{\"unfinished"].concat();
        for split in 0..=stream.len() {
            let (mut lines, mut buf, mut got) = (Lines::default(), Vec::new(), Vec::new());
            for piece in [&stream[..split], &stream[split..]] {
                buf.extend_from_slice(piece);
                while let Some(line) = lines.next(&buf) {
                    let ok = scan(&mut buf[line.clone()], &mut Fields::default()).is_ok();
                    got.push((buf[line].to_vec(), ok));
                }
                if split % 2 == 0 {
                    lines.compact(&mut buf);
                }
            }
            assert_eq!(got, [expected.clone(), expected.clone()]);
            assert_eq!(lines.pending(&buf), b"{\"unfinished".len());
        }
    }
}

#[test]
fn lines_keep_empty_ones_and_inner_carriage_returns() {
    let (buf, mut lines) = (b"\n\r\na\rb\r\r\nc\r", Lines::default());
    let got: Vec<_> = std::iter::from_fn(|| lines.next(buf)).map(|line| &buf[line]).collect();
    assert_eq!(got, [&b""[..], b"", b"a\rb\r"]);
    assert_eq!(lines.pending(buf), 2);
}

#[test]
fn chunked_bodies_come_out_whole_at_every_split() {
    let mut rng = Rng::with_seed(0);
    for body in samples() {
        let expected = agrees_with_serde(&body);
        let mut stream = Vec::new();
        for chunk in body.chunks(rng.usize(1..200)) {
            stream.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        stream.extend(b"0\r\n\r\n");
        for split in 0..stream.len() {
            let (mut chunked, mut buf, mut len) = (Chunked::default(), stream[..split].to_vec(), 0);
            assert_eq!(chunked.decode(&mut buf, &mut len), Ok(false));
            buf.extend_from_slice(&stream[split..]);
            assert_eq!(chunked.decode(&mut buf, &mut len), Ok(true));
            assert_eq!((&buf, len), (&body, body.len()));
            assert_eq!(scanned(buf).is_ok(), expected);
        }
    }
}

#[test]
fn the_id_may_come_last_and_nested_ids_are_not_it() {
    let owned =
        scanned("{\"result\":{\"id\":1,\"a\":[{\"id\":2}]},\r\n\"\\u0069d\" : \"x\" }").unwrap();
    assert_eq!(owned.message().get(Field::Id), Some(Raw(b"\"x\"")));
    assert_eq!(owned.message().get(Field::Method), None);
    let copy = owned.message().to_owned_message();
    assert_eq!(copy.message().bytes, br#"{"result":{"id":1,"a":[{"id":2}]},  "\u0069d" : "x" }"#);
    assert_eq!(copy.message().span(Field::Id), owned.message().span(Field::Id));
}

#[test]
fn a_scan_forgets_the_one_before() {
    let mut fields = Fields::default();
    scan(&mut br#"{"id":1,"ID":2,"params":{"_meta":{"a":1}}}"#.to_owned(), &mut fields).unwrap();
    assert!(fields.lookalike && fields.meta_members == 1);
    scan(&mut br#"{"id":1}"#.to_owned(), &mut fields).unwrap();
    assert!(!fields.lookalike && fields.meta_members == 0);
}

#[test]
fn an_error_names_its_cause_and_place() {
    let long = format!("[\"{0}\\q{0}\"]", "a".repeat(100));
    let cases: &[(&[u8], &str, bool)] = &[
        (b"", "the JSON ends early at byte 0", true),
        (b"{\"a\":\"b", "the JSON ends early at byte 7", true),
        (b"Server started", "expected a JSON value at byte 0", true),
        (b"{\"a\":NaN}", "expected a JSON value at byte 5", true),
        (b"{'a':1}", "expected a key in double quotes at byte 1", true),
        (b"{\"a\":1,}", "expected a key in double quotes at byte 7", true),
        (b"{\"a\" 1}", "expected a colon at byte 5", true),
        (b"[01]", "expected a comma or the closing bracket at byte 2", true),
        (b"[1}", "expected a comma or the closing bracket at byte 2", true),
        (b"[1.]", "expected a digit at byte 3", true),
        (long.as_bytes(), "an invalid escape in a string at byte 102", true),
        (b"[\"a\nb\"]", "an unescaped control character in a string at byte 3", true),
        (b"[\"\xed\xa0\x80\"]", "invalid UTF-8 at byte 2", true),
        (b"{} {}", "more follows the end of the JSON at byte 3", true),
        (b"{}\0", "more follows the end of the JSON at byte 2", true),
        (b"12 files found", "more follows the end of the JSON at byte 3", true),
        (b" 12", "expected a JSON object at byte 1", false),
        (
            br#"{"id":1,"i\u0064":1}"#,
            "a key that routes the message is given twice at byte 8",
            false,
        ),
    ];
    for &(json, message, is_syntax) in cases {
        let error = scanned(json).unwrap_err();
        assert_eq!((error.to_string().as_str(), error.is_syntax()), (message, is_syntax));
    }
}

#[test]
fn of_two_members_that_say_whether_a_tool_failed_the_last_counts() {
    let reply = scanned(r#"{"id":1,"result":{"isError":false,"is\u0045rror":true}}"#).unwrap();
    assert_eq!(reply.message().get(Field::IsError), Some(Raw(b"true")));
}

#[test]
fn nesting_stops_at_the_limit_wherever_it_starts() {
    let starts = [("[", "]", 1), ("{\"a\":", "}", 1), ("{\"params\":{\"_meta\":{\"a\":", "}}}", 3)];
    for (open, close, outer) in starts {
        for (depth, expected) in [(1024, true), (1025, false), (100_000, false)] {
            let mut rng = Rng::with_seed(depth);
            let kinds: Vec<_> = (outer..depth).map(|_| rng.bool()).collect();
            let opens = kinds.iter().map(|&array| if array { "[0," } else { "{\"\":" });
            let closes = kinds.iter().rev().map(|&array| if array { "]" } else { "}" });
            let inner: String = opens.chain(["0"]).chain(closes).collect();
            assert_eq!(agrees_with_serde(format!("{open}{inner}{close}").as_bytes()), expected);
        }
    }
}

#[test]
fn an_id_is_salvaged_only_from_what_is_certainly_a_reply() {
    let cases: &[(&[u8], Option<u64>)] = &[
        (br#"{"jsonrpc":"2.0","id":7,"result":{"text":"cut sho"#, Some(7)),
        (br#" {"result":{"id":1,"x":NaN} , "id" : 7 }"#, Some(7)),
        (b"{\"error\":{\"message\":\"\xff\t\\q\"},\"id\":7}", Some(7)),
        (br#"{"id":7,"result":{"method":"id"},}"#, Some(7)),
        (br#"{"result":{},"id":7"#, None),
        (br#"{"result":{"id":7,"#, None),
        (br#"{"id":7,"params":{"text":"the method may follow"#, None),
        (br#"{"id":7,"result":NaN,"\u006dethod":"ping"}"#, None),
        (br#"{"id":7,"result":NaN,"id":8}"#, None),
        (br#"{"id":7,"result":1}{"id":8,"result":1}"#, None),
        (br#"{"id":"7","result":NaN}"#, Some(7)),
        (b"\xef\xbb\xbf\x1b[0m{\"id\":7.0,\"result\":", Some(7)),
        (br#"{"id":"7,8","result":NaN}"#, None),
        (br#"{"id":7.5,"result":NaN}"#, None),
        (br#"sent {"id":7,"result":{}}"#, None),
    ];
    for &(frame, expected) in cases {
        assert_eq!(salvage_id(frame), expected, "{}", frame.escape_ascii());
    }
}
