//! `standpipe call`: one tool, prompt or resource, from the shell.

use std::io::{self, IsTerminal};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use super::answerer::Answerer;
use super::arguments::{self, Argument};
use super::output::{items, print_exactly, print_text, show};
use super::peer::{Options, Peer};
use super::{content, rounds};
use crate::client::args::CallArgs;
use crate::client::error::{Error, log_line};
use crate::mcp::{Level, Method};
use crate::wire::{Raw, quote};

/// A prompt's arguments are all strings, as if it were this tool.
const PROMPT_SCHEMA: &[u8] = br#"{"inputSchema":{"additionalProperties":{"type":"string"}}}"#;
/// Words in a modern server's error, and what to change. The first are the Python SDK's.
const REMEDIES: [(&str, &str); 2] = [
    ("no back-channel", "it can ask only in a legacy revision (--revision 2025-11-25)"),
    ("(error -32021)", "call answers questions only at a terminal, and roots only with --root"),
];

pub fn call(mut args: CallArgs) -> Result<(), Error> {
    if args.prompt.is_some() {
        // What stands in the tool's place is the prompt's first argument.
        args.arguments.splice(..0, args.tool.take());
    }
    let words = arguments::split(&args.arguments).map_err(Error::Usage)?;
    let answerer = Answerer::new(&args.root)?;
    let options = Options { answerer, revision: args.revision, log_level: args.log_level };
    let (mut peer, handshake) = Peer::open(&args.target, options)?;
    let is_modern = handshake.info.revision.is_modern();
    // With no level, a modern server sends nothing, and a legacy one what it likes.
    if let Some(level) = args.log_level.or(is_modern.then_some(Level::Debug)) {
        peer.ask_for_logs(level, &handshake.info)?;
    }

    let tool = args.tool.unwrap_or_default();
    let (method, params) = match (&args.resource, &args.prompt) {
        (Some(uri), _) => (Method::ResourcesRead, format!(r#"{{"uri":{}}}"#, quote(uri))),
        (_, Some(name)) => (Method::PromptsGet, prompt_params(&mut peer, name, &words)?),
        _ => (Method::ToolsCall, tool_params(&mut peer, &tool, &words)?),
    };
    let result = rounds::complete(&mut peer, method, Raw(params.as_bytes()));
    let result = result.map_err(|error| if is_modern { with_remedy(error) } else { error })?;
    let result = Raw(&result);
    match method {
        _ if args.json => print_text(result.0),
        Method::ResourcesRead => print_resource(result),
        Method::PromptsGet => {
            items(result, "messages").flat_map(content::message).try_for_each(print_text)
        }
        _ => print_content(result),
    }?;
    if method == Method::ToolsCall && result.get("isError").is_some_and(Raw::is_true) {
        return Err(Error::Refused(format!("the tool {tool} reported an error")));
    }
    Ok(())
}

fn with_remedy(mut error: Error) -> Error {
    if let Error::Refused(message) = &mut error
        && let Some((_, remedy)) = REMEDIES.iter().find(|(sign, _)| message.contains(sign))
    {
        *message += &format!("; {remedy}");
    }
    error
}

fn tool_params(peer: &mut Peer, name: &str, words: &[Argument]) -> Result<String, Error> {
    let tool = find(peer, Method::ToolsList, "tool", name)?;
    named_params(name, Raw(tool.as_deref().unwrap_or(b"{}")), words)
}

fn prompt_params(peer: &mut Peer, name: &str, words: &[Argument]) -> Result<String, Error> {
    if let Some(prompt) = find(peer, Method::PromptsList, "prompt", name)? {
        let known = || items(Raw(&prompt), "arguments").map(|argument| show(argument, "name"));
        for key in words.iter().map(Argument::key).filter(|key| known().all(|it| it != *key)) {
            let hint = arguments::suggest(key, known());
            log_line(&format!("standpipe: the prompt lists no argument {key}{hint}"));
        }
    }
    named_params(name, Raw(PROMPT_SCHEMA), words)
}

fn named_params(name: &str, tool: Raw, words: &[Argument]) -> Result<String, Error> {
    let values = arguments::build(tool, words).map_err(Error::Usage)?;
    Ok(format!(r#"{{"name":{},"arguments":{values}}}"#, quote(name)))
}

/// The list's item of this name. A server may have some that it does not list, so none is no error.
fn find(peer: &mut Peer, list: Method, noun: &str, name: &str) -> Result<Option<Vec<u8>>, Error> {
    let all = match peer.list(list, &format!("{noun}s")) {
        Err(Error::Refused(_)) => b"[]".to_vec(),
        listed => listed?,
    };
    let found = Raw(&all).elements().find(|item| show(*item, "name") == name);
    if found.is_none() {
        let hint = arguments::suggest(name, Raw(&all).elements().map(|item| show(item, "name")));
        log_line(&format!("standpipe: the server lists no {noun} {name}{hint}"));
    }
    Ok(found.map(|item| item.0.to_vec()))
}

fn print_content(result: Raw) -> Result<(), Error> {
    if items(result, "content").next().is_none() {
        return result.get("structuredContent").map_or(Ok(()), |value| print_text(value.0));
    }
    items(result, "content").map(content::block).try_for_each(print_text)
}

/// A resource that is one blob goes to a file or a pipe as its bytes.
fn print_resource(result: Raw) -> Result<(), Error> {
    let contents: Vec<_> = items(result, "contents").collect();
    if let [only] = contents[..]
        && let Some(blob) = only.get("blob").and_then(Raw::text)
        && !io::stdout().is_terminal()
    {
        let bytes = STANDARD_PAD_INDIFFERENT.decode(blob.replace(['\r', '\n'], ""));
        let invalid = |error| Error::Unavailable(format!("the blob is not base64: {error}"));
        return print_exactly(&[&bytes.map_err(invalid)?]);
    }
    contents.into_iter().map(content::block).try_for_each(print_text)
}
