//! The verbs for a person at a shell: `probe`, `call` and `status`. Results go to stdout, and all
//! else to stderr.

mod answerer;
mod arguments;
mod call;
mod content;
pub mod control;
mod field;
mod frames;
mod link;
mod output;
mod peer;
mod probe;
mod prompts;
mod rounds;
mod status;
mod status_table;
mod stdio;
mod terminal;

pub use call::call;
pub use probe::probe;
pub use status::status;
