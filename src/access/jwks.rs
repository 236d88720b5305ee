//! Reads a JSON Web Key Set. Each key fixes the algorithms that it verifies, so a token cannot
//! choose `none`, or HMAC with a public key for its secret.

use jsonwebtoken::{Algorithm, DecodingKey};
use serde::Deserialize;

#[derive(Deserialize)]
struct Set {
    keys: Vec<serde_json::Value>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    r#use: Option<String>,
    key_ops: Option<Vec<String>>,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

pub(super) struct Key {
    jwk: Jwk,
    algorithms: Vec<Algorithm>,
    public: DecodingKey,
}

impl PartialEq for Key {
    fn eq(&self, other: &Key) -> bool {
        self.jwk == other.jwk
    }
}

impl Key {
    fn new(jwk: Jwk) -> Option<Key> {
        use Algorithm::*;
        let [n, e, x, y] = [&jwk.n, &jwk.e, &jwk.x, &jwk.y].map(|part| part.trim_end_matches('='));
        let (mut algorithms, public) = match (jwk.kty.as_str(), jwk.crv.as_str()) {
            ("RSA", _) => {
                let public = DecodingKey::from_rsa_components(n, e);
                (vec![RS256, RS384, RS512, PS256, PS384, PS512], public)
            }
            ("EC", "P-256") => (vec![ES256], DecodingKey::from_ec_components(x, y)),
            ("EC", "P-384") => (vec![ES384], DecodingKey::from_ec_components(x, y)),
            ("OKP", "Ed25519") => (vec![EdDSA], DecodingKey::from_ed_components(x)),
            _ => return None,
        };
        if let Some(only) = &jwk.alg {
            algorithms.retain(|algorithm| only.parse().ok() == Some(*algorithm));
        }
        let signs = jwk.r#use.as_ref().is_none_or(|purpose| purpose == "sig")
            && jwk.key_ops.as_ref().is_none_or(|list| list.iter().any(|op| op == "verify"));
        let usable = signs && !algorithms.is_empty() && !(n.is_empty() && x.is_empty());
        usable.then_some(Key { jwk, algorithms, public: public.ok()? })
    }

    /// Whether a token with this header may have been signed by this key.
    pub(super) fn fits(&self, algorithm: Algorithm, id: Option<&str>) -> bool {
        let ids = self.jwk.kid.as_deref().zip(id);
        self.algorithms.contains(&algorithm) && ids.is_none_or(|(own, id)| own == id)
    }

    /// `algorithm` must be one that `fits`.
    pub(super) fn verifies(&self, algorithm: Algorithm, message: &str, signature: &str) -> bool {
        jsonwebtoken::crypto::verify(signature, message.as_bytes(), &self.public, algorithm)
            .unwrap_or(false)
    }
}

/// The keys that sign. Issuers list others beside them, which are passed over.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Key>, String> {
    let set: Set = serde_json::from_slice(super::without_bom(bytes)).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        format!(r#"not a key set, {{"keys":[...]}} (line {line}, column {column})"#)
    })?;
    let usable = |jwk| Key::new(serde_json::from_value(jwk).ok()?);
    let keys: Vec<Key> = set.keys.into_iter().filter_map(usable).collect();
    if keys.is_empty() {
        return Err("no RSA, P-256, P-384 or Ed25519 key for signatures".into());
    }
    Ok(keys)
}
