//! What each kind of block can do, and the work that is written once for all of them.

/// 64 bytes in registers. A test gives a mask, in which the first byte is the lowest bit.
pub trait Block: Copy {
    fn load(bytes: &[u8; 64]) -> Self;
    /// The bytes that equal one of `set`.
    fn among<const N: usize>(self, set: [u8; N]) -> u64;
    /// The same for ASCII bytes that all differ in their low four bits, which one lookup can find.
    #[inline(always)]
    fn among_distinct<const N: usize>(self, set: [u8; N]) -> u64 {
        self.among(set)
    }
    /// The bytes below 0x20.
    fn controls(self) -> u64;
    fn hex_digits(self) -> u64;

    /// Whether any byte is one of `set` or, with `CONTROLS`, below 0x20.
    #[inline(always)]
    fn has_any<const CONTROLS: bool>(self, set: [u8; 2]) -> bool {
        self.among(set) | if CONTROLS { self.controls() } else { 0 } != 0
    }
}

/// Work that is compiled once for each kind of block. `run` and all that it calls with a block
/// must be `#[inline(always)]`, or they are compiled without that kind's instructions.
pub trait Job {
    type Output;
    fn run<B: Block>(self) -> Self::Output;
}
