//! Makes a call, and makes it again each time that the server ends it to ask for something: a modern
//! one by `input_required`, and a legacy one by an error that names pages to visit.

use serde_json::{Map, Value};

use super::answerer::Answer;
use super::output::{items, show};
use super::peer::{Peer, result_of};
use super::prompts::visible;
use crate::client::error::{Error, log_line};
use crate::client::relay::error_of;
use crate::mcp::{Method, jsonrpc};
use crate::wire::{Raw, quote};

const MAX_ROUNDS: usize = 100;
const URL_REQUIRED: &str = "-32042";

/// Gives the final result.
pub fn complete(peer: &mut Peer, method: Method, params: Raw) -> Result<Vec<u8>, Error> {
    let (mut state, mut answers) = (None, None);
    for _ in 0..MAX_ROUNDS {
        let carried = [("inputResponses", answers.as_deref()), ("requestState", state.as_deref())];
        let reply = peer.exchange(method.as_str(), &params.edit(&carried))?;
        if let Some(error) = error_of(reply.message())
            && show(error, "code") == URL_REQUIRED
            && visit(peer, error.get("data").unwrap_or(Raw(b"{}")))?
        {
            continue;
        }
        let result = result_of(method.as_str(), &reply)?;
        if show(Raw(&result), "resultType") != "input_required" {
            return Ok(result);
        }
        answers = answer_all(peer, Raw(&result).get("inputRequests").unwrap_or(Raw(b"{}")))?;
        state = Raw(&result).get("requestState").map(|state| state.0.to_vec());
    }
    Err(Error::Refused(format!("{method}: still not done after {MAX_ROUNDS} retries")))
}

/// The `inputResponses`, if there is a question. They have no place for a refusal, so one ends the call.
fn answer_all(peer: &mut Peer, questions: Raw) -> Result<Option<Vec<u8>>, Error> {
    let mut answers = Map::new();
    for (key, question) in questions.members() {
        let answer = match peer.answer(question)? {
            Answer::Given(answer) => answer,
            Answer::Refused(fault) => return Err(Error::Refused(fault.message)),
            Answer::Withdrawn => return Err(gone()),
        };
        answers.insert(key.text().unwrap_or_default().into_owned(), answer);
    }
    Ok((!answers.is_empty()).then(|| Value::Object(answers).to_string().into_bytes()))
}

/// Whether there are pages, and the person has been to them all.
fn visit(peer: &mut Peer, data: Raw) -> Result<bool, Error> {
    let (method, mut visited) = (quote(Method::Elicitation.as_str()), true);
    for page in items(data, "elicitations") {
        let question = jsonrpc::object(&[("method", method.as_bytes()), ("params", page.0)]);
        match peer.answer(Raw(&question))? {
            Answer::Given(answer) if answer["action"] == "accept" => {}
            Answer::Given(_) => return Ok(false),
            Answer::Refused(_) => {
                let url = visible(&show(page, "url"));
                log_line(&format!("standpipe: the server wants a visit to {url}"));
                visited = false;
            }
            Answer::Withdrawn => return Err(gone()),
        }
    }
    Ok(visited && items(data, "elicitations").next().is_some())
}

fn gone() -> Error {
    Error::Unavailable("the server ended before its question was answered".into())
}
