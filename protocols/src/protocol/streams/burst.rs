//! The hot paths in shared memory: messages from a ring straight to their receives or to a handler,
//! and a short one into a ring. Each leaves whatever is unusual to `rings.rs`.

use crate::Endpoint;
use crate::logic::credits::eager_cost;
use crate::logic::frame::{Envelope, Frame, HEADER};
use crate::protocol::arrival::{Arrival, Place};
use crate::protocol::op::{Op, announce, unlist};
use crate::protocol::{Owner, Peer, Protocol, Stage};
use crate::transport::Link;
use crate::transport::stream::{Pipe, copy};

/// A reader that has found this many records in a row is behind, so the next lines are written.
const BEHIND: u32 = 16;

impl Protocol {
    /// Gives up to `limit` messages to the receives that wait for them, and returns how many.
    #[inline(always)]
    pub(super) fn deliver_burst(&mut self, at: usize, limit: u32) -> u32 {
        let (peer, ops, posted) = (&mut self.peers[at], &mut *self.ops, &mut self.posted);
        let is_listening = peer.is_listening();
        let Peer { link: Some(Link::Stream(stream)), endpoint: from, window, ops: first, .. } =
            peer
        else {
            return 0;
        };
        let (Pipe::Shm(shm), true, from) = (&mut stream.pipe, is_listening, *from) else {
            return 0;
        };
        let (mut left, mut cost) = (limit, 0);
        let (is_behind, mut reader) = (shm.streak >= BEHIND, shm.reader.ahead());
        while left > 0
            && let Some((mut len, header, mut data)) = reader.plain_frame()
            && let Some((tag, _)) = Frame::decode_tagged(&header)
        {
            let deliver = |ops: &mut [Op], slot: u32| {
                let op = &mut ops[slot as usize];
                let room = op.buffer.as_ref()?.memory();
                if room.len() < len || op.owner != Owner::Request {
                    if room.len() < len || op.owner != Owner::Sleeper {
                        return None;
                    }
                    announce(op, slot, &mut self.awaited);
                }
                // SAFETY: the ring has the bytes of any plain frame, and the buffer is the receive's.
                unsafe { copy(room.cast().as_ptr(), data, len) };
                (op.peer, op.tag, op.len, op.stage) = (from, tag, len, Stage::Done);
                if op.kin.is_listed() {
                    unlist(ops, first, slot);
                }
                reader.pass(HEADER + len);
                (left, cost) = (left - 1, cost + eager_cost(len));
                if is_behind {
                    reader.prefetch();
                }
                let next = if left > 0 { reader.plain_frame() } else { None };
                let next = next.filter(|next| next.1 == header);
                Some(next.map(|next| (len, data) = (next.0, next.2)).is_some())
            };
            if posted.take_while(ops, tag, from.0, |op| op.order, deliver) == 0 {
                break;
            }
        }
        shm.catch_up(reader);
        let has_credit = window.arrive_all(limit - left, cost);
        window.release(cost);
        let is_due = window.is_due();
        if !has_credit {
            self.violation(at, "a message that it had no credit for");
        } else if is_due {
            self.pump(at);
        }
        limit - left
    }

    /// The peer at this place among the rings that every poll looks at, and the most to take from it.
    #[inline(always)]
    pub fn hot_ring(&mut self, n: usize) -> Option<(usize, u32)> {
        let at = *self.outbox.streams.hot.get(n)? as usize;
        Some((at, self.peers[at].shm().map_or(0, |shm| super::rings::limit(shm))))
    }

    /// Says that the ring's next record is for [`Self::take_active`], if it is and a handler is coming.
    #[inline(always)]
    pub(super) fn leave_active(&mut self, at: usize) -> bool {
        let (peer, streams) = (&mut self.peers[at], &mut self.outbox.streams);
        let is_left = streams.leaves_active
            && peer.is_listening()
            && !peer.farewell.wanted
            && peer
                .shm()
                .and_then(|shm| shm.reader.ahead().plain_frame())
                .is_some_and(|(len, header, _)| Frame::active_start(&header, len).is_some());
        streams.has_left_active |= is_left;
        is_left
    }

    /// Takes the ring's next record as `arrival`, if it is a whole active message and no other
    /// waits before it. It holds its credit until [`Self::handled_in_place`].
    #[inline(always)]
    pub fn take_active(&mut self, at: usize, arrival: &mut Arrival) -> bool {
        let peer = &mut self.peers[at];
        let is_open = self.active.is_empty() && peer.is_listening() && !peer.farewell.wanted;
        let Peer { link: Some(Link::Stream(stream)), endpoint, window, .. } = peer else {
            return false;
        };
        let (Pipe::Shm(shm), true) = (&mut stream.pipe, is_open) else { return false };
        let mut reader = shm.reader.ahead();
        let Some((len, header, data)) = reader.plain_frame() else { return false };
        let Some((id, header)) = Frame::active_start(&header, len) else {
            return false;
        };
        if !window.arrive(eager_cost(len)) {
            self.violation(at, "a message that it had no credit for");
            return false;
        }
        (shm.streak, shm.idle) = (shm.streak.saturating_add(1), shm.idle.map(|_| 0));
        if shm.streak >= BEHIND {
            reader.prefetch();
        }
        // SAFETY: the ring has the bytes of any plain frame.
        unsafe { arrival.refill(Place::Active, *endpoint, id.into(), header, data, len) };
        reader.pass(HEADER + len);
        shm.catch_up(reader);
        true
    }

    /// Writes a message of 8 to 16 bytes into a ring, if nothing stands in its way. It makes no
    /// call, so the caller must [`wake_reader`](Self::wake_reader) if it gives `Some(true)`.
    #[inline(always)]
    pub fn send_short(&mut self, to: Endpoint, envelope: Envelope, data: &[u8]) -> Option<bool> {
        let peer = self.peers.get_mut(to.slot())?;
        let (cost, header) = (eager_cost(data.len()), Frame::Eager(envelope, data).encode().0);
        if peer.endpoint != to || !peer.allowance.admits(cost) {
            return None;
        }
        let may_sleep = peer.shm()?.writer.write_short(header, data)?;
        peer.allowance.spend(cost);
        Some(may_sleep)
    }

    #[cold]
    pub fn wake_reader(&mut self, to: Endpoint) {
        self.peers[to.slot()].shm().into_iter().for_each(|shm| shm.wake_reader());
    }
}
