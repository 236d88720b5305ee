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
    // A subshell holds 32 MB, which is far more than the child has.
    let script = r#"(x=$(awk 'BEGIN { while (n++ < 32000) printf "%1000s", "x" }')
        sleep 600; :) >/dev/null & exec "$@""#;
    command.args(["--", "sh", "-c", script, "sh"]).args(sandbox.child(&[]));
    let gateway = sandbox.launch(command).ready();
    let is_counted = |status: Value| {
        let bytes = |of: &Value| of["memory_bytes"].as_u64().unwrap_or(0);
        let server = &status["servers"][0];
        bytes(server) > 30_000_000 && bytes(server) == bytes(&server["children"][0])
    };
    wait_until("the socket", || is_counted(json_of(&run(&gateway, &["status", "--json"]))));
    wait_until("/status", || is_counted(gateway.status()));

    let table = run(&gateway, &["status"]);
    let lines: Vec<_> = table.lines().collect();
    assert_contains(lines[0], "own memory: ");
    assert_contains(&lines[3][lines[2].find("MEMORY").unwrap()..], "MiB");
}
