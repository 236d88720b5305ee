//! Each era's handshake and rules, and the dispatch of requests.

use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{OPTIONS, STATE, catalog, send, tools};

pub const MODERN: &str = "2026-07-28";
pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

/// Why a request has no result.
pub enum Stop {
    Error(Value),
    /// No reply, or none yet.
    Silent,
}

pub type Outcome = Result<Value, Stop>;

pub fn error(code: i64, message: &str) -> Stop {
    Stop::Error(json!({"code": code, "message": message}))
}

#[derive(Clone)]
pub struct Call {
    pub id: Value,
    pub method: String,
    pub params: Value,
}

impl Call {
    pub fn is_cancelled(&self) -> bool {
        STATE.lock().cancelled.contains(&self.id.to_string())
    }

    pub fn finish(&self, outcome: Outcome) {
        match outcome {
            Ok(mut result) => {
                if is_modern() && result.get("resultType").is_none() {
                    result["resultType"] = json!("complete");
                    result["_meta"]["io.modelcontextprotocol/serverInfo"] = info();
                    if self.method.ends_with("/list")
                        || ["resources/read", "server/discover"].contains(&&*self.method)
                    {
                        result["ttlMs"] = json!(OPTIONS.ttl);
                        result["cacheScope"] = json!(OPTIONS.scope);
                    }
                }
                send(&json!({"jsonrpc": "2.0", "id": self.id, "result": result}));
            }
            Err(Stop::Error(e)) => send(&json!({"jsonrpc": "2.0", "id": self.id, "error": e})),
            Err(Stop::Silent) => {}
        }
    }
}

pub fn revision() -> &'static str {
    STATE.lock().revision.unwrap_or_default()
}

pub fn is_modern() -> bool {
    revision() >= MODERN
}

pub fn notify(method: &str, params: Value) {
    send(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
}

/// Sends a change notice: to each listen whose filter wants it, or once to a legacy client.
pub fn announce(method: &str, mut params: Value, wants: impl Fn(&Value) -> bool) {
    if OPTIONS.unannounced {
        return;
    } else if !is_modern() {
        return notify(method, params);
    }
    let listens = STATE.lock().listens.clone();
    for (id, _) in listens.iter().filter(|(_, filter)| wants(filter)) {
        params["_meta"] = json!({SUBSCRIPTION: id});
        notify(method, params.clone());
    }
}

pub fn receive(line: &[u8]) {
    let Ok(message) = serde_json::from_slice::<Value>(line) else {
        // Valid JSON that no `Value` can hold: a lone surrogate, a huge number, deep nesting.
        let members: HashMap<String, &RawValue> = serde_json::from_slice(line).expect("not JSON");
        let id = serde_json::from_str(members["id"].get()).unwrap();
        let call = Call { id, method: String::new(), params: Value::Null };
        return call.finish(Ok(tools::text("opaque")));
    };
    if OPTIONS.dir.is_none() {
        let received = &mut STATE.lock().received;
        if received.len() < 1000 {
            received.push(message.clone());
        }
    }
    match (message["method"].as_str(), message.get("id")) {
        (Some(method), Some(id)) => {
            let params = message["params"].clone();
            let call = Call { id: id.clone(), method: method.into(), params };
            call.finish(answer(&call));
        }
        (Some("notifications/cancelled"), None) => {
            let (id, mut state) = (&message["params"]["requestId"], STATE.lock());
            state.cancelled.insert(id.to_string());
            state.listens.retain(|(listen, _)| listen != id);
        }
        (None, Some(id)) => {
            if let Some(sender) = STATE.lock().questions.remove(&id.to_string()) {
                let _ = sender.send(message);
            }
        }
        _ => {}
    }
}

fn info() -> Value {
    json!({"name": OPTIONS.name, "version": "1.2.3"})
}

fn capabilities() -> Value {
    let mut all = json!({
        "tools": {"listChanged": true},
        "prompts": {"listChanged": true},
        "resources": {"listChanged": true, "subscribe": true},
        "completions": {},
        "logging": {},
    });
    if OPTIONS.unannounced {
        ["tools", "prompts", "resources"].iter().for_each(|list| all[list] = json!({}));
    }
    all.as_object_mut().unwrap().retain(|name, _| !OPTIONS.without.contains(name));
    if OPTIONS.tasks && is_modern() {
        all["extensions"] = json!({"io.modelcontextprotocol/tasks": {}});
    } else if OPTIONS.tasks {
        all["tasks"] = json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}});
    }
    all
}

fn unsupported(requested: &Value, supported: &str) -> Stop {
    let data = json!({"requested": requested, "supported": [supported]});
    Stop::Error(json!({"code": -32022, "message": "Unsupported protocol version", "data": data}))
}

/// Refuses what a strict server of this era would. The first request admitted settles the era.
fn admit(call: &Call) -> Result<(), Stop> {
    let (meta, opening) = (&call.params["_meta"], call.method == "initialize");
    let mut state = STATE.lock();
    let speaks = state.revision.unwrap_or(match OPTIONS.revision.as_str() {
        "both" if opening => "2025-11-25",
        "both" => MODERN,
        one => one,
    });
    if speaks >= MODERN {
        if opening {
            return Err(unsupported(&call.params["protocolVersion"], speaks));
        } else if !meta[VERSION].is_string() || !meta[CAPABILITIES].is_object() {
            return Err(error(-32602, "the request lacks its _meta"));
        } else if meta[VERSION] != speaks {
            return Err(unsupported(&meta[VERSION], speaks));
        }
    } else if call.method == "server/discover" && state.revision.is_none() {
        return Err(match OPTIONS.probe.as_str() {
            "silent" => Stop::Silent,
            "exit" => std::process::exit(1),
            "list" => unsupported(&meta[VERSION], speaks),
            _ => error(-32601, "Method not found"),
        });
    } else if opening == state.revision.is_some() {
        return Err(error(-32600, "initialize must come first, and once"));
    } else if opening && !call.params["capabilities"].is_object() {
        return Err(error(-32602, "initialize lacks capabilities"));
    } else if opening && call.params["clientInfo"]["name"] == "" {
        return Err(error(-32602, "the client has no name"));
    } else if [VERSION, CAPABILITIES, CLIENT, LOG_LEVEL].iter().any(|key| meta.get(key).is_some()) {
        return Err(error(-32600, "modern _meta on a legacy connection"));
    }
    state.revision = Some(speaks);
    Ok(())
}

fn answer(call: &Call) -> Outcome {
    if OPTIONS.stall.contains(&call.method) {
        return Err(Stop::Silent);
    } else if OPTIONS.refuse.contains(&call.method) {
        return Err(error(-32603, "refused by the script"));
    }
    admit(call)?;
    let family = call.method.split('/').next().unwrap_or_default();
    if OPTIONS.without.iter().any(|name| name.starts_with(family)) {
        return Err(error(-32601, "Method not found"));
    }
    let params = &call.params;
    let uri = params["uri"].as_str().unwrap_or_default();
    let instructions = format!("How to use {}.", OPTIONS.name);
    match (call.method.as_str(), is_modern()) {
        ("initialize", false) => {
            STATE.lock().hello = params.clone();
            return Ok(json!({
                "protocolVersion": revision(),
                "capabilities": capabilities(),
                "serverInfo": info(),
                "instructions": instructions,
            }));
        }
        ("server/discover", true) => {
            let mut supported = vec![revision()];
            supported.extend((OPTIONS.revision == "both").then_some("2025-11-25"));
            return Ok(json!({
                "supportedVersions": supported,
                "capabilities": capabilities(),
                "instructions": instructions,
            }));
        }
        ("subscriptions/listen", true) => {
            let filter = &params["notifications"];
            STATE.lock().listens.push((call.id.clone(), filter.clone()));
            let params = json!({"_meta": {SUBSCRIPTION: call.id}, "notifications": filter});
            notify("notifications/subscriptions/acknowledged", params);
            return Err(Stop::Silent);
        }
        ("ping", false) => {}
        ("logging/setLevel", false) => {
            STATE.lock().level = params["level"].as_str().map(Into::into)
        }
        ("resources/subscribe", false) => _ = STATE.lock().subscribed.insert(uri.into()),
        ("resources/unsubscribe", false) => _ = STATE.lock().subscribed.remove(uri),
        ("tools/call", _) => return tools::call(call),
        _ => return catalog::answer(call),
    }
    Ok(json!({}))
}
