//! Parses JSON with comments, or TOML, into one tree that keeps order, repeated keys, the spelling
//! of numbers and every offset. An error never quotes the text, which holds secrets.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use toml::de::{DeTable, DeValue};

use crate::config::units;
use crate::mcp::surrogates::without_lone_surrogates;

const MAX_FILE: u64 = 64 << 20;

pub struct Node {
    /// The byte offset of the value, or of its key.
    pub at: usize,
    /// The bytes of a scalar or a list, with its quotes or brackets.
    pub span: Range<usize>,
    pub value: Value,
}

pub enum Value {
    Null,
    /// A string, a number or a boolean.
    Scalar(String),
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

/// An error or a warning, at a byte offset.
pub struct Diagnostic {
    pub at: usize,
    pub text: String,
}

impl Node {
    pub fn report(&self, text: impl Into<String>) -> Diagnostic {
        Diagnostic { at: self.at, text: text.into() }
    }

    /// Empty for anything but a table.
    pub fn members(&self) -> &[(String, Node)] {
        match &self.value {
            Value::Table(members) => members,
            _ => &[],
        }
    }

    /// Every value of `key`: a file put together from snippets may have it twice.
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Node> {
        let found = self.members().iter().filter(move |(name, _)| name == key);
        found.map(|(_, node)| node).filter(|node| !matches!(node.value, Value::Null))
    }

    pub fn get<'a>(&'a self, key: &'a str) -> Option<&'a Node> {
        self.all(key).next()
    }

    /// Every value at a path of keys, which has `/` between them and `*` for any.
    pub fn find(&self, path: &str) -> Vec<&Node> {
        path.split_terminator('/').fold(vec![self], |nodes, key| {
            let members = nodes.into_iter().flat_map(Node::members);
            let found = members.filter(|(name, _)| key == "*" || name == key).map(|(_, node)| node);
            found.filter(|node| !matches!(node.value, Value::Null)).collect()
        })
    }

    /// Whether this is false, in any of its spellings.
    pub fn is_off(&self) -> bool {
        self.text().and_then(units::switch) == Ok(false)
    }

    /// Numbers and booleans are told from strings by their spelling. `None` for a null.
    pub fn to_json(&self) -> Option<serde_json::Value> {
        match &self.value {
            Value::Scalar(text) => Some(text.parse().unwrap_or_else(|_| text.as_str().into())),
            Value::Table(members) => {
                Some(members.iter().filter_map(|(key, it)| Some((key, it.to_json()?))).collect())
            }
            Value::List(items) => Some(items.iter().filter_map(Node::to_json).collect()),
            Value::Null => None,
        }
    }

    pub fn text(&self) -> Result<&str, String> {
        match &self.value {
            Value::Scalar(text) if text.contains('\0') => Err("holds a NUL".to_owned()),
            Value::Scalar(text) => Ok(text),
            _ => Err("must be a single value, such as a string".to_owned()),
        }
    }

    pub fn list(&self) -> Result<&[Node], String> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err("must be an array".to_owned()),
        }
    }

    /// The members of a table in which no key is repeated.
    pub fn table(&self) -> Result<&[(String, Node)], String> {
        let Value::Table(members) = &self.value else { return Err("must be an object".to_owned()) };
        let mut seen = std::collections::HashSet::new();
        match members.iter().find(|(key, _)| !seen.insert(key) && !is_comment(key)) {
            Some((key, _)) => Err(format!("has the key {key:?} twice")),
            None => Ok(members),
        }
    }
}

/// Whether a key is one of those that people use for remarks in plain JSON.
pub fn is_comment(key: &str) -> bool {
    key.starts_with(['#', '$']) || key.starts_with("//") || key.starts_with("_comment")
}

/// Reads a file, drops its byte-order mark, and turns every line ending into a line feed.
pub fn read_text(path: &Path) -> Result<String, String> {
    let text = read_exactly(path)?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn read_exactly(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let name = path.display();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(format!("{name} is larger than {}MiB", MAX_FILE >> 20));
    }
    String::from_utf8(bytes).map_err(|_| format!("{name} is not UTF-8: save it so"))
}

/// Turns a byte-order mark into spaces, and a lone CR into a line feed. No offset moves.
pub fn in_place(text: &str) -> String {
    let body = text.trim_start_matches('\u{feff}');
    let lines: Vec<_> = body.split("\r\n").map(|line| line.replace('\r', "\n")).collect();
    " ".repeat(text.len() - body.len()) + &lines.join("\r\n")
}

/// `LINE:COLUMN: ...`, with the likely cause where the parser's words would not show it.
pub fn syntax_error(text: &str, diagnostic: &Diagnostic, is_toml: bool) -> String {
    let (before, after) = text.split_at_checked(diagnostic.at).unwrap_or((text, ""));
    let line = before.split('\n').count();
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    let whole_line = before.split('\n').next_back().into_iter().chain(after.split('\n').next());
    let whole_line: String = whole_line.collect();
    let hint = if whole_line.starts_with("```") {
        " (remove the Markdown fence)"
    } else if !is_toml && text.contains("[mcp_servers") {
        " (a TOML file's name must end in .toml)"
    } else if whole_line.contains(['“', '”', '‘', '’']) {
        " (the line has curly quotes)"
    } else if whole_line.contains(['\u{a0}', '\u{200b}']) {
        " (the line has a no-break or zero-width space)"
    } else if !is_toml && text.trim_start().starts_with('"') {
        " (put { and } around the whole file)"
    } else if diagnostic.text.contains("escape") {
        " (write \\\\ for a backslash)"
    } else if after.starts_with(char::is_alphabetic) && !is_toml {
        " (a key or a word needs double quotes)"
    } else {
        ""
    };
    format!("{line}:{column}: syntax error: {}{hint}", diagnostic.text)
}

pub fn from_json(text: &str) -> Result<Node, Diagnostic> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let mended = without_lone_surrogates(text.as_bytes());
    let text = mended.as_deref().map_or(text.into(), String::from_utf8_lossy);
    let parsed = jsonc_parser::parse_to_ast(&text, &CollectOptions::default(), &options)
        .map_err(|error| Diagnostic { at: error.range().start, text: error.kind().to_string() })?;
    Ok(parsed.value.map_or(Node { at: 0, span: 0..0, value: Value::Null }, json_node))
}

fn json_node(value: ast::Value) -> Node {
    let span = value.start()..value.end();
    let member = |member: ast::ObjectProp| {
        let at = member.start();
        (member.name.into_string(), Node { at, ..json_node(member.value) })
    };
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::StringLit(text) => Value::Scalar(text.value.into_owned()),
        ast::Value::NumberLit(number) => Value::Scalar(number.value.to_owned()),
        ast::Value::BooleanLit(boolean) => Value::Scalar(boolean.value.to_string()),
        ast::Value::Array(list) => Value::List(list.elements.into_iter().map(json_node).collect()),
        ast::Value::Object(map) => Value::Table(map.properties.into_iter().map(member).collect()),
    };
    Node { at: span.start, span, value }
}

pub fn from_toml(text: &str) -> Result<Node, Diagnostic> {
    let table = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let text = match (error.message(), text.get(span.clone())) {
            (message @ "duplicate key", Some(key)) => format!("{message} {key}"),
            (message, _) => message.to_owned(),
        };
        Diagnostic { at: span.start, text }
    })?;
    Ok(toml_node(0, 0..text.len(), &DeValue::Table(table.into_inner())))
}

fn toml_node(at: usize, span: Range<usize>, value: &DeValue) -> Node {
    let value = match value {
        DeValue::String(text) => Value::Scalar(text.to_string()),
        DeValue::Integer(number) => Value::Scalar(number.to_string()),
        DeValue::Float(number) => Value::Scalar(number.to_string()),
        DeValue::Boolean(boolean) => Value::Scalar(boolean.to_string()),
        DeValue::Datetime(time) => Value::Scalar(time.to_string()),
        DeValue::Array(list) => Value::List(
            list.iter()
                .map(|item| toml_node(item.span().start, item.span(), item.get_ref()))
                .collect(),
        ),
        DeValue::Table(table) => {
            let nodes = table
                .iter()
                .map(|(key, v)| (key, toml_node(key.span().start, v.span(), v.get_ref())));
            let mut members: Vec<_> = nodes.map(|(key, node)| (key.to_string(), node)).collect();
            members.sort_by_key(|(_, node)| node.at);
            Value::Table(members)
        }
    };
    Node { at, span, value }
}
