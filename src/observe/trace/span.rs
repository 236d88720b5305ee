//! One call's span: its place in its trace, and the part of that which its child is given.

use super::context::{Carrier, RANDOM, SAMPLED, SpanContext};
use crate::config::Sampler;
use crate::wire::{Raw, quote};

/// How many bits at the end of a trace id decide whether it is sampled.
const RANDOM_BITS: u32 = 56;

pub struct Span {
    pub(super) context: SpanContext,
    pub(super) parent: Option<SpanContext>,
    /// The HTTP request's span, where `_meta` names another as the parent.
    pub(super) link: Option<SpanContext>,
    pub(super) state: Option<Box<str>>,
    /// The `tracestate` in the request's `_meta` belongs to this trace.
    keeps_state: bool,
    /// From an HTTP header.
    baggage: Option<Box<str>>,
}

impl Span {
    /// `fresh` has new ids, of which the trace's is used only if there is no parent.
    pub(super) fn new(meta: Carrier, http: Carrier, fresh: SpanContext, sampler: Sampler) -> Span {
        let keeps_state = meta.parent.is_some();
        let carrier = if keeps_state { &meta } else { &http };
        let parent = carrier.parent;
        let SpanContext { trace_id, flags, .. } = parent.unwrap_or(fresh);
        let is_sampled = match parent {
            Some(_) if sampler.follows_parent => flags & SAMPLED != 0,
            _ => is_among(trace_id, sampler.ratio),
        };
        let flags = flags & RANDOM | if is_sampled { SAMPLED } else { 0 };
        Span {
            context: SpanContext { trace_id, span_id: fresh.span_id, flags },
            parent,
            link: http.parent.filter(|&other| Some(other) != parent),
            state: parent.and(carrier.state()).map(Box::from),
            keeps_state,
            baggage: http.baggage().filter(|_| !meta.has_baggage()).map(Box::from),
        }
    }

    pub(super) fn is_sampled(&self) -> bool {
        self.context.flags & SAMPLED != 0
    }

    /// Whether it gives the child baggage that the request's own `_meta` does not have.
    pub fn adds_baggage(&self) -> bool {
        self.baggage.is_some()
    }

    /// Appends the members of `_meta` that make the child's spans children of this one.
    pub fn write_members(&self, meta: &mut Vec<u8>) {
        meta.extend_from_slice(br#""traceparent":""#);
        self.context.write(meta);
        meta.push(b'"');
        let state = self.state.as_deref().filter(|_| !self.keeps_state);
        for (key, value) in [("tracestate", state), ("baggage", self.baggage.as_deref())] {
            if let Some(value) = value {
                meta.extend_from_slice(format!(r#","{key}":{}"#, quote(value)).as_bytes());
            }
        }
    }

    /// Whether the child must not be given this member of the request's own `_meta`.
    pub fn replaces(&self, key: Raw) -> bool {
        key.is("traceparent") || !self.keeps_state && key.is("tracestate")
    }
}

/// Whether a trace is among the share `ratio` of all. Every replica decides the same for it.
fn is_among(trace_id: [u8; 16], ratio: f64) -> bool {
    let all = 1u64 << RANDOM_BITS;
    u128::from_be_bytes(trace_id) as u64 % all >= all - (ratio * all as f64) as u64
}
