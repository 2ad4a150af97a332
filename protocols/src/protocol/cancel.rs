//! Cancelling requests.

use super::arrival::Place;
use super::peer::Chore;
use super::{Body, Protocol, Stage};
use crate::mailbox::Ticket;
use crate::{Error, ErrorKind};

pub(super) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the request was cancelled")
}

impl Protocol {
    /// True if the request is now sure to end as cancelled.
    pub fn cancel(&mut self, ticket: &Ticket) -> bool {
        let Some(slot) = self.tenancy.slot(ticket) else { return false };
        let op = &mut self.ops[slot as usize];
        let at = op.peer.slot();
        match op.stage {
            Stage::Posted => {
                self.posted.remove(&mut self.ops, slot);
                self.fail_op(slot, cancelled());
                return true;
            }
            Stage::Queued | Stage::Binding if op.asked == 0 => {
                let peer = &mut self.peers[at];
                self.backlogs.retain(&mut peer.backlog, |&queued| queued != slot);
                if op.lease.is_none() {
                    self.end_send(slot, Some(cancelled()));
                } else {
                    (op.stage, op.error) = (Stage::Revoking, Some(cancelled()));
                    peer.transfers += 1;
                    self.chores.push(&mut peer.chores, Chore::Revoke(slot));
                }
                self.pump(at);
                return true;
            }
            // Taking the key away now would fail the connection if the peer were reading.
            Stage::Offered if !op.is_withdrawn => {
                op.is_withdrawn = true;
                self.chores.push(&mut self.peers[at].chores, Chore::Withdraw(slot));
                self.pump(at);
            }
            Stage::Staged => return self.cancel_transfer(slot),
            _ => {}
        }
        false
    }

    /// Declines an offer, unless a receive or the application has taken it.
    pub(super) fn on_withdrawal(&mut self, at: usize, token: u32) {
        let endpoint = self.peers[at].endpoint;
        let found = self.arrivals.iter().position(|arrival| {
            arrival.peer == endpoint
                && !arrival.is_standing_in()
                && matches!(arrival.body(), Body::Offered(offer) if offer.token == token)
        });
        let Some(slot) = found.map(|slot| slot as u32) else { return };
        match self.arrivals[slot as usize].place {
            Place::Unexpected => self.unexpected.remove(slot),
            Place::Active => self.active.retain(|&other| other != slot),
            Place::Free | Place::Claimed => return,
        }
        self.discard(slot, false);
    }
}
