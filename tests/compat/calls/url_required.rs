//! A legacy child's error -32042, which names pages that the user must visit first.

use crate::support::*;

fn required() -> Value {
    let page = json!({"mode": "url", "url": "https://example.com", "message": "Log in", "elicitationId": "e"});
    json!({"name": "fail", "arguments": {"code": -32042, "data": {"elicitations": [page]}}})
}

#[test]
fn a_modern_client_is_asked_to_visit_the_page_and_its_retry_is_a_new_call() {
    let gateway = Gateway::start(&[], &[]);
    let client = gateway.modern();
    let reply = client.request("tools/call", required());
    let params = json!({"mode": "url", "url": "https://example.com", "message": "Log in"});
    let requests = json!({"standpipe-url-0": {"method": "elicitation/create", "params": params}});
    assert_eq!(reply["result"], json!({"resultType": "input_required", "inputRequests": requests}));

    let mut retry = retry_params(json!({"name": "echo", "arguments": {"text": "in"}}), &reply);
    assert_eq!(text(&client.request("tools/call", retry.clone())), "in");
    retry["inputResponses"]["standpipe-url-0"]["action"] = json!("decline");
    assert_contains(&client.request("tools/call", retry)["error"]["message"], "did not accept");
    assert_eq!(gateway.sandbox.received("tools/call").len(), 2);
}

#[test]
fn other_clients_get_an_error_that_they_can_act_on() {
    let gateway = Gateway::start(&[], &[]);
    let error = &gateway.legacy().request("tools/call", required())["error"];
    assert_eq!(
        (&error["code"], &error["data"]),
        (&json!(-32042), &required()["arguments"]["data"])
    );

    let formal = gateway.client(Via::Http, MODERN, json!({"elicitation": {}}));
    let error = &formal.request("tools/call", required())["error"];
    assert_eq!(error["code"], -32021);
    assert_eq!(error["data"]["requiredCapabilities"], json!({"elicitation": {"url": {}}}));
}
