//! Every client revision and transport against a child of every revision, in both modes.

use crate::*;

const TRANSPORTS: [(&str, Via); 4] =
    [("stdio", Via::Stdio), ("sse", Via::Sse), ("http", Via::Http), ("http-stateless", Via::Http)];
const UNKNOWN: &str = "2099-01-01";

/// The specification's table.
fn is_defined(revision: &str, transport: &str) -> bool {
    let row: &[&str] = match revision {
        "2024-11-05" => &["stdio", "sse"],
        "2025-03-26" | "2025-06-18" | LEGACY => &["stdio", "http"],
        MODERN => &["stdio", "http", "http-stateless"],
        UNKNOWN => &[],
        _ => unreachable!("{revision} has no row"),
    };
    row.contains(&transport)
}

/// Without `--strict-transports`, clients may stray off the table where the transport can carry them.
fn is_served(revision: &str, transport: &str, mode: &str) -> bool {
    match revision {
        UNKNOWN => false,
        MODERN => mode == "shared",
        _ => transport != "http-stateless",
    }
}

/// The client's first request is refused, with the revisions that would be served.
fn assert_refused(client: &Client, served: impl Fn(&str) -> bool) {
    let mut call = match client.is_modern() {
        true => client.start("tools/list", json!({})),
        false => client.start("initialize", client.initialize_params()),
    };
    if client.via == Via::Http {
        call.response().assert_status(400);
    }
    let reply = call.reply();
    assert_eq!(code(&reply), -32022, "{reply}");
    let supported: Vec<_> = REVISIONS.into_iter().rev().filter(|each| served(each)).collect();
    assert_eq!(reply["error"]["data"]["supported"], json!(supported));
    assert_eq!(reply["error"]["data"]["requested"], client.revision);
}

fn against(child: &str, mode: &str) {
    let speaks = match (child, mode) {
        ("both", "session") => LEGACY,
        ("both", _) => MODERN,
        _ => child,
    };
    in_parallel(TRANSPORTS, |(transport, via)| {
        let flags = ["--mode", mode, "--threads", "2", "--transports", transport];
        let args = ["--revision", child];
        for revision in REVISIONS.into_iter().chain([UNKNOWN]) {
            // Each has a gateway of its own: a call that one cancels may still own the next question.
            let sandbox = Sandbox::new();
            let gateway = (via != Via::Stdio).then(|| sandbox.serve_child(&flags, &args));
            let capabilities = tour::capabilities(revision);
            let client = match &gateway {
                Some(gateway) => Client::open(gateway, via, revision, capabilities),
                None => Client::open_stdio(
                    stdio_process(&sandbox, &flags, &args),
                    revision,
                    capabilities,
                ),
            };
            println!("{mode} mode, a {revision} client over {transport}");
            match is_served(revision, transport, mode) {
                true => tour::take(&client.shake_hands(), revision, speaks, mode, &sandbox),
                false => assert_refused(&client, |each| is_served(each, transport, mode)),
            }
        }
    });
}

macro_rules! children {
    ($($name:ident: $child:expr,)+) => {
        $(#[test]
        fn $name() {
            against($child, "shared");
            against($child, "session");
        })+

        #[test]
        fn the_table_has_a_child_and_a_client_of_every_revision_that_is_served() {
            let found = with_child(MODERN, &[]).modern().result("server/discover", json!({}));
            let mut served: Vec<String> = serde_json::from_value(found["supportedVersions"].clone()).unwrap();
            served.sort();
            assert_eq!(served, REVISIONS);
            assert_eq!([$($child),+][..REVISIONS.len()], REVISIONS);
        }
    };
}

children! {
    every_client_reaches_a_2024_11_05_child: "2024-11-05",
    every_client_reaches_a_2025_03_26_child: "2025-03-26",
    every_client_reaches_a_2025_06_18_child: "2025-06-18",
    every_client_reaches_a_2025_11_25_child: LEGACY,
    every_client_reaches_a_2026_07_28_child: MODERN,
    every_client_reaches_a_child_of_both_eras: "both",
}

#[test]
fn strict_transports_serves_exactly_the_table() {
    in_parallel(TRANSPORTS, |(transport, via)| {
        let (sandbox, flags) = (Sandbox::new(), ["--strict-transports", "--transports", transport]);
        let gateway = (via != Via::Stdio).then(|| sandbox.serve_child(&flags, &[]));
        for revision in REVISIONS.into_iter().chain([UNKNOWN]) {
            let client = match &gateway {
                Some(gateway) => Client::open(gateway, via, revision, json!({})),
                None => {
                    Client::open_stdio(stdio_process(&sandbox, &flags, &[]), revision, json!({}))
                }
            };
            match is_defined(revision, transport) {
                true => client.shake_hands().assert_served(),
                false => assert_refused(&client, |each| is_defined(each, transport)),
            }
        }
    });
}

#[test]
fn transports_closes_the_routes_of_the_other_fronts() {
    in_parallel(["http", "http-stateless", "sse"], |only| {
        let gateway = with_child(LEGACY, &["--transports", only]);
        let closed = match only {
            "sse" => vec![gateway.post("/mcp", "{}")],
            _ => vec![gateway.request("GET", "/sse"), gateway.post("/messages", "{}")],
        };
        for mut response in closed.iter().map(Request::send) {
            response.assert_status(404);
            assert_contains(response.text(), "(transports)");
        }
    });
}
