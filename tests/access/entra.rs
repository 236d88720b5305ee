//! Microsoft Entra ID, whose tokens do not repeat the scope or the issuer that a client is given.

use crate::issuer::*;
use crate::*;

const APP: &str = "00001111-aaaa-2222-bbbb-3333cccc4444";
const OTHER_APP: &str = "55556666-dddd-7777-eeee-8888ffff9999";
const V2_ISSUER: &str = "https://login.microsoftonline.com/tenant/v2.0";

fn serve(scope: &str, audiences: &[&str]) -> (Gateway, Signer) {
    let (sandbox, signer) = (Sandbox::new(), Signer::new("one"));
    sandbox.write("jwks.json", json!({"keys": [signer.jwk()]}));
    let mut flags = vec!["--jwks", "jwks.json", "--issuer", V2_ISSUER, "--scope", scope];
    flags.extend(audiences.iter().flat_map(|audience| ["--audience", audience]));
    (sandbox.serve_child(&flags, &[]), signer)
}

fn token(signer: &Signer, changes: Value) -> String {
    let mut claims =
        json!({"iss": V2_ISSUER, "aud": APP, "ver": "2.0", "tid": "tenant", "azp": "c"});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    signer.token(claims)
}

fn status((gateway, signer): &(Gateway, Signer), changes: Value) -> u16 {
    initialize(&gateway.bearer(&token(signer, changes))).send().status
}

#[test]
fn a_scope_is_advertised_in_full_and_granted_by_its_name() {
    let (uri, scope) = (format!("api://{APP}"), format!("api://{APP}/mcp"));
    let served = serve(&scope, &[APP, &uri, OTHER_APP]);
    let challenge = initialize(&served.0).send();
    assert_contains(challenge.header("www-authenticate").unwrap(), &format!(r#"scope="{scope}""#));
    let metadata = served.0.get("/.well-known/oauth-protected-resource/mcp").json();
    assert_eq!(metadata["scopes_supported"], json!([scope]));

    for (changes, expected) in [
        (json!({"scp": "files mcp"}), 200),
        (json!({"scp": "mcp", "aud": uri}), 200),
        (json!({"roles": ["mcp"]}), 200),
        (json!({"scope": scope}), 200),
        (json!({"scp": "files"}), 403),
        (json!({"roles": ["files"]}), 403),
        (json!({"scp": "files", "roles": ["mcp"]}), 403),
        (json!({"scp": "mcp", "aud": OTHER_APP}), 403),
        (json!({"scp": format!("api://{OTHER_APP}/mcp")}), 403),
        // Other issuers write these, and mean the whole scope.
        (json!({"scope": "mcp"}), 403),
        (json!({"scp": ["mcp"]}), 403),
        (json!({"scp": "mcp", "ver": null}), 403),
        (json!({"roles": ["mcp"], "ver": null}), 403),
        // An ID token has the same audience, and its user's roles.
        (json!({"roles": ["mcp"], "azp": null}), 401),
    ] {
        assert_eq!(status(&served, changes.clone()), expected, "{changes}");
    }
}

#[test]
fn a_name_counts_only_in_a_token_for_the_scopes_own_api() {
    let url = "https://mcp.example/mcp";
    for (api, audiences, expected) in [
        (APP, &[APP][..], 200),
        (&format!("api://tenant/{}", APP.to_uppercase()), &[APP, OTHER_APP], 200),
        (url, &[url, OTHER_APP], 200),
        (url, &[APP, url], 200),
        (url, &[APP, OTHER_APP], 403),
        ("api://ours", &["api://theirs"], 403),
        (&format!("api://{OTHER_APP}"), &[APP], 403),
        ("tools", &[APP], 403),
    ] {
        let served = serve(&format!("{api}/call"), audiences);
        let changes = json!({"scp": "call", "aud": audiences[0]});
        assert_eq!(status(&served, changes), expected, "{api} {audiences:?}");
    }
}

#[test]
fn the_default_scope_needs_some_permission_of_that_api() {
    let served = serve(&format!("api://{APP}/.default"), &[APP, OTHER_APP]);
    for (changes, expected) in [
        (json!({"scp": "files"}), 200),
        (json!({"roles": ["Files.All"]}), 200),
        (json!({}), 403),
        (json!({"scp": "", "roles": []}), 403),
        (json!({"scp": "files", "aud": OTHER_APP}), 403),
    ] {
        assert_eq!(status(&served, changes.clone()), expected, "{changes}");
    }
}

#[test]
fn a_version_1_token_of_the_same_tenant_is_the_same_caller() {
    let (gateway, signer) = serve(&format!("api://{APP}/mcp"), &[APP]);
    let v1 = |tenant| {
        let issuer = format!("https://sts.windows.net/{tenant}/");
        token(
            &signer,
            json!({"iss": issuer, "ver": "1.0", "azp": null, "appid": "c", "scp": "mcp"}),
        )
    };
    let client = gateway.bearer(&v1("tenant")).legacy();
    moved(&client, &gateway.bearer(&token(&signer, json!({"scp": "mcp"})))).assert_served();
    assert_invalid(&gateway, &v1("another"), "--issuer");
}
