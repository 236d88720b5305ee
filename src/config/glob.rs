//! The globs of `watch`. Each is kept as an absolute path whose components are patterns.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// The bytes that a backslash must precede to stand for themselves.
const SPECIAL: &[u8] = b"\\*?[]{}!";

/// Checks a glob, and makes it absolute. Nothing in the name of `directory` is taken as a pattern.
pub fn watch_glob(glob: &str, directory: &Path) -> Result<PathBuf, String> {
    let glob = glob.trim();
    if glob.is_empty() {
        return Err("needs a value".to_owned());
    }
    if glob.starts_with('!') {
        return Err(format!("{glob:?}: a glob cannot exclude; name the files to watch"));
    }
    fast_glob::validate(glob).map_err(|error| format!("{glob:?}: {error}"))?;
    if glob.split('/').any(|part| fast_glob::validate(part).is_err()) {
        return Err(format!("{glob:?}: a / cannot be in braces or brackets; give several globs"));
    }
    let home = || std::env::home_dir().ok_or_else(|| format!("{glob:?}: HOME is not set"));
    let (base, rest) = match glob.strip_prefix("~/") {
        Some(rest) => (home()?, rest),
        None => (directory.to_owned(), glob),
    };
    let escape = |&byte: &u8| SPECIAL.contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    let base = OsString::from_vec(base.as_os_str().as_bytes().iter().flat_map(escape).collect());
    Ok(Path::new(&base).join(rest).components().collect())
}

/// The one name that a component of a glob matches, unless it has a wildcard.
pub fn literal_name(component: &[u8]) -> Option<OsString> {
    let (mut name, mut bytes) = (Vec::new(), component.iter());
    while let Some(&byte) = bytes.next() {
        name.push(match byte {
            b'\\' => *bytes.next()?,
            b'*' | b'?' | b'[' | b'{' => return None,
            _ => byte,
        });
    }
    Some(OsString::from_vec(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_is_joined_to_a_directory_whose_name_is_no_pattern() {
        let resolve = |glob| watch_glob(glob, Path::new("/a [1]/*"));
        assert_eq!(resolve(" ./src//*.{ts,js} ").unwrap(), Path::new(r"/a \[1\]/\*/src/*.{ts,js}"));
        assert_eq!(resolve("/b/**").unwrap(), Path::new("/b/**"));
        assert_eq!(literal_name(br"a \[1\]").unwrap(), "a [1]");
        for (glob, cause) in [
            ("", "needs a value"),
            ("!dist", "cannot exclude"),
            ("*.{ts", "unclosed brace"),
            ("{a/b,c}", "give several globs"),
        ] {
            assert!(resolve(glob).unwrap_err().contains(cause), "{glob}");
        }
    }
}
