//! Calls that wait for a list, and changes to lists.

use super::*;

/// A server whose every page of tools names another, after a pause.
const ENDLESS: &str = r#"
while read -r line; do
  id=${line#*\"id\":}; id=${id%%,*}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"e","version":"1"}}' ;;
    *tools/list*) sleep 0.05; result='{"tools":[],"nextCursor":"'$id'"}' ;;
    *) continue ;;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done
"#;

#[test]
fn a_call_that_waits_for_an_endless_list_times_out_and_the_fetch_ends() {
    let sandbox = with_tokens();
    let script = sandbox.write("endless.sh", ENDLESS);
    let server =
        json!({"command": "sh", "args": [script], "timeout": "2s", "child-revision": LEGACY});
    let gateway = serve_merged(sandbox, &[], json!({"a": server}));
    let reply = gateway.bearer(ANN).legacy().call("a__x", json!({}));
    assert_refused(&reply, "timeout", "tools/list");
    assert_contains(gateway.wait_log("tools/list failed"), "(timeout)");
}

#[test]
fn whoever_holds_most_calls_that_wait_for_a_list_gives_way() {
    let gateway = serve_one(&["--threads", "1"], &[], json!({}));
    let own = gateway.bearer(ANN).at("/servers/a").legacy();
    let _deaf = own.start_tool("deaf", json!({"gate": "g"}));
    gateway.sandbox.wait_held("g");
    // Over SSE a message is acknowledged as soon as it has been taken in.
    let bob = gateway.bearer(BOB).client(Via::Sse, BATCHING, json!({}));
    let call = || bob.tool_message("a__none", json!({}));
    (0..4).for_each(|_| bob.deliver(&std::iter::repeat_with(call).take(1023).collect()));
    let last: Vec<_> = (0..4).map(|_| bob.send(call())).collect();
    assert_refused(&bob.send(call()).reply(), "overloaded", "4096 calls");

    let ann = gateway.bearer(ANN).legacy();
    let served = ann.start_tool("a__echo", json!({"text": "served"}));
    assert_refused(&last.into_iter().next_back().unwrap().reply(), "overloaded", "4096 calls");
    gateway.sandbox.open("g");
    assert_eq!(text(&served.reply()), "served");
}

#[test]
fn a_batch_of_merged_lists_gets_those_that_fit() {
    let gateway = serve_one(&["--max-message", "64KiB"], &[], json!({}));
    let client = gateway.bearer(ANN).client(Via::Http, BATCHING, json!({}));
    let list = client.result("tools/list", json!({}));
    let batch: Value = (0..100).map(|_| client.message("tools/list", json!({}))).collect();
    let replies = replies(client.post(&batch).send());
    let fitting = replies.iter().take_while(|reply| reply["result"] == list).count();
    assert!((1..100).contains(&fitting));
    for (reply, request) in replies.iter().zip(batch.as_array().unwrap()).skip(fitting) {
        assert_refused(reply, "too_large", "max-message");
        assert_eq!(reply["id"], request["id"]);
    }
}

#[test]
fn a_burst_of_list_changes_is_coalesced_and_the_last_is_not_lost() {
    let gateway = serve_one(&[], &[], json!({}));
    let client = gateway.bearer(ANN).legacy();
    client.listen(&["test://scripted/readme"]);
    let change = json!({"jsonrpc": "2.0", "method": TOOLS_CHANGED}).to_string() + "\n";
    let burst = json!([
        ["raw", {"text": change.repeat(500)}],
        ["change", {"add": "new"}],
        ["update", {"uri": "test://scripted/readme"}],
    ]);
    client.call("a__script", steps(burst));
    let methods = std::iter::repeat_with(|| client.notification()["method"].clone());
    let heard = methods.take_while(|method| method != UPDATED).count();
    assert!((1..250).contains(&heard), "{heard}");
    if heard == 1 {
        assert_eq!(client.notification()["method"], TOOLS_CHANGED);
    }
    assert!(client.tool_names().contains(&"a__new".into()));
}
