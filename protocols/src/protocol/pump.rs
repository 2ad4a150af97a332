//! Posting what waits for one peer, in the order that keeps both sides moving: notices, chores and
//! credit, which the peer may be waiting for, then messages, then the close.

use std::collections::VecDeque;

use super::op::Kind;
use super::peer::{Chore, Peer, Phase};
use super::tally::Stall;
use super::{Protocol, Stage};
use crate::logic::credits::{eager_cost, offer_cost};
use crate::logic::frame::{Envelope, Frame};
use crate::logic::slab::NONE;
use crate::transport::Work;
use crate::{Error, ErrorKind, Result};

/// In a backlog, in the place of a slot.
pub(super) const FENCE: u32 = NONE;
/// The most stalled peers that one call of `progress` tries.
const RETRIES: usize = 64;

/// The peers that have work, and no room for it in a send ring. Room comes with completions that
/// the provider may keep to itself, so they are all tried again after any.
#[derive(Default)]
pub(super) struct Stalled {
    peers: VecDeque<u32>,
    /// How many, from the front, have not been tried since the last completion.
    untried: usize,
}

impl Peer {
    /// Whether a pump might find something to post.
    #[inline]
    pub(super) fn has_waiting(&self) -> bool {
        !(self.backlog.is_empty() && self.chores.is_empty() && self.is_listening())
            || self.farewell.wanted
            || self.wants_confirmation
            || self.owed != 0
            || self.window.is_due()
    }
}

impl Protocol {
    /// Posts all that can be posted for the peer at `at`.
    pub(super) fn pump(&mut self, at: usize) {
        if let Err(error) = self.post_waiting(at) {
            self.fail_unless_blocked(at, error);
            let peer = &self.peers[at];
            let is_announced =
                |link| self.outbox.will_announce(link) && !(peer.is_on_ud() && peer.owed != 0);
            if peer.link.as_ref().is_some_and(|link| !is_announced(link)) {
                self.stall(at);
            }
        }
        self.peers[at].update_gate();
    }

    fn stall(&mut self, at: usize) {
        if !std::mem::replace(&mut self.peers[at].stalled, true) {
            self.stalled.peers.push_back(at as u32);
        }
    }

    /// Has the next call of `progress` pump the peer, and all others that are stalled.
    pub(super) fn pump_later(&mut self, at: Option<usize>) {
        at.into_iter().for_each(|at| self.stall(at));
        self.stalled.untried = self.stalled.peers.len();
    }

    #[inline]
    pub(super) fn fail_unless_blocked(&mut self, at: usize, error: Error) {
        if error.kind() != ErrorKind::WouldBlock {
            let error = error.context(&self.peers[at]);
            self.fail(at, error);
        }
    }

    /// The same, for an operation of the application's.
    #[inline]
    pub(super) fn stall_or_fail(&mut self, at: usize, error: Error) {
        self.peers[at].count_if_blocked(&error);
        self.fail_unless_blocked(at, error);
    }

    /// Whether `progress` has more to do than poll: see [`Self::press_on`] and [`Self::scan`].
    #[inline(always)]
    pub fn is_pressed(&self) -> bool {
        !self.stalled.peers.is_empty()
            || self.outbox.dc.as_ref().is_some_and(|dc| dc.has_line())
            || self.needs_clock()
    }

    #[inline(always)]
    pub fn needs_clock(&self) -> bool {
        self.outbox.ud.as_ref().is_some_and(|ud| ud.is_busy())
    }

    /// Whether [`Self::press_on`] would do something, with no completion to prompt it.
    pub fn can_press_on(&self) -> bool {
        self.stalled.untried > 0 || self.outbox.dc.as_ref().is_some_and(|dc| dc.can_grant())
    }

    /// Goes on for the peers that wait for room or for a DC initiator, and says whether it did.
    pub fn press_on(&mut self, has_completions: bool) -> bool {
        if has_completions {
            self.pump_later(None);
            self.outbox.ud.iter_mut().for_each(|ud| ud.send_due());
        }
        let retries = self.stalled.untried.min(RETRIES);
        self.stalled.untried -= retries;
        for _ in 0..retries {
            let Some(at) = self.stalled.peers.pop_front() else { break };
            self.peers[at as usize].stalled = false;
            self.pump(at as usize);
        }
        let mut has_granted = false;
        if self.outbox.dc.as_ref().is_some_and(|dc| dc.has_line()) {
            self.outbox.start_round();
            while let Some(at) = self.outbox.dc.as_mut().and_then(|dc| dc.grant()) {
                has_granted = true;
                self.pump(at);
            }
            // Only a tick finds that initiators are held up.
            self.tenancy.mailbox.want_ticks(true);
        }
        retries > 0 || has_granted
    }

    fn post_waiting(&mut self, at: usize) -> Result<()> {
        if self.peers[at].link.is_none() {
            return Ok(());
        }
        self.post_owed(at)?;
        let peer = &self.peers[at];
        match peer.phase {
            Phase::Proving { sent: false } => {
                self.control(at, Frame::Ready, Some(Work::Ready))?;
                self.peers[at].phase = Phase::Proving { sent: true };
                Ok(())
            }
            Phase::Open if !peer.farewell.sent => self.post_open(at),
            Phase::Ended if !peer.farewell.sent => {
                self.post_chores(at)?;
                // The peer's answer to it ends the link, which a key that is still bound needs.
                if self.peers[at].transfers == 0 || !self.peers[at].is_on_dc() {
                    self.post_close(at)
                } else {
                    Ok(())
                }
            }
            _ => Ok(()),
        }
    }

    fn post_chores(&mut self, at: usize) -> Result<()> {
        while let Some(&mut chore) = self.chores.front(&self.peers[at].chores) {
            let rest = match chore {
                Chore::Fetch(slot) => self.post_fetch(at, slot).map(|()| None),
                Chore::Revoke(slot) => self.post_revoke(at, slot).map(|()| None),
                Chore::Withdraw(token) => {
                    self.control(at, Frame::Withdraw { token }, None).map(|()| None)
                }
                Chore::Answer { token, taken } => {
                    self.control(at, Frame::Answer { token, taken }, None).map(|()| None)
                }
                Chore::Stream { slot, token, sent, len } => {
                    self.post_stream(at, slot, token, sent, len)
                }
                Chore::Split(slot) => self.post_split(at, slot).map(|()| None),
                Chore::Part { slot, token } => self.post_part(at, slot, token).map(|()| None),
                Chore::Ipc { token, say } => self.post_ipc(at, token, say).map(|()| None),
                Chore::Serve { token, place, left } => self.post_served(at, token, place, left),
                Chore::Value { token, value } => self.post_value(at, token, value).map(|()| None),
            }?;
            let line = &mut self.peers[at].chores;
            match rest.zip(self.chores.front(line)) {
                Some((rest, front)) => *front = rest,
                None => _ = self.chores.pop(line),
            }
        }
        if self.peers[at].stream().is_some() { self.post_transfers(at) } else { Ok(()) }
    }

    fn post_open(&mut self, at: usize) -> Result<()> {
        self.post_chores(at)?;
        if self.peers[at].window.is_due() {
            self.post_credit(at, None)?;
        }
        while let Some(&mut slot) = self.backlogs.front(&self.peers[at].backlog) {
            let has_gone = match self.ops.get(slot as usize).map(|op| op.kind) {
                None => Ok(self.peers[at].reads == 0),
                Some(Kind::Message) => self.post_message(at, slot),
                Some(_) => self.post_access(at, slot),
            };
            if !has_gone.inspect_err(|error| self.peers[at].count_if_blocked(error))? {
                break;
            }
            self.peers[at].end_stall();
            self.backlogs.pop(&mut self.peers[at].backlog);
        }
        let peer = &self.peers[at];
        if peer.farewell.wanted && peer.is_drained() {
            if peer.is_on_dc() && !peer.farewell.pinged {
                self.post_ping(at)?;
                self.peers[at].farewell.pinged = true;
            }
            self.post_close(at)?;
        } else if peer.wants_confirmation && peer.confirming.is_none() {
            self.post_credit(at, Some(Work::Confirm))?;
            let peer = &mut self.peers[at];
            (peer.wants_confirmation, peer.confirming) = (false, Some(peer.mark()));
        }
        Ok(())
    }

    pub(super) fn control(&mut self, at: usize, frame: Frame, work: Option<Work>) -> Result<()> {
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

    /// Sends the message at the front of the backlog, or its offer. False if it must wait, for
    /// credit or for its key.
    pub(super) fn post_message(&mut self, at: usize, slot: u32) -> Result<bool> {
        let (peer, op) = (&self.peers[at], &self.ops[slot as usize]);
        let header = op.header.as_ref().map_or(0, Vec::len);
        let is_eager = op.len <= peer.max_eager as usize;
        let cost = if is_eager { eager_cost(header + op.len) } else { offer_cost(header) };
        if !peer.allowance.covers(cost) {
            self.peers[at].count_stall(Stall::Credit);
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
        if op.stage == Stage::Binding {
            return Ok(false);
        }
        let envelope = match &op.header {
            Some(header) => Envelope::Active { id: op.tag as u32, header },
            None => Envelope::Tagged(op.tag),
        };
        let frame = match &op.buffer {
            Some(buffer) if is_eager => Frame::Eager(envelope, buffer),
            _ => Frame::Offer(envelope, op.offer),
        };
        self.outbox.send(peer.link()?, &frame, None)?;
        if is_eager {
            peer.allowance.spend(cost);
            self.end_send(slot, None);
        } else {
            peer.allowance.spend_on_offer(cost);
            peer.tally().offers_sent += cost;
            op.stage = Stage::Offered;
            peer.transfers += 1;
        }
        Ok(true)
    }
}
