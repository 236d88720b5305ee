//! What the schema and the official clients require of a listed tool, prompt, resource or template.
//! They refuse a whole list for one item, so on a list that servers share each item is repaired.
//! So is a handshake, which standpipe repeats in its own words.

use std::borrow::Cow;

use serde_json::Value;
use smallvec::SmallVec;

use super::rewrite::{self, ObjectEdit};
use super::surrogates::without_lone_surrogates;
use super::{mirror_rules, schema};
use crate::wire::Raw;
use {Failing::*, Shape::*};

/// The Rust SDK's parser stops at 128 levels and Python's at 200, counted from the message's top.
const MAX_DEPTH: usize = 120;

/// An object's member: its key, what it must be, and what is done if it is not that.
pub struct Member(&'static str, Shape, Failing);

enum Shape {
    Text,
    Flag,
    Integer,
    /// A number from 0 to 1.
    Fraction,
    /// An RFC 3339 time.
    Time,
    OneOf(&'static [&'static str]),
    ListOf(&'static Shape),
    /// Members that the table does not name may be anything.
    Object(&'static [Member]),
    /// An object, for which `true` may stand.
    Capability(&'static [Member]),
    /// The `properties` of a tool's input.
    Properties,
    InputSchema,
    OutputSchema,
}

enum Failing {
    /// The member is optional.
    Cut,
    /// The object is nothing without it.
    Fatal,
    /// It is required, and this takes its place.
    Use(&'static str),
    /// It is required, and this other member's value takes its place.
    Borrow(&'static str),
}

const NAME: Member = Member("name", Text, Fatal);
const TITLE: Member = Member("title", Text, Cut);
const DESCRIPTION: Member = Member("description", Text, Cut);
const MIME_TYPE: Member = Member("mimeType", Text, Cut);
const META: Member = Member("_meta", Object(&[]), Cut);
const ICONS: Member = Member("icons", ListOf(&Object(ICON)), Cut);
const ANNOTATIONS: Member = Member("annotations", Object(AUDIENCE), Cut);

const ICON: &[Member] = &[
    Member("src", Text, Fatal),
    MIME_TYPE,
    Member("sizes", ListOf(&Text), Cut),
    Member("theme", OneOf(&["dark", "light"]), Cut),
];
const AUDIENCE: &[Member] = &[
    Member("audience", ListOf(&OneOf(&["assistant", "user"])), Cut),
    Member("priority", Fraction, Cut),
    Member("lastModified", Time, Cut),
];
const HINTS: &[Member] = &[
    TITLE,
    Member("readOnlyHint", Flag, Cut),
    Member("destructiveHint", Flag, Cut),
    Member("idempotentHint", Flag, Cut),
    Member("openWorldHint", Flag, Cut),
];
const EXECUTION: &[Member] =
    &[Member("taskSupport", OneOf(&["forbidden", "optional", "required"]), Cut)];
const INPUT: &[Member] = &[
    Member("type", OneOf(&["object"]), Use(r#""object""#)),
    Member("properties", Properties, Cut),
    Member("required", ListOf(&Text), Cut),
    Member("$schema", Text, Cut),
];
const ARGUMENT: &[Member] = &[NAME, TITLE, DESCRIPTION, Member("required", Flag, Cut)];
const LIST: &[Member] = &[Member("listChanged", Flag, Cut), Member("subscribe", Flag, Cut)];
const CAPABILITIES: &[Member] = &[
    Member("tools", Capability(LIST), Cut),
    Member("prompts", Capability(LIST), Cut),
    Member("resources", Capability(LIST), Cut),
    Member("completions", Capability(&[]), Cut),
    Member("logging", Capability(&[]), Cut),
    Member("tasks", Object(&[]), Cut),
    Member("experimental", Object(&[]), Cut),
    Member("extensions", Object(&[]), Cut),
];

pub const HANDSHAKE: &[Member] = &[
    Member("capabilities", Object(CAPABILITIES), Cut),
    Member(
        "serverInfo",
        Object(&[TITLE, DESCRIPTION, ICONS, Member("websiteUrl", Text, Cut)]),
        Cut,
    ),
    Member("instructions", Text, Cut),
    META,
];
pub const TOOL: &[Member] = &[
    NAME,
    TITLE,
    DESCRIPTION,
    ICONS,
    META,
    Member("inputSchema", InputSchema, Use(r#"{"type":"object"}"#)),
    Member("outputSchema", OutputSchema, Cut),
    Member("annotations", Object(HINTS), Cut),
    Member("execution", Object(EXECUTION), Cut),
];
pub const PROMPT: &[Member] =
    &[NAME, TITLE, DESCRIPTION, ICONS, META, Member("arguments", ListOf(&Object(ARGUMENT)), Cut)];
pub const RESOURCE: &[Member] = &[
    Member("uri", Text, Fatal),
    Member("name", Text, Borrow("uri")),
    TITLE,
    DESCRIPTION,
    ICONS,
    META,
    MIME_TYPE,
    ANNOTATIONS,
    Member("size", Integer, Cut),
];
pub const TEMPLATE: &[Member] = &[
    Member("uriTemplate", Text, Fatal),
    Member("name", Text, Borrow("uriTemplate")),
    TITLE,
    DESCRIPTION,
    ICONS,
    META,
    MIME_TYPE,
    ANNOTATIONS,
];

/// What was wrong with an item. It names the table's keys, and nothing that the server wrote.
pub type Flaws = Vec<String>;

/// `Ok(None)` for a good value, `Ok(Some)` for a repaired one, and `Err` for one past repair.
type Checked = Result<Option<Vec<u8>>, Unusable>;

struct Unusable;

/// The item as clients accept it, borrowed if it was good, or `None` if it must be dropped.
pub fn repair<'a>(item: Raw<'a>, table: &[Member], flaws: &mut Flaws) -> Option<Cow<'a, [u8]>> {
    if depth(item) > MAX_DEPTH {
        flaws.push(format!("it nests deeper than {MAX_DEPTH} levels"));
        return None;
    }
    let whole = rewrite::or_original(without_lone_surrogates(item.0), item);
    if matches!(whole, Cow::Owned(_)) {
        flaws.push("a string holds half of a surrogate pair".to_owned());
    }
    Some(check_object(Raw(&whole), table, "", flaws).ok()?.map_or(whole, Cow::Owned))
}

fn check_object(object: Raw, table: &[Member], path: &str, flaws: &mut Flaws) -> Checked {
    let mut values: SmallVec<[_; 9]> = table.iter().map(|_| None).collect();
    for (key, value) in object.members() {
        table.iter().position(|member| key.is(member.0)).inspect(|&at| values[at] = Some(value));
    }
    let mut changes = ObjectEdit::new(object);
    for (Member(key, shape, failing), value) in table.iter().zip(values) {
        let known = flaws.len();
        let checked = match (value, failing) {
            (None, Cut) => continue,
            (None, _) => Err(Unusable),
            (Some(value), _) => check(value, shape, (path, key), flaws),
        };
        // A member within it may have been named already.
        if !matches!(checked, Ok(None)) && flaws.len() == known {
            let problem = if value.is_some() { "not valid" } else { "missing" };
            note(flaws, format!("{path}{key} is {problem}"));
        }
        match (checked, failing) {
            (Ok(repaired), _) => repaired.into_iter().for_each(|value| changes.set(key, value)),
            (Err(_), Cut) => changes.remove(&[key]),
            (Err(_), Fatal) => return Err(Unusable),
            (Err(_), Use(value)) => changes.set(key, value.as_bytes().to_vec()),
            (Err(_), Borrow(other)) => {
                changes.set(key, object.get(other).ok_or(Unusable)?.0.into())
            }
        }
    }
    Ok(changes.apply())
}

/// The elements of a long array may all have one flaw.
fn note(flaws: &mut Flaws, flaw: String) {
    if !flaws.contains(&flaw) {
        flaws.push(flaw);
    }
}

fn check(value: Raw, shape: &Shape, at: (&str, &str), flaws: &mut Flaws) -> Checked {
    let good_if = |holds: bool| holds.then_some(None).ok_or(Unusable);
    let number = || serde_json::from_slice::<f64>(value.0).map_err(|_| Unusable);
    let path = || format!("{}{}.", at.0, at.1);
    match shape {
        // A value in needless quotes means what it would without them.
        Flag | Integer | Fraction | InputSchema if value.is_string() => {
            let inner = value.text().and_then(|text| serde_json::from_str::<Value>(&text).ok());
            let inner = inner.filter(|inner| !inner.is_string()).ok_or(Unusable)?.to_string();
            let inner = Some(Raw(inner.as_bytes())).filter(|&inner| depth(inner) < MAX_DEPTH);
            let inner = inner.ok_or(Unusable)?;
            Ok(Some(check(inner, shape, at, flaws)?.unwrap_or_else(|| inner.0.to_vec())))
        }
        Text => good_if(value.is_string()),
        Flag => good_if(matches!(value.0, b"true" | b"false")),
        Integer => good_if(number()?.fract() == 0.0),
        Fraction => good_if((0.0..=1.0).contains(&number()?)),
        Time => good_if(value.text().is_some_and(|text| is_time(&text))),
        OneOf(words) => good_if(words.iter().any(|word| value.is(word))),
        ListOf(shape) if value.is_array() => {
            let mut is_good = true;
            let kept = rewrite::array(value.elements().filter_map(|element| {
                let checked = check(element, shape, at, flaws);
                is_good &= matches!(checked, Ok(None));
                Some(rewrite::or_original(checked.ok()?, element))
            }));
            Ok((!is_good).then_some(kept))
        }
        ListOf(shape) => {
            let only = rewrite::or_original(check(value, shape, at, flaws)?, value);
            Ok(Some(rewrite::array([only])))
        }
        // PHP and Lua write an empty object as an empty array.
        Properties | Capability(_) if value.is_array() && value.is_empty() => {
            Ok(Some(b"{}".into()))
        }
        Capability(_) if value.is_true() => Ok(Some(b"{}".into())),
        _ if !value.is_object() => Err(Unusable),
        Object(table) | Capability(table) => check_object(value, table, &path(), flaws),
        Properties => Ok(rewrite::map_values(value, schema::as_schema)),
        InputSchema => {
            let repaired = check_object(value, INPUT, &path(), flaws)?;
            let cut = mirror_rules::cut_breaches(repaired.as_deref().map_or(value, Raw));
            if cut.is_some() {
                note(flaws, "an x-mcp-header is not valid".to_owned());
            }
            Ok(cut.map(|(schema, _)| schema).or(repaired))
        }
        OutputSchema => schema::compile(value).map(|_| None).map_err(|keyword| {
            note(flaws, format!("{keyword} in outputSchema is not valid"));
            Unusable
        }),
    }
}

fn is_time(text: &str) -> bool {
    // The library takes these too, and the TypeScript SDKs do not.
    let is_lax = |time: &str| [":60", ".Z", "+"].iter().any(|part| time.contains(part));
    let is_utc = |time: String| !is_lax(&time) && humantime::parse_rfc3339(&time).is_ok();
    // An offset has the form and the range of a time of day.
    let (time, offset) = match text.strip_suffix('Z') {
        Some(time) => (time, "00:00"),
        None => text.rsplit_once(['+', '-']).unwrap_or_default(),
    };
    is_utc(format!("{time}Z")) && is_utc(format!("2000-01-01T{offset}:00Z"))
}

fn depth(value: Raw) -> usize {
    let (mut bytes, mut in_string) = (value.0.iter(), false);
    let (mut depth, mut deepest) = (0usize, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}
