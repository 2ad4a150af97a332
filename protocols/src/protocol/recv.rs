//! Receives meeting messages, in either order.

use bellpull_provider::internal::copy_bytes;

use super::Protocol;
use super::arrival::Body;
use super::op::not_ours;
use super::peer::Phase;
use super::returns::RETURNED;
use crate::logic::credits::{eager_cost, offer_cost};
use crate::logic::frame::{Envelope, Offer};
use crate::logic::matching::{ANY_SOURCE, Key};
use crate::{Buffer, Endpoint, Error, ErrorKind, Message, Request};

impl Protocol {
    /// Posts a receive. The hot path is one like the last, with no message waiting and nothing to
    /// grow. It makes no call, and leaves every other case to [`Self::recv_any`].
    #[inline(always)]
    pub fn recv(&mut self, key: Key, buffer: Buffer) -> Request {
        if self.unexpected.is_empty()
            && self.posted.is_alike(&key)
            && (key.source == ANY_SOURCE
                || self.sender(Endpoint(key.source)).is_some_and(|peer| peer.pulse.is_minded))
            && let Some(slot) = self.ops.try_take()
        {
            let ops = &mut *self.ops;
            self.posts += 1;
            ops[slot as usize].hold(buffer);
            ops[slot as usize].post(self.posts);
            self.posted.push_alike(ops, slot, key);
            if key.source != ANY_SOURCE {
                self.enlist_minded(Endpoint(key.source).slot(), slot);
            }
            return self.request(slot);
        }
        self.recv_any(key.tag, buffer, key.mask, key.source)
    }

    /// The peer, if it may send more.
    #[inline(always)]
    fn sender(&self, source: Endpoint) -> Option<&super::Peer> {
        self.peers
            .get(source.slot())
            .filter(|peer| peer.endpoint == source && peer.phase != Phase::Ended)
    }

    /// It takes the key in pieces, so that the hot path keeps its own in registers.
    #[inline(never)]
    fn recv_any(&mut self, tag: u64, buffer: Buffer, mask: u64, source: u64) -> Request {
        let key = Key { tag, mask, source };
        let slot = self.new_op(buffer);
        let source = Endpoint(key.source);
        if let Some(arrival) = self.unexpected.find(&key) {
            self.unexpected.remove(arrival);
            self.receive_arrival(slot, arrival);
        } else if key.source != ANY_SOURCE && self.sender(source).is_none() {
            self.fail_op(slot, self.why_silent(source));
        } else {
            self.posts += 1;
            self.ops[slot as usize].post(self.posts);
            self.posted.push(&mut self.ops, slot, key);
            if key.source != ANY_SOURCE {
                self.enlist(source.slot(), slot);
            }
        }
        self.request(slot)
    }

    pub fn probe(&mut self, key: Key) -> Option<Message> {
        let arrival = self.unexpected.find(&key)?;
        self.unexpected.remove(arrival);
        Some(self.claim(arrival))
    }

    /// Whether a receive with this source could still get a message.
    pub fn may_hear_from(&self, source: u64) -> bool {
        source == ANY_SOURCE || self.sender(Endpoint(source)).is_some()
    }

    /// Whether the endpoint is this worker's, closed or not.
    pub fn knows(&self, endpoint: Endpoint) -> bool {
        self.peers.get(endpoint.slot()).is_some_and(|peer| peer.endpoint == endpoint)
    }

    fn why_silent(&self, source: Endpoint) -> Error {
        self.find(source).map_or_else(|error| error, |at| self.peers[at].why_closed())
    }

    /// As [`Self::probe`], or why no such message will come. A source is minded from then on.
    pub fn next_message(&mut self, key: Key) -> Option<Result<Message, Error>> {
        let (found, source) = (self.probe(key), Endpoint(key.source));
        if found.is_none() && !self.may_hear_from(key.source) {
            return Some(Err(self.why_silent(source)));
        }
        if found.is_none() && key.source != ANY_SOURCE {
            self.expect(source.slot());
        }
        found.map(Ok)
    }

    /// Receives a claimed message.
    pub fn recv_message(&mut self, mut message: Message, buffer: Buffer) -> u32 {
        let slot = self.new_op(buffer);
        match self.tenancy.slot(&message.ticket) {
            Some(arrival) => {
                message.ticket.spend();
                self.receive_arrival(slot, arrival);
            }
            None => self.fail_op(slot, not_ours("message")),
        }
        slot
    }

    fn receive_arrival(&mut self, slot: u32, arrival: u32) {
        let arrival = self.remove_arrival(arrival);
        self.posts += 1;
        self.ops[slot as usize].order = self.posts;
        self.deliver(slot, arrival.peer, arrival.tag, arrival.body(), arrival.cost);
        self.copies.recycle(arrival.bytes);
    }

    /// A message has come from the peer at `at`.
    #[inline(always)]
    pub(super) fn on_message(
        &mut self,
        at: usize,
        envelope: Envelope,
        body: Body,
    ) -> Result<(), &'static str> {
        let peer = &mut self.peers[at];
        let (header, from) = (envelope.header(), peer.endpoint);
        let cost = match body {
            Body::Here(data) => eager_cost(header.len() + data.len()),
            Body::Offered(_) => {
                peer.tally().offers_arrived += offer_cost(header.len());
                offer_cost(header.len())
            }
        };
        if !peer.window.arrive_all(matches!(body, Body::Here(_)).into(), cost) {
            return Err("a message that it had no credit for");
        }
        if let Envelope::Tagged(tag) = envelope
            && let Some(slot) = self.posted.take(&mut self.ops, tag, from.0, |op| op.order)
        {
            self.deliver(slot, from, tag, body, cost);
        } else {
            self.keep(from, envelope, body, cost);
        }
        Ok(())
    }

    /// Gives a message to the receive in `slot`.
    #[inline(always)]
    pub(super) fn deliver(&mut self, slot: u32, from: Endpoint, tag: u64, body: Body, cost: u64) {
        let op = &mut self.ops[slot as usize];
        let Some(buffer) = &mut op.buffer else { return };
        let len = body.len();
        (op.peer, op.tag, op.len) = (from, tag, len);
        // GPU memory has no bytes on the host, so this one test finds that too.
        if len > buffer.len() {
            return self.deliver_overlong(slot, body, cost);
        }
        match body {
            Body::Here(data) => {
                // SAFETY: the length is within both, and the frame is not in the buffer.
                unsafe { copy_bytes(buffer.as_mut_ptr(), data) };
                self.finish(slot);
                self.let_go(from, None, cost, true);
            }
            Body::Offered(offer) => self.deliver_offer(slot, from, offer, cost),
        }
    }

    #[cold]
    #[inline(never)]
    fn deliver_overlong(&mut self, slot: u32, body: Body, cost: u64) {
        let op = &mut self.ops[slot as usize];
        let (Some(buffer), from) = (&mut op.buffer, op.peer) else { return };
        if op.len > buffer.size() {
            op.error = Some(truncated(op.tag, op.len, buffer.size()));
            op.len = buffer.size();
        }
        match body {
            Body::Offered(offer) => return self.deliver_offer(slot, from, offer, cost),
            Body::Here(data) if buffer.gpu().is_some() => self.land(slot, data),
            Body::Here(data) => {
                buffer.copy_from_slice(&data[..op.len]);
                self.finish(slot);
            }
        }
        self.let_go(from, None, cost, true);
    }

    #[inline(never)]
    fn deliver_offer(&mut self, slot: u32, from: Endpoint, offer: Offer, cost: u64) {
        if cost == RETURNED {
            return self.inherit(slot, offer);
        }
        let is_gpus = offer.is_withheld() || self.ops[slot as usize].gpu().is_some();
        match self.find(from) {
            Ok(at) if self.peers[at].is_listening() && is_gpus => {
                self.fetch_gpu(at, slot, offer, cost)
            }
            Ok(at) if self.peers[at].is_listening() => self.fetch(at, slot, offer, cost),
            found => {
                // Nothing was read, so this outranks a truncation.
                self.ops[slot as usize].error =
                    Some(found.map_or_else(|error| error, |at| self.peers[at].why_closed()));
                self.finish(slot);
            }
        }
    }
}

#[cold]
fn truncated(tag: u64, len: usize, room: usize) -> Error {
    let text = format!(
        "the message with tag {tag:#x} has {len} bytes, and its buffer only {room}: the rest is lost. \
         Worker::probe tells a message's length beforehand"
    );
    Error::new(ErrorKind::Truncated, text)
}
