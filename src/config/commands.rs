//! The values of `${cmd:...}` in one reading of the configuration. Unless it is made by
//! `Commands::running`, it only counts them, so code that reads a file runs nothing by default.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;

use super::inheritance::Variables;
use super::script::{Script, ScriptError};

/// How messages name a command, and its value if it is not run. Its text may hold a secret.
pub const COMMAND: &str = "${cmd:...}";

/// Time enough for a person to unlock a password manager.
const LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Commands {
    runs: bool,
    is_supervised: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By directory and command.
    values: BTreeMap<(PathBuf, String), Result<String, String>>,
    has_timed_out: bool,
    skipped: usize,
}

impl Commands {
    pub fn running(is_supervised: bool) -> Commands {
        Commands { runs: true, is_supervised, ..Commands::default() }
    }

    /// How many times a value was asked for, and no command was run.
    pub fn skipped(&self) -> usize {
        self.state.lock().skipped
    }

    /// The first line that the command prints, or `None` if commands are not run.
    pub fn value(
        &self,
        line: &str,
        directory: &Path,
        variables: &Variables,
    ) -> Result<Option<String>, String> {
        let State { values, has_timed_out, skipped } = &mut *self.state.lock();
        if !self.runs {
            *skipped += 1;
            return Ok(None);
        }
        let run = || {
            // Each of the others would wait as long for the same locked password manager.
            if *has_timed_out {
                return Err("was not run, since another did not finish".to_owned());
            }
            let is_supervised = self.is_supervised;
            let output = Script { line, directory, variables, limit: LIMIT, is_supervised }.run();
            *has_timed_out = matches!(output, Err(ScriptError::TimedOut(_)));
            first_line(&output.map_err(|error| error.to_string())?)
        };
        let value = values.entry((directory.to_owned(), line.to_owned())).or_insert_with(run);
        value.clone().map(Some).map_err(|why| format!("{COMMAND} {why}"))
    }
}

/// `pass show` prints notes after the password. A PEM key or a JSON document is one value that has
/// several lines, and its first would be of no use.
fn first_line(output: &str) -> Result<String, String> {
    let first = output.lines().next().unwrap_or_default();
    if first.trim().is_empty() {
        let what = if output.trim().is_empty() { "nothing" } else { "an empty first line" };
        return Err(format!("printed {what}"));
    }
    let is_document = first.starts_with("-----BEGIN ") || matches!(first.trim(), "{" | "[");
    Ok(if is_document { output.trim_end() } else { first }.to_owned())
}
