//! Reads the Bearer challenge in `WWW-Authenticate` (RFC 9110, section 11.6.1). It also takes what
//! servers really send: parameters with no comma between them, and URLs with no quotes.

/// The parameters of the first Bearer challenge, with their names in lower case.
pub fn bearer_challenge(header: &str) -> Option<Vec<(String, String)>> {
    let (mut rest, mut found) = (header, None::<Vec<_>>);
    loop {
        rest = rest.trim_start_matches(is_gap);
        if rest.is_empty() {
            return found;
        }
        let (word, after) =
            rest.split_at(rest.find(|c| is_gap(c) || c == '=').unwrap_or(rest.len()));
        rest = after;
        match after.trim_start_matches(is_blank).strip_prefix('=') {
            Some(after) => {
                let (value, after) = value(after.trim_start_matches(is_blank));
                found
                    .iter_mut()
                    .for_each(|all| all.push((word.to_ascii_lowercase(), value.clone())));
                rest = after;
            }
            // Another scheme begins.
            None if found.is_some() => return found,
            None => found = word.eq_ignore_ascii_case("bearer").then(Vec::new),
        }
    }
}

fn is_blank(c: char) -> bool {
    matches!(c, ' ' | '\t')
}

fn is_gap(c: char) -> bool {
    is_blank(c) || c == ','
}

/// The value that `text` begins with, and what follows it.
fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find(is_gap).unwrap_or(text.len()));
        return (value.to_owned(), rest);
    };
    let (mut value, mut chars) = (String::new(), quoted.chars());
    while let Some(c) = chars.next().filter(|&c| c != '"') {
        value.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    (value, chars.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_parameters_of_bearer_are_read() {
        for (header, expected) in [
            ("Bearer", Some("")),
            (r#"bearer Scope="a b",error = x"#, Some("scope=a b;error=x;")),
            (
                r#"Bearer a=https://h/p?q=1 b="\"c\", d=e""#,
                Some(r#"a=https://h/p?q=1;b="c", d=e;"#),
            ),
            (r#"Basic realm="Bearer a=1", Bearer b=2, DPoP c=3"#, Some("b=2;")),
            ("Negotiate YQ==, Bearer a=\"open", Some("a=open;")),
            (r#"Basic realm="Bearer""#, None),
            ("", None),
        ] {
            let show =
                |all: Vec<_>| all.iter().map(|(k, v)| format!("{k}={v};")).collect::<String>();
            assert_eq!(bearer_challenge(header).map(show).as_deref(), expected, "{header}");
        }
    }
}
