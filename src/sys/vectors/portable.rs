//! A block as four vectors of 16 bytes, which every processor that standpipe runs on has.

use wide::u8x16;

use super::block::Block;

#[derive(Clone, Copy)]
pub struct Portable([u8x16; 4]);

#[inline(always)]
fn among<const N: usize>(lanes: u8x16, set: [u8; N]) -> u8x16 {
    set.into_iter().fold(u8x16::ZERO, |found, byte| found | lanes.simd_eq(u8x16::splat(byte)))
}

#[inline(always)]
fn within(lanes: u8x16, low: u8, high: u8) -> u8x16 {
    let offset = lanes - u8x16::splat(low);
    offset.min(u8x16::splat(high - low)).simd_eq(offset)
}

impl Portable {
    #[inline(always)]
    fn mask(self, test: impl Fn(u8x16) -> u8x16) -> u64 {
        let bits = |i: usize| u64::from(test(self.0[i]).to_bitmask()) << (16 * i);
        bits(0) | bits(1) | bits(2) | bits(3)
    }

    /// The lanes in which any of the four vectors has a control character.
    #[inline(always)]
    fn control_lanes(self) -> u8x16 {
        let [a, b, c, d] = self.0;
        within(a.min(b).min(c).min(d), 0, 0x1f)
    }
}

impl Block for Portable {
    #[inline(always)]
    fn load(bytes: &[u8; 64]) -> Portable {
        let (chunks, _) = bytes.as_chunks();
        Portable([0, 1, 2, 3].map(|i| u8x16::new(chunks[i])))
    }

    #[inline(always)]
    fn among<const N: usize>(self, set: [u8; N]) -> u64 {
        self.mask(|lanes| among(lanes, set))
    }

    #[inline(always)]
    fn controls(self) -> u64 {
        if self.control_lanes().any() { self.mask(|lanes| within(lanes, 0, 0x1f)) } else { 0 }
    }

    #[inline(always)]
    fn hex_digits(self) -> u64 {
        self.mask(|it| within(it, b'0', b'9') | within(it | u8x16::splat(0x20), b'a', b'f'))
    }

    #[inline(always)]
    fn has_any<const CONTROLS: bool>(self, set: [u8; 2]) -> bool {
        let [a, b, c, d] = self.0;
        let found = among(a, set) | among(b, set) | among(c, set) | among(d, set);
        if CONTROLS { found | self.control_lanes() } else { found }.any()
    }
}
