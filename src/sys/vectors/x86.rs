//! Blocks in AVX2's and AVX-512's registers.
//!
//! The two types are private, and a job is given one only after the processor has been found to
//! have its instructions. That is all that any `unsafe` block here needs, but for the loads.

use std::arch::x86_64::*;

use super::block::{Block, Job};

/// Gives the job back if the processor cannot run it.
#[inline]
pub fn run_avx2<J: Job>(job: J) -> Result<J::Output, J> {
    #[target_feature(enable = "avx2,bmi1")]
    fn run<J: Job>(job: J) -> J::Output {
        job.run::<Avx2>()
    }
    let can = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1");
    // SAFETY: the processor has the features.
    if can { Ok(unsafe { run(job) }) } else { Err(job) }
}

/// The same. Processors from before VBMI2 are left out, since AVX-512 lowers their clock.
#[inline]
pub fn run_avx512<J: Job>(job: J) -> Result<J::Output, J> {
    #[target_feature(enable = "avx512bw,bmi1")]
    fn run<J: Job>(job: J) -> J::Output {
        job.run::<Avx512>()
    }
    let can = is_x86_feature_detected!("avx512vbmi2")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("bmi1");
    // SAFETY: the processor has the features.
    if can { Ok(unsafe { run(job) }) } else { Err(job) }
}

/// Each byte of `set` at the index of its low four bits. No byte that is looked up equals the
/// filler, since one with its top bit set is given zero.
#[inline(always)]
fn table<const N: usize>(set: [u8; N]) -> __m128i {
    let mut table = [0x80; 16];
    for byte in set {
        table[usize::from(byte & 0xf)] = byte;
    }
    // SAFETY: it reads exactly `table`, which needs no alignment.
    unsafe { _mm_loadu_si128(table.as_ptr().cast()) }
}

#[derive(Clone, Copy)]
struct Avx2(__m256i, __m256i);

impl Avx2 {
    #[inline(always)]
    fn splat(byte: u8) -> __m256i {
        // SAFETY: see the module's comment.
        unsafe { _mm256_set1_epi8(byte as i8) }
    }

    #[inline(always)]
    fn or(self, other: Avx2) -> Avx2 {
        // SAFETY: see the module's comment.
        unsafe { Avx2(_mm256_or_si256(self.0, other.0), _mm256_or_si256(self.1, other.1)) }
    }

    #[inline(always)]
    fn equal(self, byte: u8) -> Avx2 {
        let byte = Avx2::splat(byte);
        // SAFETY: see the module's comment.
        unsafe { Avx2(_mm256_cmpeq_epi8(self.0, byte), _mm256_cmpeq_epi8(self.1, byte)) }
    }

    /// Only signed bytes can be compared, so `low` is first moved to the least of those.
    #[inline(always)]
    fn within(self, low: u8, high: u8) -> Avx2 {
        let (shift, end) = (Avx2::splat(0x80 - low), Avx2::splat(0x80 + high - low + 1));
        // SAFETY: see the module's comment.
        unsafe {
            let (first, second) = (_mm256_add_epi8(self.0, shift), _mm256_add_epi8(self.1, shift));
            Avx2(_mm256_cmpgt_epi8(end, first), _mm256_cmpgt_epi8(end, second))
        }
    }

    #[inline(always)]
    fn mask(self) -> u64 {
        // SAFETY: see the module's comment.
        let (low, high) = unsafe { (_mm256_movemask_epi8(self.0), _mm256_movemask_epi8(self.1)) };
        u64::from(low as u32) | u64::from(high as u32) << 32
    }
}

impl Block for Avx2 {
    #[inline(always)]
    fn load(bytes: &[u8; 64]) -> Avx2 {
        let start = bytes.as_ptr().cast::<__m256i>();
        // SAFETY: both halves lie in `bytes`, and need no alignment.
        unsafe { Avx2(_mm256_loadu_si256(start), _mm256_loadu_si256(start.add(1))) }
    }

    #[inline(always)]
    fn among<const N: usize>(self, set: [u8; N]) -> u64 {
        let mut found = self.equal(set[0]);
        for &byte in &set[1..] {
            found = found.or(self.equal(byte));
        }
        found.mask()
    }

    #[inline(always)]
    fn among_distinct<const N: usize>(self, set: [u8; N]) -> u64 {
        // SAFETY: see the module's comment.
        unsafe {
            let table = _mm256_broadcastsi128_si256(table(set));
            let (first, second) =
                (_mm256_shuffle_epi8(table, self.0), _mm256_shuffle_epi8(table, self.1));
            Avx2(_mm256_cmpeq_epi8(first, self.0), _mm256_cmpeq_epi8(second, self.1)).mask()
        }
    }

    #[inline(always)]
    fn controls(self) -> u64 {
        self.within(0, 0x1f).mask()
    }

    #[inline(always)]
    fn hex_digits(self) -> u64 {
        let lower = self.or(Avx2(Avx2::splat(0x20), Avx2::splat(0x20)));
        self.within(b'0', b'9').or(lower.within(b'a', b'f')).mask()
    }

    #[inline(always)]
    fn has_any<const CONTROLS: bool>(self, [one, other]: [u8; 2]) -> bool {
        let found = self.equal(one).or(self.equal(other));
        let found = if CONTROLS { found.or(self.within(0, 0x1f)) } else { found };
        // SAFETY: see the module's comment.
        unsafe { _mm256_movemask_epi8(_mm256_or_si256(found.0, found.1)) != 0 }
    }
}

#[derive(Clone, Copy)]
struct Avx512(__m512i);

impl Avx512 {
    #[inline(always)]
    fn within(self, low: u8, high: u8) -> u64 {
        // SAFETY: see the module's comment.
        unsafe {
            let offset = _mm512_sub_epi8(self.0, _mm512_set1_epi8(low as i8));
            _mm512_cmple_epu8_mask(offset, _mm512_set1_epi8((high - low) as i8))
        }
    }
}

impl Block for Avx512 {
    #[inline(always)]
    fn load(bytes: &[u8; 64]) -> Avx512 {
        // SAFETY: it reads exactly `bytes`, which need no alignment.
        Avx512(unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) })
    }

    #[inline(always)]
    fn among<const N: usize>(self, set: [u8; N]) -> u64 {
        let mut found = 0;
        for byte in set {
            // SAFETY: see the module's comment.
            found |= unsafe { _mm512_cmpeq_epi8_mask(self.0, _mm512_set1_epi8(byte as i8)) };
        }
        found
    }

    #[inline(always)]
    fn among_distinct<const N: usize>(self, set: [u8; N]) -> u64 {
        // SAFETY: see the module's comment.
        unsafe {
            let table = _mm512_broadcast_i32x4(table(set));
            _mm512_cmpeq_epi8_mask(_mm512_shuffle_epi8(table, self.0), self.0)
        }
    }

    #[inline(always)]
    fn controls(self) -> u64 {
        self.within(0, 0x1f)
    }

    #[inline(always)]
    fn hex_digits(self) -> u64 {
        // SAFETY: see the module's comment.
        let lower = Avx512(unsafe { _mm512_or_si512(self.0, _mm512_set1_epi8(0x20)) });
        self.within(b'0', b'9') | lower.within(b'a', b'f')
    }
}
