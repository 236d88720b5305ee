//! The two descriptors that a daemon is given. They are this process's own stdin and stdout where
//! those are pipes or sockets. A file cannot be polled, and a terminal's flags are the shell's too,
//! so for those a thread copies through a pipe.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{Builder, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{ioctl_fionbio, ioctl_fionread, retry_on_intr};

pub struct ClientStdio {
    stdin: File,
    /// It is dropped before the copy, which then comes to the end of its pipe.
    stdout: File,
    _copy: Option<Copy>,
}

/// The thread that copies to stdout. Dropping this waits for it.
struct Copy(Option<JoinHandle<io::Result<u64>>>);

impl Drop for Copy {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

fn can_be_polled(fd: BorrowedFd) -> io::Result<bool> {
    Ok(matches!(FileType::from_raw_mode(fstat(fd)?.st_mode), FileType::Fifo | FileType::Socket))
}

impl ClientStdio {
    pub fn new() -> io::Result<ClientStdio> {
        let mut stdin = io::stdin().as_fd().try_clone_to_owned()?;
        if !can_be_polled(stdin.as_fd())? {
            let (reader, mut writer) = io::pipe()?;
            let mut own = File::from(std::mem::replace(&mut stdin, reader.into()));
            Builder::new().spawn(move || io::copy(&mut own, &mut writer))?;
        }
        let (mut stdout, mut copy) = (io::stdout().as_fd().try_clone_to_owned()?, None);
        if !can_be_polled(stdout.as_fd())? {
            let (mut reader, writer) = io::pipe()?;
            let mut own = File::from(std::mem::replace(&mut stdout, OwnedFd::from(writer)));
            copy = Some(Copy(Some(Builder::new().spawn(move || io::copy(&mut reader, &mut own))?)));
        }
        Ok(ClientStdio { stdin: stdin.into(), stdout: stdout.into(), _copy: copy })
    }

    pub fn both(&self) -> [BorrowedFd<'_>; 2] {
        [self.stdin.as_fd(), self.stdout.as_fd()]
    }

    /// A daemon needs them not to block. Whoever has them after it expects that they do.
    pub fn set_blocking(&self, blocking: bool) -> io::Result<()> {
        Ok(self.both().into_iter().try_for_each(|fd| ioctl_fionbio(fd, !blocking))?)
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.stdout).write_all(bytes)
    }

    /// Waits until stdin can be read, and reads nothing. False if it has ended.
    pub fn wait_for_input(&self) -> bool {
        retry_on_intr(|| poll(&mut [PollFd::new(&self.stdin, PollFlags::IN)], None)).is_ok()
            && ioctl_fionread(&self.stdin).is_ok_and(|unread| unread > 0)
    }
}
