//! The HTTP requests of a login. Each is bounded in size and time, and goes only over https or to
//! loopback. The user's headers go only to the server's own origin.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::challenge::Challenge;
use crate::client::http::{CancelToken, Direct, Response, Timeouts, USER_AGENT, parse_url, via};
use crate::client::settings::Settings;
use crate::config::url::Url;
use crate::wire::envelope::{Headers, Request};

const TIMEOUT: Duration = Duration::from_secs(15);
/// A token that is given up on may have replaced the one that we hold, so a POST gets longer.
pub const POST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BODY: usize = 1 << 20;
const MAX_REDIRECTS: usize = 3;

/// How the server and its authorization server are reached.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    pub ca_file: Option<PathBuf>,
    pub via: Option<PathBuf>,
}

impl Network {
    pub fn of(settings: &Settings) -> Network {
        Network { ca_file: settings.ca_file.clone(), via: settings.via.clone() }
    }

    /// A copy with absolute paths, for a process that runs in another directory.
    pub fn absolute(&self) -> Network {
        let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone());
        // A bare name is looked for on PATH.
        let program = |it: &PathBuf| if it.iter().count() > 1 { absolute(it) } else { it.clone() };
        Network {
            ca_file: self.ca_file.as_ref().map(absolute),
            via: self.via.as_ref().map(program),
        }
    }

    pub fn or(self, older: Network) -> Network {
        if self.ca_file.is_some() || self.via.is_some() { self } else { older }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Web {
    pub network: Network,
    /// The server's origin.
    origin: String,
    headers: Vec<(String, String)>,
}

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
    location: Option<String>,
}

impl Web {
    pub fn new(server: &Url, network: Network, headers: &[(String, String)]) -> Web {
        let headers =
            headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("authorization"));
        Web { network, origin: server.origin(), headers: headers.cloned().collect() }
    }

    /// Checks a URL that a server supplied as `what`. Only a loopback server may name a loopback
    /// URL, or any server could have us post to this machine's services.
    pub fn supplied(&self, text: &str, what: &str) -> Result<Url, String> {
        let is_local = Url::parse(&self.origin).is_ok_and(|server| server.is_loopback());
        match parse_url(text).ok().filter(|url| url.userinfo().is_none()) {
            Some(url) if url.is_loopback() && !is_local => {
                Err(format!("{what} is on this machine, and the server is not"))
            }
            Some(url) if url.is_confidential() => Ok(url),
            _ => Err(format!("{what} is neither an https URL nor a loopback one")),
        }
    }

    /// The first of `urls` that holds a JSON object with the member `key`.
    pub fn first_document(&self, urls: &[String], key: &str) -> Result<Option<Value>, String> {
        let mut outage = None;
        for url in urls {
            let url = parse_url(url)?;
            let reply = self.follow("GET", &url, &Headers::default(), &[], TIMEOUT)?;
            match (reply.status, reply.json()) {
                (200, document) if document.get(key).is_some() => return Ok(Some(document)),
                (status @ (429 | 500..), _) => {
                    outage =
                        Some(format!("{} answers HTTP {status} for its metadata", url.origin()))
                }
                _ => {}
            }
        }
        outage.map_or(Ok(None), Err)
    }

    pub fn post(&self, url: &str, headers: &Headers, body: &[u8]) -> Result<Reply, String> {
        self.follow("POST", &parse_url(url)?, headers, body, POST_TIMEOUT)
    }

    /// Asks the server for something harmless, with no token. `None` unless it answers 401.
    pub fn challenge(&self, server: &Url) -> Result<Option<Challenge>, String> {
        const LIST: &[u8] = br#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#;
        let accept = ("Accept", "application/json, text/event-stream");
        let headers: Headers = [accept, ("Content-Type", "application/json")].into_iter().collect();
        for (method, body) in [("POST", LIST), ("GET", &[])] {
            let send = |cancel: &_| self.send(method, server, &headers, body, cancel);
            let head = CancelToken::new().with_timeout(TIMEOUT, send)?.head;
            match head.status {
                401 => return Ok(Some(Challenge::of(&head).unwrap_or_default())),
                // A server that speaks only `sse` takes no POST at this URL.
                404 | 405 => {}
                _ => break,
            }
        }
        Ok(None)
    }

    /// What is posted holds secrets, so it follows a redirect only within its origin.
    fn follow(
        &self,
        method: &str,
        first: &Url,
        headers: &Headers,
        body: &[u8],
        limit: Duration,
    ) -> Result<Reply, String> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let exchange = |cancel: &_| read(self.send(method, &url, headers, body, cancel)?, &url);
            let reply = CancelToken::new().with_timeout(limit, exchange)?;
            let has_moved = matches!((reply.status, method), (307 | 308, _) | (301..=303, "GET"));
            let Some(location) = reply.location.as_ref().filter(|_| has_moved) else {
                return Ok(reply);
            };
            let next = url.resolve(location).unwrap_or_default();
            match self.supplied(&next, "a redirect") {
                Ok(next) if method == "GET" || next.origin() == first.origin() => url = next,
                _ => return Ok(reply),
            }
        }
        // A site that sends every unknown path to its login page has no document there.
        Ok(Reply { status: 302, body: Vec::new(), location: None })
    }

    fn send(
        &self,
        method: &str,
        url: &Url,
        own: &Headers,
        body: &[u8],
        cancel: &CancelToken,
    ) -> Result<Response, String> {
        if !url.is_confidential() {
            return Err(format!("{} is neither https nor loopback", url.origin()));
        }
        let users = self.headers.iter().filter(|_| url.origin() == self.origin);
        let users = users.map(|(name, value)| (&**name, &**value));
        let mut headers = own.clone();
        let usual = [("Accept", "application/json"), ("User-Agent", USER_AGENT)];
        for (name, value) in [("Accept-Encoding", "identity")].into_iter().chain(users).chain(usual)
        {
            if headers.get(name).is_none() {
                headers.push(name, value);
            }
        }
        let request = Request { method: method.into(), url: url.expose().into(), headers };
        let direct = || Direct::new(url, self.network.ca_file.as_deref(), Timeouts::default());
        let sent = match &self.network.via {
            Some(program) => via::send(program, &request, body, cancel),
            None if body.is_empty() => direct()?.send(&request, (), cancel),
            None => direct()?.send(&request, body, cancel),
        };
        sent.map_err(|error| {
            let cause = if cancel.is_cancelled() { "it took too long" } else { &error.cause };
            format!("cannot reach {}: {cause}", url.origin())
        })
    }
}

fn read(mut response: Response, url: &Url) -> Result<Reply, String> {
    // A catch-all route may open a stream, which would never end.
    let body = match response.is_event_stream() {
        true => Ok(None),
        false => response.read_up_to(MAX_BODY),
    };
    let body = body.map_err(|error| format!("{}: its reply broke off: {error}", url.origin()))?;
    let location = response.header("location").map(String::from);
    Ok(Reply { status: response.head.status, body: body.unwrap_or_default(), location })
}

impl Reply {
    /// Null unless the body is JSON.
    pub fn json(&self) -> Value {
        let body = self.body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&self.body);
        serde_json::from_slice(body).unwrap_or_default()
    }
}

/// The text of a member, unless it is missing, null or empty.
pub fn text(object: &Value, key: &str) -> Option<String> {
    object[key].as_str().filter(|text| !text.is_empty()).map(String::from)
}

/// The strings in a member, or `None` if it is no array.
pub fn texts(object: &Value, key: &str) -> Option<Vec<String>> {
    Some(object[key].as_array()?.iter().filter_map(|it| it.as_str().map(String::from)).collect())
}

/// An OAuth error and its description, shortened, with any of `secrets` masked.
pub fn explain(object: &Value, secrets: &[&str]) -> Option<String> {
    let parts: Vec<_> =
        ["error", "error_description"].iter().filter_map(|key| text(object, key)).collect();
    let masked = secrets.iter().fold(parts.join(": "), |text, secret| text.replace(secret, "***"));
    (!parts.is_empty()).then(|| masked.chars().take(300).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_may_supply_only_https_or_if_it_is_local_loopback() {
        let accepts = |server, url| {
            Web::new(&Url::parse(server).unwrap(), Network::default(), &[])
                .supplied(url, "it")
                .is_ok()
        };
        for (url, from_remote, from_local) in [
            ("https://as.test/authorize", true, true),
            ("http://127.0.0.1:81/authorize", false, true),
            ("https://localhost/authorize", false, true),
            ("http://as.test/authorize", false, false),
            ("http://127.0.0.1.as.test/", false, false),
            ("http://as.test\\@127.0.0.1/", false, false),
            ("file:///authorize", false, false),
            ("javascript://localhost/", false, false),
            ("--new-window", false, false),
        ] {
            assert_eq!(accepts("https://mcp.test", url), from_remote, "{url}");
            assert_eq!(accepts("http://localhost", url), from_local, "{url}");
        }
    }
}
