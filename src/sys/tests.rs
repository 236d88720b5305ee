//! What every system's calls must do.

use std::io::{self, IoSlice, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{FdFlags, fcntl_getfd};

use super::*;

/// Other tests spawn meanwhile.
pub fn accept_next(listener: &OwnedFd) -> (OwnedFd, Option<IpAddr>) {
    accept(listener, Duration::from_secs(60)).unwrap()
}

#[test]
fn an_accepted_socket_is_ready_for_a_loop() {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::sockopt::set_tcp_nodelay(&tcp, true).unwrap();
    let mut client = TcpStream::connect(tcp.local_addr().unwrap()).unwrap();
    let (socket, peer) = accept_next(&tcp.into());
    assert_eq!(peer, Some(Ipv4Addr::LOCALHOST.into()));
    assert!(fcntl_getfl(&socket).unwrap().contains(OFlags::NONBLOCK));
    assert_eq!(fcntl_getfd(&socket), Ok(FdFlags::CLOEXEC));
    assert_eq!(rustix::net::sockopt::tcp_nodelay(&socket), Ok(true));
    assert_eq!(send(&socket, &[IoSlice::new(b"a"), IoSlice::new(b"bc")]), Ok(3));
    let mut sent = [0; 3];
    client.read_exact(&mut sent).unwrap();
    assert_eq!(&sent, b"abc");
}

#[test]
fn a_unix_socket_has_no_address() {
    let directory = tempfile::tempdir().unwrap();
    let listener = UnixListener::bind(directory.path().join("s")).unwrap();
    let _client = UnixStream::connect(directory.path().join("s")).unwrap();
    assert_eq!(accept_next(&listener.into()).1, None);
}

#[test]
fn either_end_of_a_pipe_says_what_is_unread() {
    let (mut reader, mut writer) = io::pipe().unwrap();
    writer.write_all(b"hello").unwrap();
    assert_eq!([reader.as_fd(), writer.as_fd()].map(unread_in_pipe), [5, 5]);
    reader.read_exact(&mut [0; 5]).unwrap();
    assert_eq!([reader.as_fd(), writer.as_fd()].map(unread_in_pipe), [0, 0]);
}

#[test]
fn a_timer_ends_a_poll_once_and_at_its_latest_setting() {
    let (mut poll, mut events) = (Poll::new().unwrap(), Events::with_capacity(1));
    let mut timer = Timer::new(poll.registry(), Token(7)).unwrap();
    let (start, wait) = (Instant::now(), Duration::from_millis(20));
    timer.set(Duration::from_secs(3600));
    timer.set(wait);
    let mut rings = |timer: &mut Timer, timeout| {
        poll.poll(&mut events, timeout).is_ok() && events.iter().any(|it| it.token() == Token(7))
            || timer.take_expiry(Instant::now())
    };
    while let timeout = timer.poll_timeout()
        && !rings(&mut timer, timeout)
    {}
    assert!(start.elapsed() >= wait);
    assert_eq!(timer.poll_timeout(), None);
    assert!(!rings(&mut timer, Some(Duration::ZERO)));
}

#[test]
fn the_limit_on_descriptors_can_be_used_in_full() {
    raise_descriptor_limit();
    let (pipe, _) = io::pipe().unwrap();
    let copy_at = |number: u64| rustix::io::fcntl_dupfd_cloexec(&pipe, number as i32).is_ok();
    let limit = descriptor_limit();
    // A table for more would take gigabytes.
    assert!(copy_at(limit.min(1 << 20) - 1) && !copy_at(limit));
}

#[test]
fn a_memory_file_has_no_path() {
    let file = memory_file(c"test").unwrap();
    file.write_all_at(b"x", 2).unwrap();
    let mut bytes = Vec::new();
    (&file).read_to_end(&mut bytes).unwrap();
    assert_eq!((&bytes[..], file.metadata().unwrap().nlink()), (&b"\0\0x"[..], 0));
}

#[test]
fn a_process_has_its_row_and_started_on_the_clock_of_ticks() {
    let before = ticks();
    let mut child = spawn(Command::new("sh").stdin(Stdio::piped()).process_group(0)).unwrap();
    let after = ticks();
    let row = processes().unwrap().into_iter().find(|row| row.pid == child.id()).unwrap();
    child.wait().unwrap();
    assert_eq!((row.parent, row.group), (std::process::id(), child.id()));
    assert!((before..=after).contains(&row.started), "{before} {row:?} {after}");
}
