//! Formats one line of the log, as text or JSON. Values are escaped and truncated, so that no input
//! can add a line, make one unbounded, or send control codes to a terminal.

use std::fmt::{self, Display, Write};
use std::time::SystemTime;

use log::Level;

use crate::config::LogFormat;

const MAX_MESSAGE: usize = 8 * 1024;
const MAX_FIELD: usize = 256;
pub const TRUNCATED: &str = "...(cut)";

/// Control characters, line separators, and the controls that change text direction.
pub fn must_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub struct Line {
    json: bool,
    out: String,
}

impl Line {
    pub fn new(format: LogFormat, time: SystemTime, level: Level, message: fmt::Arguments) -> Line {
        let mut line = Line { json: format == LogFormat::Json, out: String::with_capacity(256) };
        let time = humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH));
        if line.json {
            let level = level.as_str().to_ascii_lowercase();
            let _ = write!(line.out, r#"{{"time":"{time}","level":"{level}","message":"#);
        } else {
            let _ = write!(line.out, "{time} {level:<5} ");
        }
        line.escaped(message, MAX_MESSAGE, line.json);
        line
    }

    /// Adds a field whose value a client or a config chose. It is always quoted.
    pub fn text(&mut self, name: &str, value: &str) {
        self.name(name);
        self.escaped(value, MAX_FIELD, true);
    }

    /// Adds a field whose value is one of our own fixed names. It is quoted only in JSON.
    pub fn word(&mut self, name: &str, value: &'static str) {
        self.name(name);
        self.escaped(value, MAX_FIELD, self.json);
    }

    pub fn number(&mut self, name: &str, value: impl Display) {
        self.name(name);
        let _ = write!(self.out, "{value}");
    }

    pub fn finish(self) -> String {
        self.out + if self.json { "}\n" } else { "\n" }
    }

    fn name(&mut self, name: &str) {
        self.out.extend(if self.json { [",\"", name, "\":"] } else { [" ", name, "="] });
    }

    fn escaped(&mut self, value: impl Display, limit: usize, quoted: bool) {
        let quote = if quoted { "\"" } else { "" };
        self.out += quote;
        let end = self.out.len() + limit;
        if write!(Escaper { out: &mut self.out, end, quoted }, "{value}").is_err() {
            self.out += TRUNCATED;
        }
        self.out += quote;
    }
}

/// Escapes as JSON does. It returns an error once `out` is `end` bytes long, which stops the
/// formatting of a huge value early.
struct Escaper<'a> {
    out: &'a mut String,
    end: usize,
    quoted: bool,
}

impl Write for Escaper<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for c in text.chars() {
            if self.out.len() >= self.end {
                return Err(fmt::Error);
            }
            match c {
                '"' | '\\' if self.quoted => self.out.extend(['\\', c]),
                '\n' => self.out.push_str("\\n"),
                '\r' => self.out.push_str("\\r"),
                '\t' => self.out.push_str("\\t"),
                _ if must_escape(c) => write!(self.out, "\\u{:04x}", c as u32)?,
                _ => self.out.push(c),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(format: LogFormat, message: &str) -> String {
        Line::new(format, SystemTime::UNIX_EPOCH, Level::Warn, format_args!("{message}")).finish()
    }

    fn json_message(message: &str) -> String {
        let value: serde_json::Value =
            serde_json::from_str(&line(LogFormat::Json, message)).unwrap();
        value["message"].as_str().unwrap().to_owned()
    }

    #[test]
    fn a_message_cannot_start_a_line_or_drive_a_terminal() {
        assert_eq!(
            line(LogFormat::Text, "\"é\"\r\n\x1b[2J\u{9b}\u{2028}\u{202e}"),
            "1970-01-01T00:00:00.000Z WARN  \"é\"\\r\\n\\u001b[2J\\u009b\\u2028\\u202e\n"
        );
    }

    #[test]
    fn json_keeps_every_character() {
        for c in ('\0'..'\u{2100}').chain(['😀']) {
            assert_eq!(json_message(&c.to_string()), c.to_string());
        }
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let full = "x".repeat(MAX_MESSAGE);
        assert_eq!(json_message(&full), full);
        for unit in ["€", "\"", "\0"] {
            let kept = json_message(&unit.repeat(100_000));
            assert_eq!(kept.trim_start_matches(unit), TRUNCATED);
            assert!((1000..MAX_MESSAGE + 20).contains(&kept.len()));
        }
    }
}
