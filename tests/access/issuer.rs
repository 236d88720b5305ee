//! An authorization server's part: keys, tokens, and a key set on a port of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::UNIX_EPOCH;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use parking_lot::Mutex;

use crate::*;

pub const ISSUER: &str = "https://id.example";

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(bytes)
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// The header and claims of a good token for ann, but for `changes`. Null removes a claim.
pub fn unsigned(header: Value, changes: Value) -> String {
    let mut claims = json!({"iss": ISSUER, "sub": "ann", "aud": "standpipe", "exp": now() + 3600});
    let members = claims.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    format!("{}.{}", base64(header.to_string()), base64(claims.to_string()))
}

pub struct Signer {
    id: &'static str,
    pair: EcdsaKeyPair,
}

impl Signer {
    pub fn new(id: &'static str) -> Signer {
        Signer { id, pair: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap() }
    }

    pub fn public(&self) -> &[u8] {
        self.pair.public_key().as_ref()
    }

    pub fn jwk(&self) -> Value {
        let (x, y) = self.public()[1..].split_at(32);
        json!({"kty": "EC", "crv": "P-256", "kid": self.id, "x": base64(x), "y": base64(y)})
    }

    pub fn sign(&self, message: String) -> String {
        let signature = self.pair.sign(&SystemRandom::new(), message.as_bytes()).unwrap();
        format!("{message}.{}", base64(signature))
    }

    pub fn token(&self, changes: Value) -> String {
        self.sign(unsigned(json!({"alg": "ES256", "kid": self.id}), changes))
    }

    /// Writes `jwks.json`, and gives the flags that trust it.
    pub fn trusted<'a>(&self, sandbox: &Sandbox, more: &[&'a str]) -> Vec<&'a str> {
        sandbox.write("jwks.json", json!({"keys": [self.jwk()]}));
        oauth_flags("jwks.json", more)
    }
}

pub fn oauth_flags<'a>(jwks: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["--jwks", jwks, "--issuer", ISSUER, "--audience", "standpipe"], more].concat()
}

/// One child behind a new signer's keys.
pub fn with_oauth(flags: &[&str]) -> (Gateway, Signer) {
    let (sandbox, signer) = (with_tokens(), Signer::new("one"));
    (sandbox.serve_child(&signer.trusted(&sandbox, flags), &[]), signer)
}

#[track_caller]
pub fn assert_invalid(gateway: &Gateway, token: &str, cause: &str) {
    let response = initialize(&gateway.bearer(token)).send();
    let challenge = response.header("www-authenticate").unwrap_or_default().to_string();
    assert_contains(refused(response, 401, "unauthorized"), cause);
    assert_contains(&challenge, r#"error="invalid_token""#);
    assert_contains(&challenge, "resource_metadata=");
}

pub struct KeyServer {
    pub url: String,
    /// `None` is an outage. Holding the lock stalls a fetch.
    pub keys: Arc<Mutex<Option<Vec<Value>>>>,
    fetches: Arc<AtomicUsize>,
}

impl KeyServer {
    pub fn start(keys: Option<Vec<Value>>) -> KeyServer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/keys", listener.local_addr().unwrap());
        let server = KeyServer { url, keys: Arc::new(Mutex::new(keys)), fetches: Arc::default() };
        let (keys, fetches) = (server.keys.clone(), server.fetches.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                fetches.fetch_add(1, Ordering::SeqCst);
                let (status, body) = match &*keys.lock() {
                    Some(keys) => (200, json!({"keys": keys}).to_string()),
                    None => (500, "down".into()),
                };
                let _ = write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{body}");
            }
        });
        server
    }

    pub fn fetches(&self) -> usize {
        self.fetches.load(Ordering::SeqCst)
    }
}
