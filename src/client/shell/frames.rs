//! Finds the messages in the lines of a child of `probe` or `call`, as leniently as `serve` does.

use std::collections::{HashSet, VecDeque};

use crate::client::error::log_line;
use crate::wire::{self, Field, OwnedMessage, ScanError};

#[derive(Default)]
pub struct Frames {
    found: VecDeque<OwnedMessage>,
    warned: HashSet<String>,
}

impl Frames {
    pub fn pop(&mut self) -> Option<OwnedMessage> {
        self.found.pop_front()
    }

    /// The error is the id of a reply that cannot be mended, and what is wrong with it.
    pub fn read_line(&mut self, line: &[u8]) -> Result<(), (u64, ScanError)> {
        let line = line.trim_ascii();
        let error = match self.message(line) {
            Ok(message) => {
                self.found.push_back(message);
                return Ok(());
            }
            Err(_) if line.is_empty() => return Ok(()),
            Err(error) => error,
        };
        for embedded in wire::find_embedded(line) {
            // A request beside text may be a log's copy of our own, and must not be answered.
            let is_own = |it: &OwnedMessage| {
                embedded.text.is_none() || it.message().get(Field::Method).is_none()
            };
            if let Some(message) = self.message(embedded.frame).ok().filter(is_own) {
                self.warn_once("a line has other bytes beside a message, which are skipped".into());
                self.found.push_back(message);
            }
        }
        if self.found.is_empty() {
            if let Some(id) = wire::salvage_id(line) {
                return Err((id, error));
            }
            let line = String::from_utf8_lossy(line);
            log_line(&format!("skipped a line that is not JSON-RPC: {line:.200}"));
        }
        Ok(())
    }

    fn message(&mut self, bytes: &[u8]) -> Result<OwnedMessage, ScanError> {
        let is_clear = |it: &OwnedMessage| {
            it.message().get(Field::Result).and(it.message().get(Field::Error)).is_none()
        };
        if let Some(message) = OwnedMessage::scan(bytes.to_vec()).ok().filter(is_clear) {
            return Ok(message);
        }
        let (message, repairs) = wire::mend(bytes)?;
        repairs.iter().for_each(|repair| self.warn_once(repair.to_string()));
        Ok(message)
    }

    fn warn_once(&mut self, cause: String) {
        if !self.warned.contains(&cause) {
            log_line(&cause);
            self.warned.insert(cause);
        }
    }
}
