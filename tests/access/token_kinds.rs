//! An issuer's access tokens pass, and the other JWTs that it signs do not. Each row has the claims
//! by which that issuer's tokens differ, and the right audience.

use crate::issuer::*;
use crate::*;

/// The user `0-385-28089-0` of the connector `mock`.
const DEX_USER: &str = "Cg0wLTM4NS0yODA4OS0wEgRtb2Nr";

fn typed(signer: &Signer, typ: Option<&str>, claims: Value) -> String {
    signer.sign(unsigned(json!({"alg": "ES256", "typ": typ}), claims))
}

#[test]
fn each_issuers_access_token_is_served() {
    let (gateway, signer) = with_oauth(&[]);
    let long_dex_user = base64([&[0x0a, 0xc8, 1][..], &[b'u'; 200], b"\x12\x04ldap"].concat());
    let jwt = Some("JWT");
    for (issuer, typ, claims) in [
        ("RFC 9068", Some("at+jwt"), json!({"auth_time": 1})),
        ("RFC 9068, in full", Some("application/at+JWT"), json!({"nonce": "n"})),
        ("Entra ID", jwt, json!({"ver": "2.0", "tid": "t", "azp": "c", "scp": "mcp"})),
        ("Entra ID, an application", jwt, json!({"ver": "1.0", "tid": "t", "appid": "c"})),
        ("Azure AD B2C", jwt, json!({"ver": "1.0", "azp": "c", "nonce": "n", "auth_time": 1})),
        ("Auth0", jwt, json!({"azp": "c", "gty": "client-credentials"})),
        ("Okta", None, json!({"ver": 1, "cid": "c", "uid": "u", "scp": ["mcp"], "auth_time": 1})),
        ("Keycloak", jwt, json!({"typ": "Bearer", "azp": "c", "nonce": "n", "auth_time": 1})),
        ("Cognito", None, json!({"token_use": "access", "client_id": "c", "auth_time": 1})),
        ("Google, a service account", jwt, json!({"azp": "1", "email": "a@b.example"})),
        ("Authentik", jwt, json!({"azp": "c", "uid": "u", "nonce": "n", "auth_time": 1})),
        ("Zitadel", jwt, json!({"client_id": "c", "jti": "j"})),
        ("Dex", None, json!({"sub": DEX_USER, "at_hash": "h", "nonce": "n"})),
        ("Dex, a long name", None, json!({"sub": long_dex_user, "at_hash": "h"})),
        ("FusionAuth", jwt, json!({"applicationId": "c", "tid": "t", "auth_time": 1})),
        ("Casdoor", jwt, json!({"tokenType": "access-token", "nonce": "n"})),
        ("any, with a scope", Some("JOSE"), json!({"scope": "mcp", "nonce": "n"})),
        (
            "any, with its own claims",
            None,
            json!({"typ": "staff", "events": {"gala": 1}, "ver": []}),
        ),
    ] {
        let response = initialize(&gateway.bearer(&typed(&signer, typ, claims))).send();
        assert_eq!(response.status, 200, "{issuer}");
    }
}

#[test]
fn each_issuers_id_token_is_refused_with_one_warning() {
    let (gateway, signer) = with_oauth(&["--access-log"]);
    for (issuer, claims) in [
        ("any", json!({"nonce": "n"})),
        ("any, by the hybrid flow", json!({"c_hash": "h", "azp": "c"})),
        ("any, with a scope", json!({"at_hash": "h", "scope": "mcp"})),
        ("Entra ID", json!({"ver": "2.0", "tid": "t", "roles": ["mcp"]})),
        ("Azure AD B2C", json!({"ver": "1.0", "auth_time": 1})),
        ("Auth0", json!({"nonce": "n", "sid": "s"})),
        ("Okta", json!({"ver": 1, "amr": ["pwd"], "auth_time": 1, "at_hash": "h"})),
        ("Keycloak", json!({"typ": "ID", "azp": "c"})),
        ("Cognito", json!({"token_use": "id"})),
        ("Google", json!({"azp": "c", "at_hash": "h"})),
        ("Authentik", json!({"auth_time": 1})),
        ("FusionAuth", json!({"applicationId": "c", "auth_time": 1, "at_hash": "h"})),
        ("Zitadel", json!({"azp": "c", "client_id": "c", "nonce": "n", "auth_time": 1})),
        ("Dex", json!({"sub": DEX_USER, "at_hash": "h", "c_hash": "h"})),
    ] {
        let response = initialize(&gateway.bearer(&typed(&signer, Some("JWT"), claims))).send();
        assert_eq!(response.status, 401, "{issuer}");
        assert_contains(refused(response, 401, "unauthorized"), "an ID token");
    }
    gateway.bearer(&signer.token(json!({"sub": "last"}))).modern().assert_served();
    gateway.wait_log(r#"caller="last""#);
    assert_eq!(gateway.log().matches("an ID token").count(), 1);
}

#[test]
fn any_other_kind_is_refused_even_with_the_right_scope() {
    let (gateway, signer) = with_oauth(&["--scope", "mcp"]);
    let logout = json!({"http://schemas.openid.net/event/backchannel-logout": {}});
    for (typ, mut claims, cause) in [
        (Some("logout+jwt"), json!({}), "logout"),
        (Some("application/Logout+JWT"), json!({}), "logout"),
        (Some("secevent+jwt"), json!({}), "event"),
        (None, json!({"events": logout}), "logout"),
        (Some("id_token+jwt"), json!({}), "ID token"),
        (Some("at+jwt"), json!({"token_use": "id"}), "ID token"),
        (Some("JWT"), json!({"typ": "Offline"}), "refresh token"),
        (Some("JWT"), json!({"tokenType": "refresh-token"}), "refresh token"),
        (None, json!({"token_type": "refresh_token"}), "refresh token"),
        (Some("oauth-id-jag+jwt"), json!({}), "typ"),
        (Some("token-introspection+jwt"), json!({}), "typ"),
        (Some("dpop+jwt"), json!({}), "typ"),
    ] {
        claims["scope"] = json!("mcp");
        assert_invalid(&gateway, &typed(&signer, typ, claims), cause);
    }
}

#[test]
fn a_cognito_access_token_with_no_audience_is_for_its_client() {
    let (gateway, signer) = with_oauth(&[]);
    let token = |kind: Option<&str>, audience: Option<&str>, client| {
        signer.token(json!({"token_use": kind, "aud": audience, "client_id": client}))
    };
    gateway.bearer(&token(Some("access"), None, "standpipe")).modern().assert_served();
    assert_invalid(&gateway, &token(Some("access"), None, "another"), "audience");
    assert_invalid(&gateway, &token(Some("access"), Some("another"), "standpipe"), "audience");
    assert_invalid(&gateway, &token(None, None, "standpipe"), "audience");
}
