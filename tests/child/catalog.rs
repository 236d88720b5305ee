//! What the child lists, and its prompts, resources, completions and tasks.

use serde_json::{Value, json};

use crate::protocol::{Call, Outcome, error, is_modern, revision};
use crate::{OPTIONS, STATE, is_open, questions, tools};

/// The names in one list: the usual ones, those from arguments, and those added since.
pub fn names(list: &str) -> Vec<String> {
    let server = &OPTIONS.name;
    let (mut names, extra) = match list {
        "tools" => (tools::NAMES.iter().map(|name| name.to_string()).collect(), &OPTIONS.tool),
        "prompts" => (vec!["greet".to_string()], &OPTIONS.prompt),
        "resources" => (vec![format!("test://{server}/readme")], &OPTIONS.resource),
        _ => (vec![format!("test://{server}/items/{{id}}")], &OPTIONS.template),
    };
    if OPTIONS.bare {
        names.clear();
    }
    names.extend(extra.iter().cloned());
    names.extend(STATE.lock().added.iter().filter(|(to, _)| to == list).map(|(_, n)| n.clone()));
    names
}

fn tool(name: &str) -> Value {
    let mut tool = json!({"name": name, "description": name, "inputSchema": {"type": "object"}});
    if OPTIONS.reader.iter().any(|reader| reader == name) {
        tool["annotations"] = json!({"readOnlyHint": !is_open(&format!("{name}-writes"))});
    }
    if name == "region" {
        tool["inputSchema"]["properties"] = json!({
            "region": {"type": "string", "x-mcp-header": "Region"},
            "shard": {"type": "integer", "x-mcp-header": "Shard"},
        });
    } else if name == "rich" && revision() >= "2025-06-18" {
        tool["outputSchema"] = json!({"type": "object", "properties": {"n": {"type": "number"}}});
    } else if name == "primes" && is_modern() {
        tool["outputSchema"] = json!({"type": "array", "items": {"type": "number"}});
    }
    tool
}

fn page(call: &Call, list: &str, item: impl Fn(&str) -> Value) -> Outcome {
    let names = names(list);
    let start = match call.params["cursor"].as_str() {
        Some(cursor) => cursor.parse().map_err(|_| error(-32602, "bad cursor"))?,
        None => 0,
    };
    let size = OPTIONS.page.unwrap_or(names.len());
    let items: Vec<_> = names.iter().skip(start).take(size).map(|name| item(name)).collect();
    let mut result = json!({list: items});
    if start + size < names.len() {
        result["nextCursor"] = json!((start + size).to_string());
    }
    Ok(result)
}

/// A task that names the process which made it.
pub fn task(status: &str) -> Value {
    let (id, time) = (format!("task-{}", std::process::id()), "2026-01-01T00:00:00Z");
    let ttl = if is_modern() { "ttlMs" } else { "ttl" };
    json!({"taskId": id, "status": status, "createdAt": time, "lastUpdatedAt": time, ttl: 60_000})
}

pub fn answer(call: &Call) -> Outcome {
    let (server, params) = (&OPTIONS.name, &call.params);
    match call.method.as_str() {
        "tools/list" if OPTIONS.unlisted_while.as_deref().is_some_and(is_open) => {
            Err(error(-32603, "no list today"))
        }
        "tools/list" => page(call, "tools", tool),
        "prompts/list" => page(call, "prompts", |name| json!({"name": name})),
        "resources/list" => page(call, "resources", |uri| json!({"uri": uri, "name": uri})),
        "resources/templates/list" => {
            page(call, "resourceTemplates", |uri| json!({"uriTemplate": uri, "name": uri}))
        }
        "prompts/get" => {
            let name = params["name"].as_str().unwrap_or_default();
            let content = match name {
                "rich" => tools::rich_content(),
                "ask" if is_modern() => {
                    let asked = questions::ask(call, &json!({"kind": "elicitation"}))?;
                    match asked["content"].as_array() {
                        Some(content) => content.clone(),
                        None => return Ok(asked),
                    }
                }
                _ if names("prompts").iter().any(|known| known == name) => {
                    vec![json!({"type": "text", "text": format!("{server}:{name}")})]
                }
                _ => return Err(error(-32602, "Unknown prompt")),
            };
            let messages = content.iter().map(|block| json!({"role": "user", "content": block}));
            Ok(json!({"messages": messages.collect::<Value>()}))
        }
        "resources/read" => {
            let uri = params["uri"].as_str().unwrap_or_default();
            let fits = |template: &String| uri.starts_with(template.split('{').next().unwrap());
            if names("resources").iter().any(|known| known == uri) || names("").iter().any(fits) {
                return Ok(json!({"contents": [{"uri": uri, "text": format!("{server}:{uri}")}]}));
            }
            Err(error(if is_modern() { -32602 } else { -32002 }, "Resource not found"))
        }
        "completion/complete" => {
            let of = params["ref"]["name"].as_str().or(params["ref"]["uri"].as_str());
            Ok(json!({"completion": {"values": [format!("{server}:{}", of.unwrap_or_default())]}}))
        }
        "tasks/list" if OPTIONS.tasks => Ok(json!({"tasks": [task("working")]})),
        "tasks/get" if OPTIONS.tasks => match params["taskId"] == task("")["taskId"] {
            true => Ok(task("working")),
            false => Err(error(-32602, "Unknown task")),
        },
        _ => Err(error(-32601, "Method not found")),
    }
}
