//! No secret reaches a child, a log, an error, a metric or `/status`.

use crate::issuer::*;
use crate::*;

const VARIABLE: &str = "variable-3b8e51c7d20a";
const WRONG: &str = "wrong-77aa01f3c9b2e4";
const USER: &str = "user-5d2c8e0b1a9f36";
const SECRET: &str = "secret-c41f7e29b08d5a63";

#[track_caller]
fn assert_none_in(place: &str, text: &str, secrets: &[&str]) {
    for secret in secrets {
        let line = text.lines().find(|line| line.contains(secret));
        assert_eq!(line, None, "{secret} is in {place}");
    }
}

#[test]
fn tokens_never_reach_a_child() {
    let sandbox = with_tokens();
    let config = write_servers(&sandbox, json!({"a": {}}));
    let flags = ["--token-file", "tokens"];
    for (mut command, prefix) in [
        (sandbox.serve_child_command(&flags, &[]), ""),
        (
            sandbox.serve_command(&[&flags[..], &["--config", &config, "--inherit-env"]].concat()),
            "/servers/a",
        ),
    ] {
        command.env("STANDPIPE_TOKEN", VARIABLE).env("ORDINARY", "inherited");
        let gateway = sandbox.launch(command);
        for token in [ANN, VARIABLE] {
            let caller = gateway.bearer(token).at(prefix);
            for about in [caller.legacy().about(), caller.modern().about()] {
                assert_eq!(about["env"]["ORDINARY"], "inherited");
                assert_none_in("the child", &about.to_string(), &[ANN, VARIABLE]);
            }
        }
    }
    assert_none_in("the child's input", &format!("{:?}", sandbox.journal()), &[ANN, VARIABLE]);
}

#[test]
fn the_header_that_authenticated_is_not_made_a_variable() {
    let gateway = guarded(&["--env-from-header", "Authorization=UPSTREAM"], &[]);
    refused(initialize(&gateway.bearer(ANN)).send(), 403, "forbidden");
    let about = gateway.header("X-API-Key", ANN).bearer(USER).legacy().about();
    assert_eq!(about["env"]["UPSTREAM"], format!("Bearer {USER}"));
}

#[test]
fn an_envelope_child_sees_no_token_however_it_was_sent() {
    let script = r"printf 'HTTP/1.1 200 OK\n\n'; cat";
    let flags =
        ["--token-file", "tokens", "--token-in-path", "--envelope", "--", "sh", "-c", script];
    let gateway = with_tokens().serve(&flags);
    let in_path = gateway.at(&format!("/t/{ANN}"));
    for caller in [
        gateway.bearer(ANN),
        gateway.header("X-API-Key", ANN),
        gateway.bearer(ANN).header("X-API-Key", ANN),
        in_path.bearer(ANN),
        in_path,
    ] {
        let seen = caller.get("/v1/x").text();
        assert_contains(&seen, "/v1/x HTTP/1.1");
        assert_none_in("the envelope", &seen, &[ANN]);
    }
    assert_contains(gateway.header("X-API-Key", ANN).bearer(USER).get("/v1/x").text(), USER);
}

#[test]
fn a_refusal_that_quotes_a_users_credential_reaches_only_that_user() {
    let script = r#"while read -r line; do
        id=${line#*'"id":'}
        printf '{"jsonrpc":"2.0","id":%s,"error":{"code":1,"message":"bad key %s"}}\n' \
            "${id%%,*}" "$KEY"
    done"#;
    let flags = ["--token-file", "tokens", "--env-from-header", "X-Key=KEY", "--", "sh", "-c"];
    let gateway = with_tokens().serve(&[&flags[..], &[script]].concat());
    let told = initialize(&gateway.bearer(ANN).header("X-Key", USER)).send().text();
    assert_contains(told, &format!("bad key {USER}"));
    let status = gateway.bearer(BOB).get("/status").text();
    assert_none_in("/status", &status, &[USER]);
    assert_contains(status, "failed its handshake");
    assert!(gateway.stop().success());
    assert_none_in("the log", &gateway.log(), &[USER]);
}

#[test]
fn no_secret_is_in_a_log_an_error_a_metric_or_the_status() {
    for (format, in_path) in [("text", &["--token-in-path"][..]), ("json", &[])] {
        let (sandbox, signer) = (with_tokens(), Signer::new("one"));
        sandbox.write("secret", SECRET);
        let flags = format!(
            "--token-file tokens --session-secret-file secret --env-from-header X-User=USER_KEY \
             --access-log --log-level trace --log-format {format}"
        );
        let flags: Vec<&str> = flags.split(' ').chain(in_path.iter().copied()).collect();
        let mut command = sandbox.serve_child_command(&signer.trusted(&sandbox, &flags), &[]);
        command.env("STANDPIPE_TOKEN", VARIABLE);
        let gateway = sandbox.launch(command);
        let user = gateway.header("X-User", USER);
        let (good, expired) = (signer.token(json!({})), signer.token(json!({"exp": 1})));

        let mut said = String::new();
        for token in [ANN, VARIABLE, WRONG, &good, &expired] {
            let ways = [
                user.bearer(token),
                user.header("X-API-Key", token),
                user.at(&format!("/t/{token}")),
            ];
            let misplaced = user.bearer(BOB).at(&format!("/t/{token}"));
            for caller in ways.iter().chain([&misplaced]) {
                for request in [
                    initialize(caller),
                    initialize(caller).header("Origin", "https://other.example"),
                    initialize(caller).repeat("Authorization", &format!("Bearer {WRONG}")),
                    initialize(caller).repeat("Content-Length", "1"),
                    initialize(caller).without("X-User"),
                    caller.post("/mcp", "{"),
                    caller.request("PUT", "/mcp"),
                    caller.request("GET", &format!("/nowhere?access_token={token}")),
                ] {
                    let mut response = request.send();
                    said += &format!("{:?}\n", response.headers);
                    said += &(response.text() + "\n");
                }
            }
        }
        let client = user.bearer(ANN).legacy();
        assert_eq!(client.text("echo", json!({"text": "an-argument"})), "an-argument");
        assert_eq!(reason(&client.call("crash", json!({}))), "child_exited");
        sandbox.write("tokens", format!("ann {ANN}\nbob the builder {BOB}\n"));
        assert_contains(gateway.reload(), "reload failed");

        let session = client.session.as_deref().unwrap();
        let signatures = [&good, &expired].map(|token| token.rsplit('.').next().unwrap());
        let secrets =
            [&[ANN, BOB, VARIABLE, WRONG, USER, SECRET, session][..], &signatures].concat();
        assert_none_in("a response", &said, &secrets);
        for path in ["/metrics", "/status", "/readyz"] {
            assert_none_in(path, &gateway.bearer(ANN).get(path).text(), &secrets);
        }
        assert!(gateway.stop().success());
        assert_contains(gateway.log(), "child_exited");
        assert_none_in("the log", &gateway.log(), &[&secrets[..], &["an-argument"]].concat());
    }
}
