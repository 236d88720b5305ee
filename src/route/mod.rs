//! Sessions, calls, the choice of a child, subscriptions and the merged catalog. No I/O and no
//! clock: events and `now` come in, and actions go out through an [`Outbox`].
//!
//! Each loop has one router. Its **desk** faces the clients of that loop, and its **pools** face
//! the children. They talk by [`Mail`], except that a call and its reply go straight across when
//! both are on one loop.

mod desk;
mod lists;
mod mail;
mod naming;
mod plan;
mod pool;
mod port;
pub mod session_id;
#[cfg(test)]
mod sim;
mod text;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use desk::Desk;
pub use desk::{Accepted, Client, Common, Mirror};
pub use mail::Mail;
pub use plan::{Health, Identity, Plan, Served, Tenant};
pub use pool::Departure;
use pool::Pools;
use port::{Cx, Post};
pub use port::{Id, Out, Outbox, Sink};
pub use text::trim;

use crate::mcp::Fault;
use crate::observe::Report;
use crate::wire::Message;

/// For keys that no peer chooses. A fixed seed makes a simulation repeat exactly.
type Map<K, V> = HashMap<K, V, foldhash::fast::FixedState>;

pub struct Router {
    desk: Desk,
    pools: Pools,
    post: Post,
    /// The newest generation of the plan that each loop is known to route by.
    generations: Vec<u64>,
}

impl Router {
    /// The router of loop `me`. `epoch` is one moment on both clocks. Its first tick starts its
    /// children.
    pub fn new(me: usize, plan: Arc<Plan>, common: Arc<Common>, epoch: (Instant, u64)) -> Router {
        let loops = plan.config.threads;
        // An answer meant for an earlier process should not match a question of this one.
        let last_id = (common.boot % (1 << 16)) * loops as u64 + me as u64;
        Router {
            generations: vec![plan.generation; loops],
            pools: Pools::new(me, plan.clone(), epoch.0),
            desk: Desk::new(plan, common),
            post: Post {
                me,
                loops,
                last_id,
                local: Default::default(),
                wake: Some(epoch.0),
                epoch,
            },
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        self.desk.plan()
    }

    /// Runs one event, and then the mail that it left for this loop.
    #[inline]
    fn event<T>(
        &mut self,
        now: Instant,
        out: &mut dyn Outbox,
        run: impl FnOnce(&mut Desk, &mut Pools, &mut Cx) -> T,
    ) -> T {
        let value =
            run(&mut self.desk, &mut self.pools, &mut Cx { out, post: &mut self.post, now });
        if !self.post.local.is_empty() {
            self.sort_mail(now, out);
        }
        value
    }

    fn sort_mail(&mut self, now: Instant, out: &mut dyn Outbox) {
        let cx = &mut Cx { out, post: &mut self.post, now };
        while let Some(mail) = cx.post.local.pop_front() {
            match mail {
                Mail::Order(key, order) => self.pools.order(key, order, cx),
                Mail::News(news) => self.desk.news(news, cx),
                Mail::Plan { from, plan } => {
                    self.generations[from] = self.generations[from].max(plan.generation);
                    if plan.generation > self.desk.plan().generation {
                        for to in 0..cx.post.loops {
                            cx.send(to, Mail::Plan { from: cx.post.me, plan: plan.clone() });
                        }
                        self.pools.adopt(plan.clone(), cx);
                        self.desk.adopt(plan, cx);
                    }
                    self.pools.agreed(self.generations.iter().copied().min().unwrap_or(0), cx);
                }
            }
        }
    }

    /// A client's message or batch. An `Err` refuses it, and nothing has gone to the sink.
    pub fn message(
        &mut self,
        client: &Client,
        message: Message,
        now: Instant,
        out: &mut dyn Outbox,
    ) -> Result<Accepted, Fault> {
        self.event(now, out, |desk, pools, cx| desk.message(client, message, pools, cx))
    }

    /// Makes `client.sink` a stream of its `http` session. The id is for [`Router::gone`].
    pub fn open_stream(
        &mut self,
        client: &Client,
        now: Instant,
        out: &mut dyn Outbox,
    ) -> Result<Id, Fault> {
        self.event(now, out, |desk, _, cx| desk.open_stream(client, cx))
    }

    /// Starts an `sse` or `stdio` session, all of whose messages go to `client.sink`.
    pub fn open_session(
        &mut self,
        client: &Client,
        now: Instant,
        out: &mut dyn Outbox,
    ) -> Result<(Id, Arc<str>), Fault> {
        self.event(now, out, |desk, _, cx| desk.open_session(client, cx))
    }

    pub fn delete_session(
        &mut self,
        client: &Client,
        now: Instant,
        out: &mut dyn Outbox,
    ) -> Result<(), Fault> {
        self.event(now, out, |desk, _, cx| desk.delete_session(client, cx))
    }

    /// The client behind a pending exchange or a stream has left.
    pub fn gone(&mut self, id: Id, sink: Sink, now: Instant, out: &mut dyn Outbox) {
        self.event(now, out, |desk, _, cx| desk.gone(id, sink, cx));
    }

    /// The client of this `stdio` session will send no more, so it can answer no question.
    pub fn silenced(&mut self, session: Id, now: Instant, out: &mut dyn Outbox) {
        self.event(now, out, |desk, _, cx| desk.silenced(session, cx));
    }

    pub fn spawned(&mut self, child: Id, pid: u32, now: Instant, out: &mut dyn Outbox) {
        self.event(now, out, |_, pools, cx| {
            pools.with_child(child, cx, |pool, cx| pool.spawned(child, pid, cx))
        });
    }

    /// One line of a child's stdout, which is scanned in place.
    pub fn frame(&mut self, child: Id, line: &mut [u8], now: Instant, out: &mut dyn Outbox) {
        self.event(now, out, |desk, pools, cx| {
            pools.with_child(child, cx, |pool, cx| pool.line(child, line, desk, cx))
        });
    }

    /// A child can serve no longer. Unless this is [`Departure::Exited`] or `NotStarted`, one of
    /// those follows.
    pub fn departed(&mut self, child: Id, how: Departure, now: Instant, out: &mut dyn Outbox) {
        self.event(now, out, |_, pools, cx| {
            pools.with_child(child, cx, |pool, cx| pool.departed(child, how, cx))
        });
    }

    pub fn mail(&mut self, mail: Mail, now: Instant, out: &mut dyn Outbox) {
        self.post.local.push_back(mail);
        self.sort_mail(now, out);
    }

    /// Goes over to a new plan, and has every other loop do so.
    pub fn reload(&mut self, plan: Arc<Plan>, now: Instant, out: &mut dyn Outbox) {
        self.mail(Mail::Plan { from: self.post.me, plan }, now, out);
    }

    /// When [`Router::tick`] is next due.
    pub fn wake_at(&self) -> Option<Instant> {
        self.post.wake
    }

    pub fn tick(&mut self, now: Instant, out: &mut dyn Outbox) {
        self.post.wake = None;
        self.event(now, out, |desk, pools, cx| {
            pools.tick(cx);
            desk.tick(cx);
        });
    }

    /// Ends the streams that no call needs, so that their clients go elsewhere.
    pub fn drain(&mut self, now: Instant, out: &mut dyn Outbox) {
        self.event(now, out, |desk, _, cx| desk.drain(cx));
    }

    /// Whether no client of this loop waits for a reply.
    pub fn is_quiet(&self) -> bool {
        self.desk.is_quiet()
    }

    /// Fails what is left, ends every session and stops every child, for good.
    pub fn stop(&mut self, now: Instant, out: &mut dyn Outbox) {
        self.event(now, out, |desk, pools, cx| {
            desk.stop(cx);
            pools.stop(cx);
        });
    }

    pub fn report(&self, now: Instant) -> Report {
        let mut report = Report::default();
        self.desk.report(&mut report);
        self.pools.report(&mut report, now);
        report
    }

    /// The tables that are not empty, with their sizes. Children and cached lists are not counted.
    #[cfg(test)]
    fn leftovers(&self) -> Vec<(&'static str, usize)> {
        self.desk
            .tables()
            .into_iter()
            .chain(self.pools.tables())
            .filter(|&(_, size)| size > 0)
            .collect()
    }
}
