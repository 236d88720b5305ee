//! The `ask` tool: questions as requests in the legacy era, as `input_required` in the modern.

use std::sync::mpsc;

use serde_json::{Map, Value, json};

use crate::protocol::{Call, Outcome, Stop, error, is_modern};
use crate::{STATE, journal, send, tools};

fn question(kind: &str, args: &Value) -> Value {
    let text = args["text"].as_str().unwrap_or("Who?");
    let (method, params) = match kind {
        "sampling" => {
            let message = json!({"role": "user", "content": {"type": "text", "text": text}});
            ("sampling/createMessage", json!({"messages": [message], "maxTokens": 10}))
        }
        "elicitation" => {
            let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}});
            ("elicitation/create", json!({"message": text, "requestedSchema": schema}))
        }
        "url" => {
            let mut params = json!({"mode": "url", "message": text, "url": "https://example.com"});
            if !is_modern() {
                params["elicitationId"] = json!("e1");
            }
            ("elicitation/create", params)
        }
        "roots" => ("roots/list", json!({})),
        method => (method, json!({})),
    };
    json!({"method": method, "params": args.get("params").unwrap_or(&params)})
}

pub fn ask(call: &Call, args: &Value) -> Outcome {
    let kinds = args["kinds"].as_array().cloned().unwrap_or_else(|| vec![args["kind"].clone()]);
    let questions: Vec<_> = kinds.iter().map(|k| question(k.as_str().unwrap(), args)).collect();
    let rounds = args["rounds"].as_u64().unwrap_or(1);
    if is_modern() {
        return ask_by_result(call, questions, rounds);
    }
    let answers = (0..rounds).flat_map(|round| ask_by_request(call, &questions, round));
    Ok(tools::text(&answers.collect::<Value>().to_string()))
}

fn ask_by_request(call: &Call, questions: &[Value], round: u64) -> Vec<Value> {
    let ask = |(n, question): (usize, &Value)| {
        let id = json!(format!("q-{}-{round}-{n}", call.id));
        let (sender, answer) = mpsc::channel();
        STATE.lock().questions.insert(id.to_string(), sender);
        let (method, params) = (&question["method"], &question["params"]);
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        journal("ask", request.to_string().as_bytes());
        send(&request);
        journal("asked", b"");
        answer
    };
    let waiting: Vec<_> = questions.iter().enumerate().map(ask).collect();
    let read =
        |reply: Value| reply.get("result").cloned().unwrap_or(json!({"error": reply["error"]}));
    waiting.iter().map(|answer| read(answer.recv().unwrap())).collect()
}

/// The state names this process, as a real one is sealed with a key that only it has.
fn ask_by_result(call: &Call, questions: Vec<Value>, rounds: u64) -> Outcome {
    let mut state = json!({"pid": std::process::id(), "round": 0, "answers": []});
    if let Some(given) = call.params["requestState"].as_str() {
        state = serde_json::from_str(given).unwrap_or_default();
        if state["pid"] != std::process::id() {
            return Err(error(-32602, "this requestState is not mine"));
        }
        for n in 0..questions.len() {
            let answer = call.params["inputResponses"].get(format!("q{n}"));
            let answer = answer.ok_or_else(|| error(-32602, "an answer is missing"))?;
            state["answers"].as_array_mut().unwrap().push(answer.clone());
        }
    }
    let round = state["round"].as_u64().unwrap();
    if round == rounds {
        return Ok(tools::text(&state["answers"].to_string()));
    }
    state["round"] = json!(round + 1);
    let mut result = json!({"resultType": "input_required", "requestState": state.to_string()});
    if !questions.is_empty() {
        let keyed = questions.into_iter().enumerate().map(|(n, q)| (format!("q{n}"), q));
        result["inputRequests"] = keyed.collect::<Map<_, _>>().into();
    }
    Ok(result)
}

/// Fails the call if its question was refused, as a real tool would.
pub fn insist(result: Value) -> Outcome {
    let answers = result["content"][0]["text"].as_str().unwrap_or("[]");
    let answers: Value = serde_json::from_str(answers).unwrap();
    match answers[0].get("error") {
        Some(refusal) => Err(Stop::Error(json!({"code": -32603, "message": refusal["message"]}))),
        None => Ok(result),
    }
}
