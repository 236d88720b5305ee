//! A config file's `url` entries.

use crate::TOKEN;
use crate::mock::Mock;
use crate::support::*;

pub fn serve(sandbox: &Sandbox, far: Value) -> Gateway {
    let servers = json!({"mcpServers": {"far": far, "near": sandbox.entry(&[])}});
    sandbox.serve(&["--config", &sandbox.write("config.json", servers)])
}

#[test]
fn a_url_entry_is_served_like_any_other_with_no_secret_in_its_argv() {
    let far = Sandbox::new();
    let remote =
        far.serve_child(&["--token-file", &far.write("tokens", TOKEN)], &["--name", "remote"]);
    for path in ["/mcp", "/sse"] {
        let entry = json!({"url": remote.url(path), "headers": {"Authorization": format!("Bearer {TOKEN}")}});
        let gateway = serve(&Sandbox::new(), entry);
        assert_eq!(gateway.at("/servers/far").legacy().about()["name"], "remote");
        assert_eq!(gateway.modern().text("far__echo", json!({"text": "merged"})), "merged");

        let status = gateway.status();
        assert_bare_relay(&status);
        assert!(!format!("{status}{}", gateway.log()).contains(TOKEN));
    }
}

#[test]
fn an_entry_that_gets_401_is_parked_with_advice() {
    let remote = Mock::start(|exchange| {
        exchange.respond(401, "", "");
        None
    });
    let gateway = serve(&Sandbox::new(), json!({"url": remote.url("/mcp")}));
    let far = || gateway.status()["servers"][0].clone();
    wait_until("the server to be parked", || far()["state"] == "parked");
    assert_contains(&far()["last_error"], "give a valid token");
    gateway.wait_log("give a valid token");
    gateway.at("/servers/near").legacy().assert_served();
    assert_eq!(remote.seen("server/discover").len(), 1);
    assert_contains(gateway.at("/servers/far").modern().call("echo", json!({})), "HTTP 401");
}

#[test]
fn a_call_whose_reply_was_lost_may_still_be_the_one_that_asks() {
    for status in [502, 504] {
        let (remote, sandbox) = (Mock::legacy(false), Sandbox::new());
        let servers = json!({"mcpServers": {"far": {"url": remote.url("/mcp")}}});
        let tokens = sandbox.write("tokens", format!("ann a{TOKEN}\nbob b{TOKEN}\n"));
        let config = sandbox.write("config.json", servers);
        let gateway = sandbox.serve(&["--config", &config, "--token-file", &tokens]);
        let client = |name| gateway.at("/servers/far").bearer(&format!("{name}{TOKEN}")).legacy();
        let (ann, bob) = (client("a"), client("b"));
        let lost = ann.start_tool("slow", json!({}));
        remote.next().respond(status, "", "");
        assert!(lost.reply()["error"].is_object());

        let mut bobs = bob.start_tool("other", json!({}));
        let stream = remote.next().stream();
        let params =
            json!({"message": "ann's", "requestedSchema": {"type": "object", "properties": {}}});
        stream.event(
            json!({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": params}),
        );
        assert_eq!(reason(&remote.next().seen.message()), "unknown_owner");
        stream.event(stream.reply_to_it(crate::mock::text_result("bob's")));
        assert_eq!(text(&bobs.next().unwrap()), "bob's");
    }
}
