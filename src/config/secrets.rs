//! The files of standpipe's own that no sandboxed child may reach.

use std::path::PathBuf;
use std::sync::Arc;

use super::directories;
use super::gateway::{Config, Listen};
use super::sandbox::Sandbox;

/// The directories in which any standpipe of this user keeps secrets, sockets or what it trusts.
pub fn own_directories() -> Vec<PathBuf> {
    let all = [directories::state(), directories::default_state(), directories::cache()];
    all.into_iter().flatten().chain(directories::for_sockets()).collect()
}

/// The same, with the files that `config` names.
pub fn paths(config: &Config) -> Vec<PathBuf> {
    let access = &config.access;
    let files = [
        access.token_file.clone(),
        access.session_secret_file.clone(),
        // The names of the default files of grants start so.
        access.session_secret_file.as_ref().map(|secret| secret.with_file_name("grants")),
        access.grants_file.clone(),
        access.tls.as_ref().map(|(_, key)| key.clone()),
        access.jwks.as_ref().map(PathBuf::from).filter(|path| path.is_absolute()),
        config.audit_log.clone(),
        config.control.clone(),
        config.list_cache.clone(),
    ];
    let sockets = config.listen.iter().filter_map(|listen| match listen {
        Listen::Unix(path) => Some(path.clone()),
        _ => None,
    });
    files.into_iter().flatten().chain(sockets).chain(own_directories()).collect()
}

/// For a reload that goes on with some of the files that the last configuration named.
pub fn add_in_use(config: &mut Config) {
    let in_use = paths(config);
    for server in config.servers.iter_mut().filter(|server| server.launch.sandbox.is_some()) {
        if let Some(Sandbox { secrets, .. }) = &mut Arc::make_mut(server).launch.sandbox {
            let missing: Vec<_> = in_use.iter().filter(|it| !secrets.contains(it)).collect();
            secrets.extend(missing.into_iter().cloned());
        }
    }
}
