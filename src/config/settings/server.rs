//! The settings of one server that have a flag.

use serde_json::json;

use super::builder::ServerBuilder;
use super::setting::Form::{List, Many, One, Pairs, Switch};
use super::setting::{RawSetting, Setting, show_path};
use crate::config::server::Mode;
use crate::config::units::{self, show_duration, show_size};
use crate::config::{url, watch_glob};
use crate::mcp::{Capabilities, Revision};
use crate::wire::http::is_token;

/// The settings that are both a flag and a key of an entry.
pub static SERVER: &[Setting<ServerBuilder>] = &[
    Setting {
        name: "mode",
        form: One("shared|caller|session"),
        help: "Serve all clients from one pool, give each caller a pool of their own, or give each \
               session a child of its own.",
        set: |b, v| {
            let modes = Mode::ALL.map(|mode| (mode.as_str(), mode));
            v.choice(&modes).map(|mode| b.server.mode = mode)
        },
        get: |b| json!(b.server.mode.as_str()),
    },
    Setting {
        name: "pool",
        form: One("N"),
        help: "Keep this many children running. More than one suits only a server that keeps no \
               state. With envelope, this many are started ahead of their requests.",
        set: |b, v| v.count(1).map(|n| b.server.pool = n),
        get: |b| json!(b.server.pool),
    },
    Setting {
        name: "max-children",
        form: One("N"),
        help: "Run at most this many children of a server. It bounds the caller and session \
               modes, envelope and env-from-header. At the limit, whoever holds most gives way.",
        set: |b, v| v.count(1).map(|n| b.server.max_children = n),
        get: |b| json!(b.server.max_children),
    },
    Setting {
        name: "max-child-memory",
        form: One("SIZE"),
        help: "Restart a child that, with its descendants, holds more memory than this. Its calls \
               fail with out_of_memory. The value off sets no limit.",
        set: |b, v| v.unless_off(units::memory).map(|bytes| b.server.max_child_memory = bytes),
        get: |b| json!(b.server.max_child_memory.map(show_size)),
    },
    Setting {
        name: "max-in-flight",
        form: One("N"),
        help: "Give each child at most this many calls at once. The rest wait in the queue.",
        set: |b, v| v.count(1).map(|n| b.server.max_in_flight = n),
        get: |b| json!(b.server.max_in_flight),
    },
    Setting {
        name: "max-queue",
        form: One("N"),
        help: "Let at most this many calls wait for a child. Past that, whoever holds most \
               gets 503.",
        set: |b, v| v.count(0).map(|n| b.server.max_queue = n),
        get: |b| json!(b.server.max_queue),
    },
    Setting {
        name: "max-message",
        form: One("SIZE"),
        help: "Refuse a message longer than this, up to 1GiB. A client that sends one gets 413; a \
               child that writes one fails that call.",
        set: |b, v| units::size(v.text()?).map(|bytes| b.server.max_message = bytes),
        get: |b| json!(show_size(b.server.max_message)),
    },
    Setting {
        name: "timeout",
        form: One("TIME"),
        help: "Fail a call after this much silence. Progress starts the time again. The child is \
               told to cancel.",
        set: |b, v| v.duration().map(|time| b.server.timeout = time),
        get: |b| json!(show_duration(b.server.timeout)),
    },
    Setting {
        name: "session-idle",
        form: One("TIME"),
        help: "Let go of a session after this long with no call or open stream. In session mode \
               that ends it, and its child; in the other modes its id stays good.",
        set: |b, v| v.duration().map(|time| b.server.session_idle = time),
        get: |b| json!(show_duration(b.server.session_idle)),
    },
    Setting {
        name: "capabilities",
        form: List("LIST"),
        help: "Declare these to a shared legacy child: sampling, sampling-tools, elicitation, \
               elicitation-url, ui (MCP Apps), or none. Roots are never declared.",
        set: |b, v| {
            let chosen = v.choices(CAPABILITIES)?;
            b.server.capabilities = chosen.into_iter().fold(Capabilities::NONE, Capabilities::with);
            Ok(())
        },
        get: |b| {
            let has = |capabilities| match capabilities {
                Capabilities::NONE => b.server.capabilities == Capabilities::NONE,
                _ => b.server.capabilities.contains(capabilities),
            };
            CAPABILITIES.iter().filter(|(_, each)| has(*each)).map(|(word, _)| *word).collect()
        },
    },
    Setting {
        name: "child-revision",
        form: One("REVISION"),
        help: "Speak this revision to the child, such as 2025-11-25, without probing. A child of \
               both eras needs a legacy one here if its tools still send requests of their own.",
        set: |b, v| {
            let all: Vec<_> = Revision::ALL.iter().map(|r| (r.as_str(), *r)).collect();
            v.choice(&all).map(|revision| b.server.child_revision = Some(revision))
        },
        get: |b| json!(b.server.child_revision.map(Revision::as_str)),
    },
    Setting {
        name: "lazy",
        form: Switch,
        help: "Start a server at its first use.",
        set: |b, v| v.switch().map(|on| b.server.lazy = on),
        get: |b| json!(b.server.lazy),
    },
    Setting {
        name: "idle",
        form: One("TIME"),
        help: "Stop a server's children after this long with no call. The next call starts them \
               again. The value off keeps them running.",
        set: |b, v| v.unless_off(units::duration).map(|time| b.server.idle = time),
        get: |b| json!(b.server.idle.map(show_duration)),
    },
    Setting {
        name: "watch",
        form: Many("GLOB"),
        help: "Restart a server when a file that matches changes, comes or goes. Its calls finish, \
               and its clients stay. Quote it, as in 'src/**/*.{js,ts}'.",
        set: |b, v| {
            let globs = v.items.iter().map(|glob| watch_glob(glob, v.base));
            globs.collect::<Result<_, _>>().map(|globs| b.server.watch = globs)
        },
        get: |b| b.server.watch.iter().map(|glob| glob.to_string_lossy()).collect(),
    },
    Setting {
        name: "required",
        form: Switch,
        help: "Fail /readyz while a server has no ready child. A lone command is required \
               unless it is lazy or has idle.",
        set: |b, v| v.switch().map(|on| b.server.required = on),
        get: |b| json!(b.server.required),
    },
    Setting {
        name: "allow-tools",
        form: List("GLOB"),
        help: "List and call only the tools that match. A glob is compared with the server's own \
               name for the tool; * is any run of characters, and ? any one.",
        set: |b, v| {
            b.server.tools.allow = Some(v.items.to_vec());
            Ok(())
        },
        get: |b| json!(b.server.tools.allow),
    },
    Setting {
        name: "deny-tools",
        form: List("GLOB"),
        help: "Neither list nor call the tools that match, in any case. A denial beats \
               allow-tools, and an entry's denials add to the default ones.",
        set: |b, v| {
            // A stray space would leave the tool that was meant open.
            b.server.tools.deny.extend(v.items.iter().map(|glob| glob.trim().to_owned()));
            Ok(())
        },
        get: |b| json!(b.server.tools.deny),
    },
    Setting {
        name: "read-only",
        form: Switch,
        help: "List and call only the tools that declare readOnlyHint: true. While the server \
               cannot give its list, no tool can be called.",
        set: |b, v| v.switch().map(|on| b.server.read_only = on),
        get: |b| json!(b.server.read_only),
    },
    Setting {
        name: "allow-callers",
        form: List("CALLER"),
        help: "Show a server only to these callers: token names, JWT subjects or group:NAME.",
        set: |b, v| {
            b.server.allow_callers = Some(v.items.to_vec());
            Ok(())
        },
        get: |b| json!(b.server.allow_callers),
    },
    Setting {
        name: "env",
        form: Pairs("NAME=VALUE"),
        help: "Set a variable for the child. NAME alone passes on standpipe's own value, which \
               keeps a secret off the command line.",
        set: |b, v| {
            v.items.iter().try_for_each(|item| match item.split_once('=') {
                Some((name, value)) => b.set_variable(name, Some(value.to_owned())),
                None => b.set_variable(item, Some(v.environment.require(item)?.to_owned())),
            })
        },
        get: |b| b.variables.iter().map(|(name, value)| (name.clone(), json!(value))).collect(),
    },
    Setting {
        name: "inherit-env",
        form: Switch,
        help: "Give a file's servers the whole environment, as a lone command has it.",
        set: |b, v| v.switch().map(|on| b.inherit_env = on),
        get: |b| json!(b.inherit_env),
    },
    Setting {
        name: "env-from-header",
        form: Pairs("HEADER=VAR"),
        help: "Give each caller's value of HEADER to children of their own, as VAR. Without the \
               header, the server is hidden on the merged endpoint and 403 on its own routes.",
        set: |b, v| headers(v).map(|pairs| b.server.env_from_header = pairs),
        get: |b| b.server.env_from_header.iter().cloned().collect(),
    },
    Setting {
        name: "cwd",
        form: One("DIR"),
        help: "Run the child in this directory. Default: standpipe's own for a lone command, and \
               the project's for a file's servers.",
        set: |b, v| v.path().map(|path| b.server.launch.cwd = Some(path)),
        get: |b| show_path(b.server.launch.cwd.as_ref()),
    },
    Setting {
        name: "sandbox",
        form: Switch,
        help: "Confine the child, on Linux. It reads the system and its own program, writes a home \
               and a temporary directory of its own, and has no network. See standpipe-sandbox(7).",
        set: |b, v| v.switch().map(|on| b.is_sandboxed = on),
        get: |b| json!(b.is_sandboxed),
    },
    Setting {
        name: "sandbox-read",
        form: Many("PATH"),
        help: "Confine the child, and let it read this file or directory.",
        set: |b, v| v.paths().map(|paths| b.sandboxed().read = paths),
        get: |b| b.sandbox.read.iter().map(|path| path.to_string_lossy()).collect(),
    },
    Setting {
        name: "sandbox-write",
        form: Many("PATH"),
        help: "Confine the child, and let it read and write this file or directory.",
        set: |b, v| v.paths().map(|paths| b.sandboxed().write = paths),
        get: |b| b.sandbox.write.iter().map(|path| path.to_string_lossy()).collect(),
    },
    Setting {
        name: "sandbox-network",
        form: Switch,
        help: "Confine the child, and let it use the network. Unix sockets stay shut.",
        set: |b, v| v.switch().map(|on| b.sandboxed().network = on),
        get: |b| json!(b.sandbox.network),
    },
    Setting {
        name: "user",
        form: One("USER[:GROUP]"),
        help: "Run the child as this user, with the user's groups and home. Each is a name or a \
               number. standpipe must be root.",
        set: |b, v| {
            b.server.launch.user = Some(v.text()?.to_owned()).filter(|user| user != "false");
            Ok(())
        },
        get: |b| json!(b.server.launch.user),
    },
    Setting {
        name: "envelope",
        form: Switch,
        help: "Give each HTTP request to a child of its own, which speaks HTTP and not MCP. See \
               standpipe-envelope(7).",
        set: |b, v| v.switch().map(|on| b.server.envelope = on),
        get: |b| json!(b.server.envelope),
    },
    Setting {
        name: "upstream",
        form: One("URL"),
        help: "With envelope, make the request's target this URL plus its path.",
        set: |b, v| url::base_setting(v.text()?).map(|url| b.server.upstream = Some(url)),
        get: |b| json!(b.server.upstream),
    },
];

const CAPABILITIES: &[(&str, Capabilities)] = &[
    ("sampling", Capabilities::SAMPLING),
    ("sampling-tools", Capabilities::SAMPLING.with(Capabilities::SAMPLING_TOOLS)),
    ("elicitation", Capabilities::ELICIT_FORM),
    ("elicitation-url", Capabilities::ELICIT_URL),
    ("ui", Capabilities::UI),
    ("none", Capabilities::NONE),
];

fn headers(raw: &RawSetting) -> Result<Vec<(String, String)>, String> {
    let pair = |item: &String| {
        let (header, variable) = item.split_once('=').unwrap_or_default();
        let (header, variable) = (header.trim(), variable.trim());
        if !is_token(header.as_bytes()) || !units::is_variable_name(variable) {
            return Err(format!("{item:?} is not HEADER=VAR, such as X-GitHub-Token=GITHUB_TOKEN"));
        }
        Ok((header.to_ascii_lowercase(), variable.to_owned()))
    };
    raw.items.iter().map(pair).collect()
}
