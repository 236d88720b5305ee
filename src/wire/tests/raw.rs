use std::borrow::Cow;

use crate::wire::{Raw, quote};

fn raw(json: &str) -> Raw<'_> {
    Raw(json.as_bytes())
}

#[test]
fn get_reads_escaped_keys_and_takes_the_last() {
    let object = raw(r#"{ "a" : 1 , "b":{"a":"}"}, "\u0061":[ 1e999 ], "\\n":2 }"#);
    assert_eq!(object.get("a"), Some(raw("[ 1e999 ]")));
    assert_eq!(object.get("\\n"), Some(raw("2")));
    assert_eq!(object.get("\\u0061"), None);
    assert_eq!(raw(r#"["a",1]"#).get("a"), None);
    assert_eq!(object.elements().count(), 0);
}

#[test]
fn text_is_decoded_and_borrowed_when_it_can_be() {
    assert!(matches!(raw(r#""é""#).text(), Some(Cow::Borrowed("é"))));
    let cases = [
        (r#""\"\\\/\b\f\n\r\t""#, "\"\\/\u{8}\u{c}\n\r\t"),
        (r#""\u00e9\ud83d\uDE00""#, "é😀"),
        (r#""\ud83d\u0041\ude00\ud83d""#, "\u{fffd}A\u{fffd}\u{fffd}"),
        (r#""\ud83d\ud83d\ude00""#, "\u{fffd}😀"),
    ];
    for (json, text) in cases {
        assert_eq!(raw(json).text().unwrap(), text);
        assert_eq!(raw(json).unquoted().unwrap(), text.as_bytes());
        assert!(raw(json).is(text) && raw(&quote(text)).is(text));
    }
    assert_eq!(raw("12").text(), None);
    assert_eq!(raw("\"").text(), None);
}

#[test]
fn only_plain_integers_in_range_are_integers() {
    let cases = [
        ("0", Some(0), Some(0)),
        ("-32601", None, Some(-32601)),
        ("-9223372036854775808", None, Some(i64::MIN)),
        ("-9223372036854775809", None, None),
        ("18446744073709551615", Some(u64::MAX), None),
        ("18446744073709551616", None, None),
        ("1.0", None, None),
        ("1e2", None, None),
        ("\"1\"", None, None),
        ("", None, None),
    ];
    for (json, unsigned, signed) in cases {
        assert_eq!((raw(json).as_u64(), raw(json).as_i64()), (unsigned, signed), "{json}");
    }
}

#[test]
fn each_predicate_picks_out_its_own_values() {
    let values = ["true", "false", "null", "{ }", "{\"\":0}", "[]", "[[]]", "\"\"", "-1", "0"];
    let picked = |test: fn(Raw<'static>) -> bool| -> Vec<_> {
        values.into_iter().filter(|json| test(raw(json))).collect()
    };
    assert_eq!(picked(Raw::is_true), ["true"]);
    assert_eq!(picked(Raw::is_null), ["null"]);
    assert_eq!(picked(Raw::is_object), ["{ }", "{\"\":0}"]);
    assert_eq!(picked(Raw::is_array), ["[]", "[[]]"]);
    assert_eq!(picked(Raw::is_string), ["\"\""]);
    assert_eq!(picked(Raw::is_number), ["-1", "0"]);
    assert_eq!(picked(Raw::is_empty), ["{ }", "[]"]);
}

#[test]
fn an_edit_leaves_the_other_members_as_they_were() {
    let changes: &[(&str, Option<&[u8]>)] = &[("set", Some(b"1")), ("cut", None)];
    let cases = [
        ("{ }", r#"{"set":1}"#),
        (r#"{"cut":0}"#, r#"{"set":1}"#),
        (r#"{"set":{},"z":0}"#, r#"{"set":1,"z":0}"#),
        (r#"{"cut":0, "\u00e9":[ 1e999, "\ud800" ]}"#, r#"{"\u00e9":[ 1e999, "\ud800" ],"set":1}"#),
        (r#"{"s\u0065t":2,"cut":0,"set":3,"c\u0075t":0}"#, r#"{"s\u0065t":1}"#),
        (r#"{"a":{"cut":0},"a":2}"#, r#"{"a":{"cut":0},"a":2,"set":1}"#),
    ];
    for (before, after) in cases {
        assert_eq!(Raw(&raw(before).edit(changes)), raw(after));
    }
    assert_eq!(raw("{}").edit(&[("a\"\n", Some(b"0"))]), br#"{"a\"\n":0}"#);
}
