//! The questions that a client has said it can answer.

/// A set of client capabilities. The bits are stored in session ids, so they never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities(pub u8);

impl Abilities {
    pub const NONE: Abilities = Abilities(0);
    pub const SAMPLING: Abilities = Abilities(1);
    pub const SAMPLING_TOOLS: Abilities = Abilities(2);
    pub const ELICIT_FORM: Abilities = Abilities(4);
    pub const ELICIT_URL: Abilities = Abilities(8);
    pub const ROOTS: Abilities = Abilities(16);

    pub const fn with(self, other: Abilities) -> Abilities {
        Abilities(self.0 | other.0)
    }

    pub fn contains(self, other: Abilities) -> bool {
        self.0 & other.0 == other.0
    }
}
