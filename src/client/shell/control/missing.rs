//! What the verbs say when there is no such process, or no such server.

use std::path::Path;

use crate::client::error::Error;

pub const NO_DAEMON: &str = "no daemon is running";

pub const FOR_SERVE: &str = "; for serve, give --control PATH";

pub fn nobody(control: Option<&Path>) -> String {
    control.map_or(NO_DAEMON.to_owned(), |path| format!("{} has stopped", path.display()))
}

pub fn unknown_server(name: &str, names: impl IntoIterator<Item = String>) -> Error {
    let names: Vec<_> = names.into_iter().map(|name| format!("{name:?}")).collect();
    Error::Usage(match names.join(", ") {
        none if none.is_empty() => format!("no server is called {name:?}; there are no servers"),
        names => format!("no server is called {name:?}; the servers are {names}"),
    })
}
