//! What children do when a schedule gives them a turn: as processes, and as the tools that work on
//! their requests. What they hold and read is in `child`.

mod acts;
mod stdout;
mod tool;

pub use acts::{Process, some_child_acts, some_child_changes, some_child_works};
pub use tool::Tool;
