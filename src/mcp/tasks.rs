//! Tools that run only as legacy tasks.

use super::{ServerInfo, jsonrpc, rewrite};
use crate::wire::{Field, Message, OwnedMessage, Raw};

pub fn are_offered(info: &ServerInfo) -> bool {
    !info.revision.is_modern() && info.has(&["tasks"])
}

/// The server's reply to `tools/list` with no tool that requires a task, if it had any.
pub fn plain_reply(reply: Message, server: &ServerInfo) -> Option<OwnedMessage> {
    let result = reply.get(Field::Result).filter(|_| are_offered(server))?;
    let tools = plain_tools(result.get("tools")?)?;
    jsonrpc::rewrite(reply, "result", &[("tools", Some(&tools))]).ok()
}

/// The tool without its `execution`, if that requires a task.
pub fn plain_tool(tool: Raw) -> Option<Vec<u8>> {
    let is_required = tool.get("execution")?.get("taskSupport")?.is("required");
    is_required.then(|| tool.edit(&[("execution", None)]))
}

/// The same for each tool of an array. `None` if none requires a task.
pub fn plain_tools(tools: Raw) -> Option<Vec<u8>> {
    rewrite::map_elements(tools, plain_tool)
}
