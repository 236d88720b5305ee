//! Results and tasks stay with the caller that they were made for.

use super::*;

#[track_caller]
fn assert_scope(endpoint: &Endpoint, scope: &str) {
    let client = endpoint.modern();
    let read = ("resources/read", json!({"uri": "test://scripted/readme"}));
    for (method, params) in [read, ("tools/list", json!({})), ("prompts/list", json!({}))] {
        assert_eq!(client.result(method, params)["cacheScope"], scope, "{method}");
    }
    assert_eq!(client.result("server/discover", json!({}))["cacheScope"], "private");
}

#[test]
fn a_result_is_public_only_if_anybody_could_have_had_it() {
    let child = ["--revision", MODERN];
    assert_scope(&Gateway::start(&[], &child), "public");
    assert_scope(&guarded(&[], &child).bearer(ANN), "private");
    let by_header = Gateway::start(&["--env-from-header", "X-Key=KEY"], &child);
    assert_scope(&by_header.header("X-Key", "k"), "private");
}

#[test]
fn a_task_of_a_replaced_server_is_not_asked_of_its_successor() {
    let child = ["--revision", MODERN, "--tasks"];
    let gateway = serve_one(&[], &child, json!({}));
    let client = gateway.bearer(ANN).modern();
    let task = json!({"taskId": client.call("a__task", json!({}))["result"]["taskId"]});
    reload_one(&gateway, &child, json!({"timeout": "1m"}));
    client.result("tasks/get", task.clone());

    reload_one(&gateway, &child, json!({"env": {"VERSION": "2"}}));
    for method in ["tasks/get", "tasks/cancel"] {
        assert_refused(&client.request(method, task.clone()), "invalid_params", "replaced");
    }
    assert_eq!(gateway.sandbox.frames("\"tasks/").len(), 1);
}
