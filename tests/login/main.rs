//! `standpipe login`, and what uses a login, against a mock that is both a server and its
//! authorization server.

#[path = "../connect/mock.rs"]
mod mock;
#[path = "../support/mod.rs"]
mod support;

mod automatic;
mod entries;
mod flow;
mod kept;
mod refresh;
mod site;
mod tokens;
mod user;

use site::Site;
use support::*;
use user::{User, visit};
