//! An operation, from posting until its result is taken.

use crate::gpu::GpuView;
use crate::logic::frame::{Offer, Query, Verb};
use crate::logic::matching::{Link, Linked};
use crate::logic::slab::NONE;
use crate::transport::Lease;
use crate::{Buffer, Endpoint, Error, ErrorKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Free,
    /// A receive that waits for a message.
    Posted,
    /// A receive that is reading an offer, or a one-sided operation: the card may have its buffer.
    Moving,
    /// One of those whose bytes are coming in frames.
    Awaiting,
    /// In its peer's backlog.
    Queued,
    /// At the front of the backlog, until its key is bound.
    Binding,
    /// A send that the peer has been offered.
    Offered,
    /// An offer whose bytes are leaving in frames.
    Streaming,
    /// A send whose offer was answered, and whose key is being invalidated.
    Revoking,
    /// A transfer, whose children do its work.
    Staged,
    /// A receive that has taken a message that was put back, and waits for its copy.
    Inheriting,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Message,
    Put,
    Query(Verb),
    /// A transfer in a backlog, or a read that is only a piece of a message.
    Staged,
}

/// An operation's place among those that end if their peer does.
#[derive(Clone, Copy)]
pub struct Kin {
    /// The peer's slot, or `NONE` if it is on no list.
    pub peer: u32,
    pub previous: u32,
    pub next: u32,
}

impl Kin {
    #[inline(always)]
    pub fn is_listed(&self) -> bool {
        self.peer != NONE
    }
}

/// Takes an operation off the list of its peer, which starts with `first`.
#[inline(always)]
pub(super) fn unlist(ops: &mut [Op], first: &mut u32, slot: u32) {
    let kin = &mut ops[slot as usize].kin;
    let Kin { previous, next, .. } = *kin;
    kin.peer = NONE;
    *ops.get_mut(previous as usize).map_or(first, |op| &mut op.kin.next) = next;
    if let Some(op) = ops.get_mut(next as usize) {
        op.kin.previous = previous;
    }
}

/// Who gets the buffer at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    #[default]
    Request,
    /// The request, whose future is to be woken.
    Sleeper,
    /// It is a receive that was put back, and its message is for the next.
    Heir,
    /// The request was dropped.
    Nobody,
    /// The buffer is our own copy of a slice.
    Staging,
    /// It is a child, and the buffer is its transfer's.
    Transfer,
}

/// Has the future of an operation that ends woken.
#[cold]
pub(super) fn announce(op: &mut Op, slot: u32, awaited: &mut Vec<u32>) {
    op.owner = Owner::Request;
    awaited.push(slot);
}

/// A free one has no buffer, error, header or lease, and the default owner.
pub struct Op {
    pub link: Link,
    pub order: u64,
    pub buffer: Option<Buffer>,
    pub stage: Stage,
    pub owner: Owner,
    pub kin: Kin,
    pub kind: Kind,

    pub peer: Endpoint,
    pub tag: u64,
    /// The bytes of the buffer that the message takes.
    pub len: usize,
    /// Once set, it is the result, even if the transfer goes on.
    pub error: Option<Error>,

    /// Of a send of an active message.
    pub header: Option<Vec<u8>>,
    pub lease: Option<Lease>,
    /// What a send offers, what a receive fetches, or where a one-sided operation goes.
    pub offer: Offer,
    pub is_withdrawn: bool,
    /// The bytes that have been posted or have come so far, and the credit that a fetch holds.
    pub asked: usize,
    pub cost: u64,
    /// Of a one-sided operation: it as a frame, and the context that its key is from.
    pub query: Query,
    pub context: u64,
    /// The transfer that it is, or is a child of; or the receive that it inherits from.
    pub transfer: u32,
}

impl Default for Op {
    fn default() -> Self {
        Self {
            link: Link::default(),
            order: 0,
            buffer: None,
            stage: Stage::Free,
            owner: Owner::Request,
            kin: Kin { peer: NONE, previous: NONE, next: NONE },
            kind: Kind::Message,
            peer: Endpoint::NONE,
            tag: 0,
            len: 0,
            error: None,
            header: None,
            lease: None,
            offer: Offer::default(),
            asked: 0,
            cost: 0,
            is_withdrawn: false,
            query: Query::default(),
            context: 0,
            transfer: NONE,
        }
    }
}

impl Op {
    /// Gives a free one its buffer.
    #[inline(always)]
    pub fn hold(&mut self, buffer: Buffer) {
        // There was none, and this saves the test for one.
        std::mem::forget(self.buffer.replace(buffer));
    }

    /// Makes it a receive that waits, and the `order`th to do so.
    #[inline(always)]
    pub fn post(&mut self, order: u64) {
        (self.stage, self.order) = (Stage::Posted, order);
    }

    #[inline]
    pub fn gpu(&self) -> Option<&GpuView> {
        self.buffer.as_ref()?.gpu()
    }

    /// Whether it is a put from our own copy that the card has all of, so that no one waits for it.
    pub fn is_leaving(&self) -> bool {
        (self.stage, self.owner, self.asked) == (Stage::Moving, Owner::Staging, self.len)
    }

    pub fn remote(&self) -> bellpull_provider::Remote {
        bellpull_provider::Remote { address: self.offer.address.get(), key: self.offer.key.get() }
    }

    /// The card may still reach the buffer, so no one may have it.
    #[cold]
    pub fn leak(&mut self, why: Error) {
        tracing::warn!(%why, bytes = self.len, "leaking a buffer that the card can still reach");
        std::mem::forget(self.buffer.take());
        self.error.get_or_insert(why);
    }
}

impl Linked for Op {
    #[inline(always)]
    fn link(&self) -> &Link {
        &self.link
    }

    #[inline(always)]
    fn link_mut(&mut self) -> &mut Link {
        &mut self.link
    }
}

#[cold]
pub(super) fn not_ours(what: &str) -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        format!("the {what} has already given its result, or belongs to another worker"),
    )
}
