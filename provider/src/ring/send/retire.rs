//! Retiring the requests of a send ring, as their completions come.

use bellpull_driver::format::wqe_size::{BB, DS};
use bellpull_driver::format::{
    AtomicSeg, CompactVector, CtrlSeg, DataSeg, DatagramSeg, RaddrSeg, wqe_ctrl, wqe_data,
    wqe_opcode,
};

use super::{SendRing, UNWANTED, WANTED};
use crate::ring::scatter;

/// A request that has completed, and so has every request before it.
pub(crate) struct Retired {
    pub id: u64,
    pub wanted: bool,
}

impl SendRing {
    /// The control segment of the request at `counter`, and the blocks that it takes.
    pub(super) fn control_at(&self, counter: u16) -> (CtrlSeg, u16) {
        let request = self.entries.wrapping_add(usize::from(counter & self.mask) * BB);
        // SAFETY: the block is inside the ring, which only we write.
        let control = unsafe { request.cast::<CtrlSeg>().read() };
        let units = (control.qpn_ds.get() & wqe_ctrl::DS_MASK) as usize;
        (control, units.div_ceil(BB / DS) as u16)
    }

    /// Frees the blocks up to the end of the request at `counter`. `None` if no outstanding
    /// request starts there.
    pub fn retire(&self, counter: u16) -> Option<Retired> {
        if counter.wrapping_sub(self.tail.get()) >= self.head.get().wrapping_sub(self.tail.get()) {
            return None;
        }
        let retire =
            |mark, wanted| Some(Retired { id: self.retire_marked(counter, mark)?, wanted });
        retire(WANTED, true).or_else(|| retire(UNWANTED, false))
    }

    /// As [`Self::retire`], for a request that failed. It may have no record, so its size comes
    /// from its control segment, and then its id means nothing.
    pub fn retire_failed(&self, counter: u16) -> Option<u64> {
        let left = self.head.get().wrapping_sub(counter);
        if left == 0 || left > self.head.get().wrapping_sub(self.tail.get()) {
            return None;
        }
        let index = usize::from(counter & self.mask);
        let (control, blocks) = self.control_at(counter);
        let starts_here =
            (control.opmod_idx_opcode.get() >> wqe_ctrl::WQE_INDEX_SHIFT) as u16 == counter;
        if !starts_here || !(1..=left).contains(&blocks) {
            return None;
        }
        self.sent[index].mark.set(0);
        self.tail.set(counter.wrapping_add(blocks));
        Some(self.sent[index].id.get())
    }

    /// As [`Self::retire`], for a request whose completion was asked for; else `None`. Such a mark
    /// lasts only while its request is outstanding, so it stands for the check against `head`.
    #[inline(always)]
    pub fn retire_wanted(&self, counter: u16) -> Option<u64> {
        self.retire_marked(counter, WANTED)
    }

    #[inline(always)]
    fn retire_marked(&self, counter: u16, mark: u32) -> Option<u64> {
        // SAFETY: the index is masked.
        let slot = unsafe { self.sent.get_unchecked(usize::from(counter & self.mask)) };
        if slot.mark.get() != u32::from(counter) | mark
            || (counter.wrapping_sub(self.tail.get()) as i16) < 0
        {
            return None;
        }
        slot.mark.set(0);
        self.tail.set(slot.end.get());
        Some(slot.id.get())
    }

    /// Delivers the result of the read or atomic at `counter`, which came in its completion entry.
    /// False if that request is of another kind, or too short.
    ///
    /// # Safety
    /// The request must just have been [retired](Self::retire).
    pub unsafe fn scatter(&self, counter: u16, payload: &[u8]) -> bool {
        let request = self.entries.wrapping_add(usize::from(counter & self.mask) * BB);
        let unit = |n: usize| {
            let offset = (request.addr() - self.entries.addr() + n * DS) % (self.depth() * BB);
            // SAFETY: the offset is inside the ring, which only we write.
            unsafe { self.entries.add(offset).cast::<DataSeg>().read() }
        };
        // SAFETY: as above.
        let control = unsafe { request.cast::<CtrlSeg>().read() };
        let prefix = match (control.opmod_idx_opcode.get() & wqe_ctrl::OPCODE_MASK) as u8 {
            wqe_opcode::RDMA_READ => size_of::<(CtrlSeg, RaddrSeg)>(),
            wqe_opcode::ATOMIC_CS | wqe_opcode::ATOMIC_FA => {
                size_of::<(CtrlSeg, RaddrSeg, AtomicSeg)>()
            }
            _ => return false,
        };
        let vector: CompactVector = zerocopy::transmute!(unit(1));
        let prefix = prefix
            + match (self.has_vectors, vector.dqp_dct.get() & wqe_data::EXTENDED_UD_AV) {
                (false, _) => 0,
                (true, 0) => size_of::<CompactVector>(),
                (true, _) => size_of::<DatagramSeg>(),
            };
        let units = (control.qpn_ds.get() & wqe_ctrl::DS_MASK) as usize;
        // SAFETY: whoever posted the request promised that its ranges may be written until now.
        unsafe { scatter(payload, (prefix / DS..units).map(unit)) }
    }
}
