//! Undoes a response's `Content-Encoding` as its body arrives. It holds one piece at a time, so
//! whoever reads the body bounds its size.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};

type Body = Box<dyn Read + Send>;

/// A way in which a body is compressed.
#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Deflate,
    /// One that cannot be undone here.
    Other(&'static str),
}

impl Coding {
    /// `None` for `identity`, and for the likes of `none` and `utf-8`, which servers also write.
    pub fn parse(header: &str) -> Option<Coding> {
        match header.trim().to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => Some(Coding::Gzip),
            "deflate" => Some(Coding::Deflate),
            "br" => Some(Coding::Other("br")),
            "zstd" => Some(Coding::Other("zstd")),
            _ => None,
        }
    }

    pub fn decode(self, body: Body) -> Body {
        let (body, out) = (BufReader::new(body), VecDeque::new());
        match self {
            Coding::Gzip => {
                let decoder = MultiGzDecoder::new(out);
                Box::new(Decoded { body, decoder, output: MultiGzDecoder::get_mut })
            }
            Coding::Deflate => {
                let decoder = ZlibDecoder::new(out);
                Box::new(Decoded { body, decoder, output: ZlibDecoder::get_mut })
            }
            Coding::Other(name) => Box::new(Unreadable(name)),
        }
    }
}

/// flate2's own readers wait for more input before they give up the output that they hold, which
/// would keep back the end of an event. Its writers can be flushed.
struct Decoded<D> {
    body: BufReader<Body>,
    decoder: D,
    output: fn(&mut D) -> &mut VecDeque<u8>,
}

impl<D: Write> Read for Decoded<D> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        while (self.output)(&mut self.decoder).is_empty() {
            let taken = match self.body.fill_buf()? {
                [] => 0,
                input => self.decoder.write(input)?,
            };
            if taken == 0 {
                break;
            }
            self.body.consume(taken);
            self.decoder.flush()?;
        }
        (self.output)(&mut self.decoder).read(buf)
    }
}

struct Unreadable(&'static str);

impl Read for Unreadable {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other(format!("its response is compressed with {}, and not gzip", self.0)))
    }
}
