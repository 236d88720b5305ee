//! Stopping: calls finish, and no process is left behind.

use crate::*;

fn wait_draining(gateway: &Gateway) {
    wait_until("new work to be refused", || {
        let Ok(mut conn) = gateway.try_connect() else { return true };
        let _ = conn.try_write(gateway.request("GET", "/readyz").bytes());
        conn.try_response().is_none_or(|response| response.status == 503)
    });
}

#[test]
fn a_signal_finishes_calls_in_flight_then_ends_every_child_and_exits_0() {
    retry_if_slower_than(STOP_GRACE, || {
        for signal in [Signal::TERM, Signal::INT] {
            each(&["--pool", "2"], &[], |gateway| {
                gateway.process.wait_log_count(" ready (", 2);
                let clients = [gateway.legacy(), gateway.modern(), gateway.sse()];
                let calls: Vec<_> = clients.iter().map(|client| client.hold("a")).collect();
                gateway.wait_status("in_flight", 3);
                gateway.process.signal(signal);
                wait_draining(gateway);
                gateway.sandbox.open("a");
                calls.into_iter().for_each(|call| assert_eq!(text(&call.reply()), "a"));
                assert_eq!(gateway.process.wait().code(), Some(0));
                assert_eq!(gateway.sandbox.events("eof").len(), 2, "stdin is closed first");
                assert!(!gateway.sandbox.started().into_iter().any(is_alive));
            });
        }
    });
}

#[test]
fn while_draining_a_new_call_is_refused_but_queued_calls_and_answers_go_through() {
    each(&["--max-in-flight", "1", "--max-queue", "1"], &[], |gateway| {
        let client = gateway.legacy();
        let mut call = client.start_tool("ask", json!({"kind": "sampling"}));
        let question = call.next().unwrap();
        let queued = client.start_tool("echo", json!({"text": "queued"}));
        gateway.wait_status("queued", 1);
        let mut kept: Vec<_> = (0..80).map(|_| gateway.get("/healthz").into_conn()).collect();
        gateway.process.signal(Signal::TERM);
        wait_draining(gateway);
        // For a moment an open connection may still bring a call, which here finds the queue full.
        wait_until("calls to be refused", || {
            let mut response = kept.pop().unwrap().send(&echo(&client, "too late"));
            response.assert_status(503);
            assert_eq!(response.header("connection"), Some("close"));
            reason(&response.json()) == "draining"
        });
        let answer =
            json!({"jsonrpc": "2.0", "id": question["id"], "result": answer_to(&question)});
        assert_eq!(kept.pop().unwrap().send(&client.post(answer)).status, 202);
        assert_eq!(parsed(&call.reply())[0]["model"], "m");
        assert_eq!(text(&queued.reply()), "queued");
        assert!(gateway.process.wait().success());
        assert!(gateway.sandbox.frames("too late").is_empty());
    });
}

#[test]
fn streams_and_idle_connections_do_not_delay_the_exit() {
    each(&["--drain-timeout", "10m"], &[], |gateway| {
        let (legacy, modern) = (gateway.legacy(), gateway.modern());
        legacy.listen(&[]);
        modern.listen(&[]);
        let _idle = (gateway.connect(), gateway.get("/healthz").into_conn());
        assert!(gateway.stop().success());
        assert!(legacy.stream.lock().as_mut().unwrap().is_complete());
        let last = modern.read().expect("a listen ends with its result");
        assert_eq!(last["result"]["_meta"][meta_key("subscriptionId")], last["id"]);
    });
}

#[test]
fn the_connection_of_a_stream_that_the_stop_ends_takes_one_more_call() {
    retry_if_slower_than(STOP_GRACE, || {
        each(&[], &[], |gateway| {
            let client = gateway.legacy();
            client.listen(&[]);
            gateway.process.signal(Signal::TERM);
            let mut stream = client.stream.lock().take().unwrap();
            assert!(stream.header("connection").is_none() && stream.is_complete());
            let mut response = stream.into_conn().send(&echo(&client, "one more"));
            assert_eq!(response.header("connection"), Some("close"));
            assert_eq!(text(&response.json()), "one more");
        });
    });
}

#[test]
fn a_stream_that_ends_once_calls_are_refused_closes_its_connection() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let steps = json!([["progress", {}], ["hold", {"gate": "a"}]]);
        let mut request = client.tool_message("script", json!({"steps": steps}));
        request["params"]["_meta"] = json!({"progressToken": 1});
        let (mut stream, last) = (client.post(request).send(), client.hold("last"));
        assert!(stream.is_stream());
        gateway.wait_status("in_flight", 2);
        let mut kept: Vec<_> = (0..80).map(|_| gateway.get("/healthz").into_conn()).collect();
        gateway.process.signal(Signal::TERM);
        wait_until("calls to be refused", || {
            kept.pop().unwrap().send(&echo(&client, "late")).status == 503
        });
        gateway.sandbox.open("a");
        assert!(stream.is_complete());
        let mut conn = stream.into_conn();
        let _ = conn.try_write(echo(&client, "too late").bytes());
        assert!(conn.try_response().is_none());
        gateway.sandbox.open("last");
        assert_eq!(text(&last.reply()), "last");
    });
}

#[test]
fn a_large_reply_is_written_whole_before_the_exit() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let mut call = client.start_tool("big", json!({"bytes": 6 << 20}));
        call.response();
        gateway.process.signal(Signal::TERM);
        wait_draining(gateway);
        assert!(call.response().bytes().len() > 6 << 20);
        assert!(gateway.process.wait().success());
    });
}

#[test]
fn a_call_that_outlasts_drain_timeout_gets_an_error() {
    each(&["--drain-timeout", "200ms"], &[], |gateway| {
        let client = gateway.legacy();
        let call = client.hold("never");
        gateway.sandbox.wait_held("never");
        assert!(gateway.stop().success());
        assert_eq!(reason(&call.reply()), "draining");
    });
}

#[test]
fn a_second_signal_hurries_it() {
    each(&["--drain-timeout", "10m"], &["--stubborn"], |gateway| {
        let client = gateway.legacy();
        let _call = client.hold("never");
        let pid = gateway.sandbox.wait_held("never").pid;
        gateway.process.signal(Signal::TERM);
        wait_draining(gateway);
        assert!(gateway.stop().success());
        wait_gone(pid);
    });
}

#[test]
fn a_child_that_ignores_eof_and_sigterm_is_killed_with_its_grandchild() {
    in_parallel(["--linger", "--stubborn"], |habit| {
        let gateway = Gateway::start(&[], &[habit]);
        let client = gateway.legacy();
        let pids = [client.child_pid(), client.text("fork", json!({})).parse().unwrap()];
        assert!(gateway.stop().success());
        pids.into_iter().for_each(wait_gone);
    });
}

#[test]
fn a_signal_during_start_up_ends_the_starting_child() {
    let sandbox = Sandbox::new();
    let gateway = sandbox.launch(sandbox.serve_child_command(&[], &["--start-gate", "never"]));
    let pid = wait_for("the child", || sandbox.started().pop());
    assert!(gateway.stop().success());
    wait_gone(pid);
}

#[test]
fn sigkill_leaves_no_process_behind() {
    each(&[], &["--stubborn"], |gateway| {
        let client = gateway.legacy();
        let pids = [client.child_pid(), client.text("fork", json!({})).parse().unwrap()];
        gateway.process.signal(Signal::KILL);
        pids.into_iter().for_each(wait_gone);
    });
}

#[test]
fn sighup_with_no_config_file_changes_nothing() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let pid = client.child_pid();
        assert_contains(gateway.reload(), "reloaded:");
        assert_eq!(client.child_pid(), pid);
    });
}
