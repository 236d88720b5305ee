//! Gives each call a span, if tracing is on.

use std::sync::Arc;

use super::call::Call;
use super::input::Client;
use crate::observe::Record;
use crate::observe::trace::{CallDetails, Span, Tracer};
use crate::route::Cx;
use crate::wire::{Message, Splice};

#[derive(Default)]
pub struct Spans(Tracer);

impl Spans {
    pub fn begin(&mut self, client: &Client, request: Message, cx: &Cx) -> Option<Arc<Span>> {
        let settings = cx.plan.config.tracing.as_ref()?;
        let headers = client.head.into_iter().flat_map(|(head, bytes)| head.headers(bytes));
        Some(Arc::new(self.0.begin(request, headers, settings)))
    }

    pub fn end(&mut self, call: &Call, record: &Record, reply: Option<&Splice>) {
        if let Call { span: Some(span), started, revision, client_id, .. } = call {
            let details = CallDetails { started: *started, revision: *revision, client_id, reply };
            self.0.end(span, record, &details);
        }
    }
}
