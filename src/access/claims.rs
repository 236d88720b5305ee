//! The claims of a JWT that standpipe reads. Issuers use the optional ones freely, so one of an
//! unexpected shape counts as absent and never fails the token.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Claims {
    pub iss: String,
    pub sub: String,
    pub aud: Strings,
    pub exp: Option<f64>,
    pub nbf: Option<f64>,
    pub groups: Strings,

    // What the token grants.
    pub scope: Value,
    pub scp: Value,
    pub roles: Strings,

    // The client that it was issued to, as RFC 9068, OpenID Connect, Entra ID, Okta and FusionAuth
    // name it.
    pub client_id: Strings,
    pub azp: Option<IgnoredAny>,
    pub appid: Option<IgnoredAny>,
    pub cid: Option<IgnoredAny>,
    #[serde(rename = "applicationId")]
    pub application_id: Option<IgnoredAny>,

    // Its kind, as Keycloak, Cognito and others declare it.
    pub typ: Strings,
    pub token_use: Strings,
    pub token_type: Strings,
    #[serde(rename = "tokenType")]
    pub casdoor_type: Strings,

    // What gives its kind away when it declares none.
    pub events: Value,
    pub at_hash: Option<IgnoredAny>,
    pub c_hash: Option<IgnoredAny>,
    pub nonce: Option<IgnoredAny>,
    pub auth_time: Option<IgnoredAny>,
    pub uid: Option<IgnoredAny>,
    pub tid: Option<IgnoredAny>,
    pub ver: Value,
}

impl Claims {
    pub(super) fn scopes(&self) -> impl Iterator<Item = &str> {
        strings(&self.scope).chain(strings(&self.scp)).flat_map(str::split_ascii_whitespace)
    }

    /// Whom the token is for. Cognito's access tokens have no `aud` unless the client asked for a
    /// resource, and AWS has them checked by their `client_id`.
    pub(super) fn audiences(&self) -> &[String] {
        let by_client = self.aud.0.is_empty() && self.token_use.0 == ["access"];
        if by_client { &self.client_id.0 } else { &self.aud.0 }
    }

    pub(super) fn names_client(&self) -> bool {
        !self.client_id.0.is_empty()
            || self.azp.or(self.appid).or(self.cid).or(self.application_id).is_some()
    }

    /// Entra ID, Azure AD B2C and AD FS all write their tokens' version in this way.
    pub(super) fn is_microsofts(&self) -> bool {
        self.ver == "1.0" || self.ver == "2.0"
    }
}

/// A claim that issuers write as a string or as a list of them. Any other shape grants nothing.
#[derive(Default, Deserialize)]
#[serde(from = "Value")]
pub(super) struct Strings(pub Vec<String>);

impl From<Value> for Strings {
    fn from(value: Value) -> Strings {
        Strings(strings(&value).map(Into::into).collect())
    }
}

fn strings(value: &Value) -> impl Iterator<Item = &str> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str)
}
