//! Random configurations, rules and callers. Limits are small, so that schedules reach them.
//! A change to the order of the draws changes the schedule of every pinned seed.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::access::Caller;
use crate::config::{Config, Groups, Launch, Mode, Rule, Server};
use crate::mcp::Revision;
use crate::route::Identity;

pub const NAMES: [&str; 3] = ["a", "b", "c"];
/// Every server admits the first.
pub const CALLERS: [&str; 3] = ["ada", "bob", "cy"];
/// Every child has two tools. The first is read-only, and no filter or rule hides it.
pub const TOOLS: [&str; 2] = ["t", "u"];
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(100);
pub const LONGEST_IDLE: Duration = Duration::from_secs(1800);
const HEADER: &str = "x-key";
const GROUP: &str = "g";
/// The last is everybody.
const SELECTORS: [&str; 4] = [CALLERS[1], CALLERS[2], "group:g", "*"];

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

/// The program's name is the revision that its children speak. Its argument tells it from every
/// other server of the same name.
pub fn launch(revision: Revision, rng: &mut Rng) -> Launch {
    let args = vec![rng.u64(..).to_string().into()];
    Launch { program: revision.as_str().into(), args, ..Launch::default() }
}

/// Whether these are the settings of one server, which a reload may have revised.
pub fn is_same(one: &Server, other: &Server) -> bool {
    one.launch.args == other.launch.args
}

/// Whether `max-children` bounds its children.
pub fn starts_on_demand(server: &Server) -> bool {
    server.mode != Mode::Shared || !server.env_from_header.is_empty()
}

pub fn divide_by_key(server: &mut Server) {
    server.env_from_header = vec![(HEADER.into(), "KEY".into())];
}

pub fn server(name: &str, rng: &mut Rng) -> Arc<Server> {
    use Mode::*;
    let revision = if one_in(rng, 3) { Revision::MODERN } else { pick(rng, Revision::ALL) };
    let mut server = Server::new(name, launch(revision, rng));
    server.mode = pick(rng, &[Shared, Shared, Shared, Shared, Caller, Session]);
    server.child_revision = one_in(rng, 6).then_some(revision);
    draw_limits(&mut server, rng);
    if one_in(rng, 8) {
        draw_access(&mut server, rng);
    }
    if one_in(rng, 4) {
        draw_rules(&mut server, rng);
    }
    if one_in(rng, 6) {
        divide_by_key(&mut server);
    }
    Arc::new(server)
}

fn draw_limits(server: &mut Server, rng: &mut Rng) {
    // A reload that lowers `pool` starts the server anew.
    server.pool = pick(rng, &[1, 1, 2, 4]).max(server.pool);
    server.max_in_flight = pick(rng, &[1, 2, 8, 64]);
    server.max_queue = pick(rng, &[0, 2, 64, 64]);
    server.max_children = pick(rng, &[1, 2, 3, 8]).max(server.pool);
    server.max_message = pick(rng, &[1 << 20, 2 << 20]);
    let [short, medium] = [3, 20].map(Duration::from_secs);
    server.timeout = pick(rng, &[short, medium, LONGEST_TIMEOUT, LONGEST_TIMEOUT]);
    server.session_idle = pick(rng, &[medium, LONGEST_IDLE, LONGEST_IDLE]);
    server.lazy = one_in(rng, 5);
    server.required = one_in(rng, 3);
    server.idle = one_in(rng, 5).then_some(Duration::from_secs(8));
}

/// Gives the server other rules, or its group other members. All leave the first tool, which is
/// the only one that is read-only.
fn draw_rules(server: &mut Server, rng: &mut Rng) {
    if server.rules.is_empty() || rng.bool() {
        server.rules = (0..rng.usize(..4)).map(|_| rule(rng)).collect();
        server.read_only = one_in(rng, 10);
    }
    server.groups = Groups::default();
    server.groups.add(GROUP, CALLERS.into_iter().filter(|_| rng.bool()).map(Into::into));
}

fn rule(rng: &mut Rng) -> Rule {
    let mut rule = Rule { callers: vec![pick(rng, &SELECTORS).into()], ..Rule::default() };
    match rng.u8(..4) {
        0 => rule.tools.allow = Some(vec![TOOLS[0].into()]),
        1 => rule.tools.deny.push(TOOLS[1].into()),
        _ => rule.read_only = true,
    }
    rule
}

/// Changes the rules, `allow-callers` or the tool filter.
pub fn draw_access(server: &mut Server, rng: &mut Rng) {
    if rng.bool() {
        draw_rules(server, rng);
    } else if rng.bool() {
        let allowed = CALLERS[..rng.usize(1..=CALLERS.len())].iter().map(|&name| name.into());
        server.allow_callers = (!one_in(rng, 4)).then(|| allowed.collect());
    } else if server.tools.deny.pop().is_none() {
        server.tools.deny.push(TOOLS[1].into());
    }
}

/// The same server with other settings, none of which its children can see.
pub fn revised(old: &Server, rng: &mut Rng) -> Arc<Server> {
    let mut server = old.clone();
    if rng.bool() {
        draw_access(&mut server, rng);
    } else {
        draw_limits(&mut server, rng);
    }
    Arc::new(server)
}

pub fn config(rng: &mut Rng) -> Config {
    let count = pick(rng, &[1, 1, 2, 3]);
    let mut config = gateway(NAMES[..count].iter().map(|name| server(name, rng)).collect(), rng);
    config.max_sessions = pick(rng, &[2, 4, 64, 64, 64, 64]);
    config.session_idle = pick(rng, &[Duration::from_secs(20), LONGEST_IDLE]);
    config.max_buffered = draw_budget(rng);
    config
}

/// One legacy child for everybody, with no limit in reach. Who owns its questions is all that is hard.
pub fn one_shared_child(rng: &mut Rng) -> Config {
    let server = Server::new(NAMES[0], launch(Revision::NEWEST_LEGACY, rng));
    gateway(vec![Arc::new(Server { timeout: LONGEST_TIMEOUT, ..server })], rng)
}

/// These servers on one to three loops, behind tokens.
pub fn gateway(servers: Vec<Arc<Server>>, rng: &mut Rng) -> Config {
    let mut config = Config { threads: rng.usize(1..=3), merged: true, ..Config::new(servers) };
    config.access.token_file = Some("tokens".into());
    config
}

fn draw_budget(rng: &mut Rng) -> Option<usize> {
    pick(rng, &[None, None, None, Some(16 << 10), Some(16 << 10), Some(200 << 10)])
}

/// How many bytes a client adds to a request. The most is a large charge.
pub fn padding(config: &Config, rng: &mut Rng) -> usize {
    config.max_buffered.map_or(0, |limit| pick(rng, &[0, 0, 0, limit / 10, limit / 3]))
}

/// The same with one server added, removed, replaced or revised, or with another budget, or as it is.
pub fn edited(config: &Config, rng: &mut Rng) -> Config {
    let mut config = config.clone();
    let name = pick(rng, &["a", "a", "b", "c"]);
    match (config.servers.iter().position(|server| server.name == name), rng.u32(..9)) {
        (_, 0) => {}
        (_, 1) => config.max_buffered = draw_budget(rng),
        (Some(at), 2) => drop(config.servers.remove(at)),
        (Some(at), 3..6) => config.servers[at] = revised(&config.servers[at], rng),
        (Some(at), _) => config.servers[at] = server(name, rng),
        (None, _) => config.servers.push(server(name, rng)),
    }
    config
}

pub fn identity(name: &str, key: Option<&str>) -> Identity {
    let credentials = key.map(|key| [(HEADER.into(), key.into())].into());
    Identity { caller: Caller::named(name), credentials }
}

pub fn any_key(rng: &mut Rng) -> Option<&'static str> {
    pick(rng, &[Some("k1"), Some("k1"), Some("k2"), Some("k2"), Some("k3"), None])
}
