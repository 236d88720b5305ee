//! Which tools a server's `allow-tools` and `deny-tools` let through.

/// `allow-tools` and `deny-tools`, as globs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolFilter {
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
    /// Some denials name tools as a client shows them, which is `db_drop` for `db.drop`.
    pub has_shown_names: bool,
}

impl ToolFilter {
    /// Whether every tool passes.
    pub fn is_open(&self) -> bool {
        self.allow.is_none() && self.deny.is_empty()
    }

    /// Whether nothing is allowed.
    pub(super) fn is_closed(&self) -> bool {
        self.allow.as_ref().is_some_and(Vec::is_empty)
    }

    /// Allows only what `globs` allow too. Where two globs overlap in part, both are lost.
    pub(super) fn narrow(&mut self, globs: &[String]) {
        if globs.iter().any(|glob| glob == "*") {
            return;
        }
        let Some(old) = &self.allow else { return self.allow = Some(globs.to_vec()) };
        let covers = |wide: &String, glob: &String| {
            !(wide.contains('?') && glob.contains('*')) && matches(wide, glob, is_exact)
        };
        let within = |list: &[String], glob: &String| list.iter().any(|wide| covers(wide, glob));
        let kept = old.iter().filter(|glob| within(globs, glob) && !globs.contains(glob));
        self.allow = Some(globs.iter().filter(|it| within(old, it)).chain(kept).cloned().collect());
    }

    /// Some servers trim a tool's name or ignore its case, so `deny` matches those spellings too.
    /// `allow` matches only the exact spelling.
    pub fn permits(&self, name: &str) -> bool {
        let allows = |globs: &Vec<String>| globs.iter().any(|glob| matches(glob, name, is_exact));
        let bare =
            name.trim_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
        let is_like = |wanted, found| {
            fold(wanted) == fold(found) || self.has_shown_names && is_shown_as(found, wanted)
        };
        self.allow.as_ref().is_none_or(allows)
            && !self
                .deny
                .iter()
                .any(|glob| matches(glob, name, is_like) || matches(glob, bare, is_like))
    }
}

/// The globs that the rest of a name must match, for `prefix` and that rest to match `glob`.
pub(super) fn after_prefix<'a>(glob: &'a str, prefix: &str) -> Vec<&'a str> {
    let mut rests = vec![glob];
    for found in prefix.chars() {
        let mut next = Vec::new();
        for rest in rests {
            let mut after = rest.trim_start_matches('*').chars();
            next.extend(rest.starts_with('*').then_some(rest));
            let fits = after.next().is_some_and(|wanted| wanted == '?' || wanted == found);
            next.extend(fits.then_some(after.as_str()));
        }
        next.sort_by_key(|rest| rest.len());
        next.dedup();
        rests = next;
    }
    rests.retain(|rest| !rest.is_empty());
    rests
}

pub(super) fn matches_exactly(glob: &str, name: &str) -> bool {
    matches(glob, name, is_exact)
}

fn is_exact(wanted: char, found: char) -> bool {
    wanted == found
}

fn is_shown_as(own: char, shown: char) -> bool {
    shown == '_' && own != '-' && !own.is_alphanumeric()
}

/// Converts to upper case first, so that `ſ` and `ı` fold to `s` and `i`.
fn fold(c: char) -> char {
    c.to_uppercase().flat_map(char::to_lowercase).next().unwrap_or(c)
}

/// `*` is any run of characters and `?` any one. Only the last `*` is ever retried, which bounds
/// the time by the product of the two lengths.
fn matches(glob: &str, name: &str, is_same: impl Fn(char, char) -> bool) -> bool {
    let (mut glob, mut name) = (glob.chars(), name.chars());
    let mut retry = None;
    loop {
        let wanted = glob.next();
        if wanted == Some('*') {
            retry = Some((glob.clone(), name.clone()));
            continue;
        }
        match (wanted, name.next()) {
            (None, None) => return true,
            (Some(wanted), Some(found)) if wanted == '?' || is_same(wanted, found) => {}
            _ => {
                let Some((after_star, rest)) = &mut retry else { return false };
                if rest.next().is_none() {
                    return false;
                }
                (glob, name) = (after_star.clone(), rest.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(allow: Option<&[&str]>, deny: &[&str]) -> ToolFilter {
        let owned = |globs: &[&str]| globs.iter().map(|glob| (*glob).to_owned()).collect();
        ToolFilter { allow: allow.map(owned), deny: owned(deny), has_shown_names: false }
    }

    #[test]
    fn globs_match_whole_names() {
        for (glob, name, expected) in [
            ("read", "read", true),
            ("read", "read_file", false),
            ("read*", "read", true),
            ("*_file", "read_a_file", true),
            ("*_file", "read_files", false),
            ("a*b*c", "abxbcbc", true),
            ("caf?", "café", true),
            ("caf?", "caf", false),
            ("*", "", true),
        ] {
            assert_eq!(filter(Some(&[glob]), &[]).permits(name), expected, "{glob} {name}");
        }
    }

    #[test]
    fn a_glob_over_prefixed_names_becomes_globs_over_the_rest() {
        for (glob, expected) in [
            ("git_log", &["log"][..]),
            ("g*", &["*"]),
            ("g?t_*", &["*"]),
            ("*_rm", &["rm", "*_rm"]),
            ("git_", &[]),
            ("github_*", &[]),
        ] {
            assert_eq!(after_prefix(glob, "git_"), expected, "{glob}");
        }
    }

    #[test]
    fn narrowing_never_allows_more() {
        for (old, new, expected) in [
            (&["read_*"][..], &["read_a", "write"][..], &["read_a"][..]),
            (&["a", "b"], &["a", "c"], &["a"]),
            (&["read_a"], &["read_*"], &["read_a"]),
            (&["a"], &["*"], &["a"]),
            (&["a?"], &["a*"], &["a?"]),
        ] {
            let mut tools = filter(Some(old), &[]);
            tools.narrow(&filter(None, new).deny);
            assert_eq!(tools, filter(Some(expected), &[]));
        }
    }

    #[test]
    fn a_denial_covers_other_spellings_and_beats_an_allowance() {
        let tools = filter(Some(&["*"]), &["Kiss"]);
        for name in ["kiss", "KISS", " kiss\n", "kiss\0", "\u{212a}ıſs"] {
            assert!(!tools.permits(name), "{name:?}");
        }
        assert!(tools.permits("kisses"));
        assert!(filter(None, &["db_*"]).permits("db.drop"));
        let shown = ToolFilter { has_shown_names: true, ..filter(None, &["db_drop"]) };
        let permitted = ["db.drop", "db/drop", "db-drop"].map(|name| shown.permits(name));
        assert_eq!(permitted, [false, false, true]);
    }

    #[test]
    fn an_allowance_is_exact_and_an_empty_one_admits_nothing() {
        assert!(!filter(Some(&["read"]), &[]).permits("READ"));
        assert!(!filter(Some(&[]), &[]).permits("read"));
        assert!(filter(None, &[]).permits("read"));
    }
}
