//! Starting a send: at once if there is credit and room, and else through the peer's backlog.

use super::op::Kind;
use super::peer::Phase;
use super::tally::Stall;
use super::{Order, Owner, Protocol, Stage};
use crate::logic::credits::eager_cost;
use crate::logic::frame::{Envelope, Frame, MAX_ACTIVE_HEADER, MAX_EAGER};
use crate::{Buffer, Endpoint, Error, ErrorKind, Result};

/// What a copy of `len` bytes counts against the backlog, with its bookkeeping.
pub(super) fn staged_size(len: usize) -> usize {
    len + 512
}

/// What a slice is sent as.
#[derive(Clone, Copy)]
pub enum Outgoing<'a> {
    Message(Envelope<'a>),
    Put(&'a Order<'a>),
}

impl Protocol {
    /// The slot of a peer to which this can be sent, now or later.
    #[inline]
    fn sendable(&self, to: Endpoint, envelope: Envelope) -> Result<usize> {
        let at = self.find(to)?;
        self.peers[at].check_sendable()?;
        match envelope.header().len() {
            len if len > MAX_ACTIVE_HEADER => {
                Err(too_long("an active message's header", len, MAX_ACTIVE_HEADER))
            }
            _ => Ok(at),
        }
    }

    /// Sends a message in one frame, if it fits and may go now.
    #[inline]
    fn send_now(&mut self, at: usize, envelope: Envelope, data: &[u8]) -> bool {
        let peer = &mut self.peers[at];
        let cost = eager_cost(envelope.header().len() + data.len());
        let is_eager = data.len() <= peer.max_eager as usize;
        let Some(link) = peer.link.as_mut().filter(|_| is_eager && peer.allowance.admits(cost))
        else {
            // Only the first in line is held up by the peer itself.
            if is_eager && peer.phase == Phase::Open && peer.backlog.is_empty() {
                peer.count_stall(Stall::Credit);
            }
            return false;
        };
        match self.outbox.send(link, &Frame::Eager(envelope, data), None) {
            Ok(()) => {
                peer.allowance.spend(cost);
                true
            }
            Err(error) => {
                self.stall_or_fail(at, error);
                false
            }
        }
    }

    pub fn try_send(&mut self, to: Endpoint, envelope: Envelope, data: &[u8]) -> Result<()> {
        let at = self.sendable(to, envelope)?;
        if self.send_now(at, envelope, data) {
            return Ok(());
        }
        let peer = &self.peers[at];
        peer.check_sendable()?;
        match peer.max_eager as usize {
            limit if data.len() > limit => {
                Err(too_long("a message for try_send", data.len(), limit))
            }
            _ => Err(Error::WOULD_BLOCK),
        }
    }

    /// Sends the bytes, or a copy of them later. `WouldBlock` if the peer's backlog is full.
    #[inline]
    pub fn send_copy(&mut self, to: Endpoint, what: Outgoing, data: &[u8]) -> Result<()> {
        let has_gone = match what {
            Outgoing::Message(envelope) => {
                self.send_now(self.sendable(to, envelope)?, envelope, data)
            }
            Outgoing::Put(order) => {
                self.put_now(order.check(data.len()).and(self.find(to))?, order, data)
            }
        };
        if has_gone { Ok(()) } else { self.stage(to, what, data) }
    }

    fn stage(&mut self, to: Endpoint, what: Outgoing, data: &[u8]) -> Result<()> {
        let at = to.slot();
        let (peer, device) = (&mut self.peers[at], &self.outbox.device);
        peer.check_sendable()?;
        // A connection that is still being set up does not know yet, and tells by `flush`.
        if let Outgoing::Put(order) = what
            && peer.phase != Phase::Greeting
        {
            peer.check_context(order.context())?;
        }
        // A message of any size may go alone.
        if peer.staged > 0 && peer.staged + staged_size(data.len()) > self.settings.send_backlog {
            return Err(Error::WOULD_BLOCK);
        }
        let mut copy = match self.staging.take(data.len()) {
            Ok(spare) => spare,
            Err(size) => match device.any().filter(|_| size > MAX_EAGER && !peer.is_carried()) {
                Some(device) => Buffer::near(device, size)?,
                None => Buffer::new(size),
            },
        };
        copy.set_len(data.len())?;
        copy.copy_from_slice(data);
        peer.staged += staged_size(data.len());
        let slot = self.new_send(to, 0, copy);
        self.ops[slot as usize].owner = Owner::Staging;
        match what {
            Outgoing::Message(envelope) => self.address(slot, envelope),
            Outgoing::Put(order) => self.describe(slot, order),
        }
        self.enqueue(at, slot);
        if let Outgoing::Put(order) = what {
            self.fence_if_served(to, order);
        }
        self.peers[at].check_sendable()
    }

    pub fn send_buffer(&mut self, to: Endpoint, envelope: Envelope, buffer: Buffer) -> u32 {
        let sent = if self.send_small(to, envelope, &buffer) {
            Ok(None)
        } else {
            self.sendable(to, envelope).and_then(|at| match self.send_now(at, envelope, &buffer) {
                true => Ok(None),
                false => self.peers[at].check_sendable().map(|()| Some(at)),
            })
        };
        let slot = self.new_send(to, envelope.tag(), buffer);
        match sent {
            Ok(None) => self.finish(slot),
            Ok(Some(at)) => {
                self.address(slot, envelope);
                self.enqueue(at, slot);
            }
            Err(error) => self.fail_op(slot, error),
        }
        slot
    }

    #[cfg(feature = "cuda")]
    pub fn send_gpu(&mut self, to: Endpoint, envelope: Envelope, buffer: Buffer) -> u32 {
        let len = buffer.size();
        let slot = self.new_send(to, envelope.tag(), buffer);
        self.ops[slot as usize].len = len;
        match self.sendable(to, envelope) {
            Ok(at) => {
                self.address(slot, envelope);
                self.enqueue_gpu(at, slot);
            }
            Err(error) => self.fail_op(slot, error),
        }
        slot
    }

    #[inline]
    pub(super) fn new_send(&mut self, to: Endpoint, tag: u64, buffer: Buffer) -> u32 {
        let len = buffer.len();
        let slot = self.new_op(buffer);
        let op = &mut self.ops[slot as usize];
        (op.peer, op.tag, op.len) = (to, tag, len);
        slot
    }

    /// Makes the operation in `slot` a message with this envelope.
    fn address(&mut self, slot: u32, envelope: Envelope) {
        let op = &mut self.ops[slot as usize];
        (op.kind, op.tag) = (Kind::Message, envelope.tag());
        if let Envelope::Active { header, .. } = envelope {
            op.header = Some(self.copies.join(header, &[]));
        }
    }

    pub(super) fn enqueue(&mut self, at: usize, slot: u32) {
        let op = &mut self.ops[slot as usize];
        (op.stage, op.asked, op.is_withdrawn) = (Stage::Queued, 0, false);
        self.enlist(at, slot);
        self.backlogs.push(&mut self.peers[at].backlog, slot);
        self.pump(at);
    }

    /// Ends a send that has no lease, and is in no queue.
    pub(super) fn end_send(&mut self, slot: u32, error: Option<Error>) {
        let op = &mut self.ops[slot as usize];
        if let Some(header) = op.header.take() {
            self.copies.recycle(header);
        }
        op.error = op.error.take().or(error);
        self.finish(slot);
    }

    /// The error of a send that found the backlog full for as long as it may wait.
    #[cold]
    pub fn send_timed_out(&self, to: Endpoint) -> Error {
        let peer = &self.peers[to.slot()];
        let text = format_args!(
            "nothing was sent, because the peer has not taken {} bytes of earlier messages in {}. \
             It must post receives and make progress; or raise send_backlog or send_timeout",
            peer.staged,
            super::seconds(self.settings.send_timeout),
        );
        peer.error(ErrorKind::TimedOut, text)
    }
}

#[cold]
fn too_long(what: &str, len: usize, limit: usize) -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        format!("{what} may have {limit} bytes, and this has {len}"),
    )
}
