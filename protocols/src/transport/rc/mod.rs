//! Frames over RC queue pairs, one for each peer, which share a worker's receives.

mod bounce;
mod inbox;
mod outbox;

pub use inbox::{Inbox, Towards};
pub use outbox::{Lease, Link, Outbox};

use super::Work;
use crate::logic::frame::MAX_FRAME;

/// The spacing of frame buffers: whole cache lines, and no multiple of a page, so that the
/// buffers' first lines do not all compete for the same cache sets.
const STRIDE: usize = MAX_FRAME.next_multiple_of(128);

/// The ids of work requests: one for those that no one waits for, one for bounced frames, and
/// a kind and a slot for the rest.
const UNWATCHED: u64 = 0;
const BOUNCED: u64 = 1;

fn id_of(work: Work) -> u64 {
    let (kind, slot) = match work {
        Work::Ready => (2, 0),
        Work::Confirm => (3, 0),
        Work::Close => (4, 0),
        Work::Fetch(slot) => (5, slot),
        Work::Revoke(slot) => (6, slot),
    };
    u64::from(slot) << 32 | kind
}

fn work_of(id: u64) -> Option<Work> {
    let slot = (id >> 32) as u32;
    [Work::Fetch(slot), Work::Revoke(slot), Work::Confirm, Work::Ready, Work::Close]
        .into_iter()
        .find(|&work| id_of(work) == id)
}
