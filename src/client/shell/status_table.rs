//! A status report as a person reads it: `serve`'s servers, or the daemon's with what it saves.

use std::time::Duration;

use super::output::{items, show, table};
use crate::client::error::printable;
use crate::wire::Raw;

/// Each column's title, and its key in a server's report.
const SERVE: [(&str, &str); 11] = [
    ("SERVER", "name"),
    ("MODE", "mode"),
    ("REVISION", "revision"),
    ("STATE", "state"),
    ("CHILDREN", "children"),
    ("RESTARTS", "restarts"),
    ("IN-FLIGHT", "in_flight"),
    ("QUEUED", "queued"),
    ("CALLS", "calls"),
    ("MEMORY", "memory_bytes"),
    ("LAST ERROR", "last_error"),
];

const DAEMON: [(&str, &str); 9] = [
    ("SERVER", "name"),
    ("ID", "slug"),
    ("STATE", "state"),
    ("CHILD", "children"),
    ("CLIENTS", "clients"),
    ("MEMORY", "memory_bytes"),
    ("CALLS", "calls"),
    ("IN-FLIGHT", "in_flight"),
    ("PROJECT", "project"),
];

pub fn describe(report: Raw) -> String {
    let uptime = report.get("uptime_seconds").and_then(Raw::as_u64).unwrap_or_default();
    let heading = format!(
        "standpipe {}, up {}{}",
        show(report, "version"),
        humantime::format_duration(Duration::from_secs(uptime)),
        if show(report, "draining") == "true" { ", draining" } else { "" },
    );
    if !report.get("daemon").is_some_and(Raw::is_true) {
        let (sessions, connections) = (show(report, "sessions"), show(report, "connections"));
        let own = size(report, "memory_bytes").map(|size| format!(", own memory: {size}"));
        let own = own.unwrap_or_default();
        let heading = format!("{heading}; sessions: {sessions}, connections: {connections}{own}");
        return format!("{}\n\n{}", printable(&heading), servers(report, SERVE));
    }
    let heading = format!("{heading}; daemon, process {}", show(report, "pid"));
    let notes = items(report, "servers").flat_map(|server| [apart(server), last_error(server)]);
    let notes = notes.flatten().chain(report.get("saved").into_iter().flat_map(saved));
    let notes: String = notes.map(|note| printable(&note) + "\n").collect();
    format!("{}\n\n{}\n{notes}", printable(&heading), servers(report, DAEMON))
}

fn servers<const N: usize>(report: Raw, columns: [(&str, &str); N]) -> String {
    let cell = |server: Raw, key| match (key, show(server, "scope").as_str()) {
        ("children", _) => children(server),
        ("memory_bytes", _) => size(server, key).unwrap_or_default(),
        ("project", "user") => "(any: --scope user)".to_owned(),
        ("project", "session") => format!("{} (--scope session)", show(server, key)),
        _ => show(server, key),
    };
    let row = |server: Raw| {
        let cells = columns.map(|(_, key)| cell(server, key));
        cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
    };
    let titles = columns.map(|(title, _)| title.to_owned());
    table("", &[titles].into_iter().chain(items(report, "servers").map(row)).collect::<Vec<_>>())
}

/// The children's process ids, each with its state unless ready. Over four are only counted.
fn children(server: Raw) -> String {
    let describe = |child| match (show(child, "pid"), show(child, "state")) {
        (pid, state) if state == "ready" => pid,
        (pid, state) => format!("{pid}({state})"),
    };
    match items(server, "children").map(describe).collect::<Vec<_>>() {
        few if few.len() <= 4 => few.join(","),
        many => format!("{} children", many.len()),
    }
}

fn size(object: Raw, key: &str) -> Option<String> {
    let mebibytes = object.get(key)?.as_i64()? as f64 / f64::from(1 << 20);
    Some(match mebibytes.abs() {
        ..1024.0 => format!("{mebibytes:.1}MiB"),
        _ => format!("{:.2}GiB", mebibytes / 1024.0),
    })
}

fn last_error(server: Raw) -> Option<String> {
    let error = server.get("last_error")?.text()?;
    Some(format!("{}: last error: {error}", show(server, "slug")))
}

/// Another project or command needs no remark.
fn apart(server: Raw) -> Option<String> {
    let apart = server.get("apart")?;
    let words = |key| items(apart, key).filter_map(Raw::text).collect::<Vec<_>>();
    let (by, variables) = (words("by"), words("variables"));
    if by.iter().any(|word| word == "project" || word == "command") {
        return None;
    }
    let (flags, by): (Vec<_>, Vec<_>) = by.into_iter().partition(|word| word.starts_with("--"));
    let names = variables.join(", ");
    let causes = [
        (variables.len() == 1).then(|| format!("the variable {names} (--ignore-env)")),
        (variables.len() > 1).then(|| format!("the variables {names} (--ignore-env)")),
        (!by.is_empty()).then(|| format!("their clients' {}", by.join(", "))),
        (!flags.is_empty()).then(|| format!("their {}", flags.join(" and "))),
    ];
    let causes = causes.into_iter().flatten().reduce(|a, b| format!("{a} and by {b}"))?;
    Some(format!("{} is kept apart from {} by {causes}", show(server, "slug"), show(apart, "from")))
}

fn saved(saved: Raw) -> Vec<String> {
    let sizes = ["bytes", "copies_bytes", "standpipe_bytes"].map(|key| size(saved, key));
    let [Some(net), Some(copies), Some(own)] = sizes else { return Vec::new() };
    let mut lines = vec![
        format!("Memory saved, as an estimate: {net}"),
        format!(
            "  copies of running children avoided: {}, {copies}",
            show(saved, "copies_avoided")
        ),
        format!("  less the daemon, its warden and each client's share process: {own}"),
    ];
    if let Some(count @ 1..) = saved.get("clients_not_counted").and_then(Raw::as_u64) {
        lines.push(format!(
            "  clients not counted, as their server has no child to measure: {count}"
        ));
    }
    lines
}
