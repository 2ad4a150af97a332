//! Messages that no receive has taken: keeping them, handing them out and letting them go.

use super::Protocol;
use super::returns::RETURNED;
use crate::logic::credits::eager_cost;
use crate::logic::frame::{Envelope, Offer};
use crate::transport::stream::copy;
use crate::{Endpoint, Message};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    #[default]
    Free,
    /// Waiting to be matched.
    Unexpected,
    /// Waiting to be dispatched.
    Active,
    /// The application has its [`Message`].
    Claimed,
}

/// A message that no receive has taken.
pub struct Arrival {
    pub place: Place,
    pub peer: Endpoint,
    pub tag: u64,
    /// An active message's header, then any data that came in the frame.
    pub(super) bytes: Vec<u8>,
    header: usize,
    offer: Option<Offer>,
    pub(super) cost: u64,
}

impl Default for Arrival {
    fn default() -> Self {
        Self {
            place: Place::Free,
            peer: Endpoint::NONE,
            tag: 0,
            bytes: Vec::new(),
            header: 0,
            offer: None,
            cost: 0,
        }
    }
}

/// The data of a message, or the way to it.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    Here(&'a [u8]),
    Offered(Offer),
}

impl Arrival {
    /// One that is to be [filled](Self::refill), in this memory.
    #[inline(always)]
    pub fn with_room(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// One whose offer stands for a message that was put back.
    pub(super) fn standing_in(
        place: Place,
        peer: Endpoint,
        tag: u64,
        header: &[u8],
        offer: Offer,
    ) -> Self {
        let (bytes, header) = (header.into(), header.len());
        Self { place, peer, tag, bytes, header, offer: Some(offer), cost: RETURNED }
    }

    /// The slot of the receive whose message it stands for, if it does.
    pub(super) fn stands_for(&self) -> Option<u32> {
        self.offer.filter(|_| self.is_standing_in()).map(|offer| offer.token.get())
    }

    pub(super) fn is_standing_in(&self) -> bool {
        self.offer.is_some() && self.cost == RETURNED
    }

    /// Its credit has been given back, or has gone to a copy.
    #[inline]
    pub fn forget_credit(&mut self) {
        self.cost = 0;
    }

    /// Makes one that has no offer a copy of a message in a ring, whose first `header` bytes are
    /// its header.
    ///
    /// # Safety
    /// `len` bytes must be mapped at `data`.
    #[inline(always)]
    pub(super) unsafe fn refill(
        &mut self,
        place: Place,
        peer: Endpoint,
        tag: u64,
        header: usize,
        data: *const u8,
        len: usize,
    ) {
        (self.place, self.peer, self.tag, self.header) = (place, peer, tag, header);
        self.cost = eager_cost(len);
        self.bytes.clear();
        self.bytes.reserve(len);
        // SAFETY: the caller's promise, and the vector has room.
        unsafe {
            copy(self.bytes.as_mut_ptr(), data, len);
            self.bytes.set_len(len);
        }
    }

    #[inline]
    pub fn header(&self) -> &[u8] {
        &self.bytes[..self.header]
    }

    #[inline]
    pub fn body(&self) -> Body<'_> {
        self.offer.map_or(Body::Here(&self.bytes[self.header..]), Body::Offered)
    }
}

impl Body<'_> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::Here(data) => data.len(),
            Self::Offered(offer) => offer.len.get() as usize,
        }
    }
}

impl Protocol {
    #[inline]
    pub(super) fn claim(&mut self, slot: u32) -> Message {
        let arrival = &mut self.arrivals[slot as usize];
        let is_active = std::mem::replace(&mut arrival.place, Place::Claimed) == Place::Active;
        let (peer, tag, len) = (arrival.peer, arrival.tag, arrival.body().len());
        Message { ticket: self.tenancy.ticket(slot), peer, tag, len, is_active }
    }

    pub fn header_of(&self, message: &Message) -> &[u8] {
        self.tenancy.slot(&message.ticket).map_or(&[], |it| self.arrivals[it as usize].header())
    }

    #[inline]
    pub(super) fn remove_arrival(&mut self, slot: u32) -> Arrival {
        self.arrivals.free(slot);
        std::mem::take(&mut self.arrivals[slot as usize])
    }

    /// Drops a message that is in no queue. `taken` is what the sender of an offer is told.
    #[inline]
    pub fn discard(&mut self, slot: u32, taken: bool) {
        let Arrival { peer, bytes, offer, cost, .. } = self.remove_arrival(slot);
        self.copies.recycle(bytes);
        self.let_go(peer, offer.as_ref(), cost, taken);
    }

    /// Gives a message's credit back, and answers its offer.
    #[inline(always)]
    pub(super) fn let_go(&mut self, from: Endpoint, offer: Option<&Offer>, cost: u64, taken: bool) {
        if let Some(offer) = offer.filter(|_| cost == RETURNED) {
            return self.request_dropped(offer.token.get());
        }
        let at = from.slot();
        let Some(peer) = self.peers.get_mut(at).filter(|peer| peer.endpoint == from) else {
            return;
        };
        match offer {
            Some(offer) => self.answer(at, offer, cost, taken),
            None => {
                peer.window.release(cost);
                if peer.window.is_due() {
                    self.pump(at);
                }
            }
        }
    }

    #[inline(never)]
    pub(super) fn keep(&mut self, from: Endpoint, envelope: Envelope, body: Body, cost: u64) {
        let (data, offer) = match body {
            Body::Here(data) => (data, None),
            Body::Offered(offer) => (&[][..], Some(offer)),
        };
        if self.peers[from.slot()].farewell.wanted {
            return self.let_go(from, offer.as_ref(), cost, false);
        }
        let (tag, header) = (envelope.tag(), envelope.header());
        let place =
            if let Envelope::Tagged(_) = envelope { Place::Unexpected } else { Place::Active };
        let bytes = self.copies.join(header, data);
        self.queue(Arrival { place, peer: from, tag, bytes, header: header.len(), offer, cost });
    }

    /// Puts a message where receives or handlers will find it.
    #[inline(always)]
    pub(super) fn queue(&mut self, arrival: Arrival) {
        let (slot, from) = (self.arrivals.take(), arrival.peer);
        match arrival.place {
            Place::Active => self.active.push_back(slot),
            _ => self.unexpected.push(slot, arrival.tag, from.0),
        }
        self.arrivals[slot as usize] = arrival;
        // The sender may now be stuck short of credit that it has earned.
        if self.peers[from.slot()].window.is_due() {
            self.pump(from.slot());
        }
    }

    /// How many active messages wait for a handler.
    #[inline]
    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    /// The oldest active message. It still holds its credit, until [`Self::handled`].
    #[inline]
    pub fn next_active(&mut self) -> Option<Arrival> {
        let slot = self.active.pop_front()?;
        Some(self.remove_arrival(slot))
    }

    /// Claims a copy of an active message that a handler is looking at.
    pub fn keep_active(&mut self, arrival: &Arrival) -> Message {
        let slot = self.arrivals.take();
        self.arrivals[slot as usize] =
            Arrival { bytes: self.copies.join(&arrival.bytes, &[]), ..*arrival };
        self.claim(slot)
    }

    /// A handler has returned. If it `kept` the message, the copy holds the credit.
    #[inline]
    pub fn handled(&mut self, arrival: Arrival, kept: bool) {
        self.handled_in_place(&arrival, kept);
        self.copies.recycle(arrival.bytes);
    }

    #[inline(always)]
    pub fn handled_in_place(&mut self, arrival: &Arrival, kept: bool) {
        if !kept {
            self.let_go(arrival.peer, arrival.offer.as_ref(), arrival.cost, true);
        }
    }
}
