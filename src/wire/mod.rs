//! Pure codecs: bytes in, bytes out. Nothing here does I/O, reads a clock or knows what a
//! message means.

pub mod envelope;
pub mod http;
mod keys;
mod lanes;
mod lines;
mod message;
mod raw;
mod salvage;
mod scan;
mod splice;
pub mod sse;
mod string;
#[cfg(test)]
mod tests;
mod unescape;

pub use lines::Lines;
pub use message::{Field, Fields, Message, OwnedMessage, Span};
pub use raw::{Raw, quote};
pub use salvage::salvage_id;
pub use scan::{ScanError, scan};
pub use splice::Splice;
