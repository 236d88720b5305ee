//! Fetching and refreshing `--jwks`.

use std::time::Instant;

use crate::issuer::*;
use crate::*;

fn trusting(url: &str) -> Gateway {
    Gateway::start(&oauth_flags(url, &["--threads", "1"]), &[])
}

fn status(gateway: &Gateway, token: &str) -> u16 {
    gateway.bearer(token).get("/status").status
}

#[test]
fn a_new_key_is_fetched_and_a_withdrawn_one_stops_its_tokens() {
    let (old, new) = (Signer::new("old"), Signer::new("new"));
    let (old_token, new_token) = (old.token(json!({})), new.token(json!({})));
    let server = KeyServer::start(Some(vec![old.jwk()]));
    let gateway = trusting(&server.url);
    assert_eq!((status(&gateway, &old_token), server.fetches()), (200, 1));

    *server.keys.lock() = Some(vec![new.jwk()]);
    wait_until("the new key", || status(&gateway, &new_token) == 200);
    wait_until("the old key to go", || status(&gateway, &old_token) == 401);
}

#[test]
fn unknown_keys_do_not_flood_the_issuer() {
    let server = KeyServer::start(Some(vec![Signer::new("one").jwk()]));
    let (gateway, token) = (trusting(&server.url), Signer::new("unknown").token(json!({})));
    let start = Instant::now();
    assert!((0..200).all(|_| status(&gateway, &token) == 401));
    wait_until("a refresh", || server.fetches() > 1);
    assert!(server.fetches() as u64 <= 2 + start.elapsed().as_secs() / 3);
}

#[test]
fn a_stalled_or_failing_issuer_holds_up_no_call() {
    let signer = Signer::new("one");
    let server = KeyServer::start(Some(vec![signer.jwk()]));
    let gateway = trusting(&format!("{}?key=hush", server.url));

    let mut stalled = server.keys.lock();
    assert_eq!(status(&gateway, &Signer::new("unknown").token(json!({}))), 401);
    wait_until("the fetch to begin", || server.fetches() == 2);
    gateway.bearer(&signer.token(json!({"jti": 1}))).legacy().assert_served();

    *stalled = None;
    drop(stalled);
    assert!(!gateway.wait_log("--jwks http").contains("hush"));
    assert_contains(gateway.reload(), "reloaded");
    gateway.bearer(&signer.token(json!({"jti": 2}))).legacy().assert_served();
}

#[test]
fn an_issuer_that_is_down_at_start_up_is_waited_for() {
    let (server, signer) = (KeyServer::start(None), Signer::new("one"));
    let (gateway, token) = (trusting(&server.url), signer.token(json!({})));
    let response = gateway.bearer(&token).get("/status");
    assert!(response.header("retry-after").is_some());
    assert_contains(refused(response, 503, "unavailable"), "--jwks");

    *server.keys.lock() = Some(vec![signer.jwk()]);
    gateway.wait_log("the keys changed");
    assert_eq!(status(&gateway, &token), 200);
}

#[test]
fn a_reload_reads_a_key_file_again_unless_it_is_broken() {
    let (gateway, old) = with_oauth(&["--threads", "1"]);
    let new = Signer::new("new");
    let tokens = [old.token(json!({})), new.token(json!({}))];
    gateway.sandbox.write("jwks.json", "{");
    assert_contains(gateway.reload(), "reload failed");
    assert_eq!(status(&gateway, &tokens[0]), 200);

    new.trusted(&gateway.sandbox, &[]);
    assert_contains(gateway.reload(), "reloaded");
    assert_eq!(tokens.map(|token| status(&gateway, &token)), [401, 200]);
}
