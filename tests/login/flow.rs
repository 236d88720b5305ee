//! The verbs `login` and `logout`.

use std::io::Write;
use std::net::TcpStream;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::site::{ISSUER, RESOURCE, form, query};
use crate::user::address;
use crate::*;

#[test]
fn a_login_is_made_listed_used_and_revoked() {
    let (site, user) = (Site::start(), User::new());
    let refused = user.call(&site, "read");
    assert_contains(refused.stderr, &format!("to log in, run `standpipe login {}`", site.url()));

    let asked = query(&user.log_in(&site, &[&site.url()]));
    let exchanged = form(&site.posts("/token")[0].body);
    let hash = digest(&SHA256, exchanged["code_verifier"].as_bytes());
    assert_eq!(asked["code_challenge"], URL_SAFE_NO_PAD.encode(hash));
    assert_eq!([&asked["resource"], &exchanged["resource"]], [&site.url(); 2]);
    assert_eq!([&asked["scope"], &asked["client_id"]], ["read", "dynamic"]);
    user.assert_files_are_private();

    assert_eq!(user.call(&site, "read").stdout, "done\n");
    assert_eq!(user.run(&["probe", "--url", &format!("{}/", site.url())]).code, Some(0));
    let listed = user.run(&["login", "--list"]).stdout;
    assert_contains(&listed, &format!("{}  {}  renewable", site.url(), site.mock.url("")));
    assert!(!listed.contains("access-1"));

    let running = user.connect(MODERN, &[&site.url()]);
    assert_eq!(running.text("read", json!({})), "done");
    assert_contains(user.run(&["logout", &site.url()]).stdout, "revoked");
    let revoked = site.posts("/revoke").into_iter().map(|seen| form(&seen.body)["token"].clone());
    assert_eq!(revoked.collect::<Vec<_>>(), ["refresh-1", "access-1"]);
    assert_contains(running.call("read", json!({})), "standpipe login");
    assert_eq!(user.run(&["logout", &site.url()]).code, Some(1));
}

#[test]
fn logout_forgets_a_login_that_it_cannot_revoke_and_says_so() {
    let site = Site::start();
    let user = User::logged_in(&site);
    site.state().left.push("/revoke");
    let logout = user.spawn(&["logout", &site.url()]);
    (0..2).for_each(|_| site.mock.next().respond(503, "", ""));
    assert_contains(logout.finish().stderr, "its tokens may still be valid");
    assert_eq!(user.file(), None);
}

#[test]
fn with_no_browser_the_final_url_is_pasted() {
    let (site, user) = (Site::start(), User::new());
    let url = site.url();
    for verb in [&["login", &url][..], &["call", "read", "--login", "--url", &url]] {
        let process = user.spawn(&[verb, &["--no-browser"]].concat());
        let line = process.wait_log("open this in a browser");
        let request = line.rsplit(' ').next().unwrap();
        process.write("the-code\n");
        process.wait_log("paste the whole address");
        process.write(format!(" '{}' \r\n", site.approve(request)));
        assert_eq!(process.finish().code, Some(0));
        assert_eq!(user.run(&["logout", &url]).code, Some(0));
    }
    assert!(user.opened().is_empty());
}

#[test]
fn the_callback_outlasts_stray_and_slow_visitors() {
    let (site, user) = (Site::start(), User::new());
    let login = user.spawn(&["login", &site.url()]);
    let answer = site.approve(&user.page(0));
    let stall = |text: &str| {
        let mut socket = TcpStream::connect(address(&answer)).unwrap();
        socket.write_all(text.as_bytes()).map(|()| socket).unwrap()
    };
    let _held: Vec<_> =
        ["", "GET /callb", "\x16\x03\x01"].repeat(33).into_iter().map(stall).collect();
    for stray in
        [answer.replace("state=", "state=x"), format!("http://{}/favicon.ico", address(&answer))]
    {
        assert_contains(visit(&stray), "404 Not Found");
    }
    assert!(site.posts("/token").is_empty());
    assert_contains(visit(&answer), "200 OK");
    assert_eq!(login.finish().code, Some(0));
}

#[test]
fn an_answer_is_believed_only_from_the_issuer_and_stays_text() {
    let site = Site::start();
    let user = User::logged_in(&site);
    let denial = "error=access_denied&error_description=%3Cb%3E%1B[2J";
    for (from, to, expected) in [
        ("&iss=", "&other=", "has no iss"),
        ("iss=http", "error=a_lie&iss=https", "iss is not exactly"),
        ("code=the-code", denial, "answered access_denied"),
    ] {
        let earlier = user.opened().len();
        let login = user.spawn(&["login", &site.url()]);
        let page = visit(&site.approve(&user.page(earlier)).replace(from, to));
        let said = login.finish().stderr;
        assert_contains(&page, expected);
        assert_contains(&said, expected);
        assert!(!page.contains("<b>") && !said.contains('\x1b') && !said.contains("a_lie"));
    }
    assert_eq!(site.posts("/token").len(), 1);
    assert_eq!(user.call(&site, "read").code, Some(0), "the old login is kept");
}

#[test]
fn metadata_that_cannot_be_trusted_opens_no_browser() {
    let (site, user) = (Site::start(), User::new());
    for (path, change, expected) in [
        (ISSUER, json!({"authorization_endpoint": "file:///bin/sh"}), "neither an https URL"),
        (ISSUER, json!({"authorization_endpoint": "--help"}), "neither an https URL"),
        (ISSUER, json!({"issuer": site.mock.url("/other")}), "another issuer"),
        (ISSUER, json!({"code_challenge_methods_supported": ["plain"]}), "PKCE"),
        (ISSUER, json!({"code_challenge_methods_supported": null}), "PKCE"),
        (ISSUER, json!({"registration_endpoint": null}), "--client-id"),
        (RESOURCE, json!({"resource": site.mock.url("/other")}), "another resource"),
    ] {
        site.state().changes.clear();
        site.change(path, change);
        assert_contains(user.run(&["login", &site.url()]).stderr, expected);
    }
    assert!(user.opened().is_empty());
}

#[test]
fn a_url_reaches_the_browser_as_one_argument() {
    let (site, user) = (Site::start(), User::new());
    let endpoint = site.mock.url("/authorize;$(touch$IFS'x')?tenant=a");
    site.change(ISSUER, json!({"authorization_endpoint": endpoint}));
    assert!(user.log_in(&site, &[&site.url()]).starts_with(&format!("{endpoint}&")));
}

#[test]
fn what_real_authorization_servers_do_is_taken() {
    let (site, user) = (Site::start(), User::new());
    site.change(
        RESOURCE,
        json!({"authorization_servers": [site.mock.url("/")], "scopes_supported": null}),
    );
    site.change(ISSUER, json!({"code_challenge_methods_supported": null}));
    site.state().left.push("/token");
    let login = user.spawn(&["login", &site.url(), "--client-id", "mine"]);
    let answer = site.approve(&user.page(0));
    std::thread::scope(|scope| {
        scope.spawn(|| visit(&answer));
        site.state().issue();
        site.mock.next().respond(200, "", "access_token=access-1&expires_in=600&refresh_token=");
    });
    assert_eq!(login.finish().code, Some(0));
    assert_contains(user.run(&["login", "--list"]).stdout, "expires in 10m");
    assert_eq!(user.call(&site, "read").code, Some(0));
}

#[test]
fn a_clients_secret_is_not_given_to_another_issuer() {
    let (site, other, user) = (Site::start(), Site::start(), User::new());
    let url = site.url();
    user.log_in(&site, &[&url, "--client-id", "mine", "--client-secret-env", "SECRET"]);
    assert!(site.posts("/token")[0].header("authorization").unwrap().starts_with("Basic "));
    assert_eq!(query(&user.log_in(&site, &[&url]))["client_id"], "mine");

    site.change(RESOURCE, json!({"authorization_servers": [other.mock.url("")]}));
    assert_contains(user.run(&["login", &url]).stderr, "authorization server is now");
    assert!(other.mock.seen("POST").is_empty());
}

#[test]
fn a_mistake_in_the_flags_is_named_and_no_secret_is_quoted() {
    let (site, user) = (Site::start(), User::new());
    let taken = site.mock.address.port().to_string();
    for (flags, expected) in [
        (["--client-id=a", "--client-secret-env=s3cret!"], "name of a variable"),
        (["--client-id=a", "--client-secret-env=UNSET"], "not set"),
        (["--callback-port", &taken], "(callback-port)"),
    ] {
        let said = user.run(&[&["login", &site.url()], &flags[..]].concat()).stderr;
        assert_contains(&said, expected);
        assert!(!said.contains("s3cret"));
    }
}

#[test]
fn a_login_is_stored_where_a_server_without_the_shells_variables_asked_for_it() {
    let (site, user) = (Site::start(), User::new());
    assert_eq!(user.call(&site, "read").code, Some(69));
    let mut command = user.command(&["login", &site.url()]);
    command.env("XDG_STATE_HOME", user.0.path("elsewhere"));
    let login = Process::spawn(command);
    visit(&site.approve(&user.page(0)));
    assert_eq!(login.finish().code, Some(0));
    assert_eq!(user.call(&site, "read").code, Some(0));
}
