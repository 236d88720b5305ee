use serde_json::{Value, json};

use super::parsed;
use crate::mcp::Method::{self, *};
use crate::mcp::Revision::{self, *};
use crate::mcp::lower;
use crate::wire::Raw;

fn result(method: Method, result: &Value, child: Revision, client: Revision) -> Option<Value> {
    lower::result(method, Raw(format!("{result:#}").as_bytes()), child, client).map(parsed)
}

fn question(method: Method, params: &Value, client: Revision) -> Option<Value> {
    lower::question(method, Raw(params.to_string().as_bytes()), client, 7).map(parsed)
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn audio() -> Value {
    json!({"type": "audio", "data": "AAAA", "mimeType": "audio/wav"})
}

#[test]
fn every_client_gets_only_the_blocks_that_its_revision_has() {
    let link = json!({"type": "resource_link", "uri": "file:///a", "name": "a", "annotations": {"priority": 1}});
    let link_as_text = json!({"type": "text", "text": "Resource link\nuri: file:///a\nname: a", "annotations": {"priority": 1}});
    let audio_as_resource = json!({"type": "resource", "resource": {"uri": "standpipe:audio", "mimeType": "audio/wav", "blob": "AAAA"}});
    let call = |blocks: &[Value]| json!({"content": blocks, "isError": false});
    let prompt = |blocks: &[Value]| json!({"messages": blocks.iter().map(|block| json!({"role": "user", "content": block})).collect::<Vec<_>>()});
    let sent = [text("hi"), audio(), link];
    for &client in Revision::ALL {
        let expected = match client {
            V2024_11_05 => Some([text("hi"), audio_as_resource.clone(), link_as_text.clone()]),
            V2025_03_26 => Some([text("hi"), audio(), link_as_text.clone()]),
            V2025_06_18 | V2025_11_25 | V2026_07_28 => None,
        };
        for child in [V2025_06_18, V2025_11_25, V2026_07_28] {
            let expected = expected.as_ref();
            let got = result(ToolsCall, &call(&sent), child, client);
            assert_eq!(got, expected.map(|blocks| call(blocks)));
            let got = result(PromptsGet, &prompt(&sent), child, client);
            assert_eq!(got, expected.map(|blocks| prompt(blocks)));
        }
    }
}

#[test]
fn a_reply_from_a_child_no_newer_than_its_client_is_never_looked_into() {
    for &method in Method::ALL {
        for &child in Revision::ALL {
            for &client in Revision::ALL.iter().filter(|client| **client >= child) {
                assert!(!lower::needed(method, child, client), "{method} from {child} to {client}");
            }
        }
        assert!(!lower::needed(method, V2025_11_25, V2025_06_18));
    }
}

#[test]
fn modern_fields_are_cut_and_every_other_byte_is_kept() {
    let lowered = |result: &str| {
        String::from_utf8(
            lower::result(Other, Raw(result.as_bytes()), V2026_07_28, V2025_11_25).unwrap(),
        )
        .unwrap()
    };
    assert_eq!(
        lowered(
            r#"{"resultType":"complete","z":1e999,"ttlMs":5,"a":"\ud800","cacheScope":"public"}"#
        ),
        r#"{"z":1e999,"a":"\ud800"}"#
    );
    assert_eq!(lowered(r#"{"_meta":{"io.modelcontextprotocol/serverInfo":{}}}"#), "{}");
    let got = lowered(r#"{"_meta":{"io.modelcontextprotocol/serverInfo":{},"k":1}}"#);
    assert_eq!(got, r#"{"_meta":{"k":1}}"#);
}

#[test]
fn structured_content_becomes_text_where_an_old_client_would_see_nothing() {
    let lowered = |result: &str| {
        lower::result(ToolsCall, Raw(result.as_bytes()), V2025_06_18, V2025_03_26).map(parsed)
    };
    let expected = json!({"content": [text(r#"{"n":1}"#)], "structuredContent": {"n": 1}});
    assert_eq!(lowered(r#"{"content":[],"structuredContent":{"n":1}}"#).as_ref(), Some(&expected));
    assert_eq!(lowered(r#"{"structuredContent":{"n":1}}"#), Some(expected));
    let got = lowered(r#"{"content":[{"type":"text","text":"one"}],"structuredContent":{"n":1}}"#);
    assert_eq!(got, None);
}

#[test]
fn structured_content_is_an_object_for_a_legacy_client() {
    assert_eq!(
        result(
            ToolsCall,
            &json!({"content": [], "structuredContent": [1]}),
            V2026_07_28,
            V2025_11_25
        ),
        Some(json!({"content": [], "structuredContent": {"result": [1]}}))
    );
}

#[test]
fn schemas_that_a_legacy_client_would_refuse_are_rewritten_or_cut() {
    let object = |properties| json!({"type": "object", "properties": properties});
    let plain =
        json!({"name": "b", "inputSchema": object(json!({})), "outputSchema": object(json!({}))});
    let sent = json!({"tools": [
        {"name": "a", "inputSchema": object(json!({"any": true, "none": false})), "outputSchema": {"type": "array"}},
        plain,
    ]});
    assert_eq!(
        result(ToolsList, &sent, V2026_07_28, V2025_11_25),
        Some(
            json!({"tools": [{"name": "a", "inputSchema": object(json!({"any": {}, "none": {"not": {}}}))}, plain]})
        )
    );
}

#[test]
fn malformed_results_pass_unchanged() {
    for odd in [
        json!(null),
        json!([1]),
        json!({"content": 3, "messages": [4], "tools": [{"inputSchema": 5}]}),
    ] {
        for method in [ToolsCall, ToolsList, PromptsGet] {
            assert_eq!(result(method, &odd, V2026_07_28, V2024_11_05), None, "{method} {odd}");
        }
    }
}

#[test]
fn a_url_elicitation_has_an_id_only_for_a_legacy_client() {
    let modern = json!({"mode": "url", "message": "m", "url": "https://example.com"});
    let legacy = json!({"mode": "url", "message": "m", "url": "https://example.com", "elicitationId": "standpipe-7"});
    assert_eq!(question(Elicitation, &modern, V2025_11_25).as_ref(), Some(&legacy));
    assert_eq!(question(Elicitation, &legacy, V2026_07_28).as_ref(), Some(&modern));
    assert_eq!(question(Elicitation, &legacy, V2025_11_25), None);
    assert_eq!(question(Elicitation, &modern, V2026_07_28), None);
}

#[test]
fn a_form_is_put_in_the_terms_of_2025_06_18() {
    let form = json!({"mode": "form", "message": "m", "requestedSchema": {"type": "object", "properties": {
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
        "name": {"type": "string"},
    }}});
    assert_eq!(question(Elicitation, &form, V2025_11_25), None);
    assert_eq!(
        question(Elicitation, &form, V2025_06_18),
        Some(json!({"message": "m", "requestedSchema": {"type": "object", "properties": {
            "size": {"type": "string", "enum": ["s", "l"], "enumNames": ["Small", "Large"]},
            "name": {"type": "string"},
        }}}))
    );
}

#[test]
fn a_sampling_message_of_several_blocks_is_split_for_an_old_client() {
    let from_user = |content| json!({"role": "user", "content": content});
    let sent = json!({"maxTokens": 9, "messages": [from_user(json!([text("a"), audio()])), from_user(text("b"))]});
    let split = |middle| {
        Some(json!({"maxTokens": 9, "messages": ([text("a"), middle, text("b")].map(from_user))}))
    };
    assert_eq!(question(Sampling, &sent, V2025_11_25), None);
    assert_eq!(question(Sampling, &sent, V2025_06_18), split(audio()));
    assert_eq!(question(Sampling, &sent, V2024_11_05), split(text("[audio omitted]")));
}

#[test]
fn a_sampled_answer_is_one_block_for_an_old_child() {
    let answer = |content: Value, child| {
        let result = json!({"role": "assistant", "model": "m", "content": content}).to_string();
        lower::answer(Sampling, Raw(result.as_bytes()), child)
            .map(|result| parsed(result)["content"].take())
    };
    assert_eq!(answer(json!([text("a"), text("b")]), V2025_11_25), None);
    assert_eq!(answer(text("a"), V2024_11_05), None);
    assert_eq!(answer(json!([audio()]), V2025_06_18), Some(audio()));
    let got = answer(json!([text("a"), audio(), text("b")]), V2025_06_18);
    assert_eq!(got, Some(text("a\n[audio omitted]\nb")));
    assert_eq!(answer(audio(), V2024_11_05), Some(text("[audio omitted]")));
}

#[test]
fn error_codes_change_only_between_eras() {
    let (legacy, modern) = (V2025_11_25, V2026_07_28);
    for (method, error, child, client, expected) in [
        (ResourcesRead, r#"{"code":-32002}"#, legacy, modern, Some(-32602)),
        (ResourcesRead, r#"{"code":-32602}"#, modern, legacy, Some(-32002)),
        (ResourcesRead, r#"{"code":-32002}"#, legacy, V2024_11_05, None),
        (ResourcesRead, r#"{"code":-32602}"#, modern, modern, None),
        (ToolsCall, r#"{"code":-32602}"#, modern, legacy, None),
        (ToolsCall, r#"{"code":-32042}"#, legacy, modern, Some(-32603)),
        (ToolsCall, r#"{"code":-32022}"#, legacy, modern, Some(-32603)),
        (ToolsCall, r#"{"code":-32021,"data":{"requiredCapabilities":{}}}"#, legacy, modern, None),
        (ToolsCall, r#"{"code":-32001}"#, legacy, modern, None),
        (ToolsCall, r#"{"code":"x"}"#, legacy, modern, None),
    ] {
        assert_eq!(
            lower::error_code(method, Raw(error.as_bytes()), child, client),
            expected,
            "{method} {error}"
        );
    }
}
