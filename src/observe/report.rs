//! A snapshot of the gateway, summed over its loops, and its form as `/status`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::Counters;
use crate::mcp::{Reason, Revision};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChildState {
    Starting,
    Ready,
    Stopping,
    /// Waiting to restart.
    Waiting,
}

impl ChildState {
    /// A server is in the first of these that any of its children is in.
    pub(super) const ALL: [ChildState; 4] =
        [ChildState::Ready, ChildState::Starting, ChildState::Waiting, ChildState::Stopping];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            ChildState::Starting => "starting",
            ChildState::Ready => "ready",
            ChildState::Stopping => "stopping",
            ChildState::Waiting => "waiting",
        }
    }
}

pub struct ChildReport {
    pub pid: Option<u32>,
    pub state: ChildState,
    pub in_flight: usize,
    pub uptime: Duration,
}

#[derive(Default)]
pub struct ServerReport {
    pub name: String,
    pub mode: &'static str,
    pub revision: Option<Revision>,
    pub children: Vec<ChildReport>,
    pub restarts: u64,
    pub in_flight: usize,
    pub queued: usize,
    /// Whether it is retried only on demand.
    pub parked: bool,
    pub last_error: Option<String>,
    pub calls: Counters,
}

#[derive(Default)]
pub struct Report {
    /// By slug. The empty slug holds the calls that the merged endpoint answers itself.
    pub servers: BTreeMap<String, ServerReport>,
    pub sessions: usize,
    pub connections: usize,
    /// Requests that never became calls.
    pub refused: BTreeMap<Reason, u64>,
    pub uptime: Duration,
    pub draining: bool,
}

impl Report {
    /// Adds another loop's report.
    pub fn merge(&mut self, other: Report) {
        for (slug, server) in other.servers {
            self.servers.entry(slug).or_default().merge(server);
        }
        for (reason, count) in other.refused {
            *self.refused.entry(reason).or_default() += count;
        }
        self.sessions += other.sessions;
        self.connections += other.connections;
        self.uptime = self.uptime.max(other.uptime);
        self.draining |= other.draining;
    }

    /// The body of `/status`, with the servers whose slugs are `visible`.
    pub fn status_json(&self, visible: &dyn Fn(&str) -> bool) -> String {
        let servers = self.real_servers().filter(|(slug, _)| visible(slug));
        let status = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "uptime_seconds": self.uptime.as_secs(),
            "draining": self.draining,
            "sessions": self.sessions,
            "connections": self.connections,
            "servers": servers.map(|(slug, server)| server.status(slug)).collect::<Value>(),
        });
        format!("{status}\n")
    }

    pub(super) fn real_servers(&self) -> impl Iterator<Item = (&String, &ServerReport)> {
        self.servers.iter().filter(|(slug, _)| !slug.is_empty())
    }
}

impl ServerReport {
    pub fn merge(&mut self, other: ServerReport) {
        if self.name.is_empty() {
            self.name = other.name;
        }
        if self.mode.is_empty() {
            self.mode = other.mode;
        }
        self.revision = self.revision.or(other.revision);
        self.children.extend(other.children);
        self.restarts += other.restarts;
        self.in_flight += other.in_flight;
        self.queued += other.queued;
        self.parked |= other.parked;
        self.last_error = self.last_error.take().or(other.last_error);
        self.calls.merge(&other.calls);
    }

    pub(super) fn children_in(&self, state: ChildState) -> usize {
        self.children.iter().filter(|child| child.state == state).count()
    }

    fn state(&self) -> &'static str {
        match ChildState::ALL.into_iter().find(|&state| self.children_in(state) > 0) {
            Some(state @ (ChildState::Ready | ChildState::Starting)) => state.as_str(),
            _ if self.parked => "parked",
            Some(state) => state.as_str(),
            None => "idle",
        }
    }

    fn status(&self, slug: &str) -> Value {
        let children = self.children.iter().map(|child| {
            json!({
                "pid": child.pid,
                "state": child.state.as_str(),
                "in_flight": child.in_flight,
                "uptime_seconds": child.uptime.as_secs(),
            })
        });
        json!({
            "name": self.name,
            "slug": slug,
            "mode": self.mode,
            "revision": self.revision.map(Revision::as_str),
            "state": self.state(),
            "restarts": self.restarts,
            "in_flight": self.in_flight,
            "queued": self.queued,
            "calls": self.calls.total(),
            "last_error": self.last_error,
            "children": children.collect::<Value>(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp::Method;

    fn child(state: ChildState) -> ChildReport {
        ChildReport { pid: Some(9), state, in_flight: 1, uptime: Duration::from_millis(2500) }
    }

    #[test]
    fn status_sums_the_loops_and_shows_only_visible_servers() {
        let mut calls = Counters::default();
        calls.record(Method::ToolsCall, Reason::Ok, Duration::ZERO);
        let counted = || ServerReport { calls: calls.clone(), ..ServerReport::default() };
        let home = ServerReport {
            name: "my \"git\"".into(),
            mode: "shared",
            revision: Some(Revision::MODERN),
            children: vec![child(ChildState::Ready)],
            restarts: 3,
            in_flight: 1,
            queued: 4,
            last_error: Some("exit status 1".into()),
            ..counted()
        };
        let mut report = Report::default();
        for git in [counted(), home, counted()] {
            let servers = [("git".into(), git), ("".into(), counted()), ("hr".into(), counted())];
            let servers = servers.into();
            let uptime = Duration::from_secs(7);
            report.merge(Report {
                servers,
                sessions: 1,
                connections: 2,
                uptime,
                ..Report::default()
            });
        }
        assert_eq!(
            serde_json::from_str::<Value>(&report.status_json(&|slug| slug != "hr")).unwrap(),
            json!({
                "version": env!("CARGO_PKG_VERSION"), "uptime_seconds": 7, "draining": false,
                "sessions": 3, "connections": 6,
                "servers": [{
                    "name": "my \"git\"", "slug": "git", "mode": "shared", "revision": "2026-07-28",
                    "state": "ready", "restarts": 3, "in_flight": 1, "queued": 4, "calls": 3,
                    "last_error": "exit status 1",
                    "children": [{"pid": 9, "state": "ready", "in_flight": 1, "uptime_seconds": 2}],
                }],
            })
        );
    }

    #[test]
    fn a_servers_state_is_that_of_its_best_child() {
        use ChildState::*;
        for (states, parked, expected) in [
            (&[Waiting, Ready, Starting][..], false, "ready"),
            (&[Stopping, Starting], true, "starting"),
            (&[Stopping, Waiting], false, "waiting"),
            (&[Waiting], true, "parked"),
            (&[], false, "idle"),
        ] {
            let children = states.iter().copied().map(child).collect();
            assert_eq!(ServerReport { children, parked, ..Default::default() }.state(), expected);
        }
    }
}
