//! An OAuth client and its person, a step at a time.

use std::collections::HashMap;

use url::form_urlencoded::{Serializer, parse};

use crate::*;

pub const CALLBACK: &str = "https://app.example/cb";
/// The example in RFC 7636.
pub const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

pub type Pairs<'a> = &'a [(&'a str, &'a str)];

/// `changes` replace the `usual` parameters of the same names.
fn encode(usual: Pairs, changes: Pairs) -> String {
    let kept = usual.iter().filter(|(name, _)| changes.iter().all(|(other, _)| other != name));
    Serializer::new(String::new()).extend_pairs(kept.chain(changes)).finish()
}

pub fn form(at: &Endpoint, path: &str, pairs: Pairs) -> Request {
    at.post(path, encode(&[], pairs)).header("Content-Type", "application/x-www-form-urlencoded")
}

/// The form of a page, filled in.
pub fn filled(at: &Endpoint, mut page: Response, token: &str) -> Request {
    page.assert_status(200);
    let html = page.text();
    let request = html.split(r#"name="request" value=""#).nth(1).unwrap().split('"').next();
    form(at, "/authorize", &[("request", request.unwrap()), ("token", token)])
}

/// The parameters that the browser takes back to the client.
#[track_caller]
pub fn sent_back(mut response: Response) -> HashMap<String, String> {
    response.assert_status(303);
    let (_, query) = response.header("location").unwrap().split_once('?').unwrap();
    parse(query.as_bytes()).into_owned().collect()
}

#[track_caller]
pub fn assert_error(mut response: Response, status: u16, code: &str) {
    response.assert_status(status);
    assert_eq!(response.json()["error"], code);
}

pub fn admits(gateway: &Endpoint, token: &str) -> bool {
    let status = gateway.bearer(token).get("/status").status;
    assert!(matches!(status, 200 | 401), "{status}");
    status == 200
}

pub struct Tokens {
    pub access: String,
    pub refresh: String,
}

#[track_caller]
pub fn tokens(mut response: Response) -> Tokens {
    response.assert_status(200);
    assert_eq!(response.header("cache-control"), Some("no-store"));
    let body = response.json();
    assert_eq!((&body["token_type"], &body["expires_in"]), (&json!("Bearer"), &json!(900)));
    let text = |name: &str| body[name].as_str().unwrap().to_owned();
    Tokens { access: text("access_token"), refresh: text("refresh_token") }
}

pub struct App {
    pub at: Endpoint,
    pub id: String,
}

impl App {
    pub fn new(at: &Endpoint) -> App {
        App::register(at, json!({"client_name": "App", "redirect_uris": [CALLBACK]}))
    }

    pub fn register(at: &Endpoint, metadata: Value) -> App {
        let mut response = at.post("/register", metadata).send();
        response.assert_status(201);
        App { at: at.clone(), id: response.json()["client_id"].as_str().unwrap().into() }
    }

    pub fn moved(&self, to: &Endpoint) -> App {
        App { at: to.clone(), id: self.id.clone() }
    }

    pub fn authorize(&self, changes: Pairs) -> Response {
        let usual = [
            ("client_id", &*self.id),
            ("response_type", "code"),
            ("redirect_uri", CALLBACK),
            ("state", "a b&c"),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
        ];
        self.at.get(&format!("/authorize?{}", encode(&usual, changes)))
    }

    pub fn code(&self, token: &str, changes: Pairs) -> String {
        sent_back(filled(&self.at, self.authorize(changes), token).send())["code"].clone()
    }

    fn token_request(&self, usual: Pairs, changes: Pairs) -> Request {
        let usual = [usual, &[("client_id", &self.id)]].concat();
        form(&self.at, "/token", &[]).body(encode(&usual, changes))
    }

    pub fn redeem(&self, code: &str, changes: Pairs) -> Request {
        let usual = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", CALLBACK),
        ];
        self.token_request(&usual, changes)
    }

    pub fn refresh(&self, token: &str, changes: Pairs) -> Request {
        self.token_request(&[("grant_type", "refresh_token"), ("refresh_token", token)], changes)
    }

    pub fn log_in(&self, token: &str, resource: &str) -> Tokens {
        let resource = [("resource", resource)];
        tokens(self.redeem(&self.code(token, &resource), &resource).send())
    }

    pub fn revoke(&self, token: &str) {
        form(&self.at, "/revoke", &[("token", token)]).send().assert_status(200);
    }

    #[track_caller]
    pub fn assert_dead(&self, tokens: &Tokens) {
        assert!(!admits(&self.at, &tokens.access));
        assert_error(self.refresh(&tokens.refresh, &[]).send(), 400, "invalid_grant");
    }
}
