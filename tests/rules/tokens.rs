//! Groups follow the token that a request has, and a stream lasts only as long as its own.

use std::time::UNIX_EPOCH;

use crate::signer::Signer;
use crate::*;

fn serve_with_jwts(servers: impl Fn(&Sandbox) -> Value) -> (Gateway, Signer) {
    let (sandbox, signer) = (with_tokens(), Signer::new("one"));
    write_servers(&sandbox, json!({}), servers(&sandbox));
    (sandbox.serve(&signer.trusted(&sandbox, &["--config", "mcp.json"])), signer)
}

#[test]
fn a_session_has_the_groups_of_its_latest_token() {
    let read_only = for_interns("read-only", true);
    let (gateway, signer) = serve_with_jwts(|it| json!({"a": entry(it, FILES, read_only.clone())}));
    let [free, intern] = [json!([]), json!(["staff", "interns"])]
        .map(|groups| gateway.bearer(&signer.token(json!({"sub": "cy", "groups": groups}))));
    for ((free, prefix), (intern, _)) in routes(&free).into_iter().zip(routes(&intern)) {
        for mut client in [free.legacy(), free.sse()] {
            client.listen(&[]);
            assert_allowed(&client, prefix, "wipe");
            client.endpoint = Some(intern.clone());
            assert_denied(&client, prefix, "wipe");
            assert_eq!(client.notification()["method"], TOOLS_CHANGED);
            assert_eq!(tools(&client, prefix), ["list", "read"]);

            // A reload, too, finds it among the interns.
            reload(&gateway, FILES, for_interns("allow-tools", "list"));
            assert_eq!(client.notification()["method"], TOOLS_CHANGED);
            reload(&gateway, FILES, read_only.clone());
            assert_eq!(client.notification()["method"], TOOLS_CHANGED);
            client.endpoint = Some(free.clone());
            assert_allowed(&client, prefix, "wipe");
        }
    }
}

#[test]
fn a_session_hears_no_more_of_a_server_whose_group_it_has_left() {
    let keys = json!({"allow-callers": ["group:ops"]});
    let (gateway, signer) = serve_with_jwts(|it| json!({"a": entry(it, "", keys.clone())}));
    let [member, former] = [json!(["ops"]), json!([])]
        .map(|groups| gateway.bearer(&signer.token(json!({"groups": groups}))));
    let mut client = member.legacy();
    client.listen(&["test://scripted/readme"]);
    client.endpoint = Some(former);
    assert!(tools(&client, "").is_empty());
    assert_eq!(client.notification()["method"], TOOLS_CHANGED);
    gateway.sandbox.wait_received("resources/unsubscribe", 1);
    client.endpoint = Some(member);
    client.result("ping", json!({}));
    gateway.sandbox.wait_received("resources/subscribe", 2);
}

#[test]
fn streams_end_when_their_token_expires_and_a_call_in_flight_finishes() {
    let (gateway, signer) = serve_with_jwts(|it| json!({"a": entry(it, "", json!({}))}));
    let (route, now) = (gateway.at("/servers/a"), || UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
    let lasting = route.bearer(&signer.token(json!({"exp": 1e15}))).sse();
    // On a busy machine the token may expire before all is open.
    let (expires, [mut legacy, modern, sse]) = [2.0, 6.0, 20.0]
        .into_iter()
        .find_map(|life| {
            let expires = now() + life;
            let brief = route.bearer(&signer.token(json!({"exp": expires})));
            let opened = std::panic::catch_unwind(|| {
                let clients = [brief.legacy(), brief.modern(), brief.sse()];
                clients.iter().for_each(|client| client.listen(&[]));
                clients
            });
            Some((expires, opened.ok().filter(|_| now() + life * 0.75 < expires)?))
        })
        .unwrap();
    let call = legacy.hold("gate");
    gateway.sandbox.wait_held("gate");
    assert_eq!([legacy.read(), modern.read()], [None, None]);
    assert!(now() >= expires);
    assert_contains(sse.stream.lock().as_mut().unwrap().text(), "has expired");
    gateway.sandbox.open("gate");
    assert_eq!(text(&call.reply()), "gate");
    lasting.assert_served();

    legacy.endpoint = Some(route.bearer(&signer.token(json!({}))));
    legacy.listen(&[]);
    lasting.text("change", json!({}));
    assert_eq!(legacy.notification()["method"], TOOLS_CHANGED);
}

#[test]
fn a_reload_that_fails_still_applies_the_token_file_but_admits_nobody_new() {
    const CY: &str = "cy-0b7d51e6c3a9f284";
    const NEW: &str = "ann-5e08c1d94b7a2f63";
    let gateway = serve(FILES, json!({}));
    let status = |token| gateway.bearer(token).get("/status").status;
    let bob = gateway.bearer(BOB).sse();
    let first_rule = |key: &str| json!({"rules": [{"callers": "cy", key: true}]});
    write(&gateway.sandbox, FILES, first_rule("readonly"));
    assert_contains(gateway.reload(), "nothing has changed");
    gateway.sandbox.write("tokens", format!("ann {NEW}\ncy {CY}\n"));
    assert_contains(gateway.reload(), "only the token file was applied, less its new callers");
    assert_eq!([ANN, BOB, NEW, CY].map(status), [401, 401, 200, 401]);
    assert_contains(bob.stream.lock().as_mut().unwrap().text(), "no longer valid");

    reload(&gateway, FILES, first_rule("read-only"));
    assert_eq!(tools(&gateway.bearer(CY).legacy(), "a__"), ["list", "read"]);
}
