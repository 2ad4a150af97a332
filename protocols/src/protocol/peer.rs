//! What a worker knows of one connection.

use std::collections::VecDeque;
use std::fmt;
use std::net::SocketAddr;
use std::time::Instant;

use bellpull_provider::QpAddress;

use crate::logic::credits::{Allowance, Window};
use crate::transport::rc::Link;
use crate::{Endpoint, Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// The two sides are talking over TCP.
    #[default]
    Greeting,
    /// We called. Our first frame must be acknowledged, which proves the path both ways.
    Proving {
        sent: bool,
    },
    /// The peer called, through this listener. Its first frame must arrive.
    Awaiting {
        listener: u64,
    },
    Open,
    /// The outcome is known. The link may stay a while, to acknowledge the peer's last frame.
    Ended,
}

/// Work that needs no credit, and so never waits behind a message that does.
#[derive(Clone, Copy, Debug)]
pub enum Chore {
    /// Read an offer into the receive in this slot.
    Fetch(u32),
    /// Take back the key of the send in this slot.
    Revoke(u32),
    Answer {
        token: u32,
        taken: bool,
    },
}

/// How far the two closing frames have come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Farewell {
    /// No new message may be sent, and ours goes once all else is done.
    pub wanted: bool,
    pub sent: bool,
    pub acknowledged: bool,
    pub heard: bool,
}

pub struct Peer {
    pub endpoint: Endpoint,
    pub allowance: Allowance,
    pub link: Option<Link>,
    pub window: Window,
    pub phase: Phase,
    /// The most data that goes in a frame, and the most bytes in one read.
    pub max_eager: usize,
    pub max_read: usize,

    /// Sends that wait their turn, and how many bytes we have copied for sends still in progress.
    pub backlog: VecDeque<u32>,
    pub staged: usize,
    pub chores: VecDeque<Chore>,
    /// Our offers and our fetches that are not finished.
    pub transfers: usize,
    pub stalled: bool,

    /// The cost of all that the peer's card is known to have, and of what it is being asked about.
    pub confirmed: u64,
    pub confirming: Option<u64>,
    pub wants_confirmation: bool,

    pub farewell: Farewell,
    /// What closing it reports: the first failure, or the loss of a message that has no request.
    pub failure: Option<Error>,
    /// Why the card stopped the queue pair, if it said.
    pub stop_cause: Option<&'static str>,
    /// The application has closed it, so the slot goes when the link does.
    pub released: bool,
    pub deadline: Option<Instant>,

    pub socket: SocketAddr,
    pub remote: Option<QpAddress>,
}

impl Default for Peer {
    fn default() -> Self {
        Self {
            endpoint: Endpoint::NONE,
            allowance: Allowance::default(),
            link: None,
            window: Window::default(),
            phase: Phase::Greeting,
            max_eager: 0,
            max_read: 0,
            backlog: VecDeque::new(),
            staged: 0,
            chores: VecDeque::new(),
            transfers: 0,
            stalled: false,
            confirmed: 0,
            confirming: None,
            wants_confirmation: false,
            farewell: Farewell::default(),
            failure: None,
            stop_cause: None,
            released: false,
            deadline: None,
            socket: ([0, 0, 0, 0], 0).into(),
            remote: None,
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

    /// Whether every message that was posted is known to have arrived.
    pub fn is_delivered(&self) -> bool {
        self.is_drained() && self.confirmed == self.allowance.spent()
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
        write!(f, "connection with {}", self.socket)
    }
}
