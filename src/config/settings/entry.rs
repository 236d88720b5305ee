//! The settings of one server that only its entry in a file can give.

use serde_json::json;

use super::builder::ServerBuilder;
use super::setting::Form::One;
use super::setting::{Setting, show_path};
use crate::config::name;
use crate::mcp::Transport;

pub static ENTRY: &[Setting<ServerBuilder>] = &[
    Setting {
        name: "prefix",
        form: One("WORD"),
        help: "Name the server's tools and prompts WORD__NAME on the merged endpoint. An empty \
               string leaves their names as they are. Default: the server's slug.",
        set: |b, v| {
            b.server.prefix = v.text().map_or(String::new(), |t| name::prefix(&name::slug(t)));
            Ok(())
        },
        get: |b| json!(b.server.prefix),
    },
    Setting {
        name: "transport",
        form: One("http|http-stateless|sse"),
        help: "With url, use this transport. Default: detected.",
        set: |b, v| {
            // Files written for other programs have this key too, with the last three values.
            let transports = [
                ("http", Some(Transport::Http)),
                ("http-stateless", Some(Transport::HttpStateless)),
                ("sse", Some(Transport::Sse)),
                ("streamable-http", None),
                ("streamable_http", None),
                ("stdio", None),
            ];
            v.choice(&transports).map(|transport| b.remote.transport = transport)
        },
        get: |b| json!(b.remote.transport.map(Transport::as_str)),
    },
    Setting {
        name: "ca-file",
        form: One("FILE"),
        help: "With url, trust the PEM certificates in this file.",
        set: |b, v| v.path().map(|path| b.remote.ca_file = Some(path)),
        get: |b| show_path(b.remote.ca_file.as_ref()),
    },
    Setting {
        name: "via",
        form: One("PROGRAM"),
        help: "With url, send every request through this envelope delegate.",
        set: |b, v| {
            b.remote.via = Some(match v.text()? {
                name if !name.contains('/') => name.to_owned(),
                _ => v.path()?.to_string_lossy().into_owned(),
            });
            Ok(())
        },
        get: |b| json!(b.remote.via),
    },
];
