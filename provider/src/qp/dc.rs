//! The work requests of a DC initiator: those of RC, each with an address vector.

use std::fmt;
use std::rc::Rc;

use bellpull_caps::plan::dc::DcPlan;
use bellpull_driver::card::{Initiator, Path};
use bellpull_driver::format::wqe_opcode::{
    ATOMIC_CS, ATOMIC_FA, RDMA_READ, RDMA_WRITE, RDMA_WRITE_IMM, SEND, SEND_IMM,
};
use bellpull_driver::format::wqe_size::{BB, DS};
use bellpull_driver::format::{AtomicSeg, CompactVector, CtrlSeg, DatagramSeg, InlineSeg};
use bellpull_driver::format::{cqe, wqe_data};
use zerocopy::{FromBytes, IntoBytes};

use super::Queue;
use super::rc::{AtomicPrefix, raddr};
use super::request::{inline_segment, inline_units, vector_of};
use crate::ring::copy::copy_bytes;
use crate::ring::put;
use crate::{ErrorKind, Post, QpAddress, Remote, Result, Sge};

/// The sending end of DC, made by [`Cq::dc_initiator`](crate::Cq::dc_initiator). Each request names
/// its target, and is as reliable as one of an [`RcQp`](crate::RcQp), whose contract for memory and
/// for a full ring holds here too.
///
/// Requests run in the order of their posting, so a slow target holds up those behind it, and one
/// that fails flushes them all. [`reset`](Self::reset) then makes the initiator usable again.
pub struct DcInitiator {
    pub(super) queue: Rc<Queue>,
    pub(super) settings: Initiator,
    pub(super) plan: DcPlan,
}

/// Where a DC request goes. It is plain data, holds nothing on the card, and suits every initiator
/// of the device that it was made for.
#[derive(Clone, Copy, Debug)]
pub struct DcDestination(
    /// It is marked as extended only if the path needs more than the first 16 bytes.
    DatagramSeg,
);

impl DcDestination {
    #[doc(hidden)]
    pub fn new(path: &Path, dctn: u32, key: u64) -> Self {
        let extended = if path.global { wqe_data::EXTENDED_UD_AV } else { 0 };
        let mut segment =
            DatagramSeg { dqp_dct: (dctn & cqe::NUMBER_MASK | extended).into(), ..vector_of(path) };
        segment.set_dc_key(key);
        Self(segment)
    }

    #[inline(always)]
    fn is_extended(&self) -> bool {
        self.0.dqp_dct.get() & wqe_data::EXTENDED_UD_AV != 0
    }

    #[inline(always)]
    fn compact(&self) -> CompactVector {
        CompactVector::read_from_prefix(self.0.as_bytes()).map(|(head, _)| head).unwrap_or_default()
    }

    #[inline(always)]
    fn extended(&self) -> DatagramSeg {
        DatagramSeg { dqp_dct: (self.0.dqp_dct.get() | wqe_data::EXTENDED_UD_AV).into(), ..self.0 }
    }
}

/// An address vector, and the segments that follow it.
#[repr(C)]
struct Addressed<V, P>(V, P);

impl DcInitiator {
    /// Finds the way to a target that has `key`. This can block for a second.
    ///
    /// The two ends never agree on an MTU, so the target's must be this initiator's: see
    /// [`DcInitiatorBuilder::mtu`](crate::DcInitiatorBuilder::mtu).
    pub fn destination(&self, target: &QpAddress, key: u64) -> Result<DcDestination> {
        let (device, request) = (self.queue.device(), self.queue.path_request(target)?);
        if target.mtu != self.settings.mtu {
            let text = format_args!(
                "the DC target's MTU is {}, and this initiator's is {}. Give both devices the smaller",
                target.mtu, self.settings.mtu
            );
            return Err(device.error(ErrorKind::Unreachable, text));
        }
        Ok(DcDestination::new(&device.resolve_path(&request)?, target.qpn, key))
    }

    #[inline(always)]
    fn is_compact(&self, to: &DcDestination) -> bool {
        !to.is_extended() && self.plan.compact_vectors
    }

    #[inline(always)]
    fn post_inline<P, const N: usize>(
        &self,
        opcode: u8,
        prefix: P,
        parts: [&[u8]; N],
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        match self.is_compact(to) {
            true => self.queue.post_inline(opcode, Addressed(to.compact(), prefix), parts, post),
            false => self.queue.post_inline(opcode, Addressed(to.extended(), prefix), parts, post),
        }
    }

    /// # Safety
    /// The card must be allowed to do with the ranges what the opcode says.
    #[inline(always)]
    unsafe fn post_list<P>(
        &self,
        opcode: u8,
        prefix: P,
        sges: &[Sge],
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_compact(to) {
                true => self.queue.post_list(opcode, Addressed(to.compact(), prefix), sges, post),
                false => self.queue.post_list(opcode, Addressed(to.extended(), prefix), sges, post),
            }
        }
    }

    /// Sends up to [`max_inline`](Self::max_inline) bytes, which are copied into the request.
    #[inline]
    pub fn send_inline(&mut self, data: &[u8], to: &DcDestination, post: Post) -> Result<()> {
        self.send_parts([data], to, post)
    }

    /// Sends the bytes of the ranges, of which there may be none.
    ///
    /// # Safety
    /// See [`RcQp`](crate::RcQp).
    #[inline]
    pub unsafe fn send(&mut self, sges: &[Sge], to: &DcDestination, post: Post) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.post_list(post.opcode(SEND, SEND_IMM), (), sges, to, post) }
    }

    /// Writes up to [`max_inline`](Self::max_inline) bytes, which are copied into the request, to
    /// the target's memory. A write of no bytes needs no valid memory key.
    #[inline]
    pub fn write_inline(
        &mut self,
        data: &[u8],
        remote: Remote,
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        self.post_inline(post.opcode(RDMA_WRITE, RDMA_WRITE_IMM), raddr(remote), [data], to, post)
    }

    /// Writes the bytes of the ranges to the target's memory.
    ///
    /// # Safety
    /// See [`RcQp`](crate::RcQp).
    #[inline]
    pub unsafe fn write(
        &mut self,
        sges: &[Sge],
        remote: Remote,
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        let opcode = post.opcode(RDMA_WRITE, RDMA_WRITE_IMM);
        // SAFETY: the caller's promise.
        unsafe { self.post_list(opcode, raddr(remote), sges, to, post) }
    }

    /// Fills the ranges from the target's memory.
    ///
    /// # Safety
    /// See [`RcQp`](crate::RcQp).
    #[inline]
    pub unsafe fn read(
        &mut self,
        sges: &[Sge],
        remote: Remote,
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.post_list(RDMA_READ, raddr(remote), sges, to, post.without_immediate()) }
    }

    /// Adds to the target's aligned 8-byte word, and puts its old value in the 8 bytes of `old`.
    ///
    /// # Safety
    /// See [`RcQp`](crate::RcQp).
    #[inline]
    pub unsafe fn fetch_add(
        &mut self,
        old: Sge,
        word: Remote,
        add: u64,
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        let operands = AtomicSeg { swap_add: add.into(), compare: 0.into() };
        self.queue.check_atomic(self.plan.atomics, old, word)?;
        let (prefix, post) = (AtomicPrefix(raddr(word), operands), post.without_immediate());
        // SAFETY: the caller's promise.
        unsafe { self.post_list(ATOMIC_FA, prefix, &[old], to, post) }
    }

    /// Sets the target's aligned 8-byte word to `new` if it is `expected`, and puts its old value
    /// in the 8 bytes of `old`.
    ///
    /// # Safety
    /// See [`RcQp`](crate::RcQp).
    #[inline]
    pub unsafe fn compare_swap(
        &mut self,
        old: Sge,
        word: Remote,
        expected: u64,
        new: u64,
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        let operands = AtomicSeg { swap_add: new.into(), compare: expected.into() };
        self.queue.check_atomic(self.plan.atomics, old, word)?;
        let (prefix, post) = (AtomicPrefix(raddr(word), operands), post.without_immediate());
        // SAFETY: the caller's promise.
        unsafe { self.post_list(ATOMIC_CS, prefix, &[old], to, post) }
    }

    /// Rings the doorbell for requests that were posted with [`Post::more`].
    #[inline]
    pub fn ring(&mut self) {
        self.queue.send.ring();
    }

    /// The free 64-byte blocks in the send ring.
    #[inline]
    pub fn free(&self) -> usize {
        self.queue.send.free()
    }

    /// The most bytes in an inline send or write.
    #[inline]
    pub fn max_inline(&self) -> usize {
        self.queue.limits.inline
    }

    /// Whether no request is outstanding. One that is unsignalled stays outstanding until a later
    /// one's completion has been polled.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queue.send.is_empty()
    }

    /// Stops the initiator, whether it has failed or is busy, and makes it ready again. Its requests
    /// and the completions that were not yet polled are discarded, and the card no longer touches
    /// their memory. Each may or may not have taken effect.
    ///
    /// After an error it refuses to post, and that memory must not be freed until a reset or
    /// [`destroy`](Self::destroy) succeeds.
    pub fn reset(&mut self) -> Result<()> {
        let (queue, card) = (&self.queue, self.queue.device().card());
        queue.send.close();
        card.reset_qp(queue.owned.object)?;
        queue.cq.discard(queue);
        queue.send.clear();
        card.activate_dci(queue.owned.object, &self.settings)?;
        queue.send.open();
        Ok(())
    }

    /// As dropping it, but tells of a failure, after which the memory of its outstanding requests
    /// must never be freed. Its completions that were not yet polled are discarded.
    pub fn destroy(self) -> Result<()> {
        self.queue.destroy()
    }
}

/// For `bellpull`, and no part of the API.
#[doc(hidden)]
impl DcInitiator {
    /// Sends the parts as one inline message.
    #[inline]
    pub fn send_parts<const N: usize>(
        &mut self,
        parts: [&[u8]; N],
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        self.post_inline(post.opcode(SEND, SEND_IMM), (), parts, to, post)
    }

    /// As `send_parts`, if that can be done with no call; else false.
    #[inline(always)]
    pub fn send_small<const H: usize>(
        &mut self,
        header: [u8; H],
        data: &[u8],
        to: &DcDestination,
        post: Post,
    ) -> bool {
        if to.is_extended() {
            return self.post_blocks::<2, _, H>(&to.0, header, data, post);
        }
        self.plan.compact_vectors
            && (self.post_blocks::<1, _, H>(&to.compact(), header, data, post)
                || self.post_blocks::<2, _, H>(&to.compact(), header, data, post))
    }

    /// Sends inline, if that takes exactly `BLOCKS` blocks and no look at the ring; else false.
    #[inline(always)]
    fn post_blocks<const BLOCKS: usize, V: Copy, const H: usize>(
        &self,
        vector: &V,
        header: [u8; H],
        data: &[u8],
        post: Post,
    ) -> bool {
        let (send, len) = (&self.queue.send, H + data.len());
        let prefix = size_of::<CtrlSeg>() + size_of::<V>() + size_of::<InlineSeg>();
        // Every plan allows a request of two blocks.
        let (fewest, most) = (((BLOCKS - 1) * BB).saturating_sub(prefix) + 1, BLOCKS * BB - prefix);
        if !(fewest..=most.min(H + BB)).contains(&len) || !send.affords_unbroken(BLOCKS) {
            return false;
        }
        const { assert!(BLOCKS <= 2 && size_of::<V>().is_multiple_of(DS)) };
        // SAFETY: the ring affords the blocks, it all fits there, and it names no local memory.
        unsafe {
            send.post_placed::<false>(
                SEND,
                inline_units::<V>(len),
                BLOCKS,
                post,
                #[inline(always)]
                move |at| copy_bytes(put(put(put(at, *vector), inline_segment(len)), header), data),
            );
        }
        true
    }
}

impl fmt::Debug for DcInitiator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DcInitiator({:#x})", self.queue.qpn())
    }
}
