//! Large messages in both directions, and `--max-message`.

use crate::*;

#[test]
fn large_messages_cross_in_both_directions_at_once() {
    each(&[], &[], |gateway| {
        // Each is larger than a pipe, so writing without reading would deadlock.
        in_parallel(0..2, |n| {
            let client = if n == 0 { gateway.modern() } else { gateway.legacy() };
            let sent = format!("{n} é\"\\{:500}", "and plain text").repeat(2200);
            assert!(client.text("echo", json!({"text": sent})) == sent);
        });
    });
}

#[test]
fn a_large_reply_is_json_so_that_no_event_limit_applies() {
    each(&[], &[], |gateway| {
        let client = gateway.legacy();
        let mut call = client.start_tool("big", json!({"bytes": 2 << 20}));
        assert_eq!(call.response().header("content-type"), Some("application/json"));
        assert_eq!(text(&call.reply()).len(), 2 << 20);
    });
}

#[test]
fn a_body_at_the_limit_is_served_and_one_byte_more_is_413() {
    each(&["--max-message", "8KiB"], &[], |gateway| {
        let client = gateway.legacy();
        let sized = |size: usize| {
            let body = client.tool_message("echo", json!({"text": "fits"})).to_string();
            client.post(format!("{body:size$}")).send()
        };
        assert_eq!(text(&sized(8192).json()), "fits");
        assert_contains(refused(sized(8193), 413, "too_large"), "max-message");
    });
}

#[test]
fn a_413_comes_as_soon_as_the_length_is_known() {
    each(&["--max-message", "8KiB"], &[], |gateway| {
        let bare = gateway.legacy().http("POST").header("Content-Type", "application/json");
        let declared = bare.clone().header("Content-Length", "99999999999");
        let chunked = bare.header("Transfer-Encoding", "chunked").head();
        let small_chunks = format!("400\r\n{}\r\n", " ".repeat(1024)).repeat(9);
        let openings = [
            declared.head(),
            declared.header("Expect", "100-continue").head(),
            [&chunked[..], b"FFFFFF\r\n"].concat(),
            [&chunked[..], small_chunks.as_bytes()].concat(),
        ];
        for opening in openings {
            let mut conn = gateway.connect();
            conn.write(opening);
            assert_contains(refused(conn.response(), 413, "too_large"), "max-message");
        }
    });
}

#[test]
fn a_client_that_sends_all_of_an_oversized_body_can_still_read_its_413() {
    each(&["--max-message", "8KiB"], &[], |gateway| {
        let request = gateway.legacy().post("").body(vec![b' '; 8 << 20]);
        refused(gateway.connect().send(&request), 413, "too_large");
    });
}

#[test]
fn a_frame_past_the_limit_fails_only_its_call() {
    each(&["--max-message", "64KiB"], &[], |gateway| {
        let client = gateway.legacy();
        assert_eq!(client.text("big", json!({"bytes": 63 << 10})).len(), 63 << 10);
        let other = client.hold("a");
        gateway.sandbox.wait_held("a");
        for bytes in [65 << 10, 3 << 20] {
            let (status, reply) = client.start_tool("big", json!({"bytes": bytes})).outcome();
            assert_eq!((status, reason(&reply).as_str()), (200, "too_large"));
            assert_contains(&reply["error"]["message"], "max-message");
        }
        gateway.sandbox.open("a");
        assert_eq!(text(&other.reply()), "a");
        gateway.wait_log("max-message");
        assert_eq!(gateway.sandbox.started().len(), 1);
    });
}

#[test]
fn an_oversized_line_that_has_not_ended_within_the_timeout_ends_that_child() {
    each(&["--max-message", "64KiB", "--timeout", "1s"], &[], |gateway| {
        let client = gateway.legacy();
        let piece = json!({"text": "x".repeat(30 << 10), "silent": true});
        let _calls = [(); 3].map(|()| client.start_tool("raw", piece.clone()));
        gateway.wait_log("max-message");
        wait_gone(gateway.sandbox.started()[0]);
        gateway.process.wait_log_count(" ready (", 2);
    });
}
