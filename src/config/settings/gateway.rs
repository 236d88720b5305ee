//! The settings of listeners, fronts, gateway-wide limits and the log.

use log::LevelFilter;
use serde_json::json;

use super::setting::Form::{List, Many, One, Switch};
use super::setting::{RawSetting, Setting, show_path};
use crate::config::directories;
use crate::config::gateway::{Config, Listen, LogFormat, MAX_THREADS, check_socket_path};
use crate::config::tracing::{OtlpEndpoint, check_endpoint};
use crate::config::units::{self, show_duration, show_size};
use crate::mcp::Transport;

pub static GATEWAY: &[Setting<Config>] = &[
    Setting {
        name: "listen",
        form: Many("ADDR"),
        help: "Listen on HOST:PORT, on a PORT of the loopback address, or on unix:PATH. Port 0 \
               takes a free port. Any address but loopback needs authentication, or no-auth.",
        set: |c, v| listeners(v).map(|all| c.listen = all),
        get: |c| c.listen.iter().map(Listen::to_string).collect(),
    },
    Setting {
        name: "control",
        form: One("PATH"),
        help: "Take status, restart, reload, stop and tail on a Unix socket at this path. Only \
               the same user and root may use it.",
        set: |c, v| {
            let path = v.path()?;
            check_socket_path(&path).map(|()| c.control = Some(path))
        },
        get: |c| show_path(c.control.as_ref()),
    },
    Setting {
        name: "threads",
        form: One("N"),
        help: "Run this many event loops. Default: one for each core.",
        set: |c, v| units::count(v.text()?, 1..=MAX_THREADS).map(|n| c.threads = n),
        get: |c| json!(c.threads),
    },
    Setting {
        name: "transports",
        form: List("LIST"),
        help: "Serve only these transports: http, http-stateless, sse, stdio. Default: all.",
        set: |c, v| {
            let all: Vec<_> = Transport::ALL.iter().map(|t| (t.as_str(), *t)).collect();
            v.choices(&all).map(|chosen| c.transports = chosen)
        },
        get: |c| c.transports.iter().map(|transport| transport.as_str()).collect(),
    },
    Setting {
        name: "strict-transports",
        form: Switch,
        help: "Refuse a revision on a transport that it does not define. Real clients do stray, \
               for example with a 2025 revision over /sse.",
        set: |c, v| v.switch().map(|on| c.strict_transports = on),
        get: |c| json!(c.strict_transports),
    },
    Setting {
        name: "max-sessions",
        form: One("N"),
        help: "Hold at most this many sessions. At the limit, one of whoever holds most is \
               evicted, or the client gets 503.",
        set: |c, v| v.count(1).map(|n| c.max_sessions = n),
        get: |c| json!(c.max_sessions),
    },
    Setting {
        name: "max-connections",
        form: One("N"),
        help: "Hold at most this many connections. At the limit an unused one, or one of \
               whoever holds most, is closed, or the client gets 503.",
        set: |c, v| v.count(1).map(|n| c.max_connections = n),
        get: |c| json!(c.max_connections),
    },
    Setting {
        name: "max-buffered",
        form: One("SIZE"),
        help: "Hold at most this many bytes for clients and children: bodies, queues, unread \
               replies, sessions and subscriptions. The caller who holds most gives way first. \
               Default: 512MiB, or four times max-message if that is more.",
        set: |c, v| units::size_in(v.text()?, 1 << 20..=1 << 40).map(|n| c.max_buffered = Some(n)),
        get: |c| json!(show_size(c.buffer_limit())),
    },
    Setting {
        name: "keepalive",
        form: One("TIME"),
        help: "Write a comment on an event stream after this much silence. Proxies close \
               streams that stay quiet.",
        set: |c, v| v.duration().map(|time| c.keepalive = time),
        get: |c| json!(show_duration(c.keepalive)),
    },
    Setting {
        name: "head-timeout",
        form: One("TIME"),
        help: "Allow this long for a TLS handshake and a request's head.",
        set: |c, v| v.duration().map(|time| c.head_timeout = time),
        get: |c| json!(show_duration(c.head_timeout)),
    },
    Setting {
        name: "body-timeout",
        form: One("TIME"),
        help: "Drop a client that stalls this long while sending a body or reading a response.",
        set: |c, v| v.duration().map(|time| c.body_timeout = time),
        get: |c| json!(show_duration(c.body_timeout)),
    },
    Setting {
        name: "list-wait",
        form: One("TIME"),
        help: "Let a merged list wait this long for servers that have not given theirs.",
        set: |c, v| v.duration().map(|time| c.list_wait = time),
        get: |c| json!(show_duration(c.list_wait)),
    },
    Setting {
        name: "list-cache",
        form: One("DIR"),
        help: "Keep the handshakes and lists of lazy and idle servers in this directory, to serve \
               them without starting a child. The value off keeps them only in memory. Default: \
               the user's cache directory.",
        set: |c, v| {
            let path = (v.text()? != "off").then(|| v.path());
            path.transpose().map(|path| c.list_cache = path)
        },
        get: |c| match &c.list_cache {
            usual if *usual == directories::cache() => json!(null),
            None => json!("off"),
            Some(path) => show_path(Some(path)),
        },
    },
    Setting {
        name: "drain-timeout",
        form: One("TIME"),
        help: "Give calls in flight this long to finish after SIGTERM.",
        set: |c, v| v.duration().map(|time| c.drain_timeout = time),
        get: |c| json!(show_duration(c.drain_timeout)),
    },
    Setting {
        name: "upgrade-timeout",
        form: One("TIME"),
        help: "Give up an upgrade whose new process is not ready in this time, and go on serving.",
        set: |c, v| v.duration().map(|time| c.upgrade_timeout = time),
        get: |c| json!(show_duration(c.upgrade_timeout)),
    },
];

pub static LOGGING: &[Setting<Config>] = &[
    Setting {
        name: "log-level",
        form: One("error|warn|info|debug|trace|off"),
        help: "Log lines of this level and above, on stderr.",
        set: |c, v| {
            let levels: Vec<_> = LevelFilter::iter().map(|level| (level.as_str(), level)).collect();
            v.choice(&levels).map(|level| c.log_level = level).map_err(|text| text.to_lowercase())
        },
        get: |c| json!(c.log_level.as_str().to_lowercase()),
    },
    Setting {
        name: "log-format",
        form: One("text|json"),
        help: "Log as text, or as one JSON object a line.",
        set: |c, v| {
            let formats = [("text", LogFormat::Text), ("json", LogFormat::Json)];
            v.choice(&formats).map(|format| c.log_format = format)
        },
        get: |c| json!(if c.log_format == LogFormat::Text { "text" } else { "json" }),
    },
    Setting {
        name: "access-log",
        form: Switch,
        help: "Log one line for each call. It has the server, method, tool, caller, duration, \
               bytes and outcome, and never arguments or results. A tool's own failure is ok there; \
               for that, refused requests and addresses, use --audit-log.",
        set: |c, v| v.switch().map(|on| c.access_log = on),
        get: |c| json!(c.access_log),
    },
    Setting {
        name: "audit-log",
        form: One("FILE"),
        help: "Append one JSON line to this file for each call, refusal and login. While it \
               cannot be written, new calls are refused. See standpipe-audit(5).",
        set: |c, v| v.path().map(|path| c.audit_log = Some(path)),
        get: |c| show_path(c.audit_log.as_ref()),
    },
    Setting {
        name: "audit-bodies",
        form: Switch,
        help: "Put each call's arguments and result in the audit log too, up to 64KiB of each.",
        set: |c, v| v.switch().map(|on| c.audit_bodies = on),
        get: |c| json!(c.audit_bodies),
    },
    Setting {
        name: "otlp-endpoint",
        form: One("URL"),
        help: "Send a span for each call to this OpenTelemetry collector, as OTLP over HTTP. \
               /v1/traces is added to the URL. The value off sends none. Default: \
               OTEL_EXPORTER_OTLP_TRACES_ENDPOINT or OTEL_EXPORTER_OTLP_ENDPOINT, if one is set.",
        set: |c, v| {
            c.otlp_endpoint = match v.text()? {
                "off" => OtlpEndpoint::Off,
                url => OtlpEndpoint::Url(check_endpoint(url)?),
            };
            Ok(())
        },
        get: |c| match c.otlp_endpoint {
            OtlpEndpoint::Off => json!("off"),
            _ => json!(c.tracing.as_ref().map(|tracing| &tracing.url)),
        },
    },
];

fn listeners(raw: &RawSetting) -> Result<Vec<Listen>, String> {
    raw.text()?;
    let one = |text: &String| match text.strip_prefix("unix:") {
        Some("") => Err("unix: needs a path".to_owned()),
        Some(path) => raw.resolve(path).map(Listen::Unix),
        None => units::address(text).map(Listen::Tcp),
    };
    raw.items.iter().map(one).collect()
}
