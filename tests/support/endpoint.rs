//! Where a client connects: an address, a path prefix, and headers for every request.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use super::*;

#[derive(Clone, Debug)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub address: Address,
    pub prefix: String,
    pub headers: Vec<(String, String)>,
}

impl Endpoint {
    pub fn tcp(address: SocketAddr) -> Endpoint {
        Endpoint { address: Address::Tcp(address), prefix: String::new(), headers: Vec::new() }
    }

    pub fn unix(path: impl Into<PathBuf>) -> Endpoint {
        Endpoint { address: Address::Unix(path.into()), prefix: String::new(), headers: Vec::new() }
    }

    /// The address in the first URL of `text`, such as a log line.
    pub fn from_url(text: &str) -> Endpoint {
        let authority = text.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        let mut address: SocketAddr = authority.and_then(|a| a.parse().ok()).expect(text);
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Endpoint::tcp(address)
    }

    /// The same with a prefix, such as `/servers/a`, before every path.
    pub fn at(&self, prefix: &str) -> Endpoint {
        Endpoint { prefix: format!("{}{prefix}", self.prefix), ..self.clone() }
    }

    /// The same with a header on every request.
    pub fn header(&self, name: &str, value: &str) -> Endpoint {
        let mut endpoint = self.clone();
        endpoint.headers.push((name.into(), value.into()));
        endpoint
    }

    pub fn bearer(&self, token: &str) -> Endpoint {
        self.header("Authorization", &format!("Bearer {token}"))
    }

    pub fn host(&self) -> String {
        match &self.address {
            Address::Tcp(address) => address.to_string(),
            Address::Unix(_) => "localhost".into(),
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{}{path}", self.host(), self.prefix)
    }

    pub fn try_connect(&self) -> std::io::Result<Conn> {
        Ok(match &self.address {
            Address::Tcp(address) => {
                let stream = TcpStream::connect(address)?;
                stream.set_nodelay(true)?;
                Conn::socket(stream)
            }
            Address::Unix(path) => Conn::socket(UnixStream::connect(path)?),
        })
    }

    #[track_caller]
    pub fn connect(&self) -> Conn {
        self.try_connect().unwrap()
    }

    /// A request with only Host and this endpoint's headers.
    pub fn request(&self, method: &str, path: &str) -> Request {
        let request = Request::new(self.clone(), method, &format!("{}{path}", self.prefix));
        let request = request.header("Host", &self.host());
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    /// A POST of JSON, accepting what an MCP client does. Finish it with `.send()`.
    pub fn post(&self, path: &str, body: impl ToString) -> Request {
        self.request("POST", path)
            .header("Content-Type", "application/json")
            .header("Accept", "application/json, text/event-stream")
            .body(body.to_string())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.request("GET", path).send()
    }

    /// The JSON of `/status`.
    #[track_caller]
    pub fn status(&self) -> Value {
        let mut response = self.get("/status");
        response.assert_status(200);
        response.json()
    }

    /// Waits until a member of the first server's status, such as `queued`, has this value.
    #[track_caller]
    pub fn wait_status(&self, member: &str, value: u64) {
        let what = format!("{member} to be {value}");
        wait_until(&what, || self.status()["servers"][0][member] == value);
    }

    /// A client that has shaken hands, if its revision does.
    #[track_caller]
    pub fn client(&self, via: Via, revision: &str, capabilities: Value) -> Client {
        Client::connect(self, via, revision, capabilities)
    }

    /// A 2025-11-25 session on `/mcp` that can answer every question.
    #[track_caller]
    pub fn legacy(&self) -> Client {
        self.client(Via::Http, LEGACY, all_capabilities())
    }

    /// A 2026-07-28 client of `/mcp` that can answer every question.
    pub fn modern(&self) -> Client {
        self.client(Via::Http, MODERN, all_capabilities())
    }

    /// A 2024-11-05 session on `/sse`.
    #[track_caller]
    pub fn sse(&self) -> Client {
        self.client(Via::Sse, "2024-11-05", json!({"sampling": {}, "roots": {}}))
    }
}
