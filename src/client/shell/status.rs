//! `standpipe status`: a running gateway's `/status`, as a table.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use super::output::{items, print, show, table};
use crate::client::args::StatusArgs;
use crate::client::error::{Error, log_line, printable};
use crate::client::http::{CancelToken, Direct, Response, Timeouts, USER_AGENT, parse_url};
use crate::client::relay::Errors;
use crate::config::check_socket_path;
use crate::config::url::Url;
use crate::wire::envelope::{self, Headers, Request};
use crate::wire::{OwnedMessage, Raw};

const TIMEOUT: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(1);
const MAX_REPORT: usize = 64 << 20;

/// Each column's title, and its key in a server's report.
const COLUMNS: [(&str, &str); 10] = [
    ("SERVER", "name"),
    ("MODE", "mode"),
    ("REVISION", "revision"),
    ("STATE", "state"),
    ("CHILDREN", "children"),
    ("RESTARTS", "restarts"),
    ("IN-FLIGHT", "in_flight"),
    ("QUEUED", "queued"),
    ("CALLS", "calls"),
    ("LAST ERROR", "last_error"),
];

enum Source {
    Network(Box<Direct>),
    Unix(String),
}

pub fn status(args: StatusArgs) -> Result<(), Error> {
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
    let redraw = args.watch && !args.json && io::stdout().is_terminal();
    let clear = if redraw { "\x1b[H\x1b[2J" } else { "" };
    loop {
        match fetch(&source, &url, &headers) {
            Ok(report) if args.json => print(report.message().bytes)?,
            Ok(report) => print(format!("{clear}{}", describe(Raw(report.message().bytes))))?,
            // Keep watching: the gateway may be restarting.
            Err(cause) if args.watch => log_line(&format!("standpipe: {cause}")),
            Err(cause) => return Err(Error::Unavailable(cause)),
        }
        if !args.watch {
            return Ok(());
        }
        std::thread::sleep(INTERVAL);
    }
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

fn describe(report: Raw) -> String {
    let uptime = report.get("uptime_seconds").and_then(Raw::as_u64).unwrap_or_default();
    let heading = format!(
        "standpipe {}, up {}{}; sessions: {}, connections: {}",
        show(report, "version"),
        humantime::format_duration(Duration::from_secs(uptime)),
        if show(report, "draining") == "true" { ", draining" } else { "" },
        show(report, "sessions"),
        show(report, "connections"),
    );
    let (titles, keys) = (COLUMNS.map(|(title, _)| title), COLUMNS.map(|(_, key)| key));
    let row = |server: Raw| {
        let cells =
            keys.map(|key| if key == "children" { children(server) } else { show(server, key) });
        cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
    };
    let rows: Vec<_> =
        [titles.map(String::from)].into_iter().chain(items(report, "servers").map(row)).collect();
    format!("{}\n\n{}", printable(&heading), table("", &rows))
}

/// The children's process ids, each with its state unless ready. Over four are only counted.
fn children(server: Raw) -> String {
    let describe = |child| match (show(child, "pid"), show(child, "state")) {
        (pid, state) if state == "ready" => pid,
        (pid, state) => format!("{pid}({state})"),
    };
    match items(server, "children").map(describe).collect::<Vec<_>>() {
        few if few.len() <= 4 => few.join(","),
        many => format!("{} children", many.len()),
    }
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
