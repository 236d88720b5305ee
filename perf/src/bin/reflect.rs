//! An envelope child that answers any request with that request's body, as it arrives.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;

fn main() -> io::Result<()> {
    let mut request = BufReader::with_capacity(64 << 10, io::stdin());
    let mut line = String::new();
    while request.read_line(&mut line)? > "\r\n".len() {
        line.clear();
    }
    // `Stdout` would search the body for line ends.
    let mut response = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    response.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    loop {
        let piece = request.fill_buf()?;
        if piece.is_empty() {
            return Ok(());
        }
        response.write_all(piece)?;
        let used = piece.len();
        request.consume(used);
    }
}
