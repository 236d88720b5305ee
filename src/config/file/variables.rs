//! Reads the variables that an entry gives its child.

use std::collections::BTreeMap;

use super::dotenv;
use super::draft::Draft;
use super::fields::Field;
use super::tree::{Diagnostic, Node, Value, is_comment, read_text};

/// Applies `env_vars`, then `envFile`, then `env`. A later one overrides an earlier one.
pub fn read(draft: &mut Draft) -> Result<(), Diagnostic> {
    draft.with("env_vars", |draft, node| {
        for item in node.list()? {
            let name = item.get("name").unwrap_or(item).text()?;
            if let Some(value) = draft.resolver.environment.get(name)? {
                draft.builder.set_variable(name, Some(value.to_owned()))?;
            }
        }
        Ok(())
    })?;
    draft.with("envFile", |draft, node| {
        let path = draft.resolver.project.join(draft.resolver.expand_path(node.text()?)?);
        let variables = dotenv::parse(&read_text(&path)?)
            .map_err(|(line, why)| format!("{}:{line}: {why}", path.display()))?;
        draft.builder.env_file = Some(path);
        draft.resolver.fallback = variables.iter().cloned().collect();
        variables.into_iter().try_for_each(|(k, v)| draft.builder.set_variable(&k, Some(v)))
    })?;
    // `environment` may be only a label, such as "production".
    let is_label = |field: &Field| field.meaning.is_some() && field.node.text().is_ok();
    for field in draft.fields.all("env").filter(|it| !is_label(it)).collect::<Vec<_>>() {
        draft.read_field(field, env)?;
    }
    draft.resolver.fallback = BTreeMap::new();
    draft.resolver.substituted.clear();
    Ok(())
}

fn env(draft: &mut Draft, node: &Node) -> Result<(), String> {
    if matches!(&node.value, Value::List(items) if items.is_empty()) {
        return Ok(());
    }
    for (name, node) in node.table()?.iter().filter(|(name, _)| !is_comment(name)) {
        let value = match node.value {
            Value::Null => Ok(None),
            _ => draft.resolver.with_commands(|it| it.expand_path(node.text()?)).map(Some),
        };
        draft.builder.set_variable(name, value.map_err(|why| format!("{name}: {why}"))?)?;
    }
    Ok(())
}
