//! Bytes that a socket or pipe has yet to take.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use smallvec::SmallVec;

use super::{Buffers, Outlet};

#[derive(Default)]
pub struct Output {
    /// None is empty.
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first has been written.
    sent: usize,
    len: usize,
}

impl Output {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Queues the `len` bytes that `write` appends.
    #[inline]
    pub fn queue(&mut self, len: usize, buffers: &mut Buffers, write: impl FnOnce(&mut Vec<u8>)) {
        self.len += len;
        match self.chunks.back_mut().filter(|last| last.capacity() - last.len() >= len) {
            Some(last) => write(last),
            None => {
                let mut chunk = Vec::new();
                buffers.reserve(&mut chunk, len);
                write(&mut chunk);
                self.chunks.push_back(chunk);
            }
        }
    }

    /// Writes at once if nothing waits, and copies only what the outlet does not take.
    #[inline]
    pub fn send(
        &mut self,
        slices: &[IoSlice],
        outlet: &mut impl Outlet,
        buffers: &mut Buffers,
    ) -> io::Result<()> {
        let taken = if self.is_empty() { outlet.write(slices)? } else { 0 };
        let left = slices.iter().map(|slice| slice.len()).sum::<usize>() - taken;
        if left > 0 {
            self.queue(left, buffers, |chunk| {
                slices.iter().fold(taken, |skip, slice| {
                    chunk.extend_from_slice(slice.get(skip..).unwrap_or_default());
                    skip.saturating_sub(slice.len())
                });
            });
        }
        Ok(())
    }

    /// Writes until nothing is left or the outlet is full. Tells whether it took anything.
    #[inline]
    pub fn flush(&mut self, outlet: &mut impl Outlet, buffers: &mut Buffers) -> io::Result<bool> {
        let before = self.len;
        while !self.is_empty() {
            let mut slices: SmallVec<[_; 16]> =
                self.chunks.iter().take(16).map(|chunk| IoSlice::new(chunk)).collect();
            slices[0].advance(self.sent);
            let offered: usize = slices.iter().map(|slice| slice.len()).sum();
            let taken = outlet.write(&slices)?;
            drop(slices);
            self.len -= taken;
            self.sent += taken;
            while let Some(chunk) = self.chunks.front_mut().filter(|chunk| chunk.len() <= self.sent)
            {
                self.sent -= chunk.len();
                buffers.give(chunk);
                self.chunks.pop_front();
            }
            if taken < offered {
                break;
            }
        }
        Ok(self.len < before)
    }

    pub fn clear(&mut self, buffers: &mut Buffers) {
        self.chunks.iter_mut().for_each(|chunk| buffers.give(chunk));
        *self = Output::default();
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

    impl Outlet for Narrow {
        fn write(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
            let before = self.taken.len();
            self.taken.extend(slices.iter().flat_map(|slice| slice.iter()).take(self.room));
            self.room -= self.taken.len() - before;
            Ok(self.taken.len() - before)
        }
    }

    #[test]
    fn bytes_leave_whole_and_in_order_however_the_outlet_stalls() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut output, mut buffers, mut all) =
            (Output::default(), Buffers::default(), Vec::new());
        let mut outlet = Narrow { room: 0, taken: Vec::new() };
        for _ in 0..200 {
            let pieces = [(); 3].map(|()| vec![random.u8(..); 1 << random.usize(..17)]);
            all.extend(pieces.concat());
            output
                .send(
                    &pieces.each_ref().map(|piece| IoSlice::new(piece)),
                    &mut outlet,
                    &mut buffers,
                )
                .unwrap();
            outlet.room = random.usize(..60_000);
            output.flush(&mut outlet, &mut buffers).unwrap();
            assert_eq!(output.len(), all.len() - outlet.taken.len());
        }
        outlet.room = usize::MAX;
        output.flush(&mut outlet, &mut buffers).unwrap();
        assert!(outlet.taken == all);
    }
}
