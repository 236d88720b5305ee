//! A remote that a test plays, and a wire to a real one that a test can cut.

// The tests of the delegate and of the shell verbs use parts of this too.
#![allow(dead_code)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crossbeam_channel::{Receiver, unbounded};
use parking_lot::Mutex;

use crate::support::*;

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub target: String,
    /// With lower-case names.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    pub fn message(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The JSON-RPC method, or else HTTP's.
    pub fn what(&self) -> String {
        self.message()["method"].as_str().unwrap_or(&self.method).to_string()
    }
}

/// One request and its connection, which closes when this is dropped.
pub struct Exchange {
    pub seen: Seen,
    pub socket: TcpStream,
}

impl Exchange {
    fn read(socket: TcpStream) -> Option<Exchange> {
        socket.set_read_timeout(Some(DEADLINE)).ok()?;
        let mut reader = BufReader::new(&socket);
        let line = |reader: &mut BufReader<&TcpStream>| reader.lines().next()?.ok();
        let first = line(&mut reader)?;
        let mut words = first.split(' ').map(String::from);
        let (method, target) = (words.next()?, words.next()?);
        let mut seen = Seen { method, target, headers: Vec::new(), body: Vec::new() };
        while let Some((name, value)) = line(&mut reader)?.split_once(':') {
            seen.headers.push((name.to_lowercase(), value.trim().into()));
        }
        seen.body = vec![0; seen.header("content-length").map_or(0, |len| len.parse().unwrap())];
        reader.read_exact(&mut seen.body).ok()?;
        while seen.header("transfer-encoding").is_some() {
            let len = u64::from_str_radix(&line(&mut reader)?, 16).ok()?;
            reader.by_ref().take(len).read_to_end(&mut seen.body).ok()?;
            line(&mut reader)?;
            if len == 0 {
                break;
            }
        }
        Some(Exchange { seen, socket })
    }

    pub fn write(&self, text: impl AsRef<[u8]>) {
        let _ = (&self.socket).write_all(text.as_ref());
    }

    /// A whole response. `headers` are lines that end in CRLF.
    pub fn respond(self, status: u16, headers: &str, body: impl ToString) {
        let body = body.to_string();
        let len = body.len();
        self.write(format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {len}\r\nConnection: close\r\n\r\n{body}"));
    }

    pub fn reply_to_it(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.seen.message()["id"], "result": result})
    }

    pub fn result(self, result: Value) {
        let reply = self.reply_to_it(result);
        self.respond(200, JSON, reply);
    }

    /// The head of an event stream.
    pub fn stream(self) -> Exchange {
        self.write(
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n",
        );
        self
    }

    pub fn event(&self, message: Value) {
        self.write(format!("data: {message}\n\n"));
    }

    #[track_caller]
    pub fn assert_closed_by_the_client(&self) {
        assert_eq!((&self.socket).read(&mut [0]).expect("the client kept the connection"), 0);
    }
}

pub const JSON: &str = "Content-Type: application/json\r\n";

pub fn text_result(text: &str) -> Value {
    json!({"resultType": "complete", "content": [{"type": "text", "text": text}]})
}

pub struct Mock {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<Seen>>>,
    left: Receiver<Exchange>,
}

impl Mock {
    /// `routine` answers a request, or gives it back for [`Mock::next`].
    pub fn start(routine: impl Fn(Exchange) -> Option<Exchange> + Send + Sync + 'static) -> Mock {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (leave, left) = unbounded();
        let mock = Mock { address: listener.local_addr().unwrap(), seen: Arc::default(), left };
        let (seen, routine) = (mock.seen.clone(), Arc::new(routine));
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (seen, routine, leave) = (seen.clone(), routine.clone(), leave.clone());
                thread::spawn(move || {
                    let exchange = Exchange::read(socket)?;
                    seen.lock().push(exchange.seen.clone());
                    leave.send(routine(exchange)?).ok()
                });
            }
        });
        mock
    }

    /// A 2025-11-25 server whose sessions are `s1`, `s2`, and so on. It leaves calls to the test,
    /// and its GET stream too if it has one.
    pub fn legacy(has_stream: bool) -> Mock {
        Mock::legacy_leaving(has_stream, &[])
    }

    /// The same, which leaves these methods to the test as well.
    pub fn legacy_leaving(has_stream: bool, methods: &'static [&str]) -> Mock {
        let sessions = AtomicUsize::new(0);
        Mock::start(move |exchange| {
            match exchange.seen.what().as_str() {
                what if methods.contains(&what) => return Some(exchange),
                "server/discover" => exchange.respond(400, "", "no session"),
                "initialize" => {
                    let number = sessions.fetch_add(1, Ordering::Relaxed) + 1;
                    let reply = exchange.reply_to_it(legacy_hello());
                    exchange.respond(200, &format!("{JSON}Mcp-Session-Id: s{number}\r\n"), reply);
                }
                "GET" if !has_stream => exchange.respond(405, "", ""),
                "DELETE" => exchange.respond(200, "", ""),
                "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" => {
                    exchange.result(json!({}))
                }
                what if what.starts_with("notifications/") => exchange.respond(202, "", ""),
                _ => return Some(exchange),
            }
            None
        })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    #[track_caller]
    pub fn next(&self) -> Exchange {
        self.left.recv_timeout(DEADLINE).expect("gave up waiting for a request")
    }

    /// The requests so far with this JSON-RPC or HTTP method.
    pub fn seen(&self, what: &str) -> Vec<Seen> {
        self.seen.lock().iter().filter(|seen| seen.what() == what).cloned().collect()
    }
}

pub fn legacy_hello() -> Value {
    json!({
        "protocolVersion": LEGACY,
        "capabilities": {"tools": {"listChanged": true}, "resources": {"subscribe": true}, "logging": {}},
        "serverInfo": {"name": "mock", "version": "1"},
    })
}

/// A port that refuses connections. One that it accepted earlier holds it, so that it is given to
/// nobody who asks for a free one. A socket that is only bound would leave them unanswered on macOS.
pub fn closed_port() -> ([TcpStream; 2], SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let held = [TcpStream::connect(address).unwrap(), listener.accept().unwrap().0];
    drop(listener);
    // A process that another test is starting has a copy of the listener for a moment.
    wait_until("the port to close", || TcpStream::connect(address).is_err());
    (held, address)
}

/// Copies both ways between two sockets until either ends.
pub fn join(near: &TcpStream, far: &TcpStream) {
    for (from, to) in [(near, far), (far, near)] {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        thread::spawn(move || {
            let _ = std::io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Both);
        });
    }
}

/// One address in front of whichever gateway a test chooses.
pub struct Wire {
    pub address: SocketAddr,
    state: Arc<Mutex<(String, Vec<TcpStream>)>>,
}

impl Wire {
    pub fn to(gateway: &Gateway) -> Wire {
        Wire::on(TcpListener::bind("127.0.0.1:0").unwrap(), gateway)
    }

    pub fn on(listener: TcpListener, gateway: &Gateway) -> Wire {
        let state = Arc::new(Mutex::new((gateway.host(), Vec::new())));
        let wire = Wire { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let (host, open) = &mut *state.lock();
                if let Ok(far) = TcpStream::connect(host.as_str()) {
                    join(&near, &far);
                    open.push(near);
                }
            }
        });
        wire
    }

    /// Cuts every connection, and sends new ones to `gateway`.
    pub fn switch(&self, gateway: &Gateway) {
        let (host, open) = &mut *self.state.lock();
        *host = gateway.host();
        open.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}

/// A gateway with TLS, the URL of its `/mcp`, and the file of the authority that signed for it.
pub fn tls_gateway() -> (Gateway, String, String) {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "a private authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_string()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();

    let sandbox = Sandbox::new();
    let (cert, key) =
        (sandbox.write("cert.pem", leaf.pem()), sandbox.write("key.pem", key.serialize_pem()));
    let gateway =
        sandbox.launch(sandbox.serve_child_command(&["--tls-cert", &cert, "--tls-key", &key], &[]));
    let url = format!("https://{}/mcp", gateway.host());
    (gateway, url, sandbox.write("ca.pem", authority.pem()))
}
