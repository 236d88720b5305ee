//! The scan for `${...}` and `${cmd:...}`. The code that runs a command is not included.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/config/expand.rs"]
mod expand;

use expand::{Reference, Syntax, expand};

const SYNTAXES: [Syntax; 5] =
    [Syntax::File, Syntax::WithFiles, Syntax::BareDollar, Syntax::BareBraces, Syntax::Argument];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = &*String::from_utf8_lossy(input);
    let listed: Vec<_> = expand::commands(text).collect();
    for line in &listed {
        assert!(text.contains(&format!("${{cmd:{line}}}")) && is_balanced(line));
        assert!(!line.trim_matches(' ').is_empty() && !line.starts_with('-'));
    }
    for syntax in SYNTAXES {
        let (found, kept) = scan(text, syntax, None);
        assert!(found.iter().all(|line| listed.contains(&&**line)));
        assert!(kept.is_none_or(|kept| kept == text || text.contains("$${")));
        assert_eq!(scan(text, syntax, Some("${cmd:value}$")).0, found);

        let whole = format!("${{cmd:x{text}}}");
        if is_balanced(text) {
            assert_eq!(
                scan(&whole, syntax, Some("v")),
                (vec![format!("x{text}")], Some("v".into()))
            );
        }
    }
    let escaped = text.replace("${", "$${");
    assert_eq!(scan(&escaped, Syntax::File, Some("v")), (Vec::new(), Some(text.into())));
});

/// The commands that are found, and the text with `value` for every reference.
fn scan(text: &str, syntax: Syntax, value: Option<&str>) -> (Vec<String>, Option<String>) {
    let mut found = Vec::new();
    let expanded = expand(text, syntax, |reference| {
        if let Reference::Command(line) = reference {
            found.push(line.to_owned());
        }
        Ok(value.map(Into::into))
    });
    (found, expanded.ok())
}

fn is_balanced(text: &str) -> bool {
    let step = |open: usize, c| match c {
        '{' => Some(open + 1),
        '}' => open.checked_sub(1),
        _ => Some(open),
    };
    text.chars().try_fold(0, step) == Some(0)
}

// The scan names these two in its parent.
mod commands {
    use std::collections::BTreeMap;
    use std::ffi::OsString;
    use std::path::Path;

    pub enum Commands {}

    impl Commands {
        pub fn value(
            &self,
            _: &str,
            _: &Path,
            _: &BTreeMap<OsString, OsString>,
        ) -> Result<Option<String>, String> {
            match *self {}
        }
    }
}

mod units {
    /// The scan asks only of a run of letters, digits and `_`.
    pub fn is_variable_name(text: &str) -> bool {
        text.starts_with(|c: char| !c.is_ascii_digit())
    }
}
