//! Packet sequence numbers, and their arithmetic.

/// A packet sequence number, which has 24 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    const MASK: u32 = 0xff_ffff;

    pub fn new(value: u32) -> Self {
        Self(value & Self::MASK)
    }

    pub fn get(self) -> u32 {
        self.0
    }

    pub fn plus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    pub fn previous(self) -> Self {
        Self::new(self.0.wrapping_sub(1))
    }

    /// How many packets come from `earlier` up to this one, counting forwards.
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & Self::MASK
    }

    /// Whether this lies in the half of the number space that precedes `other`.
    pub fn is_before(self, other: Self) -> bool {
        self.since(other) > Self::MASK / 2
    }
}

#[test]
fn sequence_numbers_compare_across_the_wrap() {
    let last = Psn::new(0xff_ffff);
    assert_eq!(last.plus(2), Psn::new(1));
    assert_eq!(last.plus(2).since(last), 2);
    assert!(last.is_before(last.plus(1)) && !last.plus(1).is_before(last));
    assert!(!last.is_before(last));
}
