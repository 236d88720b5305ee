//! An identity provider's key, and the tokens that it signs.

use std::time::UNIX_EPOCH;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;

use super::*;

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
