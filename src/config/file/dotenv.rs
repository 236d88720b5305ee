//! The `NAME=VALUE` lines of an `envFile`. Values are never expanded, and never quoted in an error.

use crate::config::units;

/// Returns the variables in order, or the number of the line that is wrong, and why.
pub fn parse(text: &str) -> Result<Vec<(String, String)>, (usize, &'static str)> {
    let mut variables = Vec::new();
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let line = line.strip_prefix("export ").unwrap_or(line);
        let (name, rest) = line.split_once('=').unwrap_or_default();
        let name = name.trim();
        if !units::is_variable_name(&name.replace(['.', '-'], "_")) {
            return Err((number, "expected NAME=VALUE"));
        }
        let value = match rest.trim_start().chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let mut more = lines.by_ref().map(|(line, _)| line);
                quoted(quote, &rest.trim_start()[1..], &mut more).map_err(|why| (number, why))?
            }
            _ => uncommented(rest).trim().to_owned(),
        };
        variables.push((name.to_owned(), value));
    }
    Ok(variables)
}

/// A `#` starts a comment only after a space, as in a shell: passwords and URLs hold them.
fn uncommented(text: &str) -> &str {
    let spaced = |at: &usize| text[..*at].ends_with([' ', '\t']);
    text.match_indices('#').map(|(at, _)| at).find(spaced).map_or(text, |at| &text[..at])
}

/// The text up to the closing `quote`, which may be on a later line.
fn quoted<'a>(
    quote: char,
    first: &'a str,
    more: &mut impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let mut value = String::new();
    for line in std::iter::once(first).chain(more) {
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            match c {
                _ if c == quote && uncommented(chars.as_str()).trim().is_empty() => {
                    return Ok(value);
                }
                _ if c == quote => return Err("there is text after the closing quote"),
                '\\' if quote == '"' => match chars.next() {
                    Some('n') => value.push('\n'),
                    Some('r') => value.push('\r'),
                    Some(plain @ ('"' | '\\')) => value.push(plain),
                    other => value.extend(std::iter::once('\\').chain(other)),
                },
                _ => value.push(c),
            }
        }
        value.push('\n');
    }
    Err("the quote is never closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        let text = "# note\r\n\r\nexport A = 1 # why\r\nB=p#ss=w\nC='a \\n $B'\nD=\"x\\n\\\"y\" # z\n\
                    E=\"two\r\nlines\"\nF=\n";
        let expected = [
            ("A", "1"),
            ("B", "p#ss=w"),
            ("C", "a \\n $B"),
            ("D", "x\n\"y"),
            ("E", "two\nlines"),
            ("F", ""),
        ];
        assert_eq!(parse(text).unwrap(), expected.map(|(k, v)| (k.to_owned(), v.to_owned())));
    }

    #[test]
    fn a_mistake_names_its_line() {
        assert_eq!(parse("A=1\nsecret\n"), Err((2, "expected NAME=VALUE")));
        assert_eq!(parse("A=\"1\nB=2\n"), Err((1, "the quote is never closed")));
        assert_eq!(parse("A='1'2\n"), Err((1, "there is text after the closing quote")));
    }
}
