//! `standpipe status`: a running gateway's report, from `/status` or from a control socket.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use super::control::{has_daemon, with_status};
use super::output::print;
use super::status_table::describe;
use crate::client::args::{DEFAULT_STATUS_URL, StatusArgs};
use crate::client::error::{Error, log_line};
use crate::client::http::{CancelToken, Direct, Response, Timeouts, USER_AGENT, parse_url};
use crate::client::relay::Errors;
use crate::config::check_socket_path;
use crate::config::url::Url;
use crate::wire::envelope::{self, Headers, Request};
use crate::wire::{OwnedMessage, Raw};

const TIMEOUT: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(1);
const MAX_REPORT: usize = 64 << 20;

enum Source {
    Network(Box<Direct>),
    Unix(String),
}

pub fn status(args: StatusArgs) -> Result<(), Error> {
    if args.control.is_some() || args.url == "local" {
        let control = args.control.as_deref();
        return repeat(&args, |clear| with_status(control, |all| show(all, args.json, clear)));
    }
    let socket = args.url.strip_prefix("unix:");
    let url =
        status_url(if socket.is_some() { "localhost" } else { &args.url }).map_err(Error::Usage)?;
    let source = match socket {
        Some(path) => {
            check_socket_path(path.as_ref()).map_err(Error::Usage)?;
            Source::Unix(path.to_owned())
        }
        None => {
            let timeouts =
                Timeouts { connect: Some(TIMEOUT), response: Some(TIMEOUT), idle: Some(TIMEOUT) };
            let direct =
                Direct::new(&url, args.ca_file.as_deref(), timeouts).map_err(Error::Config)?;
            Source::Network(Box::new(direct))
        }
    };
    let mut headers: Headers = [("User-Agent", USER_AGENT)].into_iter().collect();
    let token = std::env::var("STANDPIPE_TOKEN").unwrap_or_default();
    if !token.trim().is_empty() {
        headers.push("Authorization", format!("Bearer {}", token.trim()));
    }
    repeat(&args, |clear| {
        let report = fetch(&source, &url, &headers).map_err(|cause| {
            let advice = "; for the servers that your clients share, run standpipe status local";
            let is_near = socket.is_some() || args.url == DEFAULT_STATUS_URL;
            Error::Unavailable(if is_near && has_daemon() { cause + advice } else { cause })
        })?;
        show(&[report.message().bytes], args.json, clear)
    })
}

/// Runs `once`, or with `--watch` does so every second. It is given what clears the screen.
fn repeat(args: &StatusArgs, once: impl Fn(&str) -> Result<(), Error>) -> Result<(), Error> {
    let redraw = args.watch && !args.json && io::stdout().is_terminal();
    loop {
        match once(if redraw { "\x1b[H\x1b[2J" } else { "" }) {
            result if !args.watch => return result,
            // Keep watching: the gateway may be restarting.
            Err(Error::Unavailable(cause)) => log_line(&format!("standpipe: {cause}")),
            result => result?,
        }
        std::thread::sleep(INTERVAL);
    }
}

fn show(reports: &[impl AsRef<[u8]>], json: bool, clear: &str) -> Result<(), Error> {
    if json {
        return reports.iter().try_for_each(print);
    }
    let tables: Vec<_> = reports.iter().map(|report| describe(Raw(report.as_ref()))).collect();
    let text = format!("{clear}{}", tables.join("\n"));
    if text.is_empty() { Ok(()) } else { print(text) }
}

/// Finds `/status` from an address, a base URL, or any endpoint's URL.
fn status_url(text: &str) -> Result<Url, String> {
    let url =
        parse_url(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") })?;
    let path = url.path().trim_end_matches('/');
    let routes = ["/status", "/mcp", "/sse"];
    let base = routes.iter().find_map(|route| path.strip_suffix(route)).unwrap_or(path);
    let server = base.rsplit_once("/servers/").filter(|(_, name)| !name.contains('/'));
    let base = server.map_or(base, |(base, _)| base);
    parse_url(&format!("{}{base}/status", url.split_at_path().0))
}

fn fetch(source: &Source, url: &Url, headers: &Headers) -> Result<OwnedMessage, String> {
    let request =
        Request { method: "GET".into(), url: url.expose().into(), headers: headers.clone() };
    let (place, sent) = match source {
        Source::Network(direct) => {
            (url.origin(), direct.send(&request, (), &CancelToken::new()).map_err(|e| e.cause))
        }
        Source::Unix(path) => {
            (format!("unix:{path}"), over_socket(path, request).map_err(|e| e.to_string()))
        }
    };
    let unreachable = |cause: String| format!("cannot reach {place}: {cause}");
    let mut response = sent.map_err(unreachable)?;
    let body = response.read_up_to(MAX_REPORT).map_err(|error| unreachable(error.to_string()))?;
    let body = body.unwrap_or_default();
    let report = OwnedMessage::scan(body.trim_ascii().to_vec()).ok();
    let report = report.filter(|report| Raw(report.message().bytes).get("servers").is_some());
    let advice = match (response.head.status, report) {
        (200, Some(report)) => return Ok(report),
        (401, _) => ": set STANDPIPE_TOKEN to a valid token",
        (..=400 | 404 | 405, _) => ": that is not standpipe's status; check the URL",
        _ => "",
    };
    let cause = Errors::new(url, headers, Arc::default()).explain(&response, &body);
    Err(format!("{place}: {cause}{advice}"))
}

/// Uses the envelope codec, which fits an absolute-form request and a response that ends at close.
fn over_socket(path: &str, mut request: Request) -> io::Result<Response> {
    request.headers.push("Host", "localhost");
    request.headers.push("Connection", "close");
    let mut socket = UnixStream::connect(path)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(&request.render().map_err(io::Error::other)?)?;
    let mut output = Vec::new();
    socket.take(MAX_REPORT as u64).read_to_end(&mut output)?;
    let (head, len) = envelope::Response::parse(&output)
        .map_err(io::Error::other)?
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(Response { head, body: Box::new(io::Cursor::new(output.split_off(len))) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_url_of_a_gateway_leads_to_its_status() {
        for (given, expected) in [
            ("h:1", "http://h:1/status"),
            ("https://h/", "https://h/status"),
            ("http://h/mcp/?a=b", "http://h/status"),
            ("http://h/status", "http://h/status"),
            ("http://h/prefix/servers/git/sse", "http://h/prefix/status"),
            ("http://h/t/token/mcp", "http://h/t/token/status"),
        ] {
            assert_eq!(status_url(given).unwrap().expose(), expected);
        }
    }
}
