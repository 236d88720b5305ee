//! What becomes of one file: a verdict on each entry, and the new text, which is read back before
//! anybody is asked about it.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::change::{Context, Verdict};
use super::disk::Snapshot;
use super::edit::{self, Source};
use super::places::{self, Found};
use super::program::Program;
use super::rules::{self, Rules};
use super::user::User;
use super::{layers, remote, vcs, wrapper};
use crate::config::clients::{CLIENTS, Client, Place};
use crate::config::file::{File, Node, Target, Value, WrittenEntry};

pub struct FilePlan {
    pub snapshot: Snapshot,
    /// The file's path, and whose it is.
    pub title: String,
    /// Each entry's name, with its project if the file has several.
    pub verdicts: Vec<(String, Verdict)>,
    /// The programs that its entries run now.
    pub programs: HashSet<PathBuf>,
    pub outcome: Outcome,
}

pub enum Outcome {
    Unchanged,
    /// Its entries could change, but the file is not the user's alone.
    Left(&'static str),
    Write(String),
}

impl FilePlan {
    /// Without a `program` to adopt, the plan is to undo.
    pub fn new(
        found: &Found,
        program: Option<&Program>,
        rules: &mut Rules,
        user: &User,
    ) -> Result<FilePlan, String> {
        let (snapshot, inputs) = (Snapshot::take(&found.path)?, BTreeMap::new());
        let parse = |text: &str| File::parse(&found.path, text, &inputs, &user.environment);
        let file = parse(&snapshot.text)?;
        let entries = WrittenEntry::all(&file);
        let clients = match found.clients.is_empty() {
            true => file.client().into_iter().collect(),
            false => found.clients.clone(),
        };
        let source = Source(&snapshot.text);
        let context = Context { source, user, needs_connect: remote::needs_connect(&clients) };
        let own_rule = rules::in_package(&snapshot.real, user)
            .or_else(|| rules::in_config(&found.path, &snapshot.text, user));
        let projects = projects(&file, user);
        let split = clients.iter().flat_map(|client| layers::split_names(client, &projects, user));
        let split: HashSet<_> = split.collect();
        let judge = |entry| match program {
            None => context.undo(entry),
            Some(program) => {
                let rule = own_rule.clone().or_else(|| rule(entry, &clients, &projects, rules));
                let joined = || split.contains(entry.name).then(|| layers::SPLIT.to_owned());
                context.adopt(entry, program, rule.or_else(joined))
            }
        };
        let verdicts: Vec<_> = entries.iter().map(judge).collect();

        let splices = verdicts.iter().flat_map(|verdict| match verdict {
            Verdict::Change(change) => change.splices.clone(),
            _ => Vec::new(),
        });
        let splices: Vec<_> = splices.collect();
        let failed = |why: &str| format!("cannot change {}: {why}", found.path.display());
        let outcome = if splices.is_empty() {
            Outcome::Unchanged
        } else if let Some(why) = not_ours(found, &snapshot, user) {
            Outcome::Left(why)
        } else if let Some(why) = snapshot.obstacle() {
            return Err(failed(&why));
        } else {
            let text = edit::apply(&snapshot.text, splices).filter(|text| {
                parse(text).is_ok_and(|new| is_as_meant(&file, &new, Source(text), &verdicts))
            });
            Outcome::Write(text.ok_or_else(|| failed("the edited text would not read as meant"))?)
        };

        let words = entries.iter().filter_map(|entry| wrapper::words(source, entry).ok());
        let programs = words.map(|words| words[0].into()).collect();
        let verdicts = entries.iter().map(|entry| label(entry, user)).zip(verdicts).collect();
        let title = match clients.first() {
            Some(client) => format!("{} ({})", user.show(&found.path), client.name),
            None => user.show(&found.path),
        };
        Ok(FilePlan { snapshot, title, verdicts, programs, outcome })
    }

    pub fn changes(&self) -> usize {
        let changes = self.verdicts.iter().filter(|(_, it)| matches!(it, Verdict::Change(_)));
        if matches!(self.outcome, Outcome::Write(_)) { changes.count() } else { 0 }
    }
}

fn label(entry: &WrittenEntry, user: &User) -> String {
    match entry.listed_under {
        Some(project) => format!("{} (in {})", entry.name, user.show(project)),
        None => entry.name.to_owned(),
    }
}

/// The projects that the file's entries are known to run in.
fn projects<'a>(file: &'a File, user: &'a User) -> Vec<&'a Path> {
    let listed = file.listed_projects().map(|(_, path)| path).filter(|path| path.is_absolute());
    places::projects(user).into_iter().chain([file.project()]).chain(listed).collect()
}

fn rule(
    entry: &WrittenEntry,
    clients: &[&'static Client],
    projects: &[&Path],
    rules: &mut Rules,
) -> Option<String> {
    let projects = entry.listed_under.as_ref().map_or(projects, std::slice::from_ref);
    // A file of no known client could be any client's.
    let any = CLIENTS.iter().filter(|_| clients.is_empty());
    clients.iter().copied().chain(any).find_map(|client| rules.of(client, projects))
}

/// Why a file is changed only if the user names it.
fn not_ours(found: &Found, snapshot: &Snapshot, user: &User) -> Option<&'static str> {
    match found.place? {
        Place::Bundled(_) => Some("it is a plugin's, and its next update replaces it"),
        Place::Managed(_) => Some("it is an administrator's"),
        _ => vcs::is_tracked(&snapshot.real, user).then_some("it is under version control"),
    }
}

/// Whether each changed entry of `new` has its words, and all else is as in `old`.
fn is_as_meant<'a>(old: &File, new: &'a File, source: Source<'a>, verdicts: &[Verdict]) -> bool {
    let entries = WrittenEntry::all(new);
    let has_words = |(entry, verdict): (&WrittenEntry<'a>, &Verdict)| match verdict {
        Verdict::Change(change) => wrapper::words(source, entry).is_ok_and(|it| it == change.words),
        _ => true,
    };
    entries.len() == verdicts.len()
        && entries.iter().zip(verdicts).all(has_words)
        && is_same(old.root(), new.root(), &[old, new].map(|file| edited(file, verdicts)))
}

/// The offsets of the members that say what the changed entries run.
fn edited(file: &File, verdicts: &[Verdict]) -> HashSet<usize> {
    let entries = WrittenEntry::all(file);
    let changed = entries.iter().zip(verdicts).filter(|(_, it)| matches!(it, Verdict::Change(_)));
    let nodes = changed.flat_map(|(entry, _)| match entry.target() {
        Ok(Target::Command { command, args }) => [Some(command), args],
        Ok(Target::Url(url)) => [Some(url), None],
        Err(_) => [None, None],
    });
    nodes.flatten().map(|node| node.at).collect()
}

/// Compares two trees, less the members at the `skipped` offsets of each.
fn is_same(old: &Node, new: &Node, skipped: &[HashSet<usize>; 2]) -> bool {
    fn kept<'a>(node: &'a Node, skipped: &HashSet<usize>) -> Vec<&'a (String, Node)> {
        node.members().iter().filter(|(_, it)| !skipped.contains(&it.at)).collect()
    }
    match (&old.value, &new.value) {
        (Value::Null, Value::Null) => true,
        (Value::Scalar(old), Value::Scalar(new)) => old == new,
        (Value::List(old), Value::List(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(a, b)| is_same(a, b, skipped))
        }
        (Value::Table(_), Value::Table(_)) => {
            let (old, new) = (kept(old, &skipped[0]), kept(new, &skipped[1]));
            old.len() == new.len()
                && old.iter().zip(new).all(|(a, b)| a.0 == b.0 && is_same(&a.1, &b.1, skipped))
        }
        _ => false,
    }
}
