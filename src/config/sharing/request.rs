//! What one `share` asks of the daemon, and the server that this comes to once its client has said
//! what it is.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Scope, Sharing, variables};
use crate::config::{Launch, Server};
use crate::mcp::{Capabilities, Revision};
use crate::wire::Raw;

/// A client that had started the server itself would have no limits but its own, so these are
/// there only to bound what the daemon holds.
const TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
pub const MAX_SHARED_MESSAGE: usize = 128 << 20;

/// No `Debug`: it holds secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct ShareRequest {
    pub scope: Scope,
    pub name: String,
    /// How long the child outlives this client, if it is the last.
    pub idle: Duration,
    /// Absolute globs.
    pub watch: Vec<OsString>,
    pub ignore_env: Vec<String>,
    pub program: OsString,
    pub args: Vec<OsString>,
    /// Sorted by name.
    pub env: Vec<(OsString, OsString)>,
    /// The child's working directory. `None` if it has been deleted.
    pub directory: Option<OsString>,
    /// Its device and inode, which tell it from an earlier directory at the same path.
    pub directory_id: (u64, u64),
}

impl ShareRequest {
    /// The server for a client of this revision, whose `initialize` has or would have these params.
    pub fn server(&self, revision: Revision, initialize: Raw, roots: Option<String>) -> Server {
        let declared = initialize.get("capabilities").filter(|all| all.is_object());
        let mut capabilities = declared.unwrap_or(Raw(b"{}")).0.to_vec();
        if self.scope == Scope::User {
            capabilities = Raw(&capabilities).edit(&[("roots", None)]);
        }
        let those = |wanted: &dyn Fn(&OsString) -> bool| {
            self.env.iter().filter(|(name, _)| wanted(name)).cloned().collect()
        };
        let cwd = self.directory.clone().map(PathBuf::from);
        let mut compared: Vec<_> =
            those(&|name| variables::is_compared(name, self.scope, &self.ignore_env));
        if !self.ignore_env.is_empty() {
            compared.push(("--ignore-env".into(), self.ignore_env.join("\0").into()));
            compared.sort();
        }
        let sharing = Sharing {
            scope: self.scope,
            command: [&self.program].into_iter().chain(&self.args).cloned().collect(),
            env: compared,
            project: cwd.clone().filter(|_| self.scope != Scope::User),
            revision,
            capabilities: in_order(Raw(&capabilities)),
            initialize: initialize.edit(&[("capabilities", Some(&capabilities))]),
            roots,
        };
        let (program, args) = (self.program.clone(), self.args.clone());
        let env = those(&|name| variables::is_passed(name, self.scope));
        Server {
            capabilities: Capabilities::from_json(Raw(&capabilities)),
            lazy: true,
            timeout: TIMEOUT,
            max_message: MAX_SHARED_MESSAGE,
            watch: self.watch.iter().map(|glob| Path::new(glob).into()).collect(),
            sharing: Some(Arc::new(sharing)),
            ..Server::new(&self.name, Launch { program, args, env, cwd, ..Launch::default() })
        }
    }
}

/// JSON in one spelling, so that equal values compare equal. What serde_json cannot hold, such as
/// a lone surrogate, stays as it was written.
pub fn in_order(json: Raw) -> String {
    match serde_json::from_slice::<serde_json::Value>(json.0) {
        Ok(mut value) => {
            value.sort_all_objects();
            value.to_string()
        }
        Err(_) => String::from_utf8_lossy(json.0).into_owned(),
    }
}
