//! Random configurations and callers. Limits are small, so that schedules reach them.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::access::Caller;
use crate::config::{Config, Launch, Mode, Server};
use crate::mcp::Revision;
use crate::route::Identity;

pub const NAMES: [&str; 3] = ["a", "b", "c"];
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
pub const LONGEST_IDLE: Duration = Duration::from_secs(1800);
const HEADER: &str = "x-key";

pub fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

pub fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

/// Every index below `count`, from a random one on.
pub fn rotation(rng: &mut Rng, count: usize) -> impl Iterator<Item = usize> + Clone + use<> {
    let first = rng.usize(..count.max(1));
    (first..count).chain(0..first)
}

/// The program's name is the revision that its children speak.
pub fn server(name: &str, rng: &mut Rng) -> Arc<Server> {
    let revision = if one_in(rng, 3) { Revision::MODERN } else { pick(rng, Revision::ALL) };
    let launch = Launch { program: revision.as_str().into(), ..Launch::default() };
    let mut server = Server::new(name, launch);
    server.mode = pick(rng, &[Mode::Shared, Mode::Shared, Mode::Shared, Mode::Session]);
    server.pool = pick(rng, &[1, 1, 2, 4]);
    server.max_in_flight = pick(rng, &[1, 2, 64, 64]);
    server.max_queue = pick(rng, &[0, 2, 64, 64]);
    server.max_children = pick(rng, &[1, 2, 8]);
    server.timeout = pick(rng, &[Duration::from_secs(3), LONGEST_TIMEOUT]);
    server.session_idle = pick(rng, &[Duration::from_secs(20), LONGEST_IDLE, LONGEST_IDLE]);
    server.child_revision = one_in(rng, 6).then_some(revision);
    server.lazy = one_in(rng, 5);
    server.required = one_in(rng, 3);
    server.idle = one_in(rng, 5).then_some(Duration::from_secs(8));
    server.allow_callers = one_in(rng, 10).then(|| vec!["ada".into()]);
    if one_in(rng, 6) {
        server.env_from_header = vec![(HEADER.into(), "KEY".into())];
    }
    Arc::new(server)
}

pub fn config(rng: &mut Rng) -> Config {
    let count = pick(rng, &[1, 1, 2, 3]);
    let mut config = Config::new(NAMES[..count].iter().map(|name| server(name, rng)).collect());
    config.threads = rng.usize(1..=3);
    config.merged = true;
    config.max_sessions = pick(rng, &[2, 64, 64, 64]);
    config.session_idle = pick(rng, &[Duration::from_secs(20), LONGEST_IDLE]);
    config
}

/// The same with one server added, removed or changed, or with none.
pub fn edited(config: &Config, rng: &mut Rng) -> Config {
    let mut config = config.clone();
    let name = pick(rng, &["a", "a", "b", "c"]);
    match (config.servers.iter().position(|server| server.name == name), rng.u32(..5)) {
        (_, 0) => {}
        (Some(at), 1) => drop(config.servers.remove(at)),
        (Some(at), _) => config.servers[at] = server(name, rng),
        (None, _) => config.servers.push(server(name, rng)),
    }
    config
}

pub fn identity(name: &str, key: Option<&str>) -> Identity {
    let credentials = key.map(|key| [(HEADER.into(), key.into())].into());
    Identity { caller: Caller::named(name), credentials }
}

pub fn any_identity(rng: &mut Rng) -> Identity {
    let key = pick(rng, &[Some("k1"), Some("k1"), Some("k2"), Some("k2"), Some("k3"), None]);
    identity(pick(rng, &["ada", "ada", "bob"]), key)
}
