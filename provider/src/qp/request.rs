//! The segments that the work requests of RC, DC and UD share.

use bellpull_driver::card::Path;
use bellpull_driver::format::wqe_size::{BB, DS};
use bellpull_driver::format::{CtrlSeg, DatagramSeg, InlineSeg, wqe_data};

use super::{Post, Queue};
use crate::ring::copy::copy_bytes;
use crate::ring::{measure, put, too_many};
use crate::{ErrorKind, Remote, Result, Sge};

impl Queue {
    #[inline]
    pub(super) fn check_atomic(&self, offered: bool, old: Sge, word: Remote) -> Result<()> {
        if !offered {
            return Err(self.device().error(ErrorKind::Unsupported, "the card has no atomics"));
        }
        if old.len != size_of::<u64>() || !word.address.is_multiple_of(8) {
            let text = "an atomic needs a remote address that is a multiple of 8, and 8 bytes for its result";
            return Err(self.device().error(ErrorKind::InvalidInput, text));
        }
        Ok(())
    }

    /// Posts the control segment, then `prefix`, then the bytes of `parts`.
    #[inline(always)]
    pub(super) fn post_inline<P, const N: usize>(
        &self,
        opcode: u8,
        prefix: P,
        parts: [&[u8]; N],
        post: Post,
    ) -> Result<()> {
        let len = parts.iter().map(|part| part.len()).sum();
        if len > self.limits.inline {
            return Err(too_many(len, "inline bytes", self.limits.inline));
        }
        // SAFETY: the limit keeps the request within the largest WQE, and it names no local memory.
        unsafe {
            self.send.post(opcode, inline_units::<P>(len), post, |at| {
                put_inline(put(at, prefix), len, parts)
            })
        }
    }

    /// Sends `header` and `data` inline, if that needs one block and no look at the ring; else false.
    #[inline(always)]
    pub(super) fn post_small<const H: usize>(
        &self,
        opcode: u8,
        header: [u8; H],
        data: &[u8],
        post: Post,
    ) -> bool {
        let len = H + data.len();
        let room = BB - size_of::<CtrlSeg>() - size_of::<InlineSeg>();
        if len.wrapping_sub(1) >= room || !self.send.affords(1) {
            return false;
        }
        // SAFETY: the ring affords the block, it all fits there, and it names no local memory.
        unsafe {
            self.send.post_within_budget(
                opcode,
                inline_units::<()>(len),
                1,
                post,
                #[inline(always)]
                move |at| copy_bytes(put(put(at, inline_segment(len)), header), data),
            );
        }
        true
    }

    /// Posts the control segment, then `prefix`, then a segment for each range.
    ///
    /// # Safety
    /// The card must be allowed to do with the ranges what the opcode says.
    #[inline(always)]
    pub(super) unsafe fn post_list<P>(
        &self,
        opcode: u8,
        prefix: P,
        sges: &[Sge],
        post: Post,
    ) -> Result<()> {
        let (count, _) = measure(sges, self.limits.sges, self.limits.message)?;
        let units = (size_of::<CtrlSeg>() + size_of::<P>()) / DS + count;
        // SAFETY: the caller's promise, and the limit keeps the request within the largest WQE.
        unsafe {
            self.send.post(opcode, units, post, |at| {
                let ranges = sges.iter().filter(|sge| sge.len > 0);
                ranges.fold(put(at, prefix), |at, sge| put(at, sge.segment()));
            })
        }
    }
}

/// The address vector of a path, less its key and its destination queue.
pub(super) fn vector_of(path: &Path) -> DatagramSeg {
    let vector = path.address_vector();
    DatagramSeg {
        stat_rate_sl: vector.stat_rate_sl,
        rlid: vector.rlid.into(),
        rmac: vector.rmac,
        tclass: vector.tclass,
        hop_limit: vector.hop_limit,
        grh_gid_fl: vector.grh_gid_fl.into(),
        rgid: vector.rgid,
        ..DatagramSeg::default()
    }
}

/// The size of a request with a prefix `P` and `len` bytes of inline data. No data, no segment.
#[inline(always)]
pub(super) fn inline_units<P>(len: usize) -> usize {
    let segment = if len == 0 { 0 } else { size_of::<InlineSeg>() + len };
    // Three instructions fewer than `div_ceil`, which allows for overflow.
    (size_of::<CtrlSeg>() + size_of::<P>() + segment + (DS - 1)) >> DS.ilog2()
}

#[inline(always)]
pub(super) fn inline_segment(len: usize) -> InlineSeg {
    InlineSeg { byte_count: (len as u32 | wqe_data::INLINE_SEG).into() }
}

/// # Safety
/// `at` must have room for an inline segment of `len` bytes, which is what `parts` come to.
#[inline(always)]
unsafe fn put_inline<const N: usize>(at: *mut u8, len: usize, parts: [&[u8]; N]) {
    if len == 0 {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let mut at = put(at, inline_segment(len));
        for part in parts {
            copy_bytes(at, part);
            at = at.add(part.len());
        }
    }
}
