//! The verbs for a person at a shell: `probe`, `call` and `status`. Results go to stdout, and all
//! else to stderr.

mod arguments;
mod call;
mod frames;
mod output;
mod peer;
mod probe;
mod status;
mod stdio;

pub use call::call;
pub use probe::probe;
pub use status::status;
