//! Requests to the remote server, with the user's headers, which never leave its origin.

use super::Settings;
use super::miss::{self, Miss};
use crate::client::error::Error;
use crate::client::http::{
    CancelToken, Direct, HttpClient, Response, Timeouts, USER_AGENT, parse_url,
};
use crate::config::url::Url;
use crate::mcp::{Fault, Reason, Transport};
use crate::wire::envelope::{Headers, Request};

const MAX_REDIRECTS: usize = 3;

pub struct Remote {
    pub url: Url,
    /// How messages name the remote.
    pub origin: String,
    /// The transport that the user chose.
    pub forced: Option<Transport>,
    pub max_message: usize,
    headers: Headers,
    web: HttpClient,
}

impl Remote {
    pub fn new(settings: &Settings) -> Result<Remote, Error> {
        let url = parse_url(&settings.url).map_err(Error::Usage)?;
        for (name, value) in &settings.headers {
            if ureq::http::HeaderName::try_from(name).is_err() {
                return Err(Error::Usage(
                    "a header's name is not valid; expected 'Name: value'".into(),
                ));
            }
            if ureq::http::HeaderValue::try_from(value).is_err() {
                return Err(Error::Usage(format!("the header {name} holds a control character")));
            }
        }
        let named = |name: &String| {
            Transport::parse(name.as_bytes())
                .ok_or(Error::Usage(format!("unknown transport {name}")))
        };
        let web = match &settings.via {
            Some(program) => HttpClient::Via(program.clone()),
            None => {
                let direct = Direct::new(&url, settings.ca_file.as_deref(), Timeouts::default());
                HttpClient::Direct(Box::new(direct.map_err(Error::Config)?))
            }
        };
        let mut headers: Headers = settings.headers.iter().cloned().collect();
        if let Some(login) = url.basic_auth().filter(|_| headers.get("authorization").is_none()) {
            headers.push("Authorization", login);
        }
        Ok(Remote {
            origin: url.origin(),
            url,
            forced: settings.transport.as_ref().map(named).transpose()?,
            max_message: settings.max_message.unwrap_or(1 << 30),
            headers,
            web,
        })
    }

    pub fn post(
        &self,
        url: &Url,
        mut headers: Headers,
        body: &[u8],
        cancel: &CancelToken,
    ) -> Result<Response, Miss> {
        headers.push("Content-Type", "application/json");
        headers.push("Accept", "application/json, text/event-stream");
        self.send("POST", url, headers, body, cancel)
    }

    /// Opens an event stream, from after `last_event` if that is given.
    pub fn stream(
        &self,
        mut headers: Headers,
        last_event: Option<&str>,
        cancel: &CancelToken,
    ) -> Result<Response, Miss> {
        headers.push("Accept", "text/event-stream");
        if let Some(id) = last_event {
            headers.push("Last-Event-ID", id);
        }
        let reply = self.send("GET", &self.url, headers, &[], cancel)?;
        if !reply.has_type("text/event-stream") {
            return Err(miss::refusal(self, reply));
        }
        Ok(reply)
    }

    /// Gives a 2xx reply. 307 and 308 are followed: they say that the request was not carried out.
    pub fn send(
        &self,
        method: &str,
        url: &Url,
        own: Headers,
        body: &[u8],
        cancel: &CancelToken,
    ) -> Result<Response, Miss> {
        let users = self.headers.iter().filter(|(name, _)| own.get(name).is_none());
        let mut headers: Headers = users.chain(own.iter()).collect();
        if matches!(self.web, HttpClient::Direct(_)) && headers.get("user-agent").is_none() {
            headers.push("User-Agent", USER_AGENT);
        }
        let mut request = Request { method: method.into(), url: url.expose().into(), headers };
        let (mut url, mut redirects) = (url.clone(), 0);
        loop {
            let reply = self
                .web
                .send(&request, body, cancel)
                .map_err(|failure| miss::failure(self, failure))?;
            match reply.header("location") {
                _ if reply.is_success() => return Ok(reply),
                Some(location)
                    if matches!(reply.head.status, 307 | 308) && redirects < MAX_REDIRECTS =>
                {
                    url = self.follow(&url, location, &format!("HTTP {}", reply.head.status))?;
                    request.url = url.expose().into();
                    redirects += 1;
                }
                _ => return Err(miss::refusal(self, reply)),
            }
        }
    }

    /// Resolves a URL that the remote gave in `source`, provided that it has the same origin.
    pub fn follow(&self, base: &Url, reference: &str, source: &str) -> Result<Url, Fault> {
        let place = match parse_url(&base.resolve(reference)) {
            Ok(url) if url.origin() == self.origin => return Ok(url),
            Ok(url) => {
                format!("{}, another origin; give that server's URL if you trust it", url.origin())
            }
            Err(_) => "a URL that is not valid".to_owned(),
        };
        Err(self.fault(Reason::BadReply, format!("{source} points to {place}")))
    }

    pub fn fault(&self, reason: Reason, cause: impl std::fmt::Display) -> Fault {
        Fault::new(reason, format!("{}: {cause}", self.origin))
    }

    /// The remote's own words, cut short, and less anything of ours that they repeat.
    pub fn quote(&self, text: &str) -> String {
        let values =
            self.headers.iter().map(|(_, value)| String::from_utf8_lossy(value).into_owned());
        let ours: Vec<String> = values.collect();
        let words = ours.iter().flat_map(|text| text.split([' ', '&', '=', ';', ':']));
        let secrets =
            words.chain(self.url.secrets()).filter(|word| word.len() >= 6 && *word != "Bearer");
        let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        crate::client::error::printable(text.trim()).chars().take(200).collect()
    }
}
