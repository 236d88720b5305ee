//! What the merged endpoint says of itself in a handshake: its servers' instructions and extensions.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::mcp::{ServerInfo, jsonrpc};
use crate::route::{Backend, naming};

/// The most that one server may add in instructions, and again in extensions.
const MAX_PART: usize = 64 * 1024;

/// Where two servers declare one extension, the first one's settings stand.
pub fn of_servers(servers: &[(&Arc<Backend>, Arc<ServerInfo>)]) -> ServerInfo {
    let (mut sections, mut extensions) = (Vec::new(), BTreeMap::new());
    for (backend, info) in servers {
        let fits = |what: &str, bytes: usize| {
            if bytes > MAX_PART {
                let cause = format_args!("its {what} exceed {MAX_PART} bytes, and are not merged");
                backend.warn_once(("too long", what), cause);
            }
            bytes <= MAX_PART
        };
        let instructions = info.instructions().filter(|text| !text.trim().is_empty());
        if let Some(text) = instructions.filter(|text| fits("instructions", text.len())) {
            sections.push(section(backend, &text));
        }
        let declared = info.extensions().filter(|all| fits("extensions", all.0.len()));
        for (name, settings) in declared.into_iter().flat_map(|all| all.members()) {
            match name.text().filter(|_| settings.is_object()) {
                Some(name) => _ = extensions.entry(name).or_insert(settings.0),
                None => backend.warn_once(
                    "extension",
                    format_args!("an extension's settings are no object, so it is not merged"),
                ),
            }
        }
    }
    let extensions: Vec<_> = extensions.iter().map(|(name, &value)| (&**name, value)).collect();
    ServerInfo::merged_from(&sections.join("\n\n"), &jsonrpc::object(&extensions))
}

/// A server's instructions speak of its tools by its own names for them.
fn section(backend: &Backend, instructions: &str) -> String {
    let (name, prefix) = (&backend.spec.name, &backend.spec.prefix);
    // A longer prefix is shortened in too many names for the hint to be true.
    match (1..=naming::PREFIX_OF_CUT).contains(&prefix.len()) {
        true => format!("# {name}\n\nIts tools have the prefix `{prefix}__`.\n\n{instructions}"),
        false => format!("# {name}\n\n{instructions}"),
    }
}
