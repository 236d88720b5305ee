//! A loop's timer, as a descriptor that becomes readable at a set time. It is cheaper than a timeout
//! on the poll, which sets and clears a kernel timer each time that the loop sleeps.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

pub struct Timer(OwnedFd);

impl Timer {
    /// Its events have this token.
    pub fn new(registry: &Registry, token: Token) -> io::Result<Timer> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let fd = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        registry.register(&mut SourceFd(&fd.as_raw_fd()), token, Interest::READABLE)?;
        Ok(Timer(fd))
    }

    /// Replaces any earlier setting.
    pub fn set(&mut self, wait: Duration) {
        // Zero would turn it off.
        let wait = wait.clamp(Duration::from_nanos(1), Duration::from_secs(u32::MAX.into()));
        let it_value = Timespec { tv_sec: wait.as_secs() as _, tv_nsec: wait.subsec_nanos() as _ };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once);
    }

    /// The poll needs none, since an event ends it.
    pub fn poll_timeout(&self) -> Option<Duration> {
        None
    }

    /// Whether it has expired with no event to say so.
    pub fn take_expiry(&mut self, _now: Instant) -> bool {
        false
    }
}
