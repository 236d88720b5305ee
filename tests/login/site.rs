//! A legacy server at `/mcp` that wants a token, and an authorization server on the same origin
//! whose refresh tokens are good once.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::mock::{Exchange, JSON, Mock, Seen, legacy_hello, text_result};
use crate::support::*;

pub type Form = HashMap<String, String>;

pub fn form(text: impl AsRef<[u8]>) -> Form {
    url::form_urlencoded::parse(text.as_ref()).into_owned().collect()
}

pub fn query(url: &str) -> Form {
    form(url.split_once('?').unwrap().1)
}

#[derive(Default)]
pub struct State {
    /// The newest tokens are `access-N` and `refresh-N`, and no others are good.
    pub serial: usize,
    pub refuses_access: bool,
    /// Only lists and calls need a token.
    pub greets_anyone: bool,
    /// What the last authorization request asked for.
    pub scope: String,
    /// Members that replace those of a document, or of a reply with tokens, by path.
    pub changes: HashMap<&'static str, Value>,
    /// Paths and methods that are left to the test.
    pub left: Vec<&'static str>,
}

pub struct Site {
    pub mock: Mock,
    state: Arc<Mutex<State>>,
}

impl Site {
    pub fn start() -> Site {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        Site { mock: Mock::start(move |exchange| shared.lock().answer(exchange)), state }
    }

    pub fn url(&self) -> String {
        self.mock.url("/mcp")
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn change(&self, path: &'static str, members: Value) {
        self.state().changes.insert(path, members);
    }

    /// The POSTs to `path` that hold no JSON-RPC.
    pub fn posts(&self, path: &str) -> Vec<Seen> {
        self.mock.seen("POST").into_iter().filter(|seen| seen.target == path).collect()
    }

    pub fn refreshes(&self) -> usize {
        let all = self.posts("/token");
        all.iter().filter(|seen| form(&seen.body)["grant_type"] == "refresh_token").count()
    }

    /// Where the browser is sent when the user agrees to this authorization request.
    pub fn approve(&self, request: &str) -> String {
        let asked = query(request);
        self.state().scope = asked.get("scope").cloned().unwrap_or_default();
        let (uri, state) = (&asked["redirect_uri"], &asked["state"]);
        format!("{uri}?code=the-code&state={state}&iss={}", self.mock.url(""))
    }
}

pub const RESOURCE: &str = "/.well-known/oauth-protected-resource/mcp";
pub const ISSUER: &str = "/.well-known/oauth-authorization-server";

impl State {
    pub fn issue(&mut self) -> Value {
        (self.serial, self.refuses_access) = (self.serial + 1, false);
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-{}", self.serial));
        json!({
            "access_token": access, "refresh_token": refresh,
            "token_type": "Bearer", "expires_in": 3600,
        })
    }

    fn answer(&mut self, exchange: Exchange) -> Option<Exchange> {
        let seen = exchange.seen.clone();
        let (path, origin) =
            (seen.target.split('?').next()?, format!("http://{}", seen.header("host")?));
        if self.left.iter().any(|left| *left == path || *left == seen.what()) {
            return Some(exchange);
        }
        let refresh = form(&seen.body).remove("refresh_token");
        let (status, mut body) = match path {
            RESOURCE => (
                200,
                json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]}),
            ),
            ISSUER => (
                200,
                json!({
                    "issuer": origin,
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"),
                    "registration_endpoint": format!("{origin}/register"),
                    "revocation_endpoint": format!("{origin}/revoke"),
                    "code_challenge_methods_supported": ["S256"],
                    "authorization_response_iss_parameter_supported": true,
                }),
            ),
            "/register" => (201, json!({"client_id": "dynamic"})),
            "/token" => match refresh.filter(|it| *it != format!("refresh-{}", self.serial)) {
                Some(dead) => (400, json!({"error": "invalid_grant", "error_description": dead})),
                None => (200, self.issue()),
            },
            "/revoke" => (200, json!({})),
            _ if path.starts_with("/mcp") => {
                self.serve(exchange, &origin);
                return None;
            }
            _ => (404, json!({})),
        };
        let changes = self.changes.get(path).and_then(Value::as_object).cloned();
        body.as_object_mut()?.extend(changes.unwrap_or_default());
        exchange.respond(status, JSON, body);
        None
    }

    /// The tool `write` needs the scope of that name.
    fn serve(&self, exchange: Exchange, origin: &str) {
        let given = exchange.seen.header("authorization").unwrap_or_default().to_owned();
        let challenge = |rest| {
            format!("WWW-Authenticate: Bearer resource_metadata=\"{origin}{RESOURCE}\", {rest}\r\n")
        };
        let is_free = self.greets_anyone && !exchange.seen.what().starts_with("tools/");
        if !is_free && (self.refuses_access || given != format!("Bearer access-{}", self.serial)) {
            return exchange.respond(
                401,
                &challenge("scope=\"read\""),
                format!("{given} will not do"),
            );
        }
        let writes = exchange.seen.message()["params"]["name"] == "write";
        match exchange.seen.what().as_str() {
            _ if writes && !self.scope.contains("write") => exchange.respond(
                403,
                &challenge("error=\"insufficient_scope\", scope=\"write\""),
                "",
            ),
            "initialize" => exchange.result(legacy_hello()),
            "tools/list" => {
                let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
                exchange.result(json!({"tools": [tool("read"), tool("write")]}))
            }
            "resources/list" | "resources/templates/list" => {
                exchange.result(json!({"resources": [], "resourceTemplates": []}))
            }
            "tools/call" => exchange.result(text_result("done")),
            "GET" => exchange.respond(405, "", ""),
            what if what.starts_with("notifications/") => exchange.respond(202, "", ""),
            _ => exchange.respond(400, "", "no session"),
        }
    }
}
