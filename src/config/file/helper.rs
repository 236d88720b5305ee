//! An entry's `headersHelper` or `http_headers_helper`: where its client would run it, and with
//! which variables. The relay runs it. Nothing is put into its text, which is a shell's to read.

use std::path::PathBuf;

use super::fields::{Field, Fields};
use super::resolver::{Resolver, USER_CONFIG};
use super::tree::Diagnostic;
use crate::config::clients::{Dialect, Key};
use crate::config::server::CALLER;
use crate::config::settings::{HeadersHelper, ServerBuilder};

/// Claude Code keeps a variable with one of these in its name from a project's or plugin's helper.
const CREDENTIALS: &[&str] = &["TOKEN", "SECRET", "PASSWORD", "KEY", "AUTH", "CUSTOM_HEADERS"];

/// Gives a `url` entry its helper, if it has one. An error is why the entry cannot be served.
pub fn read(
    fields: &Fields,
    builder: &mut ServerBuilder,
    resolver: &Resolver,
) -> Result<(), Diagnostic> {
    let given = fields.iter().filter(|field| field.node.text().map(str::trim) != Ok(""));
    let mut helpers = given.filter_map(|field| match field.meaning {
        Some(Key::HeadersHelper(dialect)) => Some((field, dialect)),
        _ => None,
    });
    let Some((Field { name, node, .. }, dialect)) = helpers.next() else { return Ok(()) };
    let refuse = |why: &str| node.report(format!("{name} {why}"));
    if let Some((other, _)) = helpers.next() {
        return Err(refuse(&format!("and {} say the same thing: keep one", other.name)));
    }
    let command = node.text().map_err(|why| refuse(&why))?;
    if command.contains(CALLER) || command.contains(&format!("${{{USER_CONFIG}")) {
        return Err(refuse(&format!(
            "is run by a shell, so {CALLER} and ${{{USER_CONFIG}ID}} are not put into it: give it \
             a variable in \"env\""
        )));
    }
    let mut helper = HeadersHelper {
        key: name.to_owned(),
        command: command.to_owned(),
        keeps_authorization: dialect == Dialect::Codex,
        ..HeadersHelper::default()
    };
    if dialect == Dialect::ClaudeCode {
        let plugin = resolver.plugin_root().map(|(_, root)| PathBuf::from(root));
        let is_foreign = plugin.is_some() || resolver.location().is_in_project;
        let is_hidden = |name: &str| is_foreign && is_credential(name);
        builder.remote.inherited = resolver.environment.inherited(true);
        builder.remote.inherited.retain(|name, _| !is_hidden(&name.to_string_lossy()));

        let secrets = resolver.substituted.iter().filter(|(name, value)| {
            !value.is_empty() && (is_hidden(name) || is_foreign && name.starts_with("input:"))
        });
        let url = builder.remote.url.clone().unwrap_or_default();
        let url = secrets.fold(url, |url, (_, secret)| url.replace(secret, "REDACTED"));
        helper.variables = vec![
            ("CLAUDE_CODE_MCP_SERVER_NAME".to_owned(), builder.server.name.clone()),
            ("CLAUDE_CODE_MCP_SERVER_URL".to_owned(), url),
        ];
        let project = || resolver.project.as_os_str().to_owned();
        builder.remote.inherited.entry("CLAUDE_PROJECT_DIR".into()).or_insert_with(project);
        let directory = plugin.or_else(|| user_directory(resolver));
        let directory = directory.filter(|_| fields.get("cwd").is_none());
        helper.directory = directory.map(|path| path.to_string_lossy().into_owned());
    }
    builder.remote.helper = Some(helper);
    Ok(())
}

fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    !name.starts_with("GIT_CONFIG_KEY_") && CREDENTIALS.iter().any(|word| name.contains(word))
}

/// Claude Code's own directory, if the entry is the user's or an administrator's and no project's.
fn user_directory(resolver: &Resolver) -> Option<PathBuf> {
    let location = resolver.location();
    let is_listed = !std::ptr::eq(resolver.project, location.project.as_path());
    if location.is_in_project || is_listed || resolver.client()?.name != "claude-code" {
        return None;
    }
    let directory = match resolver.environment.get("CLAUDE_CONFIG_DIR") {
        Ok(Some(directory)) if !directory.is_empty() => directory.to_owned(),
        _ => resolver.environment.expand_tilde("~/.claude").ok()?,
    };
    Some(resolver.environment.directory.join(directory)).filter(|directory| directory.is_dir())
}
