//! Children whose output or handshake strays from the specification.

mod handshake;
mod lines;

use crate::support::*;

const INITIALIZED: &str = r#"'"result":{"protocolVersion":"2025-11-25","capabilities":{}}'"#;

/// A gateway to `sh -c SCRIPT`, in which `"$@"` is the scripted child. `reply MEMBERS` answers the
/// request in `$line`.
fn behind(script: &str, flags: &[&str], child: &[&str]) -> Gateway {
    const REPLY: &str = r#"reply() {
        id=${line#*'"id":'}
        printf '{"jsonrpc":"2.0","id":%s,%s}\n' "${id%%,*}" "$1"
    }"#;
    let sandbox = Sandbox::new();
    let mut command = sandbox.serve_command(flags);
    command.args(["--", "sh", "-c", &format!("{REPLY}\n{script}"), "sh"]);
    command.args(sandbox.child(child));
    sandbox.launch(command)
}

/// Stops the gateway, whose log must name each cause once.
#[track_caller]
fn assert_warned_once(gateway: &Gateway, causes: &[&str]) {
    gateway.stop();
    for cause in causes {
        assert_eq!(gateway.process.log_lines(cause).len(), 1, "{cause}: {}", gateway.log());
    }
}
