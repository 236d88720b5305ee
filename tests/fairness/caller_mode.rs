//! caller_mode.
