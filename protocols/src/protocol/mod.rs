//! The messaging protocol of one worker: matching, flow control, rendezvous, opening and closing.
//!
//! It reads no clock and touches no socket. Calls, frames, completions and the time come in, and
//! work requests go out through the transport's outbox.

mod close;
mod events;
mod op;
mod open;
mod peer;
mod pump;
mod recv;
mod rendezvous;
mod send;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use bellpull_provider::Device;

use op::{Op, Owner, Stage};
use peer::Peer;
pub use recv::{Arrival, Body};

use crate::context::Settings;
use crate::logic::matching::{Posted, Unexpected};
use crate::logic::slab::Slab;
use crate::logic::spares::Spares;
use crate::mailbox::Tenancy;
use crate::transport::rc::Outbox;
use crate::{Buffer, Endpoint, Error, ErrorKind, Result};

pub struct Protocol {
    peers: Slab<Peer>,
    /// Sends and receives, from posting until their result is taken.
    ops: Slab<Op>,
    posted: Posted,
    /// Counts receives, to tell which of two is older.
    posts: u64,
    /// Messages that no receive has taken yet.
    arrivals: Slab<Arrival>,
    unexpected: Unexpected,
    /// The active messages among them, oldest first.
    active: VecDeque<u32>,
    /// The peers that have work, and no room for it in their send ring.
    stalled: Vec<usize>,
    /// The peers that are opening or closing, which takes a deadline.
    timed: BTreeSet<usize>,
    /// Endpoints that peers opened, and the listener that each came through.
    pub opened: Vec<(u64, Endpoint)>,
    copies: Spares<Vec<u8>>,
    staging: Spares<Buffer>,
    /// What ended the card. Nothing new can start.
    breakdown: Option<Error>,
    pub tenancy: Tenancy,
    settings: Settings,
    outbox: Outbox,
}

impl Protocol {
    pub fn new(device: &Device, settings: &Settings) -> Result<Self> {
        Ok(Self {
            peers: Slab::default(),
            ops: Slab::default(),
            posted: Posted::default(),
            posts: 0,
            arrivals: Slab::default(),
            unexpected: Unexpected::default(),
            active: VecDeque::new(),
            stalled: Vec::new(),
            timed: BTreeSet::new(),
            opened: Vec::new(),
            copies: Spares::new(settings.receive_window.saturating_mul(2)),
            staging: Spares::new(settings.send_backlog.saturating_mul(4)),
            breakdown: None,
            tenancy: Tenancy::new(),
            settings: settings.clone(),
            outbox: Outbox::new(device)?,
        })
    }

    /// Whether the endpoint is this worker's, and the application has not closed it.
    #[inline]
    pub fn holds(&self, endpoint: Endpoint) -> bool {
        self.peers
            .get(endpoint.slot())
            .is_some_and(|peer| peer.endpoint == endpoint && !peer.released)
    }

    /// The slot of an endpoint that the application has not closed.
    #[inline]
    fn find(&self, endpoint: Endpoint) -> Result<usize> {
        if self.holds(endpoint) { Ok(endpoint.slot()) } else { Err(unknown(endpoint)) }
    }
}

#[cold]
fn unknown(endpoint: Endpoint) -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        format!("{endpoint:?} has been closed, or belongs to another worker"),
    )
}

/// A duration as errors give it.
pub fn seconds(duration: Duration) -> String {
    format!("{} s", duration.as_secs_f32())
}
