//! What the clients of one of the daemon's servers have in common. Its children are told these
//! things as if by one client, and clients that differ in any of them get different servers.

mod request;
pub mod variables;

use std::ffi::OsString;
use std::path::PathBuf;

use aws_lc_rs::digest::{Context, SHA256};
pub use request::{MAX_SHARED_MESSAGE, ShareRequest, in_order};

use crate::mcp::{Capabilities, Revision};
use crate::wire::Raw;

/// Which clients may share a child.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Project,
    User,
    Session,
}

impl Scope {
    pub const ALL: [Scope; 3] = [Scope::Project, Scope::User, Scope::Session];

    pub fn as_str(self) -> &'static str {
        match self {
            Scope::Project => "project",
            Scope::User => "user",
            Scope::Session => "session",
        }
    }
}

/// No `Debug`: it holds secrets.
#[derive(Clone, PartialEq)]
pub struct Sharing {
    pub scope: Scope,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The variables that are compared, sorted by name. `--ignore-env` counts as one, since a client
    /// that has not given it has not agreed to get another's values. So does a sandbox.
    pub env: Vec<(OsString, OsString)>,
    /// The clients' working directory. `None` in the user's scope.
    pub project: Option<PathBuf>,
    pub revision: Revision,
    /// The clients' capabilities, as JSON with its keys in order.
    pub capabilities: String,
    /// The params of the `initialize` that a child is sent. They name the first client, and so are
    /// not compared.
    pub initialize: Vec<u8>,
    /// The clients' answer to `roots/list`: an object with a `result` or an `error`. `None` until
    /// one has been asked, and for clients that have no roots.
    pub roots: Option<String>,
}

impl Sharing {
    /// Whether its children are told that the clients have roots.
    pub fn has_roots(&self) -> bool {
        Capabilities::from_json(Raw(self.capabilities.as_bytes())).contains(Capabilities::ROOTS)
    }

    pub fn differs_only_in_roots(&self, other: &Sharing) -> bool {
        let Sharing {
            scope,
            command,
            env,
            project,
            revision,
            capabilities,
            initialize: _,
            roots: _,
        } = other;
        (&self.scope, &self.command, &self.revision, &self.project)
            == (scope, command, revision, project)
            && (&self.capabilities, &self.env) == (capabilities, env)
    }

    /// A digest of all that a child can know when it answers the handshake.
    pub fn handshake_key(&self) -> [u8; 32] {
        self.digest(None)
    }

    /// The key of the server's lists. It covers the roots too, on which a list may depend.
    pub fn lists_key(&self) -> [u8; 32] {
        self.digest(self.roots.as_deref())
    }

    fn digest(&self, roots: Option<&str>) -> [u8; 32] {
        let project = self.project.iter().map(|path| path.as_os_str());
        let env = self.env.iter().flat_map(|(name, value)| [name, value]);
        let client = [self.revision.as_str(), &self.capabilities].into_iter().chain(roots);
        let groups: [Vec<&[u8]>; 4] = [
            self.command.iter().map(|word| word.as_encoded_bytes()).collect(),
            env.map(|word| word.as_encoded_bytes()).collect(),
            project.map(|path| path.as_encoded_bytes()).collect(),
            client.map(str::as_bytes).collect(),
        ];
        let mut digest = Context::new(&SHA256);
        for group in groups {
            // With the lengths, no bytes can move from one part to the next.
            digest.update(&(group.len() as u64).to_be_bytes());
            for part in group {
                digest.update(&(part.len() as u64).to_be_bytes());
                digest.update(part);
            }
        }
        let digest = digest.finish();
        std::array::from_fn(|at| digest.as_ref()[at])
    }
}
