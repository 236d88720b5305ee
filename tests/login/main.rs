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

/// Runs the cases of a test side by side, since each spends seconds in one of standpipe's waits.
fn at_once<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| cases.into_iter().for_each(|it| _ = scope.spawn(|| test(it))));
}
