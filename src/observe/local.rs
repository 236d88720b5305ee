//! What the control socket's status has beyond `/status`: each server's project and clients, what
//! keeps it apart from a like one, and the memory that sharing saves. It names variables, and never
//! gives a value or an argument.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Report, ServerReport};
use crate::config::{Scope, Sharing};
use crate::sys::Footprint;

pub fn local_status(report: &Report, is_daemon: bool) -> Value {
    let mut status = report.status(&|_| true);
    let servers: Vec<_> = report.configured_servers().collect();
    let rows = status["servers"].as_array_mut().into_iter().flatten();
    for (at, (row, (_, server))) in rows.zip(&servers).enumerate() {
        let sharing = server.sharing.as_deref();
        let project = sharing.and_then(|it| it.project.as_ref());
        row["project"] = json!(project.map(|path| path.to_string_lossy()));
        row["scope"] = json!(sharing.map(|it| it.scope.as_str()));
        row["clients"] = json!(server.clients);
        row["apart"] = apart(server, &servers[..at]).unwrap_or_default();
    }
    status["pid"] = json!(std::process::id());
    status["daemon"] = json!(is_daemon);
    if is_daemon {
        status["saved"] = saved(report).unwrap_or_default();
    }
    status
}

/// Without standpipe each client would run a copy of its server, which would cost what a child
/// cannot share with a copy of itself. A server with no child has no known size.
fn saved(report: &Report) -> Option<Value> {
    // The warden, and what children have left behind, count against us with the daemon.
    let mut others = report.memory.children.clone();
    let (mut copies, mut avoided, mut uncounted) = (0, 0, 0);
    for (_, server) in report.configured_servers() {
        let sizes = server.children.iter().filter_map(|child| others.remove(&child.pid?));
        let sizes: Vec<Footprint> = sizes.collect();
        let Some(size) = sizes.iter().map(|size| size.private as i64).min() else {
            uncounted += server.clients;
            continue;
        };
        copies += server.clients.saturating_sub(1);
        avoided += match server.clients {
            0 => -sizes.iter().map(|size| size.total as i64).sum::<i64>(),
            clients => (clients as i64 - sizes.len() as i64) * size,
        };
    }
    let helpers = others.values().chain(&report.memory.shares).map(|it| it.total);
    let own = report.memory.own?.total + helpers.sum::<u64>();
    Some(json!({
        "bytes": avoided - own as i64,
        "copies_avoided": copies,
        "copies_bytes": avoided,
        "standpipe_bytes": own,
        "share_processes": report.memory.shares.len(),
        "clients_not_counted": uncounted,
    }))
}

/// How a server differs from the most like of `others` that has its command or its name.
fn apart(server: &ServerReport, others: &[(&String, &ServerReport)]) -> Option<Value> {
    let own = server.sharing.as_deref().filter(|own| own.scope != Scope::Session)?;
    let compared = others.iter().filter_map(|(slug, other)| {
        let theirs = other.sharing.as_deref().filter(|it| it.scope != Scope::Session)?;
        let is_like = theirs.command == own.command || other.name == server.name;
        is_like.then(|| {
            let (mut by, mut variables) = (settings(own, theirs), variables(own, theirs));
            by.extend((server.watch != other.watch).then_some("--watch"));
            by.extend(variables.remove("--ignore-env").then_some("--ignore-env"));
            (slug, by, variables)
        })
    });
    let (from, by, variables) = compared.min_by_key(|(_, by, variables)| {
        (by.contains(&"command"), by.contains(&"project"), by.len() + variables.len())
    })?;
    Some(json!({"from": from, "by": by, "variables": variables}))
}

fn settings(a: &Sharing, b: &Sharing) -> Vec<&'static str> {
    let all = [
        ("command", a.command != b.command),
        ("scope", a.scope != b.scope),
        ("project", a.project != b.project),
        ("revision", a.revision != b.revision),
        ("capabilities", a.capabilities != b.capabilities),
        ("roots", a.roots != b.roots),
    ];
    all.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
}

/// The names of those that one lacks, or that have different values.
fn variables(a: &Sharing, b: &Sharing) -> BTreeSet<String> {
    let [a, b] = [a, b].map(|it| it.env.iter().map(|(k, v)| (k, v)).collect::<BTreeMap<_, _>>());
    let names = a.keys().chain(b.keys()).filter(|name| a.get(*name) != b.get(*name));
    names.map(|name| name.to_string_lossy().into_owned()).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::mcp::Revision;
    use crate::observe::{ChildReport, ChildState, Memory};

    fn server(project: &str, env: &[(&str, &str)], clients: usize, pids: &[u32]) -> ServerReport {
        let sharing = Sharing {
            scope: Scope::Project,
            command: vec!["git".into(), "--token=hush".into()],
            env: env.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            project: Some(project.into()),
            revision: Revision::MODERN,
            capabilities: "{}".into(),
            initialize: Vec::new(),
            roots: None,
        };
        let (state, uptime) = (ChildState::Ready, Duration::ZERO);
        let child = |&pid| ChildReport { pid: Some(pid), state, in_flight: 0, uptime };
        let (sharing, children) = (Some(Arc::new(sharing)), pids.iter().map(child).collect());
        ServerReport { name: "git".into(), sharing, clients, children, ..Default::default() }
    }

    fn report<const N: usize>(servers: [ServerReport; N]) -> Report {
        let servers = servers.into_iter().enumerate().map(|(n, it)| (format!("git-{n}"), it));
        Report { servers: servers.collect(), ..Report::default() }
    }

    #[test]
    fn a_server_is_compared_with_the_most_like_one_and_no_value_is_shown() {
        let status = local_status(
            &report([
                server("/a", &[("KEY", "hush-1")], 1, &[]),
                server("/b", &[("KEY", "hush-2"), ("SAME", "hush")], 1, &[]),
                server("/b", &[("EXTRA", "hush"), ("KEY", "hush-1"), ("SAME", "hush")], 1, &[]),
            ]),
            true,
        );
        assert_eq!(status["servers"][0]["apart"], Value::Null);
        assert_eq!(status["servers"][1]["apart"]["by"], json!(["project"]));
        let expected = json!({"from": "git-1", "by": [], "variables": ["EXTRA", "KEY"]});
        assert_eq!(status["servers"][2]["apart"], expected);
        assert!(!status.to_string().contains("hush"), "{status}");
    }

    #[test]
    fn the_saving_counts_private_memory_less_our_own_and_unused_children() {
        let mut report = report([
            server("/a", &[], 4, &[1]),
            server("/b", &[], 0, &[2]),
            server("/c", &[], 7, &[]),
        ]);
        let size = |total, private| Footprint { total, private };
        let children = [(1, size(1500, 1000)), (2, size(300, 200)), (3, size(10, 5))];
        let children = children.into_iter().collect();
        let shares = vec![size(25, 5); 2];
        report.memory = Arc::new(Memory { own: Some(size(40, 20)), children, shares });
        assert_eq!(
            local_status(&report, true)["saved"],
            json!({
                "bytes": 2600, "copies_avoided": 3, "copies_bytes": 2700, "standpipe_bytes": 100,
                "share_processes": 2, "clients_not_counted": 7,
            })
        );
    }
}
