//! What a stranger sends to the authorization server: a form, a client's metadata, a redirect URI,
//! and its signed values.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/access/signer.rs"]
mod access;
#[path = "../../src/access/authserver/client.rs"]
mod client;
#[path = "../../src/access/authserver/form.rs"]
mod form;
#[allow(dead_code)]
#[path = "../../src/access/authserver/signed.rs"]
mod signed;
#[allow(dead_code)]
#[path = "../../src/config/url.rs"]
pub mod written_url;

mod config {
    pub use crate::written_url as url;
}

use access::Signer;
use client::{Client, document_url, redirect_url};
use form::Form;
use serde_json::json;
use signed::{Grant, Mint, TokenKind, id_of};

const ISSUER: &str = "https://mcp.example";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = &*String::from_utf8_lossy(input);
    // libFuzzer learns the values that are compared below, and would replay one under a fixed secret.
    let signer = Signer::new(input);
    let mint = Mint::new(signer.clone(), ISSUER);

    if let Some(value) = Form::parse(input).ok().as_ref().and_then(|form| form.get("a")) {
        let mut pairs = url::form_urlencoded::parse(input);
        assert!(pairs.all(|(name, other)| name != "a" || other.is_empty() || other == value));
    }

    for start in ["", "https://", "http://127.0.0.1", "https://app.example/"] {
        check_url(&format!("{start}{text}"));
    }

    let named =
        json!({"client_name": text, "redirect_uris": [format!("https://a/{text}"), "https://a"]});
    let clients = [Client::from_metadata(&named), Client::from_document("https://a/b", input)];
    for client in clients.into_iter().flatten() {
        let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        assert!(!client.name.contains(char::is_control) && !client.name.contains(reorders));
        assert!(client.name.chars().count() <= 61);
        assert_eq!(mint.open_client_id(&mint.client_id(&client)), Some(client));
    }

    let grant = Grant { id: id_of(text), holder: [1; 16], client: [2; 16], audience: text.into() };
    let token = mint.token(TokenKind::Access, &grant, 7);
    assert_eq!(mint.open_token(TokenKind::Access, token.as_bytes()), Some((grant, 7)));
    assert_eq!((opens(&mint, &token), opens(&mint, text)), (1, 0));

    // What another release, holding the same secret, might have signed.
    for purpose in ["oauth client", "oauth form", "oauth code", "oauth refresh token"] {
        let signed = signer.sign(&[purpose.as_bytes(), ISSUER.as_bytes()], input);
        assert!(opens(&mint, &signed) <= usize::from(input.first() == Some(&1)));
    }
});

/// The `url` crate reads a URL as a browser does.
fn check_url(text: &str) {
    if let Some(ours) = redirect_url(text).or_else(|| document_url(text)) {
        assert!(text.bytes().all(|byte| byte.is_ascii_graphic()));
        if let Ok(theirs) = url::Url::parse(text) {
            assert!(theirs.username().is_empty() && theirs.password().is_none());
            assert!(theirs.fragment().is_none() && theirs.port() == ours.port());
            assert!(theirs.domain().is_none_or(|host| host.eq_ignore_ascii_case(ours.host())));
        }
    }
    let client = Client::from_metadata(&json!({"redirect_uris": ["http://127.0.0.1/"]})).unwrap();
    if let Some(allowed) = client.redirect(Some(text)) {
        let mut theirs = url::Url::parse(allowed).unwrap();
        theirs.set_port(None).unwrap();
        assert_eq!(theirs.as_str(), "http://127.0.0.1/");
    }
}

/// As how many kinds of value the text opens.
fn opens(mint: &Mint, text: &str) -> usize {
    let kinds = [
        mint.open_client_id(text).is_some(),
        mint.open_form(text).is_some(),
        mint.open_code(text).is_some(),
        mint.open_token(TokenKind::Access, text.as_bytes()).is_some(),
        mint.open_token(TokenKind::Refresh, text.as_bytes()).is_some(),
    ];
    kinds.into_iter().map(usize::from).sum()
}
