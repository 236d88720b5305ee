//! The other loops, as one loop sends to them. Their channels never refuse a message, so the bound
//! is here: a child or a connection that sends to a loop that is behind is not read again until
//! that loop catches up. A loop takes its messages however slow its clients and children are.

use super::mailbox::Mailbox;
use super::messages::{LoopMsg, Receipt};
use super::source::Source;
use super::turn::{MESSAGE_WORK, Turn};

/// A loop is behind when it has this much work from this one that it has not confirmed.
const WINDOW: usize = 1 << 20;
/// It is asked for a receipt after this much. No message counts for more, so that several large
/// ones can be under way: those are bounded by the budget.
const RECEIPT_EVERY: usize = WINDOW / 4;

pub struct Peers {
    loop_id: usize,
    peers: Vec<Peer>,
    /// The loops that have been sent messages in this turn, and not yet woken.
    to_wake: Vec<usize>,
    /// A loop that was behind when the source that is being read caused a message to it.
    overrun: Option<usize>,
    /// The sources that are not being read, and the loop that each waits for.
    held_back: foldhash::HashMap<Source, usize>,
}

#[derive(Clone, Default)]
struct Peer {
    unconfirmed: usize,
    /// The part of that for which no receipt has been asked.
    unasked: usize,
}

impl Peers {
    pub fn new(loop_id: usize, loops: usize) -> Peers {
        let (to_wake, overrun, held_back) = Default::default();
        Peers { loop_id, peers: vec![Peer::default(); loops], to_wake, overrun, held_back }
    }

    pub fn wake_later(&mut self, loop_id: usize) {
        if !self.to_wake.contains(&loop_id) {
            self.to_wake.push(loop_id);
        }
    }

    pub fn wake_all(&mut self, loops: &[Mailbox<LoopMsg>]) {
        self.to_wake.drain(..).for_each(|loop_id| loops[loop_id].wake());
    }

    /// Counts a message of `bytes` bytes. Returns the receipt to ask for behind it, if one is due.
    pub fn count(&mut self, to: usize, bytes: usize) -> Option<Receipt> {
        let (peer, work) = (&mut self.peers[to], (MESSAGE_WORK + bytes).min(RECEIPT_EVERY));
        peer.unconfirmed += work;
        peer.unasked += work;
        if peer.unconfirmed > WINDOW {
            self.overrun = Some(to);
        }
        let is_due = peer.unasked >= RECEIPT_EVERY;
        is_due.then(|| Receipt { from: self.loop_id, to, work: std::mem::take(&mut peer.unasked) })
    }

    /// A receipt has come back. The sources that waited for it are read again.
    pub fn confirm(&mut self, receipt: Receipt, turn: &mut Turn) {
        let peer = &mut self.peers[receipt.to];
        peer.unconfirmed -= receipt.work;
        if peer.unconfirmed <= WINDOW {
            let resumed = self.held_back.extract_if(|_, &mut to| to == receipt.to);
            resumed.for_each(|(source, _)| turn.revisit(source));
        }
    }

    pub fn begin_reading(&mut self) {
        self.overrun = None;
    }

    /// A source is held back only here, so that each has a whole allowance when its loop catches up.
    pub fn end_reading(&mut self, source: Source) {
        if let Some(to) = self.overrun {
            self.held_back.insert(source, to);
        }
    }

    pub fn holds_back(&self, source: Source) -> bool {
        self.holds_any_back() && self.held_back.contains_key(&source)
    }

    pub fn holds_any_back(&self) -> bool {
        !self.held_back.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::route::{Budget, Id};

    #[test]
    fn only_a_child_that_sends_to_a_loop_that_is_behind_waits_and_only_until_it_catches_up() {
        let registry = mio::Poll::new().unwrap().registry().try_clone().unwrap();
        let (mut turn, mut peers) = (Turn::new(registry, Budget::new(1 << 20)), Peers::new(0, 3));
        let [flooding, quiet] = [3, 6].map(|id| Source::Stdout(Id::from_number(id)));
        let mut read = |child, to, messages| {
            peers.begin_reading();
            let receipts: Vec<_> = (0..messages).filter_map(|_| peers.count(to, 0)).collect();
            peers.end_reading(child);
            receipts
        };
        let mut receipts = read(flooding, 1, WINDOW / MESSAGE_WORK + 1);
        read(quiet, 2, 1);
        assert!(peers.holds_back(flooding) && !peers.holds_back(quiet));

        peers.confirm(receipts.remove(0), &mut turn);
        let mut resumed = Vec::new();
        turn.take_unfinished(&mut resumed);
        assert_eq!((resumed, peers.holds_any_back()), (vec![flooding], false));
    }
}
