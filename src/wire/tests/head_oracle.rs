//! What must hold for any bytes offered as a head, judged by httparse. The fuzzer shares this file.

use httparse::Status::{Complete, Partial};

use crate::wire::http::{Head, HttpError};

/// Returns whether `buf` begins with a head that we accept.
pub fn agrees_with_httparse(buf: &[u8]) -> bool {
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut theirs = httparse::Request::new(&mut headers);
    match (Head::parse(buf, 0), theirs.parse(buf)) {
        (Ok(Some(head)), Ok(Complete(len))) => {
            let line = (head.method.of(buf), head.target.of(buf), u8::from(head.http11), head.len);
            let (method, target) = (theirs.method.unwrap(), theirs.path.unwrap());
            assert_eq!(line, (method.as_bytes(), target.as_bytes(), theirs.version.unwrap(), len));
            let expected = theirs.headers.iter().map(|header| (header.name, header.value));
            assert!(head.headers(buf).eq(expected), "{}", buf.escape_ascii());
            true
        }
        (Ok(None), Ok(Partial)) | (Err(_), Err(_)) => false,
        (Err(error), Ok(_)) if !is_syntax(error) => false,
        outcomes => panic!("{outcomes:?}: {}", buf.escape_ascii()),
    }
}

/// httparse judges only the grammar, and we also refuse what it allows but is ambiguous.
fn is_syntax(error: HttpError) -> bool {
    ["malformed", "control character", "only HTTP/1.1", "not https"]
        .iter()
        .any(|words| error.message.contains(words))
}
