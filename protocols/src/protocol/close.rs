//! Flushing, closing, failing and deadlines.
//!
//! Each side sends one closing frame. A side knows the outcome at the first of two events: its own
//! frame is acknowledged, or the peer's arrives, with a count of what that side received. The
//! queue pair stays until both have happened, or a deadline, so that no single lost packet leaves
//! the other side in doubt.

use std::time::Instant;

use super::peer::{Chore, Peer, Phase};
use super::recv::Place;
use super::{Protocol, Stage, seconds};
use crate::mailbox::CLOCK;
use crate::{Endpoint, Error, ErrorKind, Result};

impl Protocol {
    /// `Some` once all that was sent has arrived, or never will. Until then it asks the peer's card.
    pub fn flushed(&mut self, endpoint: Endpoint) -> Option<Result<()>> {
        let at = match self.find(endpoint) {
            Ok(at) => at,
            Err(error) => return Some(Err(error)),
        };
        let peer = &mut self.peers[at];
        if peer.phase == Phase::Ended || (peer.phase == Phase::Open && peer.is_delivered()) {
            return Some(peer.failure.clone().map_or(Ok(()), Err));
        }
        if peer.is_drained() && peer.confirming.is_none() {
            peer.wants_confirmation = true;
            self.pump(at);
        }
        None
    }

    /// What holds up a flush or a close.
    pub fn what_is_pending(&self, at: usize) -> Error {
        let peer = &self.peers[at];
        let text = match (peer.backlog.len(), peer.transfers) {
            (0, 0) => "the peer's card has not acknowledged what was sent".into(),
            (queued, transfers) => format!(
                "{queued} messages wait for credit and {transfers} large ones are in progress. \
                 The peer must post receives for them and make progress"
            ),
        };
        peer.error(ErrorKind::TimedOut, text)
    }

    /// Takes no more messages for the endpoint, and closes it once the earlier ones are delivered.
    pub fn start_close(&mut self, endpoint: Endpoint, now: Instant) -> Result<()> {
        let at = self.find(endpoint)?;
        let peer = &mut self.peers[at];
        if !peer.is_over() && !peer.farewell.wanted {
            peer.farewell.wanted = true;
            self.set_deadline(at, now.checked_add(self.settings.close_timeout));
        }
        // This frees their credit and their senders' buffers, so two sides that close at once
        // do not wait for each other.
        for slot in 0..self.arrivals.len() as u32 {
            let arrival = &self.arrivals[slot as usize];
            match arrival.place {
                _ if arrival.peer != endpoint => continue,
                Place::Free | Place::Claimed => continue,
                Place::Unexpected => self.unexpected.remove(slot),
                Place::Active => self.active.retain(|&other| other != slot),
            }
            self.discard(slot, false);
        }
        self.pump(at);
        Ok(())
    }

    /// The outcome of an endpoint that has ended. That is the last use of its name.
    pub fn release(&mut self, endpoint: Endpoint) -> Option<Result<()>> {
        let at = self.find(endpoint).ok()?;
        let peer = &mut self.peers[at];
        if !peer.is_over() {
            return None;
        }
        let outcome = peer.failure.clone().map_or(Ok(()), Err);
        peer.released = true;
        self.free_if_unused(at);
        Some(outcome)
    }

    /// The endpoints that the application has not closed.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.peers
            .iter()
            .filter(|peer| peer.is_used() && !peer.released)
            .map(|peer| peer.endpoint)
            .collect()
    }

    /// False for an endpoint that the peer may not know of yet, and that has nothing to deliver.
    pub fn is_worth_closing(&self, endpoint: Endpoint) -> bool {
        let peer = &self.peers[endpoint.slot()];
        peer.phase != Phase::Greeting || !peer.backlog.is_empty()
    }

    /// Whether a closing frame of ours has yet to be acknowledged.
    pub fn owes_farewell(&self) -> bool {
        self.peers
            .iter()
            .any(|peer| peer.link.is_some() && peer.farewell.heard && !peer.farewell.acknowledged)
    }

    pub(super) fn on_close_acknowledged(&mut self, at: usize) {
        self.peers[at].farewell.acknowledged = true;
        self.end(at);
    }

    pub(super) fn on_close_heard(&mut self, at: usize, arrived: u64) {
        let peer = &mut self.peers[at];
        if peer.phase != Phase::Ended && arrived != peer.allowance.spent() {
            let error = peer
                .error(ErrorKind::Closed, "the peer closed it before our last messages arrived");
            peer.failure.get_or_insert(error);
        }
        peer.farewell.heard = true;
        self.end(at);
        self.pump(at);
    }

    /// One of the two closing events has happened.
    fn end(&mut self, at: usize) {
        let peer = &mut self.peers[at];
        // A peer that closes properly has no offer out, so a fetch means that it did not.
        let is_fetching =
            self.ops.iter().any(|op| op.stage == Stage::Fetching && op.peer == peer.endpoint);
        if is_fetching || (peer.farewell.heard && peer.farewell.acknowledged) {
            return self.drop_link(at);
        }
        if peer.phase != Phase::Ended {
            // A close that must still wait for keys keeps its deadline.
            let deadline = peer.deadline.take().filter(|_| !peer.is_drained());
            peer.phase = Phase::Ended;
            self.set_deadline(at, deadline);
            self.end_ops(at, Ok(()));
        }
    }

    /// Ends the connection at once, and every request on it.
    #[cold]
    pub(super) fn fail(&mut self, at: usize, error: Error) {
        let peer = &mut self.peers[at];
        tracing::debug!(%peer, %error, "failed");
        // A close that finds the peer gone has lost nothing, if nothing was on its way.
        let is_harmless = peer.phase == Phase::Ended
            || (peer.phase == Phase::Open && peer.farewell.wanted && peer.is_delivered());
        if !is_harmless {
            peer.failure = Some(error);
        }
        self.drop_link(at);
    }

    fn drop_link(&mut self, at: usize) {
        let peer = &mut self.peers[at];
        (peer.phase, peer.deadline) = (Phase::Ended, None);
        let closed = peer.link.take().map_or(Ok(()), |link| self.outbox.close(link));
        self.end_ops(at, closed);
        self.free_if_unused(at);
    }

    /// Ends the requests that wait on an ended peer. `link` is an error if its queue pair could
    /// not be stopped.
    fn end_ops(&mut self, at: usize, link: Result<()>) {
        let peer = &mut self.peers[at];
        let (endpoint, why, has_link) = (peer.endpoint, peer.why_closed(), peer.link.is_some());
        peer.chores.retain(|chore| has_link && matches!(chore, Chore::Revoke(_)));
        peer.backlog.clear();
        peer.update_gate();
        for slot in 0..self.ops.len() as u32 {
            let op = &mut self.ops[slot as usize];
            match op.stage {
                Stage::Posted if op.link.key.source == endpoint.0 => {
                    self.posted.remove(&mut self.ops, slot);
                    self.fail_op(slot, why.clone());
                }
                _ if op.peer != endpoint => {}
                Stage::Fetching => {
                    op.error = Some(why.clone());
                    if let Err(error) = &link {
                        op.leak(error.clone());
                    }
                    self.finish(slot);
                }
                Stage::Revoking if has_link => {}
                // Its bind may still wait in the send ring, and would then hit whichever key had
                // been given the number. So while the link lives, the key goes the usual way.
                stage @ (Stage::Queued | Stage::Offered) if has_link && op.lease.is_some() => {
                    (op.stage, op.error) = (Stage::Revoking, Some(why.clone()));
                    let peer = &mut self.peers[at];
                    peer.transfers += usize::from(stage == Stage::Queued);
                    peer.failure.get_or_insert_with(|| why.clone());
                    peer.chores.push_back(Chore::Revoke(slot));
                }
                stage @ (Stage::Queued | Stage::Offered | Stage::Revoking) => {
                    // Any queue pair of the domain could use the key, so it must go, not only ours.
                    if let Some(Err(error)) =
                        op.lease.take().map(crate::transport::rc::Lease::destroy)
                    {
                        op.leak(error);
                    }
                    let lost = (stage != Stage::Revoking).then(|| why.clone());
                    self.peers[at].failure = self.peers[at].failure.take().or(lost.clone());
                    self.end_send(slot, lost);
                }
                Stage::Free | Stage::Posted | Stage::Done => {}
            }
        }
    }

    fn free_if_unused(&mut self, at: usize) {
        let peer = &mut self.peers[at];
        if peer.is_used() && peer.released && peer.link.is_none() {
            *peer = Peer { phase: Phase::Ended, stalled: peer.stalled, ..Peer::default() };
            self.peers.free(at as u32);
        }
    }

    /// Puts the peer under [`Self::tick`], with the earlier of its deadline and this one. One that
    /// has ended gets its deadline at the next tick.
    pub(super) fn set_deadline(&mut self, at: usize, deadline: Option<Instant>) {
        let peer = &mut self.peers[at];
        peer.deadline = [peer.deadline, deadline].into_iter().flatten().min();
        self.timed.insert(at);
        self.tenancy.mailbox.raise(CLOCK);
    }

    pub fn has_deadlines(&self) -> bool {
        !self.timed.is_empty() || self.breakdown.is_some()
    }

    /// Tells the time.
    pub fn tick(&mut self, now: Instant) {
        self.end_receives_if_broken();
        let mut next = 0;
        while let Some(&at) = self.timed.range(next..).next() {
            next = at + 1;
            let peer = &mut self.peers[at];
            match peer.deadline {
                None if peer.phase == Phase::Ended && peer.link.is_some() => {
                    peer.deadline = now.checked_add(self.settings.close_timeout);
                }
                None => _ = self.timed.remove(&at),
                Some(deadline) if now >= deadline => self.fail(at, self.timed_out(at)),
                Some(_) => {}
            }
        }
    }

    fn timed_out(&self, at: usize) -> Error {
        let peer = &self.peers[at];
        if peer.phase == Phase::Open {
            return self.what_is_pending(at).hint(format_args!(
                "The close gave up after {}",
                seconds(self.settings.close_timeout)
            ));
        }
        let advice = match peer.phase {
            Phase::Greeting => "Check the address, and that the listener's worker makes progress",
            _ => {
                "Check that both ports are on one fabric, with the same GID type, MTU and traffic class"
            }
        };
        Error::new(ErrorKind::TimedOut, self.never_answered(at)).hint(advice)
    }
}

impl Drop for Protocol {
    /// The queue pairs and keys must go before the buffers that they reach.
    fn drop(&mut self) {
        for at in 0..self.peers.len() {
            if self.peers[at].link.is_some() {
                self.drop_link(at);
            }
        }
    }
}
