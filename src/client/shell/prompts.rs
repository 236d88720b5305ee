//! How each kind of question is put to the person: a form, a page to visit, or sampling.

use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::content;
use super::field::Field;
use super::output::{items, show};
use super::terminal::{Dialog, Stop};
use crate::client::error::log_line;
use crate::wire::Raw;

/// Gives an `ElicitResult`.
pub fn form(dialog: &mut Dialog, message: &str, schema: &Value) -> Result<Value, Stop> {
    dialog.quote(message);
    let fields = Field::all(schema);
    let mut values: Vec<_> = fields.iter().map(Field::default).collect();
    let mut choice = match fields.is_empty() {
        // It only asks for consent, which a stray Enter must not give.
        true => dialog.choose(&["accept", "decline", "cancel"], None)?,
        false => dialog.choose(&["answer", "decline", "cancel"], Some("answer"))?,
    };
    let mut content = Map::new();
    while matches!(choice, "answer" | "edit") {
        content.clear();
        for (field, value) in fields.iter().zip(&mut values) {
            *value = fill(dialog, field, value.take())?;
            content.extend(value.clone().map(|value| (field.key.to_owned(), value)));
        }
        log_line(&json!(content).to_string());
        choice = dialog.choose(&["accept", "edit", "decline", "cancel"], Some("accept"))?;
    }
    Ok(match choice {
        "accept" => json!({"action": choice, "content": content}),
        _ => json!({"action": choice}),
    })
}

/// `None` leaves the field out.
fn fill(dialog: &mut Dialog, field: &Field, current: Option<Value>) -> Result<Option<Value>, Stop> {
    dialog.quote(&field.description());
    loop {
        let line = dialog.ask(&field.prompt(current.as_ref()))?;
        let value = match line.strip_prefix(":=").map(str::trim) {
            Some("") => return Ok(None),
            Some(json) => serde_json::from_str(json).map_err(|_| "must be JSON after :=".into()),
            None if !line.trim().is_empty() => field.parse(&line),
            None if current.is_none() && field.required => Err("is required".to_owned()),
            None => return Ok(current),
        };
        match value {
            Ok(value) => return Ok(Some(value)),
            Err(cause) => log_line(&format!("  {} {cause}.", field.key)),
        }
    }
}

/// Gives an `ElicitResult`. The page is only shown: it is neither fetched nor opened.
pub fn page(dialog: &mut Dialog, params: Raw) -> Result<Value, Stop> {
    dialog.quote(&show(params, "message"));
    let address = show(params, "url");
    log_line(&format!("page: {}", visible(&address)));
    let url = url::Url::parse(&address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    log_line(&match url.as_ref().and_then(url::Url::host_str) {
        Some(host) if host.contains("xn--") => {
            format!("host: {host} (warning: it is Punycode, and may imitate another name)")
        }
        Some(host) => format!("host: {host}"),
        None => "warning: that is not an http or https URL with a plain host".to_owned(),
    });
    log_line("If you trust it, open it in a browser, and accept when you are done there.");
    Ok(json!({"action": dialog.choose(&["accept", "decline", "cancel"], None)?}))
}

/// A URL in ASCII, so that no character in it can hide or reorder another.
pub fn visible(url: &str) -> String {
    utf8_percent_encode(url, CONTROLS).to_string()
}

/// Gives a `CreateMessageResult` with the person as the model, or `None` if they decline.
pub fn sample(dialog: &mut Dialog, params: Raw) -> Result<Option<Value>, Stop> {
    if let Some(system) = params.get("systemPrompt").and_then(Raw::text) {
        dialog.quote(&format!("system: {system}"));
    }
    items(params, "messages").flat_map(content::message).for_each(|text| dialog.quote(&text));
    log_line("Reply as the model. End a line with \\ to go on, or type nothing to decline.");
    let mut text = dialog.ask("assistant:")?;
    while text.ends_with('\\') {
        text.pop();
        text = format!("{text}\n{}", dialog.ask(">")?);
    }
    Ok((!text.is_empty()).then(|| {
        let content = json!({"type": "text", "text": text});
        json!({"role": "assistant", "content": content, "model": "person", "stopReason": "endTurn"})
    }))
}
