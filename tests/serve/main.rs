//! `standpipe serve` in front of one server: the real binary, with one loop and with several.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod cancellation;
mod draining;
mod framing;
mod large;
mod limits;
mod notifications;
mod ownership;
mod passthrough;
mod routes;
mod sessions;
mod slow_clients;
mod supervision;

use support::*;

/// Runs a test with `--threads 1` and, at the same time, with `--threads 3`.
fn each_threads(test: impl Fn(&str) + Sync) {
    in_parallel(["1", "3"], test);
}

/// Runs a test against a ready gateway with one loop, and against one with several.
fn each(flags: &[&str], child: &[&str], test: impl Fn(&Gateway) + Sync) {
    each_threads(|threads| {
        test(&Gateway::start(&[&["--threads", threads], flags].concat(), child))
    });
}

/// Asserts a refusal's status and reason, and gives its message.
#[track_caller]
fn refused(mut response: Response, status: u16, why: &str) -> String {
    response.assert_status(status);
    assert_eq!(response.header("content-type"), Some("application/json"));
    let body = response.json();
    assert_eq!(reason(&body), why, "{body}");
    body["error"]["message"].as_str().unwrap().to_string()
}

fn echo(client: &Client, text: &str) -> Request {
    client.post(client.tool_message("echo", json!({"text": text})))
}
