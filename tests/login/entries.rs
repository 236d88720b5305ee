//! `url` entries: their `oauth` keys, and their recovery after a login.

use crate::mock::closed_port;
use crate::site::{form, query};
use crate::*;

fn serve(user: &User, file: &str, config: impl ToString) -> Gateway {
    let config = user.0.write(file, config);
    user.0.launch(user.command(&["serve", "--listen", "127.0.0.1:0", "--config", &config]))
}

fn one(entry: Value) -> Value {
    json!({"mcpServers": {"far": entry}})
}

/// What follows `standpipe login` in the advice that the gateway logs.
fn advised(gateway: &Gateway) -> String {
    let line = gateway.wait_log("run `standpipe login ");
    line.split_once("`standpipe login ").unwrap().1.split('`').next().unwrap().to_owned()
}

#[test]
fn a_parked_entry_recovers_after_a_login_with_no_call_and_shows_no_secret() {
    at_once(["shared", "session", "caller"], |mode| {
        let (site, user) = (Site::start(), User::new());
        let url = site.mock.url("/mcp/s3cretPath?key=s3cret");
        let gateway = serve(&user, "config.json", one(json!({"url": url, "mode": mode})));
        let client = gateway.legacy();
        assert!(client.tool_names().is_empty());
        client.listen(&[]);
        let request = user.log_in(&site, &[&advised(&gateway)]);
        while client.notification()["method"] != "notifications/tools/list_changed" {}
        assert_eq!(client.tool_names(), ["far__read", "far__write"], "{mode}");
        assert_eq!(client.text("far__read", json!({})), "done");
        let listed = user.run(&["login", "--list"]).stdout;
        assert!(
            !format!("{}{}{request}{listed}", gateway.log(), gateway.status()).contains("s3cret")
        );
        user.assert_files_are_private();
    });
}

#[test]
fn a_url_with_a_key_is_not_stored_for_a_server_that_does_not_ask_for_oauth() {
    let (site, user) = (Site::start(), User::new());
    site.state().left.push("/mcp");
    let gateway = serve(&user, "config.json", one(json!({"url": site.mock.url("/mcp?key=old")})));
    (0..2).for_each(|_| site.mock.next().respond(401, "", ""));
    assert_eq!(advised(&gateway), "URL");
    assert!(!user.logins().exists());
}

#[test]
fn each_clients_keys_reach_the_login() {
    let site = Site::start();
    let (url, (_held, address)) = (site.url(), closed_port());
    let port = address.port();
    let uri = format!("http://127.0.0.1:{port}/back");
    let codex = format!(
        "[mcp_servers.far]\nurl = '{url}'\nscopes = ['a', 'b']\noauth_resource = 'urn:r'\n\
         oauth = {{ client_id = 'mine', callback_url = '{uri}' }}"
    );
    let entry = |key: &str, value: Value| one(json!({"url": url, key: value})).to_string();
    let ours = json!({"client-id": "mine", "client-secret-env": "SECRET", "scope": ["a", "b"]});
    let claude = json!({"clientId": "mine", "scopes": "a b", "callbackPort": port});
    let cursor = json!({
        "CLIENT_ID": "mine", "CLIENT_SECRET": "${env:SECRET}", "scopes": ["a", "b"],
        "callbackPort": port,
    });
    let gemini = json!({
        "enabled": true, "clientId": "mine", "scopes": ["a", "b"], "redirectUri": uri,
        "audiences": ["x"], "authorizationUrl": site.mock.url("/own"),
        "tokenUrl": site.mock.url("/token"),
    });
    let opencode = json!({
        "clientId": "mine", "clientSecret": "{env:SECRET}", "scope": "a b", "callbackPort": port,
    });
    let opencode = json!({"mcp": {"far": {"type": "remote", "url": url, "oauth": opencode}}});
    let local = format!("localhost%3A{port}%2Fcallback");
    for (file, config, has_secret, expected) in [
        ("config.json", entry("oauth", ours), true, "127.0.0.1"),
        (".mcp.json", entry("oauth", claude), false, &local),
        (".cursor/mcp.json", entry("auth", cursor), true, &local),
        (".gemini/settings.json", entry("oauth", gemini), false, "/own?"),
        ("opencode.json", opencode.to_string(), true, "%2Fmcp%2Foauth%2Fcallback"),
        (".codex/config.toml", codex, false, "resource=urn%3Ar"),
    ] {
        let user = User::new();
        let gateway = serve(&user, file, config);
        let request = user.log_in(&site, &[&advised(&gateway)]);
        assert_contains(&request, expected);
        assert_eq!([&query(&request)["client_id"], &query(&request)["scope"]], ["mine", "a b"]);
        let exchange = site.posts("/token").pop().unwrap();
        assert_eq!(exchange.header("authorization").is_some(), has_secret, "{file}");
        assert_eq!(form(&exchange.body)["redirect_uri"], query(&request)["redirect_uri"]);
        assert!(!gateway.log().contains("ignored") && !gateway.log().contains("hunter2"), "{file}");
    }
}

#[test]
fn a_client_secret_may_come_from_a_command_which_check_does_not_run() {
    let (site, user) = (Site::start(), User::new());
    user.0.write("vault", "from-vault\n");
    let oauth = json!({"client-id": "mine", "client-secret": "${cmd:touch ran; cat vault}"});
    let config = one(json!({"url": site.url(), "oauth": oauth}));
    let checked = user.run(&["check", "--config", &user.0.write("config.json", &config)]);
    assert_contains(checked.stderr, "oauth: ${cmd:...} was not run");
    assert!(!user.0.dir().join("ran").exists());

    let gateway = serve(&user, "config.json", config);
    user.log_in(&site, &[&advised(&gateway)]);
    let exchange = site.posts("/token").pop().unwrap();
    // This is `mine:from-vault`.
    assert_eq!(exchange.header("authorization"), Some("Basic bWluZTpmcm9tLXZhdWx0"));
    assert!(!format!("{}{}", gateway.log(), gateway.status()).contains("from-vault"));
}

#[test]
fn an_entry_may_log_in_by_itself() {
    let (site, user) = (Site::start(), User::new());
    let gateway =
        serve(&user, "config.json", one(json!({"url": site.url(), "oauth": {"login": true}})));
    visit(&site.approve(&user.page(0)));
    assert_eq!(gateway.modern().text("far__read", json!({})), "done");
}

#[test]
fn an_entry_with_a_credential_of_its_own_never_gets_the_login() {
    let site = Site::start();
    let user = User::logged_in(&site);
    for (key, value) in [
        ("oauth", json!(false)),
        ("oauth", json!({"enabled": false})),
        ("headers", json!({"authorization": "Bearer mine"})),
        ("headersHelper", json!(r#"echo '{"Authorization": "Bearer mine"}'"#)),
        ("env-from-header", json!({"X-Key": "KEY"})),
    ] {
        let gateway = serve(&user, "config.json", one(json!({"url": site.url(), key: value})));
        let client = gateway.at("/servers/far").header("X-Key", "theirs").modern();
        assert_contains(client.call("read", json!({})), "HTTP 401");
    }
}

#[test]
fn check_names_a_mistake_under_oauth() {
    let (site, user) = (Site::start(), User::new());
    for (oauth, expected) in [
        (json!({"clientid ": "a", "calback-port": 1}), "did you mean \"callback-port\"?"),
        (json!({"callbackPort": 70000}), "oauth: callbackPort:"),
        (json!({"tokenUrl": "ftp://127.0.0.1/"}), "oauth: tokenUrl:"),
        (json!({"client-secret-env": "s3cret!"}), "not the secret"),
        (json!({"redirectUri": "cursor://back"}), "redirectUri is ignored"),
        (json!("please"), "must be an object"),
    ] {
        let config = user.0.write("config.json", one(json!({"url": site.url(), "oauth": oauth})));
        let Ran { stdout, stderr, .. } = user.run(&["check", "--config", &config]);
        assert_contains(format!("{stdout}{stderr}"), expected);
        assert!(!stdout.contains("s3cret") && !stderr.contains("s3cret"));
    }
}
