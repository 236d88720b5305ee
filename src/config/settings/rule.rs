//! The keys of one of a server's `rules`.

use serde_json::json;

use super::setting::Form::{List, Switch};
use super::setting::Setting;
use crate::config::rules::{EVERYBODY, GROUP, Rule};

pub static RULE: &[Setting<Rule>] = &[
    Setting {
        name: "callers",
        form: List("CALLER"),
        help: "Apply the rule to these callers: token names, JWT subjects, group:NAME, or * for \
               everybody.",
        set: |rule, v| {
            v.items
                .iter()
                .map(|it| caller(it))
                .collect::<Result<_, _>>()
                .map(|it| rule.callers = it)
        },
        get: |rule| json!(rule.callers),
    },
    Setting {
        name: "allow-tools",
        form: List("GLOB"),
        help: "Leave them only the tools that match.",
        set: |rule, v| {
            rule.tools.allow = Some(v.items.to_vec());
            Ok(())
        },
        get: |rule| json!(rule.tools.allow),
    },
    Setting {
        name: "deny-tools",
        form: List("GLOB"),
        help: "Take from them the tools that match, in any case.",
        set: |rule, v| {
            rule.tools.deny = v.items.iter().map(|glob| glob.trim().to_owned()).collect();
            Ok(())
        },
        get: |rule| json!(rule.tools.deny),
    },
    Setting {
        name: "read-only",
        form: Switch,
        help: "Leave them only the tools that declare readOnlyHint: true.",
        set: |rule, v| v.switch().map(|on| rule.read_only = on),
        get: |rule| json!(rule.read_only),
    },
];

/// An entry that matches nobody would leave open what the rule was meant to close. No error quotes
/// it, since it may be a token.
fn caller(entry: &str) -> Result<String, String> {
    let entry = entry.trim();
    let (kind, name) = entry.split_once(':').map_or(("", entry), |(a, b)| (a.trim(), b.trim()));
    let is_group = ["group", "groups"].iter().any(|word| kind.eq_ignore_ascii_case(word));
    if entry.is_empty() || is_group && name.is_empty() {
        Err("a name is empty".to_owned())
    } else if entry.contains('*') && entry != EVERYBODY {
        Err("a name is not a glob: use a group, or * alone for everybody".to_owned())
    } else {
        Ok(if is_group { format!("{GROUP}{name}") } else { entry.to_owned() })
    }
}
