//! A server's name, revision and capabilities. They are read from its handshake in either era, and
//! written as the handshake's result for a client of either era.

use std::borrow::Cow;

use super::capabilities::TASKS_EXTENSION;
use super::rewrite::ObjectEdit;
use super::{Revision, handshake, item, provisional};
use crate::wire::{Raw, quote};

/// The key in a modern result's `_meta` that names the server.
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";

#[derive(Clone, Debug, PartialEq)]
pub struct ServerInfo {
    pub revision: Revision,
    pub name: String,
    pub version: String,
    /// What a client would have refused in its handshake, and has been repaired.
    pub flaws: item::Flaws,
    capabilities: Vec<u8>,
    server_info: Vec<u8>,
    server_info_member: Vec<u8>,
    /// An object of the members that belong to neither era: `instructions`, and any we do not know.
    rest: Vec<u8>,
}

impl ServerInfo {
    pub fn from_initialize(result: Raw) -> Result<ServerInfo, String> {
        let offered = result.get("protocolVersion");
        let revision = offered.and_then(|offered| Revision::of_server(&offered.unquoted()?));
        let legacy = revision.filter(|revision| !revision.is_modern());
        let revision = legacy.ok_or_else(|| no_common_revision("initialize", offered))?;
        Ok(ServerInfo::new(revision, result))
    }

    /// The revision is a legacy one if the server lists no modern one that we know.
    pub fn from_discover(result: Raw) -> Result<ServerInfo, String> {
        let offered = result.get("supportedVersions");
        let newest = offered.and_then(handshake::pick);
        let revision = newest.ok_or_else(|| no_common_revision("server/discover", offered))?;
        Ok(ServerInfo::new(revision, result))
    }

    /// The merged endpoint before any server has added to it.
    pub fn merged() -> ServerInfo {
        ServerInfo::merged_from("", b"{}")
    }

    /// What the merged endpoint says of itself. It offers every capability of the core protocol,
    /// because a reload may add any server.
    pub fn merged_from(instructions: &str, extensions: &[u8]) -> ServerInfo {
        let core = concat!(
            r#"{"tools":{"listChanged":true},"prompts":{"listChanged":true},"#,
            r#""resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}"#
        );
        let extensions = Some(extensions).filter(|&all| !Raw(all).is_empty());
        let instructions = (!instructions.is_empty()).then(|| quote(instructions));
        let result = Raw(b"{}").edit(&[
            ("capabilities", Some(&Raw(core.as_bytes()).edit(&[("extensions", extensions)]))),
            ("serverInfo", Some(handshake::IDENTITY.as_bytes())),
            ("instructions", instructions.as_ref().map(String::as_bytes)),
        ]);
        ServerInfo::new(Revision::MODERN, Raw(&result))
    }

    fn new(revision: Revision, result: Raw) -> ServerInfo {
        fn object(value: Option<Raw>) -> Raw {
            value.filter(|value| value.is_object()).unwrap_or(Raw(b"{}"))
        }
        let mut flaws = item::Flaws::new();
        let repaired = item::repair(result, item::HANDSHAKE, &mut flaws);
        let result = repaired.as_deref().map_or(result, Raw);
        let modern = result.get("_meta").and_then(|meta| meta.get(SERVER_INFO));
        let info = object(modern.or(result.get("serverInfo")));
        // A modern server need not name itself, but a legacy client must be given both fields.
        let mut server_info = ObjectEdit::new(info);
        let [name, version] = ["name", "version"].map(|key| {
            let text = info.get(key).and_then(Raw::text);
            if text.is_none() {
                server_info.set(key, br#""unknown""#.to_vec());
            }
            text.map_or("unknown".to_owned(), String::from)
        });
        let member =
            format!(r#""{SERVER_INFO}":{{"name":{},"version":{}}}"#, quote(&name), quote(&version));

        let mut rest = ObjectEdit::new(result);
        rest.remove(&["protocolVersion", "capabilities", "serverInfo"]);
        rest.remove(&["supportedVersions", "resultType", "ttlMs", "cacheScope"]);
        rest.remove_nested("_meta", SERVER_INFO);
        ServerInfo {
            revision,
            name,
            version,
            flaws,
            capabilities: object(result.get("capabilities")).0.to_vec(),
            server_info: server_info.into_vec(),
            server_info_member: member.into_bytes(),
            rest: rest.into_vec(),
        }
    }

    /// Whether a capability, such as `["resources", "subscribe"]`, is offered.
    pub fn has(&self, path: &[&str]) -> bool {
        let found = path.iter().try_fold(Raw(&self.capabilities), |value, key| value.get(key));
        found.is_some_and(|value| value.is_object() || value.is_true())
    }

    pub fn is_provisional(&self) -> bool {
        provisional::is_marked(Raw(&self.rest))
    }

    pub fn instructions(&self) -> Option<Cow<'_, str>> {
        Raw(&self.rest).get("instructions")?.text()
    }

    pub fn extensions(&self) -> Option<Raw<'_>> {
        Raw(&self.capabilities).get("extensions")
    }

    /// The member for a modern result's `_meta`. It has only the name and version, because icons
    /// and the like would enlarge every reply.
    pub fn server_info_member(&self) -> &[u8] {
        &self.server_info_member
    }

    /// The result of `initialize`. Pass `tasks` only if this client has the child to itself,
    /// because a legacy child shows every task to every client.
    pub fn initialize_result(&self, client: Revision, tasks: bool) -> Vec<u8> {
        Raw(&self.rest).edit(&[
            ("protocolVersion", Some(quote(client.as_str()).as_bytes())),
            ("capabilities", Some(&self.capabilities(tasks && !self.revision.is_modern(), false))),
            ("serverInfo", Some(&self.server_info)),
        ])
    }

    /// The result of `server/discover`. Its TTL is 0, because a restart or a reload can change it
    /// and no notification would say so.
    pub fn discover_result(&self, supported: &[Revision]) -> Vec<u8> {
        let rest = Raw(&self.rest);
        let meta = rest.get("_meta").filter(|meta| meta.is_object()).unwrap_or(Raw(b"{}"));
        rest.edit(&[
            ("resultType", Some(br#""complete""#)),
            ("supportedVersions", Some(Revision::list(supported).as_bytes())),
            ("capabilities", Some(&self.capabilities(false, self.revision.is_modern()))),
            ("ttlMs", Some(b"0")),
            ("cacheScope", Some(br#""private""#)),
            ("_meta", Some(&meta.edit(&[(SERVER_INFO, Some(&self.server_info))]))),
        ])
    }

    /// What [`ServerInfo::from_discover`] makes the same server of again.
    pub fn stored(&self) -> Vec<u8> {
        Raw(&self.rest).edit(&[
            ("supportedVersions", Some(Revision::list(&[self.revision]).as_bytes())),
            ("capabilities", Some(&self.capabilities)),
            ("serverInfo", Some(&self.server_info)),
        ])
    }

    fn capabilities(&self, legacy_tasks: bool, modern_tasks: bool) -> Vec<u8> {
        let mut capabilities = ObjectEdit::new(Raw(&self.capabilities));
        if !legacy_tasks {
            capabilities.remove(&["tasks"]);
        }
        if !modern_tasks {
            capabilities.remove_nested("extensions", TASKS_EXTENSION);
        }
        capabilities.into_vec()
    }
}

fn no_common_revision(method: &str, offered: Option<Raw>) -> String {
    let offered = match offered {
        Some(offered) => String::from_utf8_lossy(offered.0).chars().take(200).collect(),
        None => "no revision".to_owned(),
    };
    let supported = Revision::list(Revision::ALL);
    format!("its reply to {method} offers {offered}, and standpipe supports {supported}")
}
