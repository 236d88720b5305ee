//! A span for each call, exported as OTLP over HTTP. A loop encodes its spans into a bounded queue,
//! and the `traces` thread posts them. Whatever the collector does costs only spans.

mod attributes;
mod collector;
mod context;
mod exporter;
mod protobuf;
mod queue;
mod span;
mod tracer;

pub use attributes::CallDetails;
pub use exporter::{counts, flush, start};
pub use span::Span;
pub use tracer::Tracer;
