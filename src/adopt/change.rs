//! Decides what becomes of one entry: the change to make, or the reason to make none.

use std::path::Path;

use super::edit::{Source, Splice};
use super::program::{self, Program};
use super::remote;
use super::stateful::is_stateful;
use super::user::User;
use super::wrapper::{self, Command};
use crate::config::file::{Node, Target, WrittenEntry, is_standpipe, within_share};

/// Keys with which the client does more to a child than start it, and what they do.
const MANAGING: &[(&str, &str)] = &[
    ("dev", "restarts or debugs it"),
    ("watchPaths", "restarts it when files change"),
    ("remote", "runs it on another machine"),
];

pub enum Verdict {
    Change(Change),
    /// The entry needs no change.
    Done,
    Left(String),
}

pub struct Change {
    pub splices: Vec<Splice>,
    /// What `wrapper::words` must give for the entry afterwards.
    pub words: Vec<String>,
    /// What the user is shown.
    pub summary: String,
}

/// What is the same for every entry of a file.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub source: Source<'a>,
    pub user: &'a User,
    /// The file's client cannot reach a URL.
    pub needs_connect: bool,
}

impl<'a> Context<'a> {
    /// `rule` says why the client must see the entry's own command.
    pub fn adopt(
        self,
        entry: &WrittenEntry<'a>,
        program: &Program,
        rule: Option<String>,
    ) -> Verdict {
        let rule = entry.confinement().or(rule);
        let verdict = entry.target().and_then(|target| {
            let (command, args) = match target {
                Target::Url(url) => return self.connect(entry, url, program, rule),
                Target::Command { command, args } => (command, args),
            };
            let command = Command::read(self.source, entry, command, args)?;
            match (within_share(&command.words), rule) {
                (Some(_), Some(rule)) => Err(format!("it is shared, but {rule}: use --undo")),
                (Some(inner), None) => self.repair(&command, inner, program),
                (None, Some(rule)) => Err(rule),
                (None, None) => wrap(entry, &command, program),
            }
        });
        verdict.unwrap_or_else(Verdict::Left)
    }

    pub fn undo(self, entry: &WrittenEntry<'a>) -> Verdict {
        let verdict = entry.target().and_then(|target| {
            let Target::Command { command, args } = target else { return Ok(Verdict::Done) };
            let command = Command::read(self.source, entry, command, args)?;
            let Some(inner) = within_share(&command.words) else {
                return Err("it runs standpipe, but not as adopt has it do".to_owned());
            };
            let flags = &command.words[..command.words.len() - inner.len()];
            if flags.iter().any(|flag| flag.starts_with("--sandbox")) {
                return Err("it would lose its sandbox: remove --sandbox first".to_owned());
            }
            let (splices, words, summary) = match inner {
                [_, _, url] if self.is_connected(inner) => {
                    (command.unwrap_url()?, std::slice::from_ref(url), "its url".to_owned())
                }
                _ => (command.unwrap(command.words.len() - inner.len())?, inner, brief(inner)),
            };
            Ok(Verdict::Change(Change { splices, words: owned(words), summary }))
        });
        match verdict {
            Err(_) if !mentions_standpipe(entry.node) => Verdict::Done,
            verdict => verdict.unwrap_or_else(Verdict::Left),
        }
    }

    fn connect(
        self,
        entry: &WrittenEntry,
        node: &Node,
        program: &Program,
        rule: Option<String>,
    ) -> Result<Verdict, String> {
        let url = node.text().map_err(|why| format!("its url {why}"))?;
        if !self.needs_connect {
            return Err(remote::NO_PROCESS.to_owned());
        }
        if let Some(why) = rule.or_else(|| remote::refusal(entry, url)) {
            return Err(why);
        }
        let mut words = wrapper::prefix(&program.path, entry.name, is_stateful([entry.name]));
        let summary = format!("{} standpipe connect {url}", shown(&words));
        words.extend([program.path.clone(), "connect".to_owned()]);
        let splices = wrapper::wrap_url(self.source, node, &words)?;
        words.push(url.to_owned());
        Ok(Verdict::Change(Change { splices, words, summary }))
    }

    /// Whether `inner` is what `connect` above made of a URL.
    fn is_connected(self, inner: &[&str]) -> bool {
        self.needs_connect && matches!(inner, [program, "connect", _] if is_standpipe(program))
    }

    /// Replaces the path of a standpipe that has gone.
    fn repair(
        self,
        command: &Command,
        inner: &[&str],
        program: &Program,
    ) -> Result<Verdict, String> {
        let (mut words, mut splices) = (owned(&command.words), Vec::new());
        let second = self.is_connected(inner).then_some(words.len() - inner.len());
        for index in [0].into_iter().chain(second) {
            let old = command.words[index];
            if old != program.path && program::needs_repair(old, self.user) {
                splices.push(command.repoint(index, &program.path)?);
                words[index] = program.path.clone();
            }
        }
        let old = self.user.show(Path::new(command.words[0]));
        let summary = format!("this standpipe, in place of {old}, which has gone or will go");
        Ok(match splices.is_empty() {
            true => Verdict::Done,
            false => Verdict::Change(Change { splices, words, summary }),
        })
    }
}

fn wrap(entry: &WrittenEntry, command: &Command, program: &Program) -> Result<Verdict, String> {
    if let Some(why) = refusal(entry, &command.words) {
        return Err(why);
    }
    let is_stateful = is_stateful(command.words.iter().copied().chain([entry.name]));
    let mut words = command.prefix(&program.path, entry.name, is_stateful);
    let splices = command.wrap(&words)?;
    let note = if is_stateful { " (it keeps one client's state)" } else { "" };
    let summary = format!("{} {}{note}", shown(&words), brief(&command.words));
    words.extend(owned(&command.words));
    Ok(Verdict::Change(Change { splices, words, summary }))
}

fn refusal(entry: &WrittenEntry, words: &[&str]) -> Option<String> {
    let program = words[0];
    let why = if entry.is_disabled() {
        "it is disabled"
    } else if runs_standpipe(words) {
        "it already runs standpipe"
    } else if let Some((key, what)) = MANAGING.iter().find(|(key, _)| entry.has(key)) {
        return Some(format!("the client {what} ({key})"));
    } else if ["cmd", "wsl"].contains(&program) || program.contains('\\') {
        "its command is for Windows"
    } else if program.starts_with('~') {
        "a client may expand ~ in a command and not in an argument: write the whole path"
    } else if program.split('/').next().is_some_and(|first| first.contains('=')) {
        "its command starts with a variable: put that in \"env\""
    } else {
        return None;
    };
    Some(why.to_owned())
}

/// Whether standpipe is the program, or is started by it, as by `npx` or a shell. A directory of
/// that name is not followed by a verb.
fn runs_standpipe(words: &[&str]) -> bool {
    let parts: Vec<_> = words.iter().flat_map(|word| word.split_whitespace()).collect();
    let is_ours = |word: &str| word.split(['@', '=']).any(is_standpipe);
    let is_verb = |word| ["share", "serve", "connect"].contains(&word);
    is_standpipe(words[0]) || parts.windows(2).any(|pair| is_ours(pair[0]) && is_verb(pair[1]))
}

/// For an entry whose command cannot be read.
fn mentions_standpipe(node: &Node) -> bool {
    let inner =
        node.members().iter().filter(|(key, _)| ["command", "path", "transport"].contains(&&**key));
    let mut inner = inner.map(|(_, it)| it).chain(node.list().unwrap_or_default().first());
    node.text().is_ok_and(|text| text.split(' ').any(is_standpipe)) || inner.any(mentions_standpipe)
}

/// A prefix, without the directory of standpipe.
fn shown(prefix: &[String]) -> String {
    format!("standpipe {}", prefix[1..].join(" "))
}

/// A command, without the arguments, which may be secrets. So may whatever follows a space.
fn brief(words: &[&str]) -> String {
    let program = words[0].split(char::is_whitespace).next().unwrap_or_default();
    let program = program.split_inclusive('=').next().unwrap_or_default();
    if words == [program] { program.to_owned() } else { format!("{program} ...") }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}
