//! Which connections give up their places: first strangers, then idle ones, and last the busy ones
//! of whoever holds most. Nobody gives way to a caller who would then hold more.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::access::CallerId;
use crate::reactor::conn::{Activity, Entry, Verdict};

/// A stranger has this long to show a token, and an idle connection to send its next request.
const GRACE: Duration = Duration::from_millis(500);
/// A stranger has only this long while others cannot even be accepted. A client sends its request,
/// or its TLS hello, as soon as it has connected, so this need not cover a round trip.
const SHORT_GRACE: Duration = Duration::from_millis(25);

/// Which connections have been silent for long enough to give way.
#[derive(Clone, Copy)]
pub struct Patience {
    now: Instant,
    is_short: bool,
}

impl Patience {
    /// It stays short for a while after a backlog, since the last to be accepted need places too.
    pub fn new(now: Instant, backlog_at: Option<Instant>) -> Patience {
        Patience { now, is_short: backlog_at.is_some_and(|at| now < at + GRACE) }
    }

    fn is_ripe(self, Entry { standing, .. }: &Entry) -> bool {
        let is_short =
            self.is_short && standing.activity == Activity::Stranger && !standing.is_shaking_hands;
        self.now >= standing.since + if is_short { SHORT_GRACE } else { GRACE }
    }
}

pub struct Choice<'a> {
    pub verdicts: Vec<(&'a Entry, Verdict)>,
    /// Some requests wait on, for strangers whose time is not up.
    pub leaves_waiting: bool,
}

pub fn choose(
    entries: &[Entry],
    places: usize,
    max_excess: usize,
    patience: Patience,
) -> Choice<'_> {
    let mut oldest_first: Vec<_> = entries.iter().collect();
    oldest_first.sort_unstable_by_key(|entry| entry.standing.since);
    let doing =
        |activity| oldest_first.iter().copied().filter(move |it| it.standing.activity == activity);
    let (mut strangers, mut excess): (Vec<&Entry>, Vec<&Entry>) =
        doing(Activity::Stranger).rev().partition(|entry| entry.standing.has_place);
    // Those that are ripe must be at the end, and the oldest need not be.
    strangers.sort_by_key(|entry| patience.is_ripe(entry));
    let mut holders = Holders::new(&oldest_first, patience);
    let mut placed = entries.iter().filter(|entry| entry.standing.has_place).count();
    let mut choice = Choice { verdicts: Vec::new(), leaves_waiting: false };
    let mut open = entries.len();

    for applicant in doing(Activity::Applying) {
        let caller = applicant.standing.caller;
        let waits = !strangers.is_empty() && patience.now < applicant.standing.since + 2 * GRACE;
        let next = || match strangers.pop_if(|stranger| patience.is_ripe(stranger)) {
            None if !waits => holders.take_for(caller),
            stranger => stranger,
        };
        // Verdicts take time, so too many can have places. Two then give way to one.
        let needed = (placed + 1).saturating_sub(places).min(2);
        let before = choice.verdicts.len();
        choice
            .verdicts
            .extend(std::iter::from_fn(next).take(needed).map(|it| (it, Verdict::Evict)));
        let evicted = choice.verdicts.len() - before;
        if needed == 0 || evicted > 0 {
            (placed, open) = (placed + 1 - evicted, open - evicted);
            holders.change(caller, 1);
            choice.verdicts.push((applicant, Verdict::Admit));
        } else if waits {
            choice.leaves_waiting = true;
        } else {
            choice.verdicts.push((applicant, Verdict::Refuse));
        }
    }

    // Whoever waits in the backlog may be a caller, so room is made to let some in and see.
    let most = places + max_excess;
    if open >= most {
        // These have been refused, and have had time to read that.
        excess.extend(doing(Activity::Idle).filter(|entry| !entry.standing.has_place));
        let ripe = excess.into_iter().chain(strangers).filter(|entry| patience.is_ripe(entry));
        let mut ripe: Vec<_> = ripe.collect();
        ripe.sort_unstable_by_key(|entry| entry.standing.since);
        ripe.truncate(open - most + max_excess.max(places / 4));
        let over = (open - most).saturating_sub(ripe.len());
        ripe.extend(std::iter::from_fn(|| holders.take_idle()).take(over));
        choice.verdicts.extend(ripe.into_iter().map(|entry| (entry, Verdict::Evict)));
    }
    choice
}

/// The places that each caller holds.
#[derive(Default)]
struct Holders<'a> {
    callers: HashMap<CallerId, Holder<'a>>,
    /// The callers that have an idle connection to give, and those that have any, by their counts.
    with_idle: BTreeSet<(usize, CallerId)>,
    with_busy: BTreeSet<(usize, CallerId)>,
}

/// Each list ends with the connection that has been silent longest.
#[derive(Default)]
struct Holder<'a> {
    count: usize,
    idle: Vec<&'a Entry>,
    busy: Vec<&'a Entry>,
}

impl<'a> Holders<'a> {
    fn new(oldest_first: &[&'a Entry], patience: Patience) -> Holders<'a> {
        let mut holders = Holders::default();
        let is_held =
            |it: &&&Entry| it.standing.has_place && it.standing.activity != Activity::Stranger;
        for entry in oldest_first.iter().rev().filter(is_held) {
            let holder = holders.callers.entry(entry.standing.caller).or_default();
            holder.count += 1;
            let is_idle = entry.standing.activity == Activity::Idle && patience.is_ripe(entry);
            if is_idle { &mut holder.idle } else { &mut holder.busy }.push(entry);
        }
        let callers: Vec<_> = holders.callers.keys().copied().collect();
        callers.into_iter().for_each(|caller| holders.change(caller, 0));
        holders
    }

    fn change(&mut self, caller: CallerId, by: isize) {
        let holder = self.callers.entry(caller).or_default();
        let before = holder.count;
        holder.count = before.saturating_add_signed(by);
        for (ranks, list) in
            [(&mut self.with_idle, &holder.idle), (&mut self.with_busy, &holder.busy)]
        {
            ranks.remove(&(before, caller));
            ranks.extend((!list.is_empty()).then_some((holder.count, caller)));
        }
    }

    /// The connection that gives way to one more of `caller`'s, if any does.
    fn take_for(&mut self, caller: CallerId) -> Option<&'a Entry> {
        let own = self.callers.get(&caller).map_or(0, |holder| holder.count);
        if self.with_idle.last().is_some_and(|&(count, _)| count >= own) {
            return self.take_idle();
        }
        let &(_, most) = self.with_busy.last().filter(|&&(count, _)| count > own + 1)?;
        self.callers.get_mut(&most)?.busy.pop().inspect(|_| self.change(most, -1))
    }

    fn take_idle(&mut self) -> Option<&'a Entry> {
        let &(_, most) = self.with_idle.last()?;
        self.callers.get_mut(&most)?.idle.pop().inspect(|_| self.change(most, -1))
    }
}

#[cfg(test)]
mod tests {
    use Activity::*;
    use Verdict::*;

    use super::*;

    /// The verdicts for connections that fill every place, each with its age in milliseconds.
    fn verdicts(max_excess: usize, connections: &[(&str, Activity, u64)]) -> Vec<(u64, Verdict)> {
        let now = Instant::now() + Duration::from_secs(60);
        let entry = |(key, &(caller, activity, age))| {
            Entry::plain(key, caller, activity, now - Duration::from_millis(age))
        };
        let entries: Vec<_> = (0..).zip(connections).map(entry).collect();
        let places = entries.iter().filter(|entry| entry.standing.has_place).count();
        let choice = choose(&entries, places, max_excess, Patience::new(now, None));
        choice.verdicts.iter().map(|(entry, verdict)| (entry.key, *verdict)).collect()
    }

    #[test]
    fn the_oldest_stranger_gives_way_first_but_has_time_to_speak() {
        let (idle, bob) = (("ann", Idle, 9000), ("bob", Applying, 0));
        let strangers = [idle, ("", Stranger, 600), ("", Stranger, 700), bob];
        assert_eq!(verdicts(9, &strangers), [(2, Evict), (3, Admit)]);
        assert_eq!(verdicts(9, &[idle, ("", Stranger, 100), bob]), []);
    }

    #[test]
    fn a_backlog_shortens_the_grace_of_strangers_who_need_no_round_trip() {
        let now = Instant::now() + Duration::from_secs(60);
        let ago = |millis| now - Duration::from_millis(millis);
        let all = [(0, Stranger, 400), (1, Idle, 300), (2, Stranger, 30), (3, Stranger, 10)];
        let mut entries = all.map(|(key, activity, age)| Entry::plain(key, "", activity, ago(age)));
        entries[0].standing.is_shaking_hands = true;
        let evicted = |backlog_at| {
            let choice = choose(&entries, 0, 4, Patience::new(now, backlog_at));
            choice.verdicts.iter().map(|(entry, _)| entry.key).collect::<Vec<_>>()
        };
        assert_eq!(evicted(Some(ago(5))), [2]);
        assert!(evicted(None).is_empty() && evicted(Some(ago(500))).is_empty());
    }

    #[test]
    fn an_idle_connection_gives_way_unless_its_caller_holds_less() {
        let (idle, busy) = (("ann", Idle, 900), ("bob", Busy, 0));
        assert_eq!(verdicts(9, &[idle, ("ann", Applying, 0)]), [(0, Evict), (1, Admit)]);
        assert_eq!(verdicts(9, &[idle, busy, busy, ("bob", Applying, 0)]), [(3, Refuse)]);
    }

    #[test]
    fn whoever_holds_most_gives_way_until_they_are_level() {
        let [a, b, c, d] = [1, 4, 3, 2].map(|age| ("ann", Busy, age));
        let [x, y, z] = [3, 2, 1].map(|age| ("bob", Applying, age));
        let expected = [(1, Evict), (4, Admit), (2, Evict), (5, Admit), (6, Refuse)];
        assert_eq!(verdicts(9, &[a, b, c, d, x, y, z]), expected);
    }

    #[test]
    fn with_no_descriptor_to_accept_with_only_strangers_make_room() {
        let mut all = vec![("ann", Idle, 9000); 7];
        all.extend([("", Stranger, 100), ("", Stranger, 600)]);
        assert_eq!(verdicts(0, &all), [(8, Evict)]);
    }
}
