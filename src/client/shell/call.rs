//! `standpipe call`: one tool call from the shell.

use super::arguments;
use super::output::{items, print, show};
use super::peer::Peer;
use crate::client::args::CallArgs;
use crate::client::error::{Error, log_line};
use crate::mcp::Method;
use crate::wire::{Raw, quote};

/// How many times a call is retried when a modern server returns a state and asks no question.
const MAX_ROUNDS: usize = 100;

pub fn call(args: CallArgs) -> Result<(), Error> {
    let words = arguments::split(&args.arguments).map_err(Error::Usage)?;
    let (mut peer, _) = Peer::open(&args.target)?;
    let tools = match peer.list(Method::ToolsList, "tools") {
        Err(Error::Refused(_)) => b"[]".to_vec(),
        listed => listed?,
    };
    // A server may have tools that it does not list, so the call is made anyway.
    let tool = Raw(&tools).elements().find(|tool| show(*tool, "name") == args.tool);
    if tool.is_none() {
        let hint =
            arguments::suggest(&args.tool, Raw(&tools).elements().map(|tool| show(tool, "name")));
        log_line(&format!("standpipe: the server lists no tool {}{hint}", args.tool));
    }
    let values = arguments::build(tool.unwrap_or(Raw(b"{}")), &words).map_err(Error::Usage)?;
    let params = format!(r#"{{"name":{},"arguments":{values}}}"#, quote(&args.tool));

    let result = complete(&mut peer, Raw(params.as_bytes()))?;
    let result = Raw(&result);
    if args.json { print(result.0) } else { print_content(result) }?;
    if result.get("isError").is_some_and(Raw::is_true) {
        return Err(Error::Refused(format!("the tool {} reported an error", args.tool)));
    }
    Ok(())
}

fn complete(peer: &mut Peer, params: Raw) -> Result<Vec<u8>, Error> {
    let mut state = None;
    for _ in 0..MAX_ROUNDS {
        let params = params.edit(&[("requestState", state.as_deref())]);
        let result = peer.request(Method::ToolsCall.as_str(), &params)?;
        if show(Raw(&result), "resultType") != "input_required" {
            return Ok(result);
        }
        let questions = Raw(&result).get("inputRequests").into_iter().flat_map(Raw::members);
        if let Some(method) = questions.map(|(_, question)| show(question, "method")).next() {
            let message = format!("the tool asks for {method}, and call answers no questions");
            return Err(Error::Refused(message));
        }
        state = Raw(&result).get("requestState").map(|state| state.0.to_vec());
    }
    Err(Error::Refused(format!("the tool was still not done after {MAX_ROUNDS} retries")))
}

/// Prints text blocks as they are, and a one-line summary of each other block.
fn print_content(result: Raw) -> Result<(), Error> {
    if items(result, "content").next().is_none() {
        return result.get("structuredContent").map_or(Ok(()), |value| print(value.0));
    }
    items(result, "content").try_for_each(|block| {
        let inner = block.get("resource").unwrap_or(block);
        if inner.get("text").is_some() {
            return print(show(inner, "text"));
        }
        let facts = [show(block, "type"), show(inner, "uri"), show(inner, "mimeType")];
        let facts: Vec<_> = facts.into_iter().filter(|fact| !fact.is_empty()).collect();
        print(format!("[{}]", facts.join(" ")))
    })
}
