//! `standpipe tail`: prints the calls of one `serve`, or of every daemon as it comes and goes.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use super::link::{Link, daemons, links};
use super::missing::{NO_DAEMON, unknown_server};
use crate::client::args::TailArgs;
use crate::client::error::{Error, log_line};
use crate::client::shell::output::{print, show};
use crate::supervise::protocol::{Outcome, Reply, Verb};
use crate::wire::Raw;

/// How often the directories are searched for a new daemon.
const SEARCH: Duration = Duration::from_millis(200);

pub fn tail(args: TailArgs) -> Result<(), Error> {
    if let Some(path) = &args.target.control {
        return links(Some(path))?.iter_mut().try_for_each(|link| follow(link, &args));
    }
    let (sender, ended) = crossbeam_channel::unbounded();
    // A daemon that has refused us is not asked again.
    let (mut followed, mut refused, mut has_said) = (BTreeSet::new(), BTreeSet::new(), false);
    loop {
        for mut link in daemons(|path| !followed.contains(path) && !refused.contains(path)) {
            followed.insert(link.path.clone());
            let (sender, args) = (sender.clone(), args.clone());
            let work = move || drop(sender.send((follow(&mut link, &args), link.path)));
            let no_thread = |error| Error::Unavailable(format!("cannot start a thread: {error}"));
            std::thread::Builder::new().spawn(work).map_err(no_thread)?;
        }
        if !std::mem::replace(&mut has_said, followed.is_empty()) && followed.is_empty() {
            log_line(&format!("standpipe: {NO_DAEMON}; waiting for one"));
        }
        let Ok((result, path)) = ended.recv_timeout(SEARCH) else { continue };
        followed.remove(&path);
        match result {
            Err(Error::Unavailable(cause)) => {
                log_line(&format!("standpipe: {cause}"));
                refused.insert(path);
            }
            other => other?,
        }
    }
}

/// Prints one process's lines until it has gone.
fn follow(link: &mut Link, args: &TailArgs) -> Result<(), Error> {
    let verb = Verb::Tail { name: args.name.clone(), bodies: args.bodies };
    let Some(Reply { pid, outcome, .. }) = link.ask(verb)? else { return Ok(()) };
    if let Outcome::UnknownServer(names) = outcome {
        return Err(unknown_server(args.name.as_deref().unwrap_or_default(), names));
    }
    log_line(&format!("standpipe: following process {pid}"));
    while let Some(line) = link.read_line().map_err(|error| link.failure(error))? {
        print(match args.json {
            true => escape(&String::from_utf8_lossy(&line)),
            false => describe(Raw(&line)),
        })?;
    }
    log_line(&format!("standpipe: process {pid} has stopped"));
    Ok(())
}

fn describe(event: Raw) -> String {
    let field = |key| show(event, key);
    let (time, kind) = (field("time"), field("event"));
    if kind == "missed" {
        return format!(
            "{time} missed {} lines: they came faster than they were read",
            field("lines")
        );
    }
    let server = Some(field("server")).filter(|name| !name.is_empty());
    let mut line =
        format!("{time} {kind:<7} {} {}", server.as_deref().unwrap_or("-"), field("method"));
    // What a client chose keeps its quotes, so that it cannot pass for another field.
    let quoted = |key| event.get(key).filter(|value| value.is_string());
    let spell = |value: Raw| String::from_utf8_lossy(value.0).into_owned();
    for (before, value, after) in [
        (" ", quoted("name").map(spell), ""),
        (" caller=", quoted("caller").filter(|name| !name.is("anonymous")).map(spell), ""),
        (" #", Some(field("call")), ""),
        (" ", Some(field("outcome")), ""),
        (" ", Some(field("duration_ms")), "ms"),
    ] {
        if let Some(value) = value.filter(|value: &String| !value.is_empty()) {
            line.extend([before, &value, after]);
        }
    }
    let mut text = escape(&line);
    if event.get("body").is_some() {
        let _ = write!(text, "\n    {}", escape(&field("body")));
    } else if event.get("body_start").is_some() {
        let bytes = field(if kind == "end" { "bytes_out" } else { "bytes_in" });
        let _ = write!(text, "\n    {}... (cut, of {bytes} bytes)", escape(&field("body_start")));
    }
    text
}

/// Spells as JSON would what could drive a terminal, end a line or change the direction of text.
fn escape(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {
                let _ = write!(out, "\\u{:04x}", c as u32);
            }
            _ => out.push(c),
        }
    }
    out
}
