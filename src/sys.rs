//! System-specific calls.
