//! The child's tools. Each gives one text block unless it says otherwise.
//!
//! | Tool | Arguments | Does |
//! |---|---|---|
//! | `echo` | `text` | Gives `text`. |
//! | `about` | | Gives JSON: `pid`, `name`, `cwd`, `args`, `env`, `revision`, `hello` (the parameters of `initialize`), `meta` (this call's), `subscribed`. |
//! | `received` | | Gives JSON: the first 1000 messages read. With `--dir`, read the journal instead. |
//! | `hold` | `gate`, `stubborn` | Gives the gate's name once it opens. Cancelled, it gives nothing, unless `stubborn`. |
//! | `sleep` | `ms` | Waits. |
//! | `progress` | `count`, `ms`, `pad` | Reports progress 1 to `count`, `ms` apart, with `pad` bytes of message. |
//! | `log` | `level`, `data` | Sends a log message, if the level allows. |
//! | `ask` | `kind` or `kinds`, `text`, `params`, `rounds`, `insist` | Asks `sampling`, `elicitation`, `url`, `roots` or any method. Gives JSON: the list of answers, a refusal as `{"error":…}`. With `insist` a refusal fails the call. |
//! | `change` | `list`, `add` | Says that `tools`, `prompts` or `resources` changed, having added a name. |
//! | `update` | `uri`, `count`, `pad` | Says that a resource was updated, if it is subscribed to. |
//! | `rich` | | Gives every kind of content that its revision has. |
//! | `primes` | | Gives structured content that is an array, in the modern era. |
//! | `big` | `bytes` | Gives that many `x`. |
//! | `region` | `region`, `shard` | Gives `region`. Both are marked `x-mcp-header`. |
//! | `raw` | `text`, `silent` | Writes `text` to stdout, with `$ID` as the call's id and `$BAD` as byte 0xFF. With `silent`, no reply follows. |
//! | `stderr` | `text`, `count` | Writes lines to stderr. |
//! | `fail` | `code`, `data` | Gives that JSON-RPC error, or with no code a result with `isError`. |
//! | `task` | | Gives a task. |
//! | `crash` | `code` | Exits. |
//! | `fork` | | Starts a process that keeps stdout open and ignores SIGTERM. Gives its pid. |
//! | `deaf` | `gate` | Reads no input until the gate opens. |
//! | `attempt` | `what`, `target` | Tries what a sandbox may refuse: see `attempt.rs`. It is not listed. |
//! | `script` | `steps` | Runs each `[tool, arguments]` in turn, and gives the last result. |

use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::attempt::attempt;
use crate::protocol::{self, Call, Outcome, Stop, announce, error, is_modern, notify, revision};
use crate::{OPTIONS, STATE, catalog, is_open, questions, wait_until, write};

pub const NAMES: &[&str] = &[
    "echo", "about", "received", "hold", "sleep", "progress", "log", "ask", "change", "update",
    "rich", "primes", "big", "region", "raw", "stderr", "fail", "task", "crash", "fork", "deaf",
    "script",
];
const LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub fn text(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// A tool that waits has a thread; the rest run in the order that they were called.
pub fn call(call: &Call) -> Outcome {
    let name = call.params["name"].as_str().unwrap_or_default();
    if !["hold", "sleep", "progress", "ask", "script"].contains(&name) {
        return run(call, name, &call.params["arguments"]);
    }
    let (call, name) = (call.clone(), name.to_string());
    std::thread::spawn(move || call.finish(run(&call, &name, &call.params["arguments"])));
    Err(Stop::Silent)
}

fn run(call: &Call, name: &str, args: &Value) -> Outcome {
    let string = |key: &str| args[key].as_str().unwrap_or_default();
    let number = |key: &str, default| args[key].as_u64().unwrap_or(default);
    let pad = || "x".repeat(number("pad", 0) as usize);
    let pause = || std::thread::sleep(Duration::from_millis(number("ms", 0)));
    let meta = &call.params["_meta"];
    match name {
        _ if OPTIONS.tool.iter().any(|extra| extra == name) => {
            return Ok(text(&format!("{}:{name}", OPTIONS.name)));
        }
        "echo" => return Ok(text(string("text"))),
        "region" => return Ok(text(string("region"))),
        "big" => return Ok(text(&"x".repeat(number("bytes", 0) as usize))),
        "about" => return Ok(text(&about(meta).to_string())),
        "attempt" => return Ok(text(&attempt(string("what"), string("target")).to_string())),
        "received" => return Ok(text(&json!(STATE.lock().received).to_string())),
        "hold" => {
            let dropped = || args["stubborn"] != true && call.is_cancelled();
            wait_until(|| is_open(string("gate")) || dropped());
            return if dropped() { Err(Stop::Silent) } else { Ok(text(string("gate"))) };
        }
        "deaf" => wait_until(|| is_open(string("gate"))),
        "sleep" => pause(),
        "progress" => {
            let (Some(token), total) = (meta.get("progressToken"), number("count", 1)) else {
                return Ok(text("no token"));
            };
            for n in 1..=total {
                pause();
                let params = json!({"progressToken": token, "progress": n, "total": total, "message": pad()});
                notify("notifications/progress", params);
            }
        }
        "log" => {
            let rank = |level: &str| LEVELS.iter().position(|known| *known == level);
            let level = args["level"].as_str().unwrap_or("info");
            let least = match is_modern() {
                true => meta[protocol::LOG_LEVEL].as_str().and_then(rank),
                false => rank(STATE.lock().level.as_deref().unwrap_or("debug")),
            };
            if least.is_some() && rank(level) >= least {
                notify("notifications/message", json!({"level": level, "data": args["data"]}));
            }
        }
        "ask" if args["insist"] == true => return questions::insist(questions::ask(call, args)?),
        "ask" => return questions::ask(call, args),
        "change" => {
            let list = args["list"].as_str().unwrap_or("tools");
            STATE.lock().added.extend(args["add"].as_str().map(|add| (list.into(), add.into())));
            let wants = |filter: &Value| filter[format!("{list}ListChanged")] == true;
            announce(&format!("notifications/{list}/list_changed"), json!({}), wants);
        }
        "update" => {
            let uri = &args["uri"];
            let wants = |filter: &Value| {
                filter["resourceSubscriptions"].as_array().is_some_and(|uris| uris.contains(uri))
            };
            let mut params = json!({"uri": uri});
            if args.get("pad").is_some() {
                params["pad"] = json!(pad());
            }
            if is_modern() || STATE.lock().subscribed.contains(string("uri")) {
                for _ in 0..number("count", 1) {
                    announce("notifications/resources/updated", params.clone(), wants);
                }
            }
        }
        "rich" if revision() >= "2025-06-18" => {
            return Ok(json!({"content": rich_content(), "structuredContent": {"n": 42}}));
        }
        "rich" => return Ok(json!({"content": rich_content()})),
        "primes" if is_modern() => {
            return Ok(json!({"content": [], "structuredContent": [2, 3, 5]}));
        }
        "primes" => return Ok(text("[2,3,5]")),
        "raw" => {
            let line = string("text").replace("$ID", &call.id.to_string());
            write(&line.split("$BAD").map(str::as_bytes).collect::<Vec<_>>().join(&0xFF));
            if args["silent"] == true {
                return Err(Stop::Silent);
            }
        }
        "stderr" => eprint!("{}", format!("{}\n", string("text")).repeat(number("count", 1) as _)),
        "fail" => {
            let Some(code) = args["code"].as_i64() else {
                return Ok(
                    json!({"content": [{"type": "text", "text": "failed"}], "isError": true}),
                );
            };
            return Err(Stop::Error(
                json!({"code": code, "message": "failed", "data": args["data"]}),
            ));
        }
        "task" if is_modern() => {
            let mut task = catalog::task("working");
            task["resultType"] = json!("task");
            return Ok(task);
        }
        "task" if call.params.get("task").is_some() => {
            return Ok(json!({"task": catalog::task("working")}));
        }
        "task" => {}
        "crash" => std::process::exit(number("code", 1) as i32),
        "fork" => return Ok(text(&fork().to_string())),
        "script" => {
            let mut last = text("done");
            for step in args["steps"].as_array().unwrap() {
                last = run(call, step[0].as_str().unwrap(), &step[1])?;
                if last["resultType"] == "input_required" {
                    break;
                }
            }
            return Ok(last);
        }
        _ if catalog::names("tools").iter().any(|added| added == name) => {
            return Ok(text(&format!("{}:{name}", OPTIONS.name)));
        }
        _ => return Err(error(-32602, &format!("Unknown tool: {name}"))),
    }
    Ok(text("done"))
}

fn about(meta: &Value) -> Value {
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let env: Map<_, _> = std::env::vars_os().map(|(k, v)| (lossy(k), lossy(v).into())).collect();
    let state = STATE.lock();
    json!({
        "pid": std::process::id(),
        "name": OPTIONS.name,
        "cwd": std::env::current_dir().ok(),
        "args": OPTIONS.rest,
        "env": env,
        "revision": state.revision,
        "hello": state.hello,
        "meta": meta,
        "subscribed": state.subscribed,
    })
}

fn fork() -> u32 {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--grandchild", "--stubborn"]).stdin(Stdio::null());
    if let Some(dir) = &OPTIONS.dir {
        command.arg("--dir").arg(dir);
    }
    let mut grandchild = command.spawn().unwrap();
    let pid = grandchild.id();
    std::thread::spawn(move || grandchild.wait());
    pid
}

pub fn rich_content() -> Vec<Value> {
    let mut content = vec![
        json!({"type": "text", "text": "plain"}),
        json!({"type": "image", "data": "aW1n", "mimeType": "image/png"}),
    ];
    if revision() >= "2025-03-26" {
        content.push(json!({"type": "audio", "data": "d2F2", "mimeType": "audio/wav"}));
    }
    if revision() >= "2025-06-18" {
        content.push(json!({"type": "resource_link", "uri": "test://linked", "name": "linked"}));
    }
    content
}
