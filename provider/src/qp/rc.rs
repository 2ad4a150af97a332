//! The work requests of a reliable connection.

use std::fmt;
use std::rc::Rc;

use bellpull_driver::format::wqe_opcode::{
    ATOMIC_CS, ATOMIC_FA, RDMA_READ, RDMA_WRITE, RDMA_WRITE_IMM, SEND, SEND_IMM,
};
use bellpull_driver::format::{AtomicSeg, RaddrSeg};

use super::Queue;
use crate::{Post, Remote, Result, Sge};

/// One end of a reliable connection, made by [`Cq::rc_qp`](crate::Cq::rc_qp). Its receives are
/// posted to an [`Srq`](crate::Srq).
///
/// Every post fails with `WouldBlock`, and does nothing, when the send ring is full: poll the CQ
/// and try again. A peer may do whatever the keys that it holds allow.
///
/// A request that names local memory has this contract: **the ranges must stay allocated until
/// the request has completed**, which a later request's completion also shows, or until the queue
/// pair is destroyed. Until then nothing may change a range that is sent, and no reference may
/// exist to one that is filled. Polling may itself fill it.
pub struct RcQp {
    pub(super) queue: Rc<Queue>,
    pub(super) psn: u32,
}

#[repr(C)]
pub(super) struct AtomicPrefix(pub RaddrSeg, pub AtomicSeg);

#[inline(always)]
pub(super) fn raddr(remote: Remote) -> RaddrSeg {
    RaddrSeg { raddr: remote.address.into(), rkey: remote.key.into(), ..RaddrSeg::default() }
}

impl RcQp {
    /// Sends up to [`max_inline`](Self::max_inline) bytes, which are copied
    /// into the request.
    #[inline(always)]
    pub fn send_inline(&mut self, data: &[u8], post: Post) -> Result<()> {
        if self.queue.post_small(post.opcode(SEND, SEND_IMM), [], data, post) {
            return Ok(());
        }
        self.send_longer(data, post)
    }

    #[inline(never)]
    fn send_longer(&mut self, data: &[u8], post: Post) -> Result<()> {
        self.send_parts([data], post)
    }

    /// Sends the bytes of the ranges, of which there may be none.
    ///
    /// # Safety
    /// See [`RcQp`].
    #[inline]
    pub unsafe fn send(&mut self, sges: &[Sge], post: Post) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queue.post_list(post.opcode(SEND, SEND_IMM), (), sges, post) }
    }

    /// Writes up to [`max_inline`](Self::max_inline) bytes, which are copied
    /// into the request, to the peer's memory.
    #[inline]
    pub fn write_inline(&mut self, data: &[u8], to: Remote, post: Post) -> Result<()> {
        self.queue.post_inline(post.opcode(RDMA_WRITE, RDMA_WRITE_IMM), raddr(to), [data], post)
    }

    /// Writes the bytes of the ranges to the peer's memory.
    ///
    /// # Safety
    /// See [`RcQp`].
    #[inline]
    pub unsafe fn write(&mut self, sges: &[Sge], to: Remote, post: Post) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.queue.post_list(post.opcode(RDMA_WRITE, RDMA_WRITE_IMM), raddr(to), sges, post)
        }
    }

    /// Fills the ranges from the peer's memory.
    ///
    /// # Safety
    /// See [`RcQp`].
    #[inline]
    pub unsafe fn read(&mut self, sges: &[Sge], from: Remote, post: Post) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queue.post_list(RDMA_READ, raddr(from), sges, post.without_immediate()) }
    }

    /// Adds to the peer's aligned 8-byte word, and puts its old value in the 8 bytes of `old`.
    ///
    /// # Safety
    /// See [`RcQp`].
    #[inline]
    pub unsafe fn fetch_add(&mut self, old: Sge, word: Remote, add: u64, post: Post) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.atomic(
                ATOMIC_FA,
                old,
                word,
                AtomicSeg { swap_add: add.into(), compare: 0.into() },
                post,
            )
        }
    }

    /// Sets the peer's aligned 8-byte word to `new` if it is `expected`, and puts its old value
    /// in the 8 bytes of `old`.
    ///
    /// # Safety
    /// See [`RcQp`].
    #[inline]
    pub unsafe fn compare_swap(
        &mut self,
        old: Sge,
        word: Remote,
        expected: u64,
        new: u64,
        post: Post,
    ) -> Result<()> {
        let operands = AtomicSeg { swap_add: new.into(), compare: expected.into() };
        // SAFETY: the caller's promise.
        unsafe { self.atomic(ATOMIC_CS, old, word, operands, post) }
    }

    #[inline]
    unsafe fn atomic(
        &mut self,
        opcode: u8,
        old: Sge,
        word: Remote,
        operands: AtomicSeg,
        post: Post,
    ) -> Result<()> {
        self.queue.check_atomic(self.queue.device().plan().atomics, old, word)?;
        // SAFETY: the caller's promise.
        unsafe {
            self.queue.post_list(
                opcode,
                AtomicPrefix(raddr(word), operands),
                &[old],
                post.without_immediate(),
            )
        }
    }

    /// Rings the doorbell for requests that were posted with [`Post::more`].
    #[inline]
    pub fn ring(&mut self) {
        self.queue.send.ring();
    }

    /// The free 64-byte blocks in the send ring.
    pub fn free(&self) -> usize {
        self.queue.send.free()
    }

    /// The most bytes in an inline send or write.
    pub fn max_inline(&self) -> usize {
        self.queue.limits.inline
    }

    /// Stops the queue pair for good. Every outstanding request completes as flushed.
    pub fn fail(&mut self) -> Result<()> {
        self.queue.fail()
    }

    /// As dropping it, but tells of a failure, after which the memory of its outstanding requests
    /// must never be freed. Completions of its sends that were not yet polled are discarded.
    pub fn destroy(self) -> Result<()> {
        self.queue.destroy()
    }
}

/// For `bellpull`, and no part of the API.
#[doc(hidden)]
impl RcQp {
    /// Sends the parts as one inline message.
    #[inline]
    pub fn send_parts<const N: usize>(&mut self, parts: [&[u8]; N], post: Post) -> Result<()> {
        self.queue.post_inline(post.opcode(SEND, SEND_IMM), (), parts, post)
    }

    /// As `send_parts`, if that can be done with no call; else false.
    #[inline(always)]
    pub fn send_small<const H: usize>(&mut self, header: [u8; H], data: &[u8], post: Post) -> bool {
        self.queue.post_small(SEND, header, data, post)
    }
}

impl fmt::Debug for RcQp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RcQp({})", self.address())
    }
}
