//! The verbs for a person at a shell: `probe`, `call` and `status`. Results go to stdout, and all
//! else to stderr.

mod arguments;
mod call;
mod link;
mod peer;
mod probe;
mod status;

use std::io::{ErrorKind, Write};

pub use call::call;
pub use probe::probe;
pub use status::status;

use super::{Stop, printable};
use crate::wire::Raw;

/// Writes to stdout, ending with a newline. A reader that has left is as good as SIGPIPE.
fn print(text: impl AsRef<[u8]>) -> Result<(), Stop> {
    let (text, mut stdout) = (text.as_ref(), std::io::stdout().lock());
    let end: &[u8] = if text.ends_with(b"\n") { b"" } else { b"\n" };
    stdout.write_all(text).and_then(|()| stdout.write_all(end)).map_err(|error| {
        match error.kind() {
            ErrorKind::BrokenPipe => Stop::Interrupted(signal_hook::consts::SIGPIPE),
            _ => Stop::Output(error),
        }
    })
}

/// A member of `object` as a person reads it: a string bare, and nothing if absent or null.
fn show(object: Raw, key: &str) -> String {
    let value = object.get(key).filter(|value| !value.is_null());
    let text = value.map(|value| value.text().unwrap_or_else(|| String::from_utf8_lossy(value.0)));
    text.unwrap_or_default().into_owned()
}

/// The elements of the array at `key`.
fn items<'a>(object: Raw<'a>, key: &str) -> impl Iterator<Item = Raw<'a>> + use<'a> {
    object.get(key).into_iter().flat_map(Raw::elements)
}

/// Rows with their columns aligned. A cell too wide for that pushes only its own row along.
fn table<const N: usize>(indent: &str, rows: &[[String; N]]) -> String {
    const WIDEST: usize = 48;
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).filter(|&len| len <= WIDEST).max()
    };
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{:width$}", printable(cell)));
        format!("{indent}{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
