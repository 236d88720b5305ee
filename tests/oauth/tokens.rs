//! Codes and tokens: what each opens, and what ends it.

use std::time::UNIX_EPOCH;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::*;

#[test]
fn the_caller_is_the_one_whose_token_was_entered() {
    let gateway = start_two(PUBLIC);
    let app = App::new(&gateway);
    let [ann, bob] = [ANN, BOB].map(|token| app.log_in(token, PUBLIC).access);
    let server = gateway.at("/servers/a");
    let mut client = server.bearer(ANN).legacy();
    client.endpoint = Some(server.bearer(&ann));
    client.assert_served();
    assert_eq!(server.bearer(&bob).post("/mcp", "{}").send().status, 403);
}

#[test]
fn a_token_opens_only_its_resource() {
    let gateway = start_two(PUBLIC);
    let app = App::new(&gateway);
    let routes = ["/mcp", "/servers/a/mcp", "/servers/b/mcp"];
    let opened = |token: &str| {
        routes.map(|route| gateway.bearer(token).post(route, "{}").send().status != 401)
    };
    let everywhere = app.log_in(ANN, "");
    assert_eq!(opened(&everywhere.access), [true; 3]);
    for route in routes {
        let (resource, own) = (format!("{PUBLIC}{route}"), routes.map(|other| other == route));
        let first = app.log_in(ANN, &resource);
        assert_eq!(opened(&first.access), own);
        let wider = app.refresh(&first.refresh, &[("resource", PUBLIC)]);
        assert_error(wider.send(), 400, "invalid_target");
        assert_eq!(opened(&tokens(app.refresh(&first.refresh, &[]).send()).access), own);
        let narrower = app.refresh(&everywhere.refresh, &[("resource", &resource)]);
        assert_eq!(opened(&tokens(narrower.send()).access), own);
    }
    let elsewhere = [&FLAGS[..6], &["https://other.example"]].concat();
    assert!(!admits(&gateway.sandbox.serve_child(&elsewhere, &[]), &everywhere.access));
}

#[test]
fn no_signed_value_stands_in_for_another() {
    let gateway = start();
    let app = App::new(&gateway);
    let (given, code) = (app.log_in(ANN, PUBLIC), app.code(ANN, &[]));
    let session = gateway.bearer(ANN).legacy().session.clone().unwrap();
    for value in [&app.id, &code, &given.access, &given.refresh, &session] {
        assert_eq!(admits(&gateway, value), *value == given.access);
        assert_eq!(app.redeem(value, &[]).send().status == 200, *value == code);
        assert_eq!(app.refresh(value, &[]).send().status == 200, *value == given.refresh);
        assert_eq!(app.authorize(&[("client_id", value)]).status == 200, *value == app.id);
    }
}

#[test]
fn a_code_is_for_its_client_and_verifier_and_works_once() {
    let gateway = start();
    let (app, other) = (App::new(&gateway), App::new(&gateway));
    let code = app.code(ANN, &[]);
    for (name, value, status, error) in [
        ("code_verifier", &VERIFIER[1..], 400, "invalid_grant"),
        ("code_verifier", "", 400, "invalid_request"),
        ("redirect_uri", "https://app.example/other", 400, "invalid_grant"),
        ("client_id", &other.id, 400, "invalid_grant"),
        ("client_id", "unknown", 401, "invalid_client"),
        ("grant_type", "password", 400, "unsupported_grant_type"),
    ] {
        assert_error(app.redeem(&code, &[(name, value)]).send(), status, error);
    }
    assert_error(gateway.post("/token", "{}").send(), 400, "invalid_request");
    let given = tokens(app.redeem(&code, &[]).send());
    assert!(admits(&gateway, &given.access));
    assert_error(other.refresh(&given.refresh, &[]).send(), 400, "invalid_grant");
    assert_error(app.redeem(&code, &[]).send(), 400, "invalid_grant");
    app.assert_dead(&given);
}

#[test]
fn a_client_that_asks_for_a_secret_must_show_it() {
    let gateway = start();
    let asked =
        json!({"redirect_uris": [CALLBACK], "token_endpoint_auth_method": "client_secret_post"});
    let [own, other] = [(); 2].map(|()| gateway.post("/register", &asked).send().json());
    let [id, secret, wrong] = [&own["client_id"], &own["client_secret"], &other["client_secret"]]
        .map(|it| it.as_str().unwrap());
    let app = App { at: gateway.endpoint.clone(), id: id.into() };
    let code = app.code(ANN, &[]);
    for shown in ["", wrong] {
        assert_error(app.redeem(&code, &[("client_secret", shown)]).send(), 401, "invalid_client");
    }
    let given = tokens(app.redeem(&code, &[("client_secret", secret)]).send());
    let basic = base64::engine::general_purpose::STANDARD.encode(format!("{id}:{secret}"));
    let refresh = app.refresh(&given.refresh, &[("client_id", "")]);
    tokens(refresh.header("Authorization", &format!("Basic {basic}")).send());
}

#[test]
fn refreshes_at_once_get_one_successor_and_an_older_token_ends_the_grant() {
    let gateway = start_in(&with_tokens(), &["--threads", "2"]);
    let app = App::new(&gateway);
    let first = app.log_in(ANN, PUBLIC);
    let racing = [(); 20].map(|()| app.refresh(&first.refresh, &[]).start());
    let seconds = racing.map(|conn| tokens(conn.response()).refresh);
    assert!(seconds.iter().all(|it| *it == seconds[0] && *it != first.refresh));
    let third = tokens(app.refresh(&seconds[0], &[]).send());
    assert!(admits(&gateway, &third.access));
    assert_error(app.refresh(&first.refresh, &[]).send(), 400, "invalid_grant");
    app.assert_dead(&third);
    gateway.wait_log("was reused");
}

fn listeners(caller: &Endpoint) -> [Client; 3] {
    let clients = [caller.legacy(), caller.modern(), caller.sse()];
    clients.iter().for_each(|client| client.listen(&[]));
    clients
}

fn assert_only_some_ended(gateway: &Gateway, ended: &[Client], kept: &[Client]) {
    for client in ended {
        while let Some(message) = client.read() {
            assert_eq!(message.get("method"), None);
        }
    }
    gateway.bearer(ANN).legacy().call("change", json!({}));
    for client in kept {
        assert_eq!(client.notification()["method"], "notifications/tools/list_changed");
    }
}

/// The same access token with another expiry, signed with the gateway's secret, in format 1.
fn expiring_at(gateway: &Gateway, token: &str, expires: u64) -> String {
    let mut payload = URL_SAFE_NO_PAD.decode(token).unwrap();
    payload.truncate(payload.len() - 16);
    payload[1..9].copy_from_slice(&expires.to_be_bytes());
    let secret = std::fs::read(gateway.sandbox.path("secret")).unwrap();
    let parts = [b"oauth access token", PUBLIC.as_bytes(), &payload];
    let signed = parts.map(|part| [&(part.len() as u64).to_be_bytes(), part].concat()).concat();
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.trim_ascii()), &signed);
    URL_SAFE_NO_PAD.encode([&payload, &tag.as_ref()[..16]].concat())
}

#[test]
fn streams_end_when_their_access_token_expires_and_the_grant_goes_on() {
    let (gateway, now) = (start(), || UNIX_EPOCH.elapsed().unwrap().as_secs());
    let app = App::new(&gateway);
    let given = app.log_in(ANN, PUBLIC);
    let kept = listeners(&gateway.bearer(&given.access));
    // On a busy machine the token may expire before all is open.
    let (expires, ended) = [3, 8, 20]
        .into_iter()
        .find_map(|life| {
            let expires = now() + life;
            let brief = gateway.bearer(&expiring_at(&gateway, &given.access, expires));
            Some((expires, std::panic::catch_unwind(|| listeners(&brief)).ok()?))
        })
        .unwrap();
    assert_only_some_ended(&gateway, &ended, &kept);
    assert!(now() >= expires);
    assert!(admits(&gateway, &tokens(app.refresh(&given.refresh, &[]).send()).access));
}

#[test]
fn revoking_either_token_ends_its_grant_and_streams_and_no_others() {
    let gateway = start_in(&with_tokens(), &["--keepalive", "1s"]);
    let app = App::new(&gateway);
    let grants = [(); 3].map(|()| app.log_in(ANN, PUBLIC));
    let streams = grants.each_ref().map(|it| listeners(&gateway.bearer(&it.access)));
    for token in [&grants[0].access, &grants[1].refresh, ANN, "unknown"] {
        app.revoke(token);
    }
    grants[..2].iter().for_each(|tokens| app.assert_dead(tokens));
    assert_only_some_ended(&gateway, streams[..2].as_flattened(), &streams[2]);
}

#[test]
fn removing_changing_or_renaming_a_token_ends_what_it_granted_for_good() {
    for line in [String::new(), format!("bob {BOB}-new"), format!("rob {BOB}")] {
        let gateway = start();
        let app = App::new(&gateway);
        let ([ann, bob], code) = ([ANN, BOB].map(|it| app.log_in(it, PUBLIC)), app.code(BOB, &[]));
        let [kept, ended] = [&ann, &bob].map(|it| listeners(&gateway.bearer(&it.access)));
        gateway.sandbox.write("tokens", format!("{line}\nann {ANN}\n"));
        assert_contains(gateway.reload(), "reloaded");
        assert_only_some_ended(&gateway, &ended, &kept);
        assert_error(app.redeem(&code, &[]).send(), 400, "invalid_grant");
        app.assert_dead(&bob);

        gateway.sandbox.write("tokens", format!("ann {ANN}\nbob {BOB}\n"));
        gateway.reload();
        app.assert_dead(&bob);
        tokens(app.refresh(&ann.refresh, &[]).send());
    }
}
