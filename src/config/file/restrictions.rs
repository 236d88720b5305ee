//! What a file restricts from outside its entries: which servers run, and which of their tools are
//! offered. Where a client's rule has no exact equal here, the stricter reading is taken.

use std::collections::{HashMap, HashSet};

use super::tree::{Node, Value};
use crate::config::clients::{self, CLIENTS, Client, Restriction};
use crate::config::filter::{self, ToolFilter};
use crate::config::settings::ServerBuilder;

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
    sandbox: Option<String>,
    /// The key of a list that could not be read.
    unreadable: Option<String>,
}

impl<'a> Restrictions<'a> {
    /// Reads the restrictions in `scopes`, the objects of a file of `owner`.
    pub fn read(scopes: &[&'a Node], owner: Option<&Client>) -> Restrictions<'a> {
        let mut all = Restrictions::default();
        for client in CLIENTS {
            let is_anothers = owner.is_some_and(|owner| owner.name != client.name);
            for (path, kind) in client.restrictions {
                // These keys have plain names, which mean other things in other clients' files.
                use Restriction::{Profiles, Sandbox, ToolRules};
                if is_anothers && matches!(kind, ToolRules(_) | Profiles | Sandbox) {
                    continue;
                }
                for node in scopes.iter().flat_map(|scope| scope.find(path)) {
                    all.add(path.replace('/', "."), *kind, node);
                }
            }
        }
        all
    }

    fn add(&mut self, key: String, kind: Restriction, node: &'a Node) {
        let items = node.list().unwrap_or(std::slice::from_ref(node)).iter();
        let names = items.map(|item| item.get("serverName").unwrap_or(item).text().map(str::trim));
        let denies = matches!(kind, Restriction::NotServers | Restriction::NotTools(_));
        if denies && names.clone().any(|name| name.is_err()) {
            self.unreadable = Some(key.clone());
        }
        let names = names.flatten();
        let by_name = names.clone().map(|name| (name.to_lowercase(), key.clone()));
        let globs = |effect| names.clone().map(|glob| (glob.to_owned(), effect)).collect();
        let (spellings, rules): (&[&str], _) = match kind {
            Restriction::OnlyServers => return self.only.push((key, names.collect())),
            Restriction::NotServers => return self.excluded.extend(by_name),
            Restriction::NotOthersServers => return self.excluded_elsewhere.extend(by_name),
            Restriction::Sandbox if node.text().is_err() || node.is_off() => return,
            Restriction::Sandbox => return self.sandbox = Some(key),
            Restriction::NotTools(spellings) => (spellings, globs(Effect::Deny)),
            Restriction::AskTools(spellings) => (spellings, globs(Effect::Ask)),
            Restriction::ToolRules(spellings) => (spellings, rules(node)),
            Restriction::Profiles => (&["{}:"], profile_rules(node).unwrap_or_default()),
        };
        self.tools.push(Rules { key, spellings, rules });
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
            Some(format!("it asks for a sandbox ({key}), and standpipe has none"))
        } else {
            let closed = self.tools.iter().find(|rules| rules.for_server(name).0.is_closed());
            closed.map(|rules| format!("{} denies all of its tools", rules.key))
        }
    }

    pub fn narrow(&self, builder: &mut ServerBuilder) {
        for rules in &self.tools {
            let (ToolFilter { allow, deny }, asks) = rules.for_server(&builder.server.name);
            allow.inspect(|globs| builder.server.tools.narrow(globs));
            builder.server.tools.deny.extend(deny);
            if asks {
                builder.in_client.approval = Some(rules.key.clone());
            }
        }
    }
}

impl Rules {
    /// The filter for one server, and whether a rule that names it asks for the user's approval.
    fn for_server(&self, name: &str) -> (ToolFilter, bool) {
        let plain = clients::spelt(name);
        let spelt = |it: &&str| [it.replace("{}", name), it.replace("{}", &plain)];
        let prefixes: Vec<_> = self.spellings.iter().flat_map(spelt).collect();
        let (mut tools, mut asks) = (ToolFilter::default(), false);
        for (glob, effect) in &self.rules {
            let mut found = prefixes.iter().map(|prefix| match prefix.trim_end_matches('_') {
                whole if whole == glob => vec!["*"],
                _ => filter::after_prefix(glob, prefix),
            });
            for rest in found.find(|rests| !rests.is_empty()).unwrap_or_default() {
                asks |= *effect == Effect::Ask && !glob.starts_with('*');
                match (rest, effect) {
                    ("*", Effect::Deny) => tools.allow = Some(Vec::new()),
                    ("*", _) => tools = ToolFilter::default(),
                    (_, Effect::Deny) => tools.deny.push(rest.to_owned()),
                    _ => tools.allow.iter_mut().for_each(|allow| allow.push(rest.to_owned())),
                }
            }
        }
        (tools, asks)
    }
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
