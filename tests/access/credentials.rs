//! `--env-from-header`: each user's credential reaches only that user's children.

use crate::*;

const FLAG: [&str; 2] = ["--env-from-header", "X-Git-Token=GIT_TOKEN"];

fn start(flags: &[&str]) -> Gateway {
    Gateway::start(&[&FLAG, flags].concat(), &[])
}

fn user(endpoint: &Endpoint, value: &str) -> Endpoint {
    endpoint.header("x-git-token", value)
}

#[test]
fn each_value_has_its_own_child() {
    let gateway = start(&["--threads", "4"]);
    let pids = ["one", "two $(x) 'y' =z"].map(|value| {
        let user = user(&gateway, value);
        let all = [user.legacy(), user.modern(), user.sse()].map(|client| client.about());
        for about in &all {
            assert_eq!(
                (&about["env"]["GIT_TOKEN"], &about["pid"]),
                (&json!(value), &all[0]["pid"])
            );
        }
        all[0]["pid"].clone()
    });
    assert_ne!(pids[0], pids[1]);
    assert_eq!(gateway.sandbox.started().len(), 2);
}

#[test]
fn a_session_mode_child_gets_its_own_value() {
    let gateway = start(&["--mode", "session"]);
    for value in ["one", "two", "one"] {
        assert_eq!(user(&gateway, value).legacy().about()["env"]["GIT_TOKEN"], value);
    }
}

#[test]
fn without_the_header_the_server_is_forbidden() {
    let gateway = start(&[]);
    let session = echo(&user(&gateway, "one").legacy(), "intruder");
    for request in [
        initialize(&gateway),
        initialize(&user(&gateway, "")),
        echo(&gateway.modern(), "intruder"),
        session.without("x-git-token"),
    ] {
        assert_contains(refused(request.send(), 403, "forbidden").to_lowercase(), "x-git-token");
    }
    assert!(gateway.sandbox.frames("intruder").is_empty());
}

#[test]
fn a_session_does_not_lend_its_child_to_another_value() {
    for mode in ["shared", "session"] {
        let gateway = start(&["--mode", mode]);
        let one = user(&gateway, "one").legacy();
        let borrowed = moved(&one, &user(&gateway, "two"));
        refused(echo(&borrowed, "intruder").send(), 404, "unknown_session");
        one.assert_served();
    }
}

#[test]
fn lists_and_their_changes_are_kept_apart_on_the_merged_endpoint() {
    let sandbox = Sandbox::new();
    let servers = json!({"git": {"env-from-header": [FLAG[1]]}, "open": {}});
    let gateway = sandbox.serve(&["--config", &write_servers(&sandbox, servers)]);
    let (one, two) = (user(&gateway, "one").legacy(), user(&gateway, "two").legacy());
    let has = |client: &Client, tool: &str| client.tool_names().contains(&tool.into());
    assert!(has(&one, "git__echo") && has(&two, "git__echo"));
    two.listen(&[]);

    one.call("git__change", json!({"add": "mine"}));
    wait_until("the new tool", || has(&one, "git__mine"));
    assert!(!has(&two, "git__mine"));
    one.call("open__change", json!({"list": "prompts", "add": "new"}));
    assert_eq!(two.notification()["method"], "notifications/prompts/list_changed");

    assert_eq!(parsed(&two.call("git__about", json!({})))["env"]["GIT_TOKEN"], "two");
    assert_eq!(parsed(&two.call("open__about", json!({})))["env"].get("GIT_TOKEN"), None);
    for nobody in [gateway.legacy(), gateway.modern()] {
        assert!(has(&nobody, "open__echo") && !has(&nobody, "git__echo"));
        assert!(nobody.call("git__echo", json!({}))["error"].is_object());
    }
}

#[test]
fn the_children_are_capped_across_loops() {
    let gateway = start(&["--max-children", "2", "--threads", "4"]);
    let busy = ["one", "two"].map(|value| user(&gateway, value).legacy());
    let calls = [busy[0].hold("a"), busy[1].hold("b")];
    gateway.sandbox.wait_held("a");
    gateway.sandbox.wait_held("b");
    for value in ["three", "four", "five", "six"] {
        let response = initialize(&user(&gateway, value)).send();
        assert!(response.header("retry-after").is_some());
        assert_contains(refused(response, 503, "overloaded"), "max-children");
    }
    assert_eq!(gateway.sandbox.started().len(), 2);

    for (call, gate) in calls.into_iter().zip(["a", "b"]) {
        gateway.sandbox.open(gate);
        assert_eq!(text(&call.reply()), gate);
    }
    wait_until("an idle child to make room", || {
        initialize(&user(&gateway, "three")).send().status == 200
    });
}

#[test]
fn an_idle_users_child_stops_and_comes_back() {
    let gateway = start(&["--session-idle", "1s"]);
    let client = user(&gateway, "one").legacy();
    wait_gone(client.child_pid());
    assert_eq!(client.about()["env"]["GIT_TOKEN"], "one");
}

#[test]
fn an_envelope_child_gets_its_own_requests_value() {
    let script = r#"cat >/dev/null; printf 'HTTP/1.1 200 OK\n\n%s' "$GIT_TOKEN""#;
    let flags = [&FLAG[..], &["--envelope", "--", "sh", "-c", script]].concat();
    let gateway = Sandbox::new().serve(&flags);
    for value in ["one", "two", "one"] {
        assert_eq!(user(&gateway, value).get("/x").text(), value);
    }
    assert_eq!(gateway.get("/x").status, 403);
}
