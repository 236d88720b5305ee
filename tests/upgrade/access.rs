//! TLS, and the gateway's own login.

use super::app::{App, admits, assert_error, filled, sent_back, tokens};
use super::certificate::Identity;
use super::*;

#[test]
fn the_new_process_has_the_new_certificate_and_passes_on_a_retry_that_came_by_tls() {
    let sandbox = Sandbox::new();
    let first = Identity::issue(&sandbox);
    let flags = [&CONTROL[..], &["--tls-cert", "cert.pem", "--tls-key", "key.pem"]].concat();
    let command = by_link(&sandbox, &sandbox.serve_child_command(&flags, &[]));
    let service = Service(sandbox.launch(command));
    let client = Client::open(&service, Via::Http, MODERN, all_capabilities());
    let call = |conn: Conn, params| conn.send(&client.post(client.message("tools/call", params)));
    let ask = json!({"name": "ask", "arguments": {"kind": "elicitation"}});
    let mut response = call(first.connect(&service), ask.clone());
    let question = response.json();

    let second = Identity::issue(&sandbox);
    service.upgrade();
    let reply = call(second.connect(&service), retry_params(ask, &question)).json();
    assert_eq!(parsed(&reply)[0]["action"], "accept");
    let echo = json!({"name": "echo", "arguments": {"text": "kept"}});
    assert_eq!(text(&call(response.into_conn(), echo).json()), "kept");
    service.wait_first_gone();
}

#[test]
fn a_login_goes_on_from_any_step_and_what_was_spent_or_revoked_stays_so() {
    let (sandbox, public) = (with_tokens(), "https://mcp.example");
    let oauth = ["--oauth", "--token-file", "tokens", "--public-url", public];
    let command = sandbox.serve_child_command(&[&CONTROL[..], &oauth].concat(), &[]);
    let service = Service::launch(&sandbox, &command);
    let app = App::new(&service);
    let (kept, revoked) = (app.log_in(ANN, public), app.log_in(ANN, public));
    let (page, unspent, spent) = (app.authorize(&[]), app.code(ANN, &[]), app.code(BOB, &[]));
    let form = filled(&service, page, BOB);
    tokens(app.redeem(&spent, &[]).send());
    app.revoke(&revoked.refresh);
    let client = service.bearer(&kept.access).client(Via::Http, LEGACY, all_capabilities());
    let mut call = client.start_tool("ask", json!({"kind": "elicitation"}));
    let question = call.next().unwrap();

    service.upgrade();
    client.answer(&question, json!({"action": "decline"}));
    assert_eq!(parsed(&call.reply()), json!([{"action": "decline"}]));
    service.wait_first_gone();
    for code in [&unspent, &sent_back(form.send())["code"]] {
        assert!(admits(&service, &tokens(app.redeem(code, &[]).send()).access));
    }
    assert!(admits(&service, &tokens(app.refresh(&kept.refresh, &[]).send()).access));
    assert_error(app.redeem(&spent, &[]).send(), 400, "invalid_grant");
    app.assert_dead(&revoked);
}

#[test]
fn only_an_upgrade_that_succeeds_ends_the_grants_of_a_removed_token() {
    let (sandbox, public) = (with_tokens(), "https://mcp.example");
    let oauth = ["--oauth", "--token-file", "tokens", "--public-url", public];
    let flags = [&CONTROL[..], &oauth].concat();
    sandbox.open("start");
    let command = sandbox.serve_child_command(&flags, &["--start-gate", "start"]);
    let service = Service::launch(&sandbox, &command);
    let app = App::new(&service);
    let login = app.log_in(ANN, public);
    let both = std::fs::read_to_string(sandbox.path("tokens")).unwrap();
    let without_ann = both.lines().find(|line| line.contains(BOB)).unwrap();

    sandbox.write("tokens", without_ann);
    sandbox.close("start");
    let verb = service.verb(&["upgrade"]);
    wait_until("the new child", || sandbox.started().len() == 2);
    signal(service.successor(1), Signal::KILL);
    assert_eq!(verb.finish().code, Some(69));
    let login = tokens(app.refresh(&login.refresh, &[]).send());

    sandbox.open("start");
    service.upgrade();
    service.wait_first_gone();
    sandbox.write("tokens", &both);
    assert_eq!(service.verb(&["reload"]).finish().code, Some(0));
    app.assert_dead(&login);
}
