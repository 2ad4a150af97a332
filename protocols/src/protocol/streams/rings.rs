//! Reading the rings in shared memory.

use std::time::Duration;

use crate::logic::credits::eager_cost;
use crate::logic::frame::{Frame, HEADER};
use crate::logic::record::{MAX_STREAM_FRAME, STAMP_BITS, Word};
use crate::protocol::Protocol;
use crate::protocol::arrival::{Arrival, Place};
use crate::transport::stream::{LONG, Shm, barrier_everywhere, bypass, copy};

/// The most records taken from one ring in one poll, so that a flood cannot hold the caller.
const BURST: u32 = 64;
/// A ring is left to the rota after this many polls that found nothing, unless there are few.
const COOL: u32 = 1024;
const FEW: usize = 2;
/// A message this long would only push all else out of the cache, so it goes straight to memory.
const HUGE: usize = 4 << 20;

/// A record that was waited for is likely alone, and a look at the next line is dear.
#[inline(always)]
pub(super) fn limit(shm: &Shm) -> u32 {
    if shm.streak == 0 { 1 } else { BURST }
}

impl Protocol {
    /// The link of the worker's peer, if it has one alone and that is in shared memory.
    #[inline(always)]
    pub fn only_ring(&mut self) -> Option<&mut Shm> {
        let (&[slot], 1) = (&self.outbox.streams.hot[..], self.peers.taken()) else { return None };
        self.peers[slot as usize].shm()
    }

    #[inline(always)]
    pub(super) fn poll_rings(&mut self) -> bool {
        let (mut busy, mut n) = (false, 0);
        // A record may end any link, and so change the list.
        while let Some(&slot) = self.outbox.streams.hot.get(n) {
            n += 1;
            let Some(shm) = self.peers[slot as usize].shm() else { continue };
            shm.writer.is_in_burst = false;
            if let Some(word) = shm.reader.peek() {
                // It is likely to be answered in kind, and the lines for that can come meanwhile.
                if shm.streak == 0 {
                    shm.reader.expect(word.len());
                    shm.writer.expect(word.len());
                }
                let limit = limit(shm);
                busy |= !self.leave_active(slot as usize) && self.take_up_to(slot as usize, limit);
            } else {
                // A record of two lines then takes no longer to come than one.
                shm.reader.expect(1);
                shm.streak = 0;
                if self.outbox.streams.hot.len() > FEW {
                    self.cool(n - 1);
                }
            }
        }
        if self.outbox.streams.rings.len() > n {
            busy |= self.take_turn();
        }
        busy
    }

    #[inline(always)]
    fn cool(&mut self, n: usize) {
        let streams = &mut self.outbox.streams;
        let Some(shm) = self.peers[streams.hot[n] as usize].shm() else { return };
        shm.idle = shm.idle.map(|idle| idle + 1).filter(|&idle| idle < COOL);
        if shm.idle.is_none() {
            let slot = streams.hot.swap_remove(n);
            if !std::mem::replace(&mut shm.is_untold, true) {
                streams.untold.push(slot);
            }
        }
    }

    /// Looks at the next ring on the rota.
    #[inline(never)]
    fn take_turn(&mut self) -> bool {
        let streams = &mut self.outbox.streams;
        streams.turn = if streams.turn + 1 < streams.rings.len() { streams.turn + 1 } else { 0 };
        let at = streams.rings[streams.turn] as usize;
        self.peers[at].shm().is_some_and(|shm| shm.idle.is_none() && shm.reader.peek().is_some())
            && self.take_from_ring(at)
    }

    /// Takes a burst of records, and says whether there were any.
    pub(super) fn take_from_ring(&mut self, at: usize) -> bool {
        self.take_up_to(at, BURST)
    }

    #[inline(never)]
    fn take_up_to(&mut self, at: usize, limit: u32) -> bool {
        let (mut has_delivered, mut count) = (false, 0);
        while count < limit {
            let delivered = self.deliver_burst(at, limit - count);
            (has_delivered, count) = (has_delivered || delivered > 0, count + delivered);
            if count == limit || !self.take_record(at, has_delivered) {
                break;
            }
            count += 1;
        }
        if let Some(shm) = self.peers[at].shm() {
            shm.streak = shm.streak.saturating_add(count);
            self.outbox.streams.warm(at as u32, shm);
        }
        count > 0
    }

    /// Takes one record of any kind. Once a poll `has_delivered`, a tagged message is left in
    /// the ring. The application will likely post a receive before it polls again, which saves a copy.
    #[inline(never)]
    fn take_record(&mut self, at: usize, has_delivered: bool) -> bool {
        let peer = &mut self.peers[at];
        let (is_open, from) = (peer.is_listening() && !peer.farewell.wanted, peer.endpoint);
        let Some(shm) = peer.shm() else { return false };
        let Some(word) = shm.reader.peek() else { return false };
        let header = shm.reader.frame().0;
        let len = word.plain_frame().filter(|_| is_open);
        let active = len.and_then(|len| Frame::active_start(&header, len));
        match (len, Frame::decode_tagged(&header), active) {
            (Some(_), Some(_), _) if has_delivered => return false,
            (Some(len), Some((tag, _)), _) => {
                match self.posted.take(&mut self.ops, tag, from.0, |op| op.order) {
                    Some(slot) => self.take_overlong(at, slot, tag, len),
                    None => self.take_to_keep(at, Place::Unexpected, tag, 0, len),
                }
            }
            (Some(len), _, Some((id, header))) => {
                if self.leave_active(at) {
                    return false;
                }
                self.take_to_keep(at, Place::Active, id.into(), header, len)
            }
            _ => self.take_other(at, word, &header),
        }
        true
    }

    /// Copies a message that must wait for a receive or a handler straight to where it waits.
    fn take_to_keep(&mut self, at: usize, place: Place, tag: u64, header: usize, len: usize) {
        let peer = &mut self.peers[at];
        let (from, has_credit) = (peer.endpoint, peer.window.arrive(eager_cost(len)));
        let Some(shm) = peer.shm().filter(|_| has_credit) else {
            return self.violation(at, "a message that it had no credit for");
        };
        let mut arrival = Arrival::with_room(self.copies.empty(len));
        // SAFETY: the ring has the bytes of any plain frame.
        unsafe { arrival.refill(place, from, tag, header, shm.reader.frame().1, len) };
        shm.pass(HEADER + len);
        self.queue(arrival);
    }

    /// Runs `work` on a copy of the next record's body, which has left the ring by then.
    fn with_copy(&mut self, at: usize, len: usize, work: impl FnOnce(&mut Self, &mut [u8])) {
        let Some(shm) = self.peers[at].shm() else { return };
        let mut scratch = std::mem::take(&mut self.outbox.streams.scratch);
        if scratch.len() < len {
            scratch.resize(len.next_power_of_two(), 0);
        }
        // SAFETY: callers have checked that no record is longer.
        unsafe { copy(scratch.as_mut_ptr(), shm.reader.body(), len) };
        shm.pass(len);
        work(self, &mut scratch[..len]);
        self.outbox.streams.scratch = scratch;
    }

    /// A message for any receive, even one whose buffer is too short or not on the host.
    #[cold]
    fn take_overlong(&mut self, at: usize, slot: u32, tag: u64, len: usize) {
        self.with_copy(at, HEADER + len, |this, frame| {
            let (from, cost) = (this.peers[at].endpoint, eager_cost(len));
            let has_credit = this.peers[at].window.arrive(cost);
            this.deliver(slot, from, tag, crate::protocol::Body::Here(&frame[HEADER..]), cost);
            if !has_credit {
                this.violation(at, "a message that it had no credit for");
            }
        });
    }

    #[inline(never)]
    fn take_other(&mut self, at: usize, word: Word, header: &[u8; HEADER]) {
        if word.0 & STAMP_BITS != 0 || word.len() > MAX_STREAM_FRAME {
            return self
                .violation(at, "bytes that are no record: it has scribbled on the shared memory");
        }
        if let Some((len, token)) = word.plain_frame().zip(Frame::data_token(header))
            && let Some(room) = self.room_for_data(at, token, len)
            && let Some(shm) = self.peers[at].shm()
        {
            let is_huge = len >= LONG && self.ops[token as usize].len >= HUGE;
            // SAFETY: the ring has the bytes of any plain frame, and the room is the request's.
            unsafe { (if is_huge { bypass } else { copy })(room, shm.reader.frame().1, len) };
            shm.pass(HEADER + len);
            return self.on_filled(at, token, len);
        }
        self.with_copy(at, word.len(), |this, body| {
            this.on_record(at, word, body).unwrap_or_else(|what| this.violation(at, what))
        });
    }

    /// The socket beside a ring is readable.
    pub(super) fn answer_bell(&mut self, at: usize) -> bool {
        match self.peers[at].shm().map(|shm| shm.answer_bell()) {
            None => false,
            Some(true) => self.take_from_ring(at),
            Some(false) => (self.ring_ended(at), true).1,
        }
    }

    /// The peer is gone, but what it wrote still counts.
    #[cold]
    pub(super) fn ring_ended(&mut self, at: usize) {
        // A ring holds fewer records than this, and a peer that only seems gone must not hold us.
        let leaves_active = std::mem::take(&mut self.outbox.streams.leaves_active);
        (0..1 << 15).find(|_| !self.take_record(at, false));
        self.outbox.streams.leaves_active = leaves_active;
        if self.peers[at].link.is_some() {
            self.hung_up(at, "it has left the shared memory");
        }
    }

    /// Asks every writer to wake us. Gives the longest that the worker may sleep.
    pub(super) fn arm_rings(&mut self) -> Duration {
        let streams = &mut self.outbox.streams;
        let (mut needs_barrier, mut longest) = (false, Duration::MAX);
        for &slot in streams.hot.iter().chain(&streams.untold) {
            needs_barrier |=
                self.peers[slot as usize].shm().is_some_and(|shm| shm.reader.fall_asleep());
        }
        // A filter of system calls may have been installed since the writer was promised it.
        if needs_barrier && !barrier_everywhere() {
            longest = Duration::from_millis(1);
        }
        while let Some(slot) = streams.untold.pop() {
            let Some(shm) = self.peers[slot as usize].shm() else { continue };
            shm.is_untold = false;
            if shm.reader.peek().is_some() {
                streams.warm(slot, shm);
            }
        }
        let has_news = |&slot: &u32| {
            self.peers[slot as usize].shm().is_some_and(|shm| shm.reader.peek().is_some())
        };
        if streams.hot.iter().any(has_news) { Duration::ZERO } else { longest }
    }
}
