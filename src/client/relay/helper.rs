//! The headers that an entry's helper prints. It runs before the first request, for each new
//! session, and after a 401 or 403. Requests that need a run at the same time share one.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Map, Value};
use ureq::http::{HeaderName, HeaderValue};

use super::error::{Errors, RemoteResult};
use super::log::{log_once, log_sparingly};
use super::loss::Loss;
use crate::config::Script;
use crate::config::settings::HeadersHelper;
use crate::mcp::{Fault, Reason};
use crate::wire::envelope::Headers;

/// As in Claude Code and Codex.
const LIMIT: Duration = Duration::from_secs(10);

/// The transport's own headers.
const RESERVED: &[&str] = &[
    "accept",
    "content-encoding",
    "content-length",
    "content-type",
    "host",
    "last-event-id",
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "mcp-protocol-version",
    "mcp-session-id",
];

pub struct Helper {
    settings: HeadersHelper,
    fixed: Headers,
    errors: Arc<Errors>,
    /// Held for a whole run, which requests that have good headers do not wait for.
    running: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
struct State {
    runs: u64,
    /// The fixed headers with the helper's. A run that fails leaves them as they were.
    headers: Option<Arc<Headers>>,
    /// Why the last run failed.
    failure: Option<String>,
}

impl Helper {
    pub fn new(settings: HeadersHelper, fixed: Headers, errors: Arc<Errors>) -> Helper {
        Helper { settings, fixed, errors, running: Mutex::default(), state: Mutex::default() }
    }

    /// Has it run again before the next request.
    pub fn expire(&self) {
        self.state.lock().headers = None;
    }

    /// Calls `send` with the user's headers, and once more if they are refused and then change.
    /// Nothing is sent without them.
    pub fn with_headers<T>(&self, send: impl Fn(&Headers) -> RemoteResult<T>) -> RemoteResult<T> {
        let mut state = self.state.lock().clone();
        if state.headers.is_none() {
            state = self.run_after(state.runs);
        }
        let Some(headers) = &state.headers else { return Err(self.fault(&state).into()) };
        let refusal = match send(headers) {
            Err(refusal) if matches!(refusal.status(), Some(401 | 403)) => refusal,
            outcome => return outcome,
        };
        let next = self.run_after(state.runs);
        // An error under the call's own id may be that of a tool that ran.
        let is_unrun = matches!(refusal.loss(), Loss::Possible { unrun: true, .. });
        match &next.headers {
            Some(fresh) if is_unrun && fresh != headers => send(fresh),
            _ if next.failure.is_some() => {
                log_sparingly(&self.fault(&next).message);
                Err(refusal)
            }
            _ => Err(refusal),
        }
    }

    fn fault(&self, state: &State) -> Fault {
        let why = state.failure.as_deref().unwrap_or_default();
        self.errors.fault(Reason::Unavailable, format!("its {} {why}", self.settings.key))
    }

    /// Runs the helper, unless another thread has since there had been this many runs.
    fn run_after(&self, runs: u64) -> State {
        let _running = self.running.lock();
        let state = self.state.lock().clone();
        if state.runs != runs && (state.headers.is_some() || state.failure.is_some()) {
            return state;
        }
        let (headers, failure) = match self.run() {
            Ok(headers) => (Some(Arc::new(headers)), None),
            Err(why) => (state.headers, Some(why)),
        };
        let state = State { runs: state.runs + 1, headers, failure };
        self.state.lock().clone_from(&state);
        state
    }

    fn run(&self) -> Result<Headers, String> {
        let HeadersHelper { key, command, directory, variables, keeps_authorization } =
            &self.settings;
        let own = variables.iter().map(|(name, value)| (name.into(), value.into()));
        let script = Script {
            line: command,
            directory: Path::new(directory.as_deref().unwrap_or(".")),
            variables: &std::env::vars_os().chain(own).collect(),
            limit: LIMIT,
            is_supervised: false,
        };
        let printed = parse(&script.run().map_err(|error| error.to_string())?)?;
        self.errors.hide_fresh(&printed);
        let mut headers = self.fixed.clone();
        for (name, value) in printed.iter() {
            let is_kept = *keeps_authorization && name == "authorization";
            if RESERVED.contains(&name) {
                log_once(name, format_args!("{key} cannot set {name}, so that is left out"));
            } else if !(is_kept && self.fixed.get(name).is_some()) {
                headers.remove(name);
                headers.push(name, value);
            }
        }
        Ok(headers)
    }
}

/// The names are in lower case and in order, so that equal sets of headers compare equal. No error
/// quotes a name: a helper that is wrong may have printed its token as one.
fn parse(output: &str) -> Result<Headers, &'static str> {
    const NOT_AN_OBJECT: &str = "must print a JSON object whose values are strings";
    if output.trim().is_empty() {
        return Err("printed nothing");
    }
    let members: Map<String, Value> = serde_json::from_str(output).or(Err(NOT_AN_OBJECT))?;
    let mut headers = Vec::new();
    for (name, value) in &members {
        let name = HeaderName::try_from(name).or(Err("printed a key that is no header's name"))?;
        let value = value.as_str().ok_or(NOT_AN_OBJECT)?.trim();
        HeaderValue::try_from(value)
            .or(Err("printed a value with a line break or control character"))?;
        headers.push((name.as_str().to_owned(), value.to_owned()));
    }
    headers.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(headers.into_iter().collect())
}
