//! `--rate`, as one table of fixed size that every loop updates without a lock.
//!
//! A caller's state is one number: the time at which its token bucket will be full again. After
//! that time any caller may take its cell, so the table never needs sweeping.

use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

const ROWS: usize = 2048;
const CELLS: usize = 8;

#[derive(Default)]
struct Cell {
    owner: AtomicU64,
    /// Nanoseconds from the limiter's start.
    full_at: AtomicU64,
}

pub(super) struct Limiter {
    pub per_second: u32,
    /// The nanoseconds that one request uses up.
    cost: u64,
    start: Instant,
    /// Seeded at random, so that nobody can choose to land in another's row.
    hasher: foldhash::quality::RandomState,
    rows: Box<[[Cell; CELLS]]>,
}

impl Limiter {
    pub(super) fn new(per_second: u32, start: Instant) -> Limiter {
        Limiter {
            per_second,
            cost: 1_000_000_000 / u64::from(per_second.max(1)),
            start,
            hasher: Default::default(),
            rows: (0..ROWS).map(|_| Default::default()).collect(),
        }
    }

    /// Counts `count` requests, unless they are past the rate. A refusal costs its caller
    /// nothing, so there is always room within a second.
    pub(super) fn admits(&self, who: impl Hash, count: u32, now: Instant) -> bool {
        let now = now.saturating_duration_since(self.start).as_nanos() as u64;
        let limit = now + self.cost * u64::from(self.per_second);
        let cost = self.cost * u64::from(count);
        let take = |full_at: u64| Some(full_at.max(now) + cost).filter(|&at| at <= limit);
        let cell = self.cell(self.hasher.hash_one(who), now);
        cell.full_at.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    fn cell(&self, owner: u64, now: u64) -> &Cell {
        let row = &self.rows[owner as usize % ROWS];
        let own = row.iter().find(|cell| cell.owner.load(Relaxed) == owner);
        // Loops that meet a new caller at once try the cells in one order, and agree on one.
        let claim = |cell: &&Cell| {
            let before = cell.owner.load(Relaxed);
            before == owner
                || cell.full_at.load(Relaxed) <= now
                    && (cell.owner.compare_exchange(before, owner, Relaxed, Relaxed))
                        .map_or_else(|winner| winner == owner, |_| true)
        };
        // In a full row two callers share a bucket, so a flood of callers cannot lift the limit.
        own.or_else(|| row.iter().find(claim)).unwrap_or(&row[(owner >> 32) as usize % CELLS])
    }
}

/// The key for one client: its IPv4 address, or its IPv6 /64, since one host may own a whole /64.
pub(super) fn network(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn admitted(limiter: &Limiter, who: u32, tries: usize, now: Instant) -> usize {
        (0..tries).filter(|_| limiter.admits(who, 1, now)).count()
    }

    #[test]
    fn a_caller_gets_a_burst_and_then_the_rate() {
        let start = Instant::now();
        let limiter = Limiter::new(10, start);
        let after = |millis| start + Duration::from_millis(millis);
        assert_eq!(admitted(&limiter, 1, 50, start), 10);
        assert_eq!(admitted(&limiter, 2, 50, start), 10);
        assert_eq!(admitted(&limiter, 1, 50, after(99)), 0);
        assert_eq!(admitted(&limiter, 1, 50, after(300)), 3);
        assert_eq!(admitted(&limiter, 1, 50, after(60_000)), 10);
    }

    #[test]
    fn loops_share_one_allowance() {
        let start = Instant::now();
        let limiter = Limiter::new(50_000, start);
        let counts = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(|| admitted(&limiter, 1, 50_000, start)));
            threads.map(|thread| thread.join().unwrap())
        });
        assert_eq!(counts.iter().sum::<usize>(), 50_000);
    }

    #[test]
    fn a_flood_of_callers_frees_nobody_and_leaves_no_trace() {
        let start = Instant::now();
        let limiter = Limiter::new(2, start);
        assert_eq!(admitted(&limiter, 0, 5, start), 2);
        assert!((1..100_000).all(|who| admitted(&limiter, who, 3, start) <= 2));
        assert_eq!(admitted(&limiter, 0, 5, start), 0);
        let later = start + Duration::from_secs(1);
        assert!((100_000..100_200).all(|who| admitted(&limiter, who, 3, later) == 2));
    }

    #[test]
    fn an_ipv6_network_is_one_client() {
        let of = |text: &str| network(text.parse().unwrap());
        assert_eq!(of("2001:db8::1"), of("2001:db8::2"));
        assert_ne!(of("2001:db8::1"), of("2001:db8:0:1::1"));
        assert_ne!(of("::ffff:192.0.2.1"), of("::ffff:192.0.2.2"));
    }
}
