//! Taking requests from the send ring, and completing them in order.

use std::collections::VecDeque;

use bellpull_driver::format::*;

use super::qp::{Qp, Service};
use crate::device::Device;
use crate::queues::Failure;
use crate::queues::cq::Completion;
use crate::queues::send::{self, Wqe};
use crate::wire::Psn;

/// The most that a CQE can carry.
const MAX_SCATTER: usize = 64;
pub(super) const ATOMIC_LEN: u64 = 8;

/// A request that has been taken from the ring and has not completed.
///
/// As on a card, its WQE stays in the ring, and is read again for every resend and every response.
#[derive(Clone, Copy)]
pub(super) struct Request {
    /// Its first block in the ring.
    pub index: u16,
    pub opcode: u8,
    pub signalled: bool,
    pub len: u32,
    /// Its packets, counted from the queue pair's first. A local request has none.
    pub first: u64,
    pub end: u64,
    pub failure: Option<Failure>,
}

impl Request {
    /// Whether the responder answers it with data, and not with a plain acknowledgement.
    pub fn fetches(&self) -> bool {
        matches!(self.opcode, wqe_opcode::RDMA_READ | wqe_opcode::ATOMIC_CS | wqe_opcode::ATOMIC_FA)
    }

    /// Whether its result arrives inside its CQE.
    pub fn scatters(&self, qp: &Qp) -> bool {
        self.fetches() && self.signalled && self.len as usize <= qp.scatter_results
    }
}

/// The sending half. Packets are counted in 64 bits, and only the wire sees their 24-bit numbers.
///
/// `acknowledged <= cursor <= sent <= assigned`.
pub(super) struct Requester {
    pub pending: VecDeque<Request>,
    /// How many of `pending` lie wholly before `cursor`, at least.
    pub passed: usize,
    first_psn: Psn,
    pub acknowledged: u64,
    /// The next packet to send. A retry moves it back.
    pub cursor: u64,
    /// The furthest that the cursor has been.
    pub sent: u64,
    /// The end of the last request taken.
    pub assigned: u64,
    /// How far `cursor` may run ahead of `acknowledged`.
    pub window: u64,
    /// The end of each read or atomic packet sent and not yet answered, and how many there may be.
    pub fetches: VecDeque<u64>,
    pub max_fetches: usize,
    /// Retries since the last progress.
    pub retries: u32,
    pub rnr_retries: u32,
    /// Waiting out a "receiver not ready".
    pub paused: bool,
    /// Resending, with no progress yet: further signs of the same gap are no news.
    pub recovering: bool,
    /// The result of the oldest request, if it is to arrive inside the CQE.
    pub result: [u8; MAX_SCATTER],
}

impl Default for Requester {
    fn default() -> Self {
        Self::new(&[], Psn::default(), 0)
    }
}

impl Requester {
    pub fn new(context: &[u8], first_psn: Psn, window: u32) -> Self {
        let max_fetches = 1 << qpc::LOG_SRA_MAX.get(context);
        let depth = (window as usize).min(1 << qpc::LOG_SQ_SIZE.get(context));
        Self {
            pending: VecDeque::with_capacity(depth),
            passed: 0,
            first_psn,
            acknowledged: 0,
            cursor: 0,
            sent: 0,
            assigned: 0,
            window: window.into(),
            fetches: VecDeque::with_capacity(depth.min(1) * max_fetches),
            max_fetches,
            retries: 0,
            rnr_retries: 0,
            paused: false,
            recovering: false,
            result: [0; MAX_SCATTER],
        }
    }

    pub fn psn(&self, packet: u64) -> Psn {
        self.first_psn.plus(packet as u32)
    }

    /// Gives the next request's first packet the number 0, as a DC session begins.
    pub fn restart_numbers(&mut self) {
        self.first_psn = Psn::new((self.assigned as u32).wrapping_neg());
    }

    /// Whether a request with these control flags must wait for earlier ones.
    fn is_fenced(&self, flags: u8) -> bool {
        match flags & ctrl_flags::FENCE_MASK {
            0 | ctrl_flags::INITIATOR_SMALL_FENCE => false,
            ctrl_flags::STRONG_ORDERING => !self.pending.is_empty(),
            _ => self.pending.iter().any(Request::fetches),
        }
    }
}

fn allows(service: Service, opcode: u8) -> bool {
    use wqe_opcode::*;
    match opcode {
        NOP => true,
        UMR => service.is_connected() || service == Service::Umr,
        SEND | SEND_IMM => service != Service::Umr,
        RDMA_WRITE | RDMA_WRITE_IMM => service.is_connected() || service == Service::Dci,
        SEND_INVAL | RDMA_READ | ATOMIC_CS | ATOMIC_FA => service.is_reliable(),
        _ => false,
    }
}

impl Device {
    /// Copies the WQE at `index`. A BlueFlame copy of it, if one has just come, is what runs.
    pub(super) fn read_wqe(&self, qp: &Qp, index: u16, wqe: &mut Wqe) -> Result<(), Failure> {
        match &self.doorbells.current {
            Some(copy) if send::is_at(&copy.control(), qp.number, index) => {
                wqe.bytes[..copy.bytes().len()].copy_from_slice(copy.bytes());
            }
            _ => qp.sends.read(&self.dma, index, wqe)?,
        }
        match wqe.is_at(qp.number, index) {
            true => Ok(()),
            false => {
                Err(Failure::malformed("the WQE names another QP or another place in the ring"))
            }
        }
    }

    /// Takes the next request from the ring into `wqe`, if there is one and it may start.
    pub(super) fn take_request(&mut self, qp: &mut Qp, wqe: &mut Wqe) -> bool {
        let (index, waiting) = (qp.sends.taken, qp.sends.waiting());
        let pending = &qp.requester.pending;
        if waiting == 0 || pending.len() == pending.capacity() {
            return false;
        }
        let oldest = pending.front().map_or(index, |request| request.index);
        let read = match qp.sends.posted.wrapping_sub(oldest) > qp.sends.blocks {
            true => Err(Failure::malformed("more is posted than the send ring holds")),
            false => self.read_wqe(qp, index, wqe),
        };
        let flags = wqe.control().fm_ce_se;
        if read.is_ok() && (qp.requester.is_fenced(flags) || self.awaits_its_session(qp, wqe)) {
            return false;
        }
        for observer in self.observers.iter_mut().filter(|_| read.is_ok()) {
            observer.send_wqe(qp.number, &wqe.bytes[..wqe.len()]);
        }
        let outcome = read.and_then(|()| self.start_request(qp, wqe));
        let (len, packets) = outcome.unwrap_or_default();
        let requester = &mut qp.requester;
        requester.pending.push_back(Request {
            index,
            opcode: wqe.opcode(),
            signalled: flags & ctrl_flags::CQ_UPDATE != 0,
            len,
            first: requester.assigned,
            end: requester.assigned + packets,
            failure: outcome.err(),
        });
        requester.assigned += packets;
        qp.sends.taken = index.wrapping_add(wqe.blocks().min(waiting));
        true
    }

    /// Checks a request and runs it if it is local. Gives its length in bytes and in packets.
    fn start_request(&mut self, qp: &mut Qp, wqe: &Wqe) -> Result<(u32, u64), Failure> {
        let opcode = wqe.opcode();
        if wqe.len() == 0 || wqe.len() > self.cap(cmd_hca_cap::MAX_WQE_SZ_SQ) as usize {
            return Err(Failure::malformed("the WQE is empty, or over max_wqe_sz_sq"));
        }
        let is_dc = qp.service == Service::Dci;
        if is_dc && wqe.len() > self.cap(cmd_hca_cap::MAX_WQE_SZ_SQ_DC) as usize {
            return Err(Failure::malformed("the WQE is over max_wqe_sz_sq_dc"));
        }
        if wqe.blocks() > qp.sends.waiting() {
            return Err(Failure::malformed("the doorbell record covers only part of the WQE"));
        }
        if !allows(qp.service, opcode) {
            return Err(Failure::malformed("this kind of QP has no such opcode"));
        }
        match opcode {
            wqe_opcode::NOP => return Ok((0, 0)),
            wqe_opcode::UMR => {
                return self.run_umr(qp, wqe.control().imm.get(), wqe.body()).map(|()| (0, 0));
            }
            _ => {}
        }
        let data = wqe.segments(qp.service.has_vectors())?.data;
        let len = data.total_len()?;
        let atomic = matches!(opcode, wqe_opcode::ATOMIC_CS | wqe_opcode::ATOMIC_FA);
        if (atomic || opcode == wqe_opcode::RDMA_READ) && data.has_inline() {
            return Err(Failure::malformed("an inline segment cannot take data"));
        }
        if atomic && self.cap(cmd_hca_cap::ATOMIC) == 0 {
            return Err(Failure::malformed("the card has no atomics"));
        }
        let too_long = qp.service.is_datagram() && len > qp.mtu.into() || len > qp.max_message();
        if too_long || atomic && len != ATOMIC_LEN {
            let reason = "the message is over log_msg_max or the MTU, or an atomic is not 8 bytes";
            return Err(Failure::new(cqe_syndrome::LOCAL_LENGTH_ERR, reason));
        }
        if is_dc {
            self.join_session(qp, wqe)?;
        }
        Ok((len as u32, len.div_ceil(qp.mtu.into()).max(1)))
    }

    /// Completes the requests at the front that are done. One that failed ends the send queue.
    pub(super) fn retire_requests(&mut self, qp: &mut Qp) {
        while let Some(&request) = qp.requester.pending.front() {
            if request.failure.is_some() {
                return self.fail_sends(qp);
            }
            if request.end > qp.requester.acknowledged {
                return;
            }
            qp.requester.pending.pop_front();
            qp.requester.passed = qp.requester.passed.saturating_sub(1);
            if request.signalled {
                let result = qp.requester.result;
                let scattered = if request.scatters(qp) { request.len as usize } else { 0 };
                let completion = Completion {
                    opcode: cqe_opcode::REQ,
                    wqe_counter: request.index,
                    wqe_opcode: request.opcode,
                    byte_count: request.len,
                    scattered: &result[..scattered],
                    ..Completion::default()
                };
                self.complete_for(qp, completion);
            }
        }
    }
}
