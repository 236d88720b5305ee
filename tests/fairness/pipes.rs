//! pipes.
