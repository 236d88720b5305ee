//! The one rule that turns a server's name into the word used in routes, prefixes and metrics.
//! Clients store the result, so the rule must never change.

use std::fmt::Write;

/// Pairs of an ASCII replacement and the accented Latin letters that it replaces.
const FOLDS: &[(&str, &str)] = &[
    ("a", "àáâãäåāăą"),
    ("ae", "æ"),
    ("c", "çćĉċč"),
    ("d", "ďđð"),
    ("e", "èéêëēĕėęě"),
    ("g", "ĝğġģ"),
    ("i", "ìíîïĩīĭįı"),
    ("l", "ĺļľł"),
    ("n", "ñńņň"),
    ("o", "òóôõöøōŏő"),
    ("oe", "œ"),
    ("r", "ŕŗř"),
    ("s", "śŝşšș"),
    ("ss", "ß"),
    ("t", "ţťț"),
    ("u", "ùúûüũūŭůűų"),
    ("y", "ýÿŷ"),
    ("z", "źżž"),
];

/// Keeps ASCII letters, digits, `-` and `_`, drops accents, and turns any other run into one `-`.
/// If that loses letters of another script, or leaves no letter or digit, a hash is appended.
pub fn slug(name: &str) -> String {
    let mut slug = String::new();
    let (mut gap, mut lost) = (false, false);
    for c in name.chars().filter(|c| !('\u{300}'..='\u{36f}').contains(c)) {
        let Some(plain) = plain(c) else {
            gap = true;
            lost |= c.is_alphanumeric();
            continue;
        };
        if gap && !slug.is_empty() && !slug.ends_with('-') && plain != "-" {
            slug.push('-');
        }
        gap = false;
        slug.push_str(&plain);
    }
    if !slug.contains(|c: char| c.is_ascii_alphanumeric()) {
        (slug, lost) = ("server".to_owned(), true);
    }
    if lost {
        let fnv = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let _ = write!(slug, "-{:08x}", name.bytes().fold(0x811c_9dc5, fnv));
    }
    slug
}

fn plain(c: char) -> Option<String> {
    if c.is_ascii() {
        return (c.is_ascii_alphanumeric() || c == '-' || c == '_').then(|| c.to_string());
    }
    let lower = c.to_lowercase().next()?;
    let (plain, _) =
        FOLDS.iter().find(|(plain, marked)| marked.contains(lower) || plain.chars().eq([lower]))?;
    Some(if c == lower { (*plain).to_owned() } else { plain.to_ascii_uppercase() })
}

/// A slug with no `__` inside and no `_` at its end, so that `PREFIX__NAME` splits in one way only.
pub fn prefix(slug: &str) -> String {
    let mut chars: Vec<char> = slug.trim_end_matches('_').chars().collect();
    chars.dedup_by(|a, b| *a == '_' && *b == '_');
    chars.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_slugs() {
        for (name, expected) in [
            ("git_Hub-2", "git_Hub-2"),
            ("microsoft/playwright-mcp", "microsoft-playwright-mcp"),
            ("@scope/pkg.js", "scope-pkg-js"),
            (" My Server - (dev) ", "My-Server-dev"),
            ("Météo Straße", "Meteo-Strasse"),
            ("Me\u{301}te\u{301}o", "Meteo"),
            ("École İzmir", "Ecole-Izmir"),
            ("../🔥 hot", "hot"),
            ("", "server-811c9dc5"),
        ] {
            assert_eq!(slug(name), expected);
            assert_eq!(slug(expected), expected);
        }
    }

    #[test]
    fn names_in_other_scripts_stay_apart() {
        assert!(slug("天气 api").starts_with("api-"));
        assert_ne!(slug("天气 api"), slug("地图 api"));
        assert_ne!(slug("погода"), slug("карты"));
    }

    #[test]
    fn a_prefix_never_holds_the_separator() {
        assert_eq!(prefix("a___b__"), "a_b");
    }
}
