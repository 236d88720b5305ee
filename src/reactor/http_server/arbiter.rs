//! Settles who gives way when memory or places run short. Any loop may ask, and loop 0 then surveys
//! them all and sends each its verdicts. One survey runs at a time, with a rest after it.

use std::time::{Duration, Instant};

use super::shedding::Shedding;
use super::{memory, places};
use crate::observe::Throttle;
use crate::reactor::conn::{Entry, HttpMsg, UsageRequest, Verdict};
use crate::reactor::messages::LoopMsg;
use crate::reactor::outbox::Io;
use crate::route::{Router, Severity};

const MIN_REST: Duration = Duration::from_millis(2);
/// So that surveys take about a twentieth of a loop's time, however often they are asked for.
const REST_PER_CONNECTION: Duration = Duration::from_micros(2);

pub struct Arbiter {
    /// The budget's count of alarms, when it was last looked at.
    alarms: u64,
    /// A survey is wanted, with whether it is for places too.
    asked: Option<bool>,
    /// When the next may begin. `None` while one is under way.
    rests_until: Option<Instant>,
    /// When connections were last seen waiting for room to be accepted.
    backlog_at: Option<Instant>,
    shedding: Shedding,
    /// For the next survey to come by.
    has_freed: bool,
    shed_warnings: Throttle,
    evict_warnings: Throttle,
}

impl Arbiter {
    pub fn new(now: Instant) -> Arbiter {
        let (alarms, asked, shedding, has_freed, shed_warnings, evict_warnings) =
            Default::default();
        Arbiter {
            alarms,
            asked,
            rests_until: Some(now),
            backlog_at: None,
            shedding,
            has_freed,
            shed_warnings,
            evict_warnings,
        }
    }

    pub fn ask(&mut self, for_places: bool) {
        self.asked = self.asked.max(Some(for_places));
    }

    pub fn note_backlog(&mut self, now: Instant) {
        self.backlog_at = Some(now);
    }

    pub fn end_turn(&mut self, io: &mut Io) {
        let alarms = io.turn.budget.alarms();
        if std::mem::replace(&mut self.alarms, alarms) != alarms {
            self.ask(false);
        }
        let Some(for_places) = self.asked else { return };
        if io.loop_id != 0 {
            self.asked = None;
            io.tell_loop(0, LoopMsg::Http(HttpMsg::Crowded { for_places }));
        } else if self.rests_until.take_if(|at| io.turn.is_due(*at)).is_some() {
            self.asked = None;
            pass_on(UsageRequest { for_places, has_freed: false, entries: Vec::new() }, io);
        }
    }

    /// Runs this loop's part of a round. The next survey comes behind it, and learns how it went.
    pub fn shed(&mut self, severity: Severity, router: &mut Router, io: &mut Io) {
        let Some(debt) = io.turn.budget.debt() else {
            self.has_freed = true;
            return;
        };
        io.route(router).shed(severity);
        self.has_freed |= io.turn.budget.held(debt.caller) < debt.held;
    }

    /// Adds this loop's connections to the survey, and passes it on or concludes it.
    pub fn receive(&mut self, mut survey: UsageRequest, io: &mut Io) {
        for (key, conn) in io.conns.iter() {
            let standing = conn.standing();
            if survey.for_places || standing.held > 0 || standing.wants > 0 {
                survey.entries.push(Entry { loop_id: io.loop_id, key, standing });
            }
        }
        survey.has_freed |= std::mem::take(&mut self.has_freed);
        if io.loop_id != 0 {
            return pass_on(survey, io);
        }
        let open = io.shared.connections.open() as u32;
        self.rests_until = Some(io.turn.now + MIN_REST + open * REST_PER_CONNECTION);
        self.share_memory(&survey, io);
        if survey.for_places {
            self.share_places(&survey.entries, io);
        }
    }

    fn share_memory(&mut self, survey: &UsageRequest, io: &mut Io) {
        let choice = memory::choose(&survey.entries, &io.turn.budget, io.turn.now);
        if !choice.victims.is_empty() {
            let count = choice.victims.len();
            let bytes: usize = choice.victims.iter().map(|entry| entry.standing.held).sum();
            let line =
                format_args!("dropped {count} clients that held {bytes} bytes (max-buffered)");
            self.shed_warnings.warn(io.turn.now, line);
        }
        tell(choice.victims.into_iter().map(|entry| (*entry, Verdict::Shed)), io);
        let debtor = io.turn.budget.debtor().filter(|_| choice.rest == memory::Rest::Elsewhere);
        let round = self.shedding.next(debtor, survey.has_freed);
        if let Some(severity) = round {
            for loop_id in 0..io.shared.loops.len() {
                io.tell_loop(loop_id, LoopMsg::Http(HttpMsg::Shed(severity)));
            }
        }
        if round.is_some() || choice.rest == memory::Rest::Connections {
            self.ask(false);
        }
    }

    fn share_places(&mut self, entries: &[Entry], io: &mut Io) {
        let counts = &io.shared.connections;
        let patience = places::Patience::new(io.turn.now, self.backlog_at);
        let choice = places::choose(entries, counts.places(), counts.max_excess(), patience);
        let count =
            choice.verdicts.iter().filter(|(_, verdict)| *verdict == Verdict::Evict).count();
        if count > 0 {
            let places = counts.places();
            let line = format_args!(
                "closed {count} connections to make room among {places} (max-connections, ulimit -n)"
            );
            self.evict_warnings.warn(io.turn.now, line);
        }
        if choice.leaves_waiting {
            self.ask(true);
        }
        tell(choice.verdicts.into_iter().map(|(entry, verdict)| (*entry, verdict)), io);
    }
}

fn pass_on(survey: UsageRequest, io: &mut Io) {
    io.tell_loop(
        (io.loop_id + 1) % io.shared.loops.len(),
        LoopMsg::Http(HttpMsg::UsageRequest(survey)),
    );
}

fn tell(verdicts: impl Iterator<Item = (Entry, Verdict)>, io: &mut Io) {
    let mut by_loop = vec![Vec::new(); io.shared.loops.len()];
    verdicts.for_each(|(entry, verdict)| by_loop[entry.loop_id].push((entry, verdict)));
    for (loop_id, own) in by_loop.into_iter().enumerate().filter(|(_, own)| !own.is_empty()) {
        io.tell_loop(loop_id, LoopMsg::Http(HttpMsg::Verdicts(own)));
    }
}
