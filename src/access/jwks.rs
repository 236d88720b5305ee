//! Reads a JSON Web Key Set. Each key fixes the algorithms that it verifies, so a token cannot
//! choose `none`, or HMAC with a public key for its secret.

use aws_lc_rs::signature::{self, RsaParameters, RsaPublicKeyComponents};
use aws_lc_rs::signature::{UnparsedPublicKey, VerificationAlgorithm};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;

use super::bytes::without_bom;

const RSA: [(&str, &RsaParameters); 6] = [
    ("RS256", &signature::RSA_PKCS1_2048_8192_SHA256),
    ("RS384", &signature::RSA_PKCS1_2048_8192_SHA384),
    ("RS512", &signature::RSA_PKCS1_2048_8192_SHA512),
    ("PS256", &signature::RSA_PSS_2048_8192_SHA256),
    ("PS384", &signature::RSA_PSS_2048_8192_SHA384),
    ("PS512", &signature::RSA_PSS_2048_8192_SHA512),
];

/// Each algorithm with the one curve that it is for.
const CURVES: [(&str, &str, &dyn VerificationAlgorithm); 4] = [
    ("ES256", "P-256", &signature::ECDSA_P256_SHA256_FIXED),
    ("ES384", "P-384", &signature::ECDSA_P384_SHA384_FIXED),
    ("ES512", "P-521", &signature::ECDSA_P521_SHA512_FIXED),
    ("Ed25519", "Ed25519", &signature::ED25519),
];

/// RFC 9864 replaced `EdDSA` with a name for each curve, and a key and its tokens may differ in
/// which they use.
fn current_name(algorithm: &str) -> &str {
    if algorithm == "EdDSA" { "Ed25519" } else { algorithm }
}

pub(super) fn is_accepted(algorithm: &str) -> bool {
    let algorithm = current_name(algorithm);
    RSA.iter().any(|known| known.0 == algorithm) || CURVES.iter().any(|known| known.0 == algorithm)
}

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
    public: Public,
}

enum Public {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    Curve(&'static str, UnparsedPublicKey<Vec<u8>>),
}

impl PartialEq for Key {
    fn eq(&self, other: &Key) -> bool {
        self.jwk == other.jwk
    }
}

impl Key {
    fn new(jwk: Jwk) -> Option<Key> {
        let bytes = |part: &str| {
            URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok().filter(|part| !part.is_empty())
        };
        // Some issuers write a number with a leading zero.
        let number = |part| Some(bytes(part)?.into_iter().skip_while(|&byte| byte == 0).collect());
        let on_curve = |point| {
            let &(name, _, algorithm) = CURVES.iter().find(|known| known.1 == jwk.crv)?;
            Some(Public::Curve(name, UnparsedPublicKey::new(algorithm, point)))
        };
        let public = match jwk.kty.as_str() {
            "RSA" => Public::Rsa(RsaPublicKeyComponents { n: number(&jwk.n)?, e: number(&jwk.e)? }),
            // The uncompressed form of SEC 1.
            "EC" => on_curve([vec![4], bytes(&jwk.x)?, bytes(&jwk.y)?].concat())?,
            "OKP" => on_curve(bytes(&jwk.x)?)?,
            _ => return None,
        };
        let signs = jwk.r#use.as_ref().is_none_or(|purpose| purpose == "sig")
            && jwk.key_ops.as_ref().is_none_or(|list| list.iter().any(|op| op == "verify"))
            && jwk.alg.as_deref().is_none_or(is_accepted);
        signs.then_some(Key { jwk, public })
    }

    /// Whether a token's header allows this key.
    pub(super) fn fits(&self, algorithm: &str, id: Option<&str>) -> bool {
        self.jwk.alg.as_ref().is_none_or(|only| current_name(only) == current_name(algorithm))
            && self.jwk.kid.as_deref().zip(id).is_none_or(|(own, id)| own == id)
    }

    pub(super) fn verifies(&self, algorithm: &str, message: &[u8], signature: &[u8]) -> bool {
        match &self.public {
            Public::Rsa(key) => RSA.iter().any(|&(name, parameters)| {
                name == algorithm && key.verify(parameters, message, signature).is_ok()
            }),
            Public::Curve(name, key) => {
                *name == current_name(algorithm) && key.verify(message, signature).is_ok()
            }
        }
    }
}

/// Returns the set's signature keys. Issuers list other keys too, which are skipped.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Key>, String> {
    let set: Set = serde_json::from_slice(without_bom(bytes)).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        format!(r#"not a key set, {{"keys":[...]}} (line {line}, column {column})"#)
    })?;
    let usable = |jwk| Key::new(serde_json::from_value(jwk).ok()?);
    let keys: Vec<Key> = set.keys.into_iter().filter_map(usable).collect();
    if keys.is_empty() {
        return Err("no RSA, P-256, P-384, P-521 or Ed25519 key for signatures".into());
    }
    Ok(keys)
}
