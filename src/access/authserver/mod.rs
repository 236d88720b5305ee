//! `--oauth`: standpipe as its own authorization server. A person shows a fixed token on one page,
//! and their client gets tokens that stand for it. That is a **grant**.
//!
//! Clients, forms, codes and tokens are signed values, so nothing is stored until somebody has
//! shown a good token. What touches the disk or the network runs as a `Job`, off the loops.

mod authorize;
mod client;
mod documents;
mod endpoint;
mod fetch;
mod form;
mod grants;
mod guesses;
mod issuer;
mod outcome;
mod page;
mod public_ip;
mod register;
mod signed;
mod store;
mod token;

pub(super) use endpoint::{ANY_ORIGIN, METADATA, metadata};
pub use endpoint::{Endpoint, MAX_BODY};
pub(super) use issuer::{Issuer, check_settings};
pub use outcome::Outcome;
