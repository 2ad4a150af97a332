//! Large messages. The sender lends exactly their bytes and sends an offer; the receiver reads
//! them into its buffer and answers; the sender takes the key back, and only then the buffer.
//! Where the transport cannot read, the receiver pulls, and the sender streams the bytes in frames.

use bellpull_provider::Remote;

use super::op::{Kind, not_ours};
use super::peer::Chore;
use super::staged::SCATTERED;
use super::{Protocol, Stage};
use crate::gpu::GpuView;
use crate::logic::frame::{Frame, Offer, Pull};
use crate::transport::{Job, Lease, Work};
use crate::{ErrorKind, Result};

impl Protocol {
    /// Gives the send in `slot` its offer, and the lease that that needs.
    pub(super) fn lend(&mut self, at: usize, slot: u32) -> Result<()> {
        let (peer, op) = (&mut self.peers[at], &mut self.ops[slot as usize]);
        op.offer = Offer { len: (op.len as u64).into(), token: slot.into(), ..Offer::default() };
        if op.gpu().is_some_and(|gpu| !gpu.has_key()) {
            self.withhold(at, slot);
            return Ok(());
        }
        if peer.is_carried() {
            self.show_bytes(at, slot);
            return Ok(());
        }
        let buffer = op.buffer.as_mut().ok_or_else(|| not_ours("buffer"))?;
        // SAFETY: the operation keeps its buffer until the lease has ended, or leaks it.
        let (lease, remote, must_wait) =
            unsafe { self.outbox.keys.lend(peer.link()?, buffer, slot) }?;
        (op.lease, op.offer.address, op.offer.key) =
            (Some(lease), remote.address.into(), remote.key.into());
        peer.count_lookup(op.buffer.as_mut());
        if must_wait {
            op.stage = Stage::Binding;
        }
        Ok(())
    }

    pub(super) fn on_bound(&mut self, slot: u32) {
        let op = &mut self.ops[slot as usize];
        if op.stage == Stage::Binding {
            op.stage = Stage::Queued;
        }
    }

    /// Stops the queue pair that binds keys for DC, and destroys the keys that it was working on.
    /// Their sends go on with others.
    #[cold]
    pub(super) fn restart_binder(&mut self) {
        for work in self.outbox.stop_binder() {
            let Some(slot) = work.slot() else { continue };
            let op = &mut self.ops[slot as usize];
            let at = op.peer.slot();
            if let Some(Err(error)) = op.lease.take().map(Lease::destroy) {
                op.leak(error);
            }
            match work {
                Work::Revoke(_) => self.on_revoked(at, slot),
                _ => self.on_bound(slot),
            }
            self.pump_later(Some(at));
        }
        self.pump_later(None);
        self.tenancy.mailbox.raise(crate::mailbox::CLOCK);
    }

    /// The send that the peer at `at` was offered with this token.
    pub(super) fn offered(&mut self, at: usize, token: u32) -> Option<&mut super::Op> {
        let endpoint = self.peers[at].endpoint;
        self.ops
            .get_mut(token as usize)
            .filter(|op| op.stage == Stage::Offered && op.peer == endpoint)
    }

    pub(super) fn on_answer(
        &mut self,
        at: usize,
        token: u32,
        taken: bool,
    ) -> Result<(), &'static str> {
        let op = self.offered(at, token).ok_or("an answer to no offer")?;
        op.stage = Stage::Revoking;
        if !taken {
            let text =
                "the peer declined the message: it is closing, or could not register its buffer";
            self.ops[token as usize].error = Some(match op.is_withdrawn {
                true => super::cancel::cancelled(),
                false => self.peers[at].error(ErrorKind::Refused, text),
            });
        } else {
            self.count_given(at, token);
        }
        self.chores.push(&mut self.peers[at].chores, Chore::Revoke(token));
        self.pump(at);
        Ok(())
    }

    pub(super) fn post_revoke(&mut self, at: usize, slot: u32) -> Result<()> {
        let op = &mut self.ops[slot as usize];
        if let Some(lease) = &op.lease
            && self.outbox.keys.revoke(self.peers[at].link()?, lease, slot)?
        {
            return Ok(());
        }
        if let Some(Err(error)) = op.lease.take().map(Lease::destroy) {
            op.leak(error);
        }
        self.on_revoked(at, slot);
        Ok(())
    }

    pub(super) fn on_revoked(&mut self, at: usize, slot: u32) {
        if let Some(lease) = self.ops[slot as usize].lease.take() {
            self.outbox.keys.recycle(lease);
        }
        self.peers[at].transfers -= 1;
        self.end_send(slot, None);
    }

    /// Starts to read an offer into the receive in `slot`, which has its length.
    pub(super) fn fetch(&mut self, at: usize, slot: u32, offer: Offer, cost: u64) {
        let op = &mut self.ops[slot as usize];
        let buffer = op.buffer.as_mut().filter(|_| !self.peers[at].is_carried());
        let registered = buffer.map_or(Ok(()), |buffer| buffer.register(self.outbox.device.get()?));
        self.peers[at].count_lookup(op.buffer.as_mut());
        if op.len == 0 || registered.is_err() {
            // Nothing was read, so this outranks a truncation.
            op.error = registered.clone().err().or(op.error.take());
            self.finish(slot);
            return self.answer(at, &offer, cost, registered.is_ok());
        }
        (op.stage, op.kind, op.offer, op.asked, op.cost) =
            (Stage::Moving, Kind::Message, offer, 0, cost);
        self.enlist(at, slot);
        let peer = &mut self.peers[at];
        peer.transfers += 1;
        self.chores.push(&mut peer.chores, Chore::Fetch(slot));
        self.pump(at);
    }

    pub(super) fn post_fetch(&mut self, at: usize, slot: u32) -> Result<()> {
        if !self.peers[at].is_carried() {
            return self.post_moves(at, slot, Job::Read);
        }
        if self.queue_transfer(at, slot) {
            return Ok(());
        }
        let op = &self.ops[slot as usize];
        let pull = Pull { token: slot.into(), len: (op.len as u64).into() };
        self.control(at, Frame::Pull { token: op.offer.token.get(), pull }, None)?;
        self.ops[slot as usize].stage = Stage::Awaiting;
        Ok(())
    }

    /// Posts the reads or writes that remain of an operation. A card moves only so much in one.
    pub(super) fn post_moves(
        &mut self,
        at: usize,
        slot: u32,
        job: impl Fn(bellpull_provider::Sge, Remote) -> Job<'static>,
    ) -> Result<()> {
        let (peer, op) = (&mut self.peers[at], &mut self.ops[slot as usize]);
        let start = op.remote();
        while let Some(buffer) = op.buffer.as_mut().filter(|_| op.asked < op.len) {
            let mut len = (op.len - op.asked).min(peer.max_move as usize);
            if buffer.gpu().is_some() && (1..=SCATTERED).contains(&(op.len - op.asked - len)) {
                len -= SCATTERED;
            }
            let sge = buffer.sge(self.outbox.device.get()?, op.asked, len)?;
            peer.count_lookup(Some(buffer));
            let work = (op.asked + len == op.len).then_some(Work::Move(slot));
            // SAFETY: the operation keeps its buffer until `on_moved`, or until the link is gone.
            unsafe {
                self.outbox.run(peer.link()?, job(sge, start.offset(op.asked as u64)), work)
            }?;
            op.asked += len;
        }
        Ok(())
    }

    /// All the bytes of a receive or of a one-sided operation have moved.
    pub(super) fn on_moved(&mut self, at: usize, slot: u32) {
        let (peer, op) = (&mut self.peers[at], &mut self.ops[slot as usize]);
        let (kind, offer, cost) = (op.kind, op.offer, op.cost);
        if let Some(Err(error)) = op.gpu().filter(|_| kind != Kind::Put).map(GpuView::flush) {
            op.error = Some(error);
        }
        peer.transfers -= 1;
        peer.reads -= u32::from(matches!(kind, Kind::Query(_)));
        self.finish(slot);
        if kind == Kind::Message { self.answer(at, &offer, cost, true) } else { self.pump(at) }
    }

    /// Tells the sender that we have finished with its offer.
    pub(super) fn answer(&mut self, at: usize, offer: &Offer, cost: u64, taken: bool) {
        let peer = &mut self.peers[at];
        if peer.is_listening() {
            peer.window.release(cost);
            if taken {
                peer.count_taken(offer, cost);
            }
            self.chores.push(&mut peer.chores, Chore::Answer { token: offer.token.get(), taken });
            self.pump(at);
        }
    }

    pub(super) fn on_pull(&mut self, at: usize, slot: u32, pull: Pull) -> Result<(), &'static str> {
        let (token, len) = (pull.token.get(), pull.len.get() as usize);
        let op =
            self.offered(at, slot).filter(|op| (1..=op.len).contains(&len) && op.gpu().is_none());
        op.ok_or("a request for bytes that were not offered")?.stage = Stage::Streaming;
        self.chores.push(&mut self.peers[at].chores, Chore::Stream { slot, token, sent: 0, len });
        self.pump(at);
        Ok(())
    }

    /// Sends one more frame of an offer, and returns what is left to do.
    pub(super) fn post_stream(
        &mut self,
        at: usize,
        slot: u32,
        token: u32,
        sent: usize,
        len: usize,
    ) -> Result<Option<Chore>> {
        let (peer, op) = (&mut self.peers[at], &self.ops[slot as usize]);
        let end = if peer.is_on_ud() {
            let end = len.min(sent + peer.max_move as usize);
            let data = &op.buffer.as_ref().ok_or_else(|| not_ours("buffer"))?[sent..end];
            self.outbox.send(peer.link()?, &Frame::Data { token, data }, None).map(|()| end)?
        } else {
            self.pour(at, slot, token, sent, len)?
        };
        if end == len {
            self.ops[slot as usize].stage = Stage::Offered;
        }
        Ok((end < len).then_some(Chore::Stream { slot, token, sent: end, len }))
    }

    /// The next bytes of a receive, a get or an atomic have come in a frame.
    pub(super) fn on_data(
        &mut self,
        at: usize,
        slot: u32,
        data: &[u8],
    ) -> Result<(), &'static str> {
        let endpoint = self.peers[at].endpoint;
        let is_awaited = |op: &&mut super::Op| {
            op.stage == Stage::Awaiting && op.peer == endpoint && data.len() <= op.len - op.asked
        };
        let op = self
            .ops
            .get_mut(slot as usize)
            .filter(is_awaited)
            .ok_or("data that was not asked for")?;
        if let Some(buffer) = &mut op.buffer {
            buffer[op.asked..][..data.len()].copy_from_slice(data);
        }
        self.on_filled(at, slot, data.len());
        Ok(())
    }
}
