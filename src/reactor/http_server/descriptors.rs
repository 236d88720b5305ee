//! How many connections may be open: `max-connections`, or fewer if they would otherwise take the
//! descriptors that children and reloads need.

use crate::config::{Config, Mode, Server};
use crate::mcp::{Fault, Reason};
use crate::reactor::conn::ConnCounts;
use crate::reactor::io::Pipe;
use crate::sys;

/// For the main thread, the warden, a spawn's other ends, and the files and fetches of a reload.
const FIXED: usize = 48;
const PER_LOOP: usize = 4;
const PER_CHILD: usize = 3;
/// However many children run, there are descriptors for this many more.
const SPARE_CHILDREN: usize = 8;
/// How many connections past the limit may be open to say who they are. Any more wait unaccepted.
const MAX_EXCESS: usize = 1024;

pub struct Descriptors {
    max_connections: usize,
    /// `ulimit -n`.
    limit: usize,
    fixed: usize,
    /// For the children that the configuration may need.
    planned: usize,
}

impl Descriptors {
    pub fn new(config: &Config) -> Descriptors {
        let limit = sys::descriptor_limit() as usize;
        let children: usize = config.servers.iter().map(|server| most_children(server)).sum();
        Descriptors {
            max_connections: config.max_connections,
            limit,
            fixed: FIXED + PER_LOOP * config.threads + config.listen.len(),
            planned: (PER_CHILD * children).min(limit / 2),
        }
    }

    pub fn set_limits(&self, counts: &ConnCounts) {
        let (places, excess) = self.limits(Pipe::count());
        counts.set_limits(places, excess);
    }

    /// The error for a connection that gets no place, or loses its own.
    pub fn fault(&self) -> Fault {
        let (places, _) = self.limits(Pipe::count());
        let setting = if places < self.max_connections { "ulimit -n" } else { "max-connections" };
        Fault::new(Reason::Overloaded, format!("all {places} connections are in use ({setting})"))
    }

    /// The places, and the excess connections, that there may be beside so many open pipes.
    fn limits(&self, pipes: usize) -> (usize, usize) {
        let kept = self.fixed + self.planned.max(pipes + PER_CHILD * SPARE_CHILDREN);
        let room = self.limit.saturating_sub(kept).max(self.limit / 8).max(2);
        let excess = (room / 8).clamp(1, MAX_EXCESS);
        ((room - excess).min(self.max_connections), excess)
    }
}

/// A pool's children count twice, since a reload starts new ones before the old have gone.
fn most_children(server: &Server) -> usize {
    let is_fixed =
        server.mode == Mode::Shared && server.env_from_header.is_empty() && !server.envelope;
    server.pool + if is_fixed { server.pool } else { server.max_children }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_get_what_children_leave() {
        let under = |limit| Descriptors { max_connections: 50_000, limit, fixed: 60, planned: 200 };
        assert_eq!(under(1 << 20).limits(3), (50_000, MAX_EXCESS));
        assert_eq!(under(1060).limits(3), (700, 100));
        assert_eq!(under(1060).limits(576), (350, 50));
        assert_eq!(under(64).limits(3), (7, 1));
    }
}
