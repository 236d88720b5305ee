//! The merged endpoint in front of servers whose lists, names and handshakes are odd.

mod apps;
mod handshake;
mod items;
mod lists;
mod names;

use crate::support::*;

/// Answers each request from the file `DIR/NAME.METHOD[.CURSOR]`, with `_` for `/`, and `@ID` as the
/// request's id. A file may say `exit` or `hang` instead. A call or read with no file gets the text
/// `NAME:` and the name or URI that it gave.
const CANNED: &str = r#"
member() { rest=${line#*\""$1"\":\"}; printf %s "${rest%%\"*}"; }
while read -r line; do
  case $line in *'"id":'*) ;; *) continue ;; esac
  id=${line#*\"id\":}; id=${id%%,*}
  method=$(member method | tr / _)
  echo "$method" >> "$1/$2.asked"
  file=$1/$2.$method
  case $line in *'"cursor":'*) file=$file.$(member cursor) ;; esac
  if [ -f "$file" ]; then reply=$(sed "s/@ID/$id/g" "$file"); else
    case $method in
      tools_call) reply='"result":{"content":[{"type":"text","text":"'$2:$(member name)'"}]}' ;;
      resources_read) reply='"result":{"contents":[{"text":"'$2:$(member uri)'"}]}' ;;
      *) reply='"error":{"code":-32601,"message":"no such method"}' ;;
    esac
  fi
  case $reply in exit) exit 1 ;; hang) continue ;; esac
  printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$reply"
done
"#;

/// Servers that say only what a test has written down for them.
struct Canned {
    sandbox: Sandbox,
    entries: Value,
}

impl Canned {
    fn new() -> Canned {
        Canned { sandbox: with_tokens(), entries: json!({}) }
    }

    /// Adds a legacy server that declares every list and promises no notification.
    fn server(&mut self, name: &str) -> &mut Value {
        self.declare(name, json!({"tools": {}, "prompts": {}, "resources": {}}));
        let args = [&self.sandbox.write("canned.sh", CANNED), &self.sandbox.path(""), name];
        self.entries[name] = json!({"command": "sh", "args": args, "child-revision": LEGACY});
        &mut self.entries[name]
    }

    /// Adds the scripted child as a server.
    fn scripted(&mut self, name: &str, args: &[&str]) -> &mut Value {
        self.entries[name] = self.sandbox.entry(&[&["--name", name], args].concat());
        &mut self.entries[name]
    }

    fn declare(&self, server: &str, capabilities: Value) {
        let info = json!({"name": server, "version": "1"});
        let hello =
            json!({"protocolVersion": LEGACY, "capabilities": capabilities, "serverInfo": info});
        self.result(server, "initialize", hello);
    }

    fn result(&self, server: &str, request: &str, result: impl std::fmt::Display) {
        self.reply(server, request, &format!(r#""result":{result}"#));
    }

    fn reply(&self, server: &str, request: &str, reply: &str) {
        self.sandbox.write(&format!("{server}.{}", request.replace('/', "_")), reply);
    }

    /// How often the server has been sent this method.
    fn asked(&self, server: &str, method: &str) -> usize {
        let all = std::fs::read_to_string(self.sandbox.path(&format!("{server}.asked")));
        all.unwrap().lines().filter(|line| *line == method.replace('/', "_")).count()
    }

    fn launch(&self, flags: &[&str]) -> Gateway {
        let file = self.sandbox.write("mcp.json", json!({"mcpServers": self.entries}));
        let own = ["--config", &file, "--threads", "1", "--list-wait", "1m"];
        self.sandbox.launch(self.sandbox.serve_command(&[&own, flags].concat()))
    }

    fn serve(&self) -> Gateway {
        self.launch(&[]).ready()
    }
}

fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

fn tools(names: &[&str]) -> Value {
    json!({"tools": names.iter().map(|name| tool(name)).collect::<Value>()})
}

/// The warnings that hold `part`, once the gateway has stopped and so has written them all.
fn warnings(gateway: &Gateway, part: &str) -> Vec<String> {
    if gateway.process.exit_status().is_none() {
        gateway.stop();
    }
    gateway.wait_log(part);
    gateway.process.log_lines(part)
}

/// The text of a resource, or the message of the refusal.
fn read(client: &Client, uri: &str) -> String {
    let reply = client.request("resources/read", json!({"uri": uri}));
    let text = reply["result"]["contents"][0]["text"].as_str();
    text.or(reply["error"]["message"].as_str()).unwrap().to_owned()
}
