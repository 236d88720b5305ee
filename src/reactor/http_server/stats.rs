//! `/metrics` and `/status`, whose report goes once round the loops.

use crate::front::http::Page;
use crate::observe::{Report, memory};
use crate::reactor::conn::{HttpMsg, StatsRequest};
use crate::reactor::messages::LoopMsg;
use crate::reactor::outbox::{Io, Stage};
use crate::reactor::source::Source;
use crate::route::{Router, Sink};

/// One server's part in a report costs about as much as moving this many bytes.
const REPORT_WORK: usize = 8 * 1024;

pub fn begin(sink: Sink, page: Page, io: &mut Io) {
    let (origin, report) = (io.loop_id, Default::default());
    let mut request = Box::new(StatsRequest { origin, sink, page, report });
    let shared = io.shared.clone();
    memory::with_recent(move |memory| {
        request.report.memory = memory;
        shared.loops[(origin + 1) % shared.loops.len()]
            .send(LoopMsg::Http(HttpMsg::Stats(request)));
    });
}

fn pass_on(request: Box<StatsRequest>, io: &mut Io) {
    io.tell_loop((io.loop_id + 1) % io.shared.loops.len(), LoopMsg::Http(HttpMsg::Stats(request)));
}

/// This loop's counts.
pub fn of_loop(router: &Router, io: &mut Io) -> Report {
    let mut report = router.report(io.turn.now);
    io.conns.report(&mut report);
    io.turn.spend(report.servers.len() * REPORT_WORK);
    (report.buffered, report.buffered_limit) = (io.turn.budget.used(), io.turn.budget.limit());
    report.uptime = io.turn.now.saturating_duration_since(io.shared.started);
    report.draining = io.stage != Stage::Serving;
    report
}

/// Adds this loop's counts to the request, and passes it on or answers it.
pub fn receive(mut request: Box<StatsRequest>, router: &Router, io: &mut Io) {
    request.report.merge(of_loop(router, io));
    if request.origin != io.loop_id {
        pass_on(request, io);
    } else if let Some((key, _)) = io.conns.find(request.sink) {
        io.conns.respond(key, &request.page.render(router.plan(), request.report), &mut io.turn);
        io.turn.revisit(Source::Conn(key));
    }
}
