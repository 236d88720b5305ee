//! `serve --envelope`: one child for each request. A **bay** is one server's children and waiting
//! requests, and a **passage** is one request on its way through.
//!
//! A child is killed before its stdin is closed, unless it has had a whole request.

mod bay;
mod passage;

use std::time::Instant;

use bay::{Bay, Delegate};
use foldhash::HashMap;
use passage::Passage;

use super::http::{Phase, Step, too_slow};
use super::io::Key;
use super::{Ends, Loop, Source};
use crate::front::{self, Request};
use crate::mcp::{Fault, Method, Reason, Transport};
use crate::observe::{self, Counters, Record, Report};
use crate::route::Id;

/// Sets the ids of these children apart from a router's.
const FIRST_ID: Id = 1 << 59;

#[derive(Default)]
pub struct Envelopes {
    /// By the id of the server.
    bays: HashMap<u32, Bay>,
    delegates: HashMap<Id, Delegate>,
    passages: HashMap<Key, Passage>,
    /// By slug.
    counters: HashMap<String, Counters>,
    spawned: u64,
    stopped: bool,
}

impl Envelopes {
    #[inline]
    pub fn owns(child: Id) -> bool {
        child >= FIRST_ID
    }

    pub fn report(&self, report: &mut Report, ends: &Ends) {
        for (slug, counters) in &self.counters {
            report
                .servers
                .get_mut(slug)
                .into_iter()
                .for_each(|server| server.calls.merge(counters));
        }
        self.report_bays(report, ends);
    }
}

impl Loop {
    pub(super) fn open_envelope(&mut self, key: Key, request: Request) -> Step {
        let served =
            self.router.plan().at(request.slot).filter(|served| served.spec.envelope).cloned();
        let takes_calls = self.takes_calls();
        let Some(conn) = self.ends.conns.get(key) else { return Step::Wait };
        conn.consume(request.head.len, &mut self.ends.buffers);
        let fault = match served {
            Some(served) if takes_calls && self.envelopes.bays.contains_key(&served.id) => {
                conn.phase = Phase::Envelope;
                self.ends.sweep_by(
                    self.ends.now + served.spec.timeout.min(self.router.plan().config.body_timeout),
                );
                self.envelopes
                    .passages
                    .insert(key, Passage::new(request, served.clone(), self.ends.now));
                if let Err(fault) = self.envelopes.enqueue(key, &served, &mut self.ends) {
                    self.end_passage(key, Err(fault));
                }
                return Step::Again;
            }
            _ if takes_calls => {
                Fault::new(Reason::Unavailable, "the server was removed by a reload")
            }
            _ => Fault::new(Reason::Draining, "standpipe is stopping"),
        };
        conn.manner.keep_alive = false;
        self.ends.answer(key, &front::refusal(fault, None))
    }

    pub(super) fn pump(&mut self, key: Key) -> Step {
        let Ends { conns, children, buffers, now, .. } = &mut self.ends;
        let Some((passage, conn)) = self.envelopes.passages.get_mut(&key).zip(conns.get(key))
        else {
            return Step::Close;
        };
        if conn.hung_up {
            return Step::Close;
        }
        let Some(id) = passage.child else { return Step::Wait };
        let Some((child, delegate)) = children.get_mut(&id).zip(self.envelopes.delegates.get(&id))
        else {
            return Step::Wait;
        };
        match passage.pump(conn, child, delegate.departure.as_ref(), buffers, *now) {
            passage::Flow::Going(step) => step,
            passage::Flow::Ended(ending) => {
                self.end_passage(key, ending);
                Step::Again
            }
        }
    }

    pub(super) fn delegate_stirred(&mut self, child: Id) {
        if let Some(key) = self.envelopes.delegates.get(&child).and_then(|delegate| delegate.client)
        {
            self.advance(key);
        }
    }

    pub(super) fn client_left(&mut self, key: Key) {
        self.end_passage(key, Err(Fault::new(Reason::Cancelled, "")));
    }

    /// The one place where a passage ends.
    fn end_passage(&mut self, key: Key, ending: Result<(), Fault>) {
        let Some(mut passage) = self.envelopes.passages.remove(&key) else { return };
        let outcome = ending.as_ref().map_or_else(|fault| fault.reason, |()| passage.outcome());
        self.record(&passage, outcome);
        let blame = ending.as_ref().err().filter(|fault| matches!(fault.status, 502 | 504));
        blame.inspect(|fault| {
            log::warn!("server {:?}: {}", passage.served.spec.name, fault.message)
        });
        self.envelopes.release(key, &passage, blame, &mut self.ends);

        let Some(conn) = self.ends.conns.get(key) else { return };
        conn.manner.keep_alive &= passage.is_uploaded();
        match (ending, passage.response.take()) {
            (Ok(()), Some(response)) => {
                conn.write(&mut self.ends.buffers, self.ends.now, |manner, out| {
                    manner.keep_alive &= response.finish(out)
                });
                conn.finish(self.ends.now);
            }
            (Err(fault), None) => {
                let answer = front::refusal(fault, None);
                // It has been counted as a call.
                self.ends
                    .answer(key, &crate::access::HttpResponse { reason: Reason::Ok, ..answer });
            }
            _ => {
                conn.socket.abort();
                conn.broken = true;
            }
        }
        self.ends.again.push(Source::Conn(key));
    }

    fn record(&mut self, passage: &Passage, outcome: Reason) {
        let duration = self.ends.now.saturating_duration_since(passage.started);
        let (server, method) = (&passage.served.spec.slug, Method::Other);
        self.envelopes
            .counters
            .entry(server.clone())
            .or_default()
            .record(method, outcome, duration);
        if self.router.plan().config.access_log {
            let (caller, transport) = (passage.request.identity.caller.name(), Transport::Http);
            let (bytes_in, bytes_out) = (passage.bytes_in, passage.bytes_out);
            observe::access_log(&Record {
                server,
                method,
                tool: None,
                caller,
                transport,
                duration,
                bytes_in,
                bytes_out,
                outcome,
            });
        }
    }

    pub(super) fn sweep_envelopes(&mut self) {
        let body_timeout = self.router.plan().config.body_timeout;
        let mut expired = Vec::new();
        for (&key, passage) in &self.envelopes.passages {
            let timeout = passage.served.spec.timeout;
            self.ends.sweep_by(self.ends.now + timeout.min(body_timeout));
            // A client that is slow to read has a deadline of its own.
            let Some(since) =
                self.ends.conns.get(key).filter(|conn| conn.is_flushed()).map(|conn| conn.since)
            else {
                continue;
            };
            let child = passage.child.and_then(|id| self.ends.children.get(&id));
            let awaits_client = !passage.is_uploaded()
                && child.is_some_and(|child| child.pid.is_some() && child.output.is_empty());
            let awaited = if child.is_some() { "output from the child" } else { "child was free" };
            let due: Instant = since + if awaits_client { body_timeout } else { timeout };
            if self.ends.is_due(due) {
                let silent = || {
                    Fault::new(
                        Reason::Timeout,
                        format!(
                            "no {awaited} in {} (timeout)",
                            humantime::format_duration(timeout)
                        ),
                    )
                };
                expired.push((
                    key,
                    if awaits_client { too_slow("body", body_timeout) } else { silent() },
                ));
            }
        }
        expired.into_iter().for_each(|(key, fault)| self.end_passage(key, Err(fault)));
        self.envelopes.fill_all(&mut self.ends);
    }

    pub(super) fn stop_envelopes(&mut self) {
        self.envelopes.stopped = true;
        self.stock_envelopes();
        for key in self.envelopes.passages.keys().copied().collect::<Vec<_>>() {
            self.end_passage(key, Err(Fault::new(Reason::Draining, "standpipe is stopping")));
        }
    }
}
