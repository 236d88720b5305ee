//! Headers that come from a command: `headersHelper`, `http_headers_helper` and `${cmd:...}`.

use crate::entries::serve;
use crate::mock::{JSON, Mock, Seen, text_result};
use crate::support::*;
use crate::{TOKEN, connect};

/// Counts its runs in `runs`, and prints `headers`.
const HELPER: &str = "echo >>runs; cat headers";

fn runs(sandbox: &Sandbox) -> usize {
    std::fs::read(sandbox.path("runs")).unwrap_or_default().len()
}

fn give(sandbox: &Sandbox, token: &str) {
    sandbox.write("headers", json!({"Authorization": format!("Bearer {token}")}));
}

fn handshake(remote: &Mock) -> Seen {
    wait_for("the handshake", || remote.seen("initialize").pop())
}

#[test]
fn its_headers_rank_against_fixed_ones_as_in_its_client() {
    for (key, authorization) in [("headersHelper", "printed"), ("http_headers_helper", "fixed")] {
        let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
        let printed = json!({
            "authorization": "printed", "X-BOTH": "printed", "Cookie": "a=b", "Content-Length": "1",
        });
        sandbox.write("headers", format!("\u{feff}{printed:#}\n").replace('\n', "\r\n"));
        let fixed = json!({"Authorization": "fixed", "X-Both": "fixed", "X-Fixed": "fixed"});
        let gateway =
            serve(&sandbox, json!({"url": remote.url("/mcp"), "headers": fixed, key: HELPER}));
        let seen = handshake(&remote);
        let sent = ["authorization", "x-both", "x-fixed", "cookie"].map(|it| seen.header(it));
        assert_eq!(sent, [authorization, "printed", "fixed", "a=b"].map(Some));
        gateway.wait_log(&format!("{key} cannot set content-length"));
        assert_eq!(runs(&sandbox), 1);
        assert_bare_relay(&gateway.status());
    }
}

#[test]
fn refused_calls_share_one_new_run_and_are_sent_once_more() {
    for status in [401, 403] {
        let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
        give(&sandbox, "old");
        let gateway = serve(&sandbox, json!({"url": remote.url("/mcp"), "headersHelper": HELPER}));
        let client = gateway.at("/servers/far").legacy();
        let calls: Vec<_> = (0..5).map(|_| client.start_tool("echo", json!({}))).collect();
        let refused: Vec<_> = calls.iter().map(|_| remote.next()).collect();
        give(&sandbox, TOKEN);
        refused.into_iter().for_each(|exchange| exchange.respond(status, "", ""));
        for _ in &calls {
            let again = remote.next();
            assert_eq!(again.seen.header("authorization"), Some(&*format!("Bearer {TOKEN}")));
            again.result(text_result("done"));
        }
        calls.into_iter().for_each(|call| assert_eq!(text(&call.reply()), "done"));
        assert_eq!(runs(&sandbox), 2);

        // The same headers would be refused again.
        let call = client.start_tool("echo", json!({}));
        remote.next().respond(status, "", format!("{TOKEN} is revoked"));
        assert_contains(call.reply(), "*** is revoked");
        assert_eq!((runs(&sandbox), remote.seen("tools/call").len()), (3, 11));
    }
}

#[test]
fn a_refused_call_that_may_have_run_is_not_sent_again() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    give(&sandbox, "old");
    let gateway = serve(&sandbox, json!({"url": remote.url("/mcp"), "headersHelper": HELPER}));
    let client = gateway.at("/servers/far").legacy();
    let call = client.start_tool("echo", json!({}));
    let ran = remote.next();
    give(&sandbox, "new");
    let error = json!({"code": -32000, "message": "its second step was refused"});
    let reply = json!({"jsonrpc": "2.0", "id": ran.seen.message()["id"], "error": error});
    ran.respond(403, JSON, reply);
    assert_contains(call.reply(), "its second step was refused");
    assert_eq!(remote.seen("tools/call").len(), 1);

    let _next = client.start_tool("echo", json!({}));
    assert_eq!(remote.next().seen.header("authorization"), Some("Bearer new"));
}

#[test]
fn it_runs_again_for_a_new_session() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    give(&sandbox, "old");
    let gateway = serve(&sandbox, json!({"url": remote.url("/mcp"), "headersHelper": HELPER}));
    let client = gateway.at("/servers/far").legacy();
    let call = client.start_tool("echo", json!({}));
    let lost = remote.next();
    give(&sandbox, "new");
    lost.respond(404, "", "");
    remote.next().result(text_result("done"));
    assert_eq!(text(&call.reply()), "done");
    assert_eq!(handshake(&remote).header("authorization"), Some("Bearer new"));
}

#[test]
fn nothing_is_sent_without_its_headers_and_no_error_shows_them() {
    for (helper, why) in [
        ("echo $T; echo $T >&2; exit 3", "exited with status 3"),
        ("true", "printed nothing"),
        ("echo $T", "must print a JSON object whose values are strings"),
        (r#"echo '{"A": 1}'"#, "must print a JSON object whose values are strings"),
        (r#"printf '{"Bearer %s": ""}' $T"#, "printed a key that is no header's name"),
        (r#"printf '{"A": "%s\\r\\nB: c"}' $T"#, "printed a value with a line break"),
    ] {
        let remote = Mock::legacy(false);
        let entry =
            json!({"url": remote.url("/mcp"), "headersHelper": helper, "env": {"T": TOKEN}});
        let gateway = serve(&Sandbox::new(), entry);
        gateway.wait_log(&format!("its headersHelper {why}"));
        assert!(!format!("{}{}", gateway.status(), gateway.log()).contains(TOKEN));
        assert!(remote.seen("server/discover").is_empty() && remote.seen("initialize").is_empty());
    }
}

#[test]
fn its_headers_do_not_follow_a_redirect_to_another_origin() {
    let (other, sandbox) = (Mock::legacy(false), Sandbox::new());
    let location = format!("Location: {}\r\n", other.url("/mcp"));
    let remote = Mock::start(move |exchange| {
        exchange.respond(307, &location, "");
        None
    });
    give(&sandbox, TOKEN);
    let gateway = serve(&sandbox, json!({"url": remote.url("/mcp"), "headersHelper": HELPER}));
    gateway.wait_log("another origin");
    assert!(other.seen("server/discover").is_empty() && other.seen("initialize").is_empty());
}

#[test]
fn it_has_the_directory_and_the_variables_that_its_client_gives() {
    let words = r#""$(pwd -P)" "$CLAUDE_CODE_MCP_SERVER_NAME" "${CLAUDE_CODE_MCP_SERVER_URL#*=}" \
        "$REGION" "$MY_KEY" "${CLAUDE_PLUGIN_ROOT##*/}" "$STANDPIPE_RELAY""#;
    let helper = format!(r#"printf '{{"X-Saw": "%s|%s|%s|%s|%s|%s|%s"}}' {words}"#);
    for (file, key, expected) in [
        ("repo/.mcp.json", "headersHelper", "repo|far|REDACTED|eu|||"),
        ("plugin/.mcp.json", "headersHelper", "plugin|far|REDACTED|eu||plugin|"),
        (".claude.json", "headersHelper", ".claude|far|mine|eu|mine||"),
        ("own/servers.json", "headersHelper", "own|far|mine|eu|mine||"),
        ("own/servers.json", "http_headers_helper", "own||||||"),
    ] {
        let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
        sandbox.write(".claude/settings.json", "{}");
        sandbox.write("plugin/.claude-plugin/plugin.json", "{}");
        let entry = json!({"url": remote.url("/mcp?k=${MY_KEY}"), key: helper});
        let file = sandbox.write(file, json!({"mcpServers": {"far": entry}}));
        let mut command = sandbox.serve_command(&["--config", &file]);
        command.envs([("REGION", "eu"), ("MY_KEY", "mine")]);
        let _gateway = sandbox.launch(command);
        assert_eq!(handshake(&remote).header("x-saw"), Some(&*sandbox.path(expected)));
    }
}

#[test]
fn a_callers_name_is_not_put_into_it() {
    let entry =
        json!({"url": "https://mcp.test", "mode": "caller", "headersHelper": "a ${caller}"});
    let sandbox = Sandbox::new();
    let file = sandbox.write("config.json", json!({"mcpServers": {"far": entry}}));
    let ran = sandbox.run(&["check", "--config", &file]);
    assert_contains(ran.stderr, "skipped: headersHelper is run by a shell");
}

#[test]
fn a_command_gives_an_entry_its_url_and_a_header() {
    let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
    sandbox.write("url", remote.url("/mcp\n"));
    sandbox.write("vault", format!("{TOKEN}\r\nlogin: ann\r\n"));
    let headers = json!({"Authorization": "Bearer ${cmd:cat vault}"});
    let _gateway = serve(&sandbox, json!({"url": "${cmd:cat url}", "headers": headers}));
    assert_eq!(handshake(&remote).header("authorization"), Some(&*format!("Bearer {TOKEN}")));
}

#[test]
fn a_command_gives_the_verbs_a_header_and_leaves_their_stdin_alone() {
    let sandbox = Sandbox::new();
    let remote = sandbox.serve_child(&["--token-file", &sandbox.write("vault", TOKEN)], &[]);
    let url = remote.url("/mcp");
    let header = "Authorization: Bearer ${cmd:cat - vault | awk '{print $1}'}";
    connect(&sandbox, LEGACY, &[&url, "--header", header]).assert_served();
    let ran = sandbox.run(&["call", "echo", "text=hi", "--url", &url, "--header", header]);
    assert_eq!(ran.stdout, "hi\n", "{}", ran.stderr);

    let ran = sandbox.run(&["probe", "--url", &url, "--header", "X-Key: ${cmd:cat vault; false}"]);
    assert_contains(&ran.stderr, "--header: X-Key: ${cmd:...} exited with status 1");
    assert!(ran.code == Some(64) && !ran.stderr.contains(TOKEN));
}
