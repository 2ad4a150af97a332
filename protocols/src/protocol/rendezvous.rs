//! Large messages. The sender lends exactly their bytes and sends an offer; the receiver reads
//! them into its buffer and answers; the sender takes the key back, and only then the buffer.

use bellpull_provider::Remote;

use super::peer::Chore;
use super::{Protocol, Stage};
use crate::logic::frame::Offer;
use crate::transport::Work;
use crate::{ErrorKind, Result};

impl Protocol {
    /// Gives the send in `slot` its lease and its offer.
    pub(super) fn lend(&mut self, at: usize, slot: u32) -> Result<()> {
        let op = &mut self.ops[slot as usize];
        let Some(buffer) = &mut op.buffer else { return Err(super::op::not_ours("buffer")) };
        // SAFETY: the operation keeps its buffer until `end_lease`, or leaks it.
        let (lease, remote) = unsafe { self.outbox.lend(self.peers[at].link()?, buffer) }?;
        op.lease = Some(lease);
        op.offer = Offer {
            address: remote.address.into(),
            len: (op.len as u64).into(),
            key: remote.key.into(),
            token: slot.into(),
        };
        Ok(())
    }

    pub(super) fn on_answer(
        &mut self,
        at: usize,
        token: u32,
        taken: bool,
    ) -> Result<(), &'static str> {
        let peer = &mut self.peers[at];
        let op = self
            .ops
            .get_mut(token as usize)
            .filter(|op| op.stage == Stage::Offered && op.peer == peer.endpoint);
        let op = op.ok_or("an answer to no offer")?;
        op.stage = Stage::Revoking;
        if !taken {
            let text =
                "the peer declined the message: it is closing, or could not register its buffer";
            op.error = Some(peer.error(ErrorKind::Refused, text));
        }
        peer.chores.push_back(Chore::Revoke(token));
        self.pump(at);
        Ok(())
    }

    pub(super) fn post_revoke(&mut self, at: usize, slot: u32) -> Result<()> {
        if let Some(lease) = &self.ops[slot as usize].lease
            && !self.outbox.revoke(self.peers[at].link()?, lease, Work::Revoke(slot))?
        {
            self.on_revoked(at, slot);
        }
        Ok(())
    }

    pub(super) fn on_revoked(&mut self, at: usize, slot: u32) {
        let op = &mut self.ops[slot as usize];
        if let Some(Err(error)) = op.lease.take().map(|lease| self.outbox.recycle(lease)) {
            op.leak(error);
        }
        self.peers[at].transfers -= 1;
        self.end_send(slot, None);
    }

    /// Starts to read an offer into the receive in `slot`, which has its length.
    pub(super) fn fetch(&mut self, at: usize, slot: u32, offer: Offer, cost: u64) {
        let op = &mut self.ops[slot as usize];
        let registered =
            op.buffer.as_mut().map_or(Ok(()), |buffer| buffer.register(&self.outbox.device));
        if op.len == 0 || registered.is_err() {
            self.answer(at, &offer, cost, registered.is_ok());
            if let Err(error) = registered {
                // Nothing was read, so this outranks a truncation.
                self.ops[slot as usize].error = Some(error);
            }
            return self.finish(slot);
        }
        (op.stage, op.offer, op.asked, op.cost) = (Stage::Fetching, offer, 0, cost);
        let peer = &mut self.peers[at];
        peer.transfers += 1;
        peer.chores.push_back(Chore::Fetch(slot));
        self.pump(at);
    }

    /// Posts the reads that remain. A card moves only so much in one request.
    pub(super) fn post_fetch(&mut self, at: usize, slot: u32) -> Result<()> {
        let (peer, op) = (&mut self.peers[at], &mut self.ops[slot as usize]);
        let start = Remote { address: op.offer.address.get(), key: op.offer.key.get() };
        while let Some(buffer) = op.buffer.as_mut().filter(|_| op.asked < op.len) {
            let len = (op.len - op.asked).min(peer.max_read);
            let sge = buffer.sge(&self.outbox.device, op.asked, len)?;
            let work = (op.asked + len == op.len).then_some(Work::Fetch(slot));
            // SAFETY: the operation keeps its buffer until `on_fetched`, or until the link is gone.
            unsafe { peer.link()?.read(sge, start.offset(op.asked as u64), work) }?;
            op.asked += len;
        }
        Ok(())
    }

    pub(super) fn on_fetched(&mut self, at: usize, slot: u32) {
        let op = &self.ops[slot as usize];
        let (offer, cost) = (op.offer, op.cost);
        self.peers[at].transfers -= 1;
        self.finish(slot);
        self.answer(at, &offer, cost, true);
    }

    /// Tells the sender that we have finished with its offer.
    pub(super) fn answer(&mut self, at: usize, offer: &Offer, cost: u64, taken: bool) {
        let peer = &mut self.peers[at];
        if peer.is_listening() {
            peer.window.release(cost);
            peer.chores.push_back(Chore::Answer { token: offer.token.get(), taken });
            self.pump(at);
        }
    }
}
