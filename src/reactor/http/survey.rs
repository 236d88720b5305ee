//! `/metrics` and `/status`. A survey goes once round the loops, and each adds its own counts.

use crate::front::Page;
use crate::observe::Report;
use crate::reactor::{Letter, Loop, Source, Stage};
use crate::route::Sink;

pub struct Survey {
    origin: usize,
    sink: Sink,
    page: Page,
    report: Report,
}

impl Loop {
    pub(super) fn begin_survey(&mut self, sink: Sink, page: Page) {
        self.ends.exchange(sink).into_iter().for_each(|(exchange, _)| exchange.patient = true);
        self.pass_survey(Box::new(Survey {
            origin: self.ends.me,
            sink,
            page,
            report: Report::default(),
        }));
    }

    pub(in crate::reactor) fn survey(&mut self, mut survey: Box<Survey>) {
        let mut report = self.router.report(self.ends.now);
        self.envelopes.report(&mut report, &self.ends);
        report.connections = self.ends.conns.len();
        report.refused = self.ends.refused.clone();
        report.uptime = self.ends.now.saturating_duration_since(self.ends.shared.started);
        report.draining = self.stage != Stage::Serving;
        survey.report.merge(report);
        if survey.origin != self.ends.me {
            return self.pass_survey(survey);
        }
        if self.ends.exchange(survey.sink).is_some()
            && let Some((key, _)) = self.ends.conns.under(survey.sink.0)
        {
            self.ends.answer(key, &survey.page.render(self.router.plan(), survey.report));
            self.ends.again.push(Source::Conn(key));
        }
    }

    fn pass_survey(&mut self, survey: Box<Survey>) {
        self.ends.post((self.ends.me + 1) % self.ends.shared.loops.len(), Letter::Survey(survey));
    }
}
