//! Newer content, lowered to what an older client or child can read.

use crate::*;

#[test]
fn audio_and_links_reach_an_old_client_in_a_form_that_it_has() {
    each_era(&[], |gateway| {
        let client = gateway.sse();
        let tool = client.call("rich", json!({}))["result"]["content"].clone();
        let prompt = client.result("prompts/get", json!({"name": "rich"}));
        let messages = prompt["messages"].as_array().unwrap();
        assert_eq!(
            messages.iter().map(|message| message["content"].clone()).collect::<Value>(),
            tool
        );
        let kinds: Vec<_> = tool.as_array().unwrap().iter().map(|block| &block["type"]).collect();
        assert_eq!(kinds, ["text", "image", "resource", "text"]);
        assert_eq!(
            [&tool[2]["resource"]["blob"], &tool[2]["resource"]["mimeType"]],
            ["d2F2", "audio/wav"]
        );
        assert_contains(&tool[3]["text"], "test://linked");
    });
}

#[test]
fn clients_of_one_child_each_get_their_own_revisions_content() {
    let gateway = with_child(LEGACY, &[]);
    let [old, new] = ["2025-03-26", "2025-06-18"].map(|r| gateway.client(Via::Http, r, json!({})));
    for (client, last) in [(&old, "text"), (&new, "resource_link"), (&old, "text")] {
        let result = client.call("rich", json!({}))["result"].clone();
        assert_eq!([&result["content"][2]["type"], &result["content"][3]["type"]], ["audio", last]);
    }
}

#[test]
fn structured_content_that_is_no_object_is_wrapped_and_its_schema_cut() {
    let gateway = with_child(MODERN, &[]);
    let schema = |client: &Client| {
        let tools = client.result("tools/list", json!({}))["tools"].clone();
        tools.as_array().unwrap().iter().find(|tool| tool["name"] == "primes").unwrap()["outputSchema"].clone()
    };
    let structured =
        |client: &Client| client.call("primes", json!({}))["result"]["structuredContent"].clone();
    assert_eq!(structured(&gateway.modern()), json!([2, 3, 5]));
    assert_eq!(schema(&gateway.modern())["type"], "array");
    assert_eq!(structured(&gateway.legacy()), json!({"result": [2, 3, 5]}));
    assert_eq!(schema(&gateway.legacy()), Value::Null);
    assert_eq!(gateway.sse().text("primes", json!({})), "[2,3,5]");
}

#[test]
fn audio_is_lowered_in_a_question_to_an_old_client() {
    let audio = json!({"type": "audio", "data": "d2F2", "mimeType": "audio/wav"});
    let params = json!({"messages": [{"role": "user", "content": audio}], "maxTokens": 1});
    each_era(&[], |gateway| {
        let (asked, _) = gateway
            .sse()
            .converse("tools/call", ask(json!({"kind": "sampling", "params": params})));
        assert_eq!(asked[0]["params"]["messages"][0]["content"]["type"], "text");
    });
}

#[test]
fn a_list_of_blocks_is_lowered_in_an_answer_to_an_old_child() {
    let gateway = with_child("2025-06-18", &[]);
    let client = gateway.legacy();
    let mut call = client.start_tool("ask", json!({"kind": "sampling"}));
    let block = json!({"type": "text", "text": "Paris"});
    client.answer(
        &call.next().unwrap(),
        json!({"role": "assistant", "model": "m", "content": [block]}),
    );
    assert_eq!(parsed(&call.reply())[0]["content"], block);
}
