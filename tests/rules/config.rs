//! Mistakes in rules and groups, and `check --as`.

use crate::*;

fn check(own: Value, keys: Value, flags: &[&str]) -> Ran {
    let sandbox = with_tokens();
    let closed = entry(&sandbox, "", json!({"allow-callers": ["ann"]}));
    write_servers(&sandbox, own, json!({"a": entry(&sandbox, "", keys), "hr": closed}));
    sandbox.write("jwks.json", json!({"keys": [signer::Signer::new("one").jwk()]}));
    sandbox.run(&[&["check", "--config", "mcp.json"], flags].concat())
}

fn rule(rule: Value) -> Value {
    json!({"rules": [{"callers": ["ann"], "read-only": true}, rule]})
}

fn of_callers(callers: Value) -> Value {
    rule(json!({"callers": callers, "read-only": true}))
}

#[test]
fn a_rule_that_would_not_hold_is_an_error_that_names_the_cause() {
    let many = vec![json!({"callers": "bob", "read-only": true}); 129];
    for (own, keys, cause) in [
        (
            json!({}),
            rule(json!({"callers": "bob", "readOnly": true})),
            "rule 2: no such key as \"readOnly\"",
        ),
        (
            json!({}),
            rule(json!({"callers": "bob", "deny-tool": "x"})),
            "did you mean \"deny-tools\"?",
        ),
        (json!({}), rule(json!({"callers": "bob", "read-only": "maybe"})), "rule 2: read-only: "),
        (json!({}), rule(json!({"callers": "bob"})), "rule 2: needs allow-tools, deny-tools or"),
        (json!({}), rule(json!({"read-only": true})), "rule 2: needs callers"),
        (json!({}), rule(json!("bob")), "rule 2: must be an object"),
        (json!({}), of_callers(json!([])), "rule 2: needs callers"),
        (json!({}), of_callers(json!(["group:"])), "a name is empty"),
        (json!({}), of_callers(json!(["bo*"])), "a name is not a glob"),
        (json!({}), of_callers(json!(["group:intern"])), "no --jwks; did you mean \"interns\"?"),
        (json!({}), json!({"rules": {"callers": "bob"}}), "rules: must be an array"),
        (json!({}), json!({"rules": many}), "a server may have 128"),
        (json!({}), with(of_callers(json!("bob")), "envelope", true), "rules cannot be enforced"),
        (json!({}), json!({"read-only": true, "envelope": true}), "read-only cannot be enforced"),
        (json!({"token-file": null}), of_callers(json!("bob")), "callers cannot be told apart"),
        (json!({"groups": ["bob"]}), json!({}), "groups: must be an object"),
        (json!({"groups": {"all": ["group:x"]}}), json!({}), "not a group or a glob"),
        (json!({"group": {}}), json!({}), "did you mean \"groups\"?"),
    ] {
        let ran = check(own, keys, &[]);
        assert_eq!(ran.code, Some(78), "{cause}: {ran:?}");
        assert_contains(ran.stderr, cause);
    }
}

#[test]
fn a_name_that_matches_nobody_gets_a_warning_that_does_not_quote_it() {
    let jwks = signer::oauth_flags("jwks.json", &[]);
    let rules = || of_callers(json!("bob"))["rules"].clone();
    for (own, keys, flags, warning) in [
        (json!({}), of_callers(json!(["bob", BOB])), &[][..], "entry 2 of callers matches nobody"),
        (json!({}), of_callers(json!("interns")), &jwks, "write group:interns"),
        (json!({}), of_callers(json!("group:Interns")), &jwks, "did you mean \"interns\"?"),
        (json!({"groups": {"x": ["bob", BOB]}}), json!({}), &[], "1 of its 2 members match nobody"),
        (json!({}), of_callers(json!("bob")), &["--stdio"], "the client of --stdio has no name"),
        (
            json!({}),
            json!({"policies": rules()}),
            &[],
            "skipped: \"policies\" looks like a restriction",
        ),
        (json!({}), json!({"readOnly": true}), &[], "not be enforced; did you mean \"read-only\"?"),
        (json!({}), json!({"groups": {}}), &[], "it goes under the top-level"),
    ] {
        let ran = check(own, keys, flags);
        assert_eq!(ran.code, Some(0), "{ran:?}");
        assert_contains(&ran.stderr, warning);
        assert!(!ran.stderr.contains(BOB));
    }
    let ran = check(json!({}), of_callers(json!("group:from-a-jwt")), &jwks);
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
}

#[test]
fn an_envelope_server_warns_of_a_filter_and_does_not_claim_to_have_it() {
    let keys = json!({"envelope": true, "allow-tools": "get"});
    let ran = check(json!({"deny-tools": "rm"}), keys, &["--as", "ann", "--json"]);
    assert_contains(&ran.stderr, "server \"a\": envelope ignores allow-tools and deny-tools");
    assert_eq!(ran.stderr.lines().count(), 1, "{ran:?}");
    let servers = &serde_json::from_str::<Value>(&ran.stdout).unwrap()["servers"];
    let filters = [0, 1].map(|at| json!([servers[at]["allow-tools"], servers[at]["deny-tools"]]));
    assert_eq!(filters, [json!([[], []]), json!([[], ["rm"]])]);
}

#[test]
fn rules_at_the_top_of_a_file_stop_its_servers_unless_they_are_another_programs() {
    for (rules, served) in
        [(of_callers(json!("bob"))["rules"].clone(), 0), (json!(["Be brief"]), 1)]
    {
        let sandbox = Sandbox::new();
        sandbox.write("mcp.json", json!({"rules": rules, "mcpServers": {"a": {"command": "sh"}}}));
        let ran = sandbox.run(&["check", "--config", "mcp.json"]);
        assert_eq!(ran.stdout.lines().count(), 1 + served, "{ran:?}");
    }
}

#[test]
fn a_rule_reads_the_same_however_it_was_typed() {
    let resolved = |rule: Value| {
        let ran = check(json!({}), json!({"rules": [rule]}), &["--json"]);
        serde_json::from_str::<Value>(&ran.stdout).unwrap()["servers"][0]["rules"][0].clone()
    };
    let clean = json!({
        "callers": ["ann", "group:interns"], "allow-tools": null, "deny-tools": ["a", "b"],
        "read-only": true,
    });
    for typed in [
        clean.clone(),
        json!({"callers": "ann, group:interns", "deny-tools": "a,b", "read-only": "yes", "//": 1}),
        json!({"callers": [" ann", "Group: interns"], "deny-tools": ["a ", "b"], "read-only": true}),
    ] {
        assert_eq!(resolved(typed), clean);
    }
}

#[test]
fn check_says_what_a_caller_may_reach() {
    let rules = json!([
        {"callers": ["group:interns"], "read-only": true},
        {"callers": ["bob"], "allow-tools": ["list_*", "get"], "deny-tools": ["*_key"]},
    ]);
    let run = |flags: &[&str]| check(json!({}), json!({"rules": rules, "deny-tools": "rm"}), flags);
    let closed = "hr - none: the server is closed (allow-callers)";
    let jwt = signer::oauth_flags("jwks.json", &["--as", "cy", "--as", "group:interns"]);
    for (flags, a, hr) in [
        (&["--as", "ann"][..], "all; not rm", "hr /servers/hr/mcp all"),
        (&["--as", "bob"], "read-only; only list_*, get; not rm, *_key", closed),
        (&["--as", "group:interns"], "read-only; not rm", closed),
        (&jwt, "read-only; not rm", closed),
    ] {
        let ran = run(flags);
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let expected = ["SERVER ROUTE TOOLS", &format!("a /servers/a/mcp {a}"), hr];
        assert_eq!(ran.stdout.lines().map(words).collect::<Vec<_>>(), expected, "{ran:?}");
    }
    let bobs: Value = serde_json::from_str(&run(&["--as", "bob", "--json"]).stdout).unwrap();
    let a = json!({
        "name": "a", "route": "/servers/a/mcp", "admitted": true, "read-only": true,
        "allow-tools": [["list_*", "get"]], "deny-tools": ["rm", "*_key"],
    });
    assert_eq!((&bobs["servers"][0], &bobs["servers"][1]["admitted"]), (&a, &json!(false)));
    for (caller, cause) in [("bbo", "not a NAME in --token-file"), ("group:x", "not in \"groups\"")]
    {
        let ran = run(&["--as", caller]);
        assert_eq!(ran.code, Some(64));
        assert_contains(ran.stderr, cause);
    }
}
