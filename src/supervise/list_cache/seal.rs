//! The name and the encryption of one entry. Both come from the directory's key and from all that
//! the child could see, so only one who knows the command and its variables can find or read it.
//!
//! An entry is [`MAGIC`], a nonce, and the content under AES-256-GCM. This is a stored format.

use std::ffi::OsStr;
use std::io;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;

use crate::access::random;
use crate::config::units::hex;
use crate::config::{Launch, Scope, Server, variables};
use crate::route::Part;

/// Its last digit is the version. Names depend on it too, so versions do not replace each other's.
const MAGIC: &[u8] = b"standpipe lists 1\n";

pub struct Seal {
    name: String,
    secret: hmac::Tag,
}

impl Seal {
    pub fn new(key: &[u8], server: &Server, part: Part) -> Seal {
        let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
        // With the lengths, no bytes can move from one word or group to the next.
        let mut add = |words: &[&[u8]]| {
            context.update(&(words.len() as u64).to_be_bytes());
            for word in words {
                context.update(&(word.len() as u64).to_be_bytes());
                context.update(word);
            }
        };
        add(&[MAGIC, part.name().as_bytes()]);
        match &server.sharing {
            Some(sharing) if part == Part::Handshake => add(&[&sharing.handshake_key()]),
            Some(sharing) => add(&[&sharing.lists_key()]),
            None => add_identity(server, add),
        }
        let identity = hmac::Key::new(hmac::HMAC_SHA256, context.sign().as_ref());
        let name = hex(&hmac::sign(&identity, b"name").as_ref()[..16]);
        Seal { name, secret: hmac::sign(&identity, b"content") }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, self.secret.as_ref()).ok().map(LessSafeKey::new)
    }

    pub fn close(&self, mut content: Vec<u8>) -> io::Result<Vec<u8>> {
        let nonce = random::<NONCE_LEN>();
        let sealed = self.cipher().and_then(|cipher| {
            let nonce = Nonce::assume_unique_for_key(nonce);
            cipher.seal_in_place_append_tag(nonce, Aad::empty(), &mut content).ok()
        });
        sealed.ok_or_else(|| io::Error::other("an entry could not be encrypted"))?;
        Ok([MAGIC, &nonce, &content].concat())
    }

    /// `None` unless `entry` is exactly what [`Seal::close`] gave.
    pub fn open(&self, mut entry: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = *entry.strip_prefix(MAGIC)?.first_chunk::<NONCE_LEN>()?;
        let (nonce, sealed) = (Nonce::assume_unique_for_key(nonce), MAGIC.len() + NONCE_LEN);
        Some(self.cipher()?.open_in_place(nonce, Aad::empty(), &mut entry[sealed..]).ok()?.to_vec())
    }
}

fn add_identity(server: &Server, mut add: impl FnMut(&[&[u8]])) {
    fn bytes(word: &impl AsRef<OsStr>) -> &[u8] {
        word.as_ref().as_encoded_bytes()
    }
    let Launch { program, args, env, cwd, .. } = &server.launch;
    let cwd = cwd.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_default();
    let revision = server.child_revision.map_or("", |revision| revision.as_str());
    add(&[bytes(program), bytes(&cwd), &[server.capabilities.0], revision.as_bytes()]);
    add(&args.iter().map(bytes).collect::<Vec<_>>());
    // A service's manager gives each run new values of some, as each terminal does.
    let env = env.iter().filter(|(name, _)| variables::is_compared(name, Scope::Project, &[]));
    add(&env.flat_map(|(name, value)| [bytes(name), bytes(value)]).collect::<Vec<_>>());
    if server.launch.is_confined() {
        add(&[format!("{:?}", (&server.launch.sandbox, &server.launch.user)).as_bytes()]);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;
    use crate::config::Sharing;
    use crate::mcp::{Revision, ServerInfo};
    use crate::wire::Raw;

    const KEY: &[u8] = &[7; 32];
    /// Names, and entries in base64.
    const HANDSHAKE: (&str, &str) = (
        "7e59f9da1eb0aaa56ab611706756d3b4",
        "c3RhbmRwaXBlIGxpc3RzIDEKAAECAwQFBgcICQoLcTyWqlcXxFnPpFm+bIQ2YtBdarW4ZE9Dl8U976m0gJnKOyJh\
         2TykiqWsCB/lJ4HjsqV4csNfj8BGYCMa4Kin8na2ExGJRCk21zor9j1SZrDi6jYoGx3In0iYmvbHr/X8uS7pQ43W\
         7RvVPjNyp7lmG4zROtKQHkXA",
    );
    const TOOLS: (&str, &str) = (
        "f61bf7fef4a2379c340c77d5ad82d96f",
        "c3RhbmRwaXBlIGxpc3RzIDEKAAECAwQFBgcICQoLMVix+HBlBYPkxL5At7FGX/9jMir0tI/y1doxCYeQkGp+aIi+\
         qcDpwlxqdhPYMyWnRDt4UhLTmO7JNeM/5ZXbNob5CR9jcZoDTV7U",
    );

    fn served() -> Server {
        let (args, env) = (vec!["-y".into(), "x".into()], vec![("TOKEN".into(), "t".into())]);
        let cwd = Some("/project".into());
        Server::new("x", Launch { program: "npx".into(), args, env, cwd, ..Launch::default() })
    }

    fn shared() -> Server {
        let sharing = Sharing {
            scope: Scope::Project,
            command: vec!["npx".into(), "x".into()],
            env: vec![("TOKEN".into(), "t".into())],
            project: Some("/project".into()),
            revision: Revision::V2025_06_18,
            capabilities: r#"{"roots":{}}"#.into(),
            initialize: b"{}".into(),
            roots: Some(r#"{"result":{"roots":[]}}"#.into()),
        };
        Server { sharing: Some(Arc::new(sharing)), ..served() }
    }

    fn open(server: &Server, part: &str, (name, entry): (&str, &str)) -> Vec<u8> {
        let seal = Seal::new(KEY, server, Part::all().find(|it| it.name() == part).unwrap());
        assert_eq!(seal.name(), name);
        seal.open(BASE64_STANDARD.decode(entry).unwrap()).unwrap()
    }

    #[test]
    fn entries_of_version_1_are_found_and_opened() {
        let handshake = open(&served(), "handshake", HANDSHAKE);
        let info = ServerInfo::from_discover(Raw(&handshake)).unwrap();
        assert_eq!((&*info.name, info.revision), ("x", Revision::V2025_06_18));
        assert_eq!(info.stored(), handshake);
        let tools = open(&shared(), "tools", TOOLS);
        assert_eq!(tools, br#"{"revision":"2025-06-18","result":{"tools":[{"name":"t"}]}}"#);
    }

    #[test]
    fn an_entry_opens_only_whole_and_under_its_own_key_server_and_part() {
        let seal = Seal::new(KEY, &served(), Part::Handshake);
        let entry = seal.close(b"content".into()).unwrap();
        assert_eq!(seal.open(entry.clone()).unwrap(), b"content");
        for at in 0..entry.len() {
            let mut damaged = entry.clone();
            damaged[at] ^= 1;
            assert_eq!((seal.open(damaged), seal.open(entry[..at].into())), (None, None));
        }
        let mut joined = served();
        joined.launch.args = vec!["-yx".into()];
        for other in [
            Seal::new(&[8; 32], &served(), Part::Handshake),
            Seal::new(KEY, &joined, Part::Handshake),
            Seal::new(KEY, &served(), Part::all().last().unwrap()),
        ] {
            assert_ne!(other.name(), seal.name());
            assert_eq!(other.open(entry.clone()), None);
        }
    }
}
