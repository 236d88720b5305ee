//! How hard the routers are told to shed. Each loop sees only its own part of a debt, so none may
//! drop what is in use until all have found nothing idle or large to drop.

use crate::access::CallerId;
use crate::route::Severity;

#[derive(Default)]
pub struct Shedding {
    /// The round that the loops were last told to run, and for whose debt.
    last: Option<(CallerId, Severity)>,
}

impl Shedding {
    /// The round to run, now that every loop has run the last. `debtor` is `None` if the routers
    /// owe nothing. What a hard round could not free waits for the next alarm.
    pub fn next(&mut self, debtor: Option<CallerId>, has_freed: bool) -> Option<Severity> {
        let last = self.last.take().filter(|&(caller, _)| Some(caller) == debtor && !has_freed);
        let severity = match last {
            None => Severity::Gentle,
            Some((_, Severity::Gentle)) => Severity::Hard,
            Some((_, Severity::Hard)) => return None,
        };
        self.last = Some((debtor?, severity));
        Some(severity)
    }
}

#[cfg(test)]
mod tests {
    use Severity::*;

    use super::*;
    use crate::access::Caller;

    #[test]
    fn a_round_is_hard_only_after_a_gentle_one_for_the_same_debt_has_freed_nothing() {
        let [ann, bob] = ["ann", "bob"].map(|name| Some(Caller::named(name).id()));
        let mut shedding = Shedding::default();
        let rounds = [
            (ann, false, Some(Gentle)),
            (ann, true, Some(Gentle)),
            (bob, false, Some(Gentle)),
            (None, false, None),
            (bob, false, Some(Gentle)),
            (bob, false, Some(Hard)),
            (bob, true, Some(Gentle)),
            (bob, false, Some(Hard)),
            (bob, false, None),
            (bob, false, Some(Gentle)),
        ];
        for (round, (debtor, has_freed, expected)) in rounds.into_iter().enumerate() {
            assert!(shedding.next(debtor, has_freed) == expected, "round {round}");
        }
    }
}
