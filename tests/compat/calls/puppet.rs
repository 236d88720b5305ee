//! A legacy child that the test plays itself, line by line.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::process::Command;

use crate::support::*;

pub struct Puppet {
    pub gateway: Gateway,
    stdout: File,
    /// Which lines of its input [`Puppet::expect`] has given.
    taken: RefCell<Vec<usize>>,
}

impl Puppet {
    /// A gateway whose one server, `p`, has these further keys and has yet to shake hands.
    pub fn launch(flags: &[&str], mut keys: Value) -> Puppet {
        let sandbox = Sandbox::new();
        let (input, output) = (sandbox.write("in", ""), sandbox.path("out"));
        assert!(Command::new("mkfifo").arg(&output).status().unwrap().success());
        let stdout = File::options().read(true).write(true).open(&output).unwrap();
        keys["command"] = json!("sh");
        keys["args"] = json!(["-c", format!("cat {output} & cat >> {input}")]);
        keys["child-revision"] = json!(LEGACY);
        let config = sandbox.write("mcp.json", json!({"mcpServers": {"p": keys}}));
        sandbox.write("tokens", format!("ann {ANN}\nbob {BOB}\n"));
        let flags = [&["--config", &config, "--threads", "1"], flags].concat();
        let gateway = sandbox.launch(sandbox.serve_command(&flags));
        Puppet { gateway, stdout, taken: RefCell::default() }
    }

    /// The same, with a shared child that has declared these capabilities.
    pub fn ready(flags: &[&str], capabilities: Value) -> Puppet {
        let puppet = Puppet::launch(flags, json!({}));
        puppet.shake_hands(capabilities);
        puppet
    }

    pub fn shake_hands(&self, capabilities: Value) {
        self.reply(&self.expect("initialize"), hello(capabilities));
        self.expect("notifications/initialized");
    }

    /// The server's own routes.
    pub fn route(&self) -> Endpoint {
        self.gateway.at("/servers/p")
    }

    /// Every message that it has read.
    pub fn input(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(self.gateway.sandbox.path("in")).unwrap();
        text.lines().map_while(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The next message of this method that it reads, or with `""` the next answer.
    #[track_caller]
    pub fn expect(&self, method: &str) -> Value {
        let mut taken = self.taken.borrow_mut();
        let (line, message) = wait_for(method, || {
            self.input().into_iter().enumerate().find(|(line, message)| {
                !taken.contains(line) && message["method"].as_str().unwrap_or_default() == method
            })
        });
        taken.push(line);
        message
    }

    pub fn write(&self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        (&self.stdout).write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn reply(&self, request: &Value, result: Value) {
        self.write(json!({"id": request["id"], "result": result}));
    }

    /// Waits until standpipe has handled all that it wrote.
    pub fn sync(&self) {
        self.write(json!({"id": "sync", "method": "ping"}));
        assert_eq!(self.expect("")["id"], "sync");
    }
}

pub fn hello(capabilities: Value) -> Value {
    let info = json!({"name": "puppet", "version": "1"});
    json!({"protocolVersion": LEGACY, "capabilities": capabilities, "serverInfo": info})
}

pub fn said(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}
