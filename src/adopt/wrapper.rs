//! Puts `standpipe share ... --` before a command and takes it away, in each shape that a command
//! has. The command's own words keep their spelling, so the client expands them as before.

use super::edit::{Source, Splice};
use crate::config::file::{Node, Target, WrittenEntry, within_share};
use crate::config::slug;
use crate::wire::quote;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// `command` is a program, and `args` has its arguments.
    Program,
    /// `command` is an array of words.
    List,
    /// `command` is a line for the client to split. It stays one, so that it is split the same way.
    Line,
}

pub struct Command<'a> {
    source: Source<'a>,
    shape: Shape,
    command: &'a Node,
    args: Option<&'a Node>,
    /// The program and its arguments. There is at least one.
    pub words: Vec<&'a str>,
}

impl<'a> Command<'a> {
    pub fn read(
        source: Source<'a>,
        entry: &WrittenEntry,
        command: &'a Node,
        args: Option<&'a Node>,
    ) -> Result<Command<'a>, String> {
        let texts = |list: &'a Node| {
            let texts = list.list()?.iter().map(Node::text).collect::<Result<Vec<_>, _>>();
            texts.map_err(|why| format!("an argument {why}"))
        };
        let (shape, mut words) = match command.text() {
            Ok(text) if source.token(command).starts_with(['"', '\'']) => {
                let line: Vec<_> = text.split_whitespace().collect();
                match within_share(&line).is_some() || entry.is_line(command)? {
                    true => (Shape::Line, line),
                    false => (Shape::Program, vec![text]),
                }
            }
            _ if command.list().is_ok() => (Shape::List, texts(command)?),
            _ => return Err("its command is not a string".to_owned()),
        };
        if words.first().is_none_or(|program| program.is_empty() || program.trim() != *program) {
            return Err("its command is empty, or has spaces around it".to_owned());
        }
        words.extend(args.map(texts).transpose()?.into_iter().flatten());
        Ok(Command { source, shape, command, args, words })
    }

    /// The words that `wrap` puts first.
    pub fn prefix(&self, program: &str, name: &str, is_stateful: bool) -> Vec<String> {
        let name = if self.shape == Shape::Line && !is_plain(name) { &slug(name) } else { name };
        prefix(program, name, is_stateful)
    }

    pub fn wrap(&self, prefix: &[String]) -> Result<Vec<Splice>, String> {
        let Command { source, command, .. } = *self;
        let mut tokens: Vec<_> = prefix.iter().map(|word| quote(word)).collect();
        Ok(match self.shape {
            Shape::List => vec![source.prepend(command, &tokens)],
            Shape::Line => vec![self.restart_line("", &(prefix.join(" ") + " "), &prefix[0])?],
            Shape::Program => {
                let program = (command.span.clone(), tokens.remove(0));
                tokens.push(source.token(command).to_owned());
                let args = match self.args {
                    Some(args) => source.prepend(args, &tokens),
                    None => source.add_args(command, &tokens),
                };
                vec![program, args]
            }
        })
    }

    /// Removes the first `count` words, which end with `--`.
    pub fn unwrap(&self, count: usize) -> Result<Vec<Splice>, String> {
        let Command { source, command, .. } = *self;
        let line = command.text().unwrap_or_default();
        match (self.shape, self.args) {
            (Shape::List, _) if count < command.list()?.len() => {
                Ok(vec![source.remove_first(command, count)])
            }
            (Shape::Line, _) if count < line.split_whitespace().count() => {
                let end = line.find(" -- ").ok_or(UNUSUAL)? + " -- ".len();
                Ok(vec![source.replace_start(command, &line[..end], "")])
            }
            (Shape::Program, Some(args)) => {
                let items = args.list()?;
                let program = (command.span.clone(), source.token(&items[count - 1]).to_owned());
                let added =
                    source.remove_added_args(command, args).filter(|_| items.len() == count);
                Ok(vec![program, added.unwrap_or_else(|| source.remove_first(args, count))])
            }
            _ => Err(UNUSUAL.to_owned()),
        }
    }

    /// Makes `program` the word at `index`. In a line, that must be the first.
    pub fn repoint(&self, index: usize, program: &str) -> Result<Splice, String> {
        let own = self.command.list().unwrap_or(std::slice::from_ref(self.command));
        let mut nodes =
            own.iter().chain(self.args.and_then(|it| it.list().ok()).unwrap_or_default());
        match (self.shape, nodes.nth(index)) {
            (Shape::Line, _) if index == 0 => self.restart_line(self.words[0], program, program),
            (Shape::Line, _) | (_, None) => Err(UNUSUAL.to_owned()),
            (_, Some(node)) => Ok((node.span.clone(), quote(program))),
        }
    }

    /// Undoes `wrap_url`.
    pub fn unwrap_url(&self) -> Result<Vec<Splice>, String> {
        let Command { source, command, .. } = *self;
        let args = self.args.filter(|_| self.shape == Shape::Program).ok_or(UNUSUAL)?;
        let url = args.list()?.last().ok_or(UNUSUAL)?;
        Ok(vec![
            source.rename(command, "command", "url").ok_or(UNUSUAL)?,
            (command.span.clone(), source.token(url).to_owned()),
            source.remove_added_args(command, args).unwrap_or_else(|| source.remove_member(args)),
        ])
    }

    fn restart_line(&self, old: &str, new: &str, program: &str) -> Result<Splice, String> {
        let advice = "put each argument in \"args\"";
        match is_plain(program) {
            true => Ok(self.source.replace_start(self.command, old, new)),
            false => Err(format!("a command line cannot hold the path of standpipe: {advice}")),
        }
    }
}

const UNUSUAL: &str = "it is written in a way that only an edit by hand can change";

/// Turns the member `url` into a command, `words` and then the URL.
pub fn wrap_url(source: Source, url: &Node, words: &[String]) -> Result<Vec<Splice>, String> {
    let args = words[1..].iter().map(|word| quote(word)).chain([source.token(url).to_owned()]);
    Ok(vec![
        source.rename(url, "url", "command").ok_or(UNUSUAL)?,
        (url.span.clone(), quote(&words[0])),
        source.add_args(url, &args.collect::<Vec<_>>()),
    ])
}

/// `standpipe share` with its flags, up to the `--`.
pub fn prefix(program: &str, name: &str, is_stateful: bool) -> Vec<String> {
    // A client would expand these in an argument, and does not in a key.
    let is_special = |c: char| c.is_control() || "${`~%".contains(c);
    let name = if name.trim().is_empty() || name.contains(is_special) { &slug(name) } else { name };
    let joined = format!("--name={name}");
    let named: &[&str] = if name.starts_with('-') { &[&joined] } else { &["--name", name] };
    let scope: &[&str] = if is_stateful { &["--scope", "session"] } else { &[] };
    [&[program, "share"], named, scope, &["--"]].concat().into_iter().map(Into::into).collect()
}

/// What an entry reaches: the words of its command, or its URL alone.
pub fn words<'a>(source: Source<'a>, entry: &WrittenEntry<'a>) -> Result<Vec<&'a str>, String> {
    match entry.target()? {
        Target::Command { command, args } => Ok(Command::read(source, entry, command, args)?.words),
        Target::Url(url) => Ok(vec![url.text()?]),
    }
}

/// Whether `word` is the same word to a shell, and to a client that splits at spaces.
fn is_plain(word: &str) -> bool {
    word.chars().all(|c| c.is_alphanumeric() || "/._-+@:".contains(c))
}
