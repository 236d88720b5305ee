//! One refresh for all processes, and no token lost to a kill.

use std::fs;

use rustix::process::Signal;

use crate::mock::JSON;
use crate::*;

#[test]
fn twenty_processes_make_one_refresh() {
    let site = Site::start();
    let user = User::logged_in(&site);
    let clients: Vec<_> = (0..20).map(|_| user.connect(LEGACY, &[&site.url()])).collect();
    let call_all = || {
        let calls: Vec<_> = clients.iter().map(|it| it.start_tool("read", json!({}))).collect();
        calls.into_iter().for_each(|call| assert_eq!(text(&call.reply()), "done"));
    };
    site.state().refuses_access = true;
    call_all();
    assert_eq!(site.refreshes(), 1, "for a token that is refused");
    user.expire();
    call_all();
    assert_eq!(site.refreshes(), 2, "for a token that has expired");
}

#[test]
fn a_kill_during_a_refresh_loses_no_token() {
    let site = Site::start();
    let user = User::logged_in(&site);
    site.state().left.push("/token");
    for which in [Signal::KILL, Signal::TERM] {
        user.expire();
        let call = user.spawn(&["call", "read", "--url", &site.url()]);
        let (refresh, rotated) = (site.mock.next(), site.state().issue());
        let children = children_of(call.pid());
        call.signal(which);
        call.wait();
        children.into_iter().for_each(|(pid, _)| wait_gone(pid));
        refresh.respond(200, JSON, &rotated);
        wait_until("the tokens", || user.stored()["tokens"]["refresh"] == rotated["refresh_token"]);
    }
    assert_eq!(user.call(&site, "read").code, Some(0));
}

#[test]
fn a_refresh_that_is_itself_killed_frees_the_lock_and_keeps_the_login() {
    let site = Site::start();
    let user = User::logged_in(&site);
    let client = user.connect(LEGACY, &[&site.url()]);
    user.expire();
    site.state().left.push("/token");
    let (_call, _refresh) = (client.start_tool("read", json!({})), site.mock.next());
    site.state().left.clear();
    let all = children_of(client.process().pid()).into_iter().flat_map(|(pid, _)| children_of(pid));
    let jobs: Vec<_> = all.filter(|(pid, _)| command_line(*pid).contains("authorize")).collect();
    assert_eq!(command_line(jobs[0].0).trim(), "standpipe authorize");
    signal(jobs[0].0, Signal::KILL);
    assert_eq!(user.call(&site, "read").code, Some(0));
    assert_eq!(user.stored()["tokens"]["refresh"], "refresh-2");
}

#[test]
fn tokens_that_were_written_and_not_renamed_are_found() {
    let site = Site::start();
    let user = User::logged_in(&site);
    let mut login = user.stored();
    user.expire();
    site.state().issue();
    (login["tokens"]["access"], login["tokens"]["refresh"]) =
        (json!("access-2"), json!("refresh-2"));
    fs::write(user.file().unwrap().with_extension("new"), format!("{login}   ")).unwrap();
    assert_eq!(user.call(&site, "read").code, Some(0));
    assert_eq!(site.refreshes(), 0);
}

#[test]
fn an_outage_of_the_authorization_server_ends_no_login() {
    let site = Site::start();
    let user = User::logged_in(&site);
    let client = user.connect(LEGACY, &["--login", &site.url()]);
    site.state().refuses_access = true;
    site.state().left.push("/token");
    let call = client.start_tool("read", json!({}));
    site.mock.next().respond(503, "", "");
    assert_contains(call.reply(), "cannot refresh the login");
    site.state().left.clear();
    assert_eq!(user.call(&site, "read").code, Some(0));
    assert_eq!(client.text("read", json!({})), "done");
    assert_eq!(user.opened().len(), 1);
}

#[test]
fn a_dead_refresh_token_is_tried_once_and_never_shown() {
    let site = Site::start();
    let user = User::logged_in(&site);
    site.state().issue();
    for _ in 0..2 {
        let said = user.call(&site, "read").stderr;
        assert_contains(&said, "the login has ended");
        assert_contains(&said, "standpipe login");
        assert!(!said.contains("access-1") && !said.contains("refresh-1"), "{said}");
    }
    assert_eq!(site.refreshes(), 1);
}

#[test]
fn a_refresh_token_that_is_not_replaced_is_kept() {
    let site = Site::start();
    let user = User::logged_in(&site);
    site.change("/token", json!({"refresh_token": null, "expires_in": "60"}));
    user.expire();
    assert_eq!(user.call(&site, "read").code, Some(0));
    assert_eq!(user.stored()["tokens"]["refresh"], "refresh-1");
}

#[test]
fn a_refused_handshake_gives_the_whole_command_however_much_the_servers_say() {
    let site = Site::start();
    let user = User::logged_in(&site);
    site.state().issue();
    site.change("/token", json!({"error_description": "long ".repeat(200)}));
    let connect = user.spawn(&["connect", &site.url()]);
    let client = Client::new(Via::Stdio, LEGACY, json!({}));
    connect.write(format!("{}\n", client.message("initialize", client.initialize_params())));
    assert_contains(connect.read_line().unwrap(), &format!("`standpipe login {}`", site.url()));
}
