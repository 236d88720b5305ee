//! Hides secrets in what `check` prints. The values of variables and headers are always hidden. In
//! a command line or a URL, anything with the name or the shape of a credential is hidden.

pub const MASK: &str = "***";

/// Masks a command's arguments. `substituted` has the name and value of each variable and input
/// that was expanded into them.
pub fn args(args: &[String], substituted: &[(String, String)]) -> Vec<String> {
    let is_secret_flag =
        |arg: &str| arg.starts_with('-') && !arg.contains('=') && is_secret_name(arg);
    let masked = args.iter().enumerate().map(|(index, arg)| {
        let follows = index > 0 && is_secret_flag(&args[index - 1]) && !arg.starts_with("--");
        if follows { MASK.to_owned() } else { text(arg, substituted) }
    });
    masked.collect()
}

/// Masks a URL or one argument, which may be a whole script.
pub fn text(text: &str, substituted: &[(String, String)]) -> String {
    let secrets = substituted.iter().filter(|(name, value)| {
        !value.is_empty() && (name.starts_with("input:") || is_secret_name(name))
    });
    let mut secrets: Vec<_> = secrets.map(|(_, value)| value).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let text = secrets.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK));

    let mut words = Vec::new();
    for word in text.split(' ') {
        let (before, url) = word.split_once("://").map_or((word, None), |(b, u)| (b, Some(u)));
        // There is no telling where a secret's value ends, so everything after its name is hidden.
        if let Some(end) = secret_name_end(before) {
            words.push(format!("{}{MASK}", &word[..end]));
            break;
        }
        let flagged =
            words.last().is_some_and(|flag: &String| flag.starts_with('-') && is_secret_name(flag));
        words.push(match url {
            _ if flagged || looks_like_key(word) => MASK.to_owned(),
            Some(rest) => format!("{before}://{}", mask_url(rest)),
            None => word.to_owned(),
        });
    }
    words.join(" ")
}

/// The offset after the first `=` or `:` that follows a secret's name.
fn secret_name_end(word: &str) -> Option<usize> {
    let mut end = 0;
    word.split_inclusive(['=', ':']).find_map(|name| {
        end += name.len();
        (name.ends_with(['=', ':']) && !name.contains('/') && is_secret_name(name)).then_some(end)
    })
}

/// Masks the login, the tokens in the path, and the query. `rest` is what follows a URL's `://`.
fn mask_url(rest: &str) -> String {
    let (rest, query) = rest.split_once('?').map_or((rest, None), |(r, q)| (r, Some(q)));
    // An `@` after a slash is in the path, unless a password with a slash precedes it.
    let login = rest.rsplit_once('@').filter(|(login, _)| {
        login.split_once('/').is_none_or(|(head, _)| {
            head.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err())
        })
    });
    let (login, rest) = login.map_or((String::new(), rest), |(_, rest)| (format!("{MASK}@"), rest));
    let mut previous = "";
    let segments = rest.split('/').map(|segment| {
        let is_token = std::mem::replace(&mut previous, segment) == "t";
        if is_token || looks_like_key(segment) { MASK } else { segment }
    });
    let path = segments.collect::<Vec<_>>().join("/");
    format!("{login}{path}{}", query.map_or(String::new(), |_| format!("?{MASK}")))
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let parts = ["key", "token", "secret", "pass", "auth", "credential", "cookie", "bearer", "dsn"];
    parts.iter().any(|part| name.contains(part))
        || name.split(|c: char| !c.is_ascii_alphabetic()).any(|word| word == "pat")
}

/// Whether `word` is long and has several digits, as generated keys do and names do not.
fn looks_like_key(word: &str) -> bool {
    word.len() >= 20
        && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_=+%*".contains(&b))
        && !word.starts_with('-')
        && word.bytes().filter(u8::is_ascii_digit).count() >= 2
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(line: &[&str]) -> Vec<String> {
        let line: Vec<_> = line.iter().map(|word| (*word).to_owned()).collect();
        let substituted = [("GH_PAT", "abc"), ("input:x", "zzz"), ("DIR", "/srv")];
        args(&line, &substituted.map(|(name, value)| (name.to_owned(), value.to_owned())))
    }

    #[test]
    fn credentials_are_hidden() {
        assert_eq!(masked(&["--api-key", "hunter2", "x"]), ["--api-key", "***", "x"]);
        for (arg, expected) in [
            ("--token=hunter2", "--token=***"),
            ("--env=DB_PASSWORD=two words", "--env=DB_PASSWORD=***"),
            ("Authorization: Bearer hunter2", "Authorization:***"),
            (r#"{"a":1,"apiKey":"hunter2"}"#, r#"{"a":1,"apiKey":***"#),
            ("run --password hunter2 now", "run --password *** now"),
            ("postgres://ann:p@ss/w@db:5432/app", "postgres://***@db:5432/app"),
            ("https://h.test/mcp?k=hunter2", "https://h.test/mcp?***"),
            ("https://h.test/s/Zm9vYmFy12YmF6cXV4MTIz/mcp", "https://h.test/s/***/mcp"),
            ("https://h.test/t/hunter2/mcp", "https://h.test/t/***/mcp"),
            ("sk-0123456789abcdefghij", "***"),
            ("-uabc,zzz", "-u***,***"),
        ] {
            assert_eq!(masked(&[arg]), [expected]);
        }
    }

    #[test]
    fn ordinary_arguments_are_shown() {
        let line = [
            "-y",
            "@modelcontextprotocol/server-filesystem@2026.8.31",
            "/srv/keys",
            "--no-auth",
            "--path=/srv",
            "https://h.test:8443/@scope/mcp",
        ];
        assert_eq!(masked(&line), line);
    }
}
