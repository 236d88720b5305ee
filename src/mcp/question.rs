//! A child's questions and their answers, between revisions. `None` means unchanged.

use super::Revision::{self, *};
use super::rewrite::{self, Changes};
use super::{Method, content};
use crate::wire::Raw;

/// The params of a child's question, for a client of any revision. `id` is unique to the question.
pub fn question(method: Method, params: Raw, client: Revision, id: u64) -> Option<Vec<u8>> {
    let mut changes = Changes::to(params);
    match method {
        Method::Elicitation if params.get("mode").is_some_and(|mode| mode.is("url")) => {
            if client.is_modern() {
                changes.cut(&["elicitationId"]);
            } else if params.get("elicitationId").is_none() {
                changes.set("elicitationId", format!(r#""standpipe-{id}""#).into_bytes());
            }
        }
        Method::Elicitation if client < V2025_11_25 => {
            changes.cut(&["mode"]);
            changes.change("requestedSchema", |schema| {
                rewrite::member(schema, "properties", |fields| {
                    rewrite::each_value(fields, titled_choice)
                })
            });
        }
        Method::Sampling if !client.is_modern() => {
            changes.change("messages", |all| rewrite::each(all, |one| message(one, client)));
            changes.change("tools", |tools| rewrite::each(tools, content::tool));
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
    rewrite::member(result, "content", |content| {
        if !content.is_array() {
            return content::sampled_block(content, child);
        }
        let lower = |block| rewrite::or_same(content::sampled_block(block, child), block);
        let blocks: Vec<_> = content.elements().map(lower).collect();
        if let [only] = &blocks[..] {
            return Some(only.to_vec());
        }
        // This child reads one block, and only text can be joined.
        let texts = blocks.iter().map(|block| {
            let field = |key| Raw(block).get(key).and_then(Raw::text);
            field("text").unwrap_or_else(|| {
                format!("[{} omitted]", field("type").unwrap_or_default()).into()
            })
        });
        Some(content::text(&texts.collect::<Vec<_>>().join("\n")))
    })
}

/// One sampling message as one or more, joined by commas: before 2025-11-25 each holds one block.
fn message(message: Raw, client: Revision) -> Option<Vec<u8>> {
    let lower = |block: Raw| content::sampled_block(block, client);
    let content = message.get("content")?;
    if !content.is_array() {
        return rewrite::member(message, "content", lower);
    }
    if client >= V2025_11_25 {
        return rewrite::member(message, "content", |blocks| rewrite::each(blocks, lower));
    }
    let role = message.get("role")?;
    let holding = |block: &[u8]| [br#"{"role":"#, role.0, br#","content":"#, block, b"}"].concat();
    if content.is_empty() {
        return Some(holding(&content::text("")));
    }
    let split: Vec<_> =
        content.elements().map(|block| holding(&rewrite::or_same(lower(block), block))).collect();
    Some(split.join(&b','))
}

/// A choice among titled constants, as the `enum` and `enumNames` of 2025-06-18.
fn titled_choice(field: Raw) -> Option<Vec<u8>> {
    let options = field.get("oneOf")?;
    let column = |key| {
        let values: Option<Vec<_>> =
            options.elements().map(|option| Some(option.get(key)?.0)).collect();
        values.map(rewrite::array)
    };
    let (values, titles) = (column("const")?, column("title")?);
    Some(field.edit(&[("oneOf", None), ("enum", Some(&values)), ("enumNames", Some(&titles))]))
}
