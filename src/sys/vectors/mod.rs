//! Tests on 64 bytes at once, with the widest vector instructions that this processor has.

mod block;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use block::{Block, Job};
pub use portable::Portable;

#[inline]
pub fn run_widest<J: Job>(job: J) -> J::Output {
    #[cfg(target_arch = "x86_64")]
    let job = match x86::run_avx512(job).or_else(x86::run_avx2) {
        Ok(output) => return output,
        Err(job) => job,
    };
    job.run::<Portable>()
}

/// The job's output with each kind of block that this processor has.
#[cfg(test)]
pub fn run_each<J: Job + Copy>(job: J) -> Vec<J::Output> {
    #[cfg(target_arch = "x86_64")]
    let wider = [x86::run_avx2(job).ok(), x86::run_avx512(job).ok()];
    #[cfg(not(target_arch = "x86_64"))]
    let wider = [None];
    std::iter::once(job.run::<Portable>()).chain(wider.into_iter().flatten()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy)]
    struct Tests([u8; 64]);

    impl Job for Tests {
        type Output = ([u64; 4], [bool; 2]);

        fn run<B: Block>(self) -> Self::Output {
            let it = B::load(&self.0);
            let any = [it.has_any::<true>(*b"\"\\"), it.has_any::<false>(*b"\"\\")];
            ([it.among(*b"ntr"), it.controls(), it.hex_digits(), it.among_distinct(*b"/fu")], any)
        }
    }

    #[test]
    fn every_kind_of_block_finds_every_byte_in_every_place() {
        for (at, byte) in (0..64).flat_map(|at| (0..=255u8).map(move |byte| (at, byte))) {
            let mut bytes = [b'z'; 64];
            bytes[at] = byte;
            let tests = [
                b"ntr".contains(&byte),
                byte < 0x20,
                byte.is_ascii_hexdigit(),
                b"/fu".contains(&byte),
            ];
            let is_in_set = b"\"\\".contains(&byte);
            let wanted = (tests.map(|it| u64::from(it) << at), [is_in_set || tests[1], is_in_set]);
            for found in run_each(Tests(bytes)) {
                assert_eq!(found, wanted, "{byte:#x} at {at}");
            }
        }
    }
}
