//! `standpipe adopt`: puts `standpipe share` around the commands in the clients' own files, and
//! takes it away again. Making a `Plan` only reads. Nothing that it shows holds a server's
//! arguments or variables, which may be secrets.

mod backup;
mod change;
mod disk;
mod edit;
mod file_plan;
mod layers;
mod places;
mod plan;
mod program;
mod remote;
mod rules;
mod stateful;
mod user;
mod vcs;
mod wrapper;

pub use plan::{Plan, Request};
