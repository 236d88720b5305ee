//! How a client with no token finds the issuer, and what the token that it gets is good for.

use crate::issuer::*;
use crate::*;

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";
const PUBLIC: &str = "https://mcp.example/tools";

fn behind_a_prefix() -> (Gateway, Signer) {
    let (sandbox, signer) = (Sandbox::new(), Signer::new("one"));
    let config = write_servers(&sandbox, json!({"a": {}, "b": {}}));
    let flags = signer.trusted(&sandbox, &["--config", &config, "--public-url", PUBLIC]);
    (sandbox.serve(&flags), signer)
}

#[test]
fn a_challenge_leads_to_the_issuer() {
    let (gateway, _) = with_oauth(&["--scope", "mcp"]);
    let response = initialize(&gateway).send();
    let url = gateway.url(&format!("{WELL_KNOWN}/mcp"));
    let expected = format!(r#"Bearer resource_metadata="{url}", scope="mcp""#);
    assert_eq!((response.status, response.header("www-authenticate")), (401, Some(&*expected)));

    let mut response = gateway.get(&format!("{WELL_KNOWN}/mcp"));
    assert_eq!(response.header("content-type"), Some("application/json"));
    let document = json!({
        "resource": gateway.url("/mcp"),
        "authorization_servers": [ISSUER],
        "bearer_methods_supported": ["header"],
        "scopes_supported": ["mcp"],
    });
    assert_eq!(response.json(), document);
    assert_eq!(gateway.get(WELL_KNOWN).json()["resource"], gateway.url(""));
    assert_eq!(gateway.get(&format!("{WELL_KNOWN}/other")).status, 404);
}

#[test]
fn each_route_has_metadata_under_the_public_url() {
    let (gateway, _) = behind_a_prefix();
    for (path, route) in [
        ("/mcp/", "/mcp"),
        ("/tools/sse", "/sse"),
        ("/servers/a/mcp?x=1", "/servers/a/mcp"),
        ("/servers/a/messages", "/servers/a/sse"),
        ("/servers/unknown/mcp", "/servers/unknown/mcp"),
        ("/servers/a\"b/mcp", ""),
        ("/status", ""),
    ] {
        let place = format!("{WELL_KNOWN}/tools{route}");
        let expected = format!(r#"Bearer resource_metadata="https://mcp.example{place}""#);
        assert_eq!(gateway.get(path).header("www-authenticate"), Some(&*expected));
        assert_eq!(gateway.get(&place).json()["resource"], format!("{PUBLIC}{route}"));
    }
}

#[test]
fn a_token_for_one_route_opens_only_that_server() {
    let (gateway, signer) = behind_a_prefix();
    for (audience, expected) in [
        ("https://mcp.example/tools", [200, 200, 200]),
        ("HTTPS://MCP.example:443/tools/", [200, 200, 200]),
        ("standpipe", [200, 200, 200]),
        ("https://mcp.example/tools/mcp", [200, 401, 401]),
        ("https://mcp.example/tools/servers/a/mcp", [401, 200, 401]),
        ("https://mcp.example/tools/servers/b/sse", [401, 401, 200]),
        ("https://mcp.example", [401, 401, 401]),
        ("https://mcp.example/toolshed", [401, 401, 401]),
        ("https://mcp.example/tools/billing", [401, 401, 401]),
        ("http://mcp.example/tools", [401, 401, 401]),
    ] {
        let caller = gateway.bearer(&signer.token(json!({"aud": audience})));
        let status = |prefix| initialize(&caller.at(prefix)).send().status;
        assert_eq!(["", "/servers/a", "/servers/b"].map(status), expected, "{audience}");
    }
}

#[test]
fn no_spelling_of_a_path_takes_a_token_to_another_server() {
    let (gateway, signer) = behind_a_prefix();
    let merged_only = gateway.bearer(&signer.token(json!({"aud": format!("{PUBLIC}/mcp")})));
    let a_only = gateway.bearer(&signer.token(json!({"aud": format!("{PUBLIC}/servers/a")})));
    for prefix in ["//servers/b", "/servers//b", "/servers/%62", "/servers/a/../b", "/servers/B"] {
        for caller in [&merged_only, &a_only] {
            assert!(matches!(initialize(&caller.at(prefix)).send().status, 401 | 404), "{prefix}");
        }
    }
}
