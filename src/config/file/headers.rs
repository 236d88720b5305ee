//! The headers that an entry with a `url` sends.

use super::tree::{Node, Value};
use crate::config::settings::RemoteSettings;
use crate::wire::http::is_token;

/// Sets a header for each member of `node` whose text `value` has a value for.
pub fn set_all(
    remote: &mut RemoteSettings,
    node: &Node,
    mut value: impl FnMut(&str) -> Result<Option<String>, String>,
) -> Result<(), String> {
    for (name, node) in node.table()?.iter().filter(|(_, n)| !matches!(n.value, Value::Null)) {
        if !is_token(name.as_bytes()) {
            return Err("a key is not the name of a header".to_owned());
        }
        if let Some(value) =
            node.text().and_then(&mut value).map_err(|why| format!("{name}: {why}"))?
        {
            set(remote, name, &value)?;
        }
    }
    Ok(())
}

pub fn set(remote: &mut RemoteSettings, name: &str, value: &str) -> Result<(), String> {
    let value = value.trim();
    if value.contains(|c: char| c.is_control() && c != '\t') {
        return Err(format!("the value of {name} holds a line break or control character"));
    }
    remote.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
    remote.headers.push((name.to_owned(), value.to_owned()));
    Ok(())
}
