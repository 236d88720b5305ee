//! `--login`, and steps up in scope.

use std::net::TcpStream;

use rustix::process::Signal;

use crate::mock::closed_port;
use crate::site::{RESOURCE, query};
use crate::user::address;
use crate::*;

fn wait_tools(client: &Client) {
    wait_until("the remote's tools", || client.tool_names() == ["read", "write"]);
}

#[test]
fn twenty_clients_open_one_browser_and_are_told_of_their_tools() {
    let (site, user) = (Site::start(), User::new());
    let open =
        |_| Client::open_stdio(user.spawn(&["connect", "--login", &site.url()]), LEGACY, json!({}));
    let started: Vec<_> = (0..20).map(open).collect();
    let clients: Vec<_> = std::thread::scope(|scope| {
        let all: Vec<_> = started.into_iter().map(|it| scope.spawn(|| it.shake_hands())).collect();
        all.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    clients.iter().for_each(|client| assert!(client.tool_names().is_empty()));
    visit(&site.approve(&user.page(0)));
    for client in &clients {
        while client.notification()["method"] != "notifications/tools/list_changed" {}
        assert_eq!(client.tool_names(), ["read", "write"]);
        assert_eq!(client.text("read", json!({})), "done");
    }
    assert_eq!((user.opened().len(), site.posts("/register").len()), (1, 1));
}

#[test]
fn the_browser_and_its_login_outlive_a_client_that_restarts_its_server() {
    at_once([Signal::KILL, Signal::TERM], |which| {
        let (site, user) = (Site::start(), User::new());
        user.0.write("stay", "");
        let first = user.connect(LEGACY, &["--login", &site.url()]);
        let (request, children) = (user.page(0), children_of(first.process().pid()));
        first.process().signal(which);
        first.process().wait();
        children.into_iter().for_each(|(pid, _)| wait_gone(pid));
        let second = user.connect(MODERN, &["--login", &site.url()]);
        assert_contains(second.call("read", json!({})), "the login is not complete");
        visit(&site.approve(&request));
        wait_tools(&second);

        let pid = std::fs::read_to_string(user.0.path("browser.pid")).unwrap();
        let browser = pid.trim().parse().unwrap();
        assert!(is_alive(browser));
        signal(browser, Signal::KILL);
        assert_eq!(user.opened().len(), 1);
    });
}

#[test]
fn a_login_that_is_denied_is_not_repeated_and_another_is_noticed() {
    let (site, user) = (Site::start(), User::new());
    let open =
        || Client::open_stdio(user.spawn(&["connect", "--login", &site.url()]), LEGACY, json!({}));
    let (first, second) = (open(), open());
    let clients = std::thread::scope(|scope| {
        let first = scope.spawn(|| first.shake_hands());
        user.page(0);
        [second.shake_hands(), first.join().unwrap()]
    });
    clients[0].process().wait_log("waiting for the login");
    visit(&site.approve(&user.page(0)).replace("code=", "error="));
    for client in &clients {
        client.process().wait_log("cannot log in");
        assert!(client.tool_names().is_empty());
    }
    assert_eq!(user.opened().len(), 1);
    user.log_in(&site, &[&site.url()]);
    clients.iter().for_each(wait_tools);
}

#[test]
fn a_step_up_keeps_the_old_scopes_and_runs_the_call_once() {
    let site = Site::start();
    let user = User::logged_in(&site);
    let call = user.spawn(&["call", "write", "--login", "--url", &site.url()]);
    let request = user.page(1);
    assert_eq!(query(&request)["scope"], "read write");
    visit(&site.approve(&request));
    assert_eq!(call.finish().stdout, "done\n");
    assert_eq!(site.mock.seen("tools/call").len(), 2);

    // Asking for the same scopes again would change nothing.
    site.state().scope.clear();
    let refused = user.run(&["call", "write", "--login", "--url", &site.url()]);
    assert_contains(refused.stderr, "asked for every scope");
    assert_eq!(user.opened().len(), 2);
}

#[test]
fn the_command_in_the_error_asks_for_the_scope_that_was_missing() {
    let site = Site::start();
    let user = User::logged_in(&site);
    let client = user.connect(LEGACY, &[&site.url()]);
    let refused = client.call("write", json!({}));
    assert_eq!(refused["error"]["data"]["login"], format!("standpipe login {}", site.url()));
    assert_eq!(query(&user.log_in(&site, &[&site.url()]))["scope"], "read write");
    assert_eq!(client.text("write", json!({})), "done");
}

#[test]
fn a_server_that_refuses_a_new_login_gets_no_second() {
    let (site, user) = (Site::start(), User::new());
    site.change("/token", json!({"access_token": "wrong", "refresh_token": null}));
    let probe = user.spawn(&["probe", "--login", "--url", &site.url()]);
    visit(&site.approve(&user.page(0)));
    assert_contains(probe.finish().stderr, "refuses the login that was just made");
    assert_eq!(user.opened().len(), 1);
}

#[test]
fn a_list_does_not_wait_for_a_login_in_the_middle_of_a_session() {
    let site = Site::start();
    let user = User::logged_in(&site);
    let client = user.connect(LEGACY, &["--login", &site.url()]);
    site.state().issue();
    assert!(client.tool_names().is_empty());
    visit(&site.approve(&user.page(1)));
    while client.notification()["method"] != "notifications/tools/list_changed" {}
    assert_eq!(client.tool_names(), ["read", "write"]);
    assert_eq!(client.text("read", json!({})), "done");
}

#[test]
fn a_login_that_nobody_waits_for_ends() {
    let (site, user) = (Site::start(), User::new());
    let probe = user.spawn(&["probe", "--login", "--url", &site.url()]);
    let answer = site.approve(&user.page(0));
    probe.signal(Signal::KILL);
    wait_until("the callback to close", || TcpStream::connect(address(&answer)).is_err());
}

#[test]
fn an_address_that_holds_a_secret_of_the_url_is_not_logged() {
    let (site, user) = (Site::start(), User::new());
    let url = site.mock.url("/mcp/s3cretPath");
    site.change(RESOURCE, json!({"resource": url}));
    let first = user.spawn(&["probe", "--login", "--url", &url]);
    let line = first.wait_log("your browser is opening");
    let second = user.spawn(&["probe", "--login", "--url", &url]);
    second.wait_log("waiting for the login");
    let id = line.split_once("`standpipe login ").unwrap().1.split('`').next().unwrap();
    let (login, request) = (user.spawn(&["login", id]), user.page(0));
    assert_eq!(query(&request)["resource"], url);
    login.wait_log(&request);
    visit(&site.approve(&request));
    for Ran { code, stderr, .. } in [first.finish(), second.finish()] {
        assert!(code == Some(0) && !stderr.contains("s3cret"), "{stderr}");
    }
}

#[test]
fn an_answer_can_be_pasted_beside_a_login_that_holds_the_fixed_port() {
    let (site, user) = (Site::start(), User::new());
    let (url, (_held, address)) = (site.url(), closed_port());
    let port = format!("--callback-port={}", address.port());
    let call = user.spawn(&["call", "read", "--login", &port, "--url", &url]);
    user.page(0);
    let login = user.spawn(&["login", "--no-browser", &url]);
    let answer = site.approve(login.wait_log("open this in a browser").rsplit(' ').next().unwrap());
    assert_contains(&answer, &format!("http://localhost:{}/callback?", address.port()));
    login.write(answer + "\n");
    assert_eq!(login.finish().code, Some(0));
    assert_eq!(call.finish().stdout, "done\n");
}

#[test]
fn a_login_that_cannot_read_the_keyboard_gives_a_command_that_can() {
    let site = Site::start();
    let user = User::logged_in(&site);
    site.state().issue();
    let call = user.spawn(&["call", "read", "--login", "--no-browser", "--url", &site.url()]);
    let advice = call.wait_log("nothing can be pasted here");
    let command: Vec<_> = advice.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    let login = user.spawn(&command);
    let line = login.wait_log("open this in a browser");
    login.write(site.approve(line.rsplit(' ').next().unwrap()) + "\n");
    assert_eq!(call.finish().stdout, "done\n");
}
