//! Both sides of the envelope: `serve --envelope`, and `standpipe-delegate`.

#[path = "../connect/mock.rs"]
mod mock;
#[path = "../support/mod.rs"]
mod support;

mod delegate;
mod failing;
mod serving;

use support::*;

const DELEGATE: &str = env!("CARGO_BIN_EXE_standpipe-delegate");
const SECRET: &str = "s3cret-0123456789abcdef";

/// For a script: reads the request's head, and no more.
const READ_HEAD: &str = r#"while read -r line && [ ${#line} -gt 1 ]; do :; done"#;
const OK: &str = r"printf 'HTTP/1.1 200 OK\r\n\r\n'";

/// `standpipe serve --envelope FLAGS -- sh -c SCRIPT`, which runs in the sandbox.
#[track_caller]
fn serve(sandbox: &Sandbox, flags: &[&str], script: &str) -> Gateway {
    sandbox.serve(&[&["--envelope"], flags, &["--", "sh", "-c", script]].concat())
}

/// For a script: waits until the test opens this gate.
fn gate(sandbox: &Sandbox, name: &str) -> String {
    format!("until [ -e '{}' ]; do sleep 0.02; done", sandbox.path(name))
}

/// The process id that a script wrote to this file.
#[track_caller]
fn pid_in(sandbox: &Sandbox, name: &str) -> u32 {
    wait_for(name, || {
        std::fs::read_to_string(sandbox.path(name)).ok()?.strip_suffix('\n')?.parse().ok()
    })
}
