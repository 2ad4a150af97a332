//! A UD queue pair with its receives.

use std::collections::VecDeque;

use bellpull_provider::{Access, Device, Post, Region, Sge, UdDestination, UdQp};

use super::Id;
use super::bounce::{Bounce, Pool};
use super::channel::INLINE;
use crate::{Error, Result};

/// Room for the largest packet of any port, since one that does not fit would stop the queue pair.
const ROOM: usize = UdQp::HEADER + 4096;
const STRIDE: usize = ROOM.next_multiple_of(128);

pub struct Datagrams {
    // Before the memory that it points into.
    pub qp: UdQp,
    packets: Region,
    /// Oldest first, as they complete.
    bounced: VecDeque<Bounce>,
    max_inline: usize,
}

impl Datagrams {
    pub fn new(device: &Device, qp: UdQp) -> Result<Self> {
        let count = device.plan().recv_entries as usize - 1;
        let packets = device.alloc(count * STRIDE, Access::LOCAL)?;
        let max_inline = qp.max_inline().min(INLINE - 48);
        let mut datagrams = Self { qp, packets, bounced: VecDeque::new(), max_inline };
        (0..count).try_for_each(|n| datagrams.repost((n * STRIDE) as u64))?;
        Ok(datagrams)
    }

    /// The datagram in a receive that has completed with `len` bytes.
    ///
    /// # Safety
    /// The slice must be gone before the receive is posted again, or `self` is dropped.
    #[inline]
    pub unsafe fn received<'a>(&self, id: u64, len: usize) -> &'a [u8] {
        let start = self.packets.as_ptr().wrapping_add(id as usize + UdQp::HEADER);
        // SAFETY: the provider checked the length against the receive's, and the card is done with it.
        unsafe { std::slice::from_raw_parts(start, len.saturating_sub(UdQp::HEADER)) }
    }

    #[inline]
    pub fn repost(&mut self, id: u64) -> Result<()> {
        let start = self.packets.as_ptr().wrapping_add(id as usize);
        // SAFETY: the range is in the region, which outlives the queue pair.
        unsafe { self.qp.post_recv(&[Sge::new(start, ROOM, self.packets.local())], id) }
    }

    /// Sends the parts as one datagram. They are copied before this returns.
    #[inline]
    pub fn send<const N: usize>(
        &mut self,
        parts: [&[u8]; N],
        to: &UdDestination,
        pool: &mut Pool,
        device: &Device,
    ) -> Result<()> {
        if parts.iter().map(|part| part.len()).sum::<usize>() <= self.max_inline {
            return self.qp.send_parts(parts, to, Id::UNWATCHED);
        }
        if self.qp.free() < 2 {
            return Err(Error::WOULD_BLOCK);
        }
        let mut bounce = pool.take(device)?;
        // SAFETY: the buffer is kept until the send completes or the queue pair is gone.
        let result =
            unsafe { self.qp.send(&[bounce.fill(parts)], to, Post::signalled(Id::BOUNCED)) };
        match result {
            Ok(()) => self.bounced.push_back(bounce),
            Err(_) => pool.give(bounce),
        }
        result
    }

    pub fn completed(&mut self, pool: &mut Pool) {
        if let Some(bounce) = self.bounced.pop_front() {
            pool.give(bounce);
        }
    }
}
