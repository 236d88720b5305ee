//! Many servers from one file, on the real binary: their own routes, the merged endpoint, filters,
//! lazy and idle servers, and reloading.

#[path = "../support/mod.rs"]
mod support;

mod faults;
mod filters;
mod lazy;
mod lists;
mod reload;
mod resources;
mod routes;

use support::*;

/// Calls cross between them, and each fetches a list for itself.
const LOOPS: usize = 2;
const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

/// A server's name, its child's arguments, and further keys of its entry.
#[derive(Clone)]
struct Server(&'static str, String, Value);

/// A server whose child lists only what `args` adds. Its usual tools can be called on its own
/// routes all the same.
fn bare(name: &'static str, args: &str) -> Server {
    full(name, &format!("--bare {args}"))
}

fn full(name: &'static str, args: &str) -> Server {
    Server(name, args.to_string(), json!({}))
}

impl Server {
    fn with(mut self, key: &str, value: impl Into<Value>) -> Server {
        self.2[key] = value.into();
        self
    }

    fn modern(self) -> Server {
        Server(self.0, format!("{} --revision {MODERN}", self.1), self.2)
    }
}

/// Writes `mcp.json`, and gives its path. In a child's arguments, `+` stands for a space.
fn write(sandbox: &Sandbox, servers: &[Server]) -> String {
    let entry = |Server(name, args, keys): &Server| {
        let args: Vec<_> = args.split_whitespace().map(|arg| arg.replace('+', " ")).collect();
        let args: Vec<_> = ["--name", name].into_iter().chain(args.iter().map(|a| &**a)).collect();
        let mut entry = sandbox.entry(&args);
        entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        (*name, entry)
    };
    sandbox.write("mcp.json", json!({"mcpServers": servers.iter().map(entry).collect::<Value>()}))
}

/// A gateway that listens, and whose servers may still be starting.
fn launch(flags: &[&str], servers: &[Server]) -> Gateway {
    let sandbox = Sandbox::new();
    let file = write(&sandbox, servers);
    let own = ["--config", &file, "--threads", &LOOPS.to_string()];
    // Unless a test sets it, a list waits for a server longer than the test waits for the list.
    let wait = if flags.contains(&"--list-wait") { &[][..] } else { &["--list-wait", "1m"] };
    sandbox.launch(sandbox.serve_command(&[&own, wait, flags].concat()))
}

fn serve(servers: &[Server]) -> Gateway {
    launch(&[], servers).ready()
}

/// A client of each era and HTTP transport.
fn clients(endpoint: &Endpoint) -> [Client; 3] {
    [endpoint.legacy(), endpoint.modern(), endpoint.sse()]
}

/// One member of each item of a list.
#[track_caller]
fn listed(client: &Client, method: &str, list: &str, member: &str) -> Vec<String> {
    let result = client.result(method, json!({}));
    assert!(result.get("nextCursor").is_none(), "{result}");
    let items = result[list].as_array().unwrap().iter();
    items.map(|item| item[member].as_str().unwrap().to_string()).collect()
}

#[track_caller]
fn pid(client: &Client, server: &str) -> u32 {
    parsed(&client.call(&format!("{server}__about"), json!({})))["pid"].as_u64().unwrap() as u32
}

/// The children of one server so far.
fn started(gateway: &Gateway, server: &str) -> Vec<u32> {
    let starts = gateway.sandbox.events("start").into_iter();
    starts.filter(|entry| entry.name == server).map(|entry| entry.pid).collect()
}

/// Reads a client's stream up to the next notification with this method.
#[track_caller]
fn hear(client: &Client, method: &str) -> Value {
    std::iter::repeat_with(|| client.notification()).find(|note| note["method"] == method).unwrap()
}
