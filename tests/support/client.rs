//! One MCP client for every revision and transport. It reads only when asked to, so a test sees
//! each message in the order that it came.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    /// `/mcp`: a session for a legacy revision, stateless for a modern one.
    Http,
    Sse,
    Stdio,
}

pub struct Client {
    pub via: Via,
    pub revision: String,
    pub capabilities: Value,
    /// The result of `initialize`; null for a modern client.
    pub hello: Value,
    /// The `Mcp-Session-Id`.
    pub session: Option<String>,
    /// Where it posts; change it to move a session to another gateway or caller.
    pub endpoint: Option<Endpoint>,
    /// The target that the `endpoint` event gave.
    pub messages: Option<String>,
    /// The SSE stream, or the one that [`Client::listen`] opened.
    pub stream: Mutex<Option<Response>>,
    process: Option<Process>,
    next_id: AtomicU64,
    /// The method of each request sent, by id.
    methods: Mutex<HashMap<String, String>>,
    /// Replies that came on a shared stream while another was awaited.
    pub(super) early: Mutex<Vec<Value>>,
    /// Other messages that came while a reply was awaited.
    pub(super) aside: Mutex<VecDeque<Value>>,
}

impl Client {
    /// A client that has sent nothing yet.
    pub fn new(via: Via, revision: &str, capabilities: Value) -> Client {
        Client {
            via,
            revision: revision.into(),
            capabilities,
            hello: Value::Null,
            session: None,
            endpoint: None,
            messages: None,
            stream: Mutex::default(),
            process: None,
            next_id: AtomicU64::new(1),
            methods: Mutex::default(),
            early: Mutex::default(),
            aside: Mutex::default(),
        }
    }

    #[track_caller]
    pub fn connect(endpoint: &Endpoint, via: Via, revision: &str, capabilities: Value) -> Client {
        Client::open(endpoint, via, revision, capabilities).shake_hands()
    }

    /// A client that has not shaken hands. Over SSE, its stream is open.
    #[track_caller]
    pub fn open(endpoint: &Endpoint, via: Via, revision: &str, capabilities: Value) -> Client {
        let mut client = Client::new(via, revision, capabilities);
        client.endpoint = Some(endpoint.clone());
        if via == Via::Sse {
            let mut stream =
                endpoint.request("GET", "/sse").header("Accept", "text/event-stream").send();
            stream.assert_status(200);
            let first = std::iter::from_fn(|| stream.event()).find(|event| event.name != ":");
            let url = first.filter(|event| event.name == "endpoint").expect("no endpoint").data;
            let path = url.split_once("://").map_or(&*url, |(_, r)| &r[r.find('/').unwrap()..]);
            client.messages = Some(path.into());
            client.stream = Mutex::new(Some(stream));
        }
        client
    }

    /// A client of a process that serves on its stdin and stdout.
    #[track_caller]
    pub fn stdio(process: Process, revision: &str, capabilities: Value) -> Client {
        Client::open_stdio(process, revision, capabilities).shake_hands()
    }

    /// The same, before it has shaken hands.
    pub fn open_stdio(process: Process, revision: &str, capabilities: Value) -> Client {
        Client { process: Some(process), ..Client::new(Via::Stdio, revision, capabilities) }
    }

    #[track_caller]
    pub fn shake_hands(mut self) -> Client {
        if self.is_modern() {
            return self;
        }
        let mut call = self.start("initialize", self.initialize_params());
        let session = (self.via == Via::Http).then(|| call.response().header("mcp-session-id"));
        let session = session.flatten().map(String::from);
        let reply = call.reply();
        assert!(reply["result"].is_object(), "initialize failed: {reply}");
        (self.session, self.hello) = (session, reply["result"].clone());
        self.revision = self.hello["protocolVersion"].as_str().unwrap().into();
        self.notify("notifications/initialized", json!({}));
        self
    }

    pub fn initialize_params(&self) -> Value {
        let (revision, info) = (&self.revision, json!({"name": "tester", "version": "4.5.6"}));
        json!({"protocolVersion": revision, "capabilities": self.capabilities, "clientInfo": info})
    }

    pub fn is_modern(&self) -> bool {
        self.revision.as_str() >= MODERN
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    /// A request with a new id and, for a modern client, the `_meta` that `params` lacks.
    pub fn message(&self, method: &str, mut params: Value) -> Value {
        if self.is_modern() {
            for (name, value) in self.initialize_params().as_object().unwrap() {
                let key =
                    meta_key(if name == "capabilities" { "clientCapabilities" } else { name });
                if params["_meta"].get(&key).is_none() {
                    params["_meta"][key] = value.clone();
                }
            }
        }
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }

    /// The same for `tools/call`.
    pub fn tool_message(&self, tool: &str, arguments: Value) -> Value {
        self.message("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// A request to `/mcp` with this client's session and revision.
    pub fn http(&self, method: &str) -> Request {
        let mut request = self.endpoint.as_ref().unwrap().request(method, "/mcp");
        if let Some(session) = &self.session {
            request = request.header("Mcp-Session-Id", session);
        }
        if self.is_modern() || self.session.is_some() && self.revision.as_str() >= "2025-06-18" {
            request = request.header("MCP-Protocol-Version", &self.revision);
        }
        request.header("Accept", "application/json, text/event-stream")
    }

    /// The POST that would carry `body`, for a test to alter and send.
    pub fn post(&self, body: impl ToString) -> Request {
        let body = body.to_string();
        let mut request = self.http("POST").header("Content-Type", "application/json");
        if let Some(target) = &self.messages {
            request = request.target(target);
        }
        if self.is_modern() {
            let message: Value = serde_json::from_str(&body).unwrap_or_default();
            let name =
                ["name", "uri", "taskId"].iter().find_map(|key| message["params"][key].as_str());
            for (header, value) in [("Mcp-Method", message["method"].as_str()), ("Mcp-Name", name)]
            {
                request.headers.extend(value.map(|value| (header.into(), value.into())));
            }
        }
        request.body(body)
    }

    /// Sends a message that has no reply of its own on the connection.
    #[track_caller]
    pub fn deliver(&self, message: &Value) {
        if let Some(process) = &self.process {
            return process.write(format!("{message}\n"));
        }
        let mut response = self.post(message).send();
        response.assert_status(202);
    }

    #[track_caller]
    pub fn notify(&self, method: &str, params: Value) {
        self.deliver(&json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Answers a question that came as a request.
    #[track_caller]
    pub fn answer(&self, question: &Value, result: Value) {
        self.deliver(&json!({"jsonrpc": "2.0", "id": question["id"], "result": result}));
    }

    /// Sends a request as it is, and waits for nothing.
    #[track_caller]
    pub fn send(&self, request: Value) -> Pending<'_> {
        let method = request["method"].as_str().unwrap_or_default();
        self.methods.lock().insert(request["id"].to_string(), method.into());
        let conn = (self.via == Via::Http).then(|| self.post(&request).start());
        if conn.is_none() {
            self.deliver(&request);
        }
        Pending::new(self, request["id"].clone(), conn)
    }

    #[track_caller]
    pub fn start(&self, method: &str, params: Value) -> Pending<'_> {
        self.send(self.message(method, params))
    }

    #[track_caller]
    pub fn start_tool(&self, tool: &str, arguments: Value) -> Pending<'_> {
        self.send(self.tool_message(tool, arguments))
    }

    /// The next message that is no awaited reply: one set aside, or else one from the stream.
    #[track_caller]
    pub fn notification(&self) -> Value {
        let aside = self.aside.lock().pop_front();
        aside.or_else(|| self.read()).expect("the stream ended")
    }

    /// The messages that came while replies were awaited.
    pub fn take_aside(&self) -> Vec<Value> {
        self.aside.lock().drain(..).collect()
    }

    /// The next message of the stream or of stdout.
    #[track_caller]
    pub fn read(&self) -> Option<Value> {
        let message = match &self.process {
            Some(process) => serde_json::from_str(&process.read_line()?).expect("JSON on stdout"),
            None => self.stream.lock().as_mut().expect("no stream is open").message()?,
        };
        Some(self.note(message))
    }

    pub(super) fn note(&self, message: Value) -> Value {
        for one in message.as_array().map_or(std::slice::from_ref(&message), Vec::as_slice) {
            let method = self.methods.lock().get(&one["id"].to_string()).cloned();
            let revision = one["result"]["protocolVersion"].as_str().unwrap_or(&self.revision);
            traffic::record("client", revision, method.as_deref(), one);
        }
        message
    }

    /// Ends the session with DELETE, and gives the status.
    #[track_caller]
    pub fn delete(&self) -> u16 {
        self.http("DELETE").send().status
    }
}
