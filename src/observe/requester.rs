//! Who made a call, and from where. One [`Requester`] is shared by all of a client's calls, so that
//! a call allocates and hashes nothing for it.

use std::net::IpAddr;
use std::sync::OnceLock;

use aws_lc_rs::digest::{SHA256, digest};

use crate::config::units::hex;
use crate::wire::Raw;

/// How many bytes are kept of a client's name, and of its version.
const MAX_CLIENT: usize = 128;

pub struct Requester {
    pub caller: Option<String>,
    /// The connection's peer. `None` on stdio or a Unix socket.
    pub address: Option<IpAddr>,
    pub client: ClientName,
    /// The [`fingerprint`] of its session's id.
    pub session: Option<String>,
    audited: OnceLock<Vec<u8>>,
}

/// What a client says that it is. Nothing checks it.
#[derive(Clone, Default)]
pub struct ClientName {
    pub name: Option<String>,
    pub version: Option<String>,
}

impl Requester {
    /// `session` is the id itself, which is not kept.
    pub fn new(
        caller: Option<&str>,
        address: Option<IpAddr>,
        client: ClientName,
        session: Option<&[u8]>,
    ) -> Requester {
        Requester {
            caller: caller.map(str::to_owned),
            address: address.map(|address| address.to_canonical()),
            client,
            session: session.map(fingerprint),
            audited: OnceLock::new(),
        }
    }

    /// Its members in a line of the audit log, which are formatted only once.
    pub(super) fn audited(&self, format: fn(&Requester) -> Vec<u8>) -> &[u8] {
        self.audited.get_or_init(|| format(self))
    }

    /// Whether it describes a request from this caller at this address.
    pub fn is_from(&self, caller: &str, address: Option<IpAddr>) -> bool {
        self.caller.as_deref() == Some(caller)
            && self.address == address.map(|address| address.to_canonical())
    }
}

impl ClientName {
    /// `info` is the protocol's `clientInfo`.
    pub fn from_json(info: Raw) -> ClientName {
        let member = |key| {
            let text = info.get(key)?.text()?;
            let end = (0..=text.len().min(MAX_CLIENT)).rfind(|&at| text.is_char_boundary(at))?;
            Some(text[..end].to_owned())
        };
        ClientName { name: member("name"), version: member("version") }
    }
}

/// Stands for an id that must not be shown: the first 16 hexadecimal digits of its SHA-256.
pub fn fingerprint(id: &[u8]) -> String {
    hex(&digest(&SHA256, id).as_ref()[..8])
}
