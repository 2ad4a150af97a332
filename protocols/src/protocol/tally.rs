//! Keeping the counters. A message in one frame costs one increment: its bytes follow from the
//! credit totals. All else is counted off the hot paths.

use super::op::Kind;
use super::peer::{Peer, Phase};
use super::{Owner, Protocol};
use crate::buffer::Lookup;
use crate::logic::credits::{eager_bytes, offer_header};
use crate::logic::frame::{Offer, Verb};
use crate::{Buffer, Counters, Endpoint, Error, ErrorKind, Result, Transport};

/// A connection's counts, less what [`Protocol::counters_at`] derives.
#[derive(Default)]
pub struct Tally {
    pub counts: Counters,
    /// The parts of the two credit totals that were for offers.
    pub offers_sent: u64,
    pub offers_arrived: u64,
    /// The peer's mark at the last stall. All attempts until something leaves are that one stall.
    stalled_at: Option<u64>,
}

#[derive(Clone, Copy)]
pub enum Stall {
    Credit,
    Queue,
}

impl Peer {
    #[inline]
    pub(super) fn tally(&mut self) -> &mut Tally {
        self.tally.get_or_insert_default()
    }

    pub(super) fn count_opening(&mut self) {
        self.opened_on = self.transport().ok();
        // The others are small while idle, and get theirs when they first need it.
        if !self.is_on_dc() && !self.is_on_ud() {
            self.tally();
        }
    }

    #[cold]
    pub(super) fn count_stall(&mut self, why: Stall) {
        let mark = Some(self.mark());
        let Tally { counts, stalled_at, .. } = self.tally();
        if std::mem::replace(stalled_at, mark) != mark {
            match why {
                Stall::Credit => counts.credit_stalls += 1,
                Stall::Queue => counts.queue_stalls += 1,
            }
        }
    }

    #[inline]
    pub(super) fn count_if_blocked(&mut self, error: &Error) {
        if error.kind() == ErrorKind::WouldBlock {
            self.count_stall(Stall::Queue);
        }
    }

    /// Something has left the backlog. A get does that without moving the mark.
    pub(super) fn end_stall(&mut self) {
        self.tally.iter_mut().for_each(|tally| tally.stalled_at = None);
    }

    #[inline]
    pub(super) fn count_access(&mut self, kind: Kind, len: usize) {
        let (counts, len) = (&mut self.tally().counts, len as u64);
        match kind {
            Kind::Query(Verb::Get) => {
                (counts.gets, counts.bytes_got) = (counts.gets + 1, counts.bytes_got + len)
            }
            Kind::Query(_) => counts.atomics += 1,
            _ => (counts.puts, counts.bytes_put) = (counts.puts + 1, counts.bytes_put + len),
        }
    }

    /// We have taken an offer that held `cost` of the window. A part of a message holds none.
    pub(super) fn count_taken(&mut self, offer: &Offer, cost: u64) {
        if cost > 0 {
            let (counts, len) = (&mut self.tally().counts, offer.len.get());
            counts.large_received += 1;
            // The length is the peer's word.
            counts.bytes_received =
                counts.bytes_received.wrapping_add(len).wrapping_add(offer_header(cost));
        }
    }

    /// Counts how the buffer came by its key, if it just has.
    #[inline]
    pub(super) fn count_lookup(&mut self, buffer: Option<&mut Buffer>) {
        match buffer.and_then(Buffer::take_lookup) {
            Some(Lookup::Hit) => self.tally().counts.cache_hits += 1,
            Some(Lookup::Miss) => self.tally().counts.cache_misses += 1,
            None => {}
        }
    }
}

impl Protocol {
    /// The peer has taken the offer of the send in `slot`.
    pub(super) fn count_given(&mut self, at: usize, slot: u32) {
        let op = &self.ops[slot as usize];
        if op.owner != Owner::Transfer {
            let counts = &mut self.peers[at].tally().counts;
            counts.large_sent += 1;
            counts.bytes_sent += (op.len + op.header.as_ref().map_or(0, Vec::len)) as u64;
        }
    }

    /// A receive may still be copying to the GPU after its endpoint has been closed.
    pub(super) fn count_staged(&mut self, endpoint: Endpoint, bytes: usize) {
        let counts = match self.knows(endpoint) {
            true => &mut self.peers[endpoint.slot()].tally().counts,
            false => &mut self.retired,
        };
        counts.gpu_bytes_staged += bytes as u64;
    }

    /// Takes over what the link has counted, before it is closed.
    pub(super) fn count_link(&mut self, at: usize) {
        if let count @ 1.. = self.retransmits_of_link(at) {
            self.peers[at].tally().counts.retransmits += count;
        }
    }

    fn retransmits_of_link(&self, at: usize) -> u64 {
        self.peers[at].link.as_ref().map_or(0, |link| self.outbox.retransmits(link))
    }

    pub(super) fn counters_at(&self, at: usize) -> Counters {
        let (peer, none) = (&self.peers[at], Tally::default());
        let tally = peer.tally.as_deref().unwrap_or(&none);
        let (sent, arrived) = (peer.allowance.messages(), peer.window.messages());
        let opened = |transport| u64::from(peer.opened_on == Some(transport));
        let mut counters = Counters {
            messages_sent: sent + tally.counts.large_sent,
            bytes_sent: eager_bytes(peer.allowance.spent() - tally.offers_sent, sent),
            messages_received: arrived + tally.counts.large_received,
            bytes_received: eager_bytes(peer.window.arrived() - tally.offers_arrived, arrived),
            retransmits: self.retransmits_of_link(at),
            shm_connections: opened(Transport::Shm),
            rc_connections: opened(Transport::Rc),
            dc_connections: opened(Transport::Dc),
            ud_connections: opened(Transport::Ud),
            tcp_connections: opened(Transport::Tcp),
            failures: (peer.phase == Phase::Ended && peer.failure.is_some()).into(),
            ..Counters::default()
        };
        counters.add(&tally.counts);
        counters
    }

    pub fn counters_of(&self, endpoint: Endpoint) -> Result<Counters> {
        self.find(endpoint).map(|at| self.counters_at(at))
    }

    pub fn counters(&self) -> Counters {
        let mut totals = self.retired.clone();
        for at in (0..self.peers.len()).filter(|&at| self.peers[at].is_used()) {
            totals.add(&self.counters_at(at));
        }
        totals
    }
}
