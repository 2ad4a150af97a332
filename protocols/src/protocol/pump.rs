//! Posting what waits for one peer, in the order that keeps both sides moving: chores and credit,
//! which the peer may be waiting for, then messages, then the close.

use super::Protocol;
use super::peer::{Chore, Phase};
use crate::logic::credits::{eager_cost, offer_cost};
use crate::logic::frame::{Envelope, Frame};
use crate::transport::Work;
use crate::{Error, ErrorKind, Result};

impl Protocol {
    /// Posts all that can be posted for the peer at `at`.
    pub(super) fn pump(&mut self, at: usize) {
        if let Err(error) = self.post_waiting(at) {
            self.fail_unless_blocked(at, error);
            let peer = &mut self.peers[at];
            if peer.link.is_some() && !std::mem::replace(&mut peer.stalled, true) {
                self.stalled.push(at);
            }
        }
        self.peers[at].update_gate();
    }

    #[inline]
    pub(super) fn fail_unless_blocked(&mut self, at: usize, error: Error) {
        if error.kind() != ErrorKind::WouldBlock {
            let error = error.context(&self.peers[at]);
            self.fail(at, error);
        }
    }

    /// Tries again for the peers whose rings were full. Room comes with completions that the
    /// provider keeps to itself, so there is no event to wait for.
    #[inline(always)]
    pub fn pump_stalled(&mut self) {
        if !self.stalled.is_empty() {
            self.retry_stalled();
        }
    }

    #[inline(never)]
    fn retry_stalled(&mut self) {
        for n in (0..self.stalled.len()).rev() {
            let at = self.stalled.swap_remove(n);
            self.peers[at].stalled = false;
            self.pump(at);
        }
    }

    fn post_waiting(&mut self, at: usize) -> Result<()> {
        let peer = &self.peers[at];
        match peer.phase {
            Phase::Proving { sent: false } => {
                self.control(at, Frame::Ready, Some(Work::Ready))?;
                self.peers[at].phase = Phase::Proving { sent: true };
                Ok(())
            }
            Phase::Open if !peer.farewell.sent => self.post_open(at),
            Phase::Ended if peer.link.is_some() && !peer.farewell.sent => {
                self.post_chores(at)?;
                self.post_close(at)
            }
            _ => Ok(()),
        }
    }

    fn post_chores(&mut self, at: usize) -> Result<()> {
        while let Some(&chore) = self.peers[at].chores.front() {
            match chore {
                Chore::Fetch(slot) => self.post_fetch(at, slot)?,
                Chore::Revoke(slot) => self.post_revoke(at, slot)?,
                Chore::Answer { token, taken } => {
                    self.control(at, Frame::Answer { token, taken }, None)?
                }
            }
            self.peers[at].chores.pop_front();
        }
        Ok(())
    }

    fn post_open(&mut self, at: usize) -> Result<()> {
        self.post_chores(at)?;
        if self.peers[at].window.is_due() {
            self.post_credit(at, None)?;
        }
        while let Some(&slot) = self.peers[at].backlog.front() {
            if !self.post_message(at, slot)? {
                break;
            }
            self.peers[at].backlog.pop_front();
        }
        let peer = &self.peers[at];
        if peer.farewell.wanted && peer.is_drained() {
            self.post_close(at)?;
        } else if peer.wants_confirmation && peer.confirming.is_none() {
            self.post_credit(at, Some(Work::Confirm))?;
            let peer = &mut self.peers[at];
            (peer.wants_confirmation, peer.confirming) = (false, Some(peer.allowance.spent()));
        }
        Ok(())
    }

    fn control(&mut self, at: usize, frame: Frame, work: Option<Work>) -> Result<()> {
        self.outbox.send(self.peers[at].link()?, &frame, work)
    }

    fn post_credit(&mut self, at: usize, work: Option<Work>) -> Result<()> {
        self.control(at, Frame::Credit { limit: self.peers[at].window.limit() }, work)?;
        self.peers[at].window.told();
        Ok(())
    }

    fn post_close(&mut self, at: usize) -> Result<()> {
        self.control(
            at,
            Frame::Close { arrived: self.peers[at].window.arrived() },
            Some(Work::Close),
        )?;
        self.peers[at].farewell.sent = true;
        Ok(())
    }

    /// Sends the message at the front of the backlog, or its offer. False if it lacks credit.
    fn post_message(&mut self, at: usize, slot: u32) -> Result<bool> {
        let (peer, op) = (&self.peers[at], &self.ops[slot as usize]);
        let header = op.header.as_ref().map_or(0, Vec::len);
        let is_eager = op.len <= peer.max_eager;
        let cost = if is_eager { eager_cost(header + op.len) } else { offer_cost(header) };
        if !peer.allowance.covers(cost) {
            return Ok(false);
        }
        if !is_eager && op.lease.is_none() {
            match self.lend(at, slot) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
                // Memory that cannot be lent fails its own send, and no other.
                Err(error) => {
                    self.end_send(slot, Some(error));
                    return Ok(true);
                }
                Ok(()) => {}
            }
        }

        let (peer, op) = (&mut self.peers[at], &mut self.ops[slot as usize]);
        let envelope = match &op.header {
            Some(header) => Envelope::Active { id: op.tag as u32, header },
            None => Envelope::Tagged(op.tag),
        };
        let frame = match &op.buffer {
            Some(buffer) if is_eager => Frame::Eager(envelope, buffer),
            _ => Frame::Offer(envelope, op.offer),
        };
        self.outbox.send(peer.link()?, &frame, None)?;
        peer.allowance.spend(cost);
        if is_eager {
            self.end_send(slot, None);
        } else {
            op.stage = super::Stage::Offered;
            peer.transfers += 1;
        }
        Ok(true)
    }
}
