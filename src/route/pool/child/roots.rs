//! A legacy child's requests for roots, where its clients all have the same ones and standpipe
//! answers for them.
//!
//! A server asks for roots when it has shaken hands, and a client's first call comes long after.
//! A child that was started by that call would read both at once, so the call waits a moment.

use std::time::{Duration, Instant};

use super::channel::Channel;
use crate::config::Sharing;
use crate::mcp::jsonrpc::{self, SmallBytes, id_of};
use crate::mcp::{Fault, Method, Reason};
use crate::route::Cx;
use crate::wire::{Message, Raw};

/// How long a child has to act on what it has read, and how often to look whether it has read it.
const SETTLE: Duration = Duration::from_millis(100);
const READ_CHECK: Duration = Duration::from_millis(10);
/// How long calls wait at most, whatever the child does.
const MAX_SETTLE: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 64;
/// A modern client cannot be asked before its first call, and a list may be waiting for the answer.
const MODERN_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Roots {
    /// The ids of the requests that came before any client had given its roots.
    waiting: Vec<SmallBytes>,
    refuse_at: Option<Instant>,
    has_asked: bool,
    settling: Option<Settling>,
}

struct Settling {
    until: Instant,
    at_most: Instant,
}

/// What the child's clients have in common, if they have roots.
pub fn shared_by(channel: &Channel) -> Option<&Sharing> {
    channel.spec().sharing.as_deref().filter(|sharing| sharing.has_roots() && !channel.is_modern())
}

impl Roots {
    /// Whether calls must wait for the child to take in its roots.
    pub fn is_settling(&self) -> bool {
        self.settling.is_some()
    }

    /// The child has been sent something that may lead it to ask for roots, or to apply them.
    pub fn settle(&mut self, cx: &mut Cx) {
        let at_most = self.settling.as_ref().map_or(cx.now + MAX_SETTLE, |begun| begun.at_most);
        self.settling = Some(Settling { until: cx.now + SETTLE, at_most });
        cx.after(READ_CHECK);
    }

    pub fn on_request(&mut self, request: Message, channel: &Channel, cx: &mut Cx) {
        self.has_asked = true;
        match shared_by(channel).and_then(|sharing| sharing.roots.as_deref()) {
            // More answers would only pile up behind those that it has not read.
            Some(_) if cx.out.is_child_behind(channel.id()) => {}
            Some(answer) => {
                write_answer(id_of(request), answer, channel, cx);
                if self.is_settling() {
                    self.settle(cx);
                }
            }
            None if self.waiting.len() < MAX_WAITING => {
                self.waiting.push(id_of(request).into());
                if shared_by(channel).is_some_and(|sharing| sharing.revision.is_modern()) {
                    self.refuse_at.get_or_insert(cx.after(MODERN_WAIT));
                }
            }
            None => {
                let cause = format!("{MAX_WAITING} requests for roots are unanswered");
                channel.refuse(request, &Fault::new(Reason::Overloaded, cause), cx);
            }
        }
    }

    pub fn cancel(&mut self, id: Raw) {
        self.waiting.retain(|waiting| **waiting != *id.0);
    }

    /// The clients' roots have become known, or have changed.
    pub fn changed(&mut self, channel: &Channel, cx: &mut Cx) {
        let answer = shared_by(channel).and_then(|sharing| sharing.roots.as_deref());
        let Some(answer) = answer.filter(|_| self.has_asked) else { return };
        if self.waiting.is_empty() {
            cx.write_to_child(channel.id(), &jsonrpc::notification(Method::RootsChanged, None));
        }
        self.waiting.drain(..).for_each(|id| write_answer(&id, answer, channel, cx));
        self.settle(cx);
    }

    pub fn tick(&mut self, channel: &Channel, cx: &mut Cx) {
        if self.refuse_at.take_if(|at| cx.is_due(*at)).is_some() {
            let fault = Fault::new(Reason::Unavailable, "the client has not given its roots yet");
            for id in self.waiting.drain(..) {
                cx.write_to_child(channel.id(), &fault.render(Some(&id)));
            }
        }
        let Some(settling) = &mut self.settling else { return };
        if !cx.out.has_child_read(channel.id()) {
            settling.until = cx.after(READ_CHECK) + SETTLE;
        }
        self.settling.take_if(|settling| cx.is_due(settling.until.min(settling.at_most)));
    }
}

fn write_answer(id: &[u8], answer: &str, channel: &Channel, cx: &mut Cx) {
    let head = [("jsonrpc", Some(&br#""2.0""#[..])), ("id", Some(id))];
    cx.write_to_child(channel.id(), &Raw(answer.as_bytes()).edit(&head));
}
