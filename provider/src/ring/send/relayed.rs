//! Posting to a send ring whose requests are [relayed](crate::relay).

use bellpull_driver::format::wqe_size::{BB, DS};

use super::SendRing;
use crate::relay::SendRelay;
use crate::{Post, Result};

impl SendRing {
    pub fn with_relay(self, relay: Option<Box<SendRelay>>) -> Self {
        Self { relay, ..self }
    }

    pub fn relay(&self) -> Option<&SendRelay> {
        self.relay.as_deref()
    }

    /// As [`Self::post`].
    #[inline(never)]
    pub(super) unsafe fn post_relayed(
        &self,
        relay: &SendRelay,
        opcode: u8,
        units: usize,
        mut post: Post,
        fill: impl FnOnce(*mut u8),
    ) -> Result<()> {
        let (start, blocks) = (self.head.get(), units.div_ceil(BB / DS));
        if blocks > relay.budget.get().into() {
            post = post.with_flags(self.replenish(blocks, post.flags())?);
            relay.budget.set(self.limit.get().wrapping_sub(start));
        }
        // SAFETY: the caller's promise, and the budget covers the request. No doorbell is rung.
        unsafe { self.post_within_budget(opcode, units, blocks, post.more(), fill) };
        self.hand_over(relay, start, post.has_more())
    }

    /// Gives the relay the request that was just written at `start`, or takes it out again.
    #[inline(never)]
    fn hand_over(&self, relay: &SendRelay, start: u16, has_more: bool) -> Result<()> {
        let index = usize::from(start & self.mask);
        // SAFETY: it was built there in one piece. The slack is used again only by a request that
        // has the ring's last block, so only after this one has completed.
        let added = unsafe { relay.add(self.entries.add(index * BB)) };
        let blocks = self.head.get().wrapping_sub(start);
        relay.budget.set(relay.budget.get() - blocks);
        if added.is_err() {
            // It may have been the one that is signalled for the sake of room.
            relay.budget.set(0);
            self.sent[index].mark.set(0);
            self.head.set(start);
        }
        self.set_budget(0);
        if !has_more || added == Ok(true) {
            self.ring_relayed(relay);
        }
        added.map(drop)
    }

    #[inline(never)]
    pub(super) fn ring_relayed(&self, relay: &SendRelay) {
        self.held.set(None);
        relay.ring(self);
    }

    /// The counter that follows the request at `last`; with none, that of the oldest outstanding.
    pub fn after(&self, last: Option<u16>) -> u16 {
        last.and_then(|last| self.request_at(last)).map_or(self.tail.get(), |(_, after)| after)
    }

    /// The opcode of the outstanding request at `counter`, and the counter of the next.
    pub fn request_at(&self, counter: u16) -> Option<(u8, u16)> {
        let (control, blocks) = self.control_at(counter);
        let opcode = control.opmod_idx_opcode.get() as u8;
        (counter != self.head.get()).then_some((opcode, counter.wrapping_add(blocks)))
    }
}
