//! The severity of a log message.

use super::string_enum::string_enum;

string_enum! {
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
