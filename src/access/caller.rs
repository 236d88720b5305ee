//! Who a request is from. Signed ids are bound to [`Caller::key`], so its spellings are part of
//! their stored format and must not change.

use std::sync::Arc;
use std::time::SystemTime;

use super::tokens::Digest;

/// Two callers are equal when they are the same person, whichever of their tokens each showed.
#[derive(Clone)]
pub struct Caller {
    name: String,
    key: String,
    /// False where `name` is only a label of ours, which `allow-callers` cannot select.
    named: bool,
    groups: Vec<String>,
    pub(super) proof: Proof,
}

/// What the caller showed.
#[derive(Clone)]
pub(super) enum Proof {
    Nothing,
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
        Arc::new(Caller {
            name: "anonymous".into(),
            key: String::new(),
            named: false,
            groups: Vec::new(),
            proof: Proof::Nothing,
        })
    }

    #[cfg(test)]
    pub fn named(name: &str) -> Arc<Caller> {
        Arc::new(Caller::with_named_token(name, Digest::default()))
    }

    pub(super) fn with_named_token(name: &str, digest: Digest) -> Caller {
        let (key, proof) = (format!("token:{name}"), Proof::Token(digest));
        Caller { name: name.into(), key, named: true, groups: Vec::new(), proof }
    }

    /// The token itself is the identity, since a line's number changes with every edit. The
    /// label is not made from it: a hash in a log would let a weak token be guessed offline.
    pub(super) fn with_bare_token(label: String, digest: Digest) -> Caller {
        let (key, proof) = (format!("bare:{}", super::hex(&digest)), Proof::Token(digest));
        Caller { name: label, key, named: false, groups: Vec::new(), proof }
    }

    pub(super) fn with_jwt(
        issuer: &str,
        subject: String,
        groups: Vec<String>,
        expires: SystemTime,
    ) -> Caller {
        let key = format!("jwt:{issuer} {subject}");
        let proof = Proof::Jwt { issuer: issuer.into(), expires };
        Caller { name: subject, key, named: true, groups, proof }
    }

    /// For logs.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The identity: the same on every replica, and after a token is rotated or refreshed. Not
    /// for logs.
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
