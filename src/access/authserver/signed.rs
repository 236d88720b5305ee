//! The signed values of the authorization server. Each is bound to its purpose and to the public
//! URL, so that none can stand in for another, for a session id, or at another gateway.
//!
//! They are stored formats. Format 1 is base64url of the format (1 byte), these, and the signature:
//!
//! - A client id: whether it has a secret (1), a nonce (8), and its name and URIs, one to a line.
//! - A code or a token: a number (8, big-endian), the ids of its grant, holder and client (16 each),
//!   for a code the ids of its challenge and redirect URI (16 each), and its audience.
//! - A form: JSON.

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::client::Client;
use crate::access::{Signer, random};

const FORMAT: u8 = 1;
const CLIENT: &str = "oauth client";
const SECRET: &str = "oauth client secret";
const HOLDER: &str = "oauth holder";
const FORM: &str = "oauth form";
const CODE: &str = "oauth code";
/// The audience that opens every route. Any other is `/servers/NAME`, or empty for the rest.
pub const EVERY_ROUTE: &str = "*";

pub type Id = [u8; 16];

pub fn id_of(text: &str) -> Id {
    std::array::from_fn({
        let digest = digest(&SHA256, text.as_bytes());
        move |at| digest.as_ref()[at]
    })
}

/// One person's consent to one client.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub id: Id,
    /// The fixed token that was shown.
    pub holder: Id,
    pub client: Id,
    pub audience: String,
}

#[derive(Debug, PartialEq)]
pub struct Code {
    pub grant: Grant,
    pub expires: u64,
    pub challenge: Id,
    pub redirect_uri: Id,
}

#[derive(Clone, Copy)]
pub enum TokenKind {
    /// Its number is its expiry, in Unix seconds.
    Access,
    /// Its number is how many came before it in its grant.
    Refresh,
}

impl TokenKind {
    fn purpose(self) -> &'static str {
        match self {
            TokenKind::Access => "oauth access token",
            TokenKind::Refresh => "oauth refresh token",
        }
    }
}

/// An authorization request that has been checked, which the page carries in its form.
#[derive(Serialize, Deserialize)]
pub struct Consent {
    pub client: Id,
    pub name: String,
    /// The URL of the client's metadata document, if it has one.
    pub document: Option<String>,
    pub redirect_uri: String,
    pub state: Option<String>,
    pub challenge: Id,
    pub audience: String,
    pub expires: u64,
}

#[derive(Clone)]
pub struct Mint {
    signer: Signer,
    issuer: String,
}

impl Mint {
    pub fn new(signer: Signer, issuer: &str) -> Mint {
        Mint { signer, issuer: issuer.into() }
    }

    fn sign(&self, purpose: &str, parts: &[&[u8]]) -> String {
        let payload = [&[FORMAT][..], &parts.concat()].concat();
        self.signer.sign(&[purpose.as_bytes(), self.issuer.as_bytes()], &payload)
    }

    fn open(&self, purpose: &str, text: &[u8]) -> Option<Vec<u8>> {
        let payload = self.signer.open(&[purpose.as_bytes(), self.issuer.as_bytes()], text)?;
        payload.strip_prefix(&[FORMAT]).map(Into::into)
    }

    /// Stands for a fixed token and its name. It is keyed, so a weak token cannot be guessed from it.
    pub fn holder(&self, token_digest: &[u8], caller_key: &str) -> Id {
        id_of(&self.sign(HOLDER, &[token_digest, caller_key.as_bytes()]))
    }

    pub fn client_id(&self, client: &Client) -> String {
        let lines = format!("{}\n{}", client.name, client.redirect_uris.join("\n"));
        self.sign(CLIENT, &[&[client.has_secret.into()], &random::<8>(), lines.as_bytes()])
    }

    pub fn open_client_id(&self, text: &str) -> Option<Client> {
        let payload = self.open(CLIENT, text.as_bytes())?;
        let (&[has_secret, ..], lines) = payload.split_first_chunk::<9>()?;
        let mut lines = str::from_utf8(lines).ok()?.split('\n').map(String::from);
        let name = lines.next()?;
        Some(Client { name, redirect_uris: lines.collect(), has_secret: has_secret != 0 })
    }

    pub fn client_secret(&self, client_id: &str) -> String {
        self.sign(SECRET, &[&id_of(client_id)])
    }

    pub fn is_secret_of(&self, client_id: &str, text: &str) -> bool {
        self.open(SECRET, text.as_bytes()).is_some_and(|payload| payload == id_of(client_id))
    }

    pub fn form(&self, consent: &Consent) -> String {
        self.sign(FORM, &[&serde_json::to_vec(consent).unwrap_or_default()])
    }

    pub fn open_form(&self, text: &str) -> Option<Consent> {
        serde_json::from_slice(&self.open(FORM, text.as_bytes())?).ok()
    }

    pub fn code(&self, code: &Code) -> String {
        self.sign_grant(CODE, &code.grant, code.expires, &[code.challenge, code.redirect_uri])
    }

    pub fn open_code(&self, text: &str) -> Option<Code> {
        let (grant, expires, [challenge, redirect_uri]) = self.open_grant(CODE, text.as_bytes())?;
        Some(Code { grant, expires, challenge, redirect_uri })
    }

    pub fn token(&self, kind: TokenKind, grant: &Grant, number: u64) -> String {
        self.sign_grant(kind.purpose(), grant, number, &[])
    }

    pub fn open_token(&self, kind: TokenKind, text: &[u8]) -> Option<(Grant, u64)> {
        self.open_grant(kind.purpose(), text).map(|(grant, number, [])| (grant, number))
    }

    fn sign_grant(&self, purpose: &str, grant: &Grant, number: u64, more: &[Id]) -> String {
        let ids = [&[grant.id, grant.holder, grant.client], more].concat();
        self.sign(purpose, &[&number.to_be_bytes(), ids.as_flattened(), grant.audience.as_bytes()])
    }

    fn open_grant<const N: usize>(
        &self,
        purpose: &str,
        text: &[u8],
    ) -> Option<(Grant, u64, [Id; N])> {
        let payload = self.open(purpose, text)?;
        let (&number, rest) = payload.split_first_chunk()?;
        let (ids, audience) = rest.split_at_checked((3 + N) * size_of::<Id>())?;
        let (&[id, holder, client], more) = ids.as_chunks().0.split_first_chunk()?;
        let grant = Grant { id, holder, client, audience: str::from_utf8(audience).ok()?.into() };
        Some((grant, u64::from_be_bytes(number), more.try_into().ok()?))
    }
}
