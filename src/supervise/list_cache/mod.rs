//! The handshakes and lists of servers that start on demand, on disk. Only the main thread comes
//! here. Whatever goes wrong costs no more than a child's start, and one warning.

mod directory;
mod seal;

use std::io;
use std::path::Path;
use std::time::Instant;

use directory::Directory;
use seal::Seal;

use crate::route::{Backend, Origin, Part, Plan, Save};

#[derive(Default)]
pub struct ListCache {
    directory: Option<Directory>,
    has_warned: bool,
}

impl ListCache {
    /// Gives each server that is new, or has a new key, what the disk has of it.
    pub fn load(&mut self, plan: &Plan) {
        let path = plan.config.list_cache.as_deref();
        if self.directory.as_ref().map(Directory::path) != path {
            *self = ListCache { directory: path.map(Directory::new), has_warned: false };
        }
        for backend in &plan.backends {
            let loaded = self.directory.as_ref().map_or(Ok(()), |from| load(backend, from));
            self.report("read", loaded);
        }
    }

    pub fn save(&mut self, save: Save) {
        let saved = self.directory.as_mut().map_or(Ok(()), |to| store(save, to));
        self.report("write", saved);
    }

    fn report(&mut self, verb: &str, outcome: io::Result<()>) {
        if let Err(error) = outcome
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let path = self.directory.as_ref().map_or(Path::new(""), Directory::path).display();
            log::warn!(
                "cannot {verb} lists in {path}: {error}; servers may have to start to give theirs \
                 (list-cache)"
            );
        }
    }
}

/// Removes every server's entries from the cache at `path`.
pub fn forget_lists(path: &Path) -> io::Result<()> {
    Directory::new(path).clear()
}

fn load(backend: &Backend, from: &Directory) -> io::Result<()> {
    let parts = backend.take_unloaded();
    if parts.is_empty() {
        return Ok(());
    }
    let Some(key) = from.key()? else { return Ok(()) };
    // A restart says that the server's code may have changed.
    let is_void = backend.origin != Origin::Config && parts.contains(&Part::Handshake);
    let load_part = |part| {
        let seal = Seal::new(&key, &backend.spec, part);
        if is_void {
            return from.remove(seal.name());
        } else if !backend.spec.watch.is_empty() {
            // Its sources may have changed while nobody watched them.
            return Ok(());
        }
        let Some((sealed, age)) = from.read(seal.name())? else { return Ok(()) };
        let damaged = || io::Error::other("an entry is damaged, or of another version");
        backend.restore(part, seal.open(sealed).ok_or_else(damaged)?, age, Instant::now());
        Ok(())
    };
    parts.into_iter().map(load_part).reduce(Result::and).unwrap_or(Ok(()))
}

fn store(Save { server, part, content }: Save, to: &mut Directory) -> io::Result<()> {
    let seal = Seal::new(&to.make_key()?, &server, part);
    match content {
        Some(content) => to.write(seal.name(), &seal.close(content)?),
        None => to.remove(seal.name()),
    }
}
