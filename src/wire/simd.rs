//! Comparisons on 16 bytes at once. Each gives 0xff in the lanes that match, and 0 in the rest.

use wide::u8x16;

#[inline(always)]
pub fn is(lanes: u8x16, byte: u8) -> u8x16 {
    lanes.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
pub fn within(lanes: u8x16, low: u8, high: u8) -> u8x16 {
    let offset = lanes - u8x16::splat(low);
    offset.min(u8x16::splat(high - low)).simd_eq(offset)
}
