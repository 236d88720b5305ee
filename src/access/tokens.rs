//! Reads fixed tokens into a table. Only SHA-256 digests are kept and compared, so the time that
//! a lookup takes says nothing of how near a guess was. An error gives a line's number, never
//! its text.

use std::collections::hash_map::Entry;

use aws_lc_rs::digest::SHA256;
use foldhash::HashMap;

use super::caller::{Caller, Digest};
use crate::config::Access;

pub(super) type Tokens = HashMap<Digest, Caller>;

const SHORT: usize = 16;

pub(super) fn digest(token: &[u8]) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(aws_lc_rs::digest::digest(&SHA256, token).as_ref());
    digest
}

pub(super) fn load(access: &Access) -> Result<Tokens, String> {
    let mut tokens = Tokens::default();
    if let Some(path) = &access.token_file {
        let place = format!("--token-file {}", path.display());
        let text = std::fs::read_to_string(path).map_err(|error| format!("{place}: {error}"))?;
        tokens = parse(&text, &place)?;
    }
    if let Some(token) = &access.token {
        let digest = checked_digest(token.trim(), "STANDPIPE_TOKEN")?;
        let caller = Caller::with_bare_token("STANDPIPE_TOKEN".into(), digest);
        tokens.entry(digest).or_insert(caller);
    }
    Ok(tokens)
}

fn parse(text: &str, file: &str) -> Result<Tokens, String> {
    let mut tokens = Tokens::default();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let place = format!("{file}: line {number}");
        // Files joined with `cat` have a byte-order mark on more lines than the first.
        let words = split(line.trim_start_matches('\u{feff}'));
        let Some((name, token)) = words.map_err(|cause| format!("{place}: {cause}"))? else {
            continue;
        };
        let digest = checked_digest(token, &place)?;
        if name.is_none() && token.len() < SHORT {
            log::warn!("{place}: a word alone is a token, even if it was meant as a name");
        }
        let caller = match name {
            Some(name) => Caller::with_named_token(name, digest),
            None => Caller::with_bare_token(format!("token-{number}"), digest),
        };
        match tokens.entry(digest) {
            Entry::Vacant(entry) => drop(entry.insert(caller)),
            Entry::Occupied(entry) if *entry.get() == caller => {}
            Entry::Occupied(_) => {
                return Err(format!("{place}: an earlier line gives this token to another caller"));
            }
        }
    }
    Ok(tokens)
}

/// A line's name and token, or `None` where it has neither.
fn split(line: &str) -> Result<Option<(Option<&str>, &str)>, &'static str> {
    const SEPARATOR: &str = "write NAME TOKEN with only a space between them";
    let all: Vec<&str> = line.split_whitespace().collect();
    let end = all.iter().position(|word| word.starts_with('#')).unwrap_or(all.len());
    match all[..end] {
        [] => Ok(None),
        // Read as a comment, this would make a token of the name.
        [_] if all.get(1).is_some_and(|word| *word != "#") => {
            Err("a token cannot begin with #; for a comment, put a space after the #")
        }
        [word] if word.trim_end_matches('=').contains(['=', ':', ',']) => Err(SEPARATOR),
        [token] => Ok(Some((None, token))),
        [name, _] if name.ends_with(['=', ':', ',']) => Err(SEPARATOR),
        [name, _] if name.starts_with("group:") => Err("a name cannot begin with group:"),
        [name, token] => Ok(Some((Some(name), token))),
        [_, "=" | ":", _] => Err(SEPARATOR),
        _ => Err("more than two words; write NAME TOKEN, with no space in either"),
    }
}

fn checked_digest(token: &str, place: &str) -> Result<Digest, String> {
    if token.is_empty() {
        return Err(format!("{place}: the token is empty"));
    }
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("{place}: the token has a character that is not visible ASCII"));
    }
    if ['"', '\''].iter().any(|&quote| token.starts_with(quote) && token.ends_with(quote)) {
        return Err(format!("{place}: the token is in quotes; remove them"));
    }
    if token.len() < SHORT {
        log::warn!("{place}: a token of under {SHORT} characters can be guessed");
    }
    Ok(digest(token.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str, tokens: &[&str]) -> Vec<String> {
        let table = parse(text, "file").unwrap();
        assert_eq!(table.len(), tokens.len());
        tokens.iter().map(|token| table[&digest(token.as_bytes())].name().into()).collect()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for text in [
            "ann a+/b==\nc2Vj==\n",
            "\u{feff}ann a+/b==\r\nc2Vj==",
            "ann a+/b==\rc2Vj==\r",
            "  ann\ta+/b==  #laptop\nc2Vj== # the build\n\n# bob gone\n",
            "ann\u{a0}a+/b==\n\u{feff}c2Vj==\nann a+/b==\n",
        ] {
            assert_eq!(names(text, &["a+/b==", "c2Vj=="]), ["ann", "token-2"], "{text:?}");
        }
    }

    #[test]
    fn a_name_may_have_two_tokens_while_one_replaces_the_other() {
        assert_eq!(names("zoë old\nzoë n:e=w#\n", &["old", "n:e=w#"]), ["zoë", "zoë"]);
    }

    #[test]
    fn an_ambiguous_line_is_named_and_not_quoted() {
        for (line, cause) in [
            ("ann=hush", "only a space"),
            ("ann:hush", "only a space"),
            ("ann,hush", "only a space"),
            ("ann: hush", "only a space"),
            ("ann = hush", "only a space"),
            ("ann lee hush", "more than two words"),
            ("ann #hush", "cannot begin with #"),
            ("ann \"hush\"", "in quotes"),
            ("ann hush\u{200b}", "visible ASCII"),
            ("group:ops hush", "group:"),
            ("ann hush-first", "another caller"),
        ] {
            let error = parse(&format!("bob hush-first\n{line}\n"), "file").err().unwrap();
            assert!(
                error.starts_with("file: line 2: ") && error.contains(cause),
                "{line}: {error}"
            );
            assert!(!error.contains("hush"), "{error}");
        }
    }
}
