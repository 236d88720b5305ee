//! Formats JSON values and tables for a person to read, and prints them on stdout.

use std::io::{ErrorKind, IsTerminal, Write};

use crate::client::error::{Error, printable};
use crate::wire::Raw;

/// Writes to stdout, ending with a newline. A closed pipe ends the verb as SIGPIPE would.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Error> {
    let text = text.as_ref();
    print_exactly(&[text, if text.ends_with(b"\n") { b"" } else { b"\n" }])
}

/// Prints a server's text: unchanged to a file or a pipe, and made [`plain`] for a terminal.
pub fn print_text(text: impl AsRef<[u8]>) -> Result<(), Error> {
    match std::io::stdout().is_terminal() {
        true => print(plain(&String::from_utf8_lossy(text.as_ref()))),
        false => print(text),
    }
}

pub fn print_exactly(parts: &[&[u8]]) -> Result<(), Error> {
    let mut stdout = std::io::stdout().lock();
    let written = parts.iter().try_for_each(|part| stdout.write_all(part));
    let written = written.and_then(|()| stdout.flush());
    written.map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Error::Interrupted(signal_hook::consts::SIGPIPE),
        _ => Error::Output(error),
    })
}

/// `text` without escape sequences, and with no control character but newlines and tabs.
pub fn plain(text: &str) -> String {
    // Line by line, so that a sequence with no end does not take the rest of the text with it.
    let clean = |line: &str| {
        let kept = anstream::adapter::strip_str(line.trim_end_matches('\r')).flat_map(str::chars);
        kept.map(|c| if c.is_control() && c != '\t' { ' ' } else { c }).collect::<String>()
    };
    text.split('\n').map(clean).collect::<Vec<_>>().join("\n")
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
