//! The requests that go to the card in one call.

use bellpull_driver::ibverbs::abi::{Range, SendWr};

use super::address_of;

/// The most requests that wait for a doorbell. More go to the card before it.
const BATCH: usize = 16;

pub(super) struct Batch {
    pub requests: Box<[SendWr; BATCH]>,
    /// An equal share for each request.
    ranges: Box<[Range]>,
    pub len: usize,
}

impl Batch {
    /// For requests of up to that many ranges.
    pub fn new(ranges: usize) -> Self {
        let ranges = vec![Range::default(); BATCH * ranges.max(1)].into();
        Self { requests: Box::default(), ranges, len: 0 }
    }

    /// Room for the next request.
    #[inline(always)]
    pub fn room(&mut self) -> (&mut SendWr, &mut [Range]) {
        let share = self.ranges.len() / BATCH;
        (&mut self.requests[self.len], &mut self.ranges[self.len * share..][..share])
    }

    /// Puts what has been written there on the list, and says whether the batch is now full.
    #[inline(always)]
    pub fn link(&mut self) -> bool {
        let (wr, ranges) = self.room();
        (wr.sg_list, wr.next) = (address_of(&mut ranges[0]), 0);
        if let Some(before) = self.len.checked_sub(1) {
            self.requests[before].next = address_of(&mut self.requests[self.len]);
        }
        self.len += 1;
        self.len == BATCH
    }
}
