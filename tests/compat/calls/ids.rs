//! Ids and tokens that come back respelt, and errors that come with no id.

use super::puppet::{Puppet, hello, said};
use crate::support::*;

const SPELLINGS: [fn(&Value) -> Value; 2] = [|id| json!(id.to_string()), |id| json!(id.as_f64())];

fn null_error(code: i64) -> Value {
    json!({"id": null, "error": {"code": code, "message": "lost"}})
}

/// A child that has answered a call, and so is past `notifications/initialized`.
fn settled(flags: &[&str]) -> Puppet {
    let puppet = Puppet::ready(flags, json!({"tools": {}}));
    let client = puppet.route().bearer(ANN).legacy();
    let call = client.start_tool("t", json!({}));
    puppet.reply(&puppet.expect("tools/call"), said("first"));
    assert_eq!(text(&call.reply()), "first");
    puppet
}

#[test]
fn a_respelt_id_or_token_is_matched_by_its_value() {
    for respell in SPELLINGS {
        let puppet = Puppet::launch(&[], json!({}));
        let id = respell(&puppet.expect("initialize")["id"]);
        puppet.write(json!({"id": id, "result": hello(json!({"tools": {}}))}));
        let client = puppet.route().legacy();
        let mut call =
            client.start("tools/call", json!({"name": "t", "_meta": {"progressToken": "mine"}}));
        let request = puppet.expect("tools/call");

        let token = respell(&request["params"]["_meta"]["progressToken"]);
        let params = json!({"progressToken": token, "progress": 1});
        puppet.write(json!({"method": "notifications/progress", "params": params}));
        assert_eq!(call.next().unwrap()["params"]["progressToken"], "mine");

        puppet.write(json!({"id": "q", "method": "elicitation/create", "params": {}}));
        let asked = json!({"id": respell(&call.next().unwrap()["id"])});
        client.answer(&asked, json!({"action": "decline"}));
        assert_eq!(puppet.expect("")["result"]["action"], "decline");

        let near = request["id"].as_f64().unwrap() + 0.5;
        puppet.write(json!({"id": near, "result": said("not this")}));
        puppet.write(json!({"id": respell(&request["id"]), "result": said("matched")}));
        assert_eq!(text(&call.reply()), "matched");
        puppet.gateway.stop();
        assert_eq!(
            puppet.gateway.process.log_lines(r#""p": it sends ids or tokens back"#).len(),
            1
        );
    }
}

#[test]
fn a_respelt_token_alone_is_warned_of() {
    let puppet = Puppet::ready(&[], json!({"tools": {}}));
    let client = puppet.route().legacy();
    let _call = client.start("tools/call", json!({"name": "t", "_meta": {"progressToken": 1}}));
    let token = puppet.expect("tools/call")["params"]["_meta"]["progressToken"].to_string();
    let params = json!({"progressToken": token, "progress": 1});
    puppet.write(json!({"method": "notifications/progress", "params": params}));
    puppet.gateway.wait_log("it sends ids or tokens back");
}

#[test]
fn an_error_with_no_id_ends_the_only_call() {
    let puppet = settled(&[]);
    let client = puppet.route().legacy();
    for error in [null_error(-32601), json!({"error": null_error(-32601)["error"]})] {
        let request = client.tool_message("t", json!({}));
        let call = client.send(request.clone());
        puppet.expect("tools/call");
        puppet.write(error);
        let reply = call.reply();
        assert_eq!((&reply["id"], &reply["error"]["message"]), (&request["id"], &json!("lost")));
    }
    puppet.gateway.stop();
    assert_eq!(
        puppet.gateway.process.log_lines(r#""p": it sent error -32601 with no id"#).len(),
        1
    );
}

#[test]
fn an_error_with_no_id_ends_no_call_while_another_could_own_it() {
    for other in ["call", "cancelled call", "notification"] {
        let puppet = settled(&["--token-file", "tokens"]);
        let [ann, bob] = [ANN, BOB].map(|token| puppet.route().bearer(token).legacy());
        let mut anns = ann.start_tool("t", json!({}));
        let request = puppet.expect("tools/call");
        if other == "cancelled call" {
            anns.cancel();
            puppet.expect("notifications/cancelled");
        } else if other == "notification" {
            puppet.reply(&request, said("done"));
            anns.reply();
            ann.notify("notifications/custom", json!({"secret": "ann's"}));
            puppet.expect("notifications/custom");
        }
        let call = bob.start_tool("t", json!({}));
        let request = puppet.expect("tools/call");
        puppet.write(null_error(-32700));
        puppet.write(null_error(-32700));
        puppet.reply(&request, said("bob's"));
        assert_eq!(text(&call.reply()), "bob's", "{other}");
    }
}

#[test]
fn an_error_for_our_notification_does_not_cost_the_first_call() {
    for code in [-32601, -32603] {
        let puppet = Puppet::ready(&[], json!({"tools": {}}));
        let client = puppet.route().legacy();
        let call = client.start_tool("t", json!({}));
        let request = puppet.expect("tools/call");
        puppet.write(null_error(code));
        puppet.sync();
        puppet.reply(&request, said("whole"));
        assert_eq!(text(&call.reply()), "whole");
    }
}

#[test]
fn a_slow_first_call_survives_a_child_that_answers_every_notification() {
    let puppet = Puppet::ready(&[], json!({"tools": {}}));
    let client = puppet.route().legacy();
    let call = client.start_tool("t", json!({}));
    let request = puppet.expect("tools/call");
    puppet.write(null_error(-32603));
    let ping = puppet.expect("ping");
    let _next = client.start_tool("t", json!({}));
    puppet.expect("tools/call");
    let notices = puppet.input().into_iter().filter(|message| message.get("id").is_none());
    notices.skip(1).for_each(|_| puppet.write(null_error(-32603)));
    puppet.reply(&ping, json!({}));
    puppet.reply(&request, said("whole"));
    assert_eq!(text(&call.reply()), "whole");
}

#[test]
fn the_first_call_gets_its_error_if_our_notification_has_had_its_own() {
    let puppet = Puppet::ready(&[], json!({"tools": {}}));
    puppet.write(null_error(-32601));
    puppet.sync();
    let client = puppet.route().legacy();
    let call = client.start_tool("t", json!({}));
    puppet.expect("tools/call");
    puppet.write(null_error(-32601));
    assert_eq!(call.reply()["error"]["message"], "lost");
}

#[test]
fn the_first_call_gets_its_error_once_the_child_has_gone_on_to_a_ping() {
    for pong_has_id in [true, false] {
        let puppet = Puppet::ready(&[], json!({"tools": {}}));
        let client = puppet.route().legacy();
        let call = client.start_tool("t", json!({}));
        puppet.expect("tools/call");
        puppet.write(null_error(-32700));
        let ping = puppet.expect("ping");
        match pong_has_id {
            true => puppet.reply(&ping, json!({})),
            false => puppet.write(null_error(-32601)),
        }
        assert_eq!(call.reply()["error"]["code"], -32700);
    }
}
