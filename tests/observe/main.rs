//! What an operator sees of the real binary: `/metrics`, `/status`, the log and traces.

#[path = "../support/mod.rs"]
mod support;

mod collector;
mod exporting;
mod log;
mod metrics;
mod propagation;
mod status;
mod tools;

use support::*;

/// The value of one series of `/metrics`, named without `standpipe_`.
#[track_caller]
fn metric(endpoint: &Endpoint, series: &str) -> Option<f64> {
    let prefix = format!("standpipe_{series} ");
    let page = endpoint.get("/metrics").text();
    page.lines().find_map(|line| line.strip_prefix(&prefix)).map(|value| value.parse().unwrap())
}

/// Two loops, and two servers from a file: `a` is legacy, and `b` is modern with two children.
fn two_servers(flags: &[&str]) -> Gateway {
    let sandbox = Sandbox::new();
    let mut b = sandbox.entry(&["--name", "b", "--revision", MODERN]);
    b["pool"] = json!(2);
    let servers = json!({"mcpServers": {"a": sandbox.entry(&["--name", "a"]), "b": b}});
    let config = sandbox.write("config.json", servers);
    let gateway = sandbox.serve(&[&["--threads", "2", "--config", &config], flags].concat());
    wait_until("every child", || {
        metric(&gateway, r#"children{server="a",state="ready"}"#) == Some(1.0)
            && metric(&gateway, r#"children{server="b",state="ready"}"#) == Some(2.0)
    });
    gateway
}
