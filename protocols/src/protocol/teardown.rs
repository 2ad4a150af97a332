//! Ending a connection's link and its operations, so that nothing can reach a buffer that is given
//! back.

use super::peer::{Chore, Peer, Phase, Role};
use super::{Protocol, Stage};
use crate::logic::notice::Cause;
use crate::logic::slab::NONE;
use crate::transport::{Lease, Link};
use crate::{Error, ErrorKind, Result, Transport};

impl Protocol {
    /// Ends the connection at once, and every request on it.
    #[cold]
    pub(super) fn fail(&mut self, at: usize, error: Error) {
        self.fail_and_tell(at, error, Some(Cause::Reset));
    }

    /// On RC, the peer's card will find the queue pair gone. On the others, the peer is told.
    pub(super) fn fail_and_tell(&mut self, at: usize, error: Error, cause: Option<Cause>) {
        if self.detour(at, &error) {
            return;
        }
        let error = self.with_detours(at, error);
        cause.into_iter().for_each(|cause| self.say_last_words(at, cause, &error));
        let peer = &mut self.peers[at];
        let is_unreachable = error.kind() == ErrorKind::Unreachable;
        if is_unreachable {
            self.outbox.doubt_port();
        }
        // A close that finds the peer gone has lost nothing, if nothing was on its way. But on DC,
        // a peer that says it had dropped the connection may have dropped what its card took.
        let is_harmless = peer.phase == Phase::Ended
            || (peer.phase == Phase::Open && peer.farewell.wanted && peer.is_delivered())
                && (cause.is_some() || !peer.is_on_dc());
        if !is_harmless {
            peer.failure = Some(error.clone());
        }
        // Anyone who can reach a listener can make a set-up fail.
        match is_harmless || peer.released {
            true => tracing::debug!(endpoint = ?peer.endpoint, %peer, %error, "dropped"),
            false => tracing::warn!(endpoint = ?peer.endpoint, %peer, %error, "failed"),
        }
        let can_hear = peer.phase != Phase::Greeting && !(is_unreachable && peer.is_on_dc());
        if let Some((remote, cause)) =
            peer.link.as_ref().and_then(Link::remote).zip(cause).filter(|_| can_hear)
        {
            let cookie = peer.their_cookie;
            self.tell_later(remote, cookie, cause, error);
        }
        self.drop_link(at, false);
    }

    /// Fails every connection on DC or UD, and destroys that transport's queues.
    pub fn drop_transport(&mut self, transport: Transport, why: &Error) {
        for at in 0..self.peers.len() {
            let peer = &self.peers[at];
            if peer.transport() == Ok(transport)
                && (peer.phase != Phase::Ended || peer.link.is_some())
            {
                self.fail_and_tell(at, why.clone().context(peer), None);
            }
        }
        self.outbox.remove(transport);
    }

    pub(super) fn mark_ended(&mut self, at: usize) {
        let peer = &mut self.peers[at];
        if std::mem::replace(&mut peer.phase, Phase::Ended) == Phase::Ended {
            return;
        }
        (self.has_news, self.has_lost_source) = (true, true);
        // One that has opened can still be accepted, for its messages and its outcome.
        if peer.role == Role::Calling || peer.released {
            self.settle(at);
        }
        self.withdraw_from_pairing(at);
        self.report_end(at);
    }

    /// If the end `is_agreed`, what has arrived may still be acknowledged.
    pub(super) fn drop_link(&mut self, at: usize, is_agreed: bool) {
        self.deadlines.clear(at);
        self.mark_ended(at);
        self.count_link(at);
        let peer = &mut self.peers[at];
        let (endpoint, link) = (peer.endpoint, peer.link.take());
        let closed = link.map_or(Ok(()), |link| self.outbox.close(link, is_agreed));
        if self
            .outbox
            .keys
            .jobs()
            .filter_map(|work| work.slot())
            .any(|slot| self.ops[slot as usize].peer == endpoint)
        {
            self.restart_binder();
        }
        self.end_ops(at, closed);
        self.forget_mappings(endpoint);
        self.free_if_unused(at);
    }

    /// Ends the requests that wait on an ended peer. `link` is an error if its queue pair could
    /// not be stopped.
    pub(super) fn end_ops(&mut self, at: usize, link: Result<()>) {
        let peer = &mut self.peers[at];
        let has_link = peer.link.is_some();
        peer.stream().into_iter().for_each(|stream| stream.abandon_transfers());
        self.chores.retain(&mut peer.chores, |chore| has_link && matches!(chore, Chore::Revoke(_)));
        self.backlogs.retain(&mut peer.backlog, |_| false);
        (peer.transfers, peer.reads, peer.serving, peer.owed) = (0, 0, 0, 0);
        peer.update_gate();
        let mut next = peer.ops;
        let mut why = None;
        while next != NONE {
            let slot = next;
            next = self.ops[slot as usize].kin.next;
            let why = why.get_or_insert_with(|| self.peers[at].why_closed());
            self.end_op(at, slot, why, &link);
        }
    }

    fn end_op(&mut self, at: usize, slot: u32, why: &Error, link: &Result<()>) {
        let (peer, op) = (&mut self.peers[at], &mut self.ops[slot as usize]);
        match op.stage {
            Stage::Posted => {
                self.posted.remove(&mut self.ops, slot);
                self.fail_op(slot, why.clone());
            }
            // The link stays to repeat its acknowledgements, but the put may not arrive.
            _ if peer.link.is_some() && op.is_leaving() => {
                peer.transfers += 1;
                peer.failure.get_or_insert_with(|| why.clone());
            }
            Stage::Moving | Stage::Awaiting => {
                op.error = Some(why.clone());
                if let Err(error) = link {
                    op.leak(error.clone());
                }
                self.finish(slot);
            }
            Stage::Staged => self.cut_transfer(at, slot, why, link.is_ok()),
            Stage::Revoking if peer.link.is_some() => peer.transfers += 1,
            // Its bind may still wait in a send ring, and would then hit whichever key had been
            // given the number. So while the link lives, the key goes the usual way.
            _ if peer.link.is_some() && op.lease.is_some() => {
                (op.stage, op.error) = (Stage::Revoking, Some(why.clone()));
                peer.transfers += 1;
                peer.failure.get_or_insert_with(|| why.clone());
                self.chores.push(&mut peer.chores, Chore::Revoke(slot));
            }
            stage => {
                // Any queue pair of the domain could use the key, so it must go, not only ours.
                if let Some(Err(error)) = op.lease.take().map(Lease::destroy) {
                    op.leak(error);
                }
                let lost = (stage != Stage::Revoking).then(|| why.clone());
                peer.failure = peer.failure.take().or(lost.clone());
                self.end_send(slot, lost);
            }
        }
    }

    pub(super) fn free_if_unused(&mut self, at: usize) {
        let peer = &self.peers[at];
        if peer.is_used() && peer.released && peer.link.is_none() {
            self.forget(at);
            self.retired.add(&self.counters_at(at));
            let peer = &mut self.peers[at];
            self.detours.remove(&peer.endpoint);
            // The slot may still be on those two lists.
            let (stalled, is_minded) = (peer.stalled, peer.pulse.is_minded);
            *peer = Peer { stalled, ..Peer::default() };
            peer.pulse.is_minded = is_minded;
            self.peers.free(at as u32);
        }
    }
}

impl Drop for Protocol {
    /// The queue pairs and keys must go before the buffers that they reach.
    fn drop(&mut self) {
        for at in 0..self.peers.len() {
            if self.peers[at].link.is_some() {
                self.drop_link(at, false);
            }
        }
        self.drop_transfers();
    }
}
