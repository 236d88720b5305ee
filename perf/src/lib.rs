//! What the benchmark's programs share. None of it comes from standpipe, so that a fault there
//! cannot hide itself here.

pub mod connection;
pub mod inbox;
pub mod request;
pub mod response;
