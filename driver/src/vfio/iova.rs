//! Hands out the addresses by which the card reaches our memory.

use std::collections::BTreeMap;
use std::ops::Range;

/// The free part of an IOMMU's address space.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct IovaSpace {
    /// The end of each free range, by its start. No two touch.
    free: BTreeMap<u64, u64>,
}

impl IovaSpace {
    /// A space of exactly these ranges.
    pub fn new(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut space = Self::default();
        ranges.into_iter().filter(|range| !range.is_empty()).for_each(|range| space.give(range));
        space
    }

    /// Takes `len` bytes whose start is congruent to `address` modulo `align`, a power of two.
    pub fn take(&mut self, len: u64, address: u64, align: u64) -> Option<u64> {
        let (hole, start) = self.free.iter().find_map(|(&first, &end)| {
            let start = first.checked_add(address.wrapping_sub(first) & (align - 1))?;
            (start.checked_add(len)? <= end).then_some((first..end, start))
        })?;
        self.free.remove(&hole.start);
        for rest in [hole.start..start, start + len..hole.end] {
            if !rest.is_empty() {
                self.free.insert(rest.start, rest.end);
            }
        }
        Some(start)
    }

    /// Puts back a range that was taken.
    pub fn give(&mut self, range: Range<u64>) {
        let end = self.free.remove(&range.end).unwrap_or(range.end);
        let start = match self.free.range(..range.start).next_back() {
            Some((&before, &its_end)) if its_end == range.start => before,
            _ => range.start,
        };
        self.free.insert(start, end);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What an x86 IOMMU reports: everything but the window for interrupt messages.
    const X86: [Range<u64>; 2] = [0x1_0000..0xfee0_0000, 0xfef0_0000..1 << 39];

    #[test]
    fn a_region_too_long_for_the_first_range_goes_above_the_hole() {
        let iova = IovaSpace::new(X86).take(5 << 30, 0x7f00_1234_5000, 1 << 30);
        assert_eq!(iova, Some(0x1_1234_5000));
    }

    #[test]
    fn a_full_space_gives_nothing() {
        let mut space = IovaSpace::new(X86);
        assert_eq!(space.take(1 << 39, 0, 4096), None);
        assert_eq!(space.take(u64::MAX, 0, 4096), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn ranges_are_congruent_apart_inside_the_space_and_all_come_back(
            steps in prop::collection::vec((1..1u64 << 19, any::<u32>(), 12..31u32, any::<bool>()), 1..60)
        ) {
            let mut space = IovaSpace::new(X86);
            let mut held: Vec<Range<u64>> = Vec::new();
            for (pages, page, log_align, free_one) in steps {
                let (len, address, align) = (pages << 12, u64::from(page) << 12, 1 << log_align);
                let start = space.take(len, address, align).unwrap();
                let end = start + len;
                prop_assert_eq!(start % align, address % align);
                prop_assert!(X86.iter().any(|range| range.start <= start && end <= range.end));
                prop_assert!(held.iter().all(|other| other.end <= start || end <= other.start));
                held.push(start..end);
                if free_one {
                    space.give(held.swap_remove(page as usize % held.len()));
                }
            }
            held.into_iter().for_each(|range| space.give(range));
            prop_assert_eq!(space, IovaSpace::new(X86));
        }
    }
}
