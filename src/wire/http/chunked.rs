//! Decodes a chunked body in place. Lines must end in CRLF: parsers that disagree about a bare
//! LF here are how requests get smuggled.

use super::{HttpError, MAX_HEAD, is_value_byte, refuse};

/// The most bytes in a chunk's size line, extensions included.
const MAX_SIZE_LINE: usize = 4096;

/// The state of one body. Once that has ended, it is ready for another.
#[derive(Clone, Debug, Default)]
pub struct Chunked {
    state: State,
    /// The size being read, then the bytes still due.
    size: u64,
    /// Bytes of framing since the last data.
    framing: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    SizeStart,
    Size,
    AfterSize,
    Extension,
    SizeLf,
    Data,
    DataCr,
    DataLf,
    TrailerStart,
    Trailer,
    TrailerLf,
    LastLf,
    Done,
}

impl Chunked {
    /// Strips the framing from `buf[*decoded..]` and advances `decoded` past the data.
    ///
    /// True: the body has ended, and `buf[*decoded..]` is the next request. False: all input was
    /// used, and more is needed.
    pub fn decode(&mut self, buf: &mut Vec<u8>, decoded: &mut usize) -> Result<bool, HttpError> {
        let mut read = *decoded;
        while read < buf.len() && self.state != State::Done {
            if self.state != State::Data {
                self.state = self.step(buf[read])?;
                read += 1;
                continue;
            }
            let len = self.size.min((buf.len() - read) as u64) as usize;
            if read != *decoded {
                buf.copy_within(read..read + len, *decoded);
            }
            read += len;
            *decoded += len;
            self.size -= len as u64;
            if self.size == 0 {
                (self.state, self.framing) = (State::DataCr, 0);
            }
        }
        buf.drain(*decoded..read);
        let ended = self.state == State::Done;
        if ended {
            *self = Chunked::default();
        }
        Ok(ended)
    }

    /// The bytes still due in the current chunk, so that one too large is refused unread.
    pub fn announced(&self) -> u64 {
        if self.state == State::Data { self.size } else { 0 }
    }

    fn step(&mut self, byte: u8) -> Result<State, HttpError> {
        use State::*;
        self.framing += 1;
        if matches!(self.state, TrailerStart | Trailer | TrailerLf | LastLf) {
            if self.framing > MAX_HEAD {
                return refuse(431, "the trailers are larger than 64 KiB");
            }
        } else if self.framing > MAX_SIZE_LINE {
            return refuse(400, "a chunk's size line is longer than 4 KiB");
        }
        if let (SizeStart | Size, Some(digit)) = (self.state, char::from(byte).to_digit(16)) {
            // Callers add the size to what they hold already, so it stays far from overflow.
            if self.size >> 56 != 0 {
                return refuse(413, "a chunk is too large");
            }
            self.size = self.size << 4 | u64::from(digit);
            return Ok(Size);
        }
        let is_text = is_value_byte(byte);
        Ok(match (self.state, byte) {
            (Size | AfterSize, b' ' | b'\t') => AfterSize,
            (Size | AfterSize, b';') => Extension,
            (Size | AfterSize | Extension, b'\r') => SizeLf,
            (Extension, _) if is_text => Extension,
            (SizeLf, b'\n') if self.size == 0 => TrailerStart,
            (SizeLf, b'\n') => Data,
            (DataCr, b'\r') => DataLf,
            (DataLf, b'\n') => SizeStart,
            (TrailerStart, b'\r') => LastLf,
            (Trailer, b'\r') => TrailerLf,
            (TrailerStart | Trailer, _) if is_text => Trailer,
            (TrailerLf, b'\n') => TrailerStart,
            (LastLf, b'\n') => Done,
            (DataCr | DataLf, _) => return refuse(400, "a chunk does not end where its size says"),
            (SizeStart | Size | AfterSize, _) if byte != b'\n' => {
                return refuse(400, "a chunk's size is not a hexadecimal number");
            }
            _ => return refuse(400, "a line of a chunked body does not end in CRLF"),
        })
    }
}
