//! What a client says of itself: in `initialize`, or in the `_meta` of its first modern request.

use crate::config::{Scope, Server, ShareRequest};
use crate::mcp::{Capabilities, Revision, handshake};
use crate::wire::{Field, Message, Raw};

#[derive(PartialEq)]
pub struct Profile {
    revision: Revision,
    /// The params of the `initialize` that a legacy child is sent.
    initialize: Vec<u8>,
}

impl Profile {
    /// A revision that we do not know is served as the router would serve it.
    pub fn legacy(initialize: Message) -> Profile {
        let params = initialize.get(Field::Params).filter(|params| params.is_object());
        let params = params.unwrap_or(Raw(b"{}"));
        let asked = params.get("protocolVersion").and_then(|it| Revision::parse(&it.unquoted()?));
        let revision = asked.filter(|it| !it.is_modern()).unwrap_or(Revision::NEWEST_LEGACY);
        Profile { revision, initialize: params.0.to_vec() }
    }

    pub fn modern(request: Message) -> Profile {
        let object = |field| request.get(field).filter(|value| value.is_object());
        let declared = object(Field::ClientCapabilities).unwrap_or(Raw(b"{}"));
        // A legacy child that asked too early is told when the roots have come.
        let roots = declared.get("roots").filter(|roots| roots.is_object());
        let roots = roots.map(|roots| roots.edit(&[("listChanged", Some(b"true"))]));
        let capabilities = declared.edit(&[("roots", roots.as_deref())]);
        let ours = handshake::initialize_params(Revision::NEWEST_LEGACY, Capabilities::NONE);
        let named = object(Field::ClientInfo).or(Raw(&ours).get("clientInfo"));
        let initialize = Raw(&ours)
            .edit(&[("capabilities", Some(&capabilities)), ("clientInfo", named.map(|it| it.0))]);
        Profile { revision: Revision::MODERN, initialize }
    }

    pub fn is_modern(&self) -> bool {
        self.revision.is_modern()
    }

    /// Whether its server depends on its roots.
    pub fn has_roots(&self, scope: Scope) -> bool {
        let declared = Raw(&self.initialize).get("capabilities").map(Capabilities::from_json);
        scope != Scope::User && declared.is_some_and(|all| all.contains(Capabilities::ROOTS))
    }

    pub fn server(&self, request: &ShareRequest, roots: Option<String>) -> Server {
        request.server(self.revision, Raw(&self.initialize), roots)
    }
}
