//! Formats JSON values and tables for a person to read, and prints them on stdout.

use std::io::{ErrorKind, Write};

use crate::client::error::{Error, printable};
use crate::wire::Raw;

/// Writes to stdout, ending with a newline. A closed pipe ends the verb as SIGPIPE would.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Error> {
    let (text, mut stdout) = (text.as_ref(), std::io::stdout().lock());
    let end: &[u8] = if text.ends_with(b"\n") { b"" } else { b"\n" };
    let written = stdout.write_all(text).and_then(|()| stdout.write_all(end));
    written.map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Error::Interrupted(signal_hook::consts::SIGPIPE),
        _ => Error::Output(error),
    })
}

/// A member of `object` as text. A string has no quotes, and an absent or null member is empty.
pub fn show(object: Raw, key: &str) -> String {
    let value = object.get(key).filter(|value| !value.is_null());
    let text = value.map(|value| value.text().unwrap_or_else(|| String::from_utf8_lossy(value.0)));
    text.unwrap_or_default().into_owned()
}

/// The elements of the array at `key`.
pub fn items<'a>(object: Raw<'a>, key: &str) -> impl Iterator<Item = Raw<'a>> + use<'a> {
    object.get(key).into_iter().flat_map(Raw::elements)
}

/// Rows with their columns aligned. An overlong cell shifts only the rest of its own row.
pub fn table<const N: usize>(indent: &str, rows: &[[String; N]]) -> String {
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
