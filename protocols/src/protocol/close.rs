//! Flushing, closing and deadlines.
//!
//! Each side sends one closing frame. A side knows the outcome at the first of two events: its own
//! frame is acknowledged, or the peer's arrives, with a count of what that side received. The link
//! stays until both have happened, or a deadline, so that no single lost packet leaves the other
//! side in doubt. On UD, where a peer that computes acknowledges nothing more, it is also enough
//! that all before the closing frame was acknowledged.

use std::time::{Duration, Instant};

use super::peer::Phase;
use super::{Protocol, Stage, seconds};
use crate::logic::matching::Key;
use crate::mailbox::CLOCK;
use crate::{Endpoint, Error, ErrorKind, Result};

/// A DC target acknowledges frames even for a connection that its worker has dropped. So a close
/// waits this long for that worker's word, and takes the card's only if the worker is not polling.
const DC_GRACE: Duration = Duration::from_millis(100);

impl Protocol {
    /// `Some` once all that was sent has arrived, or never will. Until then it asks the peer.
    pub fn flushed(&mut self, endpoint: Endpoint) -> Option<Result<()>> {
        let at = match self.find(endpoint) {
            Ok(at) => at,
            Err(error) => return Some(Err(error)),
        };
        let peer = &mut self.peers[at];
        if peer.phase == Phase::Ended || (peer.phase == Phase::Open && peer.is_delivered()) {
            return Some(peer.failure.clone().map_or(Ok(()), Err));
        }
        if peer.is_drained() && peer.confirming.is_none() && !peer.wants_confirmation {
            peer.wants_confirmation = true;
            self.mind(at);
            self.pump(at);
        }
        None
    }

    /// What holds up a flush or a close.
    pub fn what_is_pending(&self, at: usize) -> Error {
        let peer = &self.peers[at];
        let text = match (self.backlogs.count(&peer.backlog), peer.transfers) {
            (0, 0) if peer.is_on_ud() => {
                "the peer has not acknowledged what was sent. On UD, its worker must make progress"
                    .into()
            }
            (0, 0) if peer.is_carried() => {
                "the peer has not taken what was sent. Its worker must make progress".into()
            }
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
        self.withdraw_from_pairing(at);
        let peer = &mut self.peers[at];
        if !peer.is_over() && !peer.farewell.wanted {
            tracing::debug!(?endpoint, %peer, "closing");
            peer.farewell.wanted = true;
            self.set_deadline(at, now.checked_add(self.settings.close_timeout));
        }
        // This frees their credit and their senders' buffers, so two sides that close at once
        // do not wait for each other.
        if self.peers[at].window.keeps_any() || self.has_returns {
            while let Some(slot) =
                self.unexpected.find(&Key { tag: 0, mask: 0, source: endpoint.0 })
            {
                self.unexpected.remove(slot);
                self.discard(slot, false);
            }
            let is_its = |&slot: &u32| self.arrivals[slot as usize].peer == endpoint;
            let its = Vec::from_iter(self.active.iter().copied().filter(is_its));
            self.active.retain(|slot| !is_its(slot));
            its.into_iter().for_each(|slot| self.discard(slot, false));
        }
        self.pump(at);
        Ok(())
    }

    /// The outcome of an endpoint that has ended. That is the last use of its name.
    pub fn release(&mut self, endpoint: Endpoint) -> Option<Result<()>> {
        let at = self.find(endpoint).ok()?;
        let peer = &self.peers[at];
        if !peer.is_over() {
            return None;
        }
        let outcome = peer.failure.clone().map_or(Ok(()), Err);
        tracing::info!(?endpoint, %peer, counters = %self.counters_at(at), "closed");
        self.settle(at);
        self.peers[at].released = true;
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

    /// Whether the endpoint has a closing frame of ours that has yet to be acknowledged.
    pub fn owes_farewell(&self, endpoint: Endpoint) -> bool {
        let peer = &self.peers[endpoint.slot()];
        self.knows(endpoint)
            && peer.link.is_some()
            && peer.farewell.heard
            && !peer.farewell.acknowledged
    }

    /// The endpoints that still have a link, closed or not.
    pub fn linked(&self) -> Vec<Endpoint> {
        self.peers.iter().filter(|peer| peer.link.is_some()).map(|peer| peer.endpoint).collect()
    }

    pub(super) fn on_close_acknowledged(&mut self, at: usize) {
        let peer = &mut self.peers[at];
        peer.farewell.acknowledged = true;
        if peer.is_on_dc() && !peer.farewell.heard {
            return self.date_later(at);
        }
        self.end(at);
    }

    pub(super) fn on_close_heard(&mut self, at: usize, arrived: u64) {
        let peer = &mut self.peers[at];
        // A put has arrived if a later message has, or if it has been acknowledged.
        let is_put_in_doubt = peer.puts > 0
            && peer.spent_at_put == peer.allowance.spent()
            && peer.confirmed != peer.mark()
            && !peer.farewell.acknowledged;
        if peer.phase != Phase::Ended && (arrived != peer.allowance.spent() || is_put_in_doubt) {
            let error = peer
                .error(ErrorKind::Closed, "the peer closed it before our last messages arrived");
            peer.failure.get_or_insert(error);
        }
        tracing::debug!(endpoint = ?peer.endpoint, %peer, "the peer has closed");
        peer.farewell.heard = true;
        self.end(at);
        self.pump(at);
    }

    /// One of the two closing events has happened.
    fn end(&mut self, at: usize) {
        let peer = &self.peers[at];
        // Only stopping the link gets a buffer back from the card.
        let mut ops = self.ops_of(at).map(|slot| &self.ops[slot as usize]);
        let is_moving = ops.any(|op| op.stage == Stage::Moving && !op.is_leaving());
        drop(ops);
        if is_moving || (peer.farewell.heard && peer.farewell.acknowledged) {
            return self.drop_link(at, true);
        }
        if peer.phase != Phase::Ended {
            // A close that must still wait for keys keeps its deadline.
            if peer.is_drained() {
                self.deadlines.clear(at);
            }
            self.mark_ended(at);
            self.date_later(at);
            self.end_ops(at, Ok(()));
        }
    }

    /// Gives the peer the earlier of its deadline and this one.
    pub(super) fn set_deadline(&mut self, at: usize, deadline: Option<Instant>) {
        self.deadlines.set(at, deadline);
        self.tenancy.mailbox.raise(CLOCK);
    }

    fn date_later(&mut self, at: usize) {
        self.undated.push(self.peers[at].endpoint);
        self.tenancy.mailbox.raise(CLOCK);
    }

    /// When [`Self::tick`] is next needed.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let has_line = self.outbox.dc.as_ref().is_some_and(|dc| dc.has_line());
        let soon = (has_line || self.breakdown.is_some()).then(|| now + crate::transport::HELD_UP);
        let copies = self.transfers_due().map(|time| now + time);
        [self.deadlines.first(), self.next_sweep(now), soon, copies].into_iter().flatten().min()
    }

    /// Tells the time.
    pub fn tick(&mut self, now: Instant) {
        self.end_receives_if_broken();
        self.check_datagrams();
        while let Some(endpoint) = self.undated.pop() {
            let peer = &self.peers[endpoint.slot()];
            if self.knows(endpoint) && peer.link.is_some() {
                let time =
                    if peer.phase == Phase::Ended { self.settings.close_timeout } else { DC_GRACE };
                self.deadlines.set(endpoint.slot(), now.checked_add(time));
            }
        }
        while let Some(at) = self.deadlines.pop_due(now) {
            match &self.peers[at] {
                peer if peer.phase == Phase::Open
                    && (peer.farewell.acknowledged || peer.farewell.is_covered) =>
                {
                    self.end(at)
                }
                peer if peer.phase == Phase::Ended => self.drop_link(at, true),
                _ => self.fail(at, self.timed_out(at)),
            }
        }
        self.sweep(now);
    }

    fn timed_out(&self, at: usize) -> Error {
        let peer = &self.peers[at];
        if peer.phase == Phase::Open && peer.farewell.wanted {
            return self.what_is_pending(at).hint(format_args!(
                "The close gave up after {}",
                seconds(self.settings.close_timeout)
            ));
        }
        let advice = match peer.reach.queue() {
            Err(_) => "Check the address, and that the listener's worker makes progress",
            Ok(_) => {
                "Check that its worker makes progress, and that both ports are on one fabric, with the \
                 same GID type, MTU and traffic class"
            }
        };
        Error::new(ErrorKind::TimedOut, self.never_answered(at)).hint(advice)
    }
}
