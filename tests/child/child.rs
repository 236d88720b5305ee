//! A scripted stdio MCP server for the tests. It is as strict as the strictest real server about
//! what it is sent, and misbehaves on request. `options.rs` lists its arguments, `tools.rs` its tools.

mod attempt;
mod catalog;
mod options;
mod protocol;
mod questions;
mod tools;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use options::Options;

static OPTIONS: LazyLock<Options> = LazyLock::new(Options::parse);
static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static JOURNAL: LazyLock<Option<File>> = LazyLock::new(|| {
    let path = OPTIONS.dir.as_ref()?.join("journal");
    File::options().create(true).append(true).open(path).ok()
});

#[derive(Default)]
struct State {
    /// The revision in use, once the first request has settled it.
    revision: Option<&'static str>,
    /// The parameters of `initialize`.
    hello: Value,
    level: Option<String>,
    subscribed: BTreeSet<String>,
    /// The id and filter of each open `subscriptions/listen`.
    listens: Vec<(Value, Value)>,
    cancelled: HashSet<String>,
    questions: HashMap<String, mpsc::Sender<Value>>,
    /// Pairs of a list and a name that the `change` tool has put in it.
    added: Vec<(String, String)>,
    /// Every frame read, kept only when there is no journal to read them from.
    received: Vec<Value>,
}

fn main() {
    if OPTIONS.setsid {
        rustix::process::setsid().unwrap();
        panic!("{}", Command::new(&OPTIONS.rest[0]).args(&OPTIONS.rest[1..]).exec());
    }
    if OPTIONS.stubborn {
        signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::default()).unwrap();
    }
    if OPTIONS.grandchild {
        linger();
    }
    journal("start", b"");
    if OPTIONS.fail_while.as_deref().is_some_and(is_open) {
        eprintln!("cannot start today");
        std::process::exit(1);
    }
    if OPTIONS.banner {
        write(b"Scripted server v1 starting...\n\n[1, 2\n");
        eprintln!("a banner on stderr");
    }
    std::thread::sleep(OPTIONS.start_delay);
    let lines: Box<dyn Iterator<Item = Vec<u8>>> = match &OPTIONS.start_gate {
        Some(gate) => Box::new(held_back(gate)),
        None => Box::new(input()),
    };
    for line in lines {
        journal("in", &line);
        protocol::receive(&line);
    }
    journal("eof", b"");
    if OPTIONS.stubborn || OPTIONS.linger {
        linger();
    }
}

fn input() -> impl Iterator<Item = Vec<u8>> {
    std::io::stdin().lock().split(b'\n').map_while(Result::ok)
}

/// The input, once the gate opens. Until then the journal shows what is waiting to be read.
fn held_back(gate: &'static str) -> impl Iterator<Item = Vec<u8>> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        for line in input() {
            if !is_open(gate) {
                journal("unread", &line);
            }
            let _ = sender.send(line);
        }
    });
    wait_until(|| is_open(gate));
    lines.into_iter()
}

/// Appends `PID NAME REVISION EVENT TEXT`, in one write since children share the file.
fn journal(event: &str, text: &[u8]) {
    let Some(mut file) = JOURNAL.as_ref() else { return };
    let revision = STATE.lock().revision.unwrap_or("-");
    let head = format!("{}\t{}\t{revision}\t{event}\t", std::process::id(), OPTIONS.name);
    let _ = file.write_all(&[head.as_bytes(), text, b"\n"].concat());
}

fn write(bytes: &[u8]) {
    let mut out = std::io::stdout().lock();
    let _ = out.write_all(bytes).and_then(|()| out.flush());
}

fn send(message: &Value) {
    write(format!("{message}\n").as_bytes());
}

fn is_open(gate: &str) -> bool {
    OPTIONS.dir.clone().unwrap_or_default().join(gate).exists()
}

/// Exits if the test's directory goes, so that a failed test leaves no process.
fn wait_until(done: impl Fn() -> bool) {
    while !done() {
        if OPTIONS.dir.as_ref().is_some_and(|dir| !dir.exists()) {
            std::process::exit(0);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn linger() -> ! {
    let start = std::time::Instant::now();
    wait_until(|| start.elapsed() > Duration::from_secs(300));
    std::process::exit(0)
}
