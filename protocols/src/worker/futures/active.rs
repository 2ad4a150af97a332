//! Active messages, as values that a task can hold.

use std::fmt;

use super::{AsyncWorker, Want};
use crate::protocol::{Arrival, Body};
use crate::{Endpoint, Message, Worker};

/// The bytes that an active message has before it must allocate more.
const ROOM: usize = 256;

/// An active message, from [`AsyncWorker::next_active`]. Dropping it discards the message.
pub struct ActiveMessage {
    arrival: Box<Arrival>,
    /// The claim to its data, if that is with the sender.
    offer: Option<Box<Message>>,
}

impl Worker {
    /// Makes progress, but leaves an active message in its ring for [`Self::take_active`]. With more
    /// rings than one they are queued, so that all have their turn.
    #[inline(always)]
    pub(super) fn progress_towards_task(&mut self) -> bool {
        let streams = &mut self.protocol.outbox.streams;
        streams.leaves_active = streams.hot.len() == 1;
        // That is done before the message comes.
        self.arrival.get_or_insert_with(|| Arrival::with_room(Vec::with_capacity(ROOM)).into());
        let busy = self.progress();
        self.protocol.outbox.streams.leaves_active = false;
        busy
    }

    #[inline(always)]
    fn take_active(&mut self) -> Option<ActiveMessage> {
        let is_in_ring = std::mem::take(&mut self.protocol.outbox.streams.has_left_active);
        if self.protocol.active_count() > 0 {
            return self.take_queued_active();
        }
        if !is_in_ring {
            return None;
        }
        let (at, _) = self.protocol.hot_ring(0)?;
        let arrival = self.arrival.get_or_insert_default();
        let mut arrival = self.protocol.take_active(at, arrival).then(|| self.arrival.take())??;
        self.protocol.handled_in_place(&arrival, false);
        arrival.forget_credit();
        Some(ActiveMessage { arrival, offer: None })
    }

    #[inline(never)]
    fn take_queued_active(&mut self) -> Option<ActiveMessage> {
        let mut arrival = self.arrival.take().unwrap_or_default();
        *arrival = self.protocol.next_active()?;
        let is_offer = matches!(arrival.body(), Body::Offered(_));
        let offer = is_offer.then(|| self.protocol.keep_active(&arrival).into());
        self.protocol.handled_in_place(&arrival, is_offer);
        arrival.forget_credit();
        Some(ActiveMessage { arrival, offer })
    }
}

impl AsyncWorker {
    /// Waits for the oldest active message, from any endpoint.
    #[inline(always)]
    pub fn next_active(&self) -> impl Future<Output = ActiveMessage> + Send {
        self.until(|worker| worker.take_active().ok_or(Want::Active))
    }

    /// Makes an active message of any size one that [`recv_message`](Self::recv_message) can put
    /// in a buffer.
    pub fn keep(&self, active: ActiveMessage) -> Message {
        let copy = || self.shared.call(|state| state.worker.protocol.keep_active(&active.arrival));
        active.offer.map_or_else(copy, |offer| *offer)
    }
}

impl ActiveMessage {
    /// The endpoint that it came from, to which a reply can go.
    #[inline]
    pub fn peer(&self) -> Endpoint {
        self.arrival.peer
    }

    /// The id that it was sent with.
    #[inline]
    pub fn id(&self) -> u32 {
        self.arrival.tag as u32
    }

    /// The header that it was sent with.
    #[inline]
    pub fn header(&self) -> &[u8] {
        self.arrival.header()
    }

    /// The length of its data. That is the peer's word, so check it before allocating.
    #[inline]
    pub fn len(&self) -> usize {
        self.arrival.body().len()
    }

    /// Whether it has no data.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its data, if that came with it. Otherwise [`AsyncWorker::keep`] and `recv_message` fetch it.
    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        if let Body::Here(data) = self.arrival.body() { Some(data) } else { None }
    }
}

impl fmt::Debug for ActiveMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ActiveMessage(id {}, {} bytes, from {:?})", self.id(), self.len(), self.peer())
    }
}
