//! What futures ask of the protocol, so that only those with news are woken.

use super::send::staged_size;
use super::{Owner, Protocol};
use crate::Endpoint;

impl Protocol {
    /// Whether [`Self::release`] would free the endpoint, or has.
    pub fn is_endpoint_over(&self, endpoint: Endpoint) -> bool {
        !self.holds(endpoint) || self.peers[endpoint.slot()].is_over()
    }

    /// Says whether the running request in `slot` is to be put on [`Self::awaited`] when it ends.
    pub fn set_awaited(&mut self, slot: u32, on: bool) {
        let owner = &mut self.ops[slot as usize].owner;
        if matches!(owner, Owner::Request | Owner::Sleeper) {
            *owner = if on { Owner::Sleeper } else { Owner::Request };
        }
    }

    /// Whether a copy of `len` bytes would get any answer but `WouldBlock`.
    pub fn has_room(&self, to: Endpoint, len: usize) -> bool {
        self.find(to).map(|at| &self.peers[at]).map_or(true, |peer| {
            peer.check_sendable().is_err()
                || peer.staged == 0
                || peer.staged + staged_size(len) <= self.settings.send_backlog
        })
    }

    /// The tags and sources of the messages that have begun to wait for a receive, while it is `Some`.
    pub fn journal(&mut self) -> &mut Option<Vec<(u64, u64)>> {
        &mut self.unexpected.journal
    }
}
