//! How requests get to the remote: headers, TLS, proxies and delegates.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use crate::mock::{JSON, Mock, closed_port, join, tls_gateway};
use crate::support::*;
use crate::{DELEGATE, TOKEN, connect, first_reply, spawn};

fn client(process: Process) -> Client {
    Client::stdio(process, LEGACY, all_capabilities())
}

#[test]
fn a_header_takes_its_secret_from_the_environment() {
    let sandbox = Sandbox::new();
    let remote = sandbox.serve_child(&["--token-file", &sandbox.write("tokens", TOKEN)], &[]);
    for path in ["/mcp", "/sse"] {
        let args = [&remote.url(path), "--header", "Authorization: Bearer ${KEY}"];
        client(spawn(&sandbox, &args, &[("KEY", TOKEN)])).assert_served();
        let refused = first_reply(&spawn(&sandbox, &args, &[("KEY", "wrong")]), LEGACY);
        assert_contains(refused, "HTTP 401");
    }
}

#[test]
fn tls_trusts_a_private_authority_only_when_told() {
    let (remote, url, authority) = tls_gateway();
    connect(&remote.sandbox, MODERN, &[&url, "--ca-file", &authority]).assert_served();
    client(spawn(&remote.sandbox, &[&url], &[("SSL_CERT_FILE", &authority)])).assert_served();
    let refused = first_reply(&spawn(&remote.sandbox, &[&url], &[]), LEGACY);
    assert_contains(&refused, "its certificate is not trusted");
    assert_contains(&refused, "--ca-file");
}

#[test]
fn the_wrong_scheme_is_named() {
    let ((secure, url, _), plain) = (tls_gateway(), Gateway::start(&[], &[]));
    for (url, advice) in [
        (url.replace("https:", "http:"), "begin with https://"),
        (plain.url("/mcp").replace("http:", "https:"), "begin with http://"),
    ] {
        assert_contains(first_reply(&spawn(&secure.sandbox, &[&url], &[]), LEGACY), advice);
    }
}

#[test]
fn a_self_signed_certificate_is_trusted_unless_it_is_an_authoritys() {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
    for (is_ca, expected) in [
        (IsCa::ExplicitNoCa, "serverInfo"),
        (IsCa::Ca(BasicConstraints::Unconstrained), "CA:FALSE"),
    ] {
        let (sandbox, key) = (Sandbox::new(), KeyPair::generate().unwrap());
        let mut params = CertificateParams::new(["127.0.0.1".to_string()]).unwrap();
        params.is_ca = is_ca;
        let cert = sandbox.write("cert.pem", params.self_signed(&key).unwrap().pem());
        let flags =
            ["--tls-cert", &cert, "--tls-key", &sandbox.write("key.pem", key.serialize_pem())];
        let remote = sandbox.launch(sandbox.serve_child_command(&flags, &[]));
        let args = [&format!("https://{}/mcp", remote.host()), "--ca-file", &cert];
        assert_contains(first_reply(&spawn(&sandbox, &args, &[]), LEGACY), expected);
    }
}

#[test]
fn the_proxy_for_the_urls_scheme_is_used() {
    let remote = Gateway::start(&["--allow-host", "remote.invalid", "--no-auth"], &[]);
    let host = remote.host();
    let proxy = Mock::start(move |exchange| {
        exchange.write("HTTP/1.1 200 OK\r\n\r\n");
        join(&exchange.socket, &TcpStream::connect(&host).unwrap());
        None
    });
    let (_held, closed) = closed_port();
    let variables = [("http_proxy", &*proxy.url("")), ("HTTPS_PROXY", &format!("http://{closed}"))];
    client(spawn(&remote.sandbox, &["http://remote.invalid/mcp"], &variables)).assert_served();
    assert_eq!(proxy.seen("CONNECT")[0].target, "remote.invalid:80");
}

#[test]
fn connect_and_jwks_choose_their_proxy_alike() {
    let refusing = || {
        Mock::start(|exchange| {
            exchange.respond(500, "", "");
            None
        })
    };
    for (variable, exempt, is_proxied) in [
        ("http_proxy", "corp.test", true),
        ("http_proxy", "corp.test, 0X7F.1", false),
        ("https_proxy", "", false),
    ] {
        let (remote, proxy, sandbox) = (refusing(), refusing(), Sandbox::new());
        // The resolver reads this host as 127.0.0.1, and standpipe as a name.
        let origin = format!("http://0x7f.1:{}", remote.address.port());
        let url = format!("{}/t/{TOKEN}", origin.replace("//", "//me:hush@"));
        let variables = [(variable, &*proxy.url("")), ("NO_PROXY", exempt)];
        first_reply(&spawn(&sandbox, &[&url], &variables), LEGACY);
        let flags = ["--jwks", &url, "--issuer", "https://issuer.test", "--audience", "a"];
        let mut command = sandbox.serve_child_command(&flags, &[]);
        command.envs(variables);
        let gateway = sandbox.launch(command);

        gateway.wait_log(&format!("--jwks {origin}: "));
        gateway.wait_log("--jwks is plain http");
        assert!(!gateway.log().contains(TOKEN) && !gateway.log().contains("hush"));
        assert_eq!(!proxy.seen("CONNECT").is_empty(), is_proxied);
        assert_eq!(["initialize", "GET"].map(|it| remote.seen(it).is_empty()), [is_proxied; 2]);
    }
}

#[test]
fn jwks_follows_a_redirect() {
    let keys = Mock::start(|exchange| {
        match exchange.seen.target.as_str() {
            "/old" => exchange.respond(302, "Location: new\r\n", ""),
            _ => exchange.respond(200, JSON, r#"{"keys":[]}"#),
        }
        None
    });
    let flags = ["--jwks", &keys.url("/old"), "--issuer", "https://issuer.test", "--audience", "a"];
    Gateway::start(&flags, &[]).wait_log("key for signatures");
}

#[test]
fn loopback_is_never_sent_to_a_proxy() {
    let (remote, (_held, closed)) = (Gateway::start(&[], &[]), closed_port());
    let variables = [("http_proxy", &*format!("http://{closed}"))];
    client(spawn(&remote.sandbox, &[&remote.url("/mcp")], &variables)).assert_served();
}

#[test]
fn an_sse_endpoint_on_another_origin_gets_nothing() {
    let (other, sandbox) = (Mock::start(Some), Sandbox::new());
    let endpoint = other.url("/messages");
    let remote = Mock::start(move |exchange| {
        exchange.stream().write(format!("event: endpoint\ndata: {endpoint}\n\n"));
        None
    });
    let reply =
        first_reply(&spawn(&sandbox, &[&remote.url("/sse"), "--transport", "sse"], &[]), LEGACY);
    assert_contains(reply, &format!("points to {}, another origin", other.url("")));
    assert!(other.seen("initialize").is_empty());
}

fn script(sandbox: &Sandbox, body: &str) -> String {
    let path = sandbox.write("via.sh", format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[test]
fn via_sends_every_request_through_a_delegate_and_leaves_none_running() {
    for (revision, path) in [(MODERN, "/mcp"), (LEGACY, "/mcp"), (LEGACY, "/sse")] {
        let remote = Gateway::start(&[], &["--revision", "both"]);
        let sandbox = &remote.sandbox;
        // Only the delegate knows where the remote really is.
        let rewrite = format!("sed '1s/remote.invalid/{}/'", remote.host());
        let via = script(sandbox, &format!("echo $$ >>pids; env >>env; {rewrite} | '{DELEGATE}'"));
        let args = [
            &format!("http://remote.invalid{path}"),
            "--via",
            &via,
            "--header",
            &format!("A: {TOKEN}"),
        ];
        let client = connect(sandbox, revision, &args);
        assert_eq!(
            client
                .converse("tools/call", json!({"name": "ask", "arguments": {"kind": "sampling"}}))
                .0
                .len(),
            1
        );
        let mut call = client.hold("never");
        sandbox.wait_held("never");
        call.cancel();
        sandbox.wait_received("notifications/cancelled", 1);

        assert_eq!(client.process().finish().code, Some(0));
        let read = |name| std::fs::read_to_string(sandbox.path(name)).unwrap();
        read("pids").lines().for_each(|pid| wait_gone(pid.parse().unwrap()));
        assert!(!read("env").contains(TOKEN));
    }
}

#[test]
fn a_broken_delegate_is_named_and_not_quoted() {
    let sandbox = Sandbox::new();
    for (body, expected) in [
        ("cat", "the response has no status line (via)"),
        ("exit 3", "the delegate exited with status 3 (via)"),
        (r"printf 'HTTP/1.1 200 OK\n\n{'; exit 4", "the delegate exited with status 4"),
    ] {
        let args = [
            "http://remote.invalid/mcp",
            "--via",
            &script(&sandbox, body),
            "--header",
            &format!("A: {TOKEN}"),
        ];
        let process = spawn(&sandbox, &args, &[]);
        let reply = first_reply(&process, LEGACY);
        assert_contains(&reply, expected);
        assert!(!format!("{reply}{:?}", process.finish()).contains(TOKEN));
    }
}
