//! The `attempt` tool, which tries one thing that a sandbox may refuse.

use std::io::{self, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

/// `{"ok": text}`, or `{"error": kind}`.
pub fn attempt(what: &str, target: &str) -> Value {
    match run(what, target) {
        Ok(text) => json!({"ok": text}),
        Err(error) => json!({"error": format!("{:?}", error.kind())}),
    }
}

fn run(what: &str, target: &str) -> io::Result<String> {
    let pid = || Pid::from_raw(target.parse().unwrap()).unwrap();
    match what {
        "read" => return Ok(String::from_utf8_lossy(&std::fs::read(target)?).into_owned()),
        "shell" => {
            let ran = Command::new("/bin/sh").args(["-c", target]).output()?;
            let said = String::from_utf8_lossy(&ran.stdout).trim().to_owned();
            return ran.status.success().then_some(said).ok_or(io::ErrorKind::Other.into());
        }
        "list" => _ = std::fs::read_dir(target)?,
        "write" => std::fs::write(target, "written")?,
        "remove" => std::fs::remove_file(target)?,
        "signal" => kill_process(pid(), Signal::URG)?,
        "tcp" => _ = TcpStream::connect(target)?,
        "udp" => _ = UdpSocket::bind("127.0.0.1:0")?.send_to(b"hello", target)?,
        "unix" => _ = UnixStream::connect(target)?,
        #[cfg(target_os = "linux")]
        "abstract" => {
            use std::os::{linux::net::SocketAddrExt, unix::net::SocketAddr};
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(target)?)?;
        }
        "datagram" => _ = UnixDatagram::pair()?.0.send_to(b"hello", target)?,
        "pair" => {
            let (mut one, _other) = UnixStream::pair()?;
            one.write_all(b"hello")?;
        }
        _ => panic!("cannot attempt {what}"),
    }
    Ok(String::new())
}
