//! The grants whose codes have been redeemed: all that the authorization server must remember.
//! Only a holder can add to their own share, and nobody to another's. No I/O and no clock.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(super) const CODE_LIFE: u64 = 5 * 60;
pub(super) const ACCESS_LIFE: u64 = 15 * 60;
/// A grant ends when it has not been refreshed for this long.
const IDLE_LIFE: u64 = 90 * 24 * 60 * 60;
/// How long a refresh token still works once it has been replaced, for a lost reply or a race.
const GRACE: u64 = 60;
/// An ended grant is remembered until its code and its access tokens have expired on every replica.
pub(super) const ENDED_LIFE: u64 = ACCESS_LIFE + 5 * 60;
/// For each holder. One more ends the one that was refreshed longest ago.
const MAX_LIVE: usize = 64;
/// For each holder, with the ended ones, none of which may be forgotten early.
const MAX_KEPT: usize = 256;

/// By id.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Grants(BTreeMap<String, Entry>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    holder: String,
    /// The number of the newest refresh token.
    refreshes: u64,
    /// When it began, was last refreshed, or ended, in Unix seconds.
    changed: u64,
    ended: bool,
}

impl Entry {
    fn end(&mut self, now: u64) {
        if !self.ended {
            (self.ended, self.changed) = (true, now);
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Refusal {
    Ended,
    /// Two parties may hold the code or token, so its grant has now been ended.
    Reused,
    Full,
}

impl Grants {
    /// Begins a grant, and gives the number of its first refresh token.
    pub(super) fn redeem(&mut self, id: &str, holder: &str, now: u64) -> Result<u64, Refusal> {
        if let Some(entry) = self.0.get_mut(id) {
            let refusal = if entry.ended { Refusal::Ended } else { Refusal::Reused };
            entry.end(now);
            return Err(refusal);
        }
        let mut own: Vec<_> = self.0.values_mut().filter(|it| it.holder == holder).collect();
        if own.len() >= MAX_KEPT {
            return Err(Refusal::Full);
        }
        own.retain(|entry| !entry.ended);
        own.sort_by_key(|entry| std::cmp::Reverse(entry.changed));
        own.into_iter().skip(MAX_LIVE - 1).for_each(|entry| entry.end(now));
        let entry = Entry { holder: holder.into(), refreshes: 0, changed: now, ended: false };
        self.0.insert(id.into(), entry);
        Ok(0)
    }

    /// Gives the number of the refresh token that follows this one.
    pub(super) fn refresh(&mut self, id: &str, number: u64, now: u64) -> Result<u64, Refusal> {
        let entry = self.0.get_mut(id).filter(|entry| !entry.ended).ok_or(Refusal::Ended)?;
        if number == entry.refreshes {
            (entry.refreshes, entry.changed) = (number + 1, now);
        } else if number + 1 != entry.refreshes || now > entry.changed.saturating_add(GRACE) {
            entry.end(now);
            return Err(Refusal::Reused);
        }
        Ok(entry.refreshes)
    }

    pub(super) fn end(&mut self, id: &str, now: u64) {
        self.0.get_mut(id).into_iter().for_each(|entry| entry.end(now));
    }

    /// Ends a grant even if it was begun by a replica with another file.
    pub(super) fn end_anywhere(&mut self, id: &str, holder: &str, now: u64) {
        let unknown = Entry { holder: holder.into(), refreshes: 0, changed: now, ended: false };
        self.0.entry(id.into()).or_insert(unknown).end(now);
    }

    pub(super) fn end_unless_held(&mut self, is_holder: impl Fn(&str) -> bool, now: u64) {
        self.0.values_mut().filter(|it| !is_holder(&it.holder)).for_each(|entry| entry.end(now));
    }

    pub(super) fn forget_expired(&mut self, now: u64) {
        let life = |entry: &Entry| if entry.ended { ENDED_LIFE } else { IDLE_LIFE };
        self.0.retain(|_, entry| now < entry.changed.saturating_add(life(entry)));
    }

    /// Each ended grant, and when it ended.
    pub(super) fn ended(&self) -> impl Iterator<Item = (&String, u64)> {
        self.0.iter().filter(|(_, entry)| entry.ended).map(|(id, entry)| (id, entry.changed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begun() -> Grants {
        let mut grants = Grants::default();
        assert_eq!(grants.redeem("g", "ann", 0), Ok(0));
        grants
    }

    #[test]
    fn a_replaced_token_works_through_the_grace_and_then_ends_its_grant() {
        let mut grants = begun();
        assert_eq!(grants.refresh("g", 0, 100), Ok(1));
        assert_eq!(grants.refresh("g", 0, 100 + GRACE), Ok(1));
        assert_eq!(grants.refresh("g", 0, 101 + GRACE), Err(Refusal::Reused));
        assert_eq!(grants.refresh("g", 1, 101 + GRACE), Err(Refusal::Ended));
    }

    #[test]
    fn a_grant_lasts_while_it_is_refreshed() {
        let mut grants = begun();
        grants.forget_expired(IDLE_LIFE - 1);
        assert_eq!(grants.refresh("g", 0, IDLE_LIFE - 1), Ok(1));
        grants.forget_expired(2 * IDLE_LIFE - 1);
        assert_eq!(grants.refresh("g", 1, 2 * IDLE_LIFE - 1), Err(Refusal::Ended));
    }

    #[test]
    fn an_ended_grant_outlasts_its_code_and_tokens_and_stays_dead() {
        let mut grants = begun();
        grants.end("g", 0);
        grants.forget_expired(ACCESS_LIFE.max(CODE_LIFE));
        assert_eq!(grants.redeem("g", "ann", CODE_LIFE), Err(Refusal::Ended));
        grants.forget_expired(ENDED_LIFE);
        assert!(grants.0.is_empty());
        assert_eq!(grants.refresh("g", 0, ENDED_LIFE), Err(Refusal::Ended));
    }

    #[test]
    fn a_holder_who_logs_in_without_end_displaces_only_their_own() {
        let mut grants = begun();
        for n in 0..MAX_KEPT as u64 {
            assert_eq!(grants.redeem(&n.to_string(), "bob", n), Ok(0));
        }
        assert_eq!(grants.redeem("more", "bob", 300), Err(Refusal::Full));
        assert_eq!(grants.ended().count(), MAX_KEPT - MAX_LIVE);
        assert_eq!(grants.refresh("0", 0, 300), Err(Refusal::Ended));
        assert_eq!(grants.refresh("255", 0, 300), Ok(1));
        assert_eq!(grants.refresh("g", 0, 300), Ok(1));
        assert_eq!(grants.redeem("other", "ann", 300), Ok(0));
    }
}
