//! The severity of a log message.

super::vocabulary! {
    /// Least severe first.
    Level {
        Debug = "debug",
        Info = "info",
        Notice = "notice",
        Warning = "warning",
        Error = "error",
        Critical = "critical",
        Alert = "alert",
        Emergency = "emergency",
    }
}
