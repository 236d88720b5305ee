//! The logger behind the `log` macros, and the access log. Lines go into a queue that a thread of
//! its own writes to stderr, so logging never waits for stderr.

mod line;
mod queue;

use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use log::{Level, LevelFilter};
use rustix::fs::{fstat, ftruncate};

use super::Record;
use crate::config::LogFormat;
use crate::mcp::Method;
use crate::mcp::jsonrpc::excerpt;
use line::Line;
pub(super) use line::{TRUNCATED, must_escape};
use queue::Queue;

/// How long `flush` waits for a stderr that nobody reads.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

static LOGGER: OnceLock<Logger> = OnceLock::new();

struct Logger {
    format: LogFormat,
    queue: Queue,
    /// False where no thread could be started. `flush` then does the writing.
    has_writer: OnceLock<bool>,
    max_size: OnceLock<u64>,
}

/// Starts the log. A second call changes only the level.
pub fn init(level: LevelFilter, format: LogFormat) {
    log::set_max_level(level);
    let new = || Logger {
        format,
        queue: Queue::default(),
        has_writer: OnceLock::new(),
        max_size: OnceLock::new(),
    };
    let logger = LOGGER.get_or_init(new);
    logger.has_writer.get_or_init(|| {
        let _ = log::set_logger(logger);
        let writer = move || {
            loop {
                logger.queue.wait_for_lines();
                logger.write_out();
            }
        };
        std::thread::Builder::new().name("log".into()).spawn(writer).is_ok()
    });
}

/// Empties stderr whenever it is longer than this. It must be a file that is open for appending.
pub fn begin_again_at(size: u64) {
    LOGGER.get().map(|logger| logger.max_size.set(size));
}

/// Waits, for a bounded time, until every line has been written.
pub fn flush() {
    log::logger().flush();
}

/// How many lines were dropped because stderr was too slow or a write to it failed.
pub fn dropped() -> u64 {
    LOGGER.get().map_or(0, |logger| logger.queue.dropped())
}

impl Logger {
    fn write_out(&self) {
        let stderr = rustix::stdio::stderr();
        let is_longer = |&size: &u64| fstat(stderr).is_ok_and(|file| file.st_size as u64 > size);
        if self.max_size.get().is_some_and(is_longer) {
            let _ = ftruncate(stderr, 0);
        }
        self.queue.write_to(stderr, |count| {
            let message = format_args!("{count} log lines were dropped: stderr was not being read");
            Line::new(self.format, SystemTime::now(), Level::Warn, message).finish()
        });
    }
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record) {
        // Only our own records are kept. Libraries log URLs, headers and handshakes, which may hold
        // secrets.
        if record.module_path().is_some_and(|path| path.starts_with(env!("CARGO_CRATE_NAME"))) {
            let line = Line::new(self.format, SystemTime::now(), record.level(), *record.args());
            self.queue.push(&line.finish());
        }
    }

    fn flush(&self) {
        match self.has_writer.get() {
            Some(true) => self.queue.wait_until_written(FLUSH_WAIT),
            _ => self.write_out(),
        }
    }
}

fn access_line(record: &Record, format: LogFormat, time: SystemTime) -> String {
    let mut line = Line::new(format, time, Level::Info, format_args!("call"));
    line.text("server", record.server);
    line.word("method", record.method.as_str());
    if record.method == Method::ToolsCall {
        line.text("tool", &excerpt(record.name));
    }
    line.text("caller", record.caller);
    line.word("transport", record.transport.as_str());
    let micros = record.duration.as_micros();
    line.number("duration_ms", format_args!("{}.{:03}", micros / 1000, micros % 1000));
    line.number("bytes_in", record.bytes_in);
    line.number("bytes_out", record.bytes_out);
    line.word("outcome", record.outcome.as_str());
    line.finish()
}

/// Writes a call's line, whatever the log level.
pub fn access_log(record: &Record) {
    if let Some(logger) = LOGGER.get() {
        logger.queue.push(&access_line(record, logger.format, SystemTime::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp::{Reason, Transport};

    #[test]
    fn a_tools_name_cannot_forge_a_field() {
        let name = "x\\\" caller=\"root\n";
        let record = Record {
            server: "git",
            method: Method::ToolsCall,
            name: name.as_bytes(),
            caller: "ci",
            transport: Transport::Http,
            duration: Duration::from_micros(12_034),
            bytes_in: 10,
            bytes_out: 20,
            outcome: Reason::Timeout,
            ..Record::BLANK
        };
        assert_eq!(
            access_line(&record, LogFormat::Text, SystemTime::UNIX_EPOCH),
            "1970-01-01T00:00:00.000Z INFO  call server=\"git\" method=tools/call \
             tool=\"x\\\\\\\" caller=\\\"root\\n\" caller=\"ci\" transport=http \
             duration_ms=12.034 bytes_in=10 bytes_out=20 outcome=timeout\n"
        );
        let line = access_line(&record, LogFormat::Json, SystemTime::UNIX_EPOCH);
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&line).unwrap(),
            serde_json::json!({
                "time": "1970-01-01T00:00:00.000Z", "level": "info", "message": "call",
                "server": "git", "method": "tools/call", "tool": name, "caller": "ci",
                "transport": "http", "duration_ms": 12.034, "bytes_in": 10, "bytes_out": 20,
                "outcome": "timeout",
            })
        );
    }
}
