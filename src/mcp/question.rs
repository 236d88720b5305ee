//! Translates a child's questions, and their answers, between revisions. `None` means unchanged.

use super::Revision::{self, *};
use super::rewrite::{self, ObjectEdit};
use super::{Method, content};
use crate::wire::Raw;

/// The params of a child's question, for a client of any revision. `id` is unique to the question.
pub fn question(method: Method, params: Raw, client: Revision, id: u64) -> Option<Vec<u8>> {
    let mut changes = ObjectEdit::new(params);
    match method {
        Method::Elicitation if params.get("mode").is_some_and(|mode| mode.is("url")) => {
            if client.is_modern() {
                changes.remove(&["elicitationId"]);
            } else if params.get("elicitationId").is_none() {
                changes.set("elicitationId", format!(r#""standpipe-{id}""#).into_bytes());
            }
        }
        Method::Elicitation if client < V2025_11_25 => {
            changes.remove(&["mode"]);
            changes.update("requestedSchema", |schema| {
                rewrite::map_member(schema, "properties", |fields| {
                    rewrite::map_values(fields, one_of_to_enum)
                })
            });
        }
        Method::Sampling if !client.is_modern() => {
            let lower = |message: Raw| lower_message(message, client);
            changes.update("messages", |messages| rewrite::map_elements(messages, lower));
            changes.update("tools", |tools| rewrite::map_elements(tools, content::lower_tool));
        }
        _ => {}
    }
    changes.apply()
}

/// A client's answer, for the child that asked.
pub fn answer(method: Method, result: Raw, child: Revision) -> Option<Vec<u8>> {
    if method != Method::Sampling || child >= V2025_11_25 {
        return None;
    }
    rewrite::map_member(result, "content", |content| {
        if !content.is_array() {
            return content::lower_sampling_block(content, child);
        }
        let lower =
            |block| rewrite::or_original(content::lower_sampling_block(block, child), block);
        let blocks: Vec<_> = content.elements().map(lower).collect();
        if let [only] = &blocks[..] {
            return Some(only.to_vec());
        }
        // This child reads one block, and only text can be joined.
        let texts = blocks.iter().map(|block| {
            let field = |key| Raw(block).get(key).and_then(Raw::text);
            let omitted = || format!("[{} omitted]", field("type").unwrap_or_default()).into();
            field("text").unwrap_or_else(omitted)
        });
        Some(content::text_block(&texts.collect::<Vec<_>>().join("\n")))
    })
}

/// Rewrites one sampling message. Before 2025-11-25 a message holds only one block, so the result
/// may be several messages, joined by commas.
fn lower_message(message: Raw, client: Revision) -> Option<Vec<u8>> {
    let lower = |block: Raw| content::lower_sampling_block(block, client);
    let content = message.get("content")?;
    if !content.is_array() {
        return rewrite::map_member(message, "content", lower);
    }
    if client >= V2025_11_25 {
        return rewrite::map_member(message, "content", |all| rewrite::map_elements(all, lower));
    }
    let role = message.get("role")?;
    let with_content =
        |block: &[u8]| [br#"{"role":"#, role.0, br#","content":"#, block, b"}"].concat();
    if content.is_empty() {
        return Some(with_content(&content::text_block("")));
    }
    let blocks = content.elements().map(|block| rewrite::or_original(lower(block), block));
    Some(blocks.map(|block| with_content(&block)).collect::<Vec<_>>().join(&b','))
}

/// Rewrites a `oneOf` of titled constants as the `enum` and `enumNames` of 2025-06-18.
fn one_of_to_enum(field: Raw) -> Option<Vec<u8>> {
    let options = field.get("oneOf")?;
    let column = |key| {
        let values: Option<Vec<_>> =
            options.elements().map(|option| Some(option.get(key)?.0)).collect();
        values.map(rewrite::array)
    };
    let (values, titles) = (column("const")?, column("title")?);
    Some(field.edit(&[("oneOf", None), ("enum", Some(&values)), ("enumNames", Some(&titles))]))
}
