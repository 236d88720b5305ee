//! The settings of one server.

use serde_json::json;

use super::Form::{List, One, Pairs, Switch};
use super::access::show_path;
use super::{Draft, Given, Setting};
use crate::config::units::{self, show_duration, show_size};
use crate::config::{Mode, name, url};
use crate::mcp::{Capabilities, Revision, Transport};

/// Flags, and keys of an entry.
pub static SERVER: &[Setting<Draft>] = &[
    Setting {
        name: "mode",
        form: One("shared|session"),
        help: "Serve all clients from one pool, or give each session a child of its own.",
        set: |d, v| {
            let modes = [("shared", Mode::Shared), ("session", Mode::Session)];
            v.choice(&modes).map(|mode| d.server.mode = mode)
        },
        get: |d| json!(if d.server.mode == Mode::Shared { "shared" } else { "session" }),
    },
    Setting {
        name: "pool",
        form: One("N"),
        help: "Keep this many children running. More than one suits only a server that keeps no \
               state. With envelope, this many are started ahead of their requests.",
        set: |d, v| v.count(1).map(|n| d.server.pool = n),
        get: |d| json!(d.server.pool),
    },
    Setting {
        name: "max-children",
        form: One("N"),
        help: "Run at most this many children of a server. It bounds session mode, envelope and \
               env-from-header; past it, a client gets 503.",
        set: |d, v| v.count(1).map(|n| d.server.max_children = n),
        get: |d| json!(d.server.max_children),
    },
    Setting {
        name: "max-in-flight",
        form: One("N"),
        help: "Give each child at most this many calls at once. The rest wait in the queue.",
        set: |d, v| v.count(1).map(|n| d.server.max_in_flight = n),
        get: |d| json!(d.server.max_in_flight),
    },
    Setting {
        name: "max-queue",
        form: One("N"),
        help: "Let at most this many calls wait for a child. Past that, a client gets 503.",
        set: |d, v| v.count(0).map(|n| d.server.max_queue = n),
        get: |d| json!(d.server.max_queue),
    },
    Setting {
        name: "max-message",
        form: One("SIZE"),
        help: "Refuse a message longer than this, up to 1GiB. A client that sends one gets 413; a \
               child that writes one is ended.",
        set: |d, v| units::size(v.text()?).map(|bytes| d.server.max_message = bytes),
        get: |d| json!(show_size(d.server.max_message)),
    },
    Setting {
        name: "timeout",
        form: One("TIME"),
        help: "Fail a call after this much silence. Progress starts the time again. The child is \
               told to cancel.",
        set: |d, v| v.duration().map(|time| d.server.timeout = time),
        get: |d| json!(show_duration(d.server.timeout)),
    },
    Setting {
        name: "session-idle",
        form: One("TIME"),
        help: "Let go of a session after this long with no call or open stream. In session mode \
               that ends it, and its child; in shared mode its id stays good.",
        set: |d, v| v.duration().map(|time| d.server.session_idle = time),
        get: |d| json!(show_duration(d.server.session_idle)),
    },
    Setting {
        name: "capabilities",
        form: List("LIST"),
        help: "Declare these to a shared legacy child: sampling, sampling-tools, elicitation, \
               elicitation-url, or none. Roots are never declared.",
        set: |d, v| {
            let chosen = v.choices(CAPABILITIES)?;
            d.server.capabilities = chosen.into_iter().fold(Capabilities::NONE, Capabilities::with);
            Ok(())
        },
        get: |d| {
            let has = |abilities| match abilities {
                Capabilities::NONE => d.server.capabilities == Capabilities::NONE,
                _ => d.server.capabilities.contains(abilities),
            };
            CAPABILITIES.iter().filter(|(_, each)| has(*each)).map(|(word, _)| *word).collect()
        },
    },
    Setting {
        name: "child-revision",
        form: One("REVISION"),
        help: "Speak this revision to the child, such as 2025-11-25, without probing. A child of \
               both eras needs a legacy one here if its tools still send requests of their own.",
        set: |d, v| {
            let all: Vec<_> = Revision::ALL.iter().map(|r| (r.as_str(), *r)).collect();
            v.choice(&all).map(|revision| d.server.child_revision = Some(revision))
        },
        get: |d| json!(d.server.child_revision.map(Revision::as_str)),
    },
    Setting {
        name: "lazy",
        form: Switch,
        help: "Start a server at its first use.",
        set: |d, v| v.switch().map(|on| d.server.lazy = on),
        get: |d| json!(d.server.lazy),
    },
    Setting {
        name: "idle",
        form: One("TIME"),
        help: "Stop a server's children after this long with no call. The next call starts them \
               again. The value off keeps them running.",
        set: |d, v| v.unless_off(units::duration).map(|time| d.server.idle = time),
        get: |d| json!(d.server.idle.map(show_duration)),
    },
    Setting {
        name: "required",
        form: Switch,
        help: "Fail /readyz while a server has no ready child. A lone command is required \
               unless it is lazy or has idle.",
        set: |d, v| v.switch().map(|on| d.server.required = on),
        get: |d| json!(d.server.required),
    },
    Setting {
        name: "allow-tools",
        form: List("GLOB"),
        help: "List and call only the tools that match. A glob is compared with the server's own \
               name for the tool; * is any run of characters, and ? any one.",
        set: |d, v| {
            d.server.tools.allow = Some(v.items.to_vec());
            Ok(())
        },
        get: |d| json!(d.server.tools.allow),
    },
    Setting {
        name: "deny-tools",
        form: List("GLOB"),
        help: "Neither list nor call the tools that match, in any case. A denial beats \
               allow-tools, and an entry's denials add to the default ones.",
        set: |d, v| {
            d.server.tools.deny.extend_from_slice(v.items);
            Ok(())
        },
        get: |d| json!(d.server.tools.deny),
    },
    Setting {
        name: "allow-callers",
        form: List("CALLER"),
        help: "Show a server only to these callers: token names, JWT subjects or group:NAME.",
        set: |d, v| {
            d.server.allow_callers = Some(v.items.to_vec());
            Ok(())
        },
        get: |d| json!(d.server.allow_callers),
    },
    Setting {
        name: "env",
        form: Pairs("NAME=VALUE"),
        help: "Set a variable for the child. NAME alone passes on standpipe's own value, which \
               keeps a secret off the command line.",
        set: |d, v| {
            v.items.iter().try_for_each(|item| match item.split_once('=') {
                Some((name, value)) => d.set_variable(name, Some(value.to_owned())),
                None => d.set_variable(item, Some(v.environment.require(item)?.to_owned())),
            })
        },
        get: |d| d.variables.iter().map(|(name, value)| (name.clone(), json!(value))).collect(),
    },
    Setting {
        name: "inherit-env",
        form: Switch,
        help: "Give a file's servers the whole environment, as a lone command has it.",
        set: |d, v| v.switch().map(|on| d.inherit_env = on),
        get: |d| json!(d.inherit_env),
    },
    Setting {
        name: "env-from-header",
        form: Pairs("HEADER=VAR"),
        help: "Give each caller's value of HEADER to children of their own, as VAR. Without the \
               header, the server is hidden on the merged endpoint and 403 on its own routes.",
        set: |d, v| headers(v).map(|pairs| d.server.env_from_header = pairs),
        get: |d| d.server.env_from_header.iter().cloned().collect(),
    },
    Setting {
        name: "cwd",
        form: One("DIR"),
        help: "Run the child in this directory. Default: standpipe's own for a lone command, and \
               the project's for a file's servers.",
        set: |d, v| v.path().map(|path| d.server.launch.cwd = Some(path)),
        get: |d| show_path(d.server.launch.cwd.as_ref()),
    },
    Setting {
        name: "envelope",
        form: Switch,
        help: "Give each HTTP request to a child of its own, which speaks HTTP and not MCP. See \
               standpipe-envelope(7).",
        set: |d, v| v.switch().map(|on| d.server.envelope = on),
        get: |d| json!(d.server.envelope),
    },
    Setting {
        name: "upstream",
        form: One("URL"),
        help: "With envelope, make the request's target this URL plus its path.",
        set: |d, v| url::base_setting(v.text()?).map(|url| d.server.upstream = Some(url)),
        get: |d| json!(d.server.upstream),
    },
];

/// Keys of an entry that have no flag.
pub static ENTRY: &[Setting<Draft>] = &[
    Setting {
        name: "prefix",
        form: One("WORD"),
        help: "Name the server's tools and prompts WORD__NAME on the merged endpoint. An empty \
               string leaves their names as they are. Default: the server's slug.",
        set: |d, v| {
            d.server.prefix = v.text().map_or(String::new(), |t| name::prefix(&name::slug(t)));
            Ok(())
        },
        get: |d| json!(d.server.prefix),
    },
    Setting {
        name: "transport",
        form: One("http|http-stateless|sse"),
        help: "With url, use this transport. Default: detected.",
        set: |d, v| {
            // Files written for other programs have this key too, with the last three values.
            let transports = [
                ("http", Some(Transport::Http)),
                ("http-stateless", Some(Transport::HttpStateless)),
                ("sse", Some(Transport::Sse)),
                ("streamable-http", None),
                ("streamable_http", None),
                ("stdio", None),
            ];
            v.choice(&transports).map(|transport| d.remote.transport = transport)
        },
        get: |d| json!(d.remote.transport.map(Transport::as_str)),
    },
    Setting {
        name: "ca-file",
        form: One("FILE"),
        help: "With url, trust the PEM certificates in this file.",
        set: |d, v| v.path().map(|path| d.remote.ca_file = Some(path)),
        get: |d| show_path(d.remote.ca_file.as_ref()),
    },
    Setting {
        name: "via",
        form: One("PROGRAM"),
        help: "With url, send every request through this envelope delegate.",
        set: |d, v| {
            d.remote.via = Some(match v.text()? {
                name if !name.contains('/') => name.to_owned(),
                _ => v.path()?.to_string_lossy().into_owned(),
            });
            Ok(())
        },
        get: |d| json!(d.remote.via),
    },
];

const CAPABILITIES: &[(&str, Capabilities)] = &[
    ("sampling", Capabilities::SAMPLING),
    ("sampling-tools", Capabilities::SAMPLING.with(Capabilities::SAMPLING_TOOLS)),
    ("elicitation", Capabilities::ELICIT_FORM),
    ("elicitation-url", Capabilities::ELICIT_URL),
    ("none", Capabilities::NONE),
];

fn headers(given: &Given) -> Result<Vec<(String, String)>, String> {
    let pair = |item: &String| {
        let (header, variable) = item.split_once('=').unwrap_or_default();
        let (header, variable) = (header.trim(), variable.trim());
        if !units::is_header_name(header) || !units::is_variable_name(variable) {
            return Err(format!("{item:?} is not HEADER=VAR, such as X-GitHub-Token=GITHUB_TOKEN"));
        }
        Ok((header.to_ascii_lowercase(), variable.to_owned()))
    };
    given.items.iter().map(pair).collect()
}
