//! The warden's list of containers: a file with no path, which the warden reads once standpipe is
//! gone. Each line is a container as JSON, padded with spaces, or is free and all spaces.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::FileExt;

use super::container::Container;

/// The place of one line. Its length is a power of two, so that a freed line fits another.
#[derive(Clone, Copy)]
pub struct Line {
    offset: u64,
    length: usize,
}

pub struct Records {
    file: File,
    end: u64,
    free: Vec<Line>,
}

impl Records {
    pub fn new(file: File) -> Records {
        Records { file, end: 0, free: Vec::new() }
    }

    pub fn add(&mut self, container: &Container) -> io::Result<Line> {
        let json = serde_json::to_vec(container)?;
        let length = (json.len() + 1).next_power_of_two();
        let reused = self.free.iter().position(|line| line.length == length);
        let line = reused.map_or(Line { offset: self.end, length }, |at| self.free.swap_remove(at));
        self.write(line, json)?;
        self.end = self.end.max(line.offset + length as u64);
        Ok(line)
    }

    pub fn remove(&mut self, line: Line) {
        // At worst the warden looks for a container that has gone.
        let _ = self.write(line, Vec::new());
        self.free.push(line);
    }

    fn write(&self, line: Line, mut bytes: Vec<u8>) -> io::Result<()> {
        bytes.resize(line.length - 1, b' ');
        bytes.push(b'\n');
        self.file.write_all_at(&bytes, line.offset)
    }

    /// A line that was only partly written is of a container that was not started, or has gone.
    pub fn read(mut file: File) -> io::Result<Vec<Container>> {
        file.rewind()?;
        let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
        Ok(lines.filter_map(|line| serde_json::from_slice(&line).ok()).collect())
    }
}
