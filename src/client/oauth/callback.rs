//! Receives the authorization response: on a loopback port, or as a URL that the user pastes.
//! Whatever lacks this login's `state` is turned away, and the wait goes on.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;
use subtle::ConstantTimeEq;

use super::keyboard::Keyboard;
use crate::client::error::log_line;
use crate::config::login::LoginOptions;
use crate::config::url::Url;

/// How long the user has.
pub const PATIENCE: Duration = Duration::from_secs(10 * 60);
/// How often to look for a pasted URL, or a login by another process.
const CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// One more connection closes the oldest.
const MAX_VISITORS: usize = 64;
/// Cookies are shared by all of a host's ports, so a developer's localhost may have many.
const MAX_HEAD: usize = 128 << 10;

pub struct Callback {
    uri: String,
    listeners: Vec<TcpListener>,
}

/// The parameters of the response, and the browser that waits to hear how it ended.
pub struct Arrival {
    pub parameters: Value,
    browser: Option<TcpStream>,
}

impl Callback {
    /// With `may_lack_port`, a port that is in use leaves only pasting.
    pub fn listen(options: &LoginOptions, may_lack_port: bool) -> Result<Callback, String> {
        // A fixed port is for a client that was registered by hand, and other programs have those
        // registered as `localhost`. Any port is promised only for an address (RFC 8252).
        let host = if options.callback_port.is_some() { "localhost" } else { "127.0.0.1" };
        let uri = options.redirect_uri.clone().unwrap_or(format!("http://{host}/callback"));
        let uri = Url::parse(&uri).map_err(|error| format!("{error} (redirect-uri)"))?;
        let port = uri.port().or(options.callback_port).unwrap_or(0);
        let failed = |error| format!("cannot listen on port {port}: {error} (callback-port)");
        let at = |port| format!("http://{}:{port}{}", uri.host(), uri.split_at_path().1);
        let first = match bind(uri.ip().unwrap_or(Ipv4Addr::LOCALHOST.into()), port) {
            Err(error) if may_lack_port && port != 0 && error.kind() == ErrorKind::AddrInUse => {
                return Ok(Callback { uri: at(port), listeners: Vec::new() });
            }
            first => first.map_err(failed)?,
        };
        let port = first.local_addr().map_err(failed)?.port();
        let mut listeners = vec![first];
        // A browser may try either address of `localhost`, and must not find another program there.
        match uri.ip().is_none().then(|| bind(Ipv6Addr::LOCALHOST.into(), port)) {
            Some(Err(error)) if error.kind() == ErrorKind::AddrInUse => return Err(failed(error)),
            second => listeners.extend(second.and_then(Result::ok)),
        }
        Ok(Callback { uri: at(port), listeners })
    }

    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// `None` once `is_done` holds.
    pub fn wait(
        self,
        state: &str,
        reads_stdin: bool,
        is_done: impl Fn() -> bool,
    ) -> Result<Option<Arrival>, String> {
        let (mut visitors, deadline) = (VecDeque::<Visitor>::new(), Instant::now() + PATIENCE);
        let mut keyboard = Keyboard::new(reads_stdin);
        while !is_done() {
            if Instant::now() > deadline {
                return Err(format!(
                    "nobody came back from the browser in {}",
                    humantime::format_duration(PATIENCE)
                ));
            }
            let listening = self.listeners.iter().map(|it| PollFd::new(it, PollFlags::IN));
            let reading = visitors.iter().map(|it| PollFd::new(&it.socket, PollFlags::IN));
            let _ = poll(&mut listening.chain(reading).collect::<Vec<_>>(), Some(&CHECK));

            if let Some(line) = keyboard.line().filter(|line| !line.trim().is_empty()) {
                match response_in(line.trim().trim_matches(['"', '\'', '<', '>']), state) {
                    Some(parameters) => return Ok(Some(Arrival { parameters, browser: None })),
                    None => log_line(&format!(
                        "standpipe: that is not this login's answer; paste the whole address that \
                         begins with {}",
                        self.uri
                    )),
                }
            }
            for mut visitor in std::mem::take(&mut visitors) {
                match visitor.target().map(|target| Some(response_in(&target?, state))) {
                    Ok(None) => visitors.push_back(visitor),
                    Ok(Some(Some(parameters))) => {
                        return Ok(Some(Arrival { parameters, browser: Some(visitor.socket) }));
                    }
                    Ok(Some(None)) => show(
                        &visitor.socket,
                        "404 Not Found",
                        "standpipe is waiting for another login.",
                    ),
                    Err(_) => {}
                }
            }
            for (socket, _) in self.listeners.iter().flat_map(TcpListener::accept) {
                visitors.extend(
                    socket.set_nonblocking(true).map(|()| Visitor { socket, head: Vec::new() }),
                );
            }
            visitors.drain(..visitors.len().saturating_sub(MAX_VISITORS));
        }
        Ok(None)
    }
}

fn bind(address: IpAddr, port: u16) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((address, port))?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// The parameters of a URL, if they hold `state`.
fn response_in(url: &str, state: &str) -> Option<Value> {
    let query = url.split('#').next()?.split_once('?')?.1;
    let parameters: Value = url::form_urlencoded::parse(query.as_bytes()).collect();
    let is_ours = parameters["state"].as_str()?.as_bytes().ct_eq(state.as_bytes());
    bool::from(is_ours).then_some(parameters)
}

struct Visitor {
    socket: TcpStream,
    head: Vec<u8>,
}

impl Visitor {
    /// The target of its request, once the whole head has come.
    fn target(&mut self) -> io::Result<Option<String>> {
        let room = (MAX_HEAD - self.head.len()) as u64;
        let read = (&self.socket).take(room).read_to_end(&mut self.head);
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        match (request.parse(&self.head).map_err(io::Error::other)?.is_complete(), read) {
            (true, _) => Ok(request.path.map(String::from)),
            (false, Err(error)) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            (false, _) => Err(ErrorKind::UnexpectedEof.into()),
        }
    }
}

impl Arrival {
    pub fn conclude(self, outcome: &Result<(), String>) {
        let Some(browser) = &self.browser else { return };
        match outcome {
            Ok(()) => show(browser, "200 OK", "You are logged in, and can close this page."),
            Err(cause) => show(browser, "400 Bad Request", &format!("The login failed: {cause}.")),
        }
    }
}

fn show(mut browser: &TcpStream, status: &str, text: &str) {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    let page = format!(
        "<!doctype html>\n<html lang=en>\n<meta name=viewport content=\"width=device-width\">\n\
         <meta name=color-scheme content=\"light dark\">\n<title>standpipe</title>\n\
         <h1>standpipe</h1>\n<p>{text}</p>\n"
    );
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: {}\r\n\
         Content-Security-Policy: default-src 'none'; frame-ancestors 'none'\r\n\
         Cache-Control: no-store\r\nReferrer-Policy: no-referrer\r\nConnection: close\r\n\r\n",
        page.len()
    );
    let _ = browser.write_all((head + &page).as_bytes());
}
