//! When `STANDPIPE_TRAFFIC` names a directory, keeps what standpipe wrote to clients and children
//! there, one JSON record a line, for `tests/schema/validate.py`.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

use super::*;

static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
    let dir = std::path::PathBuf::from(std::env::var_os("STANDPIPE_TRAFFIC")?);
    let path = dir.join(format!("{}.jsonl", std::process::id()));
    Some(File::options().create(true).append(true).open(path).unwrap())
});

/// `answers` is the method of the request, when the message is a response.
pub fn record(to: &str, revision: &str, answers: Option<&str>, message: &Value) {
    let Some(mut file) = FILE.as_ref() else { return };
    let thread = std::thread::current();
    let record = json!({
        "test": thread.name(), "to": to, "revision": revision, "answers": answers, "message": message,
    });
    file.write_all(format!("{record}\n").as_bytes()).unwrap();
}

/// An error given to a request of no known revision.
pub fn record_refusal(body: &Value) {
    if body["error"]["data"]["reason"].is_string() {
        record("client", LEGACY, None, body);
    }
}

pub fn record_children(journal: impl FnOnce() -> Vec<Entry>) {
    if FILE.is_none() {
        return;
    }
    let mut asked = HashMap::new();
    for entry in journal() {
        let message = entry.message();
        let key = (entry.pid, message["id"].to_string());
        if entry.event == "ask" {
            asked.insert(key, message["method"].as_str().unwrap_or_default().to_string());
        } else if entry.event == "in" && !message.is_null() {
            let revision = match message["method"].as_str() {
                Some("initialize") => message["params"]["protocolVersion"].as_str().unwrap_or("-"),
                _ if entry.revision == "-" => MODERN,
                _ => &entry.revision,
            };
            record("child", revision, asked.get(&key).map(String::as_str), &message);
        }
    }
}
