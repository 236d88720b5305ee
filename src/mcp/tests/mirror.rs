use serde_json::{Value, json};

use crate::mcp::Method;
use crate::mcp::mirror::{self, Params};
use crate::wire::{OwnedMessage, Raw};

/// The complaint about a request, if there is one. `headers` are version, method and name.
fn complaint(method: Method, mut params: Value, headers: [Option<&str>; 3]) -> Option<String> {
    params["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": method.as_str(), "params": params});
    let owned = OwnedMessage::scan(body.to_string().replace('/', r"\/").into_bytes()).unwrap();
    let [version, mcp_method, name] = headers.map(|header| header.map(str::as_bytes));
    let fault = mirror::check(owned.message(), method, version, mcp_method, name).err()?;
    assert_eq!((fault.status, fault.code), (400, -32020));
    Some(fault.message)
}

#[test]
fn values_are_encoded_as_in_the_specifications_table() {
    for (text, header) in [
        ("us-west1", "us-west1"),
        ("", ""),
        ("=?base64?SGVsbG8=", "=?base64?SGVsbG8="),
        ("Hello, 世界", "=?base64?SGVsbG8sIOS4lueVjA==?="),
        (" padded ", "=?base64?IHBhZGRlZCA=?="),
        ("line1\nline2", "=?base64?bGluZTEKbGluZTI=?="),
        ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
    ] {
        assert_eq!(mirror::encode(text), header);
        assert_eq!(mirror::decode(header.as_bytes()).as_deref(), Some(text.as_bytes()));
    }
    for invalid in ["=?base64?SGVsbG8?=", "=?base64?SGVs!!!bG8=?=", "é", "a\u{1}"] {
        assert_eq!(mirror::decode(invalid.as_bytes()), None, "{invalid}");
    }
}

#[test]
fn each_standard_header_must_be_there_and_repeat_the_body() {
    let right = [Some("2026-07-28"), Some("tools/call"), Some("echo")];
    let check = |headers| complaint(Method::ToolsCall, json!({"name": "echo"}), headers);
    assert_eq!(check(right), None);
    for (at, name, wrong) in [
        (0, "MCP-Protocol-Version", "2025-11-25"),
        (1, "Mcp-Method", "TOOLS/CALL"),
        (2, "Mcp-Name", "Echo"),
    ] {
        for (value, problem) in [(None, "is missing"), (Some(wrong), "does not match the body")] {
            let mut headers = right;
            headers[at] = value;
            assert_eq!(check(headers), Some(format!("the {name} header {problem}")));
        }
    }
}

#[test]
fn the_name_is_whichever_field_the_method_is_about() {
    let passes = |method: Method, params, name| {
        complaint(method, params, [Some("2026-07-28"), Some(method.as_str()), name]).is_none()
    };
    assert!(passes(
        Method::ResourcesRead,
        json!({"uri": "a:é", "name": "x"}),
        Some("=?base64?YTrDqQ==?=")
    ));
    assert!(!passes(Method::ResourcesRead, json!({"uri": "a:é"}), Some("a:é")));
    assert!(!passes(Method::ResourcesRead, json!({"uri": "a:b", "name": "x"}), Some("x")));
    assert!(!passes(Method::PromptsGet, json!({}), Some("x")));
    assert!(!passes(Method::TasksGet, json!({"taskId": "1"}), Some("2")));
    assert!(passes(Method::TasksGet, json!({"taskId": "1"}), None));
    assert!(passes(Method::ToolsList, json!({}), None));
}

fn params() -> Params {
    let tool = json!({"inputSchema": {"properties": {
        "region": {"type": "string", "x-mcp-header": "Region"},
        "again": {"type": "string", "x-mcp-header": "REGION"},
        "broken": {"type": "string", "x-mcp-header": "a\r\nb"},
        "list": {"items": {"x-mcp-header": "Item"}},
        "options": {"properties": {
            "count": {"type": "integer", "x-mcp-header": "Count"},
            "dry": {"type": "boolean", "x-mcp-header": "Dry"},
        }},
    }}});
    Params::of(Raw(tool.to_string().as_bytes()))
}

#[test]
fn a_client_sends_a_header_for_each_valid_annotation_with_a_value() {
    let arguments = br#"{"region":"a\n","again":"x","broken":"x","list":["x"],"options":{"count":4.0,"dry":false}}"#;
    let expected = [
        ("Mcp-Param-Region", "=?base64?YQo=?="),
        ("Mcp-Param-Count", "4"),
        ("Mcp-Param-Dry", "false"),
    ];
    let got = params().headers(Some(Raw(arguments)));
    assert_eq!(got, expected.map(|(name, value)| (name.into(), value.into())));
    assert_eq!(params().headers(Some(Raw(br#"{"region":null}"#))), []);
    assert!(Params::of(Raw(br#"{"inputSchema":{"properties":{"a":true}}}"#)).is_empty());
}

#[test]
fn param_headers_must_repeat_the_arguments() {
    let cases: &[(_, &[(&str, &str)], _)] = &[
        (r#"{"region":"eu"}"#, &[("region", "eu"), ("other", "x")], true),
        (r#"{"region":"eu"}"#, &[("region", "=?base64?ZXU=?=")], true),
        (r#"{"region":null}"#, &[], true),
        (r#"{"options":{"count":42.0,"dry":true}}"#, &[("count", "42"), ("dry", "true")], true),
        (r#"{"region":"eu"}"#, &[], false),
        (r#"{"region":"eu"}"#, &[("region", "EU")], false),
        (r#"{"region":"eu"}"#, &[("region", "eu"), ("region", "us")], false),
        (r#"{"region":"eu"}"#, &[("region", "=?base64?ZXU?=")], false),
        (r#"{"region":"42.0"}"#, &[("region", "42")], false),
        (r#"{"region":["eu"]}"#, &[("region", "eu")], false),
        ("{}", &[("region", "eu")], false),
        (r#"{"options":{"dry":true}}"#, &[("dry", "True")], false),
        (r#"{"options":{"count":9007199254740993}}"#, &[("count", "9007199254740992")], false),
    ];
    for &(arguments, sent, passes) in cases {
        let headers: Vec<_> = sent
            .iter()
            .map(|(name, value)| (format!("mcp-param-{name}"), value.as_bytes().to_vec()))
            .collect();
        let outcome = params().check(Some(Raw(arguments.as_bytes())), &headers);
        assert_eq!(outcome.is_ok(), passes, "{arguments} {sent:?}: {outcome:?}");
    }
}
