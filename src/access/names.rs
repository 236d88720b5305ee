//! Checks the names in `allow-callers`, `rules` and `groups` against the callers that there can be.
//! A message gives a name's position and not its text, which may be a token written in its place.

use foldhash::HashSet;

use super::caller::Caller;
use super::tokens::Tokens;
use crate::config::{Config, GROUP, Rule, Server};

pub(super) struct Names<'a> {
    config: &'a Config,
    tokens: &'a Tokens,
    /// `None` with `--jwks`, whose callers are not known until they come.
    known: Option<HashSet<&'a str>>,
}

impl<'a> Names<'a> {
    pub fn new(config: &'a Config, tokens: &'a Tokens) -> Names<'a> {
        let known = tokens.values().filter_map(Caller::own_name).collect();
        Names { config, tokens, known: config.access.jwks.is_none().then_some(known) }
    }

    /// Whether an entry in a list of callers can be known to be nobody's name and no group's.
    pub fn is_unknown(&self, entry: &str) -> bool {
        self.known.as_ref().is_some_and(|known| match entry.strip_prefix(GROUP) {
            Some(group) => !self.config.access.groups.is_defined(group),
            None => !known.contains(entry),
        })
    }

    /// Fails for a rule that cannot apply to those whom it means. A name that has no token only
    /// gets a warning, so that removing a token never makes a reload fail.
    pub fn check(&self) -> Result<(), String> {
        for server in &self.config.servers {
            let rules = (1..).zip(&server.rules).filter(|(_, rule)| rule.is_selective());
            for (place, rule) in rules {
                let subject = format!("server {:?}: rule {place}", server.name);
                self.check_rule(rule, &subject).map_err(|why| format!("{subject}: {why}"))?;
            }
            self.warn_of_allow_callers(server);
            self.warn_of_nameless(server);
        }
        for (group, members) in self.config.access.groups.iter() {
            if let count @ 1.. = members.iter().filter(|name| self.is_unknown(name)).count() {
                let all = members.len();
                log::warn!("group {group:?}: {count} of its {all} members match nobody: {NO_NAME}");
            }
        }
        Ok(())
    }

    fn check_rule(&self, rule: &Rule, subject: &str) -> Result<(), String> {
        let access = &self.config.access;
        if !access.has_several_callers() {
            return Err("callers cannot be told apart without --token-file or --jwks".to_owned());
        }
        for (place, entry) in (1..).zip(&rule.callers) {
            let Some(group) = entry.strip_prefix(GROUP) else {
                if access.groups.is_defined(entry) && !self.has_token(entry) {
                    log::warn!("{subject}: {entry:?} is taken for a caller; write {GROUP}{entry}");
                } else if self.is_unknown(entry) {
                    log::warn!("{subject}: entry {place} of callers matches nobody: {NO_NAME}");
                }
                continue;
            };
            if access.groups.is_defined(group) {
                continue;
            }
            let is_near = |other: &&str| {
                strsim::osa_distance(&other.to_lowercase(), &group.to_lowercase()) <= 1
            };
            let near = access.groups.iter().map(|(other, _)| other).find(is_near);
            let hint = near.map_or(String::new(), |near| format!("; did you mean {near:?}?"));
            let cause = format!("{group:?} is not in \"groups\" under \"standpipe\"");
            if self.known.is_some() {
                return Err(format!("{cause}, and there is no --jwks{hint}"));
            } else if near.is_some() {
                log::warn!("{subject}: {cause}, so only a JWT can be in it{hint}");
            }
        }
        Ok(())
    }

    fn has_token(&self, name: &str) -> bool {
        self.tokens.values().any(|caller| caller.own_name() == Some(name))
    }

    fn warn_of_allow_callers(&self, server: &Server) {
        for (place, entry) in (1..).zip(server.allow_callers.iter().flatten()) {
            if self.is_unknown(entry) {
                let name = &server.name;
                log::warn!(
                    "server {name:?}: entry {place} of allow-callers admits nobody: {NO_NAME}"
                );
            }
        }
    }

    /// A caller with no name gets past every rule but one for everybody.
    fn warn_of_nameless(&self, server: &Server) {
        if server.allow_callers.is_some() || !server.rules.iter().any(Rule::is_selective) {
            return;
        }
        let has_bare = self.tokens.values().any(|caller| caller.own_name().is_none());
        let nameless = [(has_bare, "a bare token"), (self.config.stdio, "the client of --stdio")];
        for (_, who) in nameless.into_iter().filter(|(is_here, _)| *is_here) {
            log::warn!(
                "server {:?}: {who} has no name, so only a rule for * applies to it",
                server.name
            );
        }
    }
}

const NO_NAME: &str = "no such NAME is in --token-file, and there is no --jwks";
