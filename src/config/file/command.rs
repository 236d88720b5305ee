//! Turns an entry's `command` into words. No shell is run.

use std::path::Path;

use super::resolver::Resolver;
use super::tree::{Node, Value};

/// Reads a program's path, an array of words, or a whole command line.
pub fn words(node: &Node, cwd: &Path, resolver: &mut Resolver) -> Result<Vec<String>, String> {
    if let Value::List(_) = node.value {
        return arguments(node, resolver);
    }
    let text = node.text()?.trim();
    let whole = resolver.expand_path(text)?;
    if !has_spaces(text) || cwd.join(&whole).exists() {
        return Ok(vec![whole]);
    }
    if text.contains(['"', '\'', '\\', '|', '&', ';', '<', '>']) {
        return Err("is not run by a shell: put each argument in \"args\"".to_owned());
    }
    let words = text.split_whitespace().map(|word| resolver.expand_path(word));
    let words = words.collect::<Result<Vec<_>, _>>()?;
    let is_program = |word: &String| !word.contains('/') || cwd.join(word).is_file();
    Ok(if words.first().is_some_and(is_program) { words } else { vec![whole] })
}

/// Whether `text` has a space outside every `${...}`.
pub fn has_spaces(text: &str) -> bool {
    text.split("${").any(|part| part.rsplit('}').next().unwrap_or(part).contains(' '))
}

pub fn arguments(node: &Node, resolver: &mut Resolver) -> Result<Vec<String>, String> {
    node.list()?.iter().map(|word| resolver.expand_path(word.text()?)).collect()
}

/// The command within `cmd /c`, which a file that is shared with Windows has around `npx`.
/// `cmd.exe` is left alone, since WSL runs it.
pub fn within_cmd(words: &[String]) -> Option<&[String]> {
    let [shell, flag, inner @ ..] = words else { return None };
    let is_program = inner.first().is_some_and(|program| !program.contains(' '));
    (shell == "cmd" && flag.eq_ignore_ascii_case("/c") && is_program).then_some(inner)
}

pub fn is_standpipe(program: &str) -> bool {
    program.rsplit('/').next() == Some("standpipe")
}

/// The command within `standpipe share ... --`, which `adopt` puts around it.
pub fn within_share<W: AsRef<str>>(words: &[W]) -> Option<&[W]> {
    let [program, verb, rest @ ..] = words else { return None };
    let inner = &rest[rest.iter().position(|word| word.as_ref() == "--")? + 1..];
    let is_share = is_standpipe(program.as_ref()) && verb.as_ref() == "share";
    (is_share && !inner.is_empty()).then_some(inner)
}

/// Each word of a `standpipe share` before its command, with the value that it has if it is a flag
/// that takes one.
pub fn share_flags(words: &[String]) -> impl Iterator<Item = (&str, &str)> {
    let pairs = words.windows(2).take_while(|pair| pair[0] != "--");
    pairs.map(|pair| pair[0].split_once('=').unwrap_or((&pair[0], &pair[1])))
}
