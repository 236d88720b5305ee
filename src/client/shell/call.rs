//! `standpipe call`: one tool call from the shell.

use std::process::ExitCode;

use super::peer::Peer;
use super::{arguments, items, print, show};
use crate::client::{CallArgs, Stop, exit, note};
use crate::mcp::Method;
use crate::wire::{Raw, quote};

/// How often a modern server may hand back a state, with no question, and have the call retried.
const MAX_ROUNDS: usize = 100;

pub fn call(args: CallArgs) -> ExitCode {
    exit("standpipe", run(args))
}

fn run(args: CallArgs) -> Result<(), Stop> {
    let given = arguments::split(&args.arguments).map_err(Stop::Usage)?;
    let (mut peer, _) = Peer::open(&args.target)?;
    let tools = match peer.list(Method::ToolsList, "tools") {
        Err(Stop::Refused(_)) => b"[]".to_vec(),
        listed => listed?,
    };
    // A server may have tools that it does not list, so the last word is its own.
    let tool = Raw(&tools).elements().find(|tool| show(*tool, "name") == args.tool);
    if tool.is_none() {
        let hint =
            arguments::suggest(&args.tool, Raw(&tools).elements().map(|tool| show(tool, "name")));
        note(&format!("standpipe: the server lists no tool {}{hint}", args.tool));
    }
    let values = arguments::build(tool.unwrap_or(Raw(b"{}")), &given).map_err(Stop::Usage)?;
    let params = format!(r#"{{"name":{},"arguments":{values}}}"#, quote(&args.tool));

    let result = complete(&mut peer, Raw(params.as_bytes()))?;
    let result = Raw(&result);
    if args.json { print(result.0) } else { print_content(result) }?;
    if result.get("isError").is_some_and(Raw::is_true) {
        return Err(Stop::Refused(format!("the tool {} reported an error", args.tool)));
    }
    Ok(())
}

fn complete(peer: &mut Peer, params: Raw) -> Result<Vec<u8>, Stop> {
    let mut state = None;
    for _ in 0..MAX_ROUNDS {
        let params = params.edit(&[("requestState", state.as_deref())]);
        let result = peer.request(Method::ToolsCall.as_str(), &params)?;
        if show(Raw(&result), "resultType") != "input_required" {
            return Ok(result);
        }
        let questions = Raw(&result).get("inputRequests").into_iter().flat_map(Raw::members);
        if let Some(method) = questions.map(|(_, question)| show(question, "method")).next() {
            return Err(Stop::Refused(format!(
                "the tool asks for {method}, and call answers no questions"
            )));
        }
        state = Raw(&result).get("requestState").map(|state| state.0.to_vec());
    }
    Err(Stop::Refused(format!("the tool was still not done after {MAX_ROUNDS} retries")))
}

/// Text as it is, and a line for each block that is not text.
fn print_content(result: Raw) -> Result<(), Stop> {
    if items(result, "content").next().is_none() {
        return result.get("structuredContent").map_or(Ok(()), |value| print(value.0));
    }
    items(result, "content").try_for_each(|block| {
        let inner = block.get("resource").unwrap_or(block);
        if inner.get("text").is_some() {
            return print(show(inner, "text"));
        }
        let facts = [show(block, "type"), show(inner, "uri"), show(inner, "mimeType")];
        print(format!(
            "[{}]",
            facts.into_iter().filter(|fact| !fact.is_empty()).collect::<Vec<_>>().join(" ")
        ))
    })
}
