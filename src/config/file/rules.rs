//! Reads `rules` and `groups`. Whatever is not understood is an error, since a rule that is passed
//! over leaves its tools open.

use super::keys;
use super::resolver::Resolver;
use super::tree::{Node, Value, is_comment};
use crate::config::rules::{GROUP, Groups, MAX_RULES, Rule};
use crate::config::settings::{Form, RULE, Setting};

/// Adds to the rules that a server has by default.
pub fn add_rules(to: &mut Vec<Rule>, node: &Node, resolver: &mut Resolver) -> Result<(), String> {
    if is_none(node) {
        return Ok(());
    }
    for (place, item) in (1..).zip(node.list()?) {
        if to.len() == MAX_RULES {
            return Err(format!("a server may have {MAX_RULES}: put callers in groups"));
        }
        to.push(rule(item, resolver).map_err(|why| format!("rule {place}: {why}"))?);
    }
    Ok(())
}

fn rule(node: &Node, resolver: &mut Resolver) -> Result<Rule, String> {
    let (mut rule, known) = (Rule::default(), || RULE.iter().map(|setting| setting.name));
    for (key, value) in node.table()?.iter().filter(|(key, _)| !is_comment(key)) {
        let setting = RULE.iter().find(|setting| setting.name == key).ok_or_else(|| {
            let all = || format!("; a rule has {}", known().collect::<Vec<_>>().join(", "));
            format!("no such key as {key:?}{}", keys::suggestion(key, known()).unwrap_or_else(all))
        })?;
        keys::apply(setting, &mut rule, value, resolver).map_err(|why| format!("{key}: {why}"))?;
    }
    if rule.callers.is_empty() {
        return Err("needs callers: names, group:NAME, or * for everybody".to_owned());
    }
    if rule.tools.is_open() && ["deny-tools", "read-only"].iter().all(|it| node.get(it).is_none()) {
        return Err("needs allow-tools, deny-tools or read-only".to_owned());
    }
    Ok(rule)
}

fn is_none(node: &Node) -> bool {
    matches!(node.value, Value::Null) || node.is_off() || node.list().is_ok_and(<[Node]>::is_empty)
}

/// The members of what may be meant as rules: of each item, or of a value that lacks its array.
fn members(node: &Node) -> impl Iterator<Item = &(String, Node)> {
    node.list().unwrap_or(std::slice::from_ref(node)).iter().flat_map(Node::members)
}

/// A `callers` that is an object is something else, such as a server of that name.
fn has_callers(node: &Node) -> bool {
    members(node).any(|(key, value)| key == "callers" && !matches!(value.value, Value::Table(_)))
}

fn has_key_like_a_rules(node: &Node) -> bool {
    members(node).any(|(key, _)| RULE.iter().any(|ours| keys::is_near(key, ours.name)))
}

/// Whether a key that is not read seems to hold rules. Other programs have keys named `rules` too.
pub fn are_rules(name: &str, node: &Node) -> bool {
    has_callers(node) || keys::is_near(name, "rules") && has_key_like_a_rules(node)
}

/// Whether the value of an entry's `rules` is another program's.
pub fn are_foreign(node: &Node) -> bool {
    !(is_none(node) || has_callers(node) || node.list().is_ok() && has_key_like_a_rules(node))
}

static MEMBERS: Setting<Vec<String>> = Setting {
    name: "groups",
    form: Form::List("NAME"),
    help: "",
    set: |members, v| {
        *members = v.items.iter().map(|name| name.trim().to_owned()).collect();
        match members.iter().any(|name| name.starts_with(GROUP) || name.contains('*')) {
            true => Err("a member is one caller's name, not a group or a glob".to_owned()),
            false => Ok(()),
        }
    },
    get: |members| members.as_slice().into(),
};

/// Adds to the groups of earlier files.
pub fn add_groups(to: &mut Groups, node: &Node, resolver: &mut Resolver) -> Result<(), String> {
    if matches!(node.value, Value::Null) {
        return Ok(());
    }
    for (group, node) in node.table()?.iter().filter(|(group, _)| !is_comment(group)) {
        let mut members = Vec::new();
        keys::apply(&MEMBERS, &mut members, node, resolver)
            .map_err(|why| format!("{group:?}: {why}"))?;
        to.add(group.strip_prefix(GROUP).unwrap_or(group).trim(), members);
    }
    Ok(())
}
