//! What a server said of itself in either era, and the same told to a client of either era.

use super::rewrite::Changes;
use super::{Revision, SERVER_INFO, TASKS_EXTENSION, handshake};
use crate::wire::{Raw, quote};

#[derive(Clone, Debug, PartialEq)]
pub struct ServerInfo {
    pub revision: Revision,
    pub name: String,
    pub version: String,
    capabilities: Vec<u8>,
    server_info: Vec<u8>,
    server_info_member: Vec<u8>,
    /// An object of the members that belong to neither era: `instructions`, and any we do not know.
    rest: Vec<u8>,
}

impl ServerInfo {
    pub fn from_initialize(result: Raw) -> Result<ServerInfo, String> {
        let offered = result.get("protocolVersion");
        let revision = offered.and_then(|offered| Revision::parse(&offered.unquoted()?));
        match revision.filter(|revision| !revision.is_modern()) {
            Some(revision) => Ok(ServerInfo::new(revision, result)),
            None => Err(no_common_revision("initialize", offered)),
        }
    }

    /// The revision comes out legacy if the server lists no other.
    pub fn from_discover(result: Raw) -> Result<ServerInfo, String> {
        let offered = result.get("supportedVersions");
        match offered.and_then(handshake::pick) {
            Some(revision) => Ok(ServerInfo::new(revision, result)),
            None => Err(no_common_revision("server/discover", offered)),
        }
    }

    /// standpipe's own, on the merged endpoint. It offers everything, as a reload may add any server.
    pub fn merged() -> ServerInfo {
        let capabilities = concat!(
            r#"{"tools":{"listChanged":true},"prompts":{"listChanged":true},"#,
            r#""resources":{"listChanged":true,"subscribe":true},"completions":{},"logging":{}}"#
        );
        let result =
            format!(r#"{{"capabilities":{capabilities},"serverInfo":{}}}"#, handshake::IDENTITY);
        ServerInfo::new(Revision::MODERN, Raw(result.as_bytes()))
    }

    fn new(revision: Revision, result: Raw) -> ServerInfo {
        fn object(value: Option<Raw>) -> Raw {
            value.filter(|value| value.is_object()).unwrap_or(Raw(b"{}"))
        }
        let info = object(
            result.get("_meta").and_then(|meta| meta.get(SERVER_INFO)).or(result.get("serverInfo")),
        );
        // A modern server need not name itself, but a legacy client must be given both fields.
        let mut server_info = Changes::to(info);
        let [name, version] =
            ["name", "version"].map(|key| match info.get(key).and_then(Raw::text) {
                Some(text) => text.into_owned(),
                None => {
                    server_info.set(key, br#""unknown""#.to_vec());
                    "unknown".to_owned()
                }
            });
        let member =
            format!(r#""{SERVER_INFO}":{{"name":{},"version":{}}}"#, quote(&name), quote(&version));

        let mut rest = Changes::to(result);
        rest.cut(&["protocolVersion", "capabilities", "serverInfo"]);
        rest.cut(&["supportedVersions", "resultType", "ttlMs", "cacheScope"]);
        rest.cut_within("_meta", SERVER_INFO);
        ServerInfo {
            revision,
            name,
            version,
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

    /// The member for a modern result's `_meta`. Icons and the like would swell every reply.
    pub fn server_info_member(&self) -> &[u8] {
        &self.server_info_member
    }

    /// `tasks` is whether this client has the child to itself: legacy tasks are visible to all.
    pub fn initialize_result(&self, client: Revision, tasks: bool) -> Vec<u8> {
        Raw(&self.rest).edit(&[
            ("protocolVersion", Some(quote(client.as_str()).as_bytes())),
            ("capabilities", Some(&self.capabilities(tasks && !self.revision.is_modern(), false))),
            ("serverInfo", Some(&self.server_info)),
        ])
    }

    /// It may not be cached: a restart or a reload can change it, and nothing would say so.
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

    fn capabilities(&self, legacy_tasks: bool, modern_tasks: bool) -> Vec<u8> {
        let mut capabilities = Changes::to(Raw(&self.capabilities));
        if !legacy_tasks {
            capabilities.cut(&["tasks"]);
        }
        if !modern_tasks {
            capabilities.cut_within("extensions", TASKS_EXTENSION);
        }
        capabilities.into_vec()
    }
}

fn no_common_revision(method: &str, offered: Option<Raw>) -> String {
    let offered = match offered {
        Some(offered) => String::from_utf8_lossy(offered.0).chars().take(200).collect(),
        None => "no revision".to_owned(),
    };
    format!(
        "its reply to {method} offers {offered}, and standpipe supports {}",
        Revision::list(Revision::ALL)
    )
}
