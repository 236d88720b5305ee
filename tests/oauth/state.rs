//! Restarts, replicas, and the file of grants.

use std::os::unix::fs::PermissionsExt;

use crate::*;

const FILE: [&str; 2] = ["--grants-file", "grants"];

#[test]
fn a_kill_logs_nobody_out_and_revives_nothing() {
    let first = start();
    let app = App::new(&first);
    let code = app.code(ANN, &[]);
    tokens(app.redeem(&code, &[]).send());
    let [kept, revoked] = [(); 2].map(|()| app.log_in(ANN, PUBLIC));
    app.revoke(&revoked.refresh);
    first.process.signal(Signal::KILL);
    first.process.wait();

    let second = start_in(&first.sandbox, &[]);
    let app = app.moved(&second);
    assert!(admits(&second, &kept.access));
    tokens(app.refresh(&kept.refresh, &[]).send());
    app.assert_dead(&revoked);
    assert_error(app.redeem(&code, &[]).send(), 400, "invalid_grant");
}

#[test]
fn the_same_settings_on_stdio_leave_the_grants_alone() {
    let gateway = start();
    let app = App::new(&gateway);
    let given = app.log_in(ANN, PUBLIC);
    let command = gateway.sandbox.serve_child_command(&[&FLAGS[..], &["--stdio"]].concat(), &[]);
    Client::stdio(Process::spawn(command), LEGACY, json!({})).assert_served();
    tokens(app.refresh(&given.refresh, &[]).send());
}

#[test]
fn a_config_file_turns_it_on_and_a_reload_cannot_move_it() {
    let sandbox = with_tokens();
    let write = |oauth, url| {
        let servers = json!({"a": sandbox.entry(&[])});
        let settings = json!({"oauth": oauth, "public-url": url, "token-file": "tokens"});
        sandbox.write("servers.json", json!({"standpipe": settings, "mcpServers": servers}))
    };
    let gateway = sandbox.serve(&["--config", &write(true, PUBLIC)]);
    let given = App::new(&gateway).log_in(ANN, PUBLIC);
    for (oauth, url) in [(false, PUBLIC), (true, "https://other.example")] {
        write(oauth, url);
        assert_contains(gateway.reload(), "needs a restart");
        assert!(admits(&gateway, &given.access));
    }
}

#[test]
fn replicas_that_share_the_file_act_as_one() {
    let sandbox = with_tokens();
    let [one, two] = [(); 2].map(|()| start_in(&sandbox, &[]));
    let (here, page) = (App::new(&one), |app: &App| app.authorize(&[]));
    let there = here.moved(&two);
    let code = &sent_back(filled(&two, page(&here), ANN).send())["code"];
    let first = tokens(here.redeem(code, &[]).send());
    let second = tokens(there.refresh(&first.refresh, &[]).send());
    assert!(admits(&one, &second.access) && admits(&two, &first.access));
    there.revoke(&second.refresh);
    wait_until("the other replica to notice", || !admits(&one, &second.access));

    let code = here.code(ANN, &[]);
    let racing = [&here, &there].map(|app| app.redeem(&code, &[]).start());
    assert_eq!(racing.map(|conn| conn.response().status).iter().sum::<u16>(), 200 + 400);
}

#[test]
fn a_replica_with_another_file_takes_access_tokens_and_no_refresh() {
    let one = start();
    let two = start_in(&one.sandbox, &FILE);
    let app = App::new(&one);
    let given = app.log_in(ANN, PUBLIC);
    assert!(admits(&two, &given.access));
    assert_error(app.moved(&two).refresh(&given.refresh, &[]).send(), 400, "invalid_grant");
    app.moved(&two).revoke(&given.access);
    assert!(!admits(&two, &given.access));
}

#[test]
fn strangers_add_nothing_to_the_file_and_it_holds_no_token() {
    let gateway = start_in(&with_tokens(), &FILE);
    let (app, path) = (App::new(&gateway), gateway.sandbox.dir().join("grants"));
    let given = app.log_in(ANN, PUBLIC);
    let before = std::fs::read_to_string(&path).unwrap();
    let stranger = App::new(&gateway);
    assert_eq!(filled(&gateway, stranger.authorize(&[]), "guess").send().status, 403);
    assert_eq!(stranger.refresh("guess", &[]).send().status, 400);
    stranger.revoke("guess");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), before);
    assert!([ANN, &given.access, &given.refresh].iter().all(|token| !before.contains(token)));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_damaged_file_grants_nothing_and_logs_nobody_out() {
    let gateway = start_in(&with_tokens(), &FILE);
    let (app, sandbox) = (App::new(&gateway), &gateway.sandbox);
    let given = app.log_in(ANN, PUBLIC);
    let good = std::fs::read_to_string(sandbox.path("grants")).unwrap();
    for (text, cause) in [(&good[..20], "damaged"), (r#"{"format":2,"grants":[]}"#, "format, 2,")] {
        sandbox.write("grants", text);
        assert_error(app.refresh(&given.refresh, &[]).send(), 503, "temporarily_unavailable");
        assert_contains(fails_to_start(sandbox, &[&FLAGS[..], &FILE].concat()), cause);
    }
    let nowhere = [&FLAGS[..], &["--grants-file", "tokens/grants"]].concat();
    assert_contains(fails_to_start(sandbox, &nowhere), "(--grants-file)");
    sandbox.write("grants", good);
    let next = tokens(app.refresh(&given.refresh, &[]).send());
    std::fs::remove_file(sandbox.path("grants")).unwrap();
    assert_error(app.refresh(&next.refresh, &[]).send(), 400, "invalid_grant");
}

#[test]
fn what_format_1_stored_still_opens() {
    let stored: Value = serde_json::from_str(include_str!("stored/format-1.json")).unwrap();
    let text = |name: &str| stored[name].as_str().unwrap();
    let sandbox = with_tokens();
    sandbox.write("secret", text("secret"));
    sandbox.write("grants", &stored["grants"]);
    let gateway = start_in(&sandbox, &FILE);
    let app = App { at: gateway.endpoint.clone(), id: text("client_id").into() };
    let secret = [("client_secret", text("client_secret"))];

    assert_contains(app.authorize(&[]).text(), "<bdi>App</bdi>");
    let posted = form(&gateway, "/authorize", &[("request", text("form")), ("token", ANN)]);
    tokens(app.redeem(&sent_back(posted.send())["code"], &secret).send());
    tokens(app.redeem(text("code"), &secret).send());
    assert_error(app.redeem(text("expired_code"), &secret).send(), 400, "invalid_grant");
    tokens(app.refresh(text("refresh_token"), &secret).send());
    let access = ["access_token", "expired_access_token", "revoked_access_token"];
    assert_eq!(access.map(|name| admits(&gateway, text(name))), [true, false, false]);
}
