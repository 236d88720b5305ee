//! merged
