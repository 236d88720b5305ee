//! An item that a client would refuse is repaired or dropped, and costs no other its place.

use super::*;

/// Members of an item, and what they must become. `null` drops the item.
type Case = (&'static str, &'static str);

/// Lists an item for each case, made of `key`, the members `base` and the case's own.
fn check(method: &str, list: &str, key: &str, base: &str, cases: &[Case]) -> Gateway {
    let item = |name: String, members: &str| {
        let parts = [&*format!(r#""{key}":"{name}""#), base, members].map(String::from);
        format!(
            "{{{}}}",
            parts.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join(",")
        )
    };
    let given = cases.iter().enumerate().map(|(n, case)| item(format!("n{n}"), case.0));
    let mut canned = Canned::new();
    canned.server("s")["prefix"] = json!("");
    canned.result(
        "s",
        method,
        format!(r#"{{"{list}":[{}]}}"#, given.collect::<Vec<_>>().join(",")),
    );
    let gateway = canned.serve();
    for client in [gateway.legacy(), gateway.modern()] {
        let listed = client.result(method, json!({}));
        for (n, (given, wanted)) in cases.iter().enumerate() {
            let name = format!("n{n}");
            let found = listed[list].as_array().unwrap().iter().find(|it| it[key] == name);
            let wanted = (*wanted != "null").then(|| item(name, wanted).parse::<Value>().unwrap());
            assert_eq!(found, wanted.as_ref(), "{given}");
        }
    }
    gateway
}

const ANY: &str = r#""inputSchema":{"type":"object"}"#;

#[test]
fn a_tools_input_schema_is_repaired() {
    let cases = [
        ("", ANY),
        (r#""inputSchema":{}"#, ANY),
        (r#""inputSchema":null"#, ANY),
        (r#""inputSchema":[]"#, ANY),
        (r#""inputSchema":{"type":["object","null"],"required":null,"$schema":7}"#, ANY),
        (r#""inputSchema":"{\"title\":\"t\"}""#, r#""inputSchema":{"type":"object","title":"t"}"#),
        (
            r#""inputSchema":{"type":"object","properties":[],"required":"a"}"#,
            r#""inputSchema":{"type":"object","properties":{},"required":["a"]}"#,
        ),
        (
            r#""inputSchema":{"properties":{"a":"string","b":null},"required":["a",1]}"#,
            r#""inputSchema":{"type":"object","properties":{"a":{"type":"string"},"b":{}},"required":["a"]}"#,
        ),
    ];
    let gateway = check("tools/list", "tools", "name", "", &cases);
    assert_eq!(gateway.legacy().text("n1", json!({})), "s:n1");
    assert_eq!(warnings(&gateway, "list: inputSchema is not valid").len(), 1);
    assert_contains(&warnings(&gateway, r#""n1""#)[0], "inputSchema.type is missing");
}

#[test]
fn a_tools_optional_members_are_repaired_or_cut() {
    let deep = format!(r#""x":{}{}"#, "[".repeat(200), "]".repeat(200)).leak();
    let cases = [
        (r#""description":null,"title":7,"_meta":[],"annotations":"x","icons":null"#, ""),
        (
            r#""description":"cut \ud83d, \ud83d\ude00 \\ud83d""#,
            r#""description":"cut �, 😀 \\ud83d""#,
        ),
        (
            r#""annotations":{"readOnlyHint":"true","openWorldHint":null,"x":null}"#,
            r#""annotations":{"readOnlyHint":true,"x":null}"#,
        ),
        (
            r#""icons":[{"src":"a:b","sizes":"48x48","theme":"blue"},{}]"#,
            r#""icons":[{"src":"a:b","sizes":["48x48"]}]"#,
        ),
        (r#""execution":{"taskSupport":true}"#, r#""execution":{}"#),
        (deep, "null"),
    ];
    check("tools/list", "tools", "name", ANY, &cases);
}

#[test]
fn an_output_schema_that_a_client_cannot_compile_is_cut() {
    let output = |property: &str| -> &str {
        let defs = r##""$defs":{"a/b":{"$anchor":"here"},"c":{"items":{"$ref":"#/$defs/c"}}}"##;
        format!(r#""outputSchema":{{"type":"object",{defs},"properties":{{"p":{property}}}}}"#)
            .leak()
    };
    let bad = [
        "null",
        r#"{"type":"str"}"#,
        r#"{"enum":[]}"#,
        r#"{"required":true}"#,
        r#"{"anyOf":[{"items":{"exclusiveMinimum":true}}]}"#,
        r#"{"nullable":true}"#,
        r#"{"id":"x"}"#,
        r#"{"$id":""}"#,
        r#"{"$id":"%zz"}"#,
        r#"{"$id":"1:a"}"#,
        r#"{"$defs":{"$id":{}}}"#,
        r#"{"dependencies":{"a":["b"],"c":{"type":"int"}}}"#,
        r#"{"pattern":"(?P<a>b)"}"#,
        r#"{"pattern":"a\\_b"}"#,
        r#"{"pattern":"(?i:a)"}"#,
        r#"{"patternProperties":{"(":{"type":"string"}}}"#,
        r##"{"$ref":"#/$defs/gone"}"##,
        r##"{"$ref":"#/properties/p"}"##,
        r#"{"$ref":"other.json"}"#,
    ];
    let good = [
        r##"{"$ref":"#/$defs/a~1b"}"##,
        r##"{"anyOf":[{"$ref":"#here"},{"$ref":"#"},{"$ref":"#/%24defs/c"}]}"##,
        r#"{"type":["string"],"nullable":true,"pattern":"^(?=a)(?:a)\\p{L}[\\-.]$","format":"x"}"#,
        r#"{"properties":{"id":{},"type":{}},"default":{"id":1,"$ref":"x"}}"#,
    ];
    let cases =
        bad.map(|it| (output(it), "")).into_iter().chain(good.map(|it| (output(it), output(it))));
    let gateway = check("tools/list", "tools", "name", ANY, &cases.collect::<Vec<_>>());
    assert_eq!(warnings(&gateway, "pattern in outputSchema is not valid").len(), 1);
}

#[test]
fn a_header_annotation_for_which_a_client_would_drop_the_tool_is_cut() {
    let input = |property: String| -> &str {
        let first = r#"{"type":"string","x-mcp-header":"First"}"#;
        format!(r#""inputSchema":{{"type":"object","properties":{{"a":{first},"b":{property}}}}}"#)
            .leak()
    };
    let cases = [
        (r#"{"type":"string"@}"#, r#""a b""#),
        (r#"{"type":"string"@}"#, r#""FIRST""#),
        (r#"{"type":"string"@}"#, "7"),
        (r#"{"type":"number"@}"#, r#""N""#),
        (r#"{"items":{"type":"string"@}}"#, r#""N""#),
        (r#"{"anyOf":[{"properties":{"c":{"type":"string"@}}}]}"#, r#""N""#),
    ];
    let cases = cases.map(|(schema, name)| {
        let annotated = schema.replace('@', &format!(r#","x-mcp-header":{name}"#));
        (input(annotated), input(schema.replace('@', "")))
    });
    let gateway = check("tools/list", "tools", "name", "", &cases);
    assert_eq!(gateway.modern().text("n3", json!({"b": 1.5})), "s:n3");
}

#[test]
fn prompts_resources_and_templates_are_repaired() {
    let prompts = [
        (r#""arguments":null,"description":null"#, ""),
        (
            r#""arguments":[{"name":"a","required":"false"},{},7]"#,
            r#""arguments":[{"name":"a","required":false}]"#,
        ),
    ];
    check("prompts/list", "prompts", "name", "", &prompts);
    let timed = r#""name":"x","annotations":{"lastModified":"2026-01-02T03:04:05.6-07:00"}"#;
    let common = [
        (r#""mimeType":null"#, r#""name":"n0""#),
        (timed, timed),
        (
            r#""name":"x","annotations":{"lastModified":"2026-01-02T03:04:05+00:00Z"}"#,
            r#""name":"x","annotations":{}"#,
        ),
        (
            r#""name":"x","annotations":{"lastModified":"2026-01-02T03:04:05","priority":5,"audience":["user","dog"]}"#,
            r#""name":"x","annotations":{"audience":["user"]}"#,
        ),
    ];
    check("resources/templates/list", "resourceTemplates", "uriTemplate", "", &common);
    let sizes = [
        (r#""name":"x","size":"12""#, r#""name":"x","size":12"#),
        (r#""name":"x","size":1.5"#, r#""name":"x""#),
    ];
    check("resources/list", "resources", "uri", "", &[&common[..], &sizes].concat());
}

#[test]
fn a_good_item_keeps_its_bytes_and_one_with_no_name_of_its_own_is_dropped_with_a_warning() {
    let good =
        r#"{"name":"good","x":1.50,"inputSchema":{ "type" : "\u006fbject", "maximum":1e999}}"#;
    let mut canned = Canned::new();
    for server in ["a", "b"] {
        canned.server(server)["prefix"] = json!("");
    }
    canned.result(
        "a",
        "tools/list",
        format!(r#"{{"tools":[7,{{"name":null}},{good},{}]}}"#, tool("good")),
    );
    canned.result("b", "tools/list", tools(&["good"]));
    let gateway = canned.serve();
    let client = gateway.legacy();
    for _ in 0..2 {
        let list = client.post(client.message("tools/list", json!({}))).send().text();
        assert_contains(list, &format!(r#""tools":[{good}]"#));
    }
    for cause in [
        r#""a": a tool is left out of the merged list: name is missing"#,
        r#""a": a tool is left out of the merged list: name is not valid"#,
        r#""a": tool "good" is left out of the merged list: an earlier one has the same name"#,
        r#""b": tool "good" is left out of the merged list: server "a" has the same name"#,
    ] {
        assert_eq!(warnings(&gateway, cause).len(), 1);
    }
}

#[test]
fn two_servers_output_schemas_never_share_an_id() {
    let schema = |field| json!({"$id": "urn:result", "type": "object", "required": [field]});
    let mut canned = Canned::new();
    for (server, field) in [("a", "x"), ("b", "y"), ("c", "x")] {
        let mut tool = tool("t");
        tool["outputSchema"] = schema(field);
        canned.server(server);
        canned.result(server, "tools/list", json!({"tools": [tool]}));
    }
    let gateway = canned.serve();
    let list = gateway.legacy().result("tools/list", json!({}));
    let schemas = [0, 1, 2].map(|n| list["tools"][n]["outputSchema"].clone());
    assert_eq!(schemas, [schema("x"), Value::Null, schema("x")]);
    assert_contains(&warnings(&gateway, "the same $id")[0], r#"server "b""#);
}

#[test]
fn a_flaw_that_every_item_has_is_logged_once_and_hides_no_other() {
    let mut all: Vec<_> = (0..300).map(|n| json!({"name": format!("t{n}")})).collect();
    all.push(tool("t0"));
    let mut canned = Canned::new();
    canned.server("s");
    canned.result("s", "tools/list", json!({"tools": all}));
    let gateway = canned.serve();
    assert_eq!(gateway.legacy().tool_names().len(), 300);
    assert_eq!(warnings(&gateway, "inputSchema is missing").len(), 1);
    assert_eq!(warnings(&gateway, "an earlier one has the same name").len(), 1);
}

/// Work that grew with the square of either schema's size would outlast the test's patience.
#[test]
fn schemas_with_many_references_or_ids_are_listed() {
    let long = "n".repeat(500_000);
    let definitions = json!({&long: {}, "far": {"$ref": format!("#/$defs/{long}")}});
    let references = vec![json!({"$ref": "#/$defs/far"}); 20_000];
    let ids: Vec<_> = (0..30_000).map(|n| json!({"$id": format!("i{n}")})).collect();
    let schemas = [
        json!({"type": "object", "$defs": definitions, "anyOf": references}),
        json!({"type": "object", "title": long.repeat(2), "anyOf": ids}),
    ];
    for schema in schemas {
        let (mut canned, mut tool) = (Canned::new(), tool("t"));
        tool["outputSchema"] = schema;
        canned.server("s")["prefix"] = json!("");
        canned.result("s", "tools/list", json!({"tools": [tool]}));
        assert!(canned.serve().legacy().result("tools/list", json!({}))["tools"][0] == tool);
    }
}
