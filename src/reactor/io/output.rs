//! Bytes that a socket or pipe has yet to take.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use smallvec::SmallVec;

use super::buffers::Buffers;
use super::shared_buf::Share;
use super::transfer::Destination;

/// The most chunks in one write.
const MAX_SLICES: usize = 64;

#[derive(Default)]
pub struct Output {
    /// No chunk is empty.
    chunks: VecDeque<Chunk>,
    /// How much of the first has been written.
    sent: usize,
    len: usize,
    /// The capacity of the buffers that the chunks keep alive.
    held: usize,
}

enum Chunk {
    Own(Vec<u8>),
    Shared(Share),
}

impl Chunk {
    /// `None` while the offer is open.
    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Chunk::Own(bytes) => Some(bytes),
            Chunk::Shared(share) => share.buf.get().map(|buf| &buf[share.range.clone()]),
        }
    }

    fn held(&self) -> usize {
        match self {
            Chunk::Own(bytes) => bytes.capacity(),
            Chunk::Shared(share) => share.size,
        }
    }

    fn release(self, buffers: &mut Buffers) {
        match self {
            Chunk::Own(mut bytes) => buffers.give(&mut bytes),
            Chunk::Shared(share) => buffers.give_shared(share.buf),
        }
    }
}

impl Output {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The memory that it keeps from other use, which is more than its length.
    pub fn held(&self) -> usize {
        self.held
    }

    fn push(&mut self, chunk: Chunk) {
        self.held += chunk.held();
        self.chunks.push_back(chunk);
    }

    fn pop(&mut self, buffers: &mut Buffers) {
        let Some(chunk) = self.chunks.pop_front() else { return };
        self.held -= chunk.held();
        chunk.release(buffers);
        if self.chunks.is_empty() {
            self.chunks.shrink_to(MAX_SLICES);
        }
    }

    /// Queues the `len` bytes that `write` appends.
    pub fn compose(&mut self, len: usize, buffers: &mut Buffers, write: impl FnOnce(&mut Vec<u8>)) {
        self.len += len;
        match self.chunks.back_mut() {
            Some(Chunk::Own(last)) if last.capacity() - last.len() >= len => write(last),
            _ => {
                let mut chunk = buffers.take_fitting(len);
                write(&mut chunk);
                self.push(Chunk::Own(chunk));
            }
        }
    }

    /// Queues a copy, unless the bytes can be shared where they lie.
    pub fn queue(&mut self, bytes: &[u8], buffers: &mut Buffers) {
        if bytes.is_empty() {
            return;
        }
        let Some(share) = buffers.share(bytes) else {
            return self.compose(bytes.len(), buffers, |chunk| chunk.extend_from_slice(bytes));
        };
        self.len += bytes.len();
        self.push(Chunk::Shared(share));
    }

    /// Writes at once if nothing waits, and queues what the destination does not take.
    pub fn send(
        &mut self,
        slices: &[IoSlice],
        destination: &mut impl Destination,
        buffers: &mut Buffers,
    ) -> io::Result<()> {
        let mut taken = if self.is_empty() { destination.write(slices)? } else { 0 };
        for slice in slices {
            if taken < slice.len() {
                self.queue(&slice[taken..], buffers);
            }
            taken = taken.saturating_sub(slice.len());
        }
        Ok(())
    }

    /// Queues a whole buffer, which must not be empty, without copying it.
    pub fn queue_owned(&mut self, mut bytes: Vec<u8>) {
        bytes.shrink_to(2 * bytes.len());
        self.len += bytes.len();
        self.push(Chunk::Own(bytes));
    }

    /// Writes until nothing is left or the destination is full. Returns whether it took anything.
    pub fn flush(&mut self, to: &mut impl Destination, buffers: &mut Buffers) -> io::Result<bool> {
        let before = self.len;
        loop {
            let ready = self.chunks.iter().take(MAX_SLICES).map_while(Chunk::bytes);
            let mut slices = SmallVec::<[_; MAX_SLICES]>::new();
            slices.extend(ready.map(IoSlice::new));
            let Some(first) = slices.first_mut() else { break };
            first.advance(self.sent);
            let offered: usize = slices.iter().map(|slice| slice.len()).sum();
            let taken = to.write(&slices)?;
            drop(slices);
            self.len -= taken;
            self.sent += taken;
            while let Some(first) = self.chunks.front().and_then(Chunk::bytes)
                && first.len() <= self.sent
            {
                self.sent -= first.len();
                self.pop(buffers);
            }
            if taken < offered || self.is_empty() {
                break;
            }
        }
        Ok(self.len < before)
    }

    pub fn clear(&mut self, buffers: &mut Buffers) {
        std::mem::take(self).chunks.into_iter().for_each(|chunk| chunk.release(buffers));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes as many bytes as it has room for.
    struct Narrow {
        room: usize,
        taken: Vec<u8>,
    }

    impl Destination for Narrow {
        fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
            let before = self.taken.len();
            self.taken.extend(slices.iter().flat_map(|slice| slice.iter()).take(self.room));
            self.room -= self.taken.len() - before;
            Ok(self.taken.len() - before)
        }
    }

    #[test]
    fn bytes_leave_whole_and_in_order_however_the_destination_stalls() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut output, mut buffers) = (Output::default(), Buffers::default());
        let mut all = Vec::new();
        let mut destination = Narrow { room: 0, taken: Vec::new() };
        for _ in 0..200 {
            let pieces = [(); 3].map(|()| vec![random.u8(..); 1 << random.usize(..17)]);
            all.extend(pieces.concat());
            let slices = pieces.each_ref().map(|piece| IoSlice::new(piece));
            output.send(&slices, &mut destination, &mut buffers).unwrap();
            destination.room = random.usize(..60_000);
            output.flush(&mut destination, &mut buffers).unwrap();
            assert_eq!(output.len(), all.len() - destination.taken.len());
            assert!(output.held() >= output.len());
        }
        destination.room = usize::MAX;
        output.flush(&mut destination, &mut buffers).unwrap();
        assert!(destination.taken == all && output.held() == 0);
    }

    #[test]
    fn a_large_piece_is_shared_and_its_reader_keeps_what_followed() {
        let (mut output, mut buffers) = (Output::default(), Buffers::default());
        let mut destination = Narrow { room: usize::MAX, taken: Vec::new() };
        let message: Vec<u8> = (0..100_000u32).map(|at| at as u8).collect();
        let mut input = [&message[..], b"next"].concat();
        let address = input.as_ptr();
        buffers.offer(&input, message.len());
        let pieces = [b"id", &input[7..message.len()], b"\n"];
        pieces.iter().for_each(|piece| output.queue(piece, &mut buffers));
        output.flush(&mut destination, &mut buffers).unwrap();
        let rule = "nothing passes a shared piece while its offer is open";
        assert_eq!(destination.taken, b"id", "{rule}");

        assert!(buffers.end_offer(&mut input, message.len()));
        assert_eq!(input.trim_ascii_start(), b"next");
        output.flush(&mut destination, &mut buffers).unwrap();
        assert!(destination.taken == [b"id", &message[7..], b"\n"].concat());
        let spares = [buffers.take(), buffers.take(), buffers.take()];
        assert!(spares.iter().any(|buf| buf.as_ptr() == address));
    }
}
