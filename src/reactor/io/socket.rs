//! A client's socket, TCP or Unix, with or without TLS.

use std::io::{self, BufRead, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvFlags, Shutdown};
use rustls::ServerConnection;

use super::transfer::{Destination, Read, written};
use crate::sys;

/// The most that is read at once under TLS. It is also what rustls keeps of an unfinished
/// handshake, and of output that the socket has not taken.
const SEALED: usize = 64 * 1024;
/// The longest TLS record, and the least that rustls keeps for one.
const RECORD: usize = 20 * 1024;
const MIN_RECORD: usize = 4096;

pub struct Socket {
    fd: OwnedFd,
    tls: Option<Box<ServerConnection>>,
    /// About how large rustls's buffer of input has grown. It shrinks only at a later read.
    sealed: usize,
}

impl Socket {
    pub fn new(fd: OwnedFd, tls: Option<ServerConnection>) -> Socket {
        Socket { fd, tls: tls.map(Box::new), sealed: 0 }
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Whether its client has said hello in TLS, and so needs round trips before it can ask anything.
    pub fn has_begun_tls(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.protocol_version().is_some())
    }

    /// Whether the kernel has input for it.
    pub fn has_input(&self) -> bool {
        rustix::io::ioctl_fionread(&self.fd).is_ok_and(|count| count > 0)
    }

    /// How much one read may append, whatever room its buffer has.
    pub fn overrun(&self) -> usize {
        if self.is_tls() { SEALED + RECORD } else { 0 }
    }

    /// The memory that TLS holds, beyond what it does for an idle connection.
    pub fn held(&self) -> usize {
        let Some(tls) = &self.tls else { return 0 };
        let input = if self.sealed > MIN_RECORD { self.sealed } else { 0 };
        input + if tls.wants_write() { SEALED } else { 0 }
    }

    /// Appends to `buf`, which must have spare capacity. Without TLS, it appends at most `most`.
    pub fn read_at_most(&mut self, most: usize, buf: &mut Vec<u8>) -> io::Result<Read> {
        let len = buf.len();
        if self.is_tls() || buf.capacity() - len <= most {
            return self.read(buf);
        }
        buf.resize(len + most, 0);
        let result = retry_on_intr(|| net::recv(&self.fd, &mut buf[len..], RecvFlags::empty()));
        let result = result.map(|(count, _)| count);
        buf.truncate(len + result.unwrap_or(0));
        Read::of(result, most)
    }

    fn read(&mut self, buf: &mut Vec<u8>) -> io::Result<Read> {
        if let Some(tls) = &mut self.tls {
            let read = decrypt(tls, &self.fd, &mut self.sealed, buf);
            // Reading may have queued the handshake's next flight, or an alert.
            return self.flush().and(read);
        }
        let room = buf.capacity() - buf.len();
        let result = retry_on_intr(|| net::recv(&self.fd, spare_capacity(buf), RecvFlags::empty()));
        Read::of(result.map(|(count, _)| count), room)
    }

    /// Whether nothing that it has taken is still held here.
    pub fn is_flushed(&self) -> bool {
        self.tls.as_ref().is_none_or(|tls| !tls.wants_write())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return Ok(()) };
        while tls.wants_write() && tls.write_tls(&mut Plain(&self.fd))? > 0 {}
        Ok(())
    }

    /// Tells the client that nothing more will come.
    pub fn finish(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
        }
        let _ = self.flush();
        let _ = net::shutdown(&self.fd, Shutdown::Write);
    }

    /// Makes its closing a reset, which no client takes for the end of a response.
    pub fn abort(&self) {
        let _ = net::sockopt::set_socket_linger(&self.fd, Some(Duration::ZERO));
    }
}

impl Destination for Socket {
    fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match &mut self.tls {
            None => Plain(&self.fd).write_vectored(slices),
            Some(tls) => encrypt(tls, &self.fd, slices),
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// We read the socket ourselves, since rustls would read only 4 KiB at a time.
#[inline(never)]
fn decrypt(
    tls: &mut ServerConnection,
    fd: &OwnedFd,
    kept: &mut usize,
    buf: &mut Vec<u8>,
) -> io::Result<Read> {
    let mut space = [MaybeUninit::uninit(); SEALED];
    let room = space.len();
    let mut sealed: &[u8] = match net::recv(fd, &mut space, RecvFlags::empty()) {
        Ok(((sealed, _), _)) => sealed,
        Err(Errno::INTR) => return Ok(Read::More),
        Err(errno) => return Read::of(Err(errno), room),
    };
    let (read, count, len) = (Read::of(Ok(sealed.len()), room), sealed.len(), buf.len());
    while !sealed.is_empty() {
        tls.read_tls(&mut sealed)?;
        let state = tls.process_new_packets().map_err(io::Error::other)?;
        let end = buf.len() + state.plaintext_bytes_to_read();
        let mut reader = tls.reader();
        while buf.len() < end {
            let plain = reader.fill_buf()?;
            buf.extend_from_slice(plain);
            let count = plain.len();
            reader.consume(count);
        }
        if state.peer_has_closed() {
            return Ok(Read::End);
        }
    }
    let unfinished = if buf.len() == len { *kept } else { 0 };
    *kept = (unfinished + count).min(if tls.is_handshaking() { SEALED } else { RECORD });
    read
}

#[inline(never)]
fn encrypt(tls: &mut ServerConnection, fd: &OwnedFd, slices: &[IoSlice]) -> io::Result<usize> {
    let mut copy: smallvec::SmallVec<[_; 32]> = slices.iter().copied().collect();
    let (mut left, mut taken) = (&mut copy[..], 0);
    loop {
        let count = tls.writer().write_vectored(left)?;
        taken += count;
        IoSlice::advance_slices(&mut left, count);
        let had_output = tls.wants_write();
        while tls.wants_write() && tls.write_tls(&mut Plain(fd))? > 0 {}
        if left.is_empty() || tls.wants_write() || (count == 0 && !had_output) {
            return Ok(taken);
        }
    }
}

/// The bare socket. When it is full, a write takes nothing.
struct Plain<'a>(&'a OwnedFd);

impl Write for Plain<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        written(retry_on_intr(|| sys::send(self.0, slices)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
