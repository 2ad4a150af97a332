//! What an RC responder sends: read data, atomic results and acknowledgements, in order.

use std::collections::VecDeque;

use bellpull_caps::profile::Flaw;
use bellpull_driver::format::event_type;

use super::qp::Qp;
use super::receives::Receive;
use crate::device::Device;
use crate::queues::keys::Right;
use crate::wire::Psn;
use crate::wire::packet::{Header, Operation, Verdict};

#[derive(Clone, Copy)]
pub(super) enum Fetched {
    Read {
        rkey: u32,
        address: u64,
        len: u32,
    },
    /// An atomic runs once. A repeat of its request gets the same answer.
    Atomic {
        original: u64,
    },
}

/// A read or an atomic that the responder remembers, in case its request comes again.
#[derive(Clone, Copy)]
pub(super) struct Reply {
    pub psn: Psn,
    pub packets: u32,
    pub fetched: Fetched,
    /// The packet at which the response started or started again, and the next to send.
    pub from: u32,
    pub next: u32,
    /// Whether all of it has been sent once.
    pub delivered: bool,
}

/// A send or a write whose first packet has come, and whose last has not.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub operation: Operation,
    /// Of a write.
    pub rkey: u32,
    pub address: u64,
    pub len: u32,
    /// How many bytes have come.
    pub received: u64,
}

/// The receiving half.
#[derive(Default)]
pub(super) struct Responder {
    pub expected: Psn,
    /// How many messages have been completed.
    pub msn: u32,
    pub message: Option<Message>,
    /// The receive WQE that the message goes into.
    pub receive: Option<Receive>,
    pub replies: VecDeque<Reply>,
    pub max_replies: usize,
    /// The acknowledgement to send once the replies before it have gone.
    pub owed: Option<(Psn, Verdict)>,
    /// After a NAK, later packets are dropped in silence until the expected one comes.
    pub awaiting_resend: bool,
    /// Whether the owed NAK ends the queue pair.
    pub doomed: bool,
    /// Whether any request has come.
    pub established: bool,
}

impl Responder {
    pub fn new(expected: Psn, max_replies: usize) -> Self {
        Self {
            expected,
            max_replies,
            replies: VecDeque::with_capacity(max_replies),
            ..Self::default()
        }
    }

    /// Begins again at sequence number 0, and keeps its room. For a DC connection, which raises no
    /// event at its first packet.
    pub fn restart(&mut self, max_replies: usize) {
        let mut replies = std::mem::take(&mut self.replies);
        replies.clear();
        replies.reserve(max_replies);
        *self = Self { replies, max_replies, established: true, ..Self::default() };
    }

    fn unsent_reply(&self) -> Option<usize> {
        self.replies.iter().position(|reply| reply.next < reply.packets)
    }

    /// Owes an ACK of everything so far, unless a NAK is owed, which says as much.
    pub fn owe_ack(&mut self) {
        if !self.awaiting_resend || self.owed.is_none() {
            self.owed = Some((self.expected.previous(), Verdict::Ack));
        }
    }

    pub fn owe_nak(&mut self, psn: Psn, verdict: Verdict) {
        self.owed = Some((psn, verdict));
        self.awaiting_resend = true;
        self.doomed = !matches!(verdict, Verdict::OutOfSequence | Verdict::NotReady(_));
    }
}

impl Device {
    /// Sends the acknowledgement that is owed now, unless replies have to go first.
    pub(super) fn acknowledge_or_wake(&mut self, qp: &mut Qp) {
        match qp.responder.unsent_reply() {
            Some(_) => self.scheduler.wake(qp),
            None => self.send_owed(qp),
        }
    }

    /// Sends up to `budget` packets of replies, and says how many.
    pub(super) fn send_replies(&mut self, qp: &mut Qp, budget: u32) -> u32 {
        let mut used = 0;
        while let Some(at) = qp.responder.unsent_reply() {
            if used == budget {
                return used;
            }
            self.send_reply_packet(qp, at);
            used += 1;
        }
        self.send_owed(qp);
        used
    }

    fn send_reply_packet(&mut self, qp: &mut Qp, at: usize) {
        let Reply { psn, packets, fetched, from, next, .. } = qp.responder.replies[at];
        let mut header =
            Header { psn: psn.plus(next), msn: qp.responder.msn, ..self.header_for(qp) };
        let (start, len) = match fetched {
            Fetched::Atomic { original } => {
                (header.operation, header.original) = (Operation::AtomicAck, original);
                if self.has_flaw(Flaw::SwappedResult) {
                    header.original = original.swap_bytes();
                }
                (header.encode(0, &mut self.outgoing), 0)
            }
            Fetched::Read { rkey, address, len } => {
                let offset = next * qp.mtu;
                let len = (len - offset).min(qp.mtu) as usize;
                header.operation = Operation::ReadResponse;
                (header.first, header.last) = (next == from, next + 1 == packets);
                let start = header.encode(len, &mut self.outgoing);
                // The key is checked for every packet: it may have been invalidated since the last.
                let (source, access) =
                    ((rkey, address.wrapping_add(offset.into())), qp.access(Right::RemoteRead));
                let payload = &mut self.outgoing[start..][..len];
                if let Err(reason) = self.queues.keys.read(&self.dma, source, payload, access) {
                    self.statistics.last_failure = Some(reason);
                    qp.responder.replies.clear();
                    return qp.responder.owe_nak(header.psn, Verdict::AccessError);
                }
                if next > 0 && self.has_flaw(Flaw::DamagedRead) {
                    self.outgoing[start] ^= 1;
                }
                (start, len)
            }
        };
        self.send_packet(&qp.route, start, len);
        let reply = &mut qp.responder.replies[at];
        reply.next += 1;
        reply.delivered |= reply.next == packets;
    }

    fn send_owed(&mut self, qp: &mut Qp) {
        let Some((psn, verdict)) = qp.responder.owed.take() else { return };
        let msn = qp.responder.msn;
        let header = Header { operation: Operation::Ack, psn, verdict, msn, ..self.header_for(qp) };
        let start = header.encode(0, &mut self.outgoing);
        self.send_packet(&qp.route, start, 0);
        if qp.responder.doomed {
            // A failure that a receive completion has reported needs no event.
            let event = match verdict {
                _ if qp.responder.receive.is_some_and(|receive| receive.failure.is_some()) => None,
                Verdict::AccessError => Some(event_type::WQ_ACCESS_ERROR),
                Verdict::InvalidRequest => Some(event_type::WQ_INVAL_REQ_ERROR),
                _ => Some(event_type::WQ_CATAS_ERROR),
            };
            self.fail_qp(qp, event);
        }
    }
}
