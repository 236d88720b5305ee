use super::*;

/// A server whose source is `src/tool`: it lists the tool that the file names, and fails on `broken`.
pub fn from_source(sandbox: &Sandbox) -> Vec<String> {
    let script = r#"t=$(cat src/tool); [ "$t" != broken ] && exec "$@" --bare --tool "$t""#;
    ["sh", "-c", script, "sh"].map(String::from).into_iter().chain(sandbox.child(&[])).collect()
}

/// As an editor does it.
pub fn save(sandbox: &Sandbox, tool: &str) {
    std::fs::rename(sandbox.write("src/.tool.new", tool), sandbox.path("src/tool")).unwrap();
}

fn serve(flags: &[&str]) -> Gateway {
    let sandbox = Sandbox::new();
    save(&sandbox, "one");
    let mut command = sandbox.serve_command(&[&["--watch", "src/**"], flags].concat());
    command.arg("--").args(from_source(&sandbox));
    sandbox.launch(command).ready()
}

#[test]
fn a_save_restarts_the_server_and_clients_of_both_eras_hear_of_its_tools() {
    let gateway = serve(&[]);
    let clients = [gateway.sse(), gateway.modern()];
    clients[1].listen(&[]);
    let call = clients[0].hold("x");
    let old = gateway.sandbox.wait_held("x").pid;
    save(&gateway.sandbox, "two");
    assert_contains(gateway.wait_log("has changed (watch)"), "src/tool");
    wait_tools_changed(&clients[1]);
    assert_eq!(clients[1].tool_names(), ["two"]);
    gateway.sandbox.open("x");
    assert_eq!(text(&call.reply()), "x");
    wait_gone(old);
    wait_tools_changed(&clients[0]);
    assert_eq!(clients[0].tool_names(), ["two"]);
}

#[test]
fn an_edit_that_breaks_a_lazy_server_shows_at_once_and_a_later_one_mends_it() {
    let gateway = serve(&["--lazy"]);
    let client = gateway.sse();
    assert_eq!(client.tool_names(), ["one"]);
    save(&gateway.sandbox, "broken");
    gateway.wait_log("parked");
    save(&gateway.sandbox, "mended");
    wait_until("a child", || gateway.status()["servers"][0]["state"] == "ready");
    assert_eq!(client.tool_names(), ["mended"]);
}

#[test]
fn a_files_key_watches_for_one_server_and_follows_a_reload() {
    let sandbox = Sandbox::new();
    let write = |watcher: &str| {
        let mut servers = json!({"a": sandbox.entry(&[]), "b": sandbox.entry(&[])});
        servers[watcher]["watch"] = json!([format!("{watcher}/**/*.{{py,js}}")]);
        sandbox.write("config.json", json!({"mcpServers": servers}))
    };
    let gateway = sandbox.serve(&["--config", &write("a")]);
    let pid = |name| gateway.at(&format!("/servers/{name}")).legacy().child_pid();
    for (round, (watcher, other)) in [("a", "b"), ("b", "a")].into_iter().enumerate() {
        gateway.process.wait_log_count("matches no file yet", round + 1);
        let before = [watcher, other].map(pid);
        sandbox.write(&format!("{watcher}/new/x.py"), "");
        wait_until("a new child", || pid(watcher) != before[0]);
        assert_eq!(pid(other), before[1]);
        write("b");
        assert_contains(gateway.reload(), "0 restarted");
    }
    assert_eq!(gateway.process.log_lines("restarting").len(), 2);
}

#[test]
fn a_bad_glob_is_refused_at_start() {
    let ran = Sandbox::new().run(&["serve", "--watch", "src/*.{ts", "--", "true"]);
    assert_eq!(ran.code, Some(64));
    assert_contains(ran.stderr, r#"--watch: "src/*.{ts": unclosed brace"#);
}
