//! Names on the merged endpoint, and which server's resource a URI looks like.

use std::collections::BTreeSet;

use aws_lc_rs::digest::{SHA256, digest};

use crate::config::units::hex;

/// Clients put a prefix of their own before a name, and models take 64 characters in all.
const MAX_NAME: usize = 48;
/// What is kept of a name that ends in `_` and eight hex digits.
const KEPT: usize = MAX_NAME - 9;

/// A prefix is never shortened to less than this, which ends in `-` and four hex digits.
const MIN_PREFIX: usize = 8;
/// What is left of a prefix before a name that must be cut whatever the prefix gives up.
pub const PREFIX_OF_CUT: usize = 16;

/// `PREFIX__NAME` in the characters that clients accept. Where that is too long the prefix gives way
/// first, since a model chooses a tool by its name. It ends in a hash where the name had to be cut,
/// or where `hashed` asks for one to tell two names apart. With no prefix a name is the server's own.
pub fn merged(prefix: &str, name: &str, hashed: bool) -> String {
    if prefix.is_empty() {
        return name.to_owned();
    }
    let room = if hashed { KEPT } else { MAX_NAME }.saturating_sub(name.chars().count() + 2);
    let room = if room < MIN_PREFIX { PREFIX_OF_CUT } else { room };
    let shown = accepted(&format!("{}__{name}", shortened(prefix, room)));
    cut(shown, hashed, || format!("{prefix}__{name}"))
}

/// The name that version 0.1.0 showed, which clients have stored.
pub fn former(prefix: &str, name: &str, hashed: bool) -> String {
    let whole = if prefix.is_empty() { name.to_owned() } else { format!("{prefix}__{name}") };
    cut(accepted(&whole), hashed, || whole)
}

fn cut(mut shown: String, hashed: bool, whole: impl FnOnce() -> String) -> String {
    if hashed || shown.len() > MAX_NAME {
        shown.truncate(KEPT);
        shown.push('_');
        shown.push_str(&hash(&whole(), 4));
    }
    shown
}

/// The prefix in no more than `room` characters. A hash tells it from others that start alike.
fn shortened(prefix: &str, room: usize) -> String {
    match prefix.len() > room {
        true => format!("{}-{}", &prefix[..room - 5], hash(prefix, 2)),
        false => prefix.to_owned(),
    }
}

fn hash(text: &str, bytes: usize) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    hex(&hash.as_ref()[..bytes])
}

/// `name` with `_` for each character that clients refuse.
pub fn accepted(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// The start of a merged name that tells which server's it is, even if it was cut within its prefix.
pub fn stem(name: &[u8]) -> &[u8] {
    let prefix = prefix_of(name).unwrap_or(name);
    &prefix[..prefix.len().min(KEPT - 1)]
}

/// The [`stem`] of every name with this prefix.
pub fn stems(prefix: &str) -> BTreeSet<Vec<u8>> {
    (MIN_PREFIX..MAX_NAME - 1)
        .map(|room| shortened(prefix, room))
        .chain([prefix.to_owned()])
        .map(|spelling| stem(spelling.as_bytes()).to_vec())
        .collect()
}

pub fn prefix_of(name: &[u8]) -> Option<&[u8]> {
    name.windows(2).position(|pair| pair == b"__").map(|end| &name[..end])
}

/// Whether `uri` could come from `template`. If so, how many characters the template fixes.
pub fn fit(template: &str, uri: &str) -> Option<usize> {
    let mut parts = template.split('{');
    let first = parts.next()?;
    let mut rest = uri.strip_prefix(first)?;
    let mut fixed = first.len();
    // The end is compared first, since that rules most templates out with no search.
    let last = parts.next_back().map(literal_of);
    rest = rest.strip_suffix(last.unwrap_or_default())?;
    for literal in parts.map(literal_of) {
        fixed += literal.len();
        rest = rest.split_once(literal)?.1;
    }
    (last.is_some() || rest.is_empty()).then_some(fixed + last.map_or(0, str::len))
}

/// What follows a template's expression.
fn literal_of(part: &str) -> &str {
    part.split_once('}').map_or(part, |(_, literal)| literal)
}

pub fn scheme(uri: &str) -> &str {
    uri.split_once(':').map_or("", |(scheme, _)| scheme)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_prefixed_and_kept_to_accepted_characters() {
        assert_eq!(merged("git", "log", false), "git__log");
        assert_eq!(merged("", "log", false), "log");
        assert_eq!(merged("fs", "read.fïle", false), "fs__read_f_le");
        assert_eq!(prefix_of(b"git___hidden__x"), Some(&b"git"[..]));
    }

    #[test]
    fn a_long_name_is_cut_with_a_stable_hash() {
        assert_eq!(merged("s", &"a".repeat(45), false).len(), 48);
        assert_eq!(merged("s", &"a".repeat(46), false), format!("s__{}_8e547ad4", "a".repeat(36)));
        assert_ne!(merged("s", &"a".repeat(46), false), merged("s", &"a".repeat(47), false));
    }

    #[test]
    fn every_spelling_fits_and_leads_back_to_its_prefix() {
        for prefix in (1..60).flat_map(|n| ["p".repeat(n), "p_".repeat(n) + "q"]) {
            let stems = stems(&prefix);
            for (name, hashed) in (0..60).flat_map(|n| [false, true].map(|it| ("é".repeat(n), it)))
            {
                for shown in [merged(&prefix, &name, hashed), former(&prefix, &name, hashed)] {
                    assert!(shown.len() <= MAX_NAME && stems.contains(stem(shown.as_bytes())));
                }
            }
        }
    }

    #[test]
    fn a_uri_fits_the_templates_that_could_have_made_it() {
        assert_eq!(fit("db://{table}/rows/{id}", "db://users/rows/7"), Some(11));
        assert_eq!(fit("db://{table}/rows/{id}", "db://users/columns/7"), None);
        assert_eq!(fit("file:///{+path}.md", "file:///a/b.md"), Some(11));
        assert_eq!(fit("file:///{+path}.md", "file:///a/b.txt"), None);
        assert_eq!(fit("a://b", "a://b/c"), None);
    }
}
