//! Who a request is from. Signed ids are bound to [`Caller::key`], so its spellings are part of
//! their stored format and must not change.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};

use crate::config::units::hex;
use crate::config::{GROUP, Groups, Server};

/// The SHA-256 of a token.
pub(super) type Digest = [u8; 32];

/// A caller, as a value that is cheap to copy and compare. It must not be logged.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallerId(pub [u64; 2]);

impl CallerId {
    /// Whom standpipe's own requests and buffers count against.
    pub const NOBODY: CallerId = CallerId([0; 2]);
    /// Everybody who has shown no token.
    pub const ANONYMOUS: CallerId = CallerId([0, 1]);

    fn of(key: &str) -> CallerId {
        if key.is_empty() {
            return CallerId::ANONYMOUS;
        }
        let digest = digest(&SHA256, key.as_bytes());
        let (words, _) = digest.as_ref().as_chunks();
        CallerId([0, 1].map(|at| u64::from_be_bytes(words[at])))
    }

    /// A second account of this caller's, for what its own children are still writing. Replies so
    /// find room that its requests have not taken.
    pub fn for_replies(self) -> CallerId {
        CallerId([!self.0[0], self.0[1]])
    }

    /// The account for this caller's sessions, so that they are ended only when they are what takes
    /// the room. Asked of that account, it gives the caller back.
    pub fn for_sessions(self) -> CallerId {
        CallerId([self.0[0], !self.0[1]])
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0[0]) << 64 | u128::from(self.0[1])).to_be_bytes()
    }
}

/// Two callers are equal when they are the same person, whichever token each presented.
#[derive(Clone)]
pub struct Caller {
    name: String,
    key: String,
    id: CallerId,
    /// False if standpipe made `name` up as a label. `allow-callers` cannot select such a name.
    named: bool,
    /// The groups that its JWT names.
    groups: Vec<String>,
    id_with_groups: CallerId,
    pub(super) credential: Credential,
    /// When the access token that it presented expires.
    expires: Option<SystemTime>,
    /// The grant of `--oauth` whose access token stood for the credential.
    pub(super) grant: Option<String>,
}

/// What the caller authenticated with.
#[derive(Clone)]
pub(super) enum Credential {
    None,
    Token(Digest),
    Jwt { issuer: String },
}

impl PartialEq for Caller {
    fn eq(&self, other: &Caller) -> bool {
        self.key == other.key
    }
}

impl Caller {
    fn new(name: String, key: String, named: bool, credential: Credential) -> Caller {
        let (id, groups, expires, grant) = (CallerId::of(&key), Vec::new(), None, None);
        Caller { name, id, key, named, groups, id_with_groups: id, credential, expires, grant }
    }

    pub fn anonymous() -> Arc<Caller> {
        Arc::new(Caller::new("anonymous".into(), String::new(), false, Credential::None))
    }

    #[cfg(test)]
    pub fn named(name: &str) -> Arc<Caller> {
        Arc::new(Caller::with_named_token(name, Digest::default()))
    }

    pub(super) fn with_named_token(name: &str, digest: Digest) -> Caller {
        Caller::new(name.into(), format!("token:{name}"), true, Credential::Token(digest))
    }

    /// The identity is the token's digest, since a line's number changes when the file is edited.
    /// The label does not use it: a hash in a log would let a weak token be guessed offline.
    pub(super) fn with_bare_token(label: String, digest: Digest) -> Caller {
        Caller::new(label, format!("bare:{}", hex(&digest)), false, Credential::Token(digest))
    }

    pub(super) fn with_jwt(
        issuer: &str,
        subject: String,
        groups: Vec<String>,
        expires: SystemTime,
    ) -> Caller {
        let key = format!("jwt:{issuer} {subject}");
        let caller = Caller::new(subject, key, true, Credential::Jwt { issuer: issuer.into() });
        Caller { expires: Some(expires), ..caller.in_groups(groups) }
    }

    fn in_groups(self, mut groups: Vec<String>) -> Caller {
        groups.sort_unstable();
        Caller {
            id_with_groups: CallerId::of(&format!("{:?}", (&self.key, &groups))),
            groups,
            ..self
        }
    }

    /// Somebody of this name, if any, who is in these groups. No token stands behind it.
    pub fn supposed(name: Option<&str>, groups: Vec<String>) -> Caller {
        let (named, name) = (name.is_some(), name.unwrap_or_default());
        Caller::new(name.into(), String::new(), named, Credential::None).in_groups(groups)
    }

    pub(super) fn by_grant(&self, grant: String, expires: SystemTime) -> Caller {
        Caller { grant: Some(grant), expires: Some(expires), ..self.clone() }
    }

    /// The name by which a list of callers can select it.
    pub(super) fn own_name(&self) -> Option<&str> {
        self.named.then_some(&self.name)
    }

    /// How long its token has left, if that expires.
    pub fn time_left(&self) -> Option<Duration> {
        Some(self.expires?.duration_since(SystemTime::now()).unwrap_or_default())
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

    pub fn id(&self) -> CallerId {
        self.id
    }

    /// Differs between two tokens of one caller's that carry different groups.
    pub fn id_with_groups(&self) -> CallerId {
        self.id_with_groups
    }

    /// The name as one safe path segment, for `${caller}`. No two callers have the same, even where
    /// file names ignore case: any but a token's plain name ends in a dot and a digest.
    pub fn path_segment(&self) -> String {
        let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_');
        let plain = self.name.to_ascii_lowercase().replace(|c| !is_plain(c), "_");
        let plain = &plain[..plain.len().min(64)];
        let is_token = self.named && matches!(self.credential, Credential::Token(_));
        let digest = hex(&self.id.to_bytes());
        match plain {
            _ if self.key.is_empty() => "anonymous.0".to_owned(),
            // A bare token's label changes with its line.
            _ if !self.named => format!("token.{digest}"),
            _ if !plain.starts_with(|c: char| c.is_ascii_alphanumeric()) => {
                format!("_{plain}.{digest}")
            }
            _ if is_token && plain == self.name => plain.to_owned(),
            _ => format!("{plain}.{digest}"),
        }
    }

    /// Whether the server's `allow-callers` lets it in.
    #[inline]
    pub fn is_admitted_by(&self, server: &Server) -> bool {
        server.allow_callers.as_ref().is_none_or(|allow| self.is_among(allow, &server.groups))
    }

    /// Whether a list of callers has this one, by its name, its JWT's groups or those `defined`.
    pub fn is_among(&self, callers: &[String], defined: &Groups) -> bool {
        callers.iter().any(|entry| match entry.strip_prefix(GROUP) {
            Some(group) => {
                self.groups.binary_search_by(|own| own.as_str().cmp(group)).is_ok()
                    || self.named && defined.has_member(group, &self.name)
            }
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
    fn each_caller_has_a_safe_path_segment_of_its_own() {
        let long = "x".repeat(300);
        let names = ["ann", "Ann", "a/b", "a_b", "..", "", "-rf", "é", "anonymous", "token", &long];
        let tokens = names.iter().map(|name| Caller::named(name).path_segment());
        let subjects = names.iter().map(|name| subject(name, &[]).path_segment());
        let bare =
            [1, 2].map(|n| Caller::with_bare_token("token-1".into(), [n; 32]).path_segment());
        let anonymous = [Caller::anonymous().path_segment()];
        let all: Vec<_> = tokens.chain(subjects).chain(bare).chain(anonymous).collect();
        assert_eq!(all[0], "ann");
        assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), all.len());
        for segment in all {
            let is_safe = |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_' | '.');
            assert!(segment.chars().all(is_safe) && segment.len() < 100, "{segment}");
            assert!(!segment.starts_with(['.', '-']), "{segment}");
        }
    }

    #[test]
    fn allow_callers_selects_names_and_groups_but_not_lookalikes() {
        let allow = ["ann", "group:ops", "anonymous", "token-1"].map(String::from);
        let mut groups = Groups::default();
        groups.add("ops", ["cy", "anonymous", "token-1"].map(String::from));
        assert!(Caller::named("cy").is_among(&allow, &groups));
        assert!(Caller::named("ann").is_among(&allow, &groups));
        assert!(subject("bob", &["dev", "ops"]).is_among(&allow, &groups));
        assert!(!subject("group:ops", &["ann"]).is_among(&allow, &groups));
        assert!(!Caller::anonymous().is_among(&allow, &groups));
        assert!(!Caller::with_bare_token("token-1".into(), [1; 32]).is_among(&allow, &groups));
    }
}
