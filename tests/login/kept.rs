//! What `connect --login` answers in a remote's place is not kept for later clients.

use crate::*;

/// A client of `share -- standpipe connect --login`. It opens no browser.
fn window(desktop: &Desktop, site: &Site) -> Client {
    let connect = [env!("CARGO_BIN_EXE_standpipe"), "connect", "--login", "--no-browser"];
    desktop.open(desktop.command(&[&["share", "--"], &connect[..], &[&site.url()]].concat()))
}

fn log_in(desktop: &Desktop, site: &Site) {
    let login = Process::spawn(desktop.command(&["login", "--no-browser", &site.url()]));
    let line = login.wait_log("open this in a browser");
    visit(&site.approve(line.rsplit(' ').next().unwrap()));
    assert_eq!(login.finish().code, Some(0));
}

/// The daemon writes what it keeps before it ends.
fn close(desktop: &Desktop, window: Client) {
    drop(window);
    assert_eq!(desktop.run(&["stop"]).code, Some(0));
}

fn assert_is_the_remote(window: &Client) {
    assert_eq!(window.hello["serverInfo"], mock::legacy_hello()["serverInfo"]);
    assert_eq!(window.tool_names(), ["read", "write"]);
}

#[test]
fn later_windows_get_the_remotes_own_handshake_and_lists() {
    at_once([with_nothing_kept, when_only_lists_are_refused, with_the_remotes_kept], |case| case());
}

fn with_nothing_kept() {
    let (site, desktop) = (Site::start(), Desktop::new());
    let [first, second] = [(); 2].map(|()| window(&desktop, &site));
    assert!(first.tool_names().is_empty() && second.tool_names().is_empty());
    drop(first);
    close(&desktop, second);
    log_in(&desktop, &site);
    assert_is_the_remote(&window(&desktop, &site));
}

fn when_only_lists_are_refused() {
    let (site, desktop) = (Site::start(), Desktop::new());
    site.state().greets_anyone = true;
    let first = window(&desktop, &site);
    assert!(first.tool_names().is_empty());
    close(&desktop, first);
    log_in(&desktop, &site);
    assert_is_the_remote(&window(&desktop, &site));
}

fn with_the_remotes_kept() {
    let (site, desktop) = (Site::start(), Desktop::new());
    log_in(&desktop, &site);
    let first = window(&desktop, &site);
    assert_is_the_remote(&first);
    close(&desktop, first);
    site.state().issue();
    let second = window(&desktop, &site);
    assert_is_the_remote(&second);
    assert_contains(second.call("read", json!({})), "the login is not complete");
    close(&desktop, second);
    log_in(&desktop, &site);
    assert_is_the_remote(&window(&desktop, &site));
}
