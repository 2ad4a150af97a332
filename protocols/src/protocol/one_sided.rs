//! Starting puts, gets and atomics. They take their turn in the peer's backlog, with its messages.

use super::op::{Kind, not_ours};
use super::pump::FENCE;
use super::serve::MAX_SERVING;
use super::{Protocol, Stage};
use crate::exposed::Right;
use crate::logic::frame::{Frame, Query, Verb};
use crate::transport::Job;
use crate::{Buffer, Endpoint, Error, ErrorKind, RemoteKey, Result};

/// A one-sided operation, less its bytes.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    key: &'a RemoteKey,
    offset: u64,
    kind: Kind,
    operands: [u64; 2],
}

impl<'a> Order<'a> {
    #[inline]
    pub fn put(key: &'a RemoteKey, offset: u64) -> Self {
        Self { key, offset, kind: Kind::Put, operands: [0; 2] }
    }

    #[inline]
    pub fn query(key: &'a RemoteKey, offset: u64, verb: Verb, operands: [u64; 2]) -> Self {
        Self { key, offset, kind: Kind::Query(verb), operands }
    }

    /// How many bytes it moves, given those that it has room for, if its key allows that.
    #[inline]
    pub(super) fn check(&self, room: usize) -> Result<usize> {
        let (right, len) = match self.kind {
            Kind::Query(Verb::Get) => (Right::Read, room),
            Kind::Query(_) => (Right::Atomic, size_of::<u64>()),
            _ => (Right::Write, room),
        };
        match self.key.0.grant.check(right, self.offset, len as u64) {
            Ok(()) if len <= room => Ok(len),
            checked => {
                Err(self
                    .refuse(len, checked.err().unwrap_or("an atomic needs a buffer of 8 bytes")))
            }
        }
    }

    pub(super) fn context(&self) -> u64 {
        self.key.context()
    }

    #[cold]
    fn refuse(&self, len: usize, why: &str) -> Error {
        let text = format!("{len} bytes at offset {} of {:?}: {why}", self.offset, self.key);
        Error::new(ErrorKind::InvalidInput, text)
    }
}

impl super::Peer {
    /// The most bytes of a put or a get in one frame.
    pub(super) fn max_carried(&self) -> usize {
        (if self.is_carried() { self.max_move } else { self.max_eager }) as usize
    }

    /// On another card, a key's numbers could open memory that was never meant.
    pub(super) fn check_context(&self, context: u64) -> Result<()> {
        if self.worker.context == context {
            return Ok(());
        }
        Err(self.error(
            ErrorKind::InvalidInput,
            "the key is for memory of another context than the peer's",
        ))
    }
}

impl Protocol {
    /// Puts bytes with one request or frame, if they fit and may go now.
    #[inline]
    pub(super) fn put_now(&mut self, at: usize, order: &Order, data: &[u8]) -> bool {
        let peer = &self.peers[at];
        if !peer.allowance.admits(1)
            || data.len() > peer.max_eager.min(peer.max_move) as usize
            || peer.worker.context != order.key.0.context
        {
            return false;
        }
        let (remote, place) = order.key.at(order.offset);
        let posted = post_copy(&mut self.peers[at], &mut self.outbox, data, remote, place);
        let posted = posted.map(|()| self.peers[at].count_access(Kind::Put, data.len()));
        posted.map_err(|error| self.stall_or_fail(at, error)).is_ok()
    }

    /// Makes the operation in `slot` this one.
    pub(super) fn describe(&mut self, slot: u32, order: &Order) {
        let (op, (remote, place)) = (&mut self.ops[slot as usize], order.key.at(order.offset));
        let operands = match order.kind {
            Kind::Query(Verb::Get) => [op.len as u64, 0],
            _ => order.operands,
        };
        (op.kind, op.context) = (order.kind, order.context());
        (op.offer.address, op.offer.key) = (remote.address.into(), remote.key.into());
        op.query = Query { place, operands: operands.map(Into::into) };
        self.peers[op.peer.slot()].count_access(op.kind, op.len);
    }

    /// Starts an operation on a buffer, and returns its slot.
    pub fn access(&mut self, to: Endpoint, order: &Order, buffer: Buffer) -> u32 {
        self.start_access(to, order, buffer.len(), buffer, Self::enqueue)
    }

    #[cfg(feature = "cuda")]
    pub fn access_gpu(&mut self, to: Endpoint, order: &Order, buffer: Buffer) -> u32 {
        self.start_access(to, order, buffer.size(), buffer, Self::enqueue_gpu)
    }

    #[inline(always)]
    fn start_access(
        &mut self,
        to: Endpoint,
        order: &Order,
        room: usize,
        buffer: Buffer,
        enqueue: impl FnOnce(&mut Self, usize, u32),
    ) -> u32 {
        let checked = self.find(to).and_then(|at| {
            self.peers[at].check_sendable()?;
            Ok((at, order.check(room)?))
        });
        let slot = self.new_send(to, 0, buffer);
        match checked {
            Ok((at, len)) => {
                self.ops[slot as usize].len = len;
                self.describe(slot, order);
                enqueue(self, at, slot);
                self.fence_if_served(to, order);
            }
            Err(error) => self.fail_op(slot, error),
        }
        slot
    }

    /// Makes what follows wait for the gets and atomics so far. Every transport keeps the rest in
    /// order.
    pub fn fence(&mut self, to: Endpoint) -> Result<()> {
        let at = self.find(to)?;
        let peer = &mut self.peers[at];
        peer.check_sendable()?;
        let is_needed =
            self.backlogs.back(&peer.backlog).map_or(peer.reads > 0, |last| last != FENCE);
        if is_needed {
            self.backlogs.push(&mut peer.backlog, FENCE);
            peer.update_gate();
        }
        Ok(())
    }

    /// A card could overtake a put that the peer's worker has yet to do, so all waits for its receipt.
    #[inline]
    pub(super) fn fence_if_served(&mut self, to: Endpoint, order: &Order) {
        if order.key.at(0).1.is_served()
            && order.kind == Kind::Put
            && !self.peers[to.slot()].is_carried()
        {
            // It fails only if the connection has ended, and the put with it.
            let _ = self.fence(to);
        }
    }

    /// Posts the operation at the front of the backlog. False if it must wait for an earlier one.
    pub(super) fn post_access(&mut self, at: usize, slot: u32) -> Result<bool> {
        let (peer, op) = (&self.peers[at], &self.ops[slot as usize]);
        let (kind, is_carried) = (op.kind, peer.is_carried() || op.query.place.is_served());
        if kind == Kind::Staged {
            return self.post_transfer(at, slot);
        }
        if let Err(error) = peer.check_context(op.context) {
            self.end_send(slot, Some(error));
            return Ok(true);
        }
        match kind {
            _ if op.len == 0 => self.end_send(slot, None),
            Kind::Query(_) if is_carried && peer.reads >= MAX_SERVING.into() => return Ok(false),
            Kind::Query(verb) if is_carried => {
                self.control(at, Frame::Query { token: slot, verb, query: op.query }, None)?;
                self.begin(at, slot, Stage::Awaiting);
            }
            Kind::Put if is_carried && !peer.is_carried() => return self.post_served_put(at, slot),
            Kind::Put if is_carried || op.len <= peer.max_eager as usize && op.gpu().is_none() => {
                self.post_copies(at, slot)?
            }
            _ => self.post_direct(at, slot)?,
        }
        Ok(true)
    }

    fn begin(&mut self, at: usize, slot: u32, stage: Stage) {
        let (peer, op) = (&mut self.peers[at], &mut self.ops[slot as usize]);
        op.stage = stage;
        peer.transfers += 1;
        peer.reads += u32::from(op.kind != Kind::Put);
    }

    /// Puts the bytes by copies, after which the buffer is free.
    fn post_copies(&mut self, at: usize, slot: u32) -> Result<()> {
        let (peer, op) = (&mut self.peers[at], &mut self.ops[slot as usize]);
        while op.asked < op.len {
            let (remote, mut place) = (op.remote().offset(op.asked as u64), op.query.place);
            place.address = remote.address.into();
            let end = op.len.min(op.asked + peer.max_move as usize);
            let data = &op.buffer.as_ref().ok_or_else(|| not_ours("buffer"))?[op.asked..end];
            post_copy(peer, &mut self.outbox, data, remote, place)?;
            op.asked = end;
        }
        self.end_send(slot, None);
        Ok(())
    }

    /// Puts in frames where the card would acknowledge them before they are done. So a get of
    /// nothing follows, whose answer is the receipt.
    fn post_served_put(&mut self, at: usize, slot: u32) -> Result<bool> {
        let (peer, op) = (&mut self.peers[at], &mut self.ops[slot as usize]);
        let mut place = op.query.place;
        while op.asked < op.len {
            place.address = op.remote().offset(op.asked as u64).address.into();
            let end = op.len.min(op.asked + peer.max_carried());
            let data = &op.buffer.as_ref().ok_or_else(|| not_ours("buffer"))?[op.asked..end];
            self.outbox.send(peer.link()?, &Frame::Put(place, data), None)?;
            op.asked = end;
        }
        if peer.reads >= MAX_SERVING.into() {
            return Ok(false);
        }
        let query = Query { place, ..Query::default() };
        self.control(at, Frame::Query { token: slot, verb: Verb::Get, query }, None)?;
        self.ops[slot as usize].kind = Kind::Query(Verb::Get);
        self.begin(at, slot, Stage::Awaiting);
        Ok(true)
    }

    /// Has the card move the bytes, straight from or into the buffer.
    fn post_direct(&mut self, at: usize, slot: u32) -> Result<()> {
        let op = &self.ops[slot as usize];
        let (kind, [first, second]) = (op.kind, op.query.operands.map(|operand| operand.get()));
        let posted = self.post_moves(at, slot, |sge, remote| match kind {
            Kind::Query(Verb::Get) => Job::Read(sge, remote),
            Kind::Query(Verb::Add) => Job::Add(sge, remote, first),
            Kind::Query(Verb::Swap) => Job::Swap(sge, remote, first, second),
            _ => Job::Write(sge, remote),
        });
        let op = &self.ops[slot as usize];
        match posted {
            // What cannot be registered, or what the card does not offer, fails by itself.
            Err(error) if op.asked == 0 && error.kind() != ErrorKind::WouldBlock => {
                self.end_send(slot, Some(error));
                return Ok(());
            }
            _ if op.asked > 0 && op.stage == Stage::Queued => self.begin(at, slot, Stage::Moving),
            _ => {}
        }
        posted
    }
}

#[inline(always)]
fn post_copy(
    peer: &mut super::Peer,
    outbox: &mut crate::transport::Outbox,
    data: &[u8],
    remote: bellpull_provider::Remote,
    place: crate::logic::frame::Place,
) -> Result<()> {
    match peer.is_carried() {
        true => outbox.send(peer.link()?, &Frame::Put(place, data), None),
        // SAFETY: the bytes are copied before it returns.
        false => unsafe { outbox.run(peer.link()?, Job::Copy(data, remote), None) },
    }?;
    peer.count_put();
    Ok(())
}
