//! What a file restricts from outside its entries: which servers run, and which of their tools are
//! offered. Where a client's rule has no exact equal here, the stricter reading is taken.

use std::collections::{HashMap, HashSet};

use super::tree::{Node, Value};
use crate::config::clients::Restriction::{self, *};
use crate::config::clients::{self, CLIENTS, Client};
use crate::config::filter::{self, ToolFilter};
use crate::config::settings::ServerBuilder;
use crate::config::units;

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Allow,
    Ask,
    Deny,
}

/// Globs over the client's names for tools. The last that matches decides.
struct Rules {
    key: String,
    spellings: &'static [&'static str],
    rules: Vec<(String, Effect)>,
    /// They hold for one of the client's agents, so they are left to the client.
    is_for_agent: bool,
}

#[derive(Default)]
pub struct Restrictions<'a> {
    /// Each list of the only servers to run, with its key.
    only: Vec<(String, HashSet<&'a str>)>,
    /// The key that excludes each name, which is in lower case.
    excluded: HashMap<String, String>,
    excluded_elsewhere: HashMap<String, String>,
    tools: Vec<Rules>,
    /// The key that asks for a sandbox.
    pub(super) sandbox: Option<String>,
    /// The key of a list that could not be read.
    unreadable: Option<String>,
}

impl<'a> Restrictions<'a> {
    /// Reads the restrictions in `scopes`, the objects of a file of `owner`.
    pub fn read(scopes: &[&'a Node], owner: Option<&Client>) -> Restrictions<'a> {
        let mut all = Restrictions::default();
        for client in CLIENTS {
            let is_owner = owner.map(|owner| owner.name == client.name);
            // Some keys have plain names, which mean other things in other clients' files.
            let applies = |kind: &Restriction| match kind {
                ListedTools(_) => is_owner == Some(true),
                ToolRules(_) | AgentRules(_) | Profiles | Sandbox => is_owner != Some(false),
                _ => true,
            };
            for (path, kind) in client.restrictions.iter().filter(|(_, kind)| applies(kind)) {
                for node in scopes.iter().flat_map(|scope| scope.find(path)) {
                    all.add(path.replace('/', "."), *kind, node);
                }
            }
        }
        all
    }

    fn add(&mut self, key: String, kind: Restriction, node: &'a Node) {
        let names = names(node).into_iter();
        let denies = matches!(kind, NotServers | NotTools(_));
        if denies && names.clone().any(|name| name.is_none()) {
            self.unreadable = Some(key.clone());
        }
        let names = names.flatten();
        let by_name = names.clone().map(|name| (name.to_lowercase(), key.clone()));
        let globs = |effect| names.clone().map(move |glob| (glob.to_owned(), effect));
        let (spellings, rules): (&[&str], _) = match kind {
            OnlyServers => return self.only.push((key, names.collect())),
            NotServers => return self.excluded.extend(by_name),
            NotOthersServers => return self.excluded_elsewhere.extend(by_name),
            Sandbox if node.text().is_err() || node.is_off() => return,
            Sandbox => return self.sandbox = Some(key),
            NotTools(spellings) => (spellings, globs(Effect::Deny).collect()),
            AskTools(spellings) => (spellings, globs(Effect::Ask).collect()),
            ListedTools(spellings) => {
                let others = ("*".to_owned(), Effect::Deny);
                (spellings, [others].into_iter().chain(globs(Effect::Allow)).collect())
            }
            AgentRules(spellings) => {
                let limits = rules(node).into_iter().filter(|(_, it)| *it != Effect::Allow);
                (spellings, limits.map(|(glob, _)| (glob, Effect::Ask)).collect())
            }
            ToolRules(spellings) => (spellings, rules(node)),
            Profiles => (&["{}:"], profile_rules(node).unwrap_or_default()),
        };
        self.tools.push(Rules {
            key,
            spellings,
            rules,
            is_for_agent: matches!(kind, AgentRules(_)),
        });
    }

    /// Why the server `name` must not run. `is_own` says that it is in this same file.
    pub fn refusal(&self, name: &str, is_own: bool, has_command: bool) -> Option<String> {
        let lower = name.trim().to_lowercase();
        let elsewhere = self.excluded_elsewhere.get(&lower).filter(|_| !is_own);
        if let Some(key) = self.excluded.get(&lower).or(elsewhere) {
            Some(format!("{key} lists it"))
        } else if let Some((key, _)) = self.only.iter().find(|(_, only)| !only.contains(name)) {
            Some(format!("{key} does not list it"))
        } else if let Some(key) = &self.unreadable {
            Some(format!("{key} holds something other than names, which would not be enforced"))
        } else if let Some(key) = self.sandbox.as_ref().filter(|_| has_command) {
            Some(format!("it asks for a sandbox ({key}) of the client's own, unlike standpipe's"))
        } else {
            let closed = self.tools.iter().find(|rules| rules.for_server(name).0.is_closed());
            closed.map(|rules| format!("{} denies all of its tools", rules.key))
        }
    }

    pub fn narrow(&self, builder: &mut ServerBuilder) {
        for rules in &self.tools {
            let (ToolFilter { allow, deny, .. }, asked) = rules.for_server(&builder.server.name);
            allow.inspect(|globs| builder.server.tools.narrow(globs));
            builder.server.tools.has_shown_names |= !deny.is_empty();
            builder.server.tools.deny.extend(deny);
            if !asked.is_empty() {
                builder.in_client.rule = Some(rules.key.clone());
            }
            if !rules.is_for_agent {
                builder.in_client.asked.extend(asked);
            }
        }
    }
}

impl Rules {
    /// The filter for one server, and the globs that rules which name it ask the user about.
    fn for_server(&self, name: &str) -> (ToolFilter, Vec<String>) {
        let plain = clients::spelt(name);
        let spelt = |it: &&str| [it.replace("{}", name), it.replace("{}", &plain)];
        let prefixes: Vec<_> = self.spellings.iter().flat_map(spelt).collect();
        let (mut tools, mut asked) = (ToolFilter::default(), Vec::new());
        for (glob, effect) in &self.rules {
            let mut found =
                prefixes.iter().map(|prefix| match prefix.trim_end_matches(['_', '/']) {
                    whole if whole == glob => vec!["*"],
                    _ => filter::after_prefix(glob, prefix),
                });
            for rest in found.find(|rests| !rests.is_empty()).unwrap_or_default() {
                if *effect == Effect::Ask && !glob.starts_with('*') {
                    asked.push(rest.to_owned());
                }
                match (rest, effect) {
                    ("*", Effect::Deny) => tools.allow = Some(Vec::new()),
                    ("*", _) => tools = ToolFilter::default(),
                    (_, Effect::Deny) => tools.deny.push(rest.to_owned()),
                    _ => tools.allow.iter_mut().for_each(|allow| allow.push(rest.to_owned())),
                }
            }
        }
        (tools, asked)
    }
}

/// `None` stands for an item that is not a name. An object's keys are names, since people move the
/// entries that they do not want into one.
fn names(node: &Node) -> Vec<Option<&str>> {
    let is_entry = |it: &Node| {
        matches!(it.value, Value::Table(_)) || it.text().and_then(units::switch).is_ok()
    };
    if matches!(&node.value, Value::Table(members) if members.iter().all(|(_, it)| is_entry(it))) {
        let members = node.members().iter().filter(|(_, value)| !value.is_off());
        return members.map(|(name, _)| Some(name.trim())).collect();
    }
    let items = node.list().unwrap_or(std::slice::from_ref(node)).iter();
    items.map(|item| item.get("serverName").unwrap_or(item).text().ok().map(str::trim)).collect()
}

/// Reads one effect for every tool, an object of globs, or an array of `action` and `effect`.
fn rules(node: &Node) -> Vec<(String, Effect)> {
    let rule = |glob: &str, node: &Node| {
        let word = ["*", "default", "effect"].iter().find_map(|key| node.get(key)).unwrap_or(node);
        let effect = match word.text().ok()? {
            "true" | "allow" => Effect::Allow,
            "ask" | "confirm" => Effect::Ask,
            _ => Effect::Deny,
        };
        Some((glob.to_owned(), effect))
    };
    match &node.value {
        Value::Table(members) => members.iter().filter_map(|(glob, it)| rule(glob, it)).collect(),
        Value::List(items) => {
            // A tool has no resource, so a rule for some resources is not about it.
            let is_for_all =
                |item: &&Node| item.get("resource").is_none_or(|r| r.text() == Ok("*"));
            let items = items.iter().filter(is_for_all);
            items.filter_map(|item| rule(item.get("action")?.text().ok()?, item)).collect()
        }
        _ => rule("*", node).into_iter().collect(),
    }
}

/// The rules of the profile that Zed's agent starts with, over `SERVER:TOOL`.
fn profile_rules(agent: &Node) -> Option<Vec<(String, Effect)>> {
    let name = agent.get("default_profile").and_then(|name| name.text().ok()).unwrap_or("write");
    let profile = agent.get("profiles")?.get(name)?;
    let has_all =
        profile.get("enable_all_context_servers").map_or(name == "write", |it| !it.is_off());
    let mut all = vec![("*".to_owned(), if has_all { Effect::Allow } else { Effect::Deny })];
    for (server, node) in profile.get("context_servers").into_iter().flat_map(Node::members) {
        let tools = node.get("tools").into_iter().flat_map(rules);
        all.extend(tools.map(|(tool, effect)| (format!("{server}:{tool}"), effect)));
    }
    Some(all)
}
