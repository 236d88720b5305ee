//! Sends HTTP requests to the remote server. Every request passes through `send`, which adds the
//! user's headers, login and cookies, and sees every status. None of them goes to another origin.

use std::fmt::Arguments;
use std::hash::Hash;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{HeaderName, HeaderValue};

use super::bearer::{Attempt, Bearer};
use super::cookies::{self, Cookies};
use super::error::{Errors, RemoteResult};
use super::events::{EventStream, PIECE};
use super::helper::Helper;
use super::inflow::{Inflow, Room};
use super::log::log_once;
use crate::client::error::Error;
use crate::client::http::{
    CancelToken, Coding, Direct, Response, Timeouts, USER_AGENT, parse_url, via,
};
use crate::client::settings::Settings;
use crate::config::units::show_size;
use crate::config::url::Url;
use crate::mcp::{Fault, Reason};
use crate::wire::envelope::{Headers, Request};

/// The limit on an exchange that no caller times: a notification, a renewal, a DELETE.
pub const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 3;

pub struct Remote {
    url: Url,
    /// The user's headers, including any credentials.
    headers: Headers,
    helper: Option<Helper>,
    bearer: Option<Arc<Bearer>>,
    cookies: Arc<Cookies>,
    client: HttpClient,
    max_message: usize,
    inflow: Arc<Inflow>,
    errors: Arc<Errors>,
}

/// The network, or an envelope delegate.
enum HttpClient {
    Direct(Box<Direct>),
    Via(PathBuf),
}

impl Remote {
    pub fn new(settings: &Settings) -> Result<Remote, Error> {
        let url = parse_url(&settings.url).map_err(Error::Usage)?;
        let headers = user_headers(settings, &url).map_err(Error::Usage)?;
        let client = match &settings.via {
            Some(program) => HttpClient::Via(program.clone()),
            None => {
                let direct = Direct::new(&url, settings.ca_file.as_deref(), Timeouts::default());
                HttpClient::Direct(Box::new(direct.map_err(Error::Config)?))
            }
        };
        let cookies = Arc::<Cookies>::default();
        let errors = Arc::new(Errors::new(&url, &headers, cookies.clone()));
        let (max_message, inflow) =
            (settings.max_message(), Inflow::new(settings.max_buffered() / 16));
        let helper = settings.helper.clone();
        let helper = helper.map(|helper| Helper::new(helper, headers.clone(), errors.clone()));
        let bearer = Bearer::new(settings, errors.clone());
        Ok(Remote { url, headers, helper, bearer, cookies, client, max_message, inflow, errors })
    }

    pub fn origin(&self) -> String {
        self.url.origin()
    }

    pub fn bearer(&self) -> Option<&Arc<Bearer>> {
        self.bearer.as_ref()
    }

    pub fn errors(&self) -> &Errors {
        &self.errors
    }

    /// For a new session, the headers helper is run again.
    pub fn expire_headers(&self) {
        self.helper.iter().for_each(Helper::expire);
    }

    /// Logs a habit of the remote's, the first time that it shows.
    pub fn warn_once(&self, topic: impl Hash, habit: Arguments) {
        log_once(topic, format_args!("{}: {habit}", self.origin()));
    }

    /// Posts a message to `endpoint`, or else to the remote's own URL.
    pub fn post(
        &self,
        endpoint: Option<&Url>,
        mut headers: Headers,
        body: &[u8],
        cancel: &CancelToken,
    ) -> RemoteResult<Response> {
        headers.push("Content-Type", "application/json");
        headers.push("Accept", "application/json, text/event-stream");
        self.send("POST", endpoint.unwrap_or(&self.url), headers, body, cancel)
    }

    /// Opens an event stream with GET. It resumes after the event `last_id`, if that is given.
    pub fn open_stream(
        &self,
        mut headers: Headers,
        last_id: Option<&str>,
        cancel: &CancelToken,
    ) -> RemoteResult<EventStream> {
        headers.push("Accept", "text/event-stream");
        if let Some(id) = last_id {
            headers.push("Last-Event-ID", id);
        }
        self.events(self.send("GET", &self.url, headers, &[], cancel)?, cancel)
    }

    /// A failure is ignored: a remote that refuses, or is gone, will expire the session itself.
    pub fn delete_session(&self, headers: Headers) {
        let delete = |cancel: &CancelToken| self.send("DELETE", &self.url, headers, &[], cancel);
        let _ = CancelToken::new().with_timeout(BACKGROUND_TIMEOUT, delete);
    }

    /// Fails unless the response is an event stream.
    pub fn events(&self, response: Response, cancel: &CancelToken) -> RemoteResult<EventStream> {
        if !response.is_event_stream() {
            return Err(self.errors.refusal(response));
        }
        let (room, errors) = (self.inflow.room(), self.errors.clone());
        Ok(EventStream::new(response.body, room, cancel.clone(), self.max_message, errors))
    }

    pub fn read_body(
        &self,
        response: &mut Response,
        cancel: &CancelToken,
    ) -> Result<(Vec<u8>, Room), Fault> {
        let (mut body, mut room) = (Vec::new(), self.inflow.room());
        while room.grow_to(body.len(), cancel) {
            let read = response.body.by_ref().take(PIECE as u64).read_to_end(&mut body);
            let len = read.map_err(|error| self.errors.disconnected(error))?;
            if body.len() > self.max_message {
                return Err(self.errors.too_large(self.max_message));
            } else if len < PIECE {
                return Ok((body, room));
            }
        }
        Err(self.errors.cut_short())
    }

    /// The URL that the data of an `endpoint` event names.
    pub fn endpoint(&self, data: &[u8]) -> Result<Url, Fault> {
        self.resolve(&self.url, String::from_utf8_lossy(data).trim(), "its endpoint event")
    }

    /// Returns only a 2xx response.
    fn send(
        &self,
        method: &str,
        url: &Url,
        own: Headers,
        body: &[u8],
        cancel: &CancelToken,
    ) -> RemoteResult<Response> {
        let send = |users: &Headers| self.send_with(users, method, url, &own, body, cancel);
        self.helper.as_ref().map_or_else(|| send(&self.headers), |it| it.with_headers(send))
    }

    /// `users` are the fixed headers with the helper's. It follows those redirects that mean the
    /// request did not run.
    fn send_with(
        &self,
        users: &Headers,
        method: &str,
        url: &Url,
        own: &Headers,
        body: &[u8],
        cancel: &CancelToken,
    ) -> RemoteResult<Response> {
        let kept = users.iter().filter(|(name, _)| own.get(name).is_none());
        let mut headers: Headers = kept.chain(own.iter()).collect();
        if matches!(self.client, HttpClient::Direct(_)) && headers.get("user-agent").is_none() {
            headers.push("User-Agent", USER_AGENT);
        }
        // Without this header a server may choose any compression.
        if headers.get("accept-encoding").is_none() {
            headers.push("Accept-Encoding", "identity");
        }
        // The user's own Authorization is never replaced.
        let bearer = self.bearer.as_ref().filter(|_| headers.get("authorization").is_none());
        let mut attempt = bearer.map(|bearer| bearer.attempt());
        let mut request = Request { method: method.into(), url: String::new(), headers };
        let (mut url, mut redirects) = (url.clone(), 0);
        loop {
            let is_covered =
                attempt.as_ref().is_some_and(|it| it.sign(&mut request, &url, redirects));
            let response = self.send_once(&mut request, users, &url, body, cancel)?;
            let status = response.head.status;
            let has_moved = matches!((status, method), (301 | 307 | 308, _) | (302 | 303, "GET"));
            match (status, response.header("location")) {
                (200..300, _) => {
                    attempt.iter().for_each(Attempt::accepted);
                    return Ok(response);
                }
                (401 | 403, _) if is_covered => {
                    let resumes = own.get("last-event-id").is_some();
                    attempt.as_mut().map(|it| it.refused(response, resumes)).transpose()?;
                }
                (_, Some(location)) if has_moved && redirects < MAX_REDIRECTS => {
                    url = self.resolve(&url, location, &format!("HTTP {status}"))?;
                    redirects += 1;
                }
                _ => return Err(self.errors.refusal(response)),
            }
        }
    }

    /// Sends `request` to `url` with that URL's cookies. The response's body is not compressed.
    fn send_once(
        &self,
        request: &mut Request,
        users: &Headers,
        url: &Url,
        body: &[u8],
        cancel: &CancelToken,
    ) -> Result<Response, Fault> {
        request.url = url.expose().into();
        request.headers.remove("cookie");
        if let Some(cookies) = self.cookies.header(url, users) {
            request.headers.push("Cookie", cookies);
        }
        let sent = match &self.client {
            HttpClient::Direct(direct) if body.is_empty() => direct.send(request, (), cancel),
            HttpClient::Direct(direct) => direct.send(request, body, cancel),
            HttpClient::Via(program) => via::send(program, request, body, cancel),
        };
        let mut response = sent.map_err(|error| self.errors.send_failed(error))?;
        if !self.cookies.store(url, &response.head.headers) {
            let most = show_size(cookies::MAX_BYTES);
            self.warn_once("cookies", format_args!("its cookies pass {most}, so one is dropped"));
        }
        if let Some(coding) = response.header("content-encoding").and_then(Coding::parse) {
            response.body = coding.decode(response.body);
        }
        Ok(response)
    }

    /// Resolves a URL that the remote gave in `source`. Fails if it has another origin.
    fn resolve(&self, base: &Url, reference: &str, source: &str) -> Result<Url, Fault> {
        let target = match base.resolve(reference).ok().and_then(|url| parse_url(&url).ok()) {
            Some(url) if url.origin() == self.origin() => return Ok(url),
            Some(url) => match with_tls_of(&self.url, &url) {
                Some(url) => {
                    let habit = format_args!("{source} points to http://; https:// is used");
                    self.warn_once("scheme", habit);
                    return Ok(url);
                }
                None => url.origin() + ", another origin; give that server's URL if you trust it",
            },
            None => "a URL that is not valid".to_owned(),
        };
        Err(self.errors.fault(Reason::BadReply, format!("{source} points to {target}")))
    }
}

/// A server behind a proxy that ends TLS takes its own scheme for `http`. If `named` is such a URL
/// on the host of `own`, this is its path on the origin of `own`.
fn with_tls_of(own: &Url, named: &Url) -> Option<Url> {
    let is_own = (own.scheme(), named.scheme()) == ("https", "http")
        && own.host().eq_ignore_ascii_case(named.host())
        && (named.port().is_none() || named.port() == own.port());
    is_own.then(|| Url::parse(&(own.origin() + named.split_at_path().1)).ok())?
}

/// The configured headers. The URL's userinfo is added as Authorization, unless they have one.
fn user_headers(settings: &Settings, url: &Url) -> Result<Headers, String> {
    for (name, value) in &settings.headers {
        HeaderName::try_from(name)
            .or(Err("a header's name is not valid; expected 'Name: value'"))?;
        HeaderValue::try_from(value)
            .or(Err(format!("the header {name} holds a control character")))?;
    }
    let mut headers: Headers = settings.headers.iter().cloned().collect();
    if let Some(login) = url.basic_auth().filter(|_| headers.get("authorization").is_none()) {
        headers.push("Authorization", login);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_that_lost_its_tls_is_put_back_on_the_remotes_origin() {
        let settings = serde_json::from_str(r#"{"url":"https://h.test:8443/mcp"}"#).unwrap();
        let remote = Remote::new(&settings).ok().unwrap();
        let resolve = |url: &str| Some(remote.endpoint(url.as_bytes()).ok()?.expose().to_owned());
        for named in ["http://h.test/mcp/?s=1", "http://H.test:8443/mcp/?s=1"] {
            assert_eq!(resolve(named).unwrap(), "https://h.test:8443/mcp/?s=1");
        }
        for other in ["http://h.test:81/mcp", "https://h.test/mcp", "http://other.test/mcp"] {
            assert_eq!(resolve(other), None);
        }
    }
}
