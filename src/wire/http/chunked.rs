//! Decodes a chunked body in place. Lines must end in CRLF: parsers that disagree about a bare
//! LF here are how requests get smuggled.

use super::charset::is_value_byte;
use super::head::MAX_HEAD;
use super::status::{HttpError, refuse};

/// The most bytes in a chunk's size line, extensions included.
const MAX_SIZE_LINE: usize = 4096;

/// A decoder for one body at a time. It resets itself when the body ends.
#[derive(Clone, Debug, Default)]
pub struct Chunked {
    state: DecodeState,
    /// The chunk's size while its size line is read, and then the bytes left in the chunk.
    size: u64,
    /// Bytes of framing since the last data.
    framing_len: usize,
}

/// Which part of the chunked encoding the next byte belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum DecodeState {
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
    /// Returns true if the body has ended, and `buf[*decoded..]` is then the next request. Returns
    /// false if all the input was used and more is needed.
    pub fn decode(&mut self, buf: &mut Vec<u8>, decoded: &mut usize) -> Result<bool, HttpError> {
        let mut read = *decoded;
        while read < buf.len() && self.state != DecodeState::Done {
            if self.state != DecodeState::Data {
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
                (self.state, self.framing_len) = (DecodeState::DataCr, 0);
            }
        }
        buf.drain(*decoded..read);
        let ended = self.state == DecodeState::Done;
        if ended {
            *self = Chunked::default();
        }
        Ok(ended)
    }

    /// The bytes left in the current chunk, so that the caller can refuse a large one unread.
    pub fn announced(&self) -> u64 {
        if self.state == DecodeState::Data { self.size } else { 0 }
    }

    fn step(&mut self, byte: u8) -> Result<DecodeState, HttpError> {
        use DecodeState::*;
        self.framing_len += 1;
        if matches!(self.state, TrailerStart | Trailer | TrailerLf | LastLf) {
            if self.framing_len > MAX_HEAD {
                return refuse(431, "the trailers are larger than 64 KiB");
            }
        } else if self.framing_len > MAX_SIZE_LINE {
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
