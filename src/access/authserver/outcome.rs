//! What a request to the authorization server leads to, and its responses in JSON.

use std::time::Duration;

use serde_json::{Value, json};

use crate::access::HttpResponse;
use crate::mcp::Reason;

pub enum Outcome {
    Now(HttpResponse),
    /// The connection waits this long for its response.
    Delayed(Duration, HttpResponse),
    Later(Job),
}

impl Outcome {
    /// Shows `observe` the response as soon as it has been made, on whichever thread that is.
    pub fn inspect(self, observe: impl FnOnce(&HttpResponse) + Send + 'static) -> Outcome {
        match self {
            Outcome::Now(ref response) | Outcome::Delayed(_, ref response) => {
                observe(response);
                self
            }
            Outcome::Later(job) => Outcome::Later(Job::new(move |respond| {
                job.start(move |response| {
                    observe(&response);
                    respond(response);
                });
            })),
        }
    }

    /// Tells the client to try again later.
    pub fn unavailable(cause: &'static str) -> Outcome {
        Outcome::Now(OAuthError("temporarily_unavailable", cause).response())
    }
}

pub(super) type Responder = Box<dyn FnOnce(HttpResponse) + Send>;

/// Work for another thread. Starting it never blocks.
pub struct Job(Box<dyn FnOnce(Responder)>);

impl Job {
    pub(super) fn new(start: impl FnOnce(Responder) + 'static) -> Job {
        Job(Box::new(start))
    }

    pub fn start(self, respond: impl FnOnce(HttpResponse) + Send + 'static) {
        (self.0)(Box::new(respond));
    }
}

/// An error code of OAuth, and its cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct OAuthError(pub &'static str, pub &'static str);

impl OAuthError {
    pub(super) fn response(self) -> HttpResponse {
        let OAuthError(code, cause) = self;
        log::debug!("--oauth: refused a request: {cause} ({code})");
        let body = json!({"error": code, "error_description": cause});
        let with = |status, reason| HttpResponse { reason, ..private_json(status, &body) };
        match code {
            "invalid_client" => with(401, Reason::Unauthorized)
                .header("WWW-Authenticate", r#"Basic realm="standpipe""#),
            "temporarily_unavailable" => with(503, Reason::Unavailable).header("Retry-After", "5"),
            _ => with(400, Reason::InvalidRequest),
        }
    }
}

pub(super) fn private_json(status: u16, body: &Value) -> HttpResponse {
    let response = HttpResponse { status, ..HttpResponse::json(body.to_string().into_bytes()) };
    response.header("Cache-Control", "no-store")
}
