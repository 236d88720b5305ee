//! Edits JSON and TOML by byte spans. Each way of adding has a way of removing that restores the
//! same bytes from the edited text alone, and that also copes with a text formatted since.

use std::ops::Range;

use crate::config::file::Node;
use crate::wire::quote;

/// New text for a range of the old.
pub type Splice = (Range<usize>, String);

/// `None` if two splices overlap.
pub fn apply(text: &str, mut splices: Vec<Splice>) -> Option<String> {
    splices.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut out, mut done) = (String::new(), 0);
    for (range, new) in splices {
        out.push_str(text.get(done..range.start)?);
        out.push_str(&new);
        done = range.end;
    }
    Some(out + &text[done..])
}

#[derive(Clone, Copy)]
pub struct Source<'a>(pub &'a str);

impl<'a> Source<'a> {
    /// A value as it is written.
    pub fn token(self, node: &Node) -> &'a str {
        &self.0[node.span.clone()]
    }

    /// Replaces `old`, which the string `node` starts with. `new` needs no escapes.
    pub fn replace_start(self, node: &Node, old: &str, new: &str) -> Splice {
        let (token, start) = (self.token(node), node.span.start + 1);
        if token[1..].starts_with(old) && !token[1..].starts_with(&token[..1]) {
            return (start..start + old.len(), new.to_owned());
        }
        let rest = node.text().unwrap_or_default().strip_prefix(old).unwrap_or_default();
        (node.span.clone(), quote(&format!("{new}{rest}")))
    }

    /// Puts `tokens` at the start of `list`, on a line of their own if its first item has one.
    pub fn prepend(self, list: &Node, tokens: &[String]) -> Splice {
        let (at, separator) = match list.list().unwrap_or_default().first() {
            Some(first) => (first.span.start, format!(",{}", self.space_before(first.span.start))),
            None => (list.span.start + 1, String::new()),
        };
        (at..at, tokens.join(", ") + &separator)
    }

    /// Removes the first `count` items of `list`, and keeps the comments among them.
    pub fn remove_first(self, list: &Node, count: usize) -> Splice {
        let items = list.list().unwrap_or_default();
        let (inside, start) = (list.span.start + 1..list.span.end - 1, items[0].span.start);
        let next = |index: usize| items.get(index).map_or(inside.end, |item| item.span.start);
        let gap = |index: usize| without_comma(&self.0[items[index].span.end..next(index + 1)]);
        let gaps = (0..count).map(gap).filter(|gap| !gap.trim().is_empty());
        let comments: String = gaps.map(|gap| gap.trim_start().to_owned()).collect();
        if count < items.len() {
            (start..next(count), comments)
        } else if start == inside.start && (0..count - 1).all(|at| gap(at).trim().is_empty()) {
            // `prepend` wrote these into an empty list, whose own content follows them.
            (inside.clone(), gap(count - 1))
        } else if comments.is_empty() && self.0[inside.start..start].trim().is_empty() {
            (inside, String::new())
        } else {
            (start..inside.end, comments)
        }
    }

    /// Adds `args` after the member `command`. The spaces inside its brackets tell it from a list
    /// that was there and empty.
    pub fn add_args(self, command: &Node, tokens: &[String]) -> Splice {
        let end = command.span.end;
        (end..end, format!("{}[ {} ]", self.args_key(command), tokens.join(", ")))
    }

    /// Removes `args`, if it is just as `add_args` wrote it.
    pub fn remove_added_args(self, command: &Node, args: &Node) -> Option<Splice> {
        let tokens: Vec<_> = args.list().ok()?.iter().map(|it| self.token(it).to_owned()).collect();
        let range = command.span.end..args.span.end;
        (*self.0.get(range.clone())? == self.add_args(command, &tokens).1)
            .then(|| (range, String::new()))
    }

    /// Removes the member `node`, which is not its object's only one, from a JSON text.
    pub fn remove_member(self, node: &Node) -> Splice {
        let after = &self.0[node.span.end..];
        let (start, end) = match after.trim_start().strip_prefix(',') {
            Some(rest) => (node.at, self.0.len() - rest.trim_start().len()),
            None => (self.0[..node.at].trim_end().trim_end_matches(',').len(), node.span.end),
        };
        (start..end, String::new())
    }

    /// Renames the member `node` of a JSON text, if its key is written as `old`.
    pub fn rename(self, node: &Node, old: &str, new: &str) -> Option<Splice> {
        let old = quote(old);
        self.0[node.at..].starts_with(&old).then(|| (node.at..node.at + old.len(), quote(new)))
    }

    /// What goes between the value of `command` and the value of a new member `args`.
    fn args_key(self, command: &Node) -> String {
        if !self.0[command.at..command.span.start].trim_end().ends_with('=') {
            return format!(",{}\"args\": ", self.space_before(command.at));
        }
        // In TOML a key may follow those of its tables, as in `mcp_servers.git.command`.
        let is_inline = skip_blanks(&self.0[command.span.end..]).starts_with([',', '}']);
        let is_edge = |c: char| "\n\r\u{feff}".contains(c) || is_inline && "{,".contains(c);
        let lead = self.0[..command.at].rsplit(is_edge).next().unwrap_or_default();
        let tables = lead.trim_start();
        match is_inline {
            true => format!(",{}{tables}args = ", self.space_before(command.at - tables.len())),
            false => format!("{}{lead}args = ", self.line_end(command.at)),
        }
    }

    /// The line end and the indent before `at`, or a space if other text precedes it on its line.
    fn space_before(self, at: usize) -> String {
        let before = self.0[..at].trim_end_matches([' ', '\t']);
        match before.ends_with(['\n', '\r']) {
            true => format!("{}{}", self.line_end(at), &self.0[before.len()..at]),
            false => " ".to_owned(),
        }
    }

    /// The last line end before `at`, or else the first after it.
    fn line_end(self, at: usize) -> &'static str {
        let found = self.0[..at].rfind(['\n', '\r']).or(self.0.find(['\n', '\r']));
        match found.map(|found| self.0.split_at(found)) {
            Some((_, end)) if end.starts_with("\r\n") => "\r\n",
            Some((_, end)) if end.starts_with('\r') => "\r",
            Some((before, _)) if before.ends_with('\r') => "\r\n",
            _ => "\n",
        }
    }
}

/// What follows the white space and the comments at the start of `text`.
fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        text = if let Some(comment) = text.strip_prefix("/*") {
            comment.split_once("*/").map_or("", |(_, rest)| rest)
        } else if text.starts_with("//") || text.starts_with('#') {
            text.split_once(['\n', '\r']).map_or("", |(_, rest)| rest)
        } else {
            return text;
        };
    }
}

/// The text after an item of a list, less the comma that ends the item.
fn without_comma(gap: &str) -> String {
    let rest = skip_blanks(gap);
    format!("{}{}", &gap[..gap.len() - rest.len()], rest.strip_prefix(',').unwrap_or(rest))
}
