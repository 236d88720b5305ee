//! An MCP server with one tool, `echo`, that costs as little as a real parser allows.
//!
//! - `echo` speaks a legacy revision on stdin and stdout.
//! - `echo --http ADDRESS` gives the same answers over HTTP, for nginx to stand in front of.
//! - `echo --legacy NAME` and `echo --modern NAME` are for the soak: they add NAME to each result,
//!   and answer the requests that arrive together in reverse order.
//! - `echo --tools COUNT` lists that many tools more, which cannot be called.
//! - `echo --list FILE` lists the tool on each line of FILE too, and promises to announce changes.

mod tricks;

use std::io::{self, Write};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use serde::Deserialize;
use serde_json::value::RawValue;
use standpipe_perf::inbox::Inbox;
use standpipe_perf::request::Bodies;

const TOOL: &str = r#"{"name":"echo","description":"Returns its text.","inputSchema":{"type":"object","properties":{"text":{"type":"string"}},"required":["text"]},"annotations":{"readOnlyHint":true}}"#;
const CACHING: &str = r#""ttlMs":60000,"cacheScope":"public","#;
/// Output is written once this much has gathered, since a trick can make a lot of a short request.
const MAX_GATHERED: usize = 16 << 20;

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<&'a str>,
    #[serde(default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params<'a> {
    name: &'a str,
    protocol_version: &'a str,
    arguments: Arguments<'a>,
    #[serde(rename = "_meta")]
    meta: Meta<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    count: usize,
    bytes: usize,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta<'a> {
    #[serde(borrow)]
    progress_token: Option<&'a RawValue>,
}

#[derive(Default)]
struct Server<'a> {
    modern: bool,
    name: Option<&'a str>,
    /// The tools that follow `echo` in the list, each after a comma.
    more_tools: String,
    announces_changes: bool,
}

impl Server<'_> {
    /// Appends the lines that answer one message.
    fn answer(&self, message: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let Request { id: Some(id), method: Some(method), params } =
            serde_json::from_slice(message)?
        else {
            return Ok(());
        };
        if let Some(played) = tricks::play(id.get(), &params, out) {
            return played;
        }
        if let (Some(token), Some(text)) = (params.meta.progress_token, params.arguments.text) {
            for step in 1..=params.arguments.count.max(1) {
                writeln!(
                    out,
                    r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{{"progressToken":{token},"progress":{step},"message":{text}}}}}"#
                )?;
            }
        }
        let tools = if self.announces_changes { r#"{"listChanged":true}"# } else { "{}" };
        let (kind, caching) =
            if self.modern { (r#""resultType":"complete","#, CACHING) } else { ("", "") };
        write!(out, r#"{{"jsonrpc":"2.0","id":{id},"#)?;
        match (method, self.modern, params.arguments.text) {
            ("tools/call", _, Some(text)) if params.name == "echo" => {
                write!(out, r#""result":{{{kind}"content":[{{"type":"text","text":{text}}}"#)?;
                if let Some(name) = self.name {
                    write!(out, r#",{{"type":"text","text":"{name}"}}"#)?;
                }
                writeln!(out, "]}}}}")
            }
            ("tools/list", ..) => {
                writeln!(
                    out,
                    r#""result":{{{kind}{caching}"tools":[{TOOL}{}]}}}}"#,
                    self.more_tools
                )
            }
            ("server/discover", true, _) => writeln!(
                out,
                r#""result":{{{kind}{caching}"capabilities":{{"tools":{tools}}},"supportedVersions":["2026-07-28"]}}}}"#
            ),
            ("initialize", false, _) => writeln!(
                out,
                r#""result":{{"protocolVersion":"{}","capabilities":{{"tools":{tools}}},"serverInfo":{{"name":"echo","version":"1"}}}}}}"#,
                params.protocol_version
            ),
            ("ping", false, _) => writeln!(out, r#""result":{{}}}}"#),
            _ => writeln!(out, r#""error":{{"code":-32601,"message":"Method not found"}}}}"#),
        }
    }

    fn serve_stdio(&self) -> io::Result<()> {
        let (mut stdin, mut stdout) = (io::stdin().lock(), io::stdout().lock());
        let (mut inbox, mut out, mut lines) = (Inbox::new(64 << 10), Vec::new(), Vec::new());
        loop {
            let searched = inbox.unread().len();
            match inbox.fill(&mut stdin) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                other => other?,
            };
            let from = inbox.start + searched;
            for at in memchr::memchr_iter(b'\n', &inbox.bytes[from..inbox.end]) {
                lines.push(inbox.start..from + at);
                inbox.start = from + at + 1;
            }
            if self.name.is_some() {
                lines.reverse();
            }
            for line in lines.drain(..) {
                self.answer(&inbox.bytes[line], &mut out)?;
                if out.len() > MAX_GATHERED {
                    stdout.write_all(&out)?;
                    out.clear();
                }
            }
            stdout.write_all(&out)?;
            out.clear();
        }
    }

    fn serve_http(&self, address: &str) -> io::Result<()> {
        const LISTENER: Token = Token(usize::MAX);
        let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(256));
        let mut listener = TcpListener::bind(address.parse().map_err(io::Error::other)?)?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let mut connections: Vec<Option<(TcpStream, Inbox)>> = Vec::new();
        let (bodies, mut reply, mut out) = (Bodies::default(), Vec::new(), Vec::new());
        let mut respond = |(stream, inbox): &mut (TcpStream, Inbox)| -> io::Result<()> {
            inbox.drain(stream)?;
            let Some(body) = bodies.find(inbox.unread()) else { return Ok(()) };
            reply.clear();
            self.answer(&inbox.unread()[body.clone()], &mut reply)?;
            inbox.start += body.end;
            let status = if reply.is_empty() { "202 Accepted" } else { "200 OK" };
            out.clear();
            write!(out, "HTTP/1.1 {status}\r\nContent-Type: application/json\r\n")?;
            write!(out, "Content-Length: {}\r\n\r\n", reply.len())?;
            out.extend_from_slice(&reply);
            // Only small calls come this way, and their replies fit in the socket's buffer.
            stream.write_all(&out)
        };
        loop {
            poll.poll(&mut events, None)?;
            for event in &events {
                if event.token() == LISTENER {
                    while let Ok((mut stream, _)) = listener.accept() {
                        stream.set_nodelay(true)?;
                        let token = Token(connections.len());
                        poll.registry().register(&mut stream, token, Interest::READABLE)?;
                        connections.push(Some((stream, Inbox::new(4096))));
                    }
                } else {
                    connections[event.token().0].take_if(|open| respond(open).is_err());
                }
            }
        }
    }
}

fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => Server::default().serve_stdio(),
        ["--http", address] => Server::default().serve_http(address),
        ["--legacy", name] => Server { name: Some(name), ..Server::default() }.serve_stdio(),
        ["--modern", name] => {
            Server { modern: true, name: Some(name), ..Server::default() }.serve_stdio()
        }
        ["--tools", count] => {
            let numbers = 0..count.parse::<usize>().map_err(io::Error::other)?;
            let tool = |number| format!(",{}", TOOL.replace("echo", &format!("tool{number}")));
            Server { more_tools: numbers.map(tool).collect(), ..Server::default() }.serve_stdio()
        }
        ["--list", file] => {
            let tools = std::fs::read_to_string(file)?;
            let more_tools = tools.lines().flat_map(|tool| [",", tool]).collect();
            Server { more_tools, announces_changes: true, ..Server::default() }.serve_stdio()
        }
        _ => Err(io::Error::other(
            "usage: echo [--http ADDRESS | --legacy NAME | --modern NAME | --tools COUNT | --list FILE]",
        )),
    }
}
