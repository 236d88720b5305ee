//! Runs `npx` and `uvx` commands in a sandbox that may have no network.
//!
//! The package manager installs the package first, in a sandbox of its own: it has the network and
//! its own settings, and none of the server's files or variables. The package's program is then
//! run from there, and cannot change it.

mod manager;
mod npx;
mod store;
mod uvx;

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use aws_lc_rs::digest::{SHA256, digest};

use super::grants::Grants;
use super::job::{Job, Target};
use super::paths::name;
use super::remove::remove_tree;
use crate::config::Sandbox;
use crate::config::units::hex;
use crate::sys;
use manager::{Context, Manager};
pub use store::Package;
use store::Store;

/// The variables that any package manager gets, in either case.
const REACHING: [&str; 7] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
];

/// If `target` is `npx` or `uvx`, makes it the package's program.
pub fn provide(
    job: &Job,
    scratch: &Path,
    grants: &Grants,
    target: &mut Target,
) -> Result<Option<Package>, String> {
    let has_network = job.sandbox.as_ref().is_some_and(|sandbox| sandbox.network);
    let context = Context { home: job.home.as_deref(), has_network, grants };
    let words: Vec<_> = target.args.iter().map(|arg| arg.to_string_lossy().into_owned()).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let manager: Option<Box<dyn Manager>> = match (name(&target.program), &words[..]) {
        ("npx", _) => match npx::Npx::parse(&words, context) {
            Some(npx) if npx.run_installed(target) => return Ok(None),
            npx => npx.map(|npx| Box::new(npx) as _),
        },
        ("uvx", words) | ("uv", ["tool", "run", words @ ..]) => {
            uvx::Uvx::parse(words, context).map(|uvx| Box::new(uvx) as _)
        }
        _ => return Ok(None),
    };
    let Some(manager) = manager else {
        if !has_network {
            let program = name(&target.program);
            eprintln!(
                "standpipe: with these arguments {program} gets no download (sandbox-network)"
            );
        }
        return Ok(None);
    };
    let is_passed = |name: &OsString| {
        let name = name.to_string_lossy().to_uppercase();
        name == "PATH" || REACHING.contains(&&*name) || name.starts_with(manager.variable_prefix())
    };
    let mut env = target.env.clone();
    env.retain(|name, _| is_passed(name));
    // One server's credential for a registry must not fetch for another.
    let own: Vec<_> = env.iter().filter(|(name, _)| *name != "PATH").collect();
    let identity = format!("{:?}", (&target.program, manager.request(), has_network, own));
    let hash = digest(&SHA256, identity.as_bytes());
    let key = hex(&hash.as_ref()[..16]);
    // With no cache to write to, each start has its own download.
    let places = job.cache.iter().map(PathBuf::as_path).chain([scratch]);
    let mut stores = places.map(|place| Store::open(&place.join("packages-1").join(&key)));
    let store = stores.find_map(Result::ok).ok_or("cannot make a directory for its package")?;
    let package = store.get(|directory| {
        let command = Target { program: target.program.clone(), args: Vec::new(), env };
        download(job, &*manager, directory, command)
            .map_err(|why| format!("cannot download its package: {why} (sandbox)"))
    })?;
    manager.run(&package.directory, target)?;
    Ok(Some(package))
}

fn download(
    job: &Job,
    manager: &dyn Manager,
    directory: &Path,
    mut command: Target,
) -> io::Result<()> {
    let read = manager.prepare(directory, &mut command)?;
    let Sandbox { secrets, deny_read, .. } = job.sandbox.clone().unwrap_or_default();
    let read = read.into_iter().filter(|path| path.exists()).collect();
    let job = Job {
        sandbox: Some(Sandbox { read, network: true, secrets, deny_read, ..Sandbox::default() }),
        user: None,
        scratch: Some(directory.to_owned()),
        own_cwd: None,
        is_download: true,
        ..job.clone()
    };
    let run = |Target { program, args, env }: &Target| {
        let mut process = job.command(program, args, &Vec::from_iter(env.clone()))?;
        // Our own stdin and stdout are the server's.
        process.current_dir(directory).stdin(Stdio::null()).stdout(io::stderr());
        sys::spawn(&mut process)?.wait()
    };
    let program = name(&command.program);
    eprintln!("standpipe: {program} is downloading the package, in a sandbox of its own");
    let status = run(&command)?;
    if !status.success() {
        return Err(io::Error::other(format!("{program} ended with {status}")));
    }
    let _ = manager.speed_up(directory).as_ref().map(run);
    // They hold the manager's cache, its logs, and perhaps a registry's credential.
    ["home", "tmp"].iter().try_for_each(|it| remove_tree(&directory.join(it)))?;
    let _ = fs::remove_file(directory.join(npx::SETTINGS));
    Ok(())
}
