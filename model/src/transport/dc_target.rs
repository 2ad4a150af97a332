//! DC targets, and the connections that serve their initiators.
//!
//! A connection is the receiving half of an RC queue pair, borrowed from a pool for one session of
//! one initiator. A closed session leaves only its number, for as long as a packet may be late.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use bellpull_caps::profile::Flaw;
use bellpull_driver::format::*;

use super::qp::{Qp, Receives, Service, State};
use crate::device::{Device, Slots};
use crate::firmware::objects::Kind;
use crate::queues::buffer::Buffer;
use crate::queues::cq::Completion;
use crate::queues::send::SendRing;
use crate::wire::Psn;
use crate::wire::packet::{DcHeader, Header, Operation, Transport, Verdict};
use crate::wire::route::Route;

/// How long a connection outlives its last packet, and a closed session's number its end, in
/// nanoseconds.
const LIFETIME: u64 = 60_000_000_000;
/// The most connections at once. A packet that would need another is dropped, and comes again.
const MOST_CONNECTIONS: usize = 1 << 16;
/// How many initiators a card knows of before it looks for some to forget.
const FIRST_SWEEP: usize = 1 << 10;

pub(crate) struct Dct {
    pub context: [u8; dctc::BYTES],
    /// Whether the next wrong key raises an event.
    pub armed: bool,
}

/// An initiator anywhere on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Source {
    /// Its card's GID or LID.
    address: u128,
    /// The upper half of its sessions' numbers, which changes when its card restarts.
    epoch: u32,
    qpn: u32,
}

impl Source {
    fn of(route: &Route, dc: &DcHeader) -> Self {
        let address = match route.framing.is_ethernet() {
            true => route.source_gid.to_bits(),
            false => route.source_lid.into(),
        };
        Self { address, epoch: (dc.session >> u32::BITS) as u32, qpn: dc.initiator }
    }
}

/// An initiator's latest session here.
#[derive(Clone, Copy)]
struct Latest {
    session: u32,
    /// The connection's place in the table of queue pairs, until the session is closed.
    connection: Option<u32>,
    /// When its last packet came, or it was closed.
    heard: u64,
}

impl Latest {
    fn is_remembered(&self, now: u64) -> bool {
        self.connection.is_some() || now < self.heard + LIFETIME
    }
}

/// A card's DC state, apart from its initiators.
pub(crate) struct Dc {
    pub targets: Slots<Dct>,
    epoch: u32,
    sessions: u32,
    latest: HashMap<Source, Latest>,
    sweep_at: usize,
    /// Every connection that was ever needed, and those that are free now.
    connections: Vec<u32>,
    free: Vec<u32>,
}

impl Default for Dc {
    fn default() -> Self {
        Self {
            targets: Slots::default(),
            // It is only ever compared, so a seed still replays a run.
            epoch: RandomState::new().hash_one(()) as u32 | 1,
            sessions: 0,
            latest: HashMap::new(),
            sweep_at: FIRST_SWEEP,
            connections: Vec::new(),
            free: Vec::new(),
        }
    }
}

impl Dc {
    /// The number for the next session of any of this card's initiators.
    pub(super) fn next_session(&mut self) -> u64 {
        self.sessions = self.sessions.wrapping_add(1);
        u64::from(self.epoch) << u32::BITS | u64::from(self.sessions)
    }

    pub fn open_connections(&self) -> usize {
        self.connections.len() - self.free.len()
    }

    fn remember(&mut self, source: Source, latest: Latest) {
        if self.latest.len() >= self.sweep_at {
            self.latest.retain(|_, other| other.is_remembered(latest.heard));
            self.sweep_at = FIRST_SWEEP.max(2 * self.latest.len());
        }
        self.latest.insert(source, latest);
    }
}

impl Device {
    /// Hands a DC request to its connection, unless it is to be discarded.
    pub(super) fn deliver_to_target(
        &mut self,
        route: &Route,
        header: &Header,
        payload: &[u8],
    ) -> Option<()> {
        let (source, session, now) = (Source::of(route, &header.dc), header.dc.session, self.now);
        let latest = self.queues.dc.latest.get_mut(&source).filter(|at| at.is_remembered(now));
        let age = latest.as_ref().map_or(1, |at| (session as u32).wrapping_sub(at.session) as i32);
        let mut connection = match latest {
            _ if age < 0 => return None,
            Some(latest) if latest.connection.is_some() => {
                latest.heard = now;
                latest.connection
            }
            _ => None,
        };
        if let Some(number) = connection.take_if(|_| age > 0 || header.dc.closes) {
            self.with_qp(number, Self::close_connection);
        }
        if header.dc.closes {
            let closed = Latest { session: session as u32, connection: None, heard: now };
            self.queues.dc.remember(source, closed);
            return Some(());
        }
        let number = if age > 0 { self.accept(route, header, source)? } else { connection? };
        self.with_qp(number, |device, qp| device.take_request_packet(qp, header, payload))
    }

    /// Opens a connection for a new session, if its target will have it.
    fn accept(&mut self, route: &Route, header: &Header, source: Source) -> Option<u32> {
        let context = self.queues.dc.targets.get(header.qpn)?.context;
        let open = dctc::STATE.get(&context) == dct_state::ACTIVE
            && self.port.admits(dctc::PKEY_INDEX.get(&context), header.pkey);
        let back = self.port.route_back(route, &context).ok().filter(|_| open)?;
        if header.dc.key != dctc::DC_ACCESS_KEY.get(&context) && !self.has_flaw(Flaw::NoDcKeyCheck)
        {
            self.refuse_key(&back, header);
            return None;
        }
        let number = self.queues.dc.free.pop().or_else(|| self.new_connection())?;
        self.with_qp(number, |device, qp| {
            device.configure(qp, &context);
            (qp.route, qp.remote_qpn) = (back, header.dc.initiator);
            (qp.dc, qp.source, qp.owner) = (header.dc, source, header.qpn);
            device.scheduler.start_timer(qp, device.now + LIFETIME);
        })?;
        let session = header.dc.session as u32;
        let latest = Latest { session, connection: Some(number), heard: self.now };
        self.queues.dc.remember(source, latest);
        Some(number)
    }

    /// The refusal is of the session's first packet, whichever came: it must acknowledge none.
    fn refuse_key(&mut self, back: &Route, request: &Header) {
        let Some(target) = self.queues.dc.targets.get_mut(request.qpn) else { return };
        let count = dctc::DC_ACCESS_KEY_VIOLATION_COUNT;
        let violations = count.get(&target.context).wrapping_add(1);
        count.set(&mut target.context, violations);
        let pkey = self.port.pkey(dctc::PKEY_INDEX.get(&target.context));
        if std::mem::take(&mut target.armed) {
            self.dct_event(event_type::DCT_KEY_VIOLATION, request.qpn);
        }
        self.statistics.last_failure = Some("the DC access key is wrong");
        let refusal = Header {
            transport: Transport::Dc,
            operation: Operation::Ack,
            verdict: Verdict::InvalidRequest,
            first: true,
            last: true,
            pkey,
            qpn: request.dc.initiator,
            psn: Psn::default(),
            dc: request.dc,
            ..Header::default()
        };
        let start = refusal.encode(0, &mut self.outgoing);
        self.send_packet(back, start, 0);
    }

    fn new_connection(&mut self) -> Option<u32> {
        let count = self.queues.dc.connections.len() + 1;
        if count > MOST_CONNECTIONS {
            return None;
        }
        let number = self.objects.take_number(Kind::Qp);
        let sends = SendRing::new(Buffer::default(), 0, 0);
        let qp = Qp::new(number, Service::DcConnection, &[], sends, Receives::None, [0; 2]);
        self.queues.qps.put(number, qp);
        self.scheduler.admit(number, self.objects.count(Kind::Qp) + count);
        self.queues.dc.connections.push(number);
        self.queues.dc.free.reserve(count);
        Some(number)
    }

    /// Gives a connection the settings of its target.
    fn configure(&self, qp: &mut Qp, target: &[u8]) {
        for (to, from) in [
            (qpc::CQN_RCV, dctc::CQN),
            (qpc::USER_INDEX, dctc::USER_INDEX),
            (qpc::RRE, dctc::RRE),
            (qpc::RWE, dctc::RWE),
            (qpc::RAE, dctc::RAE),
            (qpc::ATOMIC_MODE, dctc::ATOMIC_MODE),
            (qpc::MIN_RNR_NAK, dctc::MIN_RNR_NAK),
        ] {
            to.set(&mut qp.context, from.get(target));
        }
        qpc::LOG_MSG_MAX.set(&mut qp.context, self.cap(cmd_hca_cap::LOG_MAX_MSG));
        (qp.pd, qp.pkey_index) = (dctc::PD.get(target), dctc::PKEY_INDEX.get(target));
        qp.set_mtu(dctc::MTU.get(target));
        qp.scatter_receives = if dctc::CS_RES.is_set(target) { size_of::<Cqe>() } else { 0 };
        qp.receives = Receives::Shared(dctc::SRQN_XRQN.get(target));
        qp.responder.restart(self.limit(cmd_hca_cap::LOG_MAX_RA_REQ_DC).min(128) as usize);
        qp.state = State::ReadyToReceive;
    }

    /// Ends a connection, and nothing else: a receive that it had begun to fill fails.
    pub(super) fn close_connection(&mut self, qp: &mut Qp) {
        if std::mem::replace(&mut qp.state, State::Reset) == State::Reset {
            return;
        }
        let failure = qp.responder.receive.and_then(|receive| receive.failure);
        let syndrome = failure.map_or(cqe_syndrome::REMOTE_ABORTED_ERR, |failure| failure.syndrome);
        let opcode = cqe_opcode::RESP_ERR;
        self.complete_receive(qp, Completion { opcode, syndrome, ..Completion::default() });
        qp.responder.restart(0);
        (qp.deadline, qp.lost_a_completion) = (None, false);
        if let Some(latest) = self.queues.dc.latest.get_mut(&qp.source) {
            (latest.connection, latest.heard) = (None, self.now);
        }
        self.queues.dc.free.push(qp.number);
    }

    /// Closes a connection whose initiator has been silent too long. Says whether it did.
    pub(super) fn connection_timer_expired(&mut self, qp: &mut Qp) -> bool {
        let end = self.queues.dc.latest.get(&qp.source).map_or(0, |at| at.heard + LIFETIME);
        match end > self.now {
            true => self.scheduler.start_timer(qp, end),
            false => self.close_connection(qp),
        }
        end <= self.now
    }

    /// Closes every connection of a target.
    pub(crate) fn drain_target(&mut self, dctn: u32) {
        for at in 0..self.queues.dc.connections.len() {
            self.with_qp(self.queues.dc.connections[at], |device, qp| {
                if qp.owner == dctn {
                    device.close_connection(qp);
                }
            });
        }
    }
}
