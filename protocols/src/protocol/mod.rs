//! The messaging protocol of one worker: matching, flow control, rendezvous, one-sided operations,
//! opening, liveness and closing.
//!
//! It reads no clock and touches no socket. Calls, frames, completions and the time come in, and
//! work requests go out through the transport's outbox. Only `streams` reads its own input.

mod arrival;
mod awaited;
mod cancel;
mod close;
mod detour;
mod events;
mod liveness;
mod notices;
mod one_sided;
mod op;
mod open;
mod packets;
mod pairing;
mod peer;
mod pump;
mod quick;
mod recv;
mod rendezvous;
mod returns;
mod route;
mod send;
mod serve;
mod slots;
mod staged;
mod streams;
mod tally;
mod teardown;

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

pub use arrival::{Arrival, Body};
pub use notices::Stranger;
pub use one_sided::Order;
use op::{Op, Owner, Stage};
pub use pairing::{Admission, Name};
use peer::{Chore, Peer};
pub use quick::{Found, Quick};
pub use route::Decision;
pub use send::Outgoing;

use crate::context::Settings;
use crate::exposed::Directory;
use crate::logic::contact::WorkerId;
use crate::logic::deadlines::Deadlines;
use crate::logic::lines::Lines;
use crate::logic::matching::{Posted, Unexpected};
use crate::logic::random::Random;
use crate::logic::slab::Slab;
use crate::logic::spares::Spares;
use crate::mailbox::Tenancy;
use crate::transport::Outbox;
use crate::{Buffer, Context, Counters, Endpoint, Error, ErrorKind, Result};

pub struct Protocol {
    peers: Slab<Peer>,
    /// Operations, from posting until their result is taken.
    ops: Slab<Op>,
    posted: Posted,
    /// Counts receives, to tell which of two is older.
    posts: u64,
    /// Messages that no receive has taken yet.
    arrivals: Slab<Arrival>,
    unexpected: Unexpected,
    /// The active messages among them, oldest first.
    active: VecDeque<u32>,
    /// The receive that has taken each message that was put back, by the one that had it first.
    heirs: HashMap<u32, u32>,
    /// Some message has been put back. Such a one holds no credit.
    has_returns: bool,
    /// Requests that have ended while their futures slept.
    pub awaited: Vec<u32>,
    /// An endpoint has ended since the futures last asked.
    pub has_lost_source: bool,
    /// Where the peers' backlogs and chores are.
    backlogs: Lines<u32>,
    chores: Lines<Chore>,
    stalled: pump::Stalled,

    deadlines: Deadlines,
    /// The peers that get a deadline at the next tick.
    undated: Vec<Endpoint>,
    liveness: liveness::Liveness,
    pairing: pairing::Pairing,
    detours: HashMap<Endpoint, detour::Detour>,
    redials: Vec<(Endpoint, SocketAddr)>,
    pub post_room: notices::PostRoom,
    /// Endpoints that peers opened, and the listener that each came through.
    pub opened: Vec<(u32, Endpoint)>,
    /// An endpoint has opened or ended since the worker last asked.
    pub has_news: bool,

    copies: Spares<Vec<u8>>,
    staging: Spares<Buffer>,
    transfers: staged::Transfers,
    exposed: Directory,
    /// What ended the card. Nothing new can start.
    breakdown: Option<Error>,
    /// The counts of the connections that are gone.
    retired: Counters,
    pub id: WorkerId,
    pub random: Random,
    pub tenancy: Tenancy,
    settings: Settings,
    pub outbox: Outbox,
}

impl Protocol {
    pub fn new(context: &Context, id: WorkerId) -> Result<Self> {
        let (shared, settings) = (&context.shared, &context.shared.settings);
        let mut random = shared.random().split();
        let ack_timeout = liveness::ack_timeout(settings.peer_timeout);
        Ok(Self {
            peers: Slab::default(),
            ops: Slab::default(),
            posted: Posted::default(),
            posts: 0,
            arrivals: Slab::default(),
            unexpected: Unexpected::default(),
            active: VecDeque::new(),
            heirs: HashMap::new(),
            has_returns: false,
            awaited: Vec::new(),
            has_lost_source: false,
            backlogs: Lines::default(),
            chores: Lines::default(),
            stalled: Default::default(),
            deadlines: Deadlines::default(),
            undated: Vec::new(),
            liveness: Default::default(),
            pairing: Default::default(),
            detours: HashMap::new(),
            redials: Vec::new(),
            post_room: Default::default(),
            opened: Vec::new(),
            has_news: false,
            copies: Spares::new(settings.receive_window.saturating_mul(2)),
            staging: Spares::new(settings.send_backlog.saturating_mul(4)),
            transfers: staged::Transfers::new(&shared.gpu_keys),
            exposed: Directory::new(&shared.exposed),
            breakdown: None,
            retired: Counters::default(),
            id,
            outbox: Outbox::new(&shared.device, ack_timeout, shared.qkey, random.split())?,
            random,
            tenancy: Tenancy::new(),
            settings: settings.clone(),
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
pub fn unknown(endpoint: Endpoint) -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        format!("{endpoint:?} has been closed, or belongs to another worker"),
    )
}

/// A duration as errors give it.
pub fn seconds(duration: Duration) -> String {
    format!("{} s", duration.as_secs_f32())
}
