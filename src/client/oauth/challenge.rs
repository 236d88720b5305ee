//! What a server says, when it refuses a request, about the token that it wants.

use serde::{Deserialize, Serialize};

use crate::wire::envelope::Response;
use crate::wire::http::bearer_challenge;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Challenge {
    pub resource_metadata: Option<String>,
    pub scopes: Vec<String>,
    /// The token was good, and lacked a scope.
    pub is_step_up: bool,
}

impl Challenge {
    /// `None` unless the response has a Bearer challenge.
    pub fn of(response: &Response) -> Option<Challenge> {
        // Amazon's API Gateway renames the header.
        let names = ["www-authenticate", "x-amzn-remapped-www-authenticate"];
        let is_challenge = |name: &str| names.iter().any(|it| it.eq_ignore_ascii_case(name));
        let mut headers = response.headers.iter().filter(|(name, _)| is_challenge(name));
        let all =
            headers.find_map(|(_, value)| bearer_challenge(&String::from_utf8_lossy(value)))?;
        let get = |key: &str| all.iter().find(|(name, _)| name == key).map(|(_, value)| &**value);
        Some(Challenge {
            resource_metadata: get("resource_metadata").map(String::from),
            scopes: get("scope").unwrap_or_default().split_whitespace().map(String::from).collect(),
            is_step_up: get("error") == Some("insufficient_scope"),
        })
    }
}
