//! Where a token goes, what is sent again, and the stored format.

use std::fs;

use crate::mock::{JSON, text_result};
use crate::*;

#[test]
fn a_token_follows_a_redirect_only_within_its_resource() {
    let (site, other) = (Site::start(), Site::start());
    let user = User::logged_in(&site);
    let client = user.connect(LEGACY, &[&site.url()]);
    site.state().left.push("tools/call");
    let dots = site.mock.url("/mcp/%2e%2e/b");
    for (to, expected) in [("/mcp/", Some("Bearer access-1")), ("/mcp2", None), (&dots, None)] {
        let call = client.start_tool("read", json!({}));
        site.mock.next().respond(307, &format!("Location: {to}\r\n"), "");
        let moved = site.mock.next();
        assert_eq!(moved.seen.header("authorization"), expected, "{to}");
        moved.result(text_result("done"));
        call.reply();
    }
    let call = client.start_tool("read", json!({}));
    site.mock.next().respond(307, &format!("Location: {}\r\n", other.url()), "");
    assert_contains(call.reply(), "another origin");
    assert!(other.mock.seen("tools/call").is_empty());
}

#[test]
fn a_login_is_not_used_for_another_url_or_in_place_of_a_header() {
    let site = Site::start();
    let user = User::logged_in(&site);
    let (url, sibling, account) = (site.url(), site.mock.url("/mcp2"), site.mock.url("/mcp?a=2"));
    let own = [&url, "--login", "-H", "Authorization: Bearer mine"];
    for args in [&[&*sibling][..], &[&account], &own] {
        assert_eq!(user.run(&[&["probe", "--url"], args].concat()).code, Some(69));
    }
    let sent = site.mock.seen("initialize");
    let sent: Vec<_> = sent.iter().map(|seen| seen.header("authorization")).collect();
    assert_eq!(sent, [None, None, Some("Bearer mine")]);
    assert_eq!(user.opened().len(), 1);
}

#[test]
fn an_sse_endpoint_gets_the_token_only_on_its_own_origin() {
    let (site, other) = (Site::start(), Site::start());
    let user = User::logged_in(&site);
    site.state().left.extend(["GET", "/messages"]);
    let probe = |endpoint: &str| {
        let process = user.spawn(&["probe", "--transport", "sse", "--url", &site.url()]);
        let stream = site.mock.next().stream();
        stream.write(format!("event: endpoint\ndata: {endpoint}\n\n"));
        (process, stream)
    };
    assert_contains(probe(&other.url()).0.finish().stderr, "another origin");
    assert!(other.mock.seen("initialize").is_empty());
    let _open = probe("/messages?session=1");
    assert_eq!(site.mock.next().seen.header("authorization"), Some("Bearer access-1"));
}

#[test]
fn a_call_that_may_have_run_is_not_sent_again() {
    let site = Site::start();
    let user = User::logged_in(&site);
    let client = user.connect(LEGACY, &["--login", &site.url()]);
    site.state().left.extend(["tools/call"]);
    let call = client.start_tool("read", json!({}));
    let ran = site.mock.next();
    let error = json!({"code": -32000, "message": "the tool's own API said 401"});
    let reply = json!({"jsonrpc": "2.0", "id": ran.seen.message()["id"], "error": error});
    ran.respond(401, JSON, reply);
    assert_contains(call.reply(), "own API");

    // This one has begun, and its token is refused when the rest of its stream is asked for.
    let call = client.start_tool("read", json!({}));
    let stream = site.mock.next().stream();
    site.state().issue();
    stream.write("id: 1\nretry: 1\ndata:\n\n");
    drop(stream);
    assert!(call.reply()["error"].is_object());
    assert_eq!((site.mock.seen("tools/call").len(), user.opened().len()), (2, 1));
}

const STORED: &str = include_str!("stored/login.json");
const STORED_ID: &str = "fa0fba4136786d3748dc9e49";

#[test]
fn a_stored_login_is_read_unless_it_is_newer_damaged_or_misplaced() {
    let list = |id: &str, text: &str| {
        let user = User::new();
        fs::create_dir_all(user.logins()).unwrap();
        fs::write(user.logins().join(format!("{id}.json")), text).unwrap();
        user.run(&["login", "--list"])
    };
    let row =
        format!("https://mcp.example.com/mcp  https://example.com  renewable  {STORED_ID}  read");
    assert_contains(list(STORED_ID, STORED).stdout, &row);
    let newer = STORED.replace(r#""version": 1"#, r#""version": 2"#);
    assert_contains(list(STORED_ID, &newer).stderr, "from a newer standpipe");
    assert_contains(list(STORED_ID, &STORED[..100]).stderr, "is damaged");
    assert_contains(list(&"0".repeat(24), STORED).stderr, "is damaged");
}
