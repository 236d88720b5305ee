//! Names on the merged endpoint, and which server's resource a URI looks like.

use aws_lc_rs::digest::{SHA256, digest};

/// Clients put a prefix of their own before a name, and models take 64 characters in all.
const MAX_NAME: usize = 48;
/// What is kept of a name that ends in `_` and eight hex digits.
const KEPT: usize = MAX_NAME - 9;

/// `PREFIX__NAME` in the characters that clients accept. It ends in a hash of the whole where it
/// had to be cut, or where `hashed` asks for one to tell two names apart.
pub fn merged(prefix: &str, name: &str, hashed: bool) -> String {
    let whole = if prefix.is_empty() { name.to_owned() } else { format!("{prefix}__{name}") };
    let mut shown = accepted(&whole);
    if hashed || shown.len() > MAX_NAME {
        shown.truncate(KEPT);
        shown.push('_');
        let hash = digest(&SHA256, whole.as_bytes());
        shown.extend(hash.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")));
    }
    shown
}

/// `name` with `_` for each character that clients refuse.
pub fn accepted(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// Whether every name with this prefix starts with it and `__`, even when cut.
pub fn shows_prefix(prefix: &str) -> bool {
    !prefix.is_empty() && prefix.len() + 2 <= KEPT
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
    fn a_uri_fits_the_templates_that_could_have_made_it() {
        assert_eq!(fit("db://{table}/rows/{id}", "db://users/rows/7"), Some(11));
        assert_eq!(fit("db://{table}/rows/{id}", "db://users/columns/7"), None);
        assert_eq!(fit("file:///{+path}.md", "file:///a/b.md"), Some(11));
        assert_eq!(fit("file:///{+path}.md", "file:///a/b.txt"), None);
        assert_eq!(fit("a://b", "a://b/c"), None);
    }
}
