//! The Date header of a response. It is formatted once a second, so a response only copies it.

use std::io::Write;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use httpdate::HttpDate;

/// The header's whole line, whose length never varies.
pub type DateLine = [u8; "Date: Thu, 01 Jan 1970 00:00:00 GMT\r\n".len()];

/// The line for the current second.
#[derive(Default)]
pub struct DateCache(Option<(DateLine, Instant)>);

impl DateCache {
    /// `wall_clock` is read only if the second of the last line is over by `now`.
    #[inline]
    pub fn line(&mut self, now: Instant, wall_clock: impl FnOnce() -> SystemTime) -> DateLine {
        match self.0 {
            Some((line, expires)) if now < expires => line,
            _ => self.renew(now, wall_clock()),
        }
    }

    #[cold]
    fn renew(&mut self, now: Instant, time: SystemTime) -> DateLine {
        let age = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut line = [0; size_of::<DateLine>()];
        let _ = write!(&mut line[..], "Date: {}\r\n", HttpDate::from(UNIX_EPOCH + age));
        let left = Duration::from_secs(1) - Duration::from_nanos(age.subsec_nanos().into());
        self.0 = Some((line, now + left));
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_lasts_until_its_second_is_over() {
        let (mut cache, start, ms) = (DateCache::default(), Instant::now(), Duration::from_millis);
        let mut after =
            |n| cache.line(start + ms(n), || UNIX_EPOCH + ms(784_111_777_700) + ms(n)).to_vec();
        assert_eq!(after(0), b"Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n");
        assert_eq!(after(299), b"Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n");
        assert_eq!(after(300), b"Date: Sun, 06 Nov 1994 08:49:38 GMT\r\n");
        cache.line(start + ms(1299), || panic!("the clock was read twice in a second"));
    }
}
