//! Each verb shows why it was refused, as text, and never the token that it sent.

use crate::TOKEN;
use crate::mock::Mock;
use crate::support::*;

/// What `call`, `probe` and `status` each write when `url` refuses their token.
fn complaints(url: &str) -> [String; 3] {
    let remote = ["--url", url, "--header", "Authorization: Bearer ${STANDPIPE_TOKEN}"];
    let verbs = [
        [&["call", "echo"], &remote[..]].concat(),
        [&["probe"], &remote[..]].concat(),
        vec!["status", url],
    ];
    verbs.map(|args| {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command(&args);
        command.env("STANDPIPE_TOKEN", TOKEN);
        let ran = Process::spawn(command).finish();
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(69), ""), "{ran:?}");
        assert!(!ran.stderr.contains(TOKEN) && !ran.stderr.contains('\x1b'), "{ran:?}");
        ran.stderr
    })
}

#[test]
fn a_gateways_own_reason_is_shown_once() {
    let sandbox = Sandbox::new();
    let tokens = sandbox.write("tokens", "another-0123456789abcdef");
    let gateway = sandbox.serve_child(&["--token-file", &tokens], &[]);
    for said in complaints(&gateway.url("/mcp")) {
        assert_contains(said, "HTTP 401 Unauthorized (the token is not valid): ");
    }
}

#[test]
fn the_reason_is_found_in_each_usual_form() {
    let challenge = "WWW-Authenticate: Bearer realm=\"r\", error=\"insufficient_scope\"\r\n";
    let oauth = json!({"error": "invalid_token", "error_description": "it expired"});
    for (status, headers, body, expected) in [
        (401, "", oauth.to_string(), "(invalid_token: it expired)"),
        (401, "", json!({"detail": "log in again"}).to_string(), "(log in again)"),
        (
            403,
            "",
            json!({"message": format!("{TOKEN} is revoked")}).to_string(),
            "(*** is revoked)",
        ),
        (403, challenge, "<html>".into(), r#"an HTML page (error="insufficient_scope")"#),
        (402, "", "no\ncredit\x1b[2J".into(), "(no credit [2J)"),
    ] {
        let server = Mock::start(move |exchange| {
            exchange.respond(status, headers, &body);
            None
        });
        for said in complaints(&server.url("/mcp")) {
            assert_contains(&said, &format!("HTTP {status}"));
            assert_contains(&said, expected);
        }
    }
}
