//! Turns each way that HTTP can fail into a JSON-RPC error. A message names the remote only by its
//! origin, and masks the user's secrets in any text that the remote sent.

use std::cmp::Reverse;
use std::fmt::{self, Display};
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::cookies::Cookies;
use super::loss::Loss;
use crate::client::error::printable;
use crate::client::http::{Response, SendError};
use crate::config::url::Url;
use crate::mcp::{Fault, Reason, Revision};
use crate::wire::envelope::Headers;
use crate::wire::{Field, OwnedMessage, Raw, http};

const MAX_ERROR_BODY: usize = 64 * 1024;
/// Masking a shorter word would spoil ordinary text.
const MIN_SECRET: usize = 6;

const GIVE_TOKEN: &str = ": give a valid token, with --header 'Authorization: Bearer ${TOKEN}', or \
                          in a config file's \"headers\" and reload";
/// Begins the `data` of an error for a request that did not run, and would with a login.
const LOGIN: &str = r#""login":"#;

pub type RemoteResult<T> = Result<T, RemoteError>;

/// Why a request got no ordinary reply.
#[derive(Clone)]
pub struct RemoteError {
    fault: Fault,
    status: Option<u16>,
    /// The remote's own JSON-RPC error, if it says more than the status does.
    error: Option<OwnedMessage>,
    loss: Loss,
}

impl From<Fault> for RemoteError {
    fn from(fault: Fault) -> RemoteError {
        RemoteError { fault, status: None, error: None, loss: Loss::No }
    }
}

impl Display for RemoteError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.fault.message)
    }
}

impl RemoteError {
    pub fn into_fault(self) -> Fault {
        self.fault
    }

    /// The HTTP status, if the remote gave one.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// The response for the call with this id.
    pub fn render(&self, id: &[u8]) -> Vec<u8> {
        match &self.error {
            Some(error) => Raw(error.message().bytes.trim_ascii()).edit(&[("id", Some(id))]),
            None => self.fault.render(Some(id)),
        }
    }

    /// Whether the remote's own error has the code of `reason`.
    pub fn is(&self, reason: Reason) -> bool {
        self.error.as_ref().and_then(code) == Some(reason.code().into())
    }

    /// Whether it refuses the request's revision, and lists `revision` as supported.
    pub fn lists(&self, revision: Revision) -> bool {
        let error = self.error.as_ref().filter(|_| self.is(Reason::UnsupportedRevision));
        let listed =
            error.and_then(|it| it.message().get(Field::Error)?.get("data")?.get("supported"));
        listed.is_some_and(|all| all.elements().any(|it| it.is(revision.as_str())))
    }

    /// What it says of the request's session, assuming that there was one.
    pub fn loss(&self) -> Loss {
        self.loss
    }

    /// Whether a refused POST may mean that the remote speaks only `sse`. A server, or the proxy
    /// before it, has many ways to say that a URL takes no POST.
    pub fn suggests_sse(&self) -> bool {
        let is_about_route = matches!(self.status, Some(200..=299 | 400..=499 | 501))
            && !matches!(self.status, Some(401 | 408 | 429));
        is_about_route && (self.error.is_none() || self.is(Reason::UnknownMethod))
    }

    /// Adds the command that logs in, after any `cause` of there being no login. If the remote
    /// surely `is_oauth`, that replaces the advice about a fixed token.
    pub fn advising(mut self, command: &str, cause: &str, is_oauth: bool, is_unrun: bool) -> Self {
        let Fault { message, data, .. } = &mut self.fault;
        let cause = if cause.is_empty() { String::new() } else { format!("{cause}; ") };
        *message = match is_oauth {
            true => {
                format!("{}: {cause}to log in, run `{command}`", message.replace(GIVE_TOKEN, ""))
            }
            false => format!("{message}; or to log in, run `{command}`"),
        };
        if let Some(data) = data.as_mut().filter(|_| is_unrun) {
            *data = format!("{LOGIN}{},{data}", crate::wire::quote(command));
        }
        self
    }

    /// Whether the request did not run, and may be sent again after a login.
    pub fn wants_login(&self) -> bool {
        self.fault.data.as_ref().is_some_and(|data| data.starts_with(LOGIN))
    }

    pub fn with_status(self, status: u16) -> RemoteError {
        RemoteError { status: Some(status), ..self }
    }
}

/// Builds the errors about one remote.
pub struct Errors {
    origin: String,
    secrets: Vec<String>,
    /// From the last few runs of the headers helper and tokens of the login, the newest first.
    fresh: Mutex<Vec<Vec<String>>>,
    cookies: Arc<Cookies>,
}

impl Errors {
    /// `headers` are the user's. Any long word in their values is treated as a secret.
    pub fn new(url: &Url, headers: &Headers, cookies: Arc<Cookies>) -> Errors {
        let secrets = words(headers).into_iter().chain(url.secrets().map(String::from)).collect();
        Errors { origin: url.origin(), secrets, fresh: Mutex::default(), cookies }
    }

    /// Masks a helper's headers, or a login's token. A reply may still quote the ones before.
    pub fn hide_fresh(&self, headers: &Headers) {
        let mut fresh = self.fresh.lock();
        fresh.insert(0, words(headers));
        fresh.dedup();
        fresh.truncate(8);
    }

    pub fn fault(&self, reason: Reason, cause: impl Display) -> Fault {
        Fault::new(reason, format!("{}: {cause}", self.origin))
    }

    /// Makes the remote's text safe to show: secrets masked, on one line, and shortened.
    pub fn redact(&self, text: &str) -> String {
        let cookies = [self.cookies.values(), self.fresh.lock().concat()].concat();
        let secrets = self.secrets.iter().chain(&cookies).flat_map(|secret| spellings(secret));
        let mut secrets: Vec<_> = secrets.filter(|secret| secret.len() >= MIN_SECRET).collect();
        // Masking a part of a longer secret first would leave the rest of that one to be read.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let masked = secrets.iter().fold(text.to_owned(), |text, s| text.replace(s, "***"));
        printable(masked.trim()).chars().take(200).collect()
    }

    pub fn send_failed(&self, error: SendError) -> Fault {
        if error.maybe_sent {
            return self.disconnected(error.cause);
        }
        Fault::new(Reason::Unavailable, format!("cannot reach {}: {}", self.origin, error.cause))
    }

    /// For a call whose connection ended before its reply. Such a call is never sent again.
    pub fn disconnected(&self, cause: impl Display) -> Fault {
        let cause = format!("no reply came, and the call may have run: {cause}");
        self.fault(Reason::ChildExited, cause)
    }

    /// For a call that was cancelled, or whose session ended, while it waited.
    pub fn cut_short(&self) -> Fault {
        self.disconnected("the wait for it was cut short")
    }

    pub fn too_large(&self, limit: usize) -> Fault {
        self.fault(Reason::TooLarge, format!("a message is over {limit} bytes (max-message)"))
    }

    /// Reads the body of a response that has the wrong status or type, and describes it.
    pub fn refusal(&self, mut response: Response) -> RemoteError {
        // An event stream is not read, since it might never end.
        let body = (!response.is_event_stream()).then(|| response.read_up_to(MAX_ERROR_BODY).ok());
        self.describe(&response, body.flatten().flatten().unwrap_or_default())
    }

    /// A response's status, with the reasons that its body and its challenge give.
    pub fn explain(&self, response: &Response, body: &[u8]) -> String {
        let status = response.head.status;
        let mut cause = format!("HTTP {status} {}", http::phrase(status)).trim_end().to_owned();
        let text = body_text(response, body).unwrap_or_else(|| {
            cause += ", with an HTML page";
            String::new()
        });
        let (text, challenge) = (text.trim(), challenge_error(response));
        let is_repeated = challenge.ends_with(&format!("=\"{text}\"")) && !text.is_empty();
        for said in [text, if is_repeated { "" } else { challenge }] {
            if !said.is_empty() {
                cause += &format!(" ({})", self.redact(said));
            }
        }
        cause
    }

    /// Describes a response that holds no reply, by its status and its body.
    pub fn describe(&self, response: &Response, body: Vec<u8>) -> RemoteError {
        let status = response.head.status;
        let text = body_text(response, &body).unwrap_or_default();
        let mut cause = self.explain(response, &body);
        let error = OwnedMessage::scan(body).ok().filter(|message| code(message).is_some());
        // The gateway's ids are numbers, so such an id means that the remote read the call.
        let id = error.as_ref().and_then(|error| error.message().get(Field::Id));
        let answers_call = id.and_then(Raw::as_whole_number).is_some();

        let (reason, advice) = classify(status, error.is_some(), answers_call);
        cause += advice;
        let mut data = format!(r#""status":{status}"#);
        if let Some(wait) = response.header("retry-after").map(|wait| self.redact(wait)) {
            cause += &format!("; Retry-After: {wait}");
            data += &format!(r#","retryAfter":{}"#, crate::wire::quote(&wait));
        }

        let error =
            error.filter(|error| matches!(status, 200 | 400 | 404) && is_protocol_error(error));
        let loss = Loss::of_refusal(status, &text, answers_call, error.as_ref().and_then(code));
        RemoteError {
            fault: self.fault(reason, cause).data(data),
            status: Some(status),
            error,
            loss,
        }
    }
}

fn words(headers: &Headers) -> Vec<String> {
    let values: Vec<_> = headers.iter().map(|(_, v)| String::from_utf8_lossy(v)).collect();
    let words = values.iter().flat_map(|text| text.split([' ', '&', '=', ';', ':']));
    words.filter(|word| *word != "Bearer").map(String::from).collect()
}

/// How a remote may repeat a secret: as it was sent, as it reads a URL, and as PHP writes JSON.
fn spellings(secret: &str) -> [String; 3] {
    let decoded = percent_decode_str(secret).decode_utf8_lossy();
    [secret.to_owned(), decoded.to_string(), decoded.replace('/', r"\/")]
}

/// What a body says, unless it is an HTML page.
fn body_text(response: &Response, body: &[u8]) -> Option<String> {
    let plain = String::from_utf8_lossy(&body[..body.len().min(MAX_ERROR_BODY)]);
    if response.has_type("text/html") || plain.trim_start().starts_with('<') {
        return None;
    }
    let json = OwnedMessage::scan(body.trim_ascii().to_vec()).ok();
    let said = json.and_then(|json| explanation(Raw(json.message().bytes)));
    Some(said.unwrap_or_else(|| plain.into_owned()))
}

/// The reason in an error of JSON-RPC, of OAuth, of RFC 9457 or of an API gateway.
fn explanation(body: Raw) -> Option<String> {
    let error = body.get("error").filter(|error| error.is_object()).unwrap_or(body);
    let keys = ["error", "error_description", "message", "detail"];
    let parts: Vec<_> = keys.iter().filter_map(|key| error.get(key)?.text()).collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

/// `WWW-Authenticate` from its `error` on, which is where it says what is wrong with a token.
fn challenge_error(response: &Response) -> &str {
    let challenge = response.header("www-authenticate").unwrap_or_default();
    let start = ["error=", "error_description="].iter().filter_map(|key| challenge.find(key)).min();
    start.map_or("", |start| &challenge[start..])
}

/// The reason for an HTTP status, and any advice to append to the message.
fn classify(status: u16, has_error: bool, answers_call: bool) -> (Reason, &'static str) {
    match status {
        200..300 if has_error => (Reason::BadReply, ""),
        200..300 => (Reason::BadReply, ": that is not an MCP reply; check the URL"),
        300..400 => (Reason::BadReply, ": give the URL that it redirects to"),
        401 => (Reason::Unauthorized, GIVE_TOKEN),
        403 => (Reason::Forbidden, ""),
        404 if answers_call => (Reason::NotFound, ""),
        404 | 405 => (Reason::NotFound, ": check the URL's path"),
        408 | 504 => (Reason::Timeout, ""),
        413 => (Reason::TooLarge, ""),
        429 => (Reason::RateLimited, ""),
        400..500 => (Reason::InvalidRequest, ""),
        503 => (Reason::Overloaded, ""),
        _ => (Reason::BadReply, ""),
    }
}

fn code(error: &OwnedMessage) -> Option<i64> {
    error.message().get(Field::Code)?.as_i64()
}

/// Whether an error is about the call itself, as those of 2026-07-28 are, and not about HTTP.
fn is_protocol_error(error: &OwnedMessage) -> bool {
    use Reason::*;
    let reasons =
        [UnknownMethod, InvalidParams, HeaderMismatch, MissingCapability, UnsupportedRevision];
    reasons.iter().any(|reason| code(error) == Some(reason.code().into()))
}
