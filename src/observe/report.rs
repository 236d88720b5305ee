//! A snapshot of the whole gateway, summed over its loops, and the `/status` and `/metrics` pages
//! that are written from it. It holds copies, and never reads a running loop.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::counters::{BOUNDS, MethodCounts};
use super::prometheus::{Page, escape};
use super::{ChildState, Memory, ServerReport, log, trace};
use crate::mcp::Reason;

#[derive(Default)]
pub struct Report {
    /// By slug. The empty slug holds the calls that the merged endpoint answers itself.
    pub servers: BTreeMap<String, ServerReport>,
    pub sessions: usize,
    pub connections: usize,
    /// The bytes that are held for others, and `max-buffered`.
    pub buffered: usize,
    pub buffered_limit: usize,
    /// Requests that never became calls.
    pub refused: BTreeMap<Reason, u64>,
    pub uptime: Duration,
    pub draining: bool,
    /// The pids of the daemon's `share` processes. They are listed only for the control socket.
    pub shares: Vec<u32>,
    /// Measured off the loops, so no loop's own report has it.
    pub memory: Arc<Memory>,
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
        self.buffered = self.buffered.max(other.buffered);
        self.buffered_limit = self.buffered_limit.max(other.buffered_limit);
        self.uptime = self.uptime.max(other.uptime);
        self.draining |= other.draining;
        self.shares.extend(other.shares);
    }

    /// The body of `/status`, with the servers whose slugs are `visible`.
    pub fn status_json(&self, visible: &dyn Fn(&str) -> bool) -> String {
        format!("{}\n", self.status(visible))
    }

    pub(super) fn status(&self, visible: &dyn Fn(&str) -> bool) -> Value {
        let servers = self.configured_servers().filter(|(slug, _)| visible(slug));
        let servers = servers.map(|(slug, server)| server.status(slug, &self.memory));
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "uptime_seconds": self.uptime.as_secs(),
            "draining": self.draining,
            "sessions": self.sessions,
            "connections": self.connections,
            "buffered_bytes": self.buffered,
            "buffered_limit_bytes": self.buffered_limit,
            "memory_bytes": self.memory.own.map(|own| own.total),
            "servers": servers.collect::<Value>(),
        })
    }

    /// The body of `/metrics`.
    pub fn prometheus(&self) -> String {
        let mut page = Page::default();
        self.write_calls(&mut page);
        self.write_tools(&mut page);
        self.write_servers(&mut page);
        self.write_memory(&mut page);
        self.write_gateway(&mut page);
        page.finish()
    }

    fn write_calls(&self, page: &mut Page) {
        let mut methods: Vec<(String, &MethodCounts)> = Vec::new();
        for (slug, server) in &self.servers {
            let labels =
                |counts: &MethodCounts| format!(r#"server="{slug}",method="{}""#, counts.method);
            methods.extend(server.calls.methods.iter().map(|counts| (labels(counts), counts)));
        }

        page.family("calls_total", "counter", "Calls that have ended.");
        for (labels, counts) in &methods {
            for (outcome, count) in &counts.outcomes {
                page.sample(format_args!(r#"{{{labels},outcome="{outcome}"}}"#), count);
            }
        }

        page.family("call_duration_seconds", "histogram", "Time from a call's arrival to its end.");
        let seconds = |micros: u64| micros as f64 / 1e6;
        for (labels, counts) in &methods {
            let mut count = 0;
            for (index, in_bucket) in counts.buckets.iter().enumerate() {
                count += in_bucket;
                let bound = BOUNDS.get(index).map_or("+Inf".into(), |&b| seconds(b).to_string());
                page.sample(format_args!(r#"_bucket{{{labels},le="{bound}"}}"#), count);
            }
            page.sample(format_args!("_sum{{{labels}}}"), seconds(counts.micros));
            page.sample(format_args!("_count{{{labels}}}"), count);
        }
    }

    fn write_tools(&self, page: &mut Page) {
        let mut tools = Vec::new();
        for (slug, server) in &self.servers {
            let labels = |tool: String| format!(r#"{{server="{slug}",tool="{}"}}"#, escape(&tool));
            let counted = server.calls.tools.sorted().into_iter();
            tools.extend(counted.map(|(tool, counts)| (labels(tool), counts)));
        }
        page.family("tool_calls_total", "counter", "Calls of each tool that have ended.");
        tools.iter().for_each(|(labels, of)| page.sample(format_args!("{labels}"), of.calls));
        page.family("tool_errors_total", "counter", "Those that gave an error, or isError.");
        tools.iter().for_each(|(labels, of)| page.sample(format_args!("{labels}"), of.errors));
    }

    fn write_servers(&self, page: &mut Page) {
        let mut each = |name, kind, help, value: fn(&ServerReport) -> u64| {
            page.family(name, kind, help);
            for (slug, server) in self.configured_servers() {
                page.sample(format_args!(r#"{{server="{slug}"}}"#), value(server));
            }
        };
        each("calls_in_flight", "gauge", "Calls that children hold.", |s| s.in_flight as u64);
        each("calls_queued", "gauge", "Calls that wait for a child.", |s| s.queued as u64);
        each("child_restarts_total", "counter", "Children started again.", |s| s.restarts);

        page.family("children", "gauge", "Children in each state.");
        for (slug, server) in self.configured_servers() {
            for state in ChildState::ALL {
                let (count, state) = (server.children_in(state), state.as_str());
                page.sample(format_args!(r#"{{server="{slug}",state="{state}"}}"#), count);
            }
        }
    }

    /// The bytes are those that `max-child-memory` counts.
    fn write_memory(&self, page: &mut Page) {
        let mut each = |name, help, combine: fn(u64, u64) -> u64| {
            page.family(name, "gauge", help);
            for (slug, server) in self.configured_servers() {
                let sizes = server.children.iter().filter_map(|it| self.memory.of_child(it.pid));
                let bytes = sizes.map(|size| size.private).fold(0, combine);
                page.sample(format_args!(r#"{{server="{slug}"}}"#), bytes);
            }
        };
        each("children_memory_bytes", "Memory of children and their descendants.", |a, b| a + b);
        each("largest_child_memory_bytes", "The same, of the child that has most.", u64::max);
    }

    fn write_gateway(&self, page: &mut Page) {
        page.family("requests_refused_total", "counter", "Requests that never became calls.");
        for (reason, count) in &self.refused {
            page.sample(format_args!(r#"{{reason="{reason}"}}"#), count);
        }
        let spans = trace::counts();
        for (name, kind, help, value) in [
            ("sessions", "gauge", "Sessions held in memory.", self.sessions as u64),
            ("connections", "gauge", "Open connections from clients.", self.connections as u64),
            ("buffered_bytes", "gauge", "Memory held for callers.", self.buffered as u64),
            (
                "buffered_limit_bytes",
                "gauge",
                "The limit on that memory.",
                self.buffered_limit as u64,
            ),
            ("log_lines_dropped_total", "counter", "Lines that stderr missed.", log::dropped()),
            ("spans_exported_total", "counter", "Spans that the collector took.", spans.exported),
            ("spans_dropped_total", "counter", "Spans that it did not get.", spans.dropped),
            ("draining", "gauge", "1 once standpipe is stopping.", self.draining.into()),
            ("uptime_seconds", "gauge", "Time since standpipe started.", self.uptime.as_secs()),
        ] {
            page.family(name, kind, help);
            page.sample(format_args!(""), value);
        }
        page.family("build_info", "gauge", "The version of standpipe.");
        page.sample(format_args!(r#"{{version="{}"}}"#, env!("CARGO_PKG_VERSION")), 1);
    }

    /// Every server but the merged endpoint's own entry.
    pub(super) fn configured_servers(&self) -> impl Iterator<Item = (&String, &ServerReport)> {
        self.servers.iter().filter(|(slug, _)| !slug.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp::{Method, Revision};
    use crate::observe::{ChildReport, Counters};

    #[test]
    fn status_sums_the_loops_and_shows_only_visible_servers() {
        let mut calls = Counters::default();
        calls.record(Method::ToolsCall, Reason::Ok, Duration::ZERO);
        let counted = || ServerReport { calls: calls.clone(), ..ServerReport::default() };
        let uptime = Duration::from_millis(2500);
        let child = ChildReport { pid: Some(9), state: ChildState::Ready, in_flight: 1, uptime };
        let running = ServerReport {
            name: "my \"git\"".into(),
            mode: "shared",
            revision: Some(Revision::MODERN),
            children: vec![child],
            restarts: 3,
            in_flight: 1,
            queued: 4,
            last_error: Some("exit status 1".into()),
            ..counted()
        };
        let size = |total| crate::sys::Footprint { total, private: 1 };
        let memory = Memory {
            own: Some(size(20)),
            children: [(9, size(30))].into_iter().collect(),
            shares: Vec::new(),
        };
        let mut report = Report { memory: Arc::new(memory), ..Report::default() };
        for git in [counted(), running, counted()] {
            let servers = [("git".into(), git), ("".into(), counted()), ("hr".into(), counted())];
            let servers = servers.into();
            let uptime = Duration::from_secs(7);
            report.merge(Report {
                servers,
                sessions: 1,
                connections: 2,
                buffered: 5,
                buffered_limit: 8,
                uptime,
                ..Report::default()
            });
        }
        assert_eq!(
            serde_json::from_str::<Value>(&report.status_json(&|slug| slug != "hr")).unwrap(),
            json!({
                "version": env!("CARGO_PKG_VERSION"), "uptime_seconds": 7, "draining": false,
                "sessions": 3, "connections": 6, "buffered_bytes": 5, "buffered_limit_bytes": 8,
                "memory_bytes": 20,
                "servers": [{
                    "name": "my \"git\"", "slug": "git", "mode": "shared", "revision": "2026-07-28",
                    "state": "ready", "restarts": 3, "in_flight": 1, "queued": 4, "calls": 3,
                    "last_error": "exit status 1", "memory_bytes": 30,
                    "children": [{
                        "pid": 9, "state": "ready", "in_flight": 1, "uptime_seconds": 2,
                        "memory_bytes": 30,
                    }],
                }],
            })
        );
    }

    #[test]
    fn buckets_are_inclusive_cumulative_and_summed_over_loops() {
        let mut report = Report::default();
        for (outcome, micros) in
            [(Reason::Ok, 1_000), (Reason::Ok, 1_001), (Reason::Timeout, 301_000_000)]
        {
            let mut one = Report { refused: [(Reason::TooLarge, 2)].into(), ..Report::default() };
            for slug in ["git", ""] {
                let calls = &mut one.servers.entry(slug.into()).or_default().calls;
                calls.record(Method::ToolsCall, outcome, Duration::from_micros(micros));
            }
            report.merge(one);
        }
        let page = report.prometheus().replace(r#"server="git",method="tools/call""#, "L");
        for expected in [
            r#"calls_total{L,outcome="ok"} 2"#,
            r#"calls_total{L,outcome="timeout"} 1"#,
            r#"calls_total{server="",method="tools/call",outcome="ok"} 2"#,
            r#"call_duration_seconds_bucket{L,le="0.00025"} 0"#,
            r#"call_duration_seconds_bucket{L,le="0.001"} 1"#,
            r#"call_duration_seconds_bucket{L,le="300"} 2"#,
            r#"call_duration_seconds_bucket{L,le="+Inf"} 3"#,
            r#"call_duration_seconds_sum{L} 301.002001"#,
            r#"call_duration_seconds_count{L} 3"#,
            r#"children{server="git",state="ready"} 0"#,
            r#"requests_refused_total{reason="too_large"} 6"#,
            r#"sessions 0"#,
        ] {
            assert!(page.contains(&format!("\nstandpipe_{expected}\n")), "{expected} in {page}");
        }
        assert!(!page.contains(r#"children{server="""#));
    }
}
