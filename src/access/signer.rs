//! Signs values that clients hold for us, and keeps the secret. Both the signature and the
//! reading of the secret file are stored formats: ids from earlier releases must still open.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use subtle::ConstantTimeEq;

use crate::sys;

const TAG: usize = 16;
const MIN_SECRET: usize = 16;

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of random bytes");
    bytes
}

#[derive(Clone)]
pub struct Signer {
    key: hmac::Key,
    secret: Arc<[u8]>,
}

impl Signer {
    pub fn new(secret: &[u8]) -> Signer {
        Signer { key: hmac::Key::new(hmac::HMAC_SHA256, secret), secret: secret.into() }
    }

    /// For the process that takes this one's place.
    pub fn secret(&self) -> &[u8] {
        &self.secret
    }

    /// Reads the secret, making it if the file is missing. With no file given it lives in the
    /// user's state directory or, where there is none to write to, in memory.
    pub fn load(file: Option<&Path>) -> Result<Signer, String> {
        let path = file.map(Path::to_owned).or_else(default_file);
        let name = path.as_ref().map_or(String::new(), |path| format!(" {}", path.display()));
        let found = path.ok_or_else(|| io::Error::other("there is no home directory"));
        match found.and_then(|path| read_or_make(&path)) {
            Ok(bytes) => match super::without_bom(&bytes).trim_ascii() {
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

    /// The payload, which stays readable, and a tag over it and `bound_to`, in base64url.
    pub fn sign(&self, bound_to: &[&[u8]], payload: &[u8]) -> String {
        let tag = self.tag(bound_to, payload);
        URL_SAFE_NO_PAD.encode([payload, &tag.as_ref()[..TAG]].concat())
    }

    /// The payload, if `text` is exactly what `sign` gave for the same `bound_to`.
    pub fn open(&self, bound_to: &[&[u8]], text: &[u8]) -> Option<Vec<u8>> {
        // This engine refuses padding and stray bits, so a deleted id has no second spelling.
        let mut bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let length = bytes.len().checked_sub(TAG)?;
        let tag = self.tag(bound_to, &bytes[..length]);
        let genuine = bool::from(tag.as_ref()[..TAG].ct_eq(&bytes[length..]));
        bytes.truncate(length);
        genuine.then_some(bytes)
    }

    /// The payload, unchecked.
    pub fn peek(text: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        bytes.truncate(bytes.len().checked_sub(TAG)?);
        Some(bytes)
    }

    fn tag(&self, bound_to: &[&[u8]], payload: &[u8]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.key);
        // Each part follows its length, so that no bytes can move from one to the next.
        for part in bound_to.iter().chain([&payload]) {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        context.sign()
    }
}

pub(super) fn default_file() -> Option<PathBuf> {
    Some(crate::config::directories::state()?.join("session-secret"))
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
    let name = path.with_file_name(format!(".secret-{}", super::hex(&random::<8>())));
    let secret = format!("{}\n", super::hex(&random::<32>()));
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
    fn a_value_opens_only_with_its_secret_and_bindings() {
        let signer = Signer::new(b"one");
        let text = signer.sign(&[b"ab", b"c"], b"payload").into_bytes();
        assert_eq!(signer.open(&[b"ab", b"c"], &text).unwrap(), b"payload");
        assert_eq!(signer.open(&[b"a", b"bc"], &text), None);
        assert_eq!(signer.open(&[b"ab"], &text), None);
        assert_eq!(Signer::new(b"two").open(&[b"ab", b"c"], &text), None);
    }

    #[test]
    fn a_value_has_one_spelling() {
        let signer = Signer::new(b"one");
        let text = signer.sign(&[], b"abc").into_bytes();
        for at in 0..text.len() {
            assert_eq!(signer.open(&[], &text[..at]), None);
            for byte in (0..=255).filter(|&byte| byte != text[at]) {
                let mut other = text.clone();
                other[at] = byte;
                assert_eq!(signer.open(&[], &other), None);
            }
        }
        assert_eq!(signer.open(&[], &[&text[..], b"=="].concat()), None);
    }

    #[test]
    fn those_that_start_together_make_one_private_secret() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("state/secret");
        let start = std::sync::Barrier::new(8);
        let signed = std::thread::scope(|scope| {
            let sign = || {
                start.wait();
                Signer::load(Some(&path)).unwrap().sign(&[], b"")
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
        let loaded = Signer::load(Some(file.path())).unwrap();
        assert_eq!(loaded.sign(&[], b""), Signer::new(b"0123456789abcdef").sign(&[], b""));
        fs::write(&file, "short\n").unwrap();
        assert!(Signer::load(Some(file.path())).err().unwrap().contains("shorter than 16"));
    }
}
