//! A report in Prometheus's text format. Every label's value is a slug or a word from one of our
//! vocabularies, so none needs escaping and no client can add a series.

use std::fmt::{self, Display, Write};

use super::counters::{BOUNDS, Tally};
use super::{ChildState, Report, ServerReport, log};

impl Report {
    /// The body of `/metrics`.
    pub fn prometheus(&self) -> String {
        let mut page = Page::default();
        self.write_calls(&mut page);
        self.write_servers(&mut page);
        self.write_gateway(&mut page);
        page.text
    }

    fn write_calls(&self, page: &mut Page) {
        let mut tallies: Vec<(String, &Tally)> = Vec::new();
        for (slug, server) in &self.servers {
            let labels = |tally: &Tally| format!(r#"server="{slug}",method="{}""#, tally.method);
            tallies.extend(server.calls.methods.iter().map(|tally| (labels(tally), tally)));
        }

        page.family("calls_total", "counter", "Calls that have ended.");
        for (labels, tally) in &tallies {
            for (outcome, count) in &tally.outcomes {
                page.sample(format_args!(r#"{{{labels},outcome="{outcome}"}}"#), count);
            }
        }

        page.family("call_duration_seconds", "histogram", "Time from a call's arrival to its end.");
        let seconds = |micros: u64| micros as f64 / 1e6;
        for (labels, tally) in &tallies {
            let mut count = 0;
            for (index, in_bucket) in tally.buckets.iter().enumerate() {
                count += in_bucket;
                let bound = BOUNDS.get(index).map_or("+Inf".into(), |&b| seconds(b).to_string());
                page.sample(format_args!(r#"_bucket{{{labels},le="{bound}"}}"#), count);
            }
            page.sample(format_args!("_sum{{{labels}}}"), seconds(tally.micros));
            page.sample(format_args!("_count{{{labels}}}"), count);
        }
    }

    fn write_servers(&self, page: &mut Page) {
        let mut each = |name, kind, help, value: fn(&ServerReport) -> u64| {
            page.family(name, kind, help);
            for (slug, server) in self.real_servers() {
                page.sample(format_args!(r#"{{server="{slug}"}}"#), value(server));
            }
        };
        each("calls_in_flight", "gauge", "Calls that children hold.", |s| s.in_flight as u64);
        each("calls_queued", "gauge", "Calls that wait for a child.", |s| s.queued as u64);
        each("child_restarts_total", "counter", "Children started again.", |s| s.restarts);

        page.family("children", "gauge", "Children in each state.");
        for (slug, server) in self.real_servers() {
            for state in ChildState::ALL {
                let (count, state) = (server.children_in(state), state.as_str());
                page.sample(format_args!(r#"{{server="{slug}",state="{state}"}}"#), count);
            }
        }
    }

    fn write_gateway(&self, page: &mut Page) {
        page.family("requests_refused_total", "counter", "Requests that never became calls.");
        for (reason, count) in &self.refused {
            page.sample(format_args!(r#"{{reason="{reason}"}}"#), count);
        }
        for (name, kind, help, value) in [
            ("sessions", "gauge", "Sessions held in memory.", self.sessions as u64),
            ("connections", "gauge", "Open connections from clients.", self.connections as u64),
            ("log_lines_dropped_total", "counter", "Lines that stderr missed.", log::dropped()),
            ("draining", "gauge", "1 once standpipe is stopping.", self.draining.into()),
            ("uptime_seconds", "gauge", "Time since standpipe started.", self.uptime.as_secs()),
        ] {
            page.family(name, kind, help);
            page.sample(format_args!(""), value);
        }
        page.family("build_info", "gauge", "The version of standpipe.");
        page.sample(format_args!(r#"{{version="{}"}}"#, env!("CARGO_PKG_VERSION")), 1);
    }
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) {
        self.family = name;
        let _ = writeln!(self.text, "# HELP standpipe_{name} {help}");
        let _ = writeln!(self.text, "# TYPE standpipe_{name} {kind}");
    }

    /// `series` is what follows the family's name: a suffix, and labels.
    fn sample(&mut self, series: fmt::Arguments, value: impl Display) {
        let _ = writeln!(self.text, "standpipe_{}{series} {value}", self.family);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::mcp::{Method, Reason};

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
