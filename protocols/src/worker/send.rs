//! Sending.

use std::time::Duration;

use super::Worker;
use crate::logic::frame::Envelope;
use crate::protocol::{Found, Outgoing, Quick};
use crate::{Buffer, Endpoint, ErrorKind, Request, Result};

/// How long a send waits for a peer that is reading, before it copies the message to the backlog.
const LINGER: Duration = Duration::from_micros(200);

impl Worker {
    /// Sends a tagged message of any length. The bytes are copied before this returns.
    ///
    /// If the message cannot leave at once, the copy waits in the endpoint's backlog. If that is
    /// full, the call makes progress until there is room, and fails with nothing sent after the
    /// send time-out. [`flush`](Self::flush) and [`close`](Self::close) tell whether it arrived.
    #[inline(always)]
    pub fn send(&mut self, to: Endpoint, tag: u64, data: &[u8]) -> Result<()> {
        self.send_bare::<true, false>(to, tag, data)
    }

    /// Sends a tagged message now, or not at all: it never queues or waits. It fails with
    /// `WouldBlock` when there is no credit or room, or when earlier messages are still queued.
    /// The data may have up to [`max_try_send`](Self::max_try_send) bytes.
    #[inline(always)]
    pub fn try_send(&mut self, to: Endpoint, tag: u64, data: &[u8]) -> Result<()> {
        self.send_bare::<false, false>(to, tag, data)
    }

    /// The most data that `try_send` takes on an open endpoint: 8 KiB on a card, unless it
    /// allows less, 32 KiB in shared memory and 64 KiB on TCP.
    /// Longer messages wait at the sender until the receiver reads them.
    pub fn max_try_send(&self, endpoint: Endpoint) -> Result<usize> {
        self.protocol.max_eager(endpoint)
    }

    /// Sends all of a buffer as a tagged message, and never waits. A large one is read by the
    /// receiver straight from the buffer, so the request ends only when it has been received. Any
    /// error comes with the request's result, and so does the buffer.
    ///
    /// A message may have up to 64 GiB.
    #[inline]
    pub fn send_buffer(&mut self, to: Endpoint, tag: u64, buffer: Buffer) -> Request {
        let slot = self.protocol.send_buffer(to, Envelope::Tagged(tag), buffer);
        self.protocol.request(slot)
    }

    /// As [`send`](Self::send), for an active message. That is not matched, but handed to the
    /// peer's [`dispatch`](Self::dispatch), with its `id` and a header of up to 256 bytes.
    #[inline(always)]
    pub fn send_active(&mut self, to: Endpoint, id: u32, header: &[u8], data: &[u8]) -> Result<()> {
        if header.is_empty() {
            return self.send_bare::<true, true>(to, id.into(), data);
        }
        let envelope = Envelope::Active { id, header };
        if self.protocol.has_streams() && self.send_on_stream(to, envelope, data, LINGER) {
            return Ok(());
        }
        self.send_copy(to, Outgoing::Message(envelope), data)
    }

    /// As [`try_send`](Self::try_send), for an active message.
    #[inline(always)]
    pub fn try_send_active(
        &mut self,
        to: Endpoint,
        id: u32,
        header: &[u8],
        data: &[u8],
    ) -> Result<()> {
        if header.is_empty() {
            return self.send_bare::<false, true>(to, id.into(), data);
        }
        self.protocol.try_send(to, Envelope::Active { id, header }, data)
    }

    /// As [`send_buffer`](Self::send_buffer), for an active message.
    #[inline]
    pub fn send_active_buffer(
        &mut self,
        to: Endpoint,
        id: u32,
        header: &[u8],
        buffer: Buffer,
    ) -> Request {
        let slot = self.protocol.send_buffer(to, Envelope::Active { id, header }, buffer);
        self.protocol.request(slot)
    }

    /// Waits until every message and put that was sent on the endpoint has arrived, the large
    /// messages have been received, and its gets and atomics have ended. On RC and DC it takes the
    /// word of the peer's card; on UD, the peer's worker must make progress.
    pub fn flush(&mut self, endpoint: Endpoint, timeout: Duration) -> Result<()> {
        self.block(timeout, |worker| worker.protocol.flushed(endpoint))
            .unwrap_or_else(|| Err(self.protocol.what_is_pending(endpoint.slot())))
    }

    pub(super) fn send_copy(&mut self, to: Endpoint, what: Outgoing, data: &[u8]) -> Result<()> {
        let timeout = self.context.shared.settings.send_timeout;
        let attempt = |worker: &mut Self| match worker.protocol.send_copy(to, what, data) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            result => Some(result),
        };
        self.block(timeout, attempt).unwrap_or_else(|| Err(self.protocol.send_timed_out(to)))
    }
}

#[inline(always)]
fn bare<const IS_ACTIVE: bool>(tag: u64) -> Envelope<'static> {
    if IS_ACTIVE { Envelope::Active { id: tag as u32, header: &[] } } else { Envelope::Tagged(tag) }
}

/// A send with no active header. Each step has its arguments in registers and ends in a call of the
/// next, so that it sets up nothing for the others.
impl Worker {
    #[inline(always)]
    fn send_bare<const MAY_QUEUE: bool, const IS_ACTIVE: bool>(
        &mut self,
        to: Endpoint,
        tag: u64,
        data: &[u8],
    ) -> Result<()> {
        // SAFETY: each peer is from the call just before.
        unsafe {
            match self.protocol.send_quickly(to, bare::<IS_ACTIVE>(tag), data) {
                Quick::Sent => Ok(()),
                Quick::Declined => self.send_slowly::<MAY_QUEUE, IS_ACTIVE>(to, tag, data),
                Quick::Unknown => Err(crate::protocol::unknown(to)),
                Quick::Elsewhere(peer) => {
                    self.send_shared::<MAY_QUEUE, IS_ACTIVE>(to, tag, data, peer)
                }
            }
        }
    }

    /// # Safety
    /// `peer` must be from the last call on the protocol.
    #[inline(never)]
    unsafe fn send_shared<const MAY_QUEUE: bool, const IS_ACTIVE: bool>(
        &mut self,
        to: Endpoint,
        tag: u64,
        data: &[u8],
        peer: Found,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        if unsafe { self.protocol.finish_quickly(peer, to, bare::<IS_ACTIVE>(tag), data) } {
            return Ok(());
        }
        self.send_short::<MAY_QUEUE, IS_ACTIVE>(to, tag, data)
    }

    #[inline(never)]
    fn send_short<const MAY_QUEUE: bool, const IS_ACTIVE: bool>(
        &mut self,
        to: Endpoint,
        tag: u64,
        data: &[u8],
    ) -> Result<()> {
        match self.protocol.send_short(to, bare::<IS_ACTIVE>(tag), data) {
            Some(false) => Ok(()),
            Some(true) => {
                self.protocol.wake_reader(to);
                Ok(())
            }
            None => self.send_slowly::<MAY_QUEUE, IS_ACTIVE>(to, tag, data),
        }
    }

    #[inline(never)]
    fn send_slowly<const MAY_QUEUE: bool, const IS_ACTIVE: bool>(
        &mut self,
        to: Endpoint,
        tag: u64,
        data: &[u8],
    ) -> Result<()> {
        if self.protocol.has_streams()
            && (self.protocol.send_on_ring(to, bare::<IS_ACTIVE>(tag), data)
                || MAY_QUEUE && self.send_on_stream(to, bare::<IS_ACTIVE>(tag), data, LINGER))
        {
            return Ok(());
        }
        match MAY_QUEUE {
            true => self.send_copy(to, Outgoing::Message(bare::<IS_ACTIVE>(tag)), data),
            false => self.protocol.try_send(to, bare::<IS_ACTIVE>(tag), data),
        }
    }
}
