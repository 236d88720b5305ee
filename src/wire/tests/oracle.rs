//! What must hold for any bytes at all, judged by serde_json. The fuzzer shares this file.

use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::wire::{
    Field, Fields, Message, Outline, OwnedMessage, Raw, find_embedded, mend, salvage_id, scan,
};

/// Written apart from the scanner's tables, so that a slip in either shows.
pub const PATHS: [(Field, &[&str]); 28] = [
    (Field::Jsonrpc, &["jsonrpc"]),
    (Field::Id, &["id"]),
    (Field::Method, &["method"]),
    (Field::Params, &["params"]),
    (Field::Result, &["result"]),
    (Field::Error, &["error"]),
    (Field::Name, &["params", "name"]),
    (Field::Uri, &["params", "uri"]),
    (Field::Arguments, &["params", "arguments"]),
    (Field::Meta, &["params", "_meta"]),
    (Field::Token, &["params", "progressToken"]),
    (Field::RequestId, &["params", "requestId"]),
    (Field::RequestState, &["params", "requestState"]),
    (Field::InputResponses, &["params", "inputResponses"]),
    (Field::Task, &["params", "task"]),
    (Field::TaskId, &["params", "taskId"]),
    (Field::ProgressToken, &["params", "_meta", "progressToken"]),
    (Field::ProtocolVersion, &["params", "_meta", "io.modelcontextprotocol/protocolVersion"]),
    (Field::ClientCapabilities, &["params", "_meta", "io.modelcontextprotocol/clientCapabilities"]),
    (Field::ClientInfo, &["params", "_meta", "io.modelcontextprotocol/clientInfo"]),
    (Field::LogLevel, &["params", "_meta", "io.modelcontextprotocol/logLevel"]),
    (Field::SubscriptionId, &["params", "_meta", "io.modelcontextprotocol/subscriptionId"]),
    (Field::ResultType, &["result", "resultType"]),
    (Field::ResultMeta, &["result", "_meta"]),
    (Field::TtlMs, &["result", "ttlMs"]),
    (Field::CacheScope, &["result", "cacheScope"]),
    (Field::IsError, &["result", "isError"]),
    (Field::Code, &["error", "code"]),
];

/// Checks the scan, and `Raw`, against serde_json. Returns whether the scan accepted `input`.
pub fn agrees_with_serde(input: &[u8]) -> bool {
    let (mut bytes, mut fields) = (input.to_vec(), Fields::default());
    let outcome = scan(&mut bytes, &mut fields);
    let shown = input.escape_ascii();
    let (salvaged, outline) = (salvage_id(input), outline(input));
    let valid =
        str::from_utf8(input).ok().filter(|t| serde_json::from_str::<IgnoredAny>(t).is_ok());
    let Some(text) = valid.map(str::trim) else {
        assert!(outcome.is_err(), "accepted {shown}");
        exercise(Raw(input));
        return false;
    };
    let found = PATHS.map(|(_, path)| find(text, path));
    let acceptable = text.starts_with(['{', '['])
        && PATHS
            .iter()
            .zip(&found)
            .all(|((field, _), all)| all.len() <= 1 || *field == Field::IsError)
        && depth(text) <= 1024;
    if let Err(error) = outcome {
        assert!(!acceptable && !error.is_syntax(), "{error}: {shown}");
        return false;
    }
    assert!(acceptable, "accepted {shown}");

    // A valid message has line breaks only between tokens.
    let blanked = input.iter().map(|&byte| if b"\r\n".contains(&byte) { b' ' } else { byte });
    assert!(blanked.eq(bytes.iter().copied()), "{shown}");
    let message = Message { bytes: input, fields: &fields };
    for ((field, _), values) in PATHS.iter().zip(&found) {
        // The same place, and not only the same text.
        let expected = values.last().map(|value| value.as_bytes().as_ptr_range());
        let got = message.get(*field).map(|raw| raw.0.as_ptr_range());
        assert_eq!(got, expected, "{field:?} of {shown}");
    }
    assert_eq!(fields.batch, text.starts_with('['), "{shown}");
    let meta = find(text, &["params", "_meta"]);
    assert_eq!(fields.meta_members as usize, meta.first().map_or(0, |meta| members(meta).len()));
    assert_eq!(fields.lookalike, has_lookalike(text), "{shown}");

    let has = |field| message.get(field).is_some();
    let is_reply = (has(Field::Result) || has(Field::Error)) && !has(Field::Method);
    let id = find(text, &["id"]).first().and_then(|id| Raw(id.as_bytes()).as_whole_number());
    assert_eq!(salvaged, id.filter(|_| is_reply), "{shown}");
    // An outline empties an id that is an object or an array, and gives up a very long one.
    let is_kept = |id: &Raw| !id.is_object() && !id.is_array() && id.0.len() < 1024;
    if let Some(id) = message.get(Field::Id).filter(is_kept) {
        assert_eq!(
            outline.as_ref().and_then(|it| it.message().get(Field::Id)),
            Some(id),
            "{shown}"
        );
    }
    raw_agrees(text, 8);
    true
}

/// Checks what is mended or found in `input`.
pub fn is_read_leniently(input: &[u8]) {
    let shown = input.escape_ascii();
    let strict = OwnedMessage::scan(input.trim_ascii().to_vec());
    match mend(input) {
        Ok((mended, repairs)) => {
            let text = str::from_utf8(mended.message().bytes).unwrap();
            assert!(serde_json::from_str::<IgnoredAny>(text).is_ok(), "{shown}");
            assert!(!text.contains(['\r', '\n']), "{shown}");
            for (field, path) in PATHS {
                let found = mended.message().get(field).map(|value| value.0);
                let all = find(text, path);
                assert!(all.len() <= 1 || field == Field::IsError, "{shown}");
                assert_eq!(all.last().map(|it| it.as_bytes()), found, "{shown}");
            }
            if let Ok(strict) = strict.as_ref().map(OwnedMessage::message) {
                let is_same = repairs.is_empty() && strict.bytes == text.as_bytes();
                let has_both = strict.get(Field::Result).and(strict.get(Field::Error)).is_some();
                assert!(is_same != has_both, "{shown}");
            }
        }
        Err(_) => assert!(strict.is_err(), "{shown}"),
    }
    // No part of a valid object is a frame, and neither is one of a log's copy of it.
    let logged = [b"got ", input].concat();
    let (alone, copied) = (find_embedded(input), find_embedded(&logged));
    if strict.is_ok_and(|it| !it.message().fields.batch) {
        let mut frames = alone.iter().chain(&copied).map(|it| it.frame);
        assert!(frames.all(|frame| frame == input.trim_ascii()), "{shown}");
    }
}

/// The outline of `input`, which must be the same whole and in pieces.
fn outline(input: &[u8]) -> Option<OwnedMessage> {
    let [whole, split] = [input.len().max(1), 1 + input.len() % 7].map(|size| {
        let mut outline = Outline::default();
        input.chunks(size).for_each(|piece| outline.feed(piece));
        outline.message()
    });
    let bytes =
        |outline: &Option<OwnedMessage>| outline.as_ref().map(|it| it.message().bytes.to_vec());
    assert_eq!(bytes(&whole), bytes(&split), "{}", input.escape_ascii());
    whole
}

fn has_lookalike(text: &str) -> bool {
    let guarded = |path: &[&str]| {
        matches!(path, [_] | ["params", "name" | "_meta"] | ["params", .., "progressToken"])
    };
    let fold = |key: &str| key.replace('ſ', "s").replace('\u{212a}', "k").to_ascii_lowercase();
    PATHS.iter().filter(|(_, path)| guarded(path)).any(|(_, path)| {
        let (name, parent) = path.split_last().unwrap();
        let mut keys = find(text, parent).into_iter().flat_map(members).map(|(key, _)| key.0);
        keys.any(|key| key != *name && fold(&key) == fold(name))
    })
}

fn raw_agrees(text: &str, levels: usize) {
    let raw = Raw(text.as_bytes());
    let members = members(text);
    let elements = serde_json::from_str::<Vec<&RawValue>>(text).unwrap_or_default();
    let got = raw.members().map(|(key, value)| (key.text().unwrap().into_owned(), value.0));
    assert!(got.eq(members.iter().map(|(key, value)| (key.0.clone(), value.as_bytes()))), "{text}");
    assert!(raw.elements().eq(elements.iter().map(|each| Raw(each.get().as_bytes()))), "{text}");
    for (key, _) in members.iter().take(4) {
        let last = members.iter().rfind(|(other, _)| other.0 == key.0);
        assert_eq!(raw.get(&key.0), last.map(|(_, value)| Raw(value.as_bytes())), "{text}");
    }
    let string = text.starts_with('"').then(|| serde_json::from_str::<Text>(text).unwrap().0);
    assert_eq!(raw.text().as_deref(), string.as_deref(), "{text}");
    assert!(string.is_none_or(|string| raw.is(&string) && !raw.is(&format!("{string}x"))));
    assert_eq!(raw.as_u64(), text.parse().ok());
    assert_eq!(raw.as_i64(), text.parse().ok());
    if levels > 0 {
        let inner = members.iter().map(|(_, value)| *value).chain(elements.iter().map(|e| e.get()));
        inner.for_each(|value| raw_agrees(value, levels - 1));
    }
}

/// `Raw` promises only not to panic on these.
fn exercise(raw: Raw) {
    let inner = raw.members().flat_map(|(key, value)| [key, value]).chain(raw.elements());
    for raw in inner.chain([raw]) {
        let read = (raw.get("id"), raw.text(), raw.is("é"), raw.as_i64(), raw.is_empty());
        std::hint::black_box((read, raw.edit(&[("id", None)])));
    }
}

/// Every value at `path`.
fn find<'a>(text: &'a str, path: &[&str]) -> Vec<&'a str> {
    let Some((name, rest)) = path.split_first() else { return vec![text] };
    let named = members(text).into_iter().filter(|(key, _)| key.0 == *name);
    named.flat_map(|(_, value)| find(value, rest)).collect()
}

fn depth(text: &str) -> usize {
    let (mut depth, mut deepest, mut quoted, mut escaped) = (0, 0, false, false);
    for byte in text.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b'{' | b'[' if !quoted => depth += 1,
            b'}' | b']' if !quoted => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// An object's members, duplicates included; none for any other type.
fn members(text: &str) -> Vec<(Text, &str)> {
    struct Members;
    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(Text, &'de str)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut members = Vec::new();
            while let Some((key, value)) = map.next_entry::<Text, &RawValue>()? {
                members.push((key, value.get()));
            }
            Ok(members)
        }
    }
    if !text.starts_with('{') {
        return Vec::new();
    }
    serde_json::Deserializer::from_str(text).deserialize_map(Members).unwrap()
}

/// A string that may have had lone surrogates, which serde_json yields only as WTF-8 bytes.
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
        deserializer.deserialize_bytes(Text(String::new()))
    }
}

impl Visitor<'_> for Text {
    type Value = Text;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(mut self, bytes: &[u8]) -> Result<Text, E> {
        for chunk in bytes.utf8_chunks() {
            self.0.push_str(chunk.valid());
            if chunk.invalid().starts_with(&[0xed]) {
                self.0.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(self)
    }
}
