//! Who a request is from. Signed ids are bound to [`Caller::key`], so its spellings are part of
//! their stored format and must not change.

use std::sync::Arc;
use std::time::SystemTime;

use super::bytes::hex;

/// The SHA-256 of a token.
pub(super) type Digest = [u8; 32];

/// Two callers are equal when they are the same person, whichever token each presented.
#[derive(Clone)]
pub struct Caller {
    name: String,
    key: String,
    /// False if standpipe made `name` up as a label. `allow-callers` cannot select such a name.
    named: bool,
    groups: Vec<String>,
    pub(super) credential: Credential,
}

/// What the caller authenticated with.
#[derive(Clone)]
pub(super) enum Credential {
    None,
    Token(Digest),
    Jwt { issuer: String, expires: SystemTime },
}

impl PartialEq for Caller {
    fn eq(&self, other: &Caller) -> bool {
        self.key == other.key
    }
}

impl Caller {
    pub fn anonymous() -> Arc<Caller> {
        let (name, key, credential) = ("anonymous".into(), String::new(), Credential::None);
        Arc::new(Caller { name, key, named: false, groups: Vec::new(), credential })
    }

    #[cfg(test)]
    pub fn named(name: &str) -> Arc<Caller> {
        Arc::new(Caller::with_named_token(name, Digest::default()))
    }

    pub(super) fn with_named_token(name: &str, digest: Digest) -> Caller {
        let (key, credential) = (format!("token:{name}"), Credential::Token(digest));
        Caller { name: name.into(), key, named: true, groups: Vec::new(), credential }
    }

    /// The identity is the token's digest, since a line's number changes when the file is edited.
    /// The label does not use it: a hash in a log would let a weak token be guessed offline.
    pub(super) fn with_bare_token(label: String, digest: Digest) -> Caller {
        let (key, credential) = (format!("bare:{}", hex(&digest)), Credential::Token(digest));
        Caller { name: label, key, named: false, groups: Vec::new(), credential }
    }

    pub(super) fn with_jwt(
        issuer: &str,
        subject: String,
        groups: Vec<String>,
        expires: SystemTime,
    ) -> Caller {
        let key = format!("jwt:{issuer} {subject}");
        let credential = Credential::Jwt { issuer: issuer.into(), expires };
        Caller { name: subject, key, named: true, groups, credential }
    }

    /// The name to show in logs.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The identity, which is the same on every replica and after a token is rotated or refreshed.
    /// It must not be logged.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Whether an `allow-callers` list has this caller.
    pub fn is_among(&self, allow: &[String]) -> bool {
        allow.iter().any(|entry| match entry.strip_prefix("group:") {
            Some(group) => self.groups.iter().any(|own| own == group),
            None => self.named && *entry == self.name,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(name: &str, groups: &[&str]) -> Caller {
        let groups = groups.iter().map(|&group| group.into()).collect();
        Caller::with_jwt("https://id.example", name.into(), groups, SystemTime::now())
    }

    #[test]
    fn a_token_and_a_subject_of_one_name_are_different_callers() {
        assert!(*Caller::named("ann") != subject("ann", &[]));
        assert!(subject("ann", &["ops"]) == subject("ann", &[]));
    }

    #[test]
    fn allow_callers_selects_names_and_groups_but_not_lookalikes() {
        let allow = ["ann", "group:ops", "anonymous", "token-1"].map(String::from);
        assert!(Caller::named("ann").is_among(&allow));
        assert!(subject("bob", &["dev", "ops"]).is_among(&allow));
        assert!(!subject("group:ops", &["ann"]).is_among(&allow));
        assert!(!Caller::anonymous().is_among(&allow));
        assert!(!Caller::with_bare_token("token-1".into(), [1; 32]).is_among(&allow));
    }
}
