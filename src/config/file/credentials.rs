//! Reads the headers and the login of an entry that has a `url`.

use super::draft::Draft;
use super::tree::Diagnostic;
use super::{headers, oauth};
use crate::config::clients::Key;
use crate::config::units;

pub fn read(draft: &mut Draft) -> Result<(), Diagnostic> {
    for field in draft.fields.all("headers").collect::<Vec<_>>() {
        draft.read_field(field, |Draft { builder, resolver, .. }, node| {
            let value = |text: &str| resolver.expand_secret(text).map(Some);
            headers::set_all(&mut builder.remote, node, value)
        })?;
    }
    let environment = draft.resolver.environment;
    draft.with("env_http_headers", |draft, node| {
        let value = |name: &str| Ok(environment.get(name)?.map(Into::into));
        headers::set_all(&mut draft.builder.remote, node, value)
    })?;
    draft.with("bearer_token_env_var", |draft, node| {
        let name = node.text()?;
        if !units::is_variable_name(name) {
            return Err("must be the name of a variable, not the token".to_owned());
        }
        let value = format!("Bearer {}", environment.require(name)?.trim());
        headers::set(&mut draft.builder.remote, "Authorization", &value)
    })?;
    let oauth_fields = draft.fields.iter().filter(|field| field.meaning == Some(Key::OAuth));
    for field in oauth_fields.collect::<Vec<_>>() {
        draft.read_field(field, |draft, _| {
            oauth::read(&mut draft.builder.remote.login, field, &mut draft.resolver)
        })?;
    }
    let logins = draft.fields.iter().filter(|field| field.meaning == Some(Key::Login));
    // Gemini's name for the usual login.
    let logins = logins.filter(|field| field.node.text() != Ok("dynamic_discovery"));
    draft.warnings.extend(logins.filter(|field| !field.node.is_off()).map(|field| {
        let advice = "is not supported: give the credential in \"headers\"";
        field.node.report(format!("{} {advice}", field.name))
    }));
    Ok(())
}
