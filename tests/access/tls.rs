//! TLS on the listeners.

use rustls::version::{TLS12, TLS13};

use crate::certificate::Identity;
use crate::*;

const FLAGS: [&str; 4] = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"];

fn start(flags: &[&str]) -> (Gateway, Identity) {
    let sandbox = Sandbox::new();
    let identity = Identity::issue(&sandbox);
    let gateway = sandbox.launch(sandbox.serve_child_command(&[&FLAGS, flags].concat(), &[]));
    (gateway, identity)
}

/// Makes one call, and gives the connection back.
#[track_caller]
fn served(gateway: &Gateway, conn: Conn, words: &str) -> Conn {
    let mut response = conn.send(&echo(&gateway.modern(), words));
    assert!(text(&response.json()) == words);
    response.into_conn()
}

#[test]
fn small_and_large_calls_cross_both_versions() {
    let (gateway, identity) = start(&[]);
    gateway.wait_log("listening on https://");
    for version in [&TLS12, &TLS13] {
        let mut conn = identity.handshake(&gateway, version).unwrap();
        for size in [1, 16_384, 3_000_000, 1] {
            conn = served(&gateway, conn, &"x".repeat(size));
        }
    }
}

#[test]
fn a_unix_socket_stays_plain() {
    let (gateway, _) = start(&["--listen", "unix:socket"]);
    gateway.modern().assert_served();
}

#[test]
fn a_session_and_its_stream_work_from_every_loop() {
    let (gateway, identity) = start(&["--threads", "4"]);
    let hello = identity.connect(&gateway).send(&initialize(&gateway));
    let mut client = moved(&Client::new(Via::Http, LEGACY, json!({})), &gateway);
    client.session = hello.header("mcp-session-id").map(String::from);
    let mut stream = identity.connect(&gateway).send(&client.http("GET"));
    for _ in 0..8 {
        let change = client.post(client.tool_message("change", json!({})));
        let mut conn = identity.connect(&gateway);
        // Two in one record: the second is already decrypted when the first is answered.
        conn.write([change.bytes(), echo(&client, "second").bytes()].concat());
        assert_eq!(text(&conn.response().into_conn().response().json()), "second");
        assert_eq!(stream.message().unwrap()["method"], "notifications/tools/list_changed");
    }
}

#[test]
fn a_reload_changes_the_certificate_and_keeps_connections() {
    let (gateway, old) = start(&[]);
    let open = served(&gateway, old.connect(&gateway), "before");
    let new = Identity::issue(&gateway.sandbox);
    assert_contains(gateway.reload(), "reloaded");
    assert!(old.handshake(&gateway, &TLS13).is_err());
    served(&gateway, new.connect(&gateway), "new");
    served(&gateway, open, "after");
}

#[test]
fn a_half_renewed_certificate_changes_nothing() {
    let (gateway, identity) = start(&[]);
    gateway.sandbox.write("key.pem", rcgen::KeyPair::generate().unwrap().serialize_pem());
    assert_contains(gateway.reload(), "not the key of the first certificate");
    served(&gateway, identity.connect(&gateway), "still");
}

#[test]
fn a_bad_certificate_or_key_is_named_and_not_quoted() {
    for (file, text, cause) in [
        ("cert.pem", "", "--tls-cert"),
        ("key.pem", "-----BEGIN PRIVATE KEY----- hush\n", "--tls-key"),
    ] {
        let sandbox = Sandbox::new();
        Identity::issue(&sandbox);
        sandbox.write(file, text);
        let said = fails_to_start(&sandbox, &FLAGS);
        assert!(said.contains(cause) && said.contains(file) && !said.contains("hush"), "{said}");
    }
}

#[test]
fn a_slow_handshake_is_cut_off_and_plain_http_is_not_served() {
    with_growing_limit(2, |limit, time| {
        let (gateway, identity) = start(&["--head-timeout", time, "--threads", "1"]);
        let mut hello = Vec::new();
        identity.client(&TLS13).write_tls(&mut hello).unwrap();
        let (stalled, plain) = within(limit, || {
            let stalled = [0, hello.len() / 2, hello.len()].map(|sent| {
                let mut conn = gateway.connect();
                conn.write(&hello[..sent]);
                conn
            });
            let plain = echo(&gateway.modern(), "plain").start();
            served(&gateway, identity.connect(&gateway), "meanwhile");
            (stalled, plain)
        })?;
        for mut conn in stalled.into_iter().chain([plain]) {
            assert!(!conn.rest().starts_with(b"HTTP/1.1 2"));
        }
        assert!(gateway.sandbox.frames("plain").is_empty());
        Some(())
    });
}
