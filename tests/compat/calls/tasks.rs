//! A tool that runs only as a legacy task, for clients that are given no tasks.

use super::puppet::{Puppet, said};
use crate::support::*;

fn with_tasks() -> Value {
    json!({"tools": {}, "tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}}})
}

fn tools() -> Value {
    let tool = |name, support| json!({"name": name, "inputSchema": {"type": "object"}, "execution": {"taskSupport": support}});
    json!({"tools": [tool("slow", "required"), tool("quick", "optional")]})
}

fn begun() -> Value {
    json!({"task": {"taskId": "t1", "status": "working"}})
}

#[test]
fn a_shared_childs_list_requires_no_task() {
    let puppet = Puppet::ready(&[], with_tasks());
    let client = puppet.route().legacy();
    let list = client.start("tools/list", json!({}));
    puppet.reply(&puppet.expect("tools/list"), tools());
    let mut expected = tools();
    expected["tools"][0].as_object_mut().unwrap().shift_remove("execution");
    assert_eq!(list.reply()["result"], expected);
}

#[test]
fn standpipe_runs_the_task_and_gives_its_result() {
    let routes = [("/servers/p", "slow", "quick"), ("", "p__slow", "p__quick")];
    let cases = routes.into_iter().flat_map(|route| [(route, LEGACY), (route, MODERN)]);
    in_parallel(cases, |((route, slow, quick), revision)| {
        let puppet = Puppet::ready(&[], with_tasks());
        let client = puppet.gateway.at(route).client(Via::Http, revision, json!({}));
        let mut call =
            client.start("tools/call", json!({"name": slow, "_meta": {"progressToken": "mine"}}));
        puppet.reply(&puppet.expect("tools/list"), tools());
        let request = puppet.expect("tools/call");
        assert_eq!(request["params"]["task"], json!({"ttl": 3_900_000}));
        puppet.reply(&request, begun());
        let fetch = puppet.expect("tasks/result");
        assert_eq!(fetch["params"], json!({"taskId": "t1"}));

        puppet.write(json!({"method": "notifications/tasks/status", "params": begun()["task"]}));
        let params =
            json!({"progressToken": request["params"]["_meta"]["progressToken"], "progress": 1});
        puppet.write(json!({"method": "notifications/progress", "params": params}));
        assert_eq!(call.next().unwrap()["params"]["progressToken"], "mine");
        puppet.reply(&fetch, said("found"));
        assert_eq!(text(&call.reply()), "found");

        let _call = client.start_tool(quick, json!({}));
        assert_eq!(puppet.expect("tools/call")["params"].get("task"), None);
    });
}

#[test]
fn a_cancelled_calls_task_is_cancelled_and_its_question_reaches_no_other_caller() {
    for is_begun in [true, false] {
        let puppet = Puppet::ready(&["--token-file", "tokens"], with_tasks());
        let [ann, bob] = [ANN, BOB].map(|token| puppet.route().bearer(token).legacy());
        let mut call = ann.start_tool("slow", json!({}));
        puppet.reply(&puppet.expect("tools/list"), tools());
        let request = puppet.expect("tools/call");
        let fetch = is_begun.then(|| {
            puppet.reply(&request, begun());
            puppet.expect("tasks/result")
        });
        call.cancel();
        puppet.expect("notifications/cancelled");
        match fetch {
            Some(fetch) => puppet.write(json!({"id": fetch["id"], "error": {"code": -32603}})),
            None => puppet.reply(&request, begun()),
        }
        let cancel = puppet.expect("tasks/cancel");
        assert_eq!(cancel["params"], json!({"taskId": "t1"}));
        puppet.reply(&cancel, json!({"taskId": "t1", "status": "cancelled"}));

        let _call = bob.start_tool("quick", json!({}));
        puppet.expect("tools/call");
        puppet.write(json!({"id": "q", "method": "elicitation/create", "params": {}}));
        assert_eq!(reason(&puppet.expect("")), "unknown_owner");
    }
}
