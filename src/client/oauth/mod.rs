//! Logging in to a remote server with OAuth, and keeping that login alive. All of a user's
//! processes share one file for each server. No message here quotes a token or a secret.
//!
//! `flow` logs in, by way of `discovery`, `registration`, `browser`, `callback` and `token`.
//! `keeper` gives a relay the stored token, and has `refresh` replace it. A relay runs both `flow`
//! and `refresh` as a `job`.

mod browser;
mod callback;
mod challenge;
mod discovery;
mod flow;
mod job;
mod keeper;
mod keyboard;
mod refresh;
mod registration;
mod resource;
mod store;
mod token;
mod turn;
mod verbs;
mod web;

pub use challenge::Challenge;
pub use flow::{Flow, Interaction};
pub use job::{authorize, log_in_apart};
pub use keeper::Keeper;
pub use refresh::Outcome;
pub use resource::Resource;
pub use store::{Login, Store, Wanted};
pub use verbs::{login, login_if_refused, logout};
pub use web::{Network, Web};
