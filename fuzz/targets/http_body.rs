//! A chunked body reads the same however it arrives, and as httparse reads its size lines.
//! The first byte of the input is the size of the pieces.
#![no_main]

mod sys;
#[allow(dead_code, unused_imports)]
#[path = "../../src/wire/mod.rs"]
mod wire;

use wire::http::{Chunked, HttpError};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size @ 1..=255, stream @ ..] = input else { return };
    let size = usize::from(*size);
    let whole = decode(stream, usize::MAX);
    assert_eq!(decode(stream, size), whole);
    if let Ok(Some((body, rest))) = whole {
        assert_eq!(model(stream), (body, &rest[..]));
    }

    let mut encoded = Vec::new();
    for chunk in stream.chunks(size) {
        encoded.extend([format!("{:X}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    encoded.extend(b"0\r\n\r\nnext");
    assert_eq!(decode(&encoded, size), Ok(Some((stream.to_vec(), b"next".to_vec()))));
});

/// A body and what follows it.
type Parts = (Vec<u8>, Vec<u8>);

fn decode(stream: &[u8], size: usize) -> Result<Option<Parts>, HttpError> {
    let (mut chunked, mut buf, mut decoded) = (Chunked::default(), Vec::new(), 0);
    let mut pieces = stream.chunks(size);
    while let Some(piece) = pieces.next() {
        buf.extend_from_slice(piece);
        if chunked.decode(&mut buf, &mut decoded)? {
            buf.extend(pieces.flatten());
            return Ok(Some((buf[..decoded].to_vec(), buf[decoded..].to_vec())));
        }
        assert_eq!(buf.len(), decoded);
    }
    Ok(None)
}

/// Another reading of a stream that we accepted.
fn model(mut rest: &[u8]) -> (Vec<u8>, &[u8]) {
    let mut body = Vec::new();
    loop {
        // httparse stops at 16 digits, zeros or not.
        while let [b'0', b'0', ..] | [b'0', b'1'..=b'9' | b'a'..=b'f' | b'A'..=b'F', ..] = rest {
            rest = &rest[1..];
        }
        let (line, size) = httparse::parse_chunk_size(rest).unwrap().unwrap();
        if size == 0 {
            let end = memchr::memmem::find(&rest[line - 2..], b"\r\n\r\n").unwrap();
            return (body, &rest[line + end + 2..]);
        }
        let (data, after) = rest[line..].split_at(size as usize);
        body.extend_from_slice(data);
        rest = after.strip_prefix(b"\r\n").unwrap();
    }
}
