//! The file that keeps the session secret. How it is read is a stored format: a file from an
//! earlier release must give the same secret.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::bytes::without_bom;
use super::signer::{Signer, random};
use crate::config::directories;
use crate::config::units::hex;
use crate::sys;

const MIN_SECRET: usize = 16;

/// Reads the secret, making it if the file is missing. With no file given it lives in the
/// user's state directory or, where there is none to write to, in memory.
pub fn load_signer(file: Option<&Path>) -> Result<Signer, String> {
    let path = file.map(Path::to_owned).or_else(default_file);
    let name = path.as_ref().map_or(String::new(), |path| format!(" {}", path.display()));
    let found = path.ok_or_else(|| io::Error::other("there is no home directory"));
    match found.and_then(|path| read_or_make(&path)) {
        Ok(bytes) => match without_bom(&bytes).trim_ascii() {
            secret if secret.len() >= MIN_SECRET => Ok(Signer::new(secret)),
            _ => Err(format!(
                "--session-secret-file{name}: the secret is shorter than {MIN_SECRET} bytes; \
                 remove the file to have one made"
            )),
        },
        Err(error) if file.is_some() => Err(format!("--session-secret-file{name}: {error}")),
        Err(error) => {
            log::warn!(
                "cannot keep the session secret{name}: {error}; sessions will not outlive \
                 this process (--session-secret-file)"
            );
            Ok(Signer::new(&random::<32>()))
        }
    }
}

pub(super) fn default_file() -> Option<PathBuf> {
    Some(directories::state()?.join("session-secret"))
}

fn read_or_make(path: &Path) -> io::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        found => return found,
    }
    if let Some(directory) = path.parent() {
        sys::make_private_directory(directory)?;
    }
    // A link appears whole and never replaces a file: of replicas that start together one wins,
    // and all read its secret.
    let name = path.with_file_name(format!(".secret-{}", hex(&random::<8>())));
    let secret = format!("{}\n", hex(&random::<32>()));
    let temporary = sys::Temporary::write(name, secret.as_bytes())?;
    temporary.file().sync_all()?;
    match fs::hard_link(temporary.path(), path) {
        Ok(()) => log::info!("made a session secret in {}", path.display()),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    fs::read(path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn those_that_start_together_make_one_private_secret() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("state/secret");
        let start = std::sync::Barrier::new(8);
        let signed = std::thread::scope(|scope| {
            let sign = || {
                start.wait();
                load_signer(Some(&path)).unwrap().sign(&[], b"")
            };
            [(); 8].map(|()| scope.spawn(sign)).map(|thread| thread.join().unwrap())
        });
        assert!(signed.iter().all(|text| *text == signed[0]));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn a_secret_is_the_same_however_an_editor_saved_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}0123456789abcdef\r\n").unwrap();
        let loaded = load_signer(Some(file.path())).unwrap();
        assert_eq!(loaded.sign(&[], b""), Signer::new(b"0123456789abcdef").sign(&[], b""));
        fs::write(&file, "short\n").unwrap();
        assert!(load_signer(Some(file.path())).err().unwrap().contains("shorter than 16"));
    }
}
