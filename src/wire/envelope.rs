//! The stdio HTTP envelope.
