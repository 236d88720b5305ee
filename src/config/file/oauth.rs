//! An entry's `oauth`: the flags of `standpipe login` as keys, and each client's spelling of them.

use super::fields::Field;
use super::keys::{bare, suggestion};
use super::resolver::Resolver;
use super::tree::{Node, Value, is_comment};
use crate::config::login::{
    LoginOptions, LoginSettings, document_setting, endpoint_setting, redirect_setting,
};
use crate::config::units;

const KEYS: &[&str] = &[
    "client-id",
    "client-secret",
    "client-secret-env",
    "client-metadata-url",
    "scope",
    "callback-port",
    "redirect-uri",
    "issuer",
    "login",
    "no-browser",
];

/// Reads a field that means `oauth`, or one of Codex's that stand beside it.
pub fn read(
    login: &mut LoginSettings,
    field: Field,
    resolver: &mut Resolver,
) -> Result<(), String> {
    match (field.name, &field.node.value) {
        ("scopes", _) => set(login, "scopes", field.node, resolver),
        ("oauth_resource", _) => set(login, "resource", field.node, resolver),
        (name, Value::Table(_)) => {
            let members = field.node.table()?.iter();
            for (key, node) in members.filter(|(key, it)| !is_comment(key) && !is_blank(it)) {
                set(login, key, node, resolver).map_err(|why| format!("{key}: {why}"))?;
            }
            let client = resolver.client().map(|client| client.name);
            registered_callback(
                &mut login.options,
                if name == "auth" { Some("cursor") } else { client },
            );
            Ok(())
        }
        ("auth", _) if field.node.text() == Ok("oauth") => Ok(()),
        ("auth", _) => {
            resolver.notes.push("only an object, or \"oauth\", is supported".to_owned());
            Ok(())
        }
        _ => {
            let is_on = field.node.text().and_then(units::switch);
            login.is_off = !is_on.or(Err("must be an object, or false"))?;
            Ok(())
        }
    }
}

fn is_blank(node: &Node) -> bool {
    matches!(node.value, Value::Null) || node.text() == Ok("")
}

fn set(
    login: &mut LoginSettings,
    key: &str,
    node: &Node,
    resolver: &mut Resolver,
) -> Result<(), String> {
    let mut expand =
        |node: &Node| Ok::<_, String>(resolver.expand(node.text()?)?.trim().to_owned());
    let options = &mut login.options;
    let mut endpoint = || endpoint_setting(&expand(node)?).map(Some);
    match &*bare(key) {
        "issuer" => options.issuer = endpoint()?,
        "authservermetadataurl" => options.metadata_url = endpoint()?,
        "authorizationurl" => options.authorization_url = endpoint()?,
        "tokenurl" => options.token_url = endpoint()?,
        "registrationurl" => options.registration_url = endpoint()?,
        "clientid" => options.client_id = Some(expand(node)?).filter(|it| !it.is_empty()),
        "clientsecret" => {
            let secret = resolver.expand_secret(node.text()?)?;
            options.client_secret = Some(secret.trim().to_owned()).filter(|it| !it.is_empty());
        }
        "resource" => options.resource = Some(expand(node)?),
        "clientmetadataurl" => {
            options.client_metadata_url = Some(document_setting(&expand(node)?)?)
        }
        "callbackport" => {
            options.callback_port = Some(units::count(&expand(node)?, 1..=65535)? as u16)
        }
        "redirecturi" | "callbackurl" => match redirect_setting(&expand(node)?) {
            Ok(uri) => options.redirect_uri = Some(uri),
            // The client may have a scheme or a host of its own, where we cannot listen.
            Err(why) => resolver.notes.push(format!("{key} is ignored: it {why}")),
        },
        "clientsecretenv" => {
            let name = Some(node.text()?).filter(|name| units::is_variable_name(name));
            let name = name.ok_or("must be the name of a variable, not the secret")?;
            options.client_secret = Some(resolver.environment.require(name)?.trim().to_owned());
        }
        name @ ("scope" | "scopes" | "audiences") => {
            let items = node.list().unwrap_or(std::slice::from_ref(node));
            let texts = items.iter().map(expand).collect::<Result<Vec<_>, _>>()?;
            let list =
                if name == "audiences" { &mut options.audiences } else { &mut options.scopes };
            list.extend(texts.iter().flat_map(|text| text.split_whitespace()).map(String::from));
        }
        "enabled" => login.is_off = !units::switch(&expand(node)?)?,
        "login" => login.is_automatic = units::switch(&expand(node)?)?,
        "nobrowser" => login.no_browser = units::switch(&expand(node)?)?,
        _ => {
            let advice = suggestion(key, KEYS.iter().copied()).unwrap_or_default();
            resolver.notes.push(format!("{key:?} is ignored{advice}"));
        }
    }
    Ok(())
}

/// A client id was registered with the redirect URI of the client whose file it is in.
fn registered_callback(options: &mut LoginOptions, client: Option<&str>) {
    let (host, port, path) = match client {
        Some("cursor") => ("localhost", ":8787", "/callback"),
        Some("opencode") => ("127.0.0.1", ":19876", "/mcp/oauth/callback"),
        Some("gemini") => ("localhost", "", "/oauth/callback"),
        _ => return,
    };
    if options.client_id.is_some() {
        let port = options.callback_port.map_or(port.to_owned(), |port| format!(":{port}"));
        options.redirect_uri.get_or_insert(format!("http://{host}{port}{path}"));
    }
}
