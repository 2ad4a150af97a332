//! Unreliable datagrams.

use std::fmt;
use std::rc::Rc;

use bellpull_driver::card::{Path, Service};
use bellpull_driver::format::wqe_opcode::{SEND, SEND_IMM};
use bellpull_driver::format::wqe_size::BB;
use bellpull_driver::format::{DatagramSeg, InlineSeg, wqe_data};

use super::Queue;
use super::request::{inline_segment, inline_units, vector_of};
use crate::address::NUMBER_LIMIT;
use crate::device::Peer;
use crate::ring::copy::copy_bytes;
use crate::ring::put;
use crate::{Cq, Error, ErrorKind, Post, QpAddress, Result, Sge};

/// A queue pair for datagrams of up to one MTU, which may be lost, repeated or reordered. It is
/// made by [`Cq::ud_qp`], and has a receive ring of its own.
///
/// Posts fail with `WouldBlock` when their ring is full, and those that name memory have the
/// contract of [`RcQp`](crate::RcQp).
pub struct UdQp {
    queue: Rc<Queue>,
}

/// Where a datagram goes. It is plain data, and holds nothing on the card.
#[derive(Clone, Copy, Debug)]
pub struct UdDestination(DatagramSeg);

/// For `bellpull`, and no part of the API.
#[doc(hidden)]
impl UdDestination {
    pub fn new(path: &Path, qpn: u32, qkey: u32) -> Self {
        let segment = DatagramSeg { qkey: qkey.into(), ..vector_of(path) };
        Self(segment).with_qpn(qpn)
    }

    /// Another queue pair on the same port, with the same key.
    pub fn with_qpn(self, qpn: u32) -> Self {
        let dqp_dct = ((qpn % NUMBER_LIMIT) | wqe_data::EXTENDED_UD_AV).into();
        Self(DatagramSeg { dqp_dct, ..self.0 })
    }
}

/// Options for a [`UdQp`].
#[derive(Debug)]
#[must_use]
pub struct UdQpBuilder<'a> {
    cq: &'a Cq,
    qkey: u32,
    label: u32,
}

impl Cq {
    /// Starts making a UD queue pair that completes here. It accepts the datagrams that carry
    /// `qkey`, whose top bit is for root alone.
    pub fn ud_qp(&self, qkey: u32) -> UdQpBuilder<'_> {
        UdQpBuilder { cq: self, qkey, label: 0 }
    }
}

impl UdQpBuilder<'_> {
    /// A number of the caller's, which its completions carry: 0 by default.
    pub fn label(self, label: u32) -> Self {
        Self { label, ..self }
    }

    /// Makes it, ready to post.
    pub fn build(self) -> Result<UdQp> {
        let Self { cq: Cq(cq), qkey, label } = self;
        let device = &cq.owned.device;
        let local = device.local(Peer::Unknown)?;
        let queue = Queue::create(cq, Service::Ud { qkey }, None, local, label)?;
        device.card().activate_ud(queue.owned.object)?;
        queue.send.open();
        Ok(UdQp { queue })
    }
}

impl UdQp {
    /// The bytes at the start of every receive that are kept for the network header.
    pub const HEADER: usize = 40;

    /// What a peer needs to send here, besides the key.
    pub fn address(&self) -> QpAddress {
        QpAddress::of(&self.queue.local, self.queue.qpn(), 0, 1)
    }

    /// Finds the way to a peer whose queue pair has `qkey`. This can block for a second.
    pub fn destination(&self, peer: &QpAddress, qkey: u32) -> Result<UdDestination> {
        let path = self.queue.device().resolve_path(&self.queue.path_request(peer)?)?;
        Ok(UdDestination::new(&path, peer.qpn, qkey))
    }

    /// Sends up to [`max_inline`](Self::max_inline) bytes, which are copied into the request.
    #[inline]
    pub fn send_inline(&mut self, data: &[u8], to: &UdDestination, post: Post) -> Result<()> {
        self.queue.post_inline(post.opcode(SEND, SEND_IMM), to.0, [data], post)
    }

    /// Sends the bytes of the ranges.
    ///
    /// # Safety
    /// See [`RcQp`](crate::RcQp).
    #[inline]
    pub unsafe fn send(&mut self, sges: &[Sge], to: &UdDestination, post: Post) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queue.post_list(post.opcode(SEND, SEND_IMM), to.0, sges, post) }
    }

    /// Posts a receive, with room for [`HEADER`](Self::HEADER) and the datagram.
    ///
    /// # Safety
    /// The ranges must stay allocated, with no reference to them, until the receive has completed
    /// or the queue pair is destroyed.
    #[inline]
    pub unsafe fn post_recv(&mut self, sges: &[Sge], id: u64) -> Result<()> {
        let ring = self
            .queue
            .recv()
            .ok_or_else(|| Error::new(ErrorKind::InvalidInput, "no receive ring"))?;
        // SAFETY: the caller's promise.
        unsafe { ring.post(sges, id) }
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

    /// The most bytes in an inline datagram.
    pub fn max_inline(&self) -> usize {
        self.queue.limits.inline
    }

    /// Stops the queue pair for good. Every outstanding request completes as flushed.
    pub fn fail(&mut self) -> Result<()> {
        self.queue.fail()
    }

    /// As dropping it, but tells of a failure, after which the memory of its outstanding requests
    /// must never be freed. Its completions that were not yet polled are discarded.
    pub fn destroy(self) -> Result<()> {
        self.queue.destroy()
    }
}

/// For `bellpull`, and no part of the API.
#[doc(hidden)]
impl UdQp {
    /// The bytes of `send_small`'s header and data together.
    pub const SMALL: usize = BB - size_of::<InlineSeg>();

    /// Sends the parts as one inline datagram.
    #[inline]
    pub fn send_parts<const N: usize>(
        &mut self,
        parts: [&[u8]; N],
        to: &UdDestination,
        post: Post,
    ) -> Result<()> {
        self.queue.post_inline(SEND, to.0, parts, post)
    }

    /// As `send_parts`, if that takes two blocks and can be done with no call; else false.
    /// `then` is called once that is certain.
    #[inline(always)]
    pub fn send_small<H>(
        &mut self,
        header: H,
        data: &[u8],
        to: &UdDestination,
        post: Post,
        then: impl FnOnce(),
    ) -> bool {
        let (ring, len) = (&self.queue.send, size_of::<H>() + data.len());
        if len > Self::SMALL || !ring.affords_unbroken(2) {
            return false;
        }
        then();
        // SAFETY: the ring affords the blocks, it all fits there, and it names no local memory.
        unsafe {
            ring.post_placed::<false>(
                SEND,
                inline_units::<DatagramSeg>(len),
                2,
                post,
                #[inline(always)]
                move |at| copy_bytes(put(put(put(at, to.0), inline_segment(len)), header), data),
            );
        }
        true
    }
}

impl fmt::Debug for UdQp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UdQp({})", self.address())
    }
}
