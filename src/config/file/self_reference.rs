//! Recognizes an entry that leads back to this standpipe. Once a client points at the gateway,
//! its file has such an entry, and serving it would recurse without end.

use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use crate::config::environment::Environment;
use crate::config::gateway::{Config, Listen};
use crate::config::inheritance::SERVING;
use crate::config::url::Url;

/// The value of [`SERVING`] for the children of `files`. It catches a loop through a wrapper
/// script: the standpipe that the script starts finds its own file in the list, and fails.
pub fn serving_list(files: &[PathBuf], environment: &Environment) -> Result<OsString, String> {
    let mut list = environment.variables.get(OsStr::new(SERVING)).cloned().unwrap_or_default();
    let above = list.to_string_lossy().into_owned();
    for file in files.iter().map(|file| file.to_string_lossy()) {
        if above.lines().any(|served| served == file) {
            return Err(format!(
                "{file} is served by a standpipe that started this one ({SERVING})"
            ));
        }
        list.push(format!("{file}\n"));
    }
    Ok(list)
}

/// Whether `url` is an MCP route of this gateway.
pub fn is_own_url(url: &str, config: &Config) -> bool {
    let url = url.split(['?', '#']).next().unwrap_or(url).trim_end_matches('/');
    let is_route = |path: &str| {
        let first = path.strip_prefix('/').and_then(|path| path.split('/').next());
        matches!(first, Some("mcp" | "sse" | "servers" | "t"))
    };
    let Ok(url) = Url::parse(url) else { return false };
    let public = config.access.public_url.as_deref().and_then(|public| Url::parse(public).ok());
    let public = public.filter(|public| public.origin() == url.origin());
    if public.is_some_and(|public| url.path().strip_prefix(public.path()).is_some_and(is_route)) {
        return true;
    }
    let Some(default_port) = url.default_port() else { return false };
    let port = url.port().unwrap_or(default_port);
    let reaches = |bound: IpAddr| match url.ip() {
        Some(ip) => ip == bound || bound.is_unspecified() && ip.is_loopback(),
        None => {
            url.host().eq_ignore_ascii_case("localhost")
                && (bound.is_loopback() || bound.is_unspecified())
        }
    };
    let bound = |listen: &Listen| matches!(listen, Listen::Tcp(at) if at.port() == port && reaches(at.ip()));
    is_route(url.path()) && config.listen.iter().any(bound)
}

/// Whether a command line, run in `cwd`, serves one of `files` or connects to this gateway.
pub fn is_own_command(words: &[String], cwd: &Path, files: &[PathBuf], config: &Config) -> bool {
    // A shell's script is one argument, so its words are looked at too.
    let within = words.iter().flat_map(|word| word.split_whitespace());
    let words: Vec<&str> = words.iter().map(String::as_str).chain(within).collect();
    let is_file = |word: &&str| {
        let path = word.trim_start_matches("--config=").trim_matches(['"', '\'']);
        cwd.join(path).canonicalize().is_ok_and(|path| files.contains(&path))
    };
    let serves = words.contains(&"serve") && words.iter().any(|word| word.starts_with("--config"));
    serves && words.iter().any(is_file) || words.iter().any(|word| is_own_url(word, config))
}
