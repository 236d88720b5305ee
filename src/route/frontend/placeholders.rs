//! Takes out what clients write for a member that they lack: `null`, or the `[]` that PHP makes of
//! an empty object. Servers refuse either, and those on the TypeScript SDK do so in silence. Only
//! members that the protocol defines are looked at, and never a tool's own arguments.

use std::sync::LazyLock;

use memchr::memmem;

use crate::mcp::{Method, jsonrpc};
use crate::observe::OncePerTopic;
use crate::route::{EndpointId, Plan};
use crate::wire::{Field, Message, OwnedMessage, Raw};

use Kind::{Needed, Object, Optional};

/// The members of an object that can be placeholders, or can hold one.
type Members = &'static [(&'static str, Kind)];
/// Stands for every key, where the keys are the peer's own.
const ANY: &str = "*";

#[derive(Clone, Copy)]
enum Kind {
    /// `null` is cut. The members are those of an object, or of each object in an array.
    Optional(Members),
    /// `null` is cut, and `[]` becomes `{}`.
    Object(Members),
    /// Both become `{}`.
    Needed(Members),
}

const VALUE: Kind = Optional(&[]);

const META: (&str, Kind) = (
    "_meta",
    Object(&[
        ("progressToken", VALUE),
        ("io.modelcontextprotocol/protocolVersion", VALUE),
        ("io.modelcontextprotocol/clientCapabilities", Object(&[])),
        ("io.modelcontextprotocol/clientInfo", VALUE),
        ("io.modelcontextprotocol/logLevel", VALUE),
    ]),
);

/// Two levels reach `roots.listChanged` and an extension's name, but none of its settings.
const CAPABILITIES: Members = &[(ANY, Object(&[(ANY, Object(&[]))]))];

/// The result that answers a question.
const ANSWER: Members = &[
    META,
    ("content", Optional(&[("annotations", VALUE), META])),
    ("stopReason", VALUE),
    ("roots", Optional(&[("name", VALUE), META])),
];

const PARAMS: Members = &[
    META,
    // Many servers refuse a call without arguments, even of a tool that needs none.
    ("arguments", Needed(&[])),
    ("cursor", VALUE),
    ("task", VALUE),
    ("requestState", VALUE),
    ("inputResponses", Object(&[(ANY, Optional(ANSWER))])),
    ("context", Object(&[("arguments", Object(&[]))])),
    ("notifications", Object(&[(ANY, VALUE)])),
    ("capabilities", Needed(CAPABILITIES)),
    ("clientInfo", Optional(&[(ANY, VALUE)])),
    ("reason", VALUE),
    ("total", VALUE),
    ("message", VALUE),
];

/// A copy of the message without its placeholders, if it has any.
#[inline]
pub fn remove(message: Message, endpoint: EndpointId, plan: &Plan) -> Option<OwnedMessage> {
    may_have_any(message).then(|| rewrite(message, endpoint, plan))?
}

/// A tool's arguments may be large and hold nulls of their own, so a call is judged by its scan.
#[inline(always)]
fn may_have_any(message: Message) -> bool {
    let is_call = message.get(Field::Method).is_some_and(|name| name.0 == br#""tools/call""#);
    match is_call && message.span(Field::InputResponses).is_none() {
        true => message.fields.has_null_or_array,
        false => spells_any(message.bytes),
    }
}

fn spells_any(bytes: &[u8]) -> bool {
    [&b"null"[..], b"[]"].iter().any(|text| memmem::find(bytes, text).is_some())
}

#[cold]
fn rewrite(message: Message, endpoint: EndpointId, plan: &Plan) -> Option<OwnedMessage> {
    let method = jsonrpc::method_of(message);
    let has_error = message.get(Field::Error).is_some_and(|error| !error.is_null());
    let is_result = method.is_none() && !has_error;
    // An extension's method may give null a meaning.
    let params = if method == Some(Method::Other) { &[META] } else { PARAMS };
    let members = [
        ("id", VALUE),
        ("method", VALUE),
        ("params", Object(params)),
        ("result", if is_result { Needed(ANSWER) } else { VALUE }),
        ("error", VALUE),
    ];
    // A request keeps a null id, so that it is refused and not dropped as a notification.
    let members = if jsonrpc::is_notification(message) { &members[..] } else { &members[1..] };
    let mut copy = Rewriter { out: Vec::with_capacity(message.bytes.len()), first: None };
    copy.object(Raw(message.bytes), members);
    let (key, placeholder) = copy.first?;
    warn(key, placeholder, endpoint, plan);
    OwnedMessage::scan(copy.out).ok()
}

fn warn(key: &str, placeholder: Raw, endpoint: EndpointId, plan: &Plan) {
    static MERGED: LazyLock<OncePerTopic> = LazyLock::new(OncePerTopic::default);
    let key = if key == ANY { "a member" } else { key };
    let placeholder = placeholder.0.escape_ascii();
    let cause = format_args!("a client gave {key} as {placeholder}, which is taken to mean none");
    match plan.backend(endpoint) {
        Some(server) => server.warn_once(("placeholder", key), cause),
        None => MERGED.warn(key, format_args!("the merged endpoint: {cause}")),
    }
}

struct Rewriter<'a> {
    out: Vec<u8>,
    /// The first placeholder that it met, and its key as the tables have it.
    first: Option<(&'static str, Raw<'a>)>,
}

impl<'a> Rewriter<'a> {
    fn object(&mut self, object: Raw<'a>, members: &[(&'static str, Kind)]) {
        self.out.push(b'{');
        for (key, value) in object.members() {
            let known = members.iter().find(|&&(name, _)| name == ANY || key.is(name));
            let Some(&(name, kind)) = known else {
                self.member(key, value, &[]);
                continue;
            };
            match (kind, value.0) {
                (Optional(_) | Object(_), b"null") => {}
                (Object(_) | Needed(_), b"null" | b"[]") => self.member(key, Raw(b"{}"), &[]),
                (Optional(inner) | Object(inner) | Needed(inner), _) => {
                    self.member(key, value, inner);
                    continue;
                }
            }
            self.first.get_or_insert((name, value));
        }
        self.close(b'}');
    }

    fn member(&mut self, key: Raw, value: Raw<'a>, members: Members) {
        self.out.extend_from_slice(key.0);
        self.out.push(b':');
        if value.is_array() && !members.is_empty() {
            self.out.push(b'[');
            value.elements().for_each(|element| self.item(element, members));
            self.close(b']');
            self.out.push(b',');
        } else {
            self.item(value, members);
        }
    }

    /// Writes a value and a comma.
    fn item(&mut self, value: Raw<'a>, members: Members) {
        match value.is_object() && !members.is_empty() {
            true => self.object(value, members),
            false => self.out.extend_from_slice(value.0),
        }
        self.out.push(b',');
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }
}
