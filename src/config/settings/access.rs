//! The settings that say who may call, and how standpipe is reached.

use serde_json::json;

use super::setting::Form::{List, Many, One, Switch};
use super::setting::{Setting, show_path};
use crate::config::gateway::Config;
use crate::config::{units, url};

pub static ACCESS: &[Setting<Config>] = &[
    Setting {
        name: "allow-origin",
        form: List("ORIGIN"),
        help: "Let pages from this origin call, with CORS. Loopback origins always may; any other \
               gets 403.",
        set: |c, v| {
            c.access.allow_origin = v.items.to_vec();
            Ok(())
        },
        get: |c| json!(c.access.allow_origin),
    },
    Setting {
        name: "allow-host",
        form: List("HOST"),
        help: "Accept this Host header on a loopback listener. Any other but loopback gets 403. \
               Needs authentication, or no-auth.",
        set: |c, v| {
            c.access.allow_host = v.items.to_vec();
            Ok(())
        },
        get: |c| json!(c.access.allow_host),
    },
    Setting {
        name: "public-url",
        form: One("URL"),
        help: "Say how clients reach standpipe behind a proxy, path prefix included. Its host is \
               allowed. Needs authentication, or no-auth.",
        set: |c, v| url::base_setting(v.text()?).map(|url| c.access.public_url = Some(url)),
        get: |c| json!(c.access.public_url),
    },
    Setting {
        name: "no-auth",
        form: Switch,
        help: "Allow being reached from outside with no authentication. Whoever can connect can \
               then use every tool, with your rights.",
        set: |c, v| v.switch().map(|on| c.access.no_auth = on),
        get: |c| json!(c.access.no_auth),
    },
    Setting {
        name: "token-file",
        form: One("FILE"),
        help: "Require a token from this file. Each line is NAME TOKEN, or a bare token. Clients \
               send it as Authorization: Bearer, or as X-API-Key. Read again on SIGHUP.",
        set: |c, v| v.path().map(|path| c.access.token_file = Some(path)),
        get: |c| show_path(c.access.token_file.as_ref()),
    },
    Setting {
        name: "token-in-path",
        form: Switch,
        help: "Accept a token in the path too, as /t/TOKEN/mcp. This is for hosted clients that \
               can send no header.",
        set: |c, v| v.switch().map(|on| c.access.token_in_path = on),
        get: |c| json!(c.access.token_in_path),
    },
    Setting {
        name: "oauth",
        form: Switch,
        help: "Let clients log in with OAuth, on a page that asks for a token from token-file. This \
               is for hosted clients that can send no fixed token. Needs public-url.",
        set: |c, v| v.switch().map(|on| c.access.oauth = on),
        get: |c| json!(c.access.oauth),
    },
    Setting {
        name: "grants-file",
        form: One("FILE"),
        help: "Remember in this file which logins of oauth still hold. Replicas share it. Default: \
               beside the session secret.",
        set: |c, v| v.path().map(|path| c.access.grants_file = Some(path)),
        get: |c| show_path(c.access.grants_file.as_ref()),
    },
    Setting {
        name: "jwks",
        form: One("URL|FILE"),
        help: "Accept OAuth access tokens signed by these keys. The caller is the token's sub.",
        set: |c, v| {
            c.access.jwks = Some(match v.text()? {
                text if text.contains("://") => url::http_setting(text)?,
                _ => v.path()?.to_string_lossy().into_owned(),
            });
            Ok(())
        },
        get: |c| json!(c.access.jwks),
    },
    Setting {
        name: "issuer",
        form: One("URL"),
        help: "Require this iss of an access token. Clients are sent there to log in.",
        set: |c, v| v.text().map(|issuer| c.access.issuer = Some(issuer.to_owned())),
        get: |c| json!(c.access.issuer),
    },
    Setting {
        name: "audience",
        form: Many("AUD"),
        help: "Require an access token to have one of these in its aud.",
        set: |c, v| v.text().map(|_| c.access.audience = v.items.to_vec()),
        get: |c| json!(c.access.audience),
    },
    Setting {
        name: "scope",
        form: List("SCOPE"),
        help: "Require an access token to have every one of these scopes. Write each as a client \
               must ask for it: for Entra ID, api://APP/NAME or api://APP/.default.",
        set: |c, v| {
            let scopes = v.items.iter().flat_map(|item| item.split_whitespace());
            c.access.scope = scopes.map(Into::into).collect();
            Ok(())
        },
        get: |c| json!(c.access.scope),
    },
    Setting {
        name: "tls-cert",
        form: One("FILE"),
        help: "Serve HTTPS with this PEM certificate chain. Read again on SIGHUP.",
        set: |c, v| v.path().map(|path| c.access.tls.get_or_insert_default().0 = path),
        get: |c| show_path(c.access.tls.as_ref().map(|(cert, _)| cert)),
    },
    Setting {
        name: "tls-key",
        form: One("FILE"),
        help: "Read the certificate's private key from this PEM file.",
        set: |c, v| v.path().map(|path| c.access.tls.get_or_insert_default().1 = path),
        get: |c| show_path(c.access.tls.as_ref().map(|(_, key)| key)),
    },
    Setting {
        name: "rate",
        form: One("N/s"),
        help: "Limit each token, or else each address, to N requests a second. The burst is N; \
               past it, a client gets 429. A batch counts as its length.",
        set: |c, v| v.unless_off(units::rate).map(|rate| c.access.rate = rate),
        get: |c| json!(c.access.rate.map(|rate| format!("{rate}/s"))),
    },
    Setting {
        name: "session-secret-file",
        form: One("FILE"),
        help: "Sign session ids, and the tokens of oauth, with the secret in this file. \
               Replicas that share it take up each other's sessions. Default: made once, in the \
               user's state directory.",
        set: |c, v| v.path().map(|path| c.access.session_secret_file = Some(path)),
        get: |c| show_path(c.access.session_secret_file.as_ref()),
    },
];
