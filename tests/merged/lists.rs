//! Merged names, pages and the cache.

use crate::*;

#[test]
fn any_name_becomes_one_that_clients_accept_and_stays_the_same() {
    let long = "t".repeat(70);
    let (first, second) = (format!("{long}1"), format!("{long}2"));
    let tools = ["a.b", "a_b", "a/b", "a b", "né", "x__y", "_", &first, &second];
    let args = tools.map(|tool| format!("--tool {}", tool.replace(' ', "+"))).join(" ");
    let far = "a server with a name that alone is longer than any tool's may be";
    let servers = [bare("s", &args), bare(far, &args).modern()];
    let gateway = serve(&servers);
    let names = gateway.legacy().tool_names();
    assert_eq!(names.len(), 2 * tools.len());
    assert_eq!((names[1].as_str(), names[5].as_str()), ("s__a_b", "s__x__y"));

    // Another process must know the names with no list before the call.
    let again = serve(&servers);
    let owners = ["s", far].into_iter().flat_map(|s| tools.map(|tool| format!("{s}:{tool}")));
    for (name, owner) in names.iter().zip(owners) {
        let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
        assert!(is_plain && name.len() <= 48, "{name}");
        assert_eq!(again.legacy().text(name, json!({})), owner);
        assert_eq!(again.modern().text(name, json!({})), owner);
    }
}

#[test]
fn a_prefix_can_be_chosen_or_left_out() {
    let gateway = serve(&[
        bare("a", "--tool x").with("prefix", "p"),
        bare("b", "--tool y --tool z__z --tool same").with("prefix", ""),
        bare("c", "--tool w --tool same").with("prefix", ""),
    ]);
    let client = gateway.legacy();
    let expected =
        [("p__x", "a:x"), ("y", "b:y"), ("z__z", "b:z__z"), ("same", "b:same"), ("w", "c:w")];
    for (name, answer) in expected {
        assert_eq!(client.text(name, json!({})), answer);
    }
    assert_eq!(client.tool_names(), expected.map(|(name, _)| name));
}

#[test]
fn a_tool_keeps_all_but_its_name() {
    let gateway = serve(&[full("a", "")]);
    let mut own =
        gateway.at("/servers/a").legacy().result("tools/list", json!({}))["tools"].clone();
    for tool in own.as_array_mut().unwrap() {
        tool["name"] = json!(format!("a__{}", tool["name"].as_str().unwrap()));
    }
    assert_eq!(gateway.legacy().result("tools/list", json!({}))["tools"], own);
}

#[test]
fn every_page_of_every_list_is_followed() {
    let kinds = ["tool ", "prompt ", "resource x:", "template x:{i}/"];
    let args = |tag: &str| {
        let items = kinds.iter().flat_map(|kind| (0..5).map(move |n| format!("--{kind}{tag}{n}")));
        format!("--page 2 {}", items.collect::<Vec<_>>().join(" "))
    };
    let gateway = serve(&[bare("a", &args("a")), bare("b", &args("b")).modern()]);
    for client in clients(&gateway) {
        for (method, list, member, last) in [
            ("tools/list", "tools", "name", "b__b4"),
            ("prompts/list", "prompts", "name", "b__b4"),
            ("resources/list", "resources", "uri", "x:b4"),
            ("resources/templates/list", "resourceTemplates", "uriTemplate", "x:{i}/b4"),
        ] {
            let all = listed(&client, method, list, member);
            assert_eq!((all.len(), all[9].as_str()), (10, last));
        }
    }
}

#[test]
fn a_list_is_kept_until_its_server_says_that_it_changed() {
    retry_if_slower_than(REFRESH_WAIT, || {
        let gateway = serve(&[full("a", ""), full("b", "").modern()]);
        let all = clients(&gateway);
        for client in &all {
            client.listen(&[]);
            client.tool_names();
        }
        let fetches = || gateway.sandbox.received("tools/list").len();
        all.iter().cycle().take(30).for_each(|client| drop(client.tool_names()));
        assert!(fetches() <= 2 * LOOPS, "{}", fetches());

        for server in ["a", "b"] {
            all[0].call(&format!("{server}__change"), json!({"list": "tools", "add": "new"}));
            for client in &all {
                hear(client, TOOLS_CHANGED);
                assert!(client.tool_names().contains(&format!("{server}__new")));
            }
        }
        assert!(fetches() <= 4 * LOOPS, "{}", fetches());
    });
}

#[test]
fn prompts_and_resources_are_listed_afresh_after_their_own_notice() {
    retry_if_slower_than(REFRESH_WAIT, || {
        let gateway = serve(&[full("a", "")]);
        let client = gateway.legacy();
        client.listen(&[]);
        for (list, member, name) in [("prompts", "name", "a__new"), ("resources", "uri", "new")] {
            let names = || listed(&client, &format!("{list}/list"), list, member);
            assert_eq!(names().len(), 1);
            client.call("a__change", json!({"list": list, "add": "new"}));
            hear(&client, &format!("notifications/{list}/list_changed"));
            assert_eq!(names()[1], name);
        }
    });
}

#[test]
fn a_list_is_fetched_again_after_a_restart() {
    let gateway = serve(&[full("a", "")]);
    let client = gateway.legacy();
    let has_new = || client.tool_names().contains(&"a__new".to_string());
    client.call("a__change", json!({"list": "tools", "add": "new"}));
    wait_until("the new tool", has_new);
    client.listen(&[]);
    assert_eq!(reason(&client.call("a__crash", json!({}))), "child_exited");
    hear(&client, TOOLS_CHANGED);
    wait_until("the new child's list", || !has_new());
}

#[test]
fn a_list_is_fetched_again_after_its_ttl_and_is_private() {
    let gateway =
        serve(&[bare("brief", "--tool x --ttl 50").modern(), bare("long", "--tool x").modern()]);
    let client = gateway.modern();
    let fetches = |server: &str| {
        gateway.sandbox.frames("tools/list").iter().filter(|entry| entry.name == server).count()
    };
    wait_until("more fetches than loops", || {
        let result = client.result("tools/list", json!({}));
        assert_eq!(result["cacheScope"], "private");
        assert!(result["ttlMs"].as_u64().unwrap() <= 50, "{result}");
        fetches("brief") > 2 * LOOPS
    });
    assert!((1..=LOOPS).contains(&fetches("long")), "{}", fetches("long"));
}

#[test]
fn mirrored_arguments_are_checked_under_the_merged_name() {
    let gateway = serve(&[full("a", "").modern()]);
    let client = gateway.modern();
    let post = |region: &str| {
        let call = client.tool_message("a__region", json!({"region": "eu"}));
        client.post(call).header("Mcp-Param-Region", region).send().json()
    };
    assert_eq!(text(&post("eu")), "eu");
    assert_eq!(reason(&post("us")), "header_mismatch");
}
