//! What carries frames. A transport moves bytes and lends memory; it knows nothing of matching,
//! credits or closing.

pub mod rc;

use crate::Error;

/// What a signalled work request was for. It comes back when the peer's card has acknowledged the
/// request and all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Ready,
    Confirm,
    Close,
    /// The last read of the receive in this slot.
    Fetch(u32),
    /// The invalidation of the key of the send in this slot.
    Revoke(u32),
}

/// Where a transport delivers. `peer` is the slot that the link was opened with.
pub trait Sink {
    fn frame(&mut self, peer: usize, bytes: &[u8]);
    /// One copied frame of this link's has left its bounce buffer.
    fn bounced(&mut self, peer: usize);
    fn done(&mut self, peer: usize, work: Work);
    fn failed(&mut self, peer: usize, error: Error);
    /// No link can be trusted any more.
    fn broken(&mut self, error: Error);
}
