//! Binding and invalidating indirect keys, by UMR work requests.

use bellpull_driver::format::wqe_size::{DS, UMR_ALIGNMENT};
use bellpull_driver::format::{
    CtrlSeg, KlmSeg, MkeyContextSeg, UmrCtrlSeg, ctrl_flags, mkey_context, umr_flags, umr_mask,
    wqe_opcode,
};

use super::RcQp;
use crate::ring::{put, too_many};
use crate::{Access, ErrorKind, IndirectKey, Post, Remote, Result, Sge};

/// The most bytes in one entry of an indirect key.
const MAX_ENTRY: usize = 1 << 31;
/// The low byte of a key, which software chooses.
const TAG: u32 = 0xff;
/// In `qpn_mkey`: the key is tied to no queue pair.
const ANY_QP: u32 = !TAG;
const FIXED_UNITS: usize = size_of::<(CtrlSeg, UmrCtrlSeg, MkeyContextSeg)>() / DS;

fn entries(sges: &[Sge]) -> impl Iterator<Item = KlmSeg> {
    sges.iter().flat_map(|sge| {
        (0..sge.len).step_by(MAX_ENTRY).map(|offset| KlmSeg {
            byte_count: ((sge.len - offset).min(MAX_ENTRY) as u32).into(),
            mkey: sge.key.0.into(),
            address: (sge.address.addr().wrapping_add(offset) as u64).into(),
        })
    })
}

fn rights(Access(access): Access) -> u8 {
    let bit = |on: bool, bit: u8| if on { bit } else { 0 };
    bit(access.local_write, mkey_context::LOCAL_WRITE)
        | bit(access.remote_read, mkey_context::REMOTE_READ)
        | bit(access.remote_write, mkey_context::REMOTE_WRITE)
        | bit(access.remote_atomic, mkey_context::ATOMIC)
}

impl RcQp {
    /// Opens exactly the given ranges, end to end, through an unbound key, and returns their start
    /// for a peer. Later requests on this queue pair wait for it, so the next one may send it.
    ///
    /// A key has up to 32 entries, and a range takes one for each 2 GiB. Each binding changes the
    /// key's 8-bit tag, so an old one is refused until the tag comes round again.
    ///
    /// # Safety
    /// The ranges must stay allocated until the key's invalidation has completed or the key is
    /// destroyed. While a peer may write them, no reference to them may exist.
    pub unsafe fn bind(
        &mut self,
        key: &mut IndirectKey,
        sges: &[Sge],
        access: Access,
        mut post: Post,
    ) -> Result<Remote> {
        self.queue.device().check_owns(&key.owned, "key")?;
        let plan = self.queue.device().plan();
        let count = sges.iter().map(|sge| sge.len.div_ceil(MAX_ENTRY)).sum::<usize>();
        if count > plan.indirect_entries as usize {
            return Err(too_many(
                count,
                "key entries (of 2 GiB at most)",
                plan.indirect_entries as usize,
            ));
        }
        if count == 0 {
            return Err(self
                .queue
                .device()
                .error(ErrorKind::InvalidInput, "a key cannot be bound to 0 bytes"));
        }
        if plan.umr_strong_fence {
            post = post.with_flags(post.flags() & !ctrl_flags::FENCE | ctrl_flags::STRONG_ORDERING);
        }
        let value = key.value & !TAG | key.value.wrapping_add(1) & TAG;
        let units = count.next_multiple_of(UMR_ALIGNMENT / DS);

        let access_mask = umr_mask::LW | umr_mask::RR | umr_mask::RW | umr_mask::A;
        let control = UmrCtrlSeg {
            flags: umr_flags::INLINE | umr_flags::FAIL_IF_BOUND,
            klm_octowords: (units as u16).into(),
            mkey_mask: (umr_mask::FREE | umr_mask::KEY | umr_mask::LEN | access_mask).into(),
            ..UmrCtrlSeg::default()
        };
        let context = MkeyContextSeg {
            access_flags: rights(access),
            qpn_mkey: (ANY_QP | value & TAG).into(),
            len: sges.iter().map(|sge| sge.len as u64).sum::<u64>().into(),
            ..MkeyContextSeg::default()
        };

        let padded = entries(sges).chain(std::iter::repeat_with(KlmSeg::default)).take(units);
        // SAFETY: the caller's promise, and the plan's entries fit the largest WQE.
        unsafe {
            self.queue.send.post(
                wqe_opcode::UMR,
                FIXED_UNITS + units,
                post.immediate(key.value),
                |at| {
                    padded.fold(put(put(at, control), context), |at, entry| put(at, entry));
                },
            )
        }?;
        self.queue.send.fence_next();
        key.value = value;
        Ok(Remote { address: 0, key: value })
    }

    /// Invalidates a bound key. Once this request has completed, the key opens nothing.
    pub fn invalidate(&mut self, key: &IndirectKey, post: Post) -> Result<()> {
        self.queue.device().check_owns(&key.owned, "key")?;
        let control = UmrCtrlSeg {
            flags: umr_flags::INLINE,
            mkey_mask: umr_mask::FREE.into(),
            ..UmrCtrlSeg::default()
        };
        let context = MkeyContextSeg { free: mkey_context::FREE, ..MkeyContextSeg::default() };
        // SAFETY: the plan's largest WQE holds these segments, and they only take rights away.
        unsafe {
            self.queue.send.post(wqe_opcode::UMR, FIXED_UNITS, post.immediate(key.value), |at| {
                put(put(at, control), context);
            })
        }?;
        self.queue.send.fence_next();
        Ok(())
    }
}
