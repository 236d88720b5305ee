//! What one `share` asks of the daemon, and the server that this comes to once its client has said
//! what it is.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Scope, Sharing, variables};
use crate::config::{Launch, Sandbox, Server, sandbox};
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
    pub max_child_memory: Option<usize>,
    pub program: OsString,
    pub args: Vec<OsString>,
    /// Sorted by name.
    pub env: Vec<(OsString, OsString)>,
    /// The child's working directory. `None` if it has been deleted.
    pub directory: Option<OsString>,
    /// Its device and inode, which tell it from an earlier directory at the same path.
    pub directory_id: (u64, u64),
    /// A daemon that would ignore it has an earlier greeting, and is sent nothing.
    pub sandbox: Option<Sandbox>,
}

impl ShareRequest {
    /// How its child is started.
    pub fn launch(&self) -> Launch {
        let is_passed = |name: &OsString| {
            variables::is_passed(name, self.scope)
                && !(self.sandbox.is_some() && sandbox::names_own_directory(name))
        };
        Launch {
            program: self.program.clone(),
            args: self.args.clone(),
            env: self.env.iter().filter(|(name, _)| is_passed(name)).cloned().collect(),
            cwd: self.directory.clone().map(PathBuf::from),
            sandbox: self.sandbox.clone(),
            ..Launch::default()
        }
    }

    /// The server for a client of this revision, whose `initialize` has or would have these params.
    pub fn server(&self, revision: Revision, initialize: Raw, roots: Option<String>) -> Server {
        let declared = initialize.get("capabilities").filter(|all| all.is_object());
        let mut capabilities = declared.unwrap_or(Raw(b"{}")).0.to_vec();
        if self.scope == Scope::User {
            capabilities = Raw(&capabilities).edit(&[("roots", None)]);
        }
        let launch = self.launch();
        let mut compared = self.env.clone();
        compared.retain(|(name, _)| variables::is_compared(name, self.scope, &self.ignore_env));
        if !self.ignore_env.is_empty() {
            compared.push(("--ignore-env".into(), self.ignore_env.join("\0").into()));
        }
        // No real variable holds a NUL, so none can stand in for this.
        compared
            .extend(self.sandbox.iter().map(|it| ("--sandbox".into(), format!("{it:?}\0").into())));
        compared.sort();
        let sharing = Sharing {
            scope: self.scope,
            command: [&self.program].into_iter().chain(&self.args).cloned().collect(),
            env: compared,
            project: launch.cwd.clone().filter(|_| self.scope != Scope::User),
            revision,
            capabilities: in_order(Raw(&capabilities)),
            initialize: initialize.edit(&[("capabilities", Some(&capabilities))]),
            roots,
        };
        Server {
            capabilities: Capabilities::from_json(Raw(&capabilities)),
            lazy: true,
            max_child_memory: self.max_child_memory,
            timeout: TIMEOUT,
            max_message: MAX_SHARED_MESSAGE,
            watch: self.watch.iter().map(|glob| Path::new(glob).into()).collect(),
            sharing: Some(Arc::new(sharing)),
            ..Server::new(&self.name, launch)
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
