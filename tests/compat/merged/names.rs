//! A tool keeps as much of its name as it can, and every name that it has had.

use super::*;

const CHROME: &str = "io.github.ChromeDevTools/chrome-devtools-mcp";

/// A server, its name for a tool, the name that is shown, and the one that version 0.1.0 showed.
const NAMES: &[[&str; 4]] = &[
    [
        CHROME,
        "click",
        "io-github-ChromeDevTools-chrome-devt-ec60__click",
        "io-github-ChromeDevTools-chrome-devtool_0b5a7fe0",
    ],
    [
        CHROME,
        "performance_analyze_insight",
        "io-github-Chro-ec60__performance_analyze_insight",
        "io-github-ChromeDevTools-chrome-devtool_1fd845a7",
    ],
    [
        CHROME,
        "a.b",
        "io-github-ChromeDevTools-chro-ec60__a_b_751a0032",
        "io-github-ChromeDevTools-chrome-devtool_751a0032",
    ],
    [
        CHROME,
        "a_b",
        "io-github-ChromeDevTools-chrome-devtoo-ec60__a_b",
        "io-github-ChromeDevTools-chrome-devtool_b173cd29",
    ],
    [
        CHROME,
        "a_name_so_long_that_no_prefix_leaves_room_for_it",
        "io-github-C-ec60__a_name_so_long_that_n_a45f06a4",
        "io-github-ChromeDevTools-chrome-devtool_a45f06a4",
    ],
    [
        "playwright",
        "browser_take_screenshot_of_an_element",
        "play-7827__browser_take_screenshot_of_an_element",
        "playwright__browser_take_screenshot_of__1d10ccfc",
    ],
    [
        "playwright",
        "a_name_so_long_that_no_prefix_leaves_room_for_it",
        "playwright__a_name_so_long_that_no_pref_d1b7455c",
        "playwright__a_name_so_long_that_no_pref_d1b7455c",
    ],
    ["bare", "x.y", "x.y", "x_y"],
    ["bare", "p.q", "p.q", "p_q_803bf4d6"],
    ["bare", "p_q", "p_q", "p_q"],
    [
        "bare",
        "a_name_so_long_that_even_with_no_prefix_it_was_cut",
        "a_name_so_long_that_even_with_no_prefix_it_was_cut",
        "a_name_so_long_that_even_with_no_prefix_b5ce5b2c",
    ],
];

fn serve(denied: &[&str]) -> Gateway {
    let mut canned = Canned::new();
    for server in [CHROME, "playwright", "bare"] {
        let own = NAMES.iter().filter(|row| row[0] == server).flat_map(|row| ["--tool", row[1]]);
        let args: Vec<_> = own.chain(["--bare"]).collect();
        canned.scripted(server, &args)["deny-tools"] = json!(denied);
    }
    canned.entries["bare"]["prefix"] = json!("");
    canned.serve()
}

#[test]
fn the_prefix_is_shortened_first_and_former_names_stay_callable() {
    let gateway = serve(&[]);
    for client in [gateway.legacy(), gateway.modern()] {
        for [server, own, shown, former] in NAMES {
            for name in [former, shown] {
                assert_eq!(client.text(name, json!({})), format!("{server}:{own}"));
            }
        }
        assert_eq!(client.tool_names(), NAMES.iter().map(|row| row[2]).collect::<Vec<_>>());
    }
}

#[test]
fn a_denied_tool_answers_to_none_of_its_names() {
    let gateway = serve(&NAMES.iter().map(|row| row[1]).collect::<Vec<_>>());
    let client = gateway.legacy();
    for name in NAMES.iter().flat_map(|row| &row[1..]) {
        assert_contains(&client.call(name, json!({}))["error"]["message"], "unknown tool");
    }
    assert_eq!(gateway.sandbox.received("tools/call").len(), 0);
}

#[test]
fn a_former_name_is_not_taken_over_by_a_later_server() {
    let mut canned = Canned::new();
    canned.scripted("a", &["--bare", "--tool", "x.y"])["prefix"] = json!("");
    canned.scripted("b", &["--bare", "--tool", "x_y"])["prefix"] = json!("");
    let gateway = canned.serve();
    let client = gateway.legacy();
    assert_eq!(client.tool_names(), ["x.y"]);
    assert_eq!(client.text("x_y", json!({})), "a:x.y");
    assert_contains(&warnings(&gateway, "has the same name")[0], r#"server "b": tool "x_y""#);
}
