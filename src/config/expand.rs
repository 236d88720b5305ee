//! Finds the `${...}` references in a text and replaces them. The caller says what each one means.
//! A replacement is never scanned again, so a variable's value cannot refer to another variable.

use std::path::Path;

use super::commands::Commands;
use super::units;

const COMMAND_START: &str = "${cmd:";

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// In a config file, `$${` is a literal `${`, and braces nest.
    File,
    /// As `File`, with `${file:PATH}`.
    WithFiles,
    /// As `File`, with `$NAME`.
    BareDollar,
    /// As `File`, with `{env:NAME}` and `{file:PATH}`.
    BareBraces,
    /// In an argument, the first `}` ends a reference, and an `env:` before the name is dropped.
    Argument,
}

pub enum Reference<'a> {
    /// `${NAME}` or `${NAME:-DEFAULT}`.
    Braced(&'a str, Option<&'a str>),
    /// `$NAME` or `{env:NAME}`.
    Bare(&'a str),
    File(&'a str),
    /// `${cmd:COMMAND}`, in which braces always nest.
    Command(&'a str),
}

/// Replaces each reference with what `resolve` gives. If that is `None`, it stays as written.
pub fn expand(
    mut text: &str,
    syntax: Syntax,
    mut resolve: impl FnMut(Reference) -> Result<Option<String>, String>,
) -> Result<String, String> {
    let mut out = String::new();
    while let Some(start) = text.find(['$', '{']) {
        out.push_str(&text[..start]);
        text = &text[start..];
        let (value, length) = match reference(text, syntax)? {
            Some((reference, length)) => (resolve(reference)?, length),
            None if syntax != Syntax::Argument && text.starts_with("$${") => (Some("${".into()), 3),
            None => (None, 1),
        };
        out.push_str(value.as_deref().unwrap_or(&text[..length]));
        text = &text[length..];
    }
    Ok(out + text)
}

/// The reference that `text` starts with, and its length.
fn reference(text: &str, syntax: Syntax) -> Result<Option<(Reference<'_>, usize)>, String> {
    if let Some(command) = command(text) {
        return Ok(Some((Reference::Command(command), COMMAND_START.len() + command.len() + 1)));
    }
    if let Some(after) = text.strip_prefix("${") {
        let end = match syntax {
            Syntax::Argument => after.find('}').ok_or("a ${ has no closing }")?,
            _ => closing(after).ok_or("a ${ has no closing }; write $${ for a plain ${")?,
        };
        let inner = &after[..end];
        let inner =
            inner.strip_prefix("env:").filter(|_| syntax == Syntax::Argument).unwrap_or(inner);
        let reference = match (inner.split_once(":-"), inner.strip_prefix("file:")) {
            (Some((name, default)), _) => Reference::Braced(name, Some(default)),
            (None, Some(path)) if syntax == Syntax::WithFiles => Reference::File(path),
            (None, _) => Reference::Braced(inner, None),
        };
        return Ok(Some((reference, end + 3)));
    }
    let (first, after) = text.split_at(1);
    Ok(match (syntax, first) {
        (Syntax::BareDollar, "$") => {
            let name = after.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
            let name = name.filter(|name| units::is_variable_name(name));
            name.map(|name| (Reference::Bare(name), name.len() + 1))
        }
        (Syntax::BareBraces, "{") => {
            let inner = after.find(['{', '}']).filter(|end| after[*end..].starts_with('}'));
            inner.and_then(|end| match after[..end].split_once(':')? {
                ("env", name) => Some((Reference::Bare(name), end + 2)),
                ("file", path) => Some((Reference::File(path), end + 2)),
                _ => None,
            })
        }
        _ => None,
    })
}

/// The command of the `${cmd:COMMAND}` that `text` starts with. To a shell, `${cmd:-x}` and
/// `${cmd:0:3}` are forms of a variable named cmd, and so they are here.
fn command(text: &str) -> Option<&str> {
    let after = text.strip_prefix(COMMAND_START)?;
    let command = &after[..closing(after)?];
    let is_range = command.chars().all(|c| c.is_ascii_digit() || " -:()".contains(c));
    (!is_range && !command.starts_with(['-', '=', '?', '+'])).then_some(command)
}

/// Every command in `text`, those that are escaped or nested too.
pub fn commands(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices(COMMAND_START).filter_map(|(at, _)| command(&text[at..]))
}

/// Expands a command-line argument from this process's environment.
pub fn expand_argument(text: &str, commands: &Commands) -> Result<String, String> {
    expand(text, Syntax::Argument, |reference| {
        if let Reference::Command(line) = reference {
            return commands.value(line, Path::new("."), &std::env::vars_os().collect());
        }
        let Reference::Braced(name, default) = reference else { return Ok(None) };
        match (std::env::var(name).ok(), default) {
            (value, Some(default)) => Ok(value.filter(|v| !v.is_empty()).or(Some(default.into()))),
            (value, None) => value.map(Some).ok_or(format!("the variable {name} is not set")),
        }
    })
}

/// The offset of the `}` that closes a reference whose `${` has been read.
fn closing(text: &str) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i64::from(byte == b'{') - i64::from(byte == b'}');
        open == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str, syntax: Syntax) -> String {
        let show = |reference: Reference| match reference {
            Reference::Braced(name, default) => Ok(Some(format!("<{name}|{default:?}>"))),
            Reference::Bare(name) => Ok(Some(format!("<{name}>"))),
            Reference::File(path) => Ok(Some(format!("[{path}]"))),
            Reference::Command(line) => Ok(Some(format!("`{line}`"))),
        };
        expand(text, syntax, show).unwrap()
    }

    #[test]
    fn only_a_file_has_escapes_and_nesting() {
        let expanded = |syntax| shown("$${a} ${env:b:-{c}}", syntax);
        assert_eq!(expanded(Syntax::File), r#"${a} <env:b|Some("{c}")>"#);
        assert_eq!(expanded(Syntax::Argument), r#"$<a|None> <b|Some("{c")>}"#);
    }

    #[test]
    fn a_command_is_told_from_a_variable_named_cmd() {
        for syntax in [Syntax::File, Syntax::Argument] {
            let expanded = |text| shown(text, syntax);
            assert_eq!(expanded("${cmd:2fa ${A:-b} | awk '{x}'}!"), "`2fa ${A:-b} | awk '{x}'`!");
            assert_eq!(expanded("${cmd:-x}"), r#"<cmd|Some("x")>"#);
            for shells in
                ["${cmd}", "${cmd:}", "${cmd:0:3}", "${cmd: -3}", "${cmd:=x}", "${cmd:?x}"]
            {
                assert!(!expanded(shells).contains('`'), "{shells}");
            }
        }
    }

    #[test]
    fn a_clients_own_forms_are_plain_text_to_the_others() {
        for (syntax, expected) in [
            (Syntax::File, "$A_1/é $1 $ {{env:B}} {file:c} <file:d|None> {env:"),
            (Syntax::WithFiles, "$A_1/é $1 $ {{env:B}} {file:c} [d] {env:"),
            (Syntax::BareDollar, "<A_1>/é $1 $ {{env:B}} {file:c} <file:d|None> {env:"),
            (Syntax::BareBraces, "$A_1/é $1 $ {<B>} [c] <file:d|None> {env:"),
        ] {
            assert_eq!(shown("$A_1/é $1 $ {{env:B}} {file:c} ${file:d} {env:", syntax), expected);
        }
    }
}
