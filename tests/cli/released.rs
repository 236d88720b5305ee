//! What users of version 0.1.0 have in their scripts, files, clients and dashboards. Every value
//! here was accepted or written by that build, and none may be changed.

use crate::support::*;

const FLAGS: [(&str, &str); 8] = [
    ("serve", "config input stdio"),
    ("check", "config input json emit"),
    ("connect", "transport header ca-file via timeout max-message"),
    ("probe", "json url transport header ca-file via timeout"),
    ("call", "json url transport header ca-file via timeout"),
    ("status", "json watch ca-file"),
    ("manual", "install"),
    ("completions", "help"),
];

/// Each has a flag of the same name.
fn server_settings() -> Value {
    json!({
        "mode": "session", "pool": 2, "max-children": 9, "max-in-flight": 3, "max-queue": 4,
        "max-message": "1MiB", "timeout": "7s", "session-idle": "8s", "capabilities": ["sampling"],
        "child-revision": "2025-06-18", "lazy": true, "idle": "9s", "required": true,
        "allow-tools": ["a*"], "deny-tools": ["b*"], "allow-callers": ["ann"], "env": {"A": "b"},
        "inherit-env": true, "env-from-header": {"x-key": "KEY"}, "cwd": "/", "envelope": false,
    })
}

fn gateway_settings() -> Value {
    json!({
        "listen": ["127.0.0.1:9000"], "threads": 2, "transports": ["http"],
        "strict-transports": true, "max-sessions": 5, "max-connections": 6, "keepalive": "1s",
        "head-timeout": "2s", "body-timeout": "3s", "list-wait": "4s", "drain-timeout": "5s",
        "allow-origin": ["https://a.example"], "allow-host": ["a.example"],
        "public-url": "https://a.example", "no-auth": false, "token-file": "tokens",
        "token-in-path": true, "rate": "5/s", "session-secret-file": "secret",
        "log-level": "debug", "log-format": "json", "access-log": true,
    })
}

/// The settings that need a key, a certificate or a mode of their own.
const OTHER_SETTINGS: &str = "upstream jwks issuer audience scope tls-cert tls-key";

#[test]
fn every_flag_is_still_offered() {
    let settings = [server_settings(), gateway_settings()];
    let names = settings.iter().flat_map(|it| it.as_object().unwrap().keys().map(String::as_str));
    let settings = Vec::from_iter(names.chain([OTHER_SETTINGS])).join(" ");
    for (verb, flags) in FLAGS.into_iter().chain([("serve", &*settings)]) {
        let help = Sandbox::new().run(&[verb, "--help"]).stdout;
        let offered = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
        let offered: Vec<_> = offered.flat_map(|line| line.split([' ', '[']).take(2)).collect();
        for flag in flags.split(' ') {
            assert!(offered.contains(&&*format!("--{flag}")), "{verb} --{flag}");
        }
    }
}

#[test]
fn every_key_still_sets_its_value() {
    let (sandbox, mut entry) = (with_tokens(), server_settings());
    entry["command"] = json!("sh");
    let config = json!({"standpipe": gateway_settings(), "mcpServers": {"a": entry}});
    let ran = sandbox.run(&["check", "--json", "--config", &sandbox.write("a.json", config)]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let all: Value = serde_json::from_str(&ran.stdout).unwrap();
    let (mut server, mut gateway) = (server_settings(), gateway_settings());
    // No variable's value is shown, and paths are made absolute.
    server["env"]["A"] = json!("***");
    for key in ["token-file", "session-secret-file"] {
        gateway[key] = sandbox.path(gateway[key].as_str().unwrap()).into();
    }
    for (resolved, expected) in [(&all["servers"][0], server), (&all["standpipe"], gateway)] {
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&resolved[key], value, "{key}");
        }
    }
}

fn serve(sandbox: &Sandbox, flags: &[&str]) -> Gateway {
    let config = sandbox.write("a.json", json!({"mcpServers": {"a": sandbox.entry(&[])}}));
    sandbox.serve(&[&["--config", &config], flags].concat())
}

#[test]
fn a_session_id_still_opens() {
    // For the merged endpoint and for the server, of 2025-06-18 with sampling. They expire in 2100.
    let named = [
        "AQADBQAAAAD0hlcAvn1pSV__vcF_Qh9Q8Gx98p9NXaqc3Fe12OvmLA",
        "AQADBQAAAAD0hlcAcbggNEKEDR1mIXA0YHjQ3LvybgE2yUuqIVHLdA",
    ];
    let bare = [
        "AQADBQAAAAD0hlcA92-jWlb715dQvpHcRNS5cJnA2WMpzeSH5c0ZYQ",
        "AQADBQAAAAD0hlcATT8ObpFFjMEv31JTo6FLF817516wMARo2GNt1Q",
    ];
    let anonymous = [
        "AQADBQAAAAD0hlcA0NazprmOZ0DDyj9imI-QBQqfjjbvk9etnzG0Gw",
        "AQADBQAAAAD0hlcAcF2iQVAMsiGMGMa92oeqXNAnVpl3Tfgt298WVQ",
    ];
    let sandbox = Sandbox::new();
    sandbox.write("secret", "0123456789abcdef0123456789abcdef\n");
    sandbox.write("tokens", "ann ann-6f1d0c9a7b3e5d24\nbob-90c2e4a1f7d8b653\n");
    let open = serve(&sandbox, &["--session-secret-file=secret"]);
    let guarded = serve(&sandbox, &["--session-secret-file=secret", "--token-file=tokens"]);
    for (endpoint, [merged, own]) in [
        (guarded.bearer("ann-6f1d0c9a7b3e5d24"), named),
        (guarded.bearer("bob-90c2e4a1f7d8b653"), bare),
        (open.at(""), anonymous),
    ] {
        for (path, id, tool) in [("", merged, "a__ask"), ("/servers/a", own, "ask")] {
            let mut client = Client::new(Via::Http, "2025-06-18", json!({"sampling": {}}));
            (client.endpoint, client.session) = (Some(endpoint.at(path)), Some(id.to_owned()));
            assert_eq!(parsed(&client.call(tool, json!({"kind": "sampling"})))[0]["model"], "m");
        }
    }
}

#[test]
fn every_series_keeps_its_type_and_its_labels() {
    let gateway = serve(&Sandbox::new(), &[]);
    gateway.at("/servers/a").legacy().assert_served();
    gateway.post("/mcp", "{").send().assert_status(400);
    let page = gateway.get("/metrics").text();
    let call = r#"server="a",method="tools/call""#;
    for (kind, family, rest) in [
        ("counter", "calls_total", &*format!(r#"{{{call},outcome="ok"}}"#)),
        ("histogram", "call_duration_seconds", &format!("_sum{{{call}}}")),
        ("histogram", "call_duration_seconds", &format!("_count{{{call}}}")),
        ("gauge", "calls_in_flight", r#"{server="a"}"#),
        ("gauge", "calls_queued", r#"{server="a"}"#),
        ("counter", "child_restarts_total", r#"{server="a"}"#),
        ("gauge", "children", r#"{server="a",state="ready"}"#),
        ("gauge", "children", r#"{server="a",state="starting"}"#),
        ("gauge", "children", r#"{server="a",state="waiting"}"#),
        ("counter", "requests_refused_total", r#"{reason="invalid_json"}"#),
        ("gauge", "sessions", ""),
        ("gauge", "connections", ""),
        ("counter", "log_lines_dropped_total", ""),
        ("gauge", "draining", ""),
        ("gauge", "uptime_seconds", ""),
        ("gauge", "build_info", concat!("{version=\"", env!("CARGO_PKG_VERSION"), "\"}")),
    ] {
        assert_contains(&page, &format!("# TYPE standpipe_{family} {kind}\n"));
        assert_contains(&page, &format!("\nstandpipe_{family}{rest} "));
    }
    for bound in "0.00025 0.001 0.005 0.01 0.025 0.1 0.25 0.5 1 2.5 10 30 60 300 +Inf".split(' ') {
        assert_contains(&page, &format!(r#"_duration_seconds_bucket{{{call},le="{bound}"}} "#));
    }
}
