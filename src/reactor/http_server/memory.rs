//! Which connections give up their memory. Without tokens everybody is one caller, so among a
//! caller's own, those that hold little or are making progress are the last to go.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::reactor::conn::Entry;
use crate::reactor::io::LARGE;
use crate::route::Budget;

/// A connection that has made no progress for this long has stalled.
const STALL: Duration = Duration::from_secs(2);

pub struct Choice<'a> {
    pub victims: Vec<&'a Entry>,
    pub rest: Rest,
}

/// Where the rest of a debt must come from.
#[derive(Debug, PartialEq)]
pub enum Rest {
    Nothing,
    /// From connections, once it is clear which have stalled.
    Connections,
    /// From sessions, queues and pipes.
    Elsewhere,
}

pub fn choose<'a>(entries: &'a [Entry], budget: &Budget, now: Instant) -> Choice<'a> {
    let mut by_caller = HashMap::<_, Vec<&Entry>>::default();
    for entry in entries.iter().filter(|entry| entry.standing.held + entry.standing.wants > 0) {
        by_caller.entry(entry.standing.caller).or_default().push(entry);
    }
    let mut choice = Choice { victims: Vec::new(), rest: Rest::Nothing };
    let Some(debt) = budget.debt() else {
        choice.victims.extend(by_caller.values().flat_map(|own| for_waiting(own, budget, now)));
        return choice;
    };
    let own = by_caller.get(&debt.caller).map_or(&[][..], Vec::as_slice);
    let holds_most = 2 * own.iter().map(|entry| entry.standing.held).sum::<usize>() >= debt.held;
    let patience = STALL.mul_f32(1.0 - debt.urgency);
    let may_go = |entry: &Entry| match holds_most {
        true => idle(entry, now) >= patience,
        false => is_stalled(entry, now),
    };
    // No more than a third goes at once, and then whoever holds most is looked for again.
    let bytes = debt.excess.min(debt.held.div_ceil(3));
    let spared = own.iter().copied().filter(|entry| !may_go(entry));
    let spared = spared.map(|entry| weight(entry, now)).max();
    // While a worse one is given time, nothing goes in its place.
    let is_worst = |entry: &Entry| !holds_most || Some(weight(entry, now)) > spared;
    choice.victims = worst(own, |entry| may_go(entry) && is_worst(entry), bytes, now);
    choice.rest = if holds_most { Rest::Connections } else { Rest::Elsewhere };
    if choice.victims.is_empty() {
        choice.victims.extend(by_caller.values().flat_map(|own| for_waiting(own, budget, now)));
    }
    choice
}

/// Those of one caller's connections that must make room for its bodies that wait.
fn for_waiting<'a>(own: &[&'a Entry], budget: &Budget, now: Instant) -> Vec<&'a Entry> {
    let waiting = own.iter().copied().filter(|entry| entry.standing.wants > 0);
    let Some(first) = waiting.clone().max_by_key(|entry| entry.standing.held) else {
        return Vec::new();
    };
    let shortfall = |bytes| budget.shortfall(first.standing.caller, bytes);
    let for_all = shortfall(waiting.map(|entry| entry.standing.wants).sum());
    let victims = worst(own, |it| it.standing.wants == 0 && is_stalled(it, now), for_all, now);
    if !victims.is_empty() || first.standing.held <= LARGE {
        return victims;
    }
    // Chunked bodies claim as they grow, and so can wait for each other. The largest goes on.
    let is_other = |entry: &Entry| !std::ptr::eq(entry, first) && is_stalled(entry, now);
    worst(own, is_other, shortfall(first.standing.wants), now)
}

/// The worst of those that `may_go`, until they hold `bytes`.
fn worst<'a>(
    own: &[&'a Entry],
    may_go: impl Fn(&Entry) -> bool,
    mut bytes: usize,
    now: Instant,
) -> Vec<&'a Entry> {
    let mut chosen = own.to_vec();
    chosen.retain(|entry| entry.standing.held > 0 && may_go(entry));
    chosen.sort_by_cached_key(|entry| Reverse(weight(entry, now)));
    chosen.retain(|entry| {
        let left = bytes.saturating_sub(entry.standing.held);
        std::mem::replace(&mut bytes, left) > 0
    });
    chosen
}

/// How much it holds, times how long it has done nothing with that.
fn weight(entry: &Entry, now: Instant) -> usize {
    entry.standing.held * (1 + idle(entry, now).min(STALL).as_millis() as usize)
}

fn idle(entry: &Entry, now: Instant) -> Duration {
    entry
        .standing
        .stalled_since
        .map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
}

fn is_stalled(entry: &Entry, now: Instant) -> bool {
    entry.standing.held > LARGE && idle(entry, now) >= STALL
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reactor::conn::Activity;

    const MIB: usize = 1 << 20;

    /// Who goes under a limit of 64 MiB, among one caller's connections. Each has the bytes that it
    /// holds and wants, and the milliseconds since its last progress.
    fn outcome(elsewhere: usize, connections: &[(usize, usize, u64)]) -> (Vec<u64>, Rest) {
        let (budget, now) = (Budget::new(64 * MIB), Instant::now() + Duration::from_secs(60));
        let entry = |(key, &(held, wants, millis))| {
            let since = now - Duration::from_millis(millis);
            let mut entry = Entry::plain(key, "ann", Activity::Busy, since);
            (entry.standing.held, entry.standing.wants) = (held, wants);
            entry
        };
        let entries: Vec<_> = (0..).zip(connections).map(entry).collect();
        let held: usize = connections.iter().map(|(held, ..)| held).sum();
        let _charge = budget.force(entries[0].standing.caller, elsewhere + held);
        let choice = choose(&entries, &budget, now);
        (choice.victims.iter().map(|entry| entry.key).collect(), choice.rest)
    }

    #[test]
    fn what_is_large_and_still_goes_before_what_is_small_or_moving() {
        let all = [(4096, 0, 9000), (30 * MIB, 0, 5), (12 * MIB, 0, 300), (16 * MIB, 0, 400)];
        assert_eq!(outcome(0, &all), (vec![3], Rest::Connections));
    }

    #[test]
    fn with_room_to_spare_nobody_goes_until_it_is_clear_who_has_stalled() {
        assert_eq!(outcome(0, &[(4096, 0, 9000), (49 * MIB, 0, 300)]), (vec![], Rest::Connections));
        assert_eq!(outcome(0, &[(4096, 0, 9000), (49 * MIB, 0, 2000)]).0, [1]);
    }

    #[test]
    fn connections_are_not_dropped_for_what_is_held_elsewhere() {
        let all = [(4096, 0, 9000), (2 * MIB, 0, 300), (MIB, 0, 5000)];
        assert_eq!(outcome(58 * MIB, &all), (vec![2], Rest::Elsewhere));
    }

    #[test]
    fn a_waiting_body_takes_the_room_of_a_stalled_one_and_not_of_a_moving_one() {
        let all = [(0, 20 * MIB, 9000), (20 * MIB, 0, 100), (20 * MIB, 0, 3000)];
        assert_eq!(outcome(0, &all), (vec![2], Rest::Nothing));
        assert!(outcome(0, &all[..2]).0.is_empty());
    }

    #[test]
    fn of_half_read_bodies_that_wait_for_each_other_the_largest_goes_on() {
        let half_read = [(20 * MIB, 30 * MIB, 3000), (24 * MIB, 36 * MIB, 3000)];
        assert_eq!(outcome(0, &half_read).0, [0]);
    }
}
