//! The slots of operations: taking one, tying it to a peer, ending it and giving its result.

use super::op::{Kin, announce, not_ours, unlist};
use super::{Owner, Protocol, Stage};
use crate::logic::slab::NONE;
use crate::mailbox::Ticket;
use crate::{Buffer, Completion, Error, Failure, Payload, Request};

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
