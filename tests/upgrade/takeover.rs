//! What passes from the old process to the new one.

use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::*;

#[test]
fn the_program_behind_the_link_takes_over_the_listeners_and_the_control_socket() {
    let service = Service::start(&["--listen", "127.0.0.1:0", "--listen", "unix:http.sock"], &[]);
    let (sandbox, client) = (&service.sandbox, service.legacy());
    let old_child = client.child_pid();
    install(sandbox, &script(sandbox, ""));
    let new = service.upgrade();
    assert!(has(sandbox, "ran"));
    service.wait_first_gone();
    wait_gone(old_child);

    assert_eq!(service.pid(), new);
    let about = client.about();
    assert_ne!(about["pid"], old_child);
    assert!(about["env"].get("STANDPIPE_UPGRADE").is_none());
    Endpoint::unix(sandbox.path("http.sock")).modern().assert_served();
    assert_eq!(service.verb(&["stop"]).finish().code, Some(0));
    assert!(!has(sandbox, "http.sock") && !has(sandbox, "control.sock"));
}

#[test]
fn sigusr2_runs_the_file_that_was_renamed_into_place_and_systemd_hears_of_it() {
    let (sandbox, directory) =
        (Sandbox::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let [installed, next] = ["standpipe", "next"].map(|name| directory.path().join(name));
    std::fs::hard_link(STANDPIPE, &installed).unwrap();
    let manager = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    manager.set_read_timeout(Some(DEADLINE)).unwrap();
    let hear = || {
        let mut bytes = [0; 100];
        let len = manager.recv(&mut bytes).unwrap();
        String::from_utf8(bytes[..len].to_vec()).unwrap()
    };
    let mut command = run_as("standpipe", &sandbox.serve_child_command(&CONTROL, &[]));
    command.env("PATH", directory.path()).env("NOTIFY_SOCKET", sandbox.path("notify"));
    let service = Service(sandbox.launch(command).ready());
    assert_eq!(hear(), "READY=1");

    assert!(Command::new("cp").arg(script(&sandbox, "")).arg(&next).status().unwrap().success());
    std::fs::rename(next, installed).unwrap();
    service.process.signal(Signal::USR2);
    let new = service.successor(1);
    assert_eq!(hear(), format!("MAINPID={new}\nREADY=1"));
    service.wait_first_gone();
    assert!(has(&sandbox, "ran"));
    assert_eq!(service.pid(), new);
    // The old process did not say that the service was stopping.
    signal(new, Signal::HUP);
    assert!(hear().starts_with("RELOADING=1"));
}

#[test]
fn sessions_outlive_it_with_a_secret_in_memory_and_deleted_ones_stay_deleted() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.serve_child_command(&CONTROL, &[]);
    command.env("HOME", sandbox.write("not-a-directory", ""));
    let service = Service::launch(&sandbox, &command);
    service.wait_log("cannot keep the session secret");
    let (kept, deleted) = (service.legacy(), service.legacy());
    assert_eq!(deleted.delete(), 200);
    for _ in 0..2 {
        service.upgrade();
        kept.assert_served();
        assert_eq!(deleted.start("ping", json!({})).outcome().0, 404);
    }
}

#[test]
fn the_old_process_serves_until_the_new_children_are_ready_and_a_reload_meanwhile_counts() {
    let sandbox = Sandbox::new();
    sandbox.open("start");
    let tokens = sandbox.write("tokens", format!("ann {ANN}\nbob {BOB}\n"));
    let flags = [&CONTROL[..], &["--token-file", &tokens]].concat();
    let service =
        Service::launch(&sandbox, &sandbox.serve_child_command(&flags, &["--start-gate", "start"]));
    let ann = service.bearer(ANN).modern();
    let old_child = ann.child_pid();
    sandbox.close("start");
    let first = service.verb(&["upgrade"]);
    wait_until("the new child", || sandbox.started().len() == 2);

    assert!((0..20).all(|_| ann.child_pid() == old_child));
    let second = service.verb(&["upgrade"]).finish();
    assert_eq!(second.code, Some(69));
    assert_contains(second.stderr, "another is under way");
    sandbox.write("tokens", format!("ann {ANN}\n"));
    assert_eq!(service.verb(&["reload"]).finish().code, Some(0));

    sandbox.open("start");
    assert_eq!(first.finish().code, Some(0));
    service.wait_first_gone();
    service.process.wait_log_count("reloaded:", 2);
    assert_eq!(service.bearer(BOB).get("/status").status, 401);
    assert_ne!(ann.child_pid(), old_child);
}

#[test]
fn a_changed_address_is_bound_and_one_that_is_gone_is_closed() {
    let sandbox = Sandbox::new();
    let write = |second: &str| {
        let own = json!({"listen": ["127.0.0.1:0", format!("unix:{}", sandbox.path(second))]});
        sandbox.write("c.json", json!({"standpipe": own, "mcpServers": {"a": sandbox.entry(&[])}}))
    };
    let command =
        sandbox.command(&[&["serve", "--config", &write("a.sock")][..], &CONTROL].concat());
    let service = Service::launch(&sandbox, &command);
    write("b.sock");
    service.upgrade();
    service.wait_first_gone();
    service.at("/servers/a").modern().assert_served();
    Endpoint::unix(sandbox.path("b.sock")).at("/servers/a").modern().assert_served();
    assert!(Endpoint::unix(sandbox.path("a.sock")).try_connect().is_err());
}

#[test]
fn no_call_fails_under_load_on_kept_connections_or_new_ones() {
    let service = Service::start(&["--threads", "2", "--pool", "2"], &[]);
    let (is_over, counts) = (AtomicBool::new(false), [0; 4].map(AtomicUsize::new));
    let work = |number: usize| {
        let client = if number < 2 { service.legacy() } else { service.modern() };
        let mut kept = None;
        while !is_over.load(SeqCst) {
            let nonce = format!("{number}-{}", counts[number].fetch_add(1, SeqCst));
            let request = client.post(client.tool_message("echo", json!({"text": nonce})));
            let mut response = kept.take().unwrap_or_else(|| service.connect()).send(&request);
            assert_eq!(text(&response.json()), nonce);
            let is_kept =
                number.is_multiple_of(2) && response.header("connection") != Some("close");
            kept = is_kept.then(|| response.into_conn());
        }
    };
    std::thread::scope(|scope| {
        let workers = [0, 1, 2, 3].map(|number| scope.spawn(move || work(number)));
        let upgrades = scope.spawn(|| {
            for _ in 0..3 {
                let old = service.pid();
                service.upgrade();
                wait_gone(old);
                let before = counts.each_ref().map(|it| it.load(SeqCst));
                let has_gone_on =
                    |n: usize| counts[n].load(SeqCst) > before[n] + 2 || is_over.load(SeqCst);
                wait_until("more calls", || (0..4).all(has_gone_on));
            }
        });
        wait_until("the upgrades", || {
            upgrades.is_finished() || workers.iter().any(|it| it.is_finished())
        });
        is_over.store(true, SeqCst);
    });
}

#[test]
fn an_idle_connection_is_served_once_more_or_closed_after_a_grace() {
    // Only the first loop is sure to have heard of the upgrade when the verb returns.
    let service = Service::start(&["--threads", "1"], &[]);
    let readyz = service.request("GET", "/readyz");
    let open = |_| {
        let mut response = service.connect().send(&readyz);
        assert_eq!(response.text(), "ok\n");
        response.into_conn()
    };
    let [used, mut unused] = [(); 2].map(open);
    let (old_child, client) = (service.modern().child_pid(), service.modern());
    service.upgrade();
    let mut response = used.send(&client.post(client.tool_message("about", json!({}))));
    assert_eq!(response.header("connection"), Some("close"));
    assert_eq!(parsed(&response.json())["pid"], old_child);
    drop(response);
    assert_eq!(unused.rest(), b"");
    service.wait_first_gone();
}

#[test]
fn streams_end_so_that_their_clients_come_over_and_own_children_are_lost() {
    let sandbox = Sandbox::new();
    let mut own = sandbox.entry(&[]);
    own["mode"] = json!("session");
    let config =
        sandbox.write("c.json", json!({"mcpServers": {"a": sandbox.entry(&[]), "own": own}}));
    let service = Service::launch(
        &sandbox,
        &sandbox.serve_command(&[&CONTROL[..], &["--config", &config]].concat()),
    );
    let at = service.at("/servers/a");
    let (legacy, modern, sse, alone) =
        (at.legacy(), at.modern(), at.sse(), service.at("/servers/own").legacy());
    [&legacy, &modern].into_iter().for_each(|client| client.listen(&[]));
    let call = sse.hold("a");
    sandbox.wait_held("a");
    service.upgrade();

    for client in [&legacy, &modern] {
        while client.read().is_some() {}
        client.listen(&[]);
        client.assert_served();
    }
    assert_eq!(alone.start("ping", json!({})).outcome().0, 404);
    sandbox.open("a");
    assert_eq!(text(&call.reply()), "a");
    while sse.read().is_some() {}
    drop(sse);
    service.wait_first_gone();
}
