//! An operation, from posting until its result is taken.

use super::Protocol;
use crate::gpu::GpuView;
use crate::logic::frame::{Offer, Query, Verb};
use crate::logic::matching::{Link, Linked};
use crate::logic::slab::NONE;
use crate::mailbox::Ticket;
use crate::transport::Lease;
use crate::{Buffer, Completion, Endpoint, Error, ErrorKind, Failure, Payload, Request};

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
    peer: u32,
    previous: u32,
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

impl Protocol {
    /// A slot that holds `buffer`.
    #[inline]
    pub(super) fn new_op(&mut self, buffer: Buffer) -> u32 {
        let slot = self.ops.try_take().unwrap_or_else(|| self.more_ops());
        self.ops[slot as usize].hold(buffer);
        slot
    }

    #[cold]
    fn more_ops(&mut self) -> u32 {
        let slot = self.ops.take();
        self.posted.fit(&mut self.ops);
        slot
    }

    #[inline(always)]
    pub fn request(&self, slot: u32) -> Request {
        Request(self.tenancy.ticket(slot), std::marker::PhantomData)
    }

    /// Ends an operation. Neither the card nor any peer can reach its buffer now.
    #[inline(always)]
    pub(super) fn finish(&mut self, slot: u32) {
        let op = &mut self.ops[slot as usize];
        op.stage = Stage::Done;
        if op.owner != Owner::Request || op.kin.peer != NONE {
            self.tidy(slot);
        }
    }

    #[inline(never)]
    fn tidy(&mut self, slot: u32) {
        let owner = self.ops[slot as usize].owner;
        self.delist(slot);
        match owner {
            Owner::Request => {}
            Owner::Sleeper => announce(&mut self.ops[slot as usize], slot, &mut self.awaited),
            Owner::Heir => self.hand_on(slot),
            _ => self.dispose(slot),
        }
    }

    /// Unties an operation from its peer, if it has one.
    #[inline(always)]
    pub(super) fn delist(&mut self, slot: u32) {
        if let Some(peer) = self.peers.get_mut(self.ops[slot as usize].kin.peer as usize) {
            unlist(&mut self.ops, &mut peer.ops, slot);
        }
    }

    /// Ties an operation to a peer, which is then minded until the operation has ended.
    pub(super) fn enlist(&mut self, at: usize, slot: u32) {
        if self.ops[slot as usize].kin.peer == NONE {
            self.enlist_minded(at, slot);
            self.mind(at);
        }
    }

    #[inline(always)]
    pub(super) fn enlist_minded(&mut self, at: usize, slot: u32) {
        let next = std::mem::replace(&mut self.peers[at].ops, slot);
        self.ops[slot as usize].kin = Kin { peer: at as u32, previous: NONE, next };
        if let Some(op) = self.ops.get_mut(next as usize) {
            op.kin.previous = slot;
        }
    }

    pub(super) fn ops_of(&self, at: usize) -> impl Iterator<Item = u32> {
        let listed = |slot| Some(slot).filter(|&slot| slot != NONE);
        std::iter::successors(listed(self.peers[at].ops), move |&slot| {
            listed(self.ops[slot as usize].kin.next)
        })
    }

    #[cold]
    pub(super) fn fail_op(&mut self, slot: u32, error: Error) {
        self.ops[slot as usize].error.get_or_insert(error);
        self.finish(slot);
    }

    /// Frees a finished operation whose result no request will ask for.
    fn dispose(&mut self, slot: u32) {
        let op = &mut self.ops[slot as usize];
        let (buffer, error) = (op.buffer.take(), op.error.take());
        op.stage = Stage::Free;
        match std::mem::take(&mut op.owner) {
            Owner::Staging => {
                // One that went in parts may have outlived its peer.
                let peer = &mut self.peers[op.peer.slot()];
                if peer.endpoint == op.peer {
                    peer.staged -= super::send::staged_size(op.len);
                    // Its sender was told that it had gone, so a flush or a close must tell otherwise.
                    peer.failure = peer.failure.take().or(error);
                }
                if let Some(buffer) = buffer {
                    self.staging.give(buffer.capacity(), buffer);
                }
            }
            Owner::Transfer => self.on_child_end(slot, buffer, error),
            Owner::Request | Owner::Sleeper | Owner::Heir | Owner::Nobody => {}
        }
        self.ops.free(slot);
    }

    pub fn request_dropped(&mut self, slot: u32) {
        let op = &mut self.ops[slot as usize];
        op.owner = Owner::Nobody;
        if op.stage == Stage::Done {
            self.dispose(slot);
        }
    }

    /// Whether the request has a success or a failure to give.
    #[inline]
    pub fn is_over(&self, ticket: &Ticket) -> bool {
        self.tenancy.slot(ticket).is_none_or(|slot| self.ops[slot as usize].stage == Stage::Done)
    }

    /// The result of a request that has ended well. That spends the request.
    #[inline(always)]
    pub fn success<B: Payload>(&mut self, request: &mut Request<B>) -> Option<Completion<B>> {
        let slot = self.tenancy.slot(&request.0)?;
        let op = self.ops.get_mut(slot as usize)?;
        if op.stage != Stage::Done || op.error.is_some() {
            return None;
        }
        let buffer = B::from_request(op.buffer.take()?);
        let completion = Completion { buffer, peer: op.peer, tag: op.tag, len: op.len };
        op.stage = Stage::Free;
        request.0.spend();
        self.ops.free(slot);
        Some(completion)
    }

    /// The same for one that has had no [success](Self::success).
    #[cold]
    pub fn failure<B: Payload>(&mut self, request: &mut Request<B>) -> Option<Failure<B>> {
        let Some(slot) = self.tenancy.slot(&request.0) else {
            return Some(Failure { error: not_ours("request"), buffer: None });
        };
        let op = &mut self.ops[slot as usize];
        if op.stage != Stage::Done {
            return None;
        }
        op.stage = Stage::Free;
        let error = op.error.take().unwrap_or_else(|| not_ours("buffer"));
        let buffer = op.buffer.take().map(B::from_request);
        request.0.spend();
        self.ops.free(slot);
        Some(Failure { error, buffer })
    }
}

#[cold]
pub(super) fn not_ours(what: &str) -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        format!("the {what} has already given its result, or belongs to another worker"),
    )
}
