mod files;
mod packages;
mod reach;
mod runtimes;
mod sharing;

use crate::support::*;
use crate::{attempt, in_terminal, program, serve, variable};

/// Asserts which of the files in `place` the child can read, or write.
#[track_caller]
fn assert_can(client: &Client, what: &str, place: &Sandbox, can: &[&str], cannot: &[&str]) {
    let all = can.iter().chain(cannot).copied();
    let done: Vec<_> = all.filter(|it| attempt(client, what, place.path(it)).is_some()).collect();
    assert_eq!(done, can, "{what}");
}

fn write_all(place: &Sandbox, names: &[&str]) {
    names.iter().for_each(|name| _ = place.write(name, "text"));
}
