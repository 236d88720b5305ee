use serde_json::{Value, json};

use super::parsed;
use crate::mcp::Revision::{self, *};
use crate::mcp::{Capabilities, ServerInfo, handshake};
use crate::wire::Raw;

fn legacy() -> ServerInfo {
    let result = json!({
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {"listChanged": false}, "resources": {"subscribe": true}, "tasks": {"list": {}}},
        "serverInfo": {"name": "old \"one\"", "version": "1", "title": "Old"},
        "instructions": "Be kind.",
        "_meta": {"example/key": 1},
    });
    ServerInfo::from_initialize(Raw(result.to_string().as_bytes())).unwrap()
}

fn modern() -> ServerInfo {
    let result = json!({
        "resultType": "complete", "ttlMs": 9000, "cacheScope": "public",
        "supportedVersions": ["2031-01-01", "2025-11-25", "2026-07-28"],
        "capabilities": {"tools": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}},
        "_meta": {"io.modelcontextprotocol/serverInfo": {"name": "new", "version": "2"}},
        "unknown": [1],
    });
    ServerInfo::from_discover(Raw(result.to_string().as_bytes())).unwrap()
}

#[test]
fn a_legacy_child_is_discovered_without_its_tasks() {
    assert_eq!(
        parsed(legacy().discover_result(&[V2025_11_25, V2026_07_28])),
        json!({
            "resultType": "complete", "ttlMs": 0, "cacheScope": "private",
            "supportedVersions": ["2026-07-28", "2025-11-25"],
            "capabilities": {"tools": {"listChanged": false}, "resources": {"subscribe": true}},
            "instructions": "Be kind.",
            "_meta": {
                "example/key": 1,
                "io.modelcontextprotocol/serverInfo": {"name": "old \"one\"", "version": "1", "title": "Old"},
            },
        })
    );
}

#[test]
fn a_modern_child_is_initialized_in_the_clients_revision() {
    assert_eq!(modern().revision, V2026_07_28);
    assert_eq!(
        parsed(modern().initialize_result(V2025_03_26, true)),
        json!({
            "protocolVersion": "2025-03-26",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "new", "version": "2"},
            "unknown": [1],
        })
    );
}

#[test]
fn tasks_are_offered_only_where_they_work() {
    let legacy_tasks =
        |own| parsed(legacy().initialize_result(V2025_11_25, own))["capabilities"]["tasks"].take();
    assert_eq!(legacy_tasks(true), json!({"list": {}}));
    assert_eq!(legacy_tasks(false), Value::Null);
    let got = parsed(modern().discover_result(Revision::ALL));
    assert_eq!(got["capabilities"]["extensions"], json!({"io.modelcontextprotocol/tasks": {}}));
}

#[test]
fn a_capability_that_is_false_or_absent_is_not_offered() {
    assert!(legacy().has(&["tools"]) && legacy().has(&["resources", "subscribe"]));
    assert!(!legacy().has(&["tools", "listChanged"]) && !legacy().has(&["prompts", "listChanged"]));
    assert!(ServerInfo::merged().has(&["resources", "subscribe"]));
}

#[test]
fn results_name_the_server_briefly() {
    assert_eq!(
        parsed([b"{", legacy().server_info_member(), b"}"].concat()),
        json!({"io.modelcontextprotocol/serverInfo": {"name": "old \"one\"", "version": "1"}})
    );
}

#[test]
fn a_child_that_says_the_least_still_gives_a_valid_greeting() {
    let info = ServerInfo::from_discover(Raw(br#"{"supportedVersions":["2026-07-28"]}"#)).unwrap();
    assert_eq!(
        parsed(info.initialize_result(V2025_06_18, false)),
        json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "serverInfo": {"name": "unknown", "version": "unknown"},
        })
    );
}

#[test]
fn an_unknown_revision_fails_with_both_lists() {
    for error in [
        ServerInfo::from_initialize(Raw(br#"{"protocolVersion":"2031-01-01"}"#)).unwrap_err(),
        ServerInfo::from_discover(Raw(br#"{"supportedVersions":["2031-01-01"]}"#)).unwrap_err(),
    ] {
        assert!(
            error.contains("2031-01-01") && error.contains(r#""2026-07-28","2025-11-25""#),
            "{error}"
        );
    }
    assert!(ServerInfo::from_initialize(Raw(b"null")).is_err());
    assert!(ServerInfo::from_initialize(Raw(br#"{"protocolVersion":"2026-07-28"}"#)).is_err());
    let got = handshake::pick(Raw(br#"[7,"2024-11-05","2025-06-18","2031-01-01"]"#));
    assert_eq!(got, Some(V2025_06_18));
}

#[test]
fn standpipe_opens_either_era_in_its_own_name() {
    let identity = json!({"name": "standpipe", "version": env!("CARGO_PKG_VERSION")});
    assert_eq!(
        parsed(handshake::discover(1)),
        json!({"jsonrpc": "2.0", "id": 1, "method": "server/discover", "params": {"_meta": {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": identity,
        }}})
    );
    let params = handshake::initialize_params(V2025_11_25, Capabilities::ELICIT_FORM);
    assert_eq!(
        parsed(handshake::initialize(2, &params)),
        json!({"jsonrpc": "2.0", "id": 2, "method": "initialize", "params": {
            "protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": identity,
        }})
    );
}

#[test]
fn a_legacy_client_is_described_without_what_a_modern_server_could_not_use() {
    let params = json!({
        "capabilities": {
            "roots": {"listChanged": true}, "tasks": {}, "experimental": {"x": {}},
            "extensions": {"io.modelcontextprotocol/tasks": {}, "io.modelcontextprotocol/ui": {}},
        },
        "clientInfo": {"name": "has no version"},
    });
    let meta = handshake::modern_meta(Raw(params.to_string().as_bytes()));
    assert_eq!(
        parsed([b"{", &meta[..], b"}"].concat()),
        json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities":
                {"roots": {}, "experimental": {"x": {}}, "extensions": {"io.modelcontextprotocol/ui": {}}},
        })
    );
}
