//! The official Rust client, through the standpipe in `$STANDPIPE` to the scripted child that is
//! built beside it, and to this crate's server.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction,
    ErrorCode, ProtocolVersion,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RequestContext, RunningService};
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{ClientHandler, ErrorData, RoleClient, ServiceError};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const LEGACY: &str = "2025-11-25";
const MODERN: &str = "2026-07-28";
const ANY_PORT: &str = "127.0.0.1:0";
const DEADLINE: Duration = Duration::from_secs(30);

type Client = RunningService<RoleClient, FormFiller>;

struct FormFiller;

impl ClientHandler for FormFiller {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.capabilities.elicitation = Some(Default::default());
        config
    }

    async fn create_elicitation(
        &self,
        _: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(ElicitResult::new(ElicitationAction::Accept).with_content(json!({"name": "Ann"})))
    }
}

/// Tries the modern era, and falls back to `initialize`.
fn probing() -> ClientLifecycleMode {
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    ClientLifecycleMode::Auto { preferred_versions, legacy_version: None }
}

fn standpipe() -> PathBuf {
    std::env::var_os("STANDPIPE").expect("STANDPIPE names the binary; use .ci/run sdk-rust").into()
}

fn scripted_child() -> String {
    standpipe().with_file_name("examples/scripted-child").display().to_string()
}

/// A scratch home, and the arguments that say which servers to serve from it.
struct Home(TempDir, Vec<String>);

impl Home {
    fn lone(revision: &str, mode: &str) -> Home {
        let args = ["--mode", mode, "--", &scripted_child(), "--revision", revision];
        Home(TempDir::new().unwrap(), args.map(String::from).into())
    }

    fn with(servers: Value) -> Home {
        let dir = TempDir::new().unwrap();
        let config = json!({"mcpServers": servers}).to_string();
        std::fs::write(dir.path().join("config.json"), config).unwrap();
        Home(dir, vec!["--config=config.json".into()])
    }

    fn serve(&self, flags: &[&str]) -> Command {
        let mut command = Command::new(standpipe());
        command.arg("serve").args(flags).args(&self.1).kill_on_drop(true);
        command.current_dir(&self.0).env_clear().env("HOME", self.0.path());
        command
    }

    /// The running gateway, and the address that it took.
    async fn listen(&self, address: &str) -> (Child, String) {
        let mut gateway =
            self.serve(&["--listen", address]).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(gateway.stderr.take().unwrap()).lines();
        let address = loop {
            let line = soon(log.next_line()).await.unwrap().expect("standpipe did not start");
            if let Some((_, url)) = line.split_once("listening on http://") {
                break url.split('/').next().unwrap().to_owned();
            }
        };
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                eprintln!("{line}");
            }
        });
        (gateway, address)
    }

    async fn over_stdio(&self, lifecycle: ClientLifecycleMode) -> Client {
        let transport = TokioChildProcess::builder(self.serve(&["--stdio"])).stderr(Stdio::null());
        soon(FormFiller.serve_with_lifecycle(transport.spawn().unwrap().0, lifecycle))
            .await
            .unwrap()
    }
}

async fn over_http(address: &str, path: &str, lifecycle: ClientLifecycleMode) -> Client {
    let transport = StreamableHttpClientTransport::from_uri(format!("http://{address}{path}"));
    soon(FormFiller.serve_with_lifecycle(transport, lifecycle)).await.unwrap()
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.expect("gave up waiting")
}

/// The first text of a tool's result, read as JSON.
async fn call(client: &Client, tool: &str, arguments: Value) -> Result<Value, ServiceError> {
    let arguments = arguments.as_object().unwrap().clone();
    let params = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
    let result = soon(client.call_tool(params)).await?;
    Ok(serde_json::from_str(&result.content[0].as_text().unwrap().text).unwrap())
}

async fn child_pid(client: &Client) -> u64 {
    call(client, "about", json!({})).await.unwrap()["pid"].as_u64().unwrap()
}

/// Lists, calls, answers a question and gets an error, from the scripted child.
async fn tour(client: Client, revision: &str, prefix: &str) {
    assert_eq!(client.peer_info().unwrap().protocol_version.as_str(), revision);
    let name = |tool| format!("{prefix}{tool}");
    let tools = soon(client.list_all_tools()).await.unwrap();
    assert!(tools.iter().any(|tool| tool.name == name("echo")));
    assert_eq!(soon(client.list_all_prompts()).await.unwrap()[0].name, name("greet"));
    // A modern client repeats this argument in a header.
    assert_eq!(call(&client, &name("region"), json!({"region": "7"})).await.unwrap(), 7);
    let answers = call(&client, &name("ask"), json!({"kind": "elicitation"})).await.unwrap();
    assert_eq!(answers[0]["content"]["name"], "Ann");
    match call(&client, &name("fail"), json!({"code": -32601})).await {
        Err(ServiceError::McpError(error)) => assert_eq!(error.code, ErrorCode::METHOD_NOT_FOUND),
        other => panic!("{other:?}"),
    }
    soon(client.cancel()).await.unwrap();
}

/// Every way to a child in this mode. A client that probes must end up in `settled`.
async fn tour_every_route(mode: &str, settled: &str) {
    for child in [LEGACY, MODERN] {
        let entry = |mode| json!({"command": scripted_child(), "args": ["--revision", child], "mode": mode});
        let pair = Home::with(json!({"a": entry(mode), "b": entry("shared")}));
        let lone = Home::lone(child, mode);
        let (_gateway, address) = pair.listen(ANY_PORT).await;
        for (start, revision) in [(ClientLifecycleMode::Initialize, LEGACY), (probing(), settled)] {
            eprintln!("a child of {child}, and a client that starts with {start:?}");
            let own = over_http(&address, "/servers/a/mcp", start.clone()).await;
            tour(own, revision, "").await;
            tour(over_http(&address, "/mcp", start.clone()).await, revision, "a__").await;
            tour(lone.over_stdio(start.clone()).await, revision, "").await;
            tour(pair.over_stdio(start).await, revision, "a__").await;
        }
    }
}

#[tokio::test]
async fn a_shared_child_is_reached_in_either_era() {
    tour_every_route("shared", MODERN).await;
}

#[tokio::test]
async fn in_session_mode_a_probe_falls_back_to_initialize() {
    tour_every_route("session", LEGACY).await;
}

#[tokio::test]
async fn a_lost_session_is_replaced() {
    let home = Home::lone(LEGACY, "session");
    let (mut gateway, address) = home.listen(ANY_PORT).await;
    let client = over_http(&address, "/mcp", probing()).await;
    let first = child_pid(&client).await;
    gateway.kill().await.unwrap();
    let _restarted = home.listen(&address).await;
    assert_ne!(child_pid(&client).await, first);
}

#[tokio::test]
async fn a_server_on_the_sdk_is_reached_in_either_era() {
    let command = env!("CARGO_BIN_EXE_standpipe-rmcp");
    let home = Home::with(json!({
        "probed": {"command": command},
        "legacy": {"command": command, "child-revision": LEGACY},
        "own": {"command": command, "mode": "session"},
    }));
    let (_gateway, address) = home.listen(ANY_PORT).await;
    for server in ["probed", "legacy", "own"] {
        for start in [ClientLifecycleMode::Initialize, probing()] {
            let client = over_http(&address, &format!("/servers/{server}/mcp"), start).await;
            assert_eq!(soon(client.list_all_tools()).await.unwrap()[0].name, "echo");
            let arguments = json!({"é": [1, null]});
            assert_eq!(call(&client, "echo", arguments.clone()).await.unwrap(), arguments);
        }
    }
}
