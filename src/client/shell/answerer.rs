//! Answers a server's questions, in either era: roots from the command line, and the rest from the
//! person at the terminal. It declares only what it can answer.

use std::path::Path;

use serde_json::{Value, json};

use super::output::show;
use super::prompts;
use super::terminal::{Dialog, Meanwhile, Stop, Terminal};
use crate::client::error::{Error, log_line};
use crate::mcp::{Capabilities, Fault, Method, Reason};
use crate::wire::Raw;

/// The specification's code for sampling that the user rejected.
const REJECTED: i32 = -1;

pub enum Answer {
    Given(Value),
    Refused(Fault),
    Withdrawn,
}

/// The default one answers nothing.
#[derive(Default)]
pub struct Answerer {
    terminal: Option<Terminal>,
    roots: Vec<Value>,
}

impl Answerer {
    pub fn new(roots: &[String]) -> Result<Answerer, Error> {
        let roots: Result<_, _> = roots.iter().map(|text| root(text)).collect();
        Ok(Answerer { roots: roots.map_err(Error::Usage)?, terminal: Terminal::open() })
    }

    pub fn capabilities(&self) -> Capabilities {
        let mut all = Capabilities::NONE;
        if self.terminal.is_some() {
            all = Capabilities::SAMPLING.with(Capabilities::ELICIT_FORM);
            all = all.with(Capabilities::ELICIT_URL);
        }
        if self.roots.is_empty() { all } else { all.with(Capabilities::ROOTS) }
    }

    /// `question` has a `method` and `params`, and `server` is the name of who asks.
    pub fn answer(
        &mut self,
        server: &str,
        question: Raw,
        meanwhile: Meanwhile,
    ) -> Result<Answer, Error> {
        let name = show(question, "method");
        let params = question.get("params").unwrap_or(Raw(b"{}"));
        let method = Method::parse(name.as_bytes()).unwrap_or(Method::Other);
        let refuse = |reason, cause: &str| {
            let message = format!("standpipe call cannot answer {name}: {cause}");
            Ok(Answer::Refused(Fault::new(reason, message)))
        };
        let (needed, terminal) = match (Capabilities::needed_for(method, Some(params)), method) {
            (None, _) => return refuse(Reason::UnknownMethod, "it is not a known question"),
            (_, Method::Roots) if self.roots.is_empty() => {
                return refuse(Reason::UnknownMethod, "no root was given (--root)");
            }
            (_, Method::Roots) => return Ok(Answer::Given(json!({"roots": self.roots}))),
            (Some(needed), _) => (needed, self.terminal.as_mut()),
        };
        let Some(terminal) = terminal else {
            return refuse(Reason::UnknownMethod, "it answers no questions without a terminal");
        };
        if needed.contains(Capabilities::SAMPLING_TOOLS) {
            return refuse(Reason::InvalidParams, "it did not declare sampling with tools");
        }
        let schema = params.get("requestedSchema").map(|it| serde_json::from_slice::<Value>(it.0));
        let schema = schema.and_then(Result::ok).unwrap_or_default();
        if needed == Capabilities::ELICIT_FORM && !schema.is_object() {
            return refuse(Reason::InvalidParams, "requestedSchema is not an object");
        }

        log_line(&format!("{server} asks ({name}):"));
        let dialog = &mut Dialog::new(terminal, meanwhile);
        let result = match needed {
            Capabilities::SAMPLING => prompts::sample(dialog, params),
            Capabilities::ELICIT_URL => prompts::page(dialog, params).map(Some),
            _ => prompts::form(dialog, &show(params, "message"), &schema).map(Some),
        };
        Ok(match result {
            Ok(Some(result)) => Answer::Given(result),
            Err(Stop::Dismissed) if method == Method::Elicitation => {
                Answer::Given(json!({"action": "cancel"}))
            }
            Ok(None) | Err(Stop::Dismissed) => {
                let fault = Fault::new(Reason::Cancelled, format!("the user declined {name}"));
                Answer::Refused(fault.code(REJECTED))
            }
            Err(Stop::Withdrawn) => {
                log_line("standpipe: the server no longer waits for the answer");
                Answer::Withdrawn
            }
            Err(Stop::Failed(error)) => return Err(error),
        })
    }
}

/// A `Root`. A URI is sent as it is, since a remote server's directories are not ours.
fn root(text: &str) -> Result<Value, String> {
    if text.starts_with("file://") {
        return Ok(json!({"uri": text}));
    }
    let path = Path::new(text).canonicalize().map_err(|error| format!("--root {text}: {error}"))?;
    let uri = url::Url::from_file_path(&path).map_err(|()| format!("--root {text}: not a path"))?;
    let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
    Ok(json!({"uri": uri.as_str(), "name": name}))
}
