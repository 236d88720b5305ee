//! shares.
