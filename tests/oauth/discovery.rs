//! The settings, the metadata, and registration.

use crate::*;

#[test]
fn what_it_lacks_is_named() {
    let sandbox = with_tokens();
    for (flags, cause) in [
        ("--oauth --public-url https://a.example", "--oauth needs --token-file"),
        ("--oauth --token-file tokens", "--oauth needs --public-url"),
        ("--oauth --token-file tokens --public-url http://a.example", "https or loopback"),
        ("--oauth --token-file tokens --public-url https://a.example --jwks k", "with --jwks"),
        ("--grants-file g", "needs --oauth"),
    ] {
        assert_contains(fails_to_start(&sandbox, &flags.split(' ').collect::<Vec<_>>()), cause);
    }
}

#[test]
fn without_the_flag_there_are_no_such_routes() {
    let gateway = guarded(&[], &[]);
    for path in ["/authorize", "/token", "/register", "/.well-known/oauth-authorization-server"] {
        assert_eq!(gateway.get(path).status, 401, "{path}");
        assert_eq!(gateway.bearer(ANN).get(path).status, 404, "{path}");
    }
}

#[test]
fn a_client_finds_its_way_from_the_url_as_typed_with_or_without_a_prefix() {
    for prefix in ["", "/tools/v1"] {
        let public = format!("{PUBLIC}{prefix}");
        let gateway = start_two(&public);
        let server =
            gateway.get(&format!("/.well-known/oauth-authorization-server{prefix}")).json();
        assert_eq!(server["issuer"], public);
        assert_eq!(server["token_endpoint"], format!("{public}/token"));
        assert_eq!(server["code_challenge_methods_supported"], json!(["S256"]));
        assert_eq!(server["token_endpoint_auth_methods_supported"][0], "none");
        assert_eq!(server["client_id_metadata_document_supported"], true);
        assert_eq!(gateway.get("/.well-known/oauth-authorization-server/other").status, 404);

        for (base, route) in
            [("", "/mcp"), ("", "/mcp/"), ("/servers/a", "/mcp"), ("/servers/a", "/mcp/")]
        {
            let (at, typed) =
                (gateway.at(&format!("{prefix}{base}")), format!("{public}{base}{route}"));
            let metadata = format!("/.well-known/oauth-protected-resource{prefix}{base}{route}");
            let refusal = at.post(route, "{}").send();
            let challenge = format!(r#"Bearer resource_metadata="{PUBLIC}{metadata}""#);
            assert_eq!(
                (refusal.status, refusal.header("www-authenticate")),
                (401, Some(&*challenge))
            );
            let resource = gateway.get(&metadata).json();
            assert_eq!(resource["resource"], typed);
            assert_eq!(resource["authorization_servers"], json!([public]));

            let tokens = App::new(&gateway.at(prefix)).log_in(ANN, &typed);
            assert!(at.bearer(&tokens.access).legacy().session.is_some());
        }
    }
}

#[test]
fn a_page_on_any_site_may_use_all_but_the_page_and_the_servers() {
    let gateway = start();
    let site = gateway.header("Origin", "https://site.example");
    let allowed = |response: Response| response.header("access-control-allow-origin") == Some("*");
    for path in ["/token", "/register", "/revoke", "/.well-known/oauth-authorization-server"] {
        let preflight =
            site.request("OPTIONS", path).header("Access-Control-Request-Method", "POST");
        assert!(allowed(preflight.send()) && allowed(site.get(path)), "{path}");
    }
    assert!(allowed(site.get("/.well-known/oauth-protected-resource/mcp")));
    let app = App::new(&gateway);
    assert!(allowed(app.moved(&site).redeem(&app.code(ANN, &[]), &[]).send()));
    assert!(!allowed(app.moved(&site).authorize(&[])));
    assert_eq!(site.bearer(ANN).get("/status").status, 403);
    assert_eq!(gateway.header("Host", "other.example").get("/authorize").status, 403);
}

#[test]
fn registration_keeps_what_it_can_use_and_refuses_the_rest() {
    let gateway = start();
    let register = |body: String| gateway.post("/register", body).send();
    let mixed = json!({"redirect_uris": ["app://cb", CALLBACK], "scope": "any"});
    assert_eq!(register(mixed.to_string()).json()["redirect_uris"], json!([CALLBACK]));
    for uris in [json!(null), json!(["http://app.example/cb"]), json!(vec![CALLBACK; 200])] {
        let body = json!({"redirect_uris": uris}).to_string();
        assert_error(register(body), 400, "invalid_redirect_uri");
    }
    assert_error(register("[]".into()), 400, "invalid_client_metadata");
    assert_eq!(register(" ".repeat(40_000)).status, 413);
}

#[test]
fn a_metadata_document_is_not_fetched_from_loopback_nor_through_a_proxy() {
    let mock = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    mock.set_nonblocking(true).unwrap();
    let (sandbox, port) = (with_tokens(), mock.local_addr().unwrap().port());
    let mut command = sandbox.serve_child_command(&FLAGS, &[]);
    command.env("HTTPS_PROXY", format!("http://127.0.0.1:{port}"));
    let gateway = sandbox.launch(command);
    for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        let app = App { at: gateway.endpoint.clone(), id: format!("https://{host}:{port}/c.json") };
        let mut page = app.authorize(&[]);
        page.assert_status(400);
        assert_contains(page.text(), "not public");
    }
    assert_eq!(mock.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
