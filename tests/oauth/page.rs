//! `/authorize` and its form.

use crate::*;

#[test]
fn the_page_names_the_client_as_text_and_cannot_be_framed() {
    let gateway = start();
    let name = format!("<script>\u{202e}\"&{}", "x".repeat(9000));
    let app = App::register(&gateway, json!({"client_name": name, "redirect_uris": [CALLBACK]}));
    let mut page = app.authorize(&[("state", "\"><script>")]);
    assert_eq!(page.header("x-frame-options"), Some("DENY"));
    assert_contains(page.header("content-security-policy").unwrap(), "frame-ancestors 'none'");
    let html = page.text();
    assert_contains(&html, "<bdi>&lt;script&gt;&quot;&amp;xxx");
    assert_contains(&html, "<dd>https://app.example</dd>");
    assert!(!html.contains("<script") && html.len() < 4000, "{html}");
}

#[test]
fn an_error_is_shown_until_the_redirect_uri_is_known_to_be_the_clients() {
    let gateway = start();
    let (app, long) = (App::new(&gateway), "s".repeat(5000));
    let cases: [Pairs; 6] = [
        &[("client_id", "")],
        &[("client_id", &app.id[1..])],
        &[("redirect_uri", "https://other.example/cb"), ("response_type", "token")],
        &[("redirect_uri", "https://app.example/cb/")],
        &[("redirect_uri", CALLBACK), ("redirect_uri", "https://other.example/cb")],
        &[("state", &long)],
    ];
    for changes in cases {
        let mut page = app.authorize(changes);
        assert_eq!((page.status, page.header("location")), (400, None), "{changes:?}");
        assert_contains(page.text(), "cannot go on");
    }
}

#[test]
fn any_other_error_goes_back_to_loopback_at_once_and_to_a_site_only_by_a_click() {
    let gateway = start();
    let (local, site) = ("http://127.0.0.1/cb", r#"https://app.example/"><b>"#);
    let app = App::register(&gateway, json!({"redirect_uris": [local, site]}));
    for (mistake, error) in [
        (("response_type", "token"), "unsupported_response_type"),
        (("code_challenge_method", "plain"), "invalid_request"),
        (("code_challenge_method", ""), "invalid_request"),
        (("code_challenge", ""), "invalid_request"),
        (("resource", "https://other.example/mcp"), "invalid_target"),
    ] {
        let back = sent_back(app.authorize(&[mistake, ("redirect_uri", local)]));
        assert_eq!([&back["error"], &back["state"], &back["iss"]], [error, "a b&c", PUBLIC]);
        assert!(!back.contains_key("code"));

        let mut page = app.authorize(&[mistake, ("redirect_uri", site)]);
        assert_eq!((page.status, page.header("location")), (400, None));
        let html = page.text();
        assert_contains(&html, &back["error_description"]);
        let link =
            format!(r#"<a href="https://app.example/&quot;&gt;&lt;b&gt;?error={error}&amp;"#);
        assert_contains(&html, &link);
        let rest =
            r#"&amp;state=a+b%26c&amp;iss=https%3A%2F%2Fmcp.example">https://app.example</a>"#;
        assert_contains(&html, rest);
    }
}

#[test]
fn a_denial_goes_back_with_the_state_and_the_issuer() {
    let gateway = start();
    let deny = filled(&gateway, App::new(&gateway).authorize(&[]), "");
    let back = sent_back(deny.clone().body([&deny.body.unwrap()[..], b"&deny=1"].concat()).send());
    assert_eq!([&back["error"], &back["state"], &back["iss"]], ["access_denied", "a b&c", PUBLIC]);
    assert!(!back.contains_key("code"));
}

#[test]
fn a_client_that_asks_for_a_scheme_of_its_own_is_told_why_not() {
    let gateway = start();
    let app = App::register(&gateway, json!({"redirect_uris": ["app://cb", CALLBACK]}));
    let mut page = app.authorize(&[("redirect_uri", "app://cb")]);
    assert_eq!((page.status, page.header("location")), (400, None));
    assert_contains(page.text(), "must be an https or loopback URL");
}

#[test]
fn a_loopback_client_may_use_any_port_and_the_page_warns_of_it() {
    let gateway = start();
    let app = App::register(&gateway, json!({"redirect_uris": ["http://127.0.0.1/cb?k=v"]}));
    let asked = [("redirect_uri", "http://127.0.0.1:4321/cb?k=v")];
    assert_contains(app.authorize(&asked).text(), "a program on this device");
    let response = filled(&gateway, app.authorize(&asked), ANN).send();
    assert_contains(response.header("location").unwrap(), "http://127.0.0.1:4321/cb?k=v&code=");
    let back = sent_back(response);
    assert_eq!([&back["state"], &back["iss"]], ["a b&c", PUBLIC]);
    tokens(app.redeem(&back["code"], &asked).send());
}

#[test]
fn a_form_is_taken_only_from_the_page_itself() {
    let gateway = start_in(&with_tokens(), &["--allow-origin", "*"]);
    let post = filled(&gateway, App::new(&gateway).authorize(&[]), ANN);
    for (name, value, status) in [
        ("Origin", PUBLIC, 303),
        ("Sec-Fetch-Site", "same-origin", 303),
        ("Origin", "https://other.example", 403),
        ("Origin", "http://localhost", 403),
        ("Origin", "null", 403),
        ("Sec-Fetch-Site", "same-site", 403),
        ("Sec-Fetch-Site", "cross-site", 403),
    ] {
        assert_eq!(post.clone().header(name, value).send().status, status, "{value}");
    }
    let forged = form(&gateway, "/authorize", &[("request", "AQ"), ("token", ANN)]);
    assert_eq!(forged.send().status, 400);
}

#[test]
fn wrong_guesses_slow_the_page_and_lock_nobody_out() {
    let gateway = start();
    let app = App::new(&gateway);
    let earlier = app.log_in(ANN, PUBLIC);
    // Nor can a client let in another with what it was given.
    let guess = filled(&gateway, app.authorize(&[]), &earlier.access);
    for waiting in [(); 40].map(|()| guess.start()).into_iter().take(2) {
        let mut page = waiting.response();
        page.assert_status(403);
        assert_contains(page.text(), "That token is not valid");
    }
    let began = std::time::Instant::now();
    let code = app.code(&format!(" ann {ANN}\n"), &[]);
    assert!(began.elapsed().as_millis() >= 400);
    let later = tokens(app.redeem(&code, &[]).send());
    assert!(admits(&gateway, &later.access));

    gateway.wait_log("a wrong token was entered");
    gateway.wait_log(r#""ann" let in the client "App" at https://app.example"#);
    for secret in [ANN, &code, &earlier.access, &later.refresh] {
        assert!(!gateway.log().contains(secret));
    }
}
