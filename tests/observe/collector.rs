//! A collector that keeps the requests that it gets, and answers as it is told. What the spans hold
//! is tested in `tests/traces`, with OpenTelemetry's own decoder.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

pub const TAKEN: &str = "200 OK\r\nContent-Length: 0\r\n\r\n";
pub const SILENCE: &str = "";

#[derive(Clone)]
pub struct Posted {
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
}

impl Posted {
    /// How often the body has this text.
    pub fn count(&self, text: &str) -> usize {
        memchr::memmem::find_iter(&self.body, text).count()
    }

    pub fn spans(&self) -> usize {
        self.count("mcp.method.name")
    }
}

pub struct Collector {
    pub url: String,
    posted: Arc<Mutex<Vec<Posted>>>,
}

impl Collector {
    /// Each response starts at its status code. The last is repeated.
    pub fn answering(responses: &'static [&'static str]) -> Collector {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let collector = Collector { url, posted: Arc::default() };
        let posted = collector.posted.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let posted = posted.clone();
                std::thread::spawn(move || serve(&stream, responses, &posted));
            }
        });
        collector
    }

    pub fn posted(&self) -> Vec<Posted> {
        self.posted.lock().clone()
    }

    #[track_caller]
    pub fn wait_posted(&self, count: usize) -> Vec<Posted> {
        wait_for("the collector's requests", || Some(self.posted()).filter(|it| it.len() >= count))
    }
}

fn serve(mut stream: &TcpStream, responses: &[&str], posted: &Mutex<Vec<Posted>>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            reader.read_line(&mut head).ok().filter(|&read| read > 0)?;
        }
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).ok()?;
        let mut posted = posted.lock();
        let response = responses[posted.len().min(responses.len() - 1)];
        posted.push(Posted { head, body });
        if response != SILENCE {
            stream.write_all(format!("HTTP/1.1 {response}").as_bytes()).ok()?;
        }
    }
}

/// A gateway with one loop and these `OTEL_` variables, named without that prefix.
#[track_caller]
pub fn with_variables(variables: &[(&str, &str)], flags: &[&str], child: &[&str]) -> Gateway {
    let sandbox = Sandbox::new();
    let mut command = sandbox.serve_child_command(&[&["--threads", "1"], flags].concat(), child);
    command.envs(variables.iter().map(|(name, value)| (format!("OTEL_{name}"), value)));
    sandbox.launch(command).ready()
}
