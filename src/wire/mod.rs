//! Pure codecs: bytes in, bytes out. Nothing here does I/O, reads a clock or knows what a
//! message means.

mod embedded;
pub mod envelope;
mod fields;
pub mod http;
mod keys;
mod lines;
pub mod link;
mod mend;
mod message;
mod outline;
mod raw;
mod salvage;
mod scan;
mod simd;
mod splice;
pub mod sse;
mod string;
#[cfg(test)]
mod tests;
mod unescape;

pub use embedded::find_embedded;
pub use fields::{Field, Fields, Span};
pub use lines::Lines;
pub use mend::mend;
pub use message::{CowMessage, Message, OwnedMessage};
pub use outline::Outline;
pub use raw::{Raw, quote};
pub use salvage::salvage_id;
pub use scan::{ScanError, scan};
pub use splice::Splice;
