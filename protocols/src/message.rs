//! Which messages a receive takes, and messages that have arrived but are not yet received.

use std::fmt;

use crate::Endpoint;
use crate::logic::matching::{ANY_SOURCE, Key};
use crate::mailbox::{Note, Ticket};
use crate::protocol::{Arrival, Body};

/// Which tagged messages a receive takes. A bare `u64` is that tag, from any endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Match {
    tag: u64,
    mask: u64,
    source: u64,
}

impl Match {
    /// This tag, from any endpoint.
    #[inline]
    pub const fn tag(tag: u64) -> Self {
        Self { tag, mask: u64::MAX, source: ANY_SOURCE }
    }

    /// Any tag, from any endpoint.
    #[inline]
    pub const fn any() -> Self {
        Self::tag(0).mask(0)
    }

    /// Compares only the bits of the tag that are set in `mask`.
    #[inline]
    pub const fn mask(self, mask: u64) -> Self {
        Self { mask, ..self }
    }

    /// Only from this endpoint. The receive then fails if the endpoint closes or fails.
    #[inline]
    pub const fn source(self, endpoint: Endpoint) -> Self {
        Self { source: endpoint.0, ..self }
    }

    #[inline(always)]
    pub(crate) fn key(self) -> Key {
        Key { tag: self.tag & self.mask, mask: self.mask, source: self.source }
    }
}

impl From<u64> for Match {
    #[inline]
    fn from(tag: u64) -> Self {
        Self::tag(tag)
    }
}

/// A message that has arrived and that no other receive can take. Pass it to
/// [`Worker::recv_message`](crate::Worker::recv_message); dropping it discards the message.
#[must_use = "dropping a message discards it"]
pub struct Message {
    pub(crate) ticket: Ticket,
    pub(crate) peer: Endpoint,
    pub(crate) tag: u64,
    pub(crate) len: usize,
    pub(crate) is_active: bool,
}

impl Message {
    /// The endpoint that it came from.
    pub fn peer(&self) -> Endpoint {
        self.peer
    }

    /// Its tag, or an active message's id.
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// Its length in bytes. That is the peer's word, so check it before allocating.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        self.ticket.abandon(Note::MessageDropped);
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message(tag {:#x}, {} bytes, from {:?})", self.tag, self.len, self.peer)
    }
}

/// An active message, as the handler of [`Worker::dispatch`](crate::Worker::dispatch) sees it. It
/// is gone when the handler returns, unless [`Worker::keep`](crate::Worker::keep) took it.
pub struct Active<'a> {
    pub(crate) arrival: &'a Arrival,
    pub(crate) kept: &'a mut bool,
}

impl<'a> Active<'a> {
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
    pub fn header(&self) -> &'a [u8] {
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

    /// Its data, if that came with it. Data that is too long for `try_send` waits in the sender's
    /// memory until `keep` and `recv_message` fetch it.
    #[inline]
    pub fn data(&self) -> Option<&'a [u8]> {
        if let Body::Here(data) = self.arrival.body() { Some(data) } else { None }
    }
}

impl fmt::Debug for Active<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Active(id {}, {} bytes, from {:?})", self.id(), self.len(), self.peer())
    }
}
