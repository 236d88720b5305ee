use super::*;

#[test]
fn the_control_socket_counts_each_servers_clients_and_http_does_not() {
    let gateway = start_two();
    let own = gateway.at("/servers/a");
    let (_clients, listener) = ([own.legacy(), own.sse(), gateway.legacy()], own.modern());
    listener.listen(&[]);
    let status = json_of(&run(&gateway, &["status", "--json"]));
    assert_eq!([0, 1].map(|at| &status["servers"][at]["clients"]), [2, 0]);
    assert_eq!(status["pid"], gateway.process.pid());
    let public = gateway.status();
    assert!(public.get("pid").is_none() && public["servers"][0].get("project").is_none());
}

#[test]
fn a_childs_memory_counts_its_descendants_on_both_routes() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.serve_command(&CONTROL);
    // The shell stays, as the parent of the process that has the memory.
    command.args(["--", "sh", "-c", r#""$@"; exit"#, "sh"]).args(sandbox.child(&[]));
    let gateway = sandbox.launch(command).ready();
    let bytes = |status: Value| status["servers"][0]["children"][0]["memory_bytes"].as_u64();
    let before = bytes(json_of(&run(&gateway, &["status", "--json"]))).unwrap();
    // It keeps all that it has received.
    let client = gateway.legacy();
    client.call("echo", json!({"text": "", "ballast": "x".repeat(8 << 20)}));
    let grown = |status| bytes(status).is_some_and(|after| after > before + (6 << 20));
    assert!(grown(json_of(&run(&gateway, &["status", "--json"]))));
    wait_until("/status to show it", || grown(gateway.status()));

    let table = run(&gateway, &["status"]);
    let lines: Vec<_> = table.lines().collect();
    assert_contains(lines[0], "own memory: ");
    assert_contains(&lines[3][lines[2].find("MEMORY").unwrap()..], "MiB");
}
