//! An entry as it is written, for `adopt` to edit. Its variables are the client's to expand.

use std::path::Path;

use super::fields::Fields;
use super::reader::{File, RawEntry};
use super::tree::Node;
use super::{command, doubts, sandbox};
use crate::config::units;

pub struct WrittenEntry<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    /// The project that a user's file lists it under.
    pub listed_under: Option<&'a Path>,
    project: &'a Path,
    fields: Fields<'a>,
    file: &'a File<'a>,
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// `args` is a member of the same object as `command`.
    Command {
        command: &'a Node,
        args: Option<&'a Node>,
    },
    Url(&'a Node),
}

impl<'a> WrittenEntry<'a> {
    pub fn all(file: &'a File<'a>) -> Vec<WrittenEntry<'a>> {
        let written = |RawEntry { name, node, project }| {
            let listed_under = Some(project).filter(|it| !std::ptr::eq(*it, file.project()));
            WrittenEntry { name, node, listed_under, project, fields: Fields::of(node), file }
        };
        file.every_entry().into_iter().map(written).collect()
    }

    /// Fails where clients could disagree about what the entry runs.
    pub fn target(&self) -> Result<Target<'a>, String> {
        self.node.table().map_err(|why| format!("it {why}"))?;
        let (command, name) = match (self.fields.get("command"), self.fields.get("url")) {
            (Some(_), Some(url)) => return Err(format!("it has both a command and {}", url.name)),
            (Some(command), None) => (command.node, command.name),
            (None, Some(url)) => return Ok(Target::Url(url.node)),
            (None, None) => return Err("it has no command".to_owned()),
        };
        let holds = |table: &&Node| table.members().iter().any(|(_, it)| std::ptr::eq(it, command));
        let parent = self.node.members().iter().map(|(_, it)| it).find(holds).unwrap_or(self.node);
        let members = parent.table().map_err(|why| format!("it {why}"))?;
        let args = members.iter().find(|(key, _)| key == "args").map(|(_, node)| node);
        args.map(Node::list).transpose().map_err(|why| format!("args {why}"))?;
        let count = |key| self.fields.all(key).count();
        if count("command") > 1 || count("args") > usize::from(args.is_some()) {
            return Err(format!("it has a command or args apart from its {name}"));
        }
        Ok(Target::Command { command, args })
    }

    /// Whether `command` holds a whole command line, and not a program's path.
    pub fn is_line(&self, command: &Node) -> Result<bool, String> {
        if !command.text().is_ok_and(command::has_spaces) {
            return Ok(false);
        }
        let mut resolver = self.file.resolver(self.project);
        let cwd = self.fields.text("cwd").and_then(|cwd| resolver.expand_path(cwd).ok());
        let cwd = self.project.join(cwd.unwrap_or_default());
        // The error is not passed on: it may quote a part of the line.
        let words = command::words(command, &cwd, &mut resolver).map_err(|_| {
            "only the client knows how its command splits: put each argument in \"args\"".to_owned()
        })?;
        Ok(words.len() > 1)
    }

    /// Whether it has this key, and the key is not off.
    pub fn has(&self, key: &str) -> bool {
        self.fields.get(key).is_some_and(|field| !field.node.is_off())
    }

    pub fn is_disabled(&self) -> bool {
        let switch = |key| self.fields.text(key).and_then(|text| units::switch(text).ok());
        switch("disabled") == Some(true) || switch("enabled") == Some(false)
    }

    /// Says so if the client confines the child, or runs it on another machine.
    pub fn confinement(&self) -> Option<String> {
        let sandbox = sandbox::asking_key(&self.fields).map(|key| {
            format!("it asks for a sandbox ({key}): to share it, use share --sandbox in its place")
        });
        sandbox.or_else(|| self.fields.iter().find_map(doubts::unenforced))
    }
}
