//! Pure codecs: bytes in, bytes out.

pub mod envelope;
