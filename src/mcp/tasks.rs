//! Tools that run only as legacy tasks.

use super::rewrite;
use crate::wire::Raw;

/// The tool without its `execution`, if that requires a task.
pub fn plain_tool(tool: Raw) -> Option<Vec<u8>> {
    let is_required = tool.get("execution")?.get("taskSupport")?.is("required");
    is_required.then(|| tool.edit(&[("execution", None)]))
}

/// The same for each tool of an array. `None` if none requires a task.
pub fn plain_tools(tools: Raw) -> Option<Vec<u8>> {
    rewrite::map_elements(tools, plain_tool)
}
