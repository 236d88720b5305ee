//! The identity provider of `--jwks`, and what its tokens must say.

use std::sync::Arc;

use super::claims::Claims;
use super::entra;
use super::keyring::Keyring;
use super::resource::Resource;
use super::sites::same_audience;
use crate::config::Access;
use crate::observe::OncePerTopic;

pub(super) struct Provider {
    pub resource: Resource,
    pub keyring: Arc<Keyring>,
    pub warned: OncePerTopic,
    audiences: Vec<String>,
}

impl Provider {
    /// `old` is the provider in use, at a reload.
    pub(super) fn new(access: &Access, old: Option<&Provider>) -> Result<Option<Provider>, String> {
        let Some(source) = &access.jwks else {
            if access.issuer.is_some() || !access.audience.is_empty() || !access.scope.is_empty() {
                return Err("--issuer, --audience and --scope need --jwks".into());
            }
            return Ok(None);
        };
        let resource = Resource::new(access).ok_or("--jwks needs --issuer")?;
        if access.audience.is_empty() && access.public_url.is_none() {
            return Err("--jwks needs --audience or --public-url, to tell the tokens that are \
                        meant for this gateway from the issuer's others"
                .into());
        }
        for scope in &access.scope {
            if !scope.bytes().all(|b| b.is_ascii_graphic() && !b"\"\\".contains(&b)) {
                return Err(format!("--scope {scope}: a scope is ASCII, with no \" or \\"));
            }
            if scope == "offline_access" {
                return Err("--scope offline_access: that is for clients to ask of the issuer, \
                            not for a resource to require"
                    .into());
            }
        }
        Ok(Some(Provider {
            resource,
            keyring: Keyring::open(source, old.map(|old| &*old.keyring))?,
            warned: OncePerTopic::default(),
            audiences: access.audience.clone(),
        }))
    }

    pub(super) fn is_issuer(&self, given: &str) -> bool {
        given == self.resource.issuer || entra::is_v1_issuer(given, &self.resource.issuer)
    }

    pub(super) fn has_scopes(&self, claims: &Claims) -> bool {
        self.resource.scopes.iter().all(|needed| {
            claims.scopes().any(|scope| scope == needed)
                || entra::grants(claims, needed, &self.audiences)
        })
    }

    /// The endpoints that a token's audiences name, or `None` for all of them.
    pub(super) fn endpoints(&self, audiences: &[String]) -> Option<Vec<String>> {
        if audiences.iter().any(|given| self.audiences.iter().any(|own| same_audience(own, given)))
        {
            return None;
        }
        self.resource.endpoints(audiences)
    }
}
