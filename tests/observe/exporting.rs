//! Where spans go, by the setting and the variables, and what a failing collector costs.

use super::collector::{Collector, SILENCE, TAKEN, with_variables};
use super::*;

const AT_ONCE: (&str, &str) = ("BSP_SCHEDULE_DELAY", "0");
const ONLY_FULL: (&str, &str) = ("BSP_SCHEDULE_DELAY", "600000");
const SECRET: &str = "hunter2";

#[track_caller]
fn wait_counts(gateway: &Gateway, exported: u32, dropped: u32) {
    wait_until(&format!("{exported} spans exported and {dropped} dropped"), || {
        ["spans_exported_total", "spans_dropped_total"].map(|series| metric(gateway, series))
            == [exported, dropped].map(|count| Some(count.into()))
    });
}

#[test]
fn the_setting_comes_before_the_variable_for_traces_and_that_before_the_general_one() {
    let cases = [
        (["", "", "/"], "/v1/traces"),
        (["", "", "/base"], "/base/v1/traces"),
        (["", "/own", "/base"], "/own"),
        (["/flag/?k=v", "/own", "/base"], "/flag/v1/traces?k=v"),
        (["/v1/traces", "", ""], "/v1/traces"),
    ];
    in_parallel(cases, |(paths, expected)| {
        let collector = Collector::answering(&[TAKEN]);
        let url =
            |path: &str| if path.is_empty() { "".into() } else { collector.url.clone() + path };
        let [flag, traces, general] = paths.map(url);
        let variables = [
            ("EXPORTER_OTLP_TRACES_ENDPOINT", &*traces),
            ("EXPORTER_OTLP_ENDPOINT", &*general),
            AT_ONCE,
        ];
        let flags = if flag.is_empty() { &[][..] } else { &["--otlp-endpoint", &flag] };
        let gateway = with_variables(&variables, flags, &[]);
        gateway.modern().assert_served();
        let head = &collector.wait_posted(1)[0].head;
        assert!(head.starts_with(&format!("post {expected} http/1.1")), "{head}");
        assert_contains(head, "content-type: application/x-protobuf\r\n");
    });
}

#[test]
fn variables_that_turn_tracing_off_or_cannot_be_used_do_not_keep_standpipe_from_starting() {
    let cases = [
        ("SDK_DISABLED", "True", ""),
        ("TRACES_EXPORTER", "none", ""),
        ("TRACES_EXPORTER", "zipkin,console", ""),
        ("EXPORTER_OTLP_PROTOCOL", "grpc", "OTEL_EXPORTER_OTLP_PROTOCOL is grpc"),
        ("EXPORTER_OTLP_TRACES_ENDPOINT", "hunter2:1", "ENDPOINT must start with http://"),
        ("EXPORTER_OTLP_HEADERS", "Authorization: hunter2", "HEADERS is not a list of headers"),
        ("EXPORTER_OTLP_HEADERS", "a=hunter2%0D%0Ab: c", "HEADERS is not a list of headers"),
        ("EXPORTER_OTLP_CERTIFICATE", "none.pem", "(OTEL_EXPORTER_OTLP_CERTIFICATE)"),
    ];
    in_parallel(cases, |(name, value, warning)| {
        let collector = Collector::answering(&[TAKEN]);
        let variables = [("EXPORTER_OTLP_ENDPOINT", &*collector.url), (name, value)];
        let gateway = with_variables(&variables, &[], &[]);
        gateway.legacy().assert_served();
        assert!(gateway.stop().success() && collector.posted().is_empty());
        assert!(gateway.sandbox.frames("traceparent").is_empty());
        let warnings = gateway.process.log_lines("OTEL_").concat();
        assert_eq!(warnings.ends_with("no spans will be sent"), !warning.is_empty(), "{warnings}");
        assert!(warnings.contains(warning) && !warnings.contains(SECRET), "{warnings}");
    });
}

#[test]
fn a_value_that_is_not_understood_is_named_and_ignored() {
    let collector = Collector::answering(&[TAKEN]);
    let variables = [
        ("SDK_DISABLED", "1"),
        ("EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("EXPORTER_OTLP_TIMEOUT", "10s"),
        ("EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("BSP_MAX_QUEUE_SIZE", "0"),
        ("TRACES_SAMPLER", "xray"),
        ("RESOURCE_ATTRIBUTES", "a=b,c"),
    ];
    let gateway = with_variables(&variables, &["--otlp-endpoint", &collector.url], &[]);
    for (name, _) in variables {
        gateway.wait_log(&format!("OTEL_{name} is ignored: it is not "));
    }
    gateway.modern().assert_served();
    assert!(gateway.stop().success());
    assert_eq!(collector.posted()[0].count("tools/call echo"), 1);
}

#[test]
fn check_refuses_a_bad_endpoint_and_masks_a_good_one() {
    let sandbox = Sandbox::new();
    let config =
        |url| json!({"standpipe": {"otlp-endpoint": url}, "mcpServers": {"a": sandbox.entry(&[])}});
    let check = |url, headers| {
        let config = sandbox.write("c.json", config(url));
        let mut command = sandbox.command(&["check", "--json", "--config", &config]);
        command.env("OTEL_EXPORTER_OTLP_HEADERS", headers);
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://other.test");
        let ran = Process::spawn(command).finish();
        assert!(!format!("{ran:?}").contains(SECRET), "{ran:?}");
        ran
    };
    for (url, headers, error) in [
        ("hunter2:1", "", "otlp-endpoint: must start with http:// or https://"),
        ("http://a.test:hunter2", "", "otlp-endpoint: has an invalid port number"),
        ("http://a.test", SECRET, "OTEL_EXPORTER_OTLP_HEADERS is not a list of headers"),
    ] {
        let ran = check(url, headers);
        assert!(ran.code == Some(78) && ran.stderr.contains(error), "{ran:?}");
    }
    let shown = check("https://me:hunter2@a.test", "key=hunter2").stdout;
    assert_contains(shown, r#"@a.test/v1/traces""#);
    assert_contains(check("off", "").stdout, r#""otlp-endpoint": "off""#);
}

#[test]
fn spans_go_in_full_batches_and_the_rest_at_exit() {
    let collector = Collector::answering(&[TAKEN]);
    let variables = [ONLY_FULL, ("BSP_MAX_EXPORT_BATCH_SIZE", "3")];
    let gateway = with_variables(&variables, &["--otlp-endpoint", &collector.url], &[]);
    let client = gateway.modern();
    (0..3).for_each(|_| client.assert_served());
    wait_counts(&gateway, 3, 0);
    (0..2).for_each(|_| client.assert_served());
    assert!(gateway.stop().success());
    assert_eq!(collector.posted().iter().map(|it| it.spans()).collect::<Vec<_>>(), [3, 2]);
}

#[test]
fn a_batch_is_sent_again_only_if_its_failure_may_pass() {
    let collector = Collector::answering(&[
        "503 Busy\r\nContent-Length: 0\r\n\r\n",
        "not HTTP\r\n\r\n",
        TAKEN,
        "401 No\r\nContent-Length: 7\r\n\r\nhunter2",
        "307 Moved\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n",
        "429 Later\r\nRetry-After: 3600\r\nContent-Length: 0\r\n\r\n",
        // A partial success, with one span rejected.
        "200 OK\r\nContent-Length: 4\r\n\r\n\x0a\x02\x08\x01",
        TAKEN,
    ]);
    let headers = ("EXPORTER_OTLP_HEADERS", r#""Authorization=Basic%20hunter2==, x-team = a b,""#);
    let gateway = with_variables(&[AT_ONCE, headers], &["--otlp-endpoint", &collector.url], &[]);
    let client = gateway.modern();
    for (exported, dropped) in [(1, 0), (1, 1), (1, 2), (1, 3), (1, 4), (2, 4)] {
        client.assert_served();
        wait_counts(&gateway, exported, dropped);
    }
    let posted = collector.posted();
    assert!(posted.len() == 8 && posted[0].body == posted[2].body);
    assert_contains(&posted[0].head, "\r\nauthorization: basic hunter2==\r\n");
    assert_contains(&posted[0].head, "\r\nx-team: a b\r\n");
    gateway.wait_log("it answers 401 Unauthorized; set OTEL_EXPORTER_OTLP_HEADERS");
    assert!(!gateway.log().contains(SECRET));
}

#[test]
fn a_retry_that_runs_out_of_time_does_not_hide_why_the_try_before_it_failed() {
    let collector = Collector::answering(&["503 Busy\r\nContent-Length: 0\r\n\r\n", SILENCE]);
    let variables = [AT_ONCE, ("EXPORTER_OTLP_TIMEOUT", "3000")];
    let gateway = with_variables(&variables, &["--otlp-endpoint", &collector.url], &[]);
    gateway.modern().assert_served();
    gateway.wait_log("(otlp-endpoint): it answers 503");
    assert_eq!(collector.wait_posted(2).len(), 2);
}

#[test]
fn a_dead_collector_costs_only_spans() {
    // A socket that is bound and does not listen refuses, and keeps its port from other tests.
    let (inet, stream) = (rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM);
    let socket = rustix::net::socket(inet, stream, None).unwrap();
    rustix::net::bind(&socket, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = std::net::SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap());
    let origin = format!("http://{}", address.unwrap());
    let url = origin.replace("//", "//me:hunter2@") + "/hunter2";
    let variables = [AT_ONCE, ("EXPORTER_OTLP_TIMEOUT", "250")];
    let gateway = with_variables(&variables, &["--otlp-endpoint", &url], &[]);
    let client = gateway.modern();
    (0..20).for_each(|_| client.assert_served());
    wait_counts(&gateway, 0, 20);
    assert!(gateway.stop().success());
    gateway.wait_log(&format!("dropping spans for {origin} (otlp-endpoint): Connection refused"));
    assert!(!gateway.log().contains(SECRET));
}

#[test]
fn a_silent_collector_holds_up_neither_calls_nor_the_exit() {
    let collector = Collector::answering(&[SILENCE]);
    let no_limit = [("EXPORTER_OTLP_TIMEOUT", "0"), ("BSP_EXPORT_TIMEOUT", "0")];
    let variables = [AT_ONCE, ("BSP_MAX_QUEUE_SIZE", "4"), no_limit[0], no_limit[1]];
    let gateway = with_variables(&variables, &["--otlp-endpoint", &collector.url], &[]);
    let client = gateway.modern();
    client.assert_served();
    collector.wait_posted(1);
    (0..10).for_each(|_| client.assert_served());
    wait_counts(&gateway, 0, 6);
    assert!(gateway.stop().success());
    gateway.wait_log("the last spans were dropped");
}

#[test]
fn a_reload_keeps_the_collector() {
    let (sandbox, collector) = (Sandbox::new(), Collector::answering(&[TAKEN]));
    let servers = json!({"a": sandbox.entry(&[])});
    let config = json!({"standpipe": {"otlp-endpoint": collector.url}, "mcpServers": servers});
    let gateway = sandbox.serve(&["--config", &sandbox.write("c.json", config)]);
    sandbox.write("c.json", json!({"mcpServers": servers}));
    assert_contains(gateway.reload(), "0 restarted");
    gateway.wait_log("a change to otlp-endpoint takes effect at the next start");
    gateway.modern().text("a__echo", json!({"text": "hi"}));
    assert!(gateway.stop().success());
    assert_eq!(collector.posted()[0].count("tools/call a__echo"), 1);
}
