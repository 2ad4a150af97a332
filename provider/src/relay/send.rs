//! From a request in a send ring to one of the verbs.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bellpull_driver::card::{Object, Ring, Service};
use bellpull_driver::format::wqe_size::DS;
use bellpull_driver::format::{
    AtomicSeg, CtrlSeg, DataSeg, DatagramSeg, InlineSeg, RaddrSeg, cqe, cqe_syndrome, ctrl_flags,
    wqe_ctrl, wqe_data, wqe_opcode,
};
use bellpull_driver::ibverbs::SendCall;
use bellpull_driver::ibverbs::abi::{Range, SendWr, Wc, ibv_send, ibv_wr};

use super::addresses::Addresses;
use super::batch::Batch;
use super::pacer::{Pacer, Verdict};
use super::{Id, failed_send};
use crate::device::Local;
use crate::ring::send::SendRing;
use crate::{Access, Device, ErrorKind, MemoryKey, Result, cq};

pub(crate) struct SendRelay {
    /// The ring's budget, which it keeps here so that its hot paths see none.
    pub budget: Cell<u16>,
    call: SendCall,
    batch: RefCell<Batch>,
    /// Only UD has them.
    addresses: Option<RefCell<Addresses>>,
    /// Only RC on Soft-RoCE has one.
    pacer: Option<RefCell<Pacer>>,
    /// More inline bytes than this are sent from where they lie in the ring, by `ring_key`.
    max_inline: u32,
    ring_key: Option<MemoryKey>,
    /// Once the card has refused a request: the first for which no entry has been written.
    unreported: Cell<Option<u16>>,
    qp: Object,
    cq: Rc<cq::Shared>,
}

/// Reads a segment, and moves past it.
///
/// # Safety
/// There must be a `T` at `at`.
#[inline(always)]
unsafe fn take<T>(at: &mut *const u8) -> T {
    // SAFETY: the caller's promise.
    unsafe { std::mem::replace(at, at.add(size_of::<T>())).cast::<T>().read_unaligned() }
}

impl SendRelay {
    pub fn new(
        cq: &Rc<cq::Shared>,
        qp: Object,
        service: Service,
        local: Local,
        ring: &Ring,
    ) -> Result<Self> {
        let device = &cq.owned.device;
        let (plan, (call, max_inline)) = (device.plan(), device.verbs()?.send_call(qp)?);
        // SAFETY: the send ring keeps the memory as long as its relay, and no one may write by this key.
        let register = || unsafe { device.register(ring.memory.bytes(), Access::READ_ONLY) };
        Ok(Self {
            budget: Cell::new(0),
            call,
            batch: RefCell::new(Batch::new(plan.send_sges as usize)),
            addresses: matches!(service, Service::Ud { .. })
                .then(|| RefCell::new(Addresses::new(local, plan.send_blocks))),
            pacer: (matches!(service, Service::Rc { .. }) && device.verbs()?.is_soft_roce())
                .then(|| RefCell::new(Pacer::new(plan.send_blocks as usize, local.mtu))),
            max_inline,
            ring_key: (max_inline < plan.max_inline).then(register).transpose()?,
            unreported: Cell::new(None),
            qp,
            cq: cq.clone(),
        })
    }

    fn device(&self) -> &Device {
        &self.cq.owned.device
    }

    /// Translates a request, and says whether the batch is now full.
    ///
    /// # Safety
    /// `at` must be a request of this queue pair, in one piece, which stays there until it has
    /// completed.
    #[inline]
    pub unsafe fn add(&self, mut at: *const u8) -> Result<bool> {
        let batch = &mut *self.batch.borrow_mut();
        let (wr, ranges) = batch.room();
        // SAFETY: the caller's promise. Here and below, the opcode says which segments there are.
        let control: CtrlSeg = unsafe { at.cast::<CtrlSeg>().read() };
        let end = at.wrapping_add((control.qpn_ds.get() & wqe_ctrl::DS_MASK) as usize * DS);
        at = at.wrapping_add(size_of::<CtrlSeg>());
        let words = control.opmod_idx_opcode.get();
        let (counter, opcode) = ((words >> wqe_ctrl::WQE_INDEX_SHIFT) as u16, words as u8);
        wr.opcode = match opcode {
            wqe_opcode::SEND => ibv_wr::SEND,
            wqe_opcode::SEND_IMM => ibv_wr::SEND_WITH_IMM,
            wqe_opcode::RDMA_WRITE => ibv_wr::RDMA_WRITE,
            wqe_opcode::RDMA_WRITE_IMM => ibv_wr::RDMA_WRITE_WITH_IMM,
            wqe_opcode::RDMA_READ => ibv_wr::RDMA_READ,
            wqe_opcode::ATOMIC_CS => ibv_wr::ATOMIC_CMP_AND_SWP,
            wqe_opcode::ATOMIC_FA => ibv_wr::ATOMIC_FETCH_AND_ADD,
            _ => {
                let text = "the verbs have no such request";
                return Err(self.device().error(ErrorKind::Unsupported, text));
            }
        };
        // SAFETY: as above.
        unsafe { self.set_target(wr, &mut at) }?;
        (wr.wr_id, wr.imm_data) = (Id::send(counter, opcode).0, control.imm.to_bytes());
        let flag = |ours: u8, theirs: u32| if control.fm_ce_se & ours != 0 { theirs } else { 0 };
        wr.send_flags = flag(ctrl_flags::CQ_UPDATE, ibv_send::SIGNALED)
            | flag(ctrl_flags::SOLICITED, ibv_send::SOLICITED)
            | flag(ctrl_flags::FENCE, ibv_send::FENCE);

        let mut count = 0;
        while at < end {
            let bytes = at.wrapping_add(size_of::<InlineSeg>()).expose_provenance() as u64;
            // SAFETY: as above, and an inline segment also fills its first 16 bytes.
            let segment: DataSeg = unsafe { take(&mut at) };
            let length = segment.byte_count.get() & !wqe_data::INLINE_SEG;
            ranges[count] = Range { addr: segment.addr.get(), length, lkey: segment.lkey.get() };
            if length != segment.byte_count.get() {
                let key = self.ring_key.as_ref().filter(|_| length > self.max_inline);
                wr.send_flags |= if key.is_none() { ibv_send::INLINE } else { 0 };
                ranges[0] = Range { addr: bytes, length, lkey: key.map_or(0, |key| key.local().0) };
                at = end;
            }
            count += 1;
        }
        wr.num_sge = count as u32;
        match self.pacer.as_ref().filter(|_| self.unreported.get().is_none()) {
            // SAFETY: whoever posted an atomic vouched for its 8 bytes.
            Some(pacer) => unsafe { pacer.borrow_mut().hold(wr, &ranges[..count]) },
            None => return Ok(batch.link()),
        }
        Ok(false)
    }

    /// Takes the segments between the control segment and the data.
    ///
    /// # Safety
    /// `at` must be behind the control segment of a request with this opcode.
    #[inline(always)]
    unsafe fn set_target(&self, wr: &mut SendWr, at: &mut *const u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (wr.opcode, &self.addresses) {
                (_, Some(addresses)) => {
                    let to: DatagramSeg = take(at);
                    let handle = addresses.borrow_mut().for_send(self.device(), &to)?;
                    wr.set_destination(handle, to.dqp_dct.get() & cqe::NUMBER_MASK, to.qkey.get());
                }
                (ibv_wr::SEND | ibv_wr::SEND_WITH_IMM, _) => {}
                (ibv_wr::ATOMIC_CMP_AND_SWP | ibv_wr::ATOMIC_FETCH_AND_ADD, _) => {
                    let (word, operands): (RaddrSeg, AtomicSeg) = (take(at), take(at));
                    (wr.remote_addr, wr.atomic_rkey) = (word.raddr.get(), word.rkey.get());
                    (wr.compare_add, wr.swap) = match wr.opcode {
                        ibv_wr::ATOMIC_FETCH_AND_ADD => (operands.swap_add.get(), 0),
                        _ => (operands.compare.get(), operands.swap_add.get()),
                    };
                }
                _ => {
                    let remote: RaddrSeg = take(at);
                    wr.set_remote(remote.raddr.get(), remote.rkey.get());
                }
            }
        }
        Ok(())
    }

    /// Gives the card all that it may have now.
    #[inline]
    pub fn ring(&self, ring: &SendRing) {
        self.post_batch(ring);
        while let Some(pacer) = self.pacer.as_ref().filter(|pacer| pacer.borrow().is_due()) {
            self.fill_batch(&mut pacer.borrow_mut());
            self.post_batch(ring);
        }
    }

    fn fill_batch(&self, pacer: &mut Pacer) {
        let batch = &mut *self.batch.borrow_mut();
        while let Some(piece) = pacer.next(batch.room().1) {
            *batch.room().0 = piece;
            if batch.link() {
                break;
            }
        }
    }

    pub fn set_path_mtu(&self, mtu: u32) {
        self.pacer.iter().for_each(|pacer| pacer.borrow_mut().mtu = mtu);
    }

    /// Makes the completion of a piece that of its request, and says whether it is to be reported.
    pub fn piece_completed(&self, wc: &mut Wc) -> bool {
        let Some(pacer) = &self.pacer else { return false };
        let verdict = pacer.borrow_mut().completed(wc);
        if verdict == Verdict::Stop {
            let (device, qpn) = (self.device(), self.qp.number);
            tracing::warn!(%device, qpn, "Soft-RoCE completed an atomic without its value");
            self.fail_qp();
        }
        verdict != Verdict::Silent
    }

    /// Whether a completion has let something go that waits.
    pub fn is_due(&self) -> bool {
        self.pacer.as_ref().is_some_and(|pacer| pacer.borrow().is_due())
    }

    /// Forgets what waits, so that no completion has it posted.
    pub fn abandon(&self) {
        self.pacer.iter().for_each(|pacer| pacer.borrow_mut().abandon());
    }

    fn fail_qp(&self) {
        if let Err(error) = self.device().card().fail_qp(self.qp) {
            tracing::warn!(%error, "its queue pair could not be stopped");
        }
    }

    /// Gives the batch to the card, in one call.
    #[inline]
    fn post_batch(&self, ring: &SendRing) {
        let batch = &mut *self.batch.borrow_mut();
        if std::mem::take(&mut batch.len) == 0 {
            return;
        }
        if let Some(first) = self.unreported.get() {
            return self.flush(ring, first, None);
        }
        // SAFETY: a queue pair that can post is live, and whoever posted vouched for the ranges.
        if let Err((error, refused)) = unsafe { self.call.post(batch.requests.as_mut_ptr()) } {
            let refused = batch.requests.iter().find(|&wr| std::ptr::eq(wr, refused));
            self.stop(ring, &error, Id(refused.unwrap_or(&batch.requests[0]).wr_id).counter());
        }
    }

    /// Does for a request that the provider refused what mlx5 does for a malformed one: it fails,
    /// the queue pair stops, and every other request is flushed.
    #[cold]
    fn stop(&self, ring: &SendRing, error: &std::io::Error, refused: u16) {
        let (device, qpn) = (self.device(), self.qp.number);
        tracing::warn!(%device, qpn, %error, "ibv_post_send refused a request");
        self.abandon();
        self.fail_qp();
        // The card's own flushes would come later, and so behind ours.
        let first = ring.after(self.cq.mute_sends(qpn));
        self.flush(ring, first, Some(refused));
    }

    #[cold]
    fn flush(&self, ring: &SendRing, mut next: u16, refused: Option<u16>) {
        while let Some((opcode, after)) = ring.request_at(next) {
            let syndrome = match refused == Some(next) {
                true => cqe_syndrome::LOCAL_QP_OP_ERR,
                false => cqe_syndrome::WR_FLUSH_ERR,
            };
            self.cq.append(failed_send(self.qp.number, next, opcode, syndrome));
            next = after;
        }
        self.unreported.set(Some(next));
    }
}
