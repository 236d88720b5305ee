//! A legacy child's error -32042, for a modern client. The error ends the call and names pages that
//! the user must visit first. The client gets them as `input_required`, and its retry is a new call.

use super::call::ChildCall;
use crate::mcp::{Capabilities, Fault, Method, Reason, lower};
use crate::route::faults::missing_capability;
use crate::route::{Cx, Id};
use crate::wire::Raw;

const URL_REQUIRED: i64 = -32042;
/// Begins the key of each such question, so that a retry needs no state to be recognized.
const KEY: &str = "standpipe-url-";
const MAX_PAGES: usize = 1024;

/// Ends `call`, if that is the error and it names a page. False if it must pass as any other.
pub fn forward(call: &ChildCall, error: Raw, cx: &mut Cx) -> bool {
    if error.get("code").and_then(Raw::as_i64) != Some(URL_REQUIRED) || !call.method.may_ask() {
        return false;
    }
    let pages = error.get("data").and_then(|data| data.get("elicitations"));
    let pages = pages.into_iter().flat_map(Raw::elements).take(MAX_PAGES);
    let requests = pages.filter_map(|page| request_for(page, call)).enumerate();
    let requests: Vec<_> = requests.map(|(n, request)| (format!("{KEY}{n}"), request)).collect();
    if requests.is_empty() {
        return false;
    } else if !call.client.capabilities.contains(Capabilities::ELICIT_URL) {
        call.refuse(&missing_capability(Capabilities::ELICIT_URL), cx);
        return true;
    }
    call.ask_for_input(&requests, None, cx);
    true
}

fn request_for(page: Raw, call: &ChildCall) -> Option<(Method, Vec<u8>)> {
    page.get("url").filter(|url| url.is_string())?;
    let message = page.get("message").filter(|text| text.is_string()).unwrap_or(Raw(b"\"\""));
    let params = page.edit(&[("mode", Some(b"\"url\"")), ("message", Some(message.0))]);
    let (method, revision) = (Method::Elicitation, call.client.revision);
    let lowered = lower::question(method, Raw(&params), revision, call.id.number());
    Some((method, lowered.unwrap_or(params)))
}

/// Refuses the retry of a user who would not visit a page, since the child would only ask again.
pub fn check_not_declined(answers: Raw) -> Result<(), Fault> {
    let mut ours =
        answers.members().filter(|(key, _)| key.text().is_some_and(|k| k.starts_with(KEY)));
    match ours.all(|(_, answer)| answer.get("action").is_some_and(|action| action.is("accept"))) {
        true => Ok(()),
        false => {
            let cause = "the server needs a visit to a page, which the user did not accept";
            Err(Fault::new(Reason::InvalidRequest, cause).status(200))
        }
    }
}
