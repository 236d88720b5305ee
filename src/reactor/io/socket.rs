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

pub struct Socket {
    fd: OwnedFd,
    tls: Option<Box<ServerConnection>>,
}

impl Socket {
    pub fn new(fd: OwnedFd, tls: Option<ServerConnection>) -> Socket {
        Socket { fd, tls: tls.map(Box::new) }
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Appends to `buf`, which must have spare capacity.
    pub fn read(&mut self, buf: &mut Vec<u8>) -> io::Result<Read> {
        if let Some(tls) = &mut self.tls {
            let read = decrypt(tls, &self.fd, buf);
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
fn decrypt(tls: &mut ServerConnection, fd: &OwnedFd, buf: &mut Vec<u8>) -> io::Result<Read> {
    let mut space = [MaybeUninit::uninit(); 64 * 1024];
    let room = space.len();
    let mut sealed: &[u8] = match net::recv(fd, &mut space, RecvFlags::empty()) {
        Ok(((sealed, _), _)) => sealed,
        Err(Errno::INTR) => return Ok(Read::More),
        Err(errno) => return Read::of(Err(errno), room),
    };
    let read = Read::of(Ok(sealed.len()), room);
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
