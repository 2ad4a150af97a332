//! Putting back a message whose receive no one waits for any more.
//!
//! The receive goes on into its own buffer. Meanwhile an offer that costs no credit stands for the
//! message, and is matched like any other. The receive that takes it is the first one's *heir*, and
//! gets a copy when that has ended.

use std::ptr::NonNull;

use super::arrival::{Arrival, Place};
use super::{Body, Op, Owner, Protocol, Stage};
use crate::logic::frame::Offer;
use crate::mailbox::Ticket;
use crate::{Buffer, ErrorKind, Result};

/// What a stand-in costs. A peer's offer always costs more.
pub(super) const RETURNED: u64 = 0;

impl Op {
    fn has_message(&self) -> bool {
        self.error.as_ref().is_none_or(|it| it.kind() == ErrorKind::Truncated)
    }
}

impl Protocol {
    /// Gives up a request, which runs to its end.
    pub fn abandon(&mut self, ticket: &mut Ticket) {
        if let Some(slot) = self.tenancy.slot(ticket) {
            ticket.spend();
            self.request_dropped(slot);
        }
    }

    /// Gives up a receive, and leaves its message to the next. An active message has a `header`.
    pub fn put_back(&mut self, ticket: &mut Ticket, header: Option<&[u8]>) {
        let Some(mut slot) = self.tenancy.slot(ticket) else { return };
        match self.ops[slot as usize].stage {
            Stage::Posted => _ = self.cancel(ticket),
            Stage::Inheriting => {
                let first = self.ops[slot as usize].transfer;
                self.heirs.remove(&first);
                self.finish(slot);
                self.abandon(ticket);
                slot = first;
            }
            _ => {}
        }
        ticket.spend();
        let op = &self.ops[slot as usize];
        if !op.has_message() || !self.holds(op.peer) || self.peers[op.peer.slot()].farewell.wanted {
            return self.request_dropped(slot);
        }
        let (from, tag, order) = (op.peer, op.tag, op.order);
        let offer = Offer { len: (op.len as u64).into(), token: slot.into(), ..Offer::default() };
        self.ops[slot as usize].owner = Owner::Heir;
        if header.is_none()
            && let Some(heir) = self.posted.take(&mut self.ops, tag, from.0, |op| op.order)
        {
            return self.deliver(heir, from, tag, Body::Offered(offer), RETURNED);
        }
        let arrival = self.arrivals.take();
        let place = if header.is_some() { Place::Active } else { Place::Unexpected };
        match place {
            Place::Active => {
                let is_older = |it: &&u32| {
                    let first = self.arrivals[**it as usize].stands_for();
                    first.is_some_and(|slot| self.ops[slot as usize].order < order)
                };
                self.active.insert(self.active.iter().take_while(is_older).count(), arrival);
            }
            _ => self.unexpected.put_back(arrival, tag, from.0, order),
        }
        self.arrivals[arrival as usize] =
            Arrival::standing_in(place, from, tag, header.unwrap_or_default(), offer);
        self.has_returns = true;
    }

    /// `Some` once the receive has ended. Its message is then in a buffer of ours.
    pub fn keep_copy(&mut self, ticket: &Ticket) -> Option<()> {
        self.is_over(ticket).then_some(())?;
        let Some(slot) = self.tenancy.slot(ticket) else { return Some(()) };
        let op = &mut self.ops[slot as usize];
        if let Some(lent) = op.buffer.as_ref().filter(|_| op.has_message()) {
            let mut ours = Buffer::new(op.len);
            if copy(lent, &mut ours, op.len).is_ok() {
                op.buffer = Some(ours);
            }
        }
        Some(())
    }

    /// The receive in `heir` has taken a stand-in.
    #[cold]
    pub(super) fn inherit(&mut self, heir: u32, offer: Offer) {
        let slot = offer.token.get();
        // It ends with the other, whatever becomes of the peer.
        self.delist(heir);
        let op = &mut self.ops[heir as usize];
        (op.stage, op.transfer) = (Stage::Inheriting, slot);
        self.heirs.insert(slot, heir);
        if self.ops[slot as usize].stage == Stage::Done {
            self.hand_on(slot);
        }
    }

    /// A receive that was put back has ended. If it has an heir, so has that.
    #[cold]
    pub(super) fn hand_on(&mut self, slot: u32) {
        let Some(heir) = self.heirs.remove(&slot) else { return };
        let op = &mut self.ops[slot as usize];
        let (buffer, error, order) = (op.buffer.take(), op.error.take(), op.order);
        self.request_dropped(slot);
        let op = &mut self.ops[heir as usize];
        let copied = buffer.zip(op.buffer.as_mut()).map(|(from, to)| copy(&from, to, op.len));
        op.error = error.or(copied.and_then(Result::err)).or(op.error.take());
        op.order = order;
        self.finish(heir);
    }
}

fn copy(from: &Buffer, to: &mut Buffer, len: usize) -> Result<()> {
    let fetched = from.gpu().map(|gpu| gpu.to_vec(len)).transpose()?;
    let bytes = fetched.as_deref().map_or(from.memory(), NonNull::from);
    if let Some(gpu) = to.gpu() {
        return gpu.write(0, fetched.as_deref().unwrap_or_else(|| &from[..len]));
    }
    // SAFETY: both have that many bytes, and their requests own them. They may overlap, since a
    // binding can lend the same memory twice.
    unsafe { bytes.cast::<u8>().copy_to(to.memory().cast(), len.min(bytes.len()).min(to.len())) };
    Ok(())
}
