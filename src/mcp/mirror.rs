//! Checks and builds the HTTP headers in which a modern request repeats parts of its body. A proxy
//! may have acted on the header, so the two must agree. An error never quotes a value.

use std::borrow::Cow;
use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Fault, Method, Reason};
use crate::wire::http::is_token;
use crate::wire::{Field, Message, Raw};

pub(super) const ANNOTATION: &str = "x-mcp-header";
const PREFIX: &str = "=?base64?";
const SUFFIX: &str = "?=";
/// How many levels of a tool's nested `properties` are searched for annotations.
pub(super) const MAX_DEPTH: usize = 32;
/// How many annotations of one tool are read. A request could not carry more headers.
const MAX_PARAMS: usize = 256;

/// The text that a header value stands for. `None` if the value is not valid.
pub fn decode(value: &[u8]) -> Option<Cow<'_, [u8]>> {
    let is_plain = |byte: &u8| matches!(byte, b'\t' | b' '..=b'~');
    let rest = value.strip_prefix(PREFIX.as_bytes());
    match rest.and_then(|rest| rest.strip_suffix(SUFFIX.as_bytes())) {
        Some(encoded) => STANDARD.decode(encoded).ok().map(Cow::Owned),
        None => value.iter().all(is_plain).then_some(Cow::Borrowed(value)),
    }
}

/// The header value that stands for `text`.
pub fn encode(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim_ascii() == text
        && !(text.starts_with(PREFIX) && text.ends_with(SUFFIX));
    if is_plain { text.to_owned() } else { format!("{PREFIX}{}{SUFFIX}", STANDARD.encode(text)) }
}

/// The field of the body that `Mcp-Name` repeats.
pub fn named_field(method: Method) -> Option<Field> {
    match method {
        Method::ToolsCall | Method::PromptsGet => Some(Field::Name),
        Method::ResourcesRead => Some(Field::Uri),
        Method::TasksGet | Method::TasksUpdate | Method::TasksCancel => Some(Field::TaskId),
        _ => None,
    }
}

/// Checks `MCP-Protocol-Version`, `Mcp-Method` and `Mcp-Name`. Plain values that match cost no
/// allocation.
pub fn check(
    message: Message,
    method: Method,
    version: Option<&[u8]>,
    mcp_method: Option<&[u8]>,
    mcp_name: Option<&[u8]>,
) -> Result<(), Fault> {
    let text = |field| message.get(field).and_then(Raw::unquoted);
    for (name, header, field) in [
        ("MCP-Protocol-Version", version, Field::ProtocolVersion),
        ("Mcp-Method", mcp_method, Field::Method),
    ] {
        if text(field).as_deref() != Some(header.ok_or_else(|| mismatch(name, MISSING))?) {
            return Err(mismatch(name, DIFFERS));
        }
    }
    let Some(field) = named_field(method) else { return Ok(()) };
    match (mcp_name, text(field)) {
        // If the body has no name either, the child gives the clearer error. For tasks the header
        // is optional: an extension defines it, and a client may not follow that.
        (None, None) => Ok(()),
        (None, Some(_)) if method.is_task() => Ok(()),
        (None, Some(_)) => Err(mismatch("Mcp-Name", MISSING)),
        (Some(header), body) => match decode(header) {
            None => Err(mismatch("Mcp-Name", INVALID)),
            decoded if decoded == body => Ok(()),
            _ => Err(mismatch("Mcp-Name", DIFFERS)),
        },
    }
}

const MISSING: &str = "is missing";
const DIFFERS: &str = "does not match the body";
const INVALID: &str = "is neither printable ASCII nor valid =?base64?...?=";

#[cold]
fn mismatch(header: &str, problem: &str) -> Fault {
    Fault::new(Reason::HeaderMismatch, format!("the {header} header {problem}"))
}

/// The arguments of one tool that are repeated in `Mcp-Param-*` headers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Params(Vec<Param>);

#[derive(Clone, Debug, PartialEq)]
struct Param {
    header: String,
    path: Vec<String>,
}

impl Params {
    /// Reads a tool's `x-mcp-header` annotations. One is skipped if it is not a valid header name,
    /// or if an earlier one has the same name.
    pub fn of(tool: Raw) -> Params {
        let mut params = Params::default();
        if let Some(schema) = tool.get("inputSchema") {
            params.collect_from(schema, &mut Vec::new());
        }
        let mut seen = HashSet::new();
        params.0.retain(|param| seen.insert(param.header.to_ascii_lowercase()));
        params
    }

    fn collect_from(&mut self, schema: Raw, path: &mut Vec<String>) {
        let Some(properties) = schema.get("properties").filter(|_| path.len() < MAX_DEPTH) else {
            return;
        };
        for (key, property) in properties.members() {
            path.push(key.text().unwrap_or_default().into_owned());
            let name = property.get(ANNOTATION).and_then(Raw::text);
            if let Some(name) = name.filter(|name| is_token(name.as_bytes()))
                && self.0.len() < MAX_PARAMS
            {
                self.0.push(Param { header: format!("Mcp-Param-{name}"), path: path.clone() });
            }
            self.collect_from(property, path);
            path.pop();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks a request's `Mcp-Param-*` headers, whose names include that prefix. Headers that the
    /// tool does not declare are ignored.
    pub fn check(&self, args: Option<Raw>, headers: &[(String, Vec<u8>)]) -> Result<(), Fault> {
        for param in &self.0 {
            let value = param.value(args);
            let sent = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(&param.header));
            let mut sent = sent.peekable();
            if value.is_some() && sent.peek().is_none() {
                return Err(mismatch(&param.header, MISSING));
            }
            for (_, header) in sent {
                let header = decode(header).ok_or_else(|| mismatch(&param.header, INVALID))?;
                if !value.is_some_and(|value| header_matches(&header, value)) {
                    return Err(mismatch(&param.header, DIFFERS));
                }
            }
        }
        Ok(())
    }

    /// The headers that a client sends with these arguments.
    pub fn headers(&self, arguments: Option<Raw>) -> Vec<(String, String)> {
        let header = |param: &Param| {
            let value = param.value(arguments)?;
            let text = match (value.text(), safe_number(value.0)) {
                (Some(text), _) => encode(&text),
                (None, Some(number)) => number.to_string(),
                (None, None) => String::from_utf8_lossy(value.0).into_owned(),
            };
            Some((param.header.clone(), text))
        };
        self.0.iter().filter_map(header).collect()
    }
}

impl Param {
    /// The argument, if it is there and of a type that a header can hold.
    fn value<'a>(&self, arguments: Option<Raw<'a>>) -> Option<Raw<'a>> {
        let value = self.path.iter().try_fold(arguments?, |value, key| value.get(key))?;
        (!value.is_null() && !value.is_object() && !value.is_array()).then_some(value)
    }
}

/// Whether a decoded header has this value. Numbers are compared by value, so `42` matches `42.0`.
fn header_matches(header: &[u8], value: Raw) -> bool {
    if let Some(text) = value.unquoted() {
        return *text == *header;
    }
    value.0 == header || safe_number(value.0).is_some_and(|n| Some(n) == safe_number(header))
}

/// Parses a number below 2^53 in size. From there on, different integers round to the same float.
fn safe_number(text: &[u8]) -> Option<f64> {
    let number: f64 = std::str::from_utf8(text).ok()?.parse().ok()?;
    (number.abs() < (1u64 << 53) as f64).then_some(number)
}
