//! The thread that takes the loops' spans and sends them in batches. A batch that cannot be
//! delivered in time is dropped and counted.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use log::Level;
use parking_lot::Mutex;

use super::collector::{Collector, Failure};
use super::queue::{Queue, Spans};
use crate::config::Tracing;
use crate::observe::Throttle;

/// How long standpipe waits at its exit for the last spans to be sent.
const FLUSH_WAIT: Duration = Duration::from_secs(2);
/// The wait before a batch's first retry. Each later one is twice as long.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);

static RUNNING: OnceLock<Running> = OnceLock::new();

struct Running {
    shared: Arc<Shared>,
    thread: Thread,
    /// Disconnected once the thread has ended.
    ended: Receiver<()>,
}

struct Shared {
    settings: Tracing,
    queues: Mutex<Vec<Arc<Queue>>>,
    exported: AtomicU64,
    /// Spans that left their queue, and did not arrive.
    lost: AtomicU64,
    is_closing: AtomicBool,
}

#[derive(Default)]
pub struct SpanCounts {
    pub exported: u64,
    pub dropped: u64,
}

pub fn start(settings: &Tracing) {
    match spawn(settings) {
        Ok(origin) => log::info!("sending spans to {origin}"),
        Err(cause) => log::warn!("{cause} (otlp-endpoint); no spans will be sent"),
    }
}

/// Returns the collector's origin.
fn spawn(settings: &Tracing) -> Result<String, String> {
    let collector = Collector::new(settings)?;
    let origin = collector.origin();
    let (settings, (queues, exported, lost, is_closing)) = (settings.clone(), Default::default());
    let shared = Arc::new(Shared { settings, queues, exported, lost, is_closing });
    let (alive, ended) = crossbeam_channel::bounded(0);
    let exporter =
        Exporter { shared: shared.clone(), collector, failure: None, log: Throttle::default() };
    let spawned = thread::Builder::new().name("traces".into()).spawn(move || {
        exporter.run();
        drop(alive);
    });
    let handle = spawned.map_err(|error| format!("cannot start a thread: {error}"))?;
    RUNNING.get_or_init(|| Running { shared, thread: handle.thread().clone(), ended });
    Ok(origin)
}

/// Sends what is left, waiting for a bounded time. Later spans are not sent.
pub fn flush() {
    let Some(Running { shared, thread, ended }) = RUNNING.get() else { return };
    shared.is_closing.store(true, SeqCst);
    thread.unpark();
    if ended.recv_timeout(FLUSH_WAIT).is_err_and(|error| error.is_timeout()) {
        log::warn!("the last spans were dropped: the collector has not answered (otlp-endpoint)");
    }
}

pub fn counts() -> SpanCounts {
    RUNNING.get().map_or_else(SpanCounts::default, |Running { shared, .. }| SpanCounts {
        exported: shared.exported.load(SeqCst),
        dropped: shared.lost.load(SeqCst) + shared.overflowed(),
    })
}

/// A queue for one loop. `None` if there is no exporter.
pub(super) fn new_queue() -> Option<Arc<Queue>> {
    let Running { shared, thread, .. } = RUNNING.get()?;
    let queue = Arc::new(Queue::new(&shared.settings, thread.clone()));
    shared.queues.lock().push(queue.clone());
    Some(queue)
}

impl Shared {
    fn longest_queue(&self) -> usize {
        self.queues.lock().iter().map(|queue| queue.len()).max().unwrap_or(0)
    }

    fn overflowed(&self) -> u64 {
        self.queues.lock().iter().map(|queue| queue.dropped()).sum()
    }

    /// Waits until `is_ready` holds, `until` passes or standpipe is exiting.
    fn wait(&self, until: Option<Instant>, is_ready: impl Fn() -> bool) {
        while !self.is_closing.load(SeqCst) && !is_ready() {
            match until.map(|until| until.checked_duration_since(Instant::now())) {
                None => thread::park(),
                Some(Some(left)) => thread::park_timeout(left),
                Some(None) => return,
            }
        }
    }
}

struct Exporter {
    shared: Arc<Shared>,
    collector: Collector,
    /// Why batches are not delivered, as it was last logged.
    failure: Option<String>,
    log: Throttle<2>,
}

impl Exporter {
    fn run(mut self) {
        let (shared, mut spans) = (self.shared.clone(), Spans::default());
        let Tracing { delay, max_batch, .. } = shared.settings;
        loop {
            shared.wait(None, || shared.longest_queue() > 0);
            shared.wait(Some(Instant::now() + delay), || shared.longest_queue() >= max_batch);
            let is_last = shared.is_closing.load(SeqCst);
            let queues = shared.queues.lock().clone();
            for queue in queues {
                queue.take(&mut spans);
                spans
                    .batches(max_batch)
                    .for_each(|(batch, count)| self.export(batch, count as u64));
            }
            if is_last {
                return;
            }
        }
    }

    fn export(&mut self, batch: &[u8], count: u64) {
        let (lost, failure) = match self.deliver(&self.collector.request(batch)) {
            Ok(0) => (0, None),
            Ok(rejected) => (rejected.min(count), Some("it rejects some".to_owned())),
            Err(cause) => (count, Some(cause)),
        };
        if failure != self.failure {
            self.log_change(failure);
        }
        self.shared.exported.fetch_add(count - lost, SeqCst);
        self.shared.lost.fetch_add(lost, SeqCst);
    }

    /// A change that the throttle leaves out is logged with a later batch.
    fn log_change(&mut self, failure: Option<String>) {
        let origin = self.collector.origin();
        let (level, line) = match &failure {
            Some(cause) => {
                (Level::Warn, format!("dropping spans for {origin} (otlp-endpoint): {cause}"))
            }
            None => (Level::Info, format!("{origin} takes spans again")),
        };
        if let Some(line) = self.log.pass(Instant::now(), format_args!("{line}")) {
            log::log!(level, "{line}");
            self.failure = failure;
        }
    }

    /// Posts the request until it is taken or its time is up. Returns how many spans were rejected.
    fn deliver(&self, body: &[u8]) -> Result<u64, String> {
        let deadline = Instant::now() + self.shared.settings.timeout;
        let (mut backoff, mut earlier) = (FIRST_BACKOFF, None);
        loop {
            let is_last = self.shared.is_closing.load(SeqCst);
            let left = deadline.saturating_duration_since(Instant::now());
            let Failure { cause, retry_after } = match self.collector.post(body, left) {
                Ok(rejected) => return Ok(rejected),
                Err(failure) => failure,
            };
            let again =
                retry_after.and_then(|least| Instant::now().checked_add(least.max(backoff)));
            match again.filter(|&again| again < deadline && !is_last) {
                Some(again) => self.shared.wait(Some(again), || false),
                // A retry may have had almost no time, so the failure before it says more.
                None if Instant::now() >= deadline => return Err(earlier.unwrap_or(cause)),
                None => return Err(cause),
            }
            (backoff, earlier) = (backoff * 2, Some(cause));
        }
    }
}
