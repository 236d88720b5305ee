//! What is made of a line that the scan refuses.

use super::oracle::is_read_leniently;
use crate::wire::mend::Repair;
use crate::wire::{Field, find_embedded, mend};

#[test]
fn what_an_sdk_reads_is_mended() {
    use Repair::*;
    let cases: &[(&[u8], &str, &[Repair])] = &[
        (b"{\"result\":\"caf\xe9 \xf0\x9f\"}", "{\"result\":\"caf\u{fffd} \u{fffd}\"}", &[Utf8]),
        (br#"[NaN,"NaN\"",-Infinity, Infinity]"#, r#"[null,"NaN\"",null, null]"#, &[NotFinite]),
        (br#"{"id":7,"result":1,"id":7,"result":2}"#, r#"{"id":7,"result":2}"#, &[Duplicate]),
        (
            br#"{"params":{"a":1,"a":2,"_meta":{"progressToken":1,"progressToken":NaN}}}"#,
            r#"{"params":{"a":1,"a":2,"_meta":{"progressToken":null}}}"#,
            &[NotFinite, Duplicate],
        ),
        (br#"{"result":{},"error":null}"#, r#"{"result":{}}"#, &[ResultAndError]),
        (br#"{"result":{},"error":{"code":1}}"#, r#"{"error":{"code":1}}"#, &[ResultAndError]),
    ];
    for &(input, expected, repairs) in cases {
        let (mended, made) = mend(input).unwrap();
        assert_eq!((str::from_utf8(mended.message().bytes), &made[..]), (Ok(expected), repairs));
        is_read_leniently(input);
    }
}

#[test]
fn what_no_sdk_reads_or_could_misroute_is_not_mended() {
    let lines: &[&[u8]] = &[
        br#"{"id":7,"result":{},"id":8}"#,
        br#"{"id":7,"id":7,"result":{}"#,
        br#"{"id":7,"id":7,"result":{}}{"id":8}"#,
        b"[\"a\tb\"]",
        b"[-NaN]",
        b"[nan]",
        b"[1\xe9]",
        b"NaN",
    ];
    for line in lines {
        assert!(mend(line).is_err(), "{}", line.escape_ascii());
    }
}

#[test]
fn only_a_tools_result_may_nest_past_the_limit() {
    let deep = format!("{}\"]\"{}", r#"[{"a":"#.repeat(5000), "}]".repeat(5000));
    let reply = |key| format!(r#"{{"result":{{"{key}":[],"a":{deep},"b":{deep}}},"id":7}}"#);
    let (mended, _) = mend(reply("content").as_bytes()).unwrap();
    assert!(mended.message().bytes == reply("content").as_bytes());
    assert_eq!(mended.message().get(Field::Id).unwrap().0, b"7");
    assert!(mend(reply("tools").as_bytes()).is_err());
    assert!(mend(reply("content").replacen("\"]\"", "?", 1).as_bytes()).is_err());
}

#[test]
fn a_frame_is_found_at_either_end_of_a_row_and_never_inside_anything() {
    const FRAME: &str = r#"{"jsonrpc":"2.0","id":7,"result":{"a":"}\"{"}}"#;
    let cases: &[(&str, &[Option<&str>])] = &[
        ("\u{feff}@", &[None]),
        ("\0\0\x1b[2K\x1b]0;title\x07@\x1b[0m\0", &[None]),
        ("@@ @", &[None; 3]),
        (" 50% [==>  ]\r@\r100%", &[None]),
        ("{1/3} ready> @", &[Some("{1/3} ready> ")]),
        ("@done", &[Some("done")]),
        (r#"{"level":30}@"#, &[Some(r#"{"level":30}"#)]),
        ("sent @@\r@", &[Some("sent "), Some("sent "), None]),
        ("sent @ in 3 ms", &[]),
        ("got '@'", &[]),
        ("@ became @", &[]),
        (r#"got {"arguments":@}"#, &[]),
        ("got {\"cut\":\r@", &[]),
        (r#"got ["a",@]"#, &[]),
        (r#"got "{\"jsonrpc\":\"2.0\",\"id\":7,\"result\":{}}""#, &[]),
    ];
    for &(line, texts) in cases {
        let line = line.replace('@', FRAME);
        let found = find_embedded(line.as_bytes());
        let expected = texts.iter().map(|text| (FRAME.as_bytes(), text.map(str::as_bytes)));
        assert!(found.iter().map(|it| (it.frame, it.text)).eq(expected), "{line:?}: {found:?}");
        is_read_leniently(line.as_bytes());
    }
    let batch = format!("[{FRAME},{FRAME}]");
    assert_eq!(find_embedded(format!("\u{feff}{batch}").as_bytes())[0].frame, batch.as_bytes());
    assert_eq!(find_embedded(FRAME.repeat(2000).as_bytes()).len(), 1024);
}
