//! Finds the `${...}` references in a text and replaces them. The caller says what each one means.
//! A replacement is never scanned again, so a variable's value cannot refer to another variable.

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// In a config file, `$${` is a literal `${`, and braces nest.
    File,
    /// In an argument, the first `}` ends a reference, and an `env:` before the name is dropped.
    Argument,
}

/// Replaces each `${NAME}` or `${NAME:-DEFAULT}` with `resolve(NAME, DEFAULT)`. If that gives
/// `None`, the reference stays as written.
pub fn expand(
    mut text: &str,
    syntax: Syntax,
    mut resolve: impl FnMut(&str, Option<&str>) -> Result<Option<String>, String>,
) -> Result<String, String> {
    let mut out = String::new();
    while let Some((before, after)) = text.split_once("${") {
        out.push_str(before);
        if syntax == Syntax::File && before.ends_with('$') {
            out.push('{');
            text = after;
            continue;
        }
        let (end, inner) = match syntax {
            Syntax::File => {
                let end =
                    closing(after).ok_or("a ${ has no closing }; write $${ for a plain ${")?;
                (end, &after[..end])
            }
            Syntax::Argument => {
                let end = after.find('}').ok_or("a ${ has no closing }")?;
                (end, after[..end].strip_prefix("env:").unwrap_or(&after[..end]))
            }
        };
        let (name, default) = inner.split_once(":-").unzip();
        match resolve(name.unwrap_or(inner), default)? {
            Some(value) => out.push_str(&value),
            None => out.extend(["${", &after[..=end]]),
        }
        text = &after[end + 1..];
    }
    Ok(out + text)
}

/// Expands a command-line argument from this process's environment.
pub fn expand_argument(text: &str) -> Result<String, String> {
    expand(text, Syntax::Argument, |name, default| match (std::env::var(name).ok(), default) {
        (value, Some(default)) => Ok(value.filter(|v| !v.is_empty()).or(Some(default.into()))),
        (value, None) => value.map(Some).ok_or(format!("the variable {name} is not set")),
    })
}

/// The offset of the `}` that closes a reference whose `${` has been read.
fn closing(text: &str) -> Option<usize> {
    let mut open = 1;
    text.bytes().position(|byte| {
        open += i64::from(byte == b'{') - i64::from(byte == b'}');
        open == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_has_escapes_and_nesting() {
        let show = |name: &str, default: Option<&str>| Ok(Some(format!("<{name}|{default:?}>")));
        let expanded = |syntax| expand("$${a} ${env:b:-{c}}", syntax, show).unwrap();
        assert_eq!(expanded(Syntax::File), r#"${a} <env:b|Some("{c}")>"#);
        assert_eq!(expanded(Syntax::Argument), r#"$<a|None> <b|Some("{c")>}"#);
    }
}
