//! Descriptors and buffers, with no knowledge of what passes through them.

mod buffers;
mod output;
mod pipe;
mod shared_buf;
mod slots;
mod socket;
mod transfer;

pub use buffers::{Buffers, LARGE, PADDING};
pub use output::Output;
pub use pipe::{MAX_AFTER_EXIT, Pipe};
pub use slots::{Key, Slots};
pub use socket::Socket;
pub use transfer::Read;
