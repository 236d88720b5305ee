//! `standpipe-delegate`: performs the one request on its stdin, and streams the response to its
//! stdout. It follows no redirect, retries nothing, and quotes nothing of the request.

use std::fmt::Display;
use std::io::{self, BufRead, Cursor, Read, Write};
use std::time::Duration;

use clap::Parser;
use ureq::SendBody;

use super::error::Error;
use super::http::{CancelToken, Direct, Response, Timeouts, parse_url};
use crate::wire::envelope::{Request, head_len};

/// A body shorter than this is buffered and sent with its length, since many servers refuse chunks.
const MAX_BUFFERED: u64 = 8 * 1024 * 1024;

/// Performs one HTTP request, read from stdin, and writes the response to stdout.
/// See standpipe-delegate(1) and standpipe-envelope(7).
#[derive(Parser)]
#[command(name = "standpipe-delegate", version)]
pub struct DelegateArgs {
    /// Trust the certificates in this PEM file, as well as the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<std::path::PathBuf>,
}

pub fn delegate(args: DelegateArgs) -> Result<(), Error> {
    let mut stdin = io::stdin().lock();
    let bad_input = |cause: &dyn Display| Error::Usage(format!("stdin: {cause}"));
    let mut request = read_head(&mut stdin).map_err(|cause| bad_input(&cause))?;
    let url = parse_url(&request.url).map_err(Error::Usage)?;
    let timeouts = Timeouts {
        connect: seconds("BZ_TRANSPORT_CONNECT_TIMEOUT")?,
        response: seconds("BZ_TRANSPORT_RESPONSE_TIMEOUT")?,
        idle: seconds("BZ_TRANSPORT_IDLE_TIMEOUT")?,
    };
    let direct = Direct::new(&url, args.ca_file.as_deref(), timeouts).map_err(Error::Config)?;
    let failed = |cause: String| Error::Unavailable(format!("{}: {cause}", url.origin()));

    let mut start = Vec::new();
    let read = stdin.by_ref().take(MAX_BUFFERED).read_to_end(&mut start);
    let whole = (read.map_err(|error| bad_input(&error))? as u64) < MAX_BUFFERED;
    let declared = declared_length(&request)?;
    request.headers.remove("transfer-encoding");
    let cancel = CancelToken::new();
    let sent = if !whole {
        let mut body =
            LengthChecked { reader: Cursor::new(start).chain(stdin), remaining: declared };
        direct.send(&request, SendBody::from_reader(&mut body), &cancel)
    } else if declared.is_some_and(|len| len != start.len() as u64) {
        return Err(bad_input(&WRONG_LENGTH));
    } else if start.is_empty() && !matches!(request.method.as_str(), "POST" | "PUT" | "PATCH") {
        direct.send(&request, (), &cancel)
    } else {
        direct.send(&request, start, &cancel)
    };
    let response = sent.map_err(|error| failed(error.cause))?;
    stream(response).map_err(|error| failed(format!("the response was cut short: {error}")))
}

fn read_head(input: &mut impl BufRead) -> Result<Request, Box<dyn std::error::Error>> {
    let mut head = Vec::new();
    loop {
        let seen = head.len();
        head.extend_from_slice(input.fill_buf()?);
        if head.len() == seen {
            return Err("it ended before the request's head did".into());
        }
        if head_len(&head, seen)?.is_some()
            && let Some((request, len)) = Request::parse(&head)?
        {
            input.consume(len - seen);
            return Ok(request);
        }
        input.consume(head.len() - seen);
    }
}

fn declared_length(request: &Request) -> Result<Option<u64>, Error> {
    let parse = |value| String::from_utf8_lossy(value).parse();
    let length = request.headers.get("content-length").map(parse).transpose();
    length.map_err(|_| Error::Usage("stdin: Content-Length is not a number".into()))
}

fn seconds(variable: &str) -> Result<Option<Duration>, Error> {
    let parse = |text: String| text.parse().map(Duration::from_secs);
    let time = std::env::var(variable).ok().map(parse).transpose();
    time.map_err(|_| Error::Config(format!("{variable} is not a whole number of seconds")))
}

fn stream(mut response: Response) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    response.head.headers.remove_hop_by_hop();
    stdout.write_all(&response.head.render().map_err(io::Error::other)?)?;
    let mut piece = vec![0; 64 * 1024];
    loop {
        // Flush every piece: the response may be an event stream.
        stdout.flush()?;
        match response.body.read(&mut piece)? {
            0 => return Ok(()),
            len => stdout.write_all(&piece[..len])?,
        }
    }
}

const WRONG_LENGTH: &str = "the body's length is not its Content-Length";

/// Fails a streamed body of the wrong length before the server can take it as complete.
struct LengthChecked<R> {
    reader: R,
    remaining: Option<u64>,
}

impl<R: Read> Read for LengthChecked<R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let len = self.reader.read(buf)?;
        let Some(remaining) = &mut self.remaining else { return Ok(len) };
        match remaining.checked_sub(len as u64) {
            Some(0) if self.reader.read(&mut [0])? == 0 => *remaining = 0,
            Some(left) if left > 0 && len > 0 => *remaining = left,
            _ => return Err(io::Error::other(WRONG_LENGTH)),
        }
        Ok(len)
    }
}
