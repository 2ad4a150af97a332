//! Unreliable datagrams.

use std::fmt;
use std::rc::Rc;

use bellpull_driver::card::Service;
use bellpull_driver::format::wqe_opcode::{SEND, SEND_IMM};
use bellpull_driver::format::{DatagramSeg, wqe_data};

use super::Queue;
use crate::device::Peer;
use crate::{Cq, Error, ErrorKind, Post, QpAddress, Result, Sge};

/// A queue pair for datagrams of up to one MTU, which may be lost, repeated or reordered. It has
/// a receive ring of its own.
///
/// Posts fail with `WouldBlock` when their ring is full, and those that name memory have the
/// contract of [`RcQp`](crate::RcQp).
pub struct UdQp {
    queue: Rc<Queue>,
}

/// Where a datagram goes. It is plain data, and holds nothing on the card.
#[derive(Clone, Copy, Debug)]
pub struct Destination(DatagramSeg);

impl Cq {
    /// Makes a UD queue pair that completes here, with `label` on its completions. It accepts the
    /// datagrams that carry `qkey`, whose top bit is for root alone.
    pub fn ud_qp(&self, qkey: u32, label: u32) -> Result<UdQp> {
        let device = &self.0.owned.device;
        let queue = Queue::create(
            &self.0,
            Service::Ud { qkey },
            None,
            device.local(Peer::Unknown)?,
            label,
        )?;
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
    pub fn destination(&self, peer: &QpAddress, qkey: u32) -> Result<Destination> {
        let vector =
            self.queue.device().resolve_path(&self.queue.path_request(peer)?)?.address_vector();
        Ok(Destination(DatagramSeg {
            qkey: qkey.into(),
            dqp_dct: (peer.qpn | wqe_data::EXTENDED_UD_AV).into(),
            stat_rate_sl: vector.stat_rate_sl,
            rlid: vector.rlid.into(),
            rmac: vector.rmac,
            tclass: vector.tclass,
            hop_limit: vector.hop_limit,
            grh_gid_fl: vector.grh_gid_fl.into(),
            rgid: vector.rgid,
            ..DatagramSeg::default()
        }))
    }

    /// Sends bytes that are copied into the request: at most 32 fewer than
    /// [`Device::max_inline`](crate::Device::max_inline).
    #[inline]
    pub fn send_inline(&mut self, data: &[u8], to: &Destination, post: Post) -> Result<()> {
        self.queue.post_inline(post.opcode(SEND, SEND_IMM), to.0, [data], post)
    }

    /// Sends the bytes of the ranges.
    ///
    /// # Safety
    /// See [`RcQp`](crate::RcQp).
    #[inline]
    pub unsafe fn send(&mut self, sges: &[Sge], to: &Destination, post: Post) -> Result<()> {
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

impl fmt::Debug for UdQp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UdQp({})", self.address())
    }
}
