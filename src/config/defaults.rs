//! The value of each setting that nobody has set. `--help` and the manual read them from here.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use super::name::{prefix, slug};
use super::{Access, Config, Launch, Listen, LogFormat, Mode, Server, ToolFilter};
use crate::mcp::{Capabilities, Transport};

pub const MAX_THREADS: usize = 256;
const MAX_MESSAGE: usize = 32 << 20;
const SESSION_IDLE: Duration = Duration::from_secs(30 * 60);

impl Config {
    pub fn new(servers: Vec<Arc<Server>>) -> Config {
        Config {
            listen: vec![Listen::Tcp(SocketAddr::from((Ipv4Addr::LOCALHOST, 8808)))],
            stdio: false,
            threads: std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS),
            transports: Transport::ALL.to_vec(),
            strict_transports: false,
            max_message: MAX_MESSAGE,
            max_sessions: 100_000,
            max_connections: 50_000,
            session_idle: SESSION_IDLE,
            keepalive: Duration::from_secs(15),
            head_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(30),
            list_wait: Duration::from_secs(10),
            drain_timeout: Duration::from_secs(30),
            access: Access::default(),
            log_level: log::LevelFilter::Info,
            log_format: LogFormat::Text,
            access_log: false,
            merged: false,
            servers,
        }
    }
}

impl Server {
    pub fn new(name: &str, launch: Launch) -> Server {
        let slug = slug(name);
        Server {
            name: name.to_owned(),
            prefix: prefix(&slug),
            slug,
            launch,
            mode: Mode::Shared,
            pool: 1,
            max_in_flight: 1024,
            max_queue: 4096,
            max_children: 64,
            max_message: MAX_MESSAGE,
            timeout: Duration::from_secs(5 * 60),
            session_idle: SESSION_IDLE,
            capabilities: Capabilities::SAMPLING.with(Capabilities::ELICIT_FORM),
            child_revision: None,
            lazy: false,
            idle: None,
            required: false,
            tools: ToolFilter::default(),
            allow_callers: None,
            env_from_header: Vec::new(),
            envelope: false,
            upstream: None,
        }
    }
}
