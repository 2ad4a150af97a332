//! What a worker knows of one connection. An idle DC or UD peer is this and little else, so it
//! holds nothing on the heap until it has more than small messages to count.

use std::fmt;
use std::net::SocketAddr;

use zerocopy::FromZeros;

use super::Decision;
use super::tally::Tally;
use crate::logic::contact::{Reach, WorkerId};
use crate::logic::credits::{Allowance, Window};
use crate::logic::frame::Place;
use crate::logic::lines::Line;
use crate::logic::slab::NONE;
use crate::transport::Link;
use crate::{Endpoint, Error, ErrorKind, Result, Transport};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The two sides are telling each other their addresses.
    Greeting,
    /// We called. Our first frame must be acknowledged, which proves the path both ways.
    Proving {
        sent: bool,
    },
    /// The peer called. Its first frame must arrive.
    Awaiting,
    Open,
    /// The outcome is known. The link may stay a while, to acknowledge the peer's last frame.
    Ended,
}

/// Whether the connection could still stand for one that is asked for from the other side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// We called, and have no answer yet.
    Calling,
    /// The peer called through this listener, and the application has not taken the endpoint.
    Called(u32),
    Settled,
}

/// Work that needs no credit, and so never waits behind a message that does.
#[derive(Clone, Copy, Debug)]
pub enum Chore {
    /// Read an offer into the receive in this slot.
    Fetch(u32),
    /// Take back the key of the send in this slot.
    Revoke(u32),
    /// Ask the peer to decline the offer of the send in this slot.
    Withdraw(u32),
    Answer {
        token: u32,
        taken: bool,
    },
    /// Send the bytes from `sent` to `len` of the offer in `slot`, in frames.
    Stream {
        slot: u32,
        token: u32,
        sent: usize,
        len: usize,
    },
    /// Ask for the message of the receive in this slot in parts.
    Split(u32),
    /// Offer the send in `slot` as the next part for the receive with `token`.
    Part {
        slot: u32,
        token: u32,
    },
    /// Send a frame of CUDA IPC.
    Ipc {
        token: u32,
        say: super::staged::Say,
    },
    /// Answer a get, or an atomic, that came in a frame.
    Serve {
        token: u32,
        place: Place,
        left: u64,
    },
    Value {
        token: u32,
        value: u64,
    },
}

/// What is owed to the peer outside the order of frames, as bits.
pub mod owed {
    /// A call, or the answer to one.
    pub const GREETING: u8 = 1;
    pub const PING: u8 = 2;
    pub const PONG: u8 = 4;
    pub const PROBE: u8 = 8;
}

/// How far the two closing frames have come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Farewell {
    /// No new message may be sent, and ours goes once all else is done.
    pub wanted: bool,
    /// On DC, a ping goes just before it.
    pub pinged: bool,
    pub sent: bool,
    /// On UD, all that went before it has been acknowledged.
    pub is_covered: bool,
    pub acknowledged: bool,
    pub heard: bool,
}

/// What is known of whether the peer lives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pulse {
    pub is_watched: bool,
    /// A call has waited for a message from it, with no request.
    pub is_expected: bool,
    /// It is on the list that sweeps go through.
    pub is_minded: bool,
    /// The sweeps since its last sign of life.
    pub silence: u8,
    pub is_probing: bool,
    /// On DC, the probes since its worker last answered a ping.
    pub unanswered: u16,
}

pub struct Peer {
    pub endpoint: Endpoint,
    pub allowance: Allowance,
    pub link: Option<Link>,
    pub window: Window,
    pub phase: Phase,
    /// The most data that goes in a frame, and the most bytes in one read or write.
    pub max_eager: u32,
    pub max_move: u32,

    /// Operations that wait their turn, and how many bytes we have copied for those in progress.
    pub backlog: Line,
    pub staged: usize,
    pub chores: Line,
    pub owed: u8,
    pub stalled: bool,
    /// The first of the operations that end if the peer does.
    pub ops: u32,
    /// Our offers, fetches and one-sided operations that have begun and not finished.
    pub transfers: u32,
    /// Our gets and atomics among them, and those of the peer's that we have yet to answer in frames.
    pub reads: u32,
    pub serving: u8,

    /// How many puts have gone with no completion to come, and the allowance spent before the last.
    pub puts: u64,
    pub spent_at_put: u64,
    /// The [mark](Self::mark) that the peer is known to have reached, and one that it is being
    /// asked about.
    pub confirmed: u64,
    pub confirming: Option<u64>,
    pub wants_confirmation: bool,
    /// A connect has taken over a connection that was open, and waits for that answer.
    pub is_reproving: bool,
    /// A connect to the peer's address waits for it to open, and can call again.
    pub is_dialled: bool,

    pub farewell: Farewell,
    pub pulse: Pulse,
    /// What closing it reports: the first failure, or the loss of a message that has no request.
    pub failure: Option<Error>,
    /// The application has closed it, or never had it, so the slot goes when the link does.
    pub released: bool,

    pub role: Role,
    pub decision: Option<Decision>,
    /// Our name for the connection, and the peer's. Until a call is answered, the peer's is the
    /// pass from its address.
    pub cookie: u64,
    pub their_cookie: u64,
    /// Where the peer listens, or else where it called from. There is none if it came by address.
    pub socket: Option<SocketAddr>,
    /// Zeros until they are known.
    pub worker: WorkerId,
    pub reach: Reach,

    pub opened_on: Option<Transport>,
    pub tally: Option<Box<Tally>>,
}

impl Default for Peer {
    fn default() -> Self {
        Self {
            endpoint: Endpoint::NONE,
            allowance: Allowance::default(),
            link: None,
            window: Window::default(),
            phase: Phase::Ended,
            max_eager: crate::logic::frame::MAX_EAGER as u32,
            max_move: 0,
            backlog: Line::EMPTY,
            staged: 0,
            chores: Line::EMPTY,
            owed: 0,
            stalled: false,
            ops: NONE,
            transfers: 0,
            reads: 0,
            serving: 0,
            puts: 0,
            spent_at_put: 0,
            confirmed: 0,
            confirming: None,
            wants_confirmation: false,
            is_reproving: false,
            is_dialled: false,
            farewell: Farewell::default(),
            pulse: Pulse::default(),
            failure: None,
            released: false,
            role: Role::Settled,
            decision: None,
            cookie: 0,
            their_cookie: 0,
            socket: None,
            worker: WorkerId::default(),
            reach: Reach::new_zeroed(),
            opened_on: None,
            tally: None,
        }
    }
}

impl Peer {
    /// Whether the slot holds a connection.
    pub fn is_used(&self) -> bool {
        self.endpoint != Endpoint::NONE
    }

    #[inline]
    pub fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().ok_or_else(|| Error::new(ErrorKind::Closed, "its queue pair is gone"))
    }

    /// Whether its memory is reached by frames, because its transport cannot.
    #[inline]
    pub fn is_carried(&self) -> bool {
        matches!(self.link, Some(Link::Ud(_) | Link::Stream(_)))
    }

    pub fn is_on_ud(&self) -> bool {
        matches!(self.link, Some(Link::Ud(_)))
    }

    /// Lets new messages go straight out exactly when none would overtake another.
    pub fn update_gate(&mut self) {
        self.allowance.set_gate(
            self.phase == Phase::Open && !self.farewell.wanted && self.backlog.is_empty(),
        );
    }

    /// Whether we still take the peer's messages, and answer them.
    #[inline(always)]
    pub fn is_listening(&self) -> bool {
        self.phase == Phase::Open && !self.farewell.sent
    }

    /// Whether every message has left, and every transfer has ended.
    pub fn is_drained(&self) -> bool {
        self.backlog.is_empty() && self.chores.is_empty() && self.transfers == 0
    }

    /// Whether it has ended, and no send still waits for its key to be taken back.
    pub fn is_over(&self) -> bool {
        self.phase == Phase::Ended && (self.link.is_none() || self.transfers == 0)
    }

    /// Goes up with every message and put that leaves.
    pub fn mark(&self) -> u64 {
        self.allowance.spent() + self.puts
    }

    #[inline]
    pub fn count_put(&mut self) {
        (self.puts, self.spent_at_put) = (self.puts + 1, self.allowance.spent());
    }

    /// Whether all that was posted is known to have arrived.
    pub fn is_delivered(&self) -> bool {
        self.is_drained() && self.confirmed == self.mark()
    }

    /// Why nothing more can be sent, if that is so.
    #[inline]
    pub fn check_sendable(&self) -> Result<()> {
        if self.phase == Phase::Ended || self.farewell.wanted {
            Err(self.why_closed())
        } else {
            Ok(())
        }
    }

    #[cold]
    pub fn why_closed(&self) -> Error {
        let by = if self.farewell.wanted { "this side" } else { "the peer" };
        self.failure
            .clone()
            .unwrap_or_else(|| self.error(ErrorKind::Closed, format_args!("{by} closed it")))
    }

    #[cold]
    pub fn error(&self, kind: ErrorKind, text: impl fmt::Display) -> Error {
        Error::new(kind, format!("{self}: {text}"))
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.socket, self.reach.queue()) {
            (Some(socket), _) => write!(f, "connection with {socket}"),
            (None, Ok(queue)) => write!(f, "connection with {queue}"),
            _ => f.write_str("connection"),
        }
    }
}
