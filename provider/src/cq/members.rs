//! The queues that complete on a CQ: their share of its entries, and the way from an entry to them.
//!
//! Entries are routed by QP number, since old cards give no user index.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use bellpull_driver::format::{ErrorCqe, cqe, cqe_flags, cqe_opcode, cqe_syndrome};

use super::Shared;
use crate::qp::Queue;
use crate::srq::SharedQueue;
use crate::{ErrorKind, Result};

/// What the entries of a destroyed queue pair have for a number. QP 0 is the subnet manager's.
pub(super) const GONE: u32 = 0;

#[derive(Clone, Copy)]
pub(super) struct Route {
    pub qpn: u32,
    pub label: u32,
    /// Alive: a queue takes its route away before it goes.
    pub queue: *const Queue,
}

const NO_ROUTE: Route = Route { qpn: u32::MAX, label: 0, queue: std::ptr::null() };

/// A direct-mapped cache of [`Members::queues`].
pub(super) struct Routes([Cell<Route>; 1024]);

impl Default for Routes {
    fn default() -> Self {
        Self([const { Cell::new(NO_ROUTE) }; _])
    }
}

impl Routes {
    #[inline(always)]
    pub fn line(&self, qpn: u32) -> &Cell<Route> {
        &self.0[qpn as usize % self.0.len()]
    }
}

pub(super) struct Members {
    pub entries: u32,
    /// The entries that queue pairs have reserved, and that those which are gone still fill.
    pub reserved: usize,
    pub queues: HashMap<u32, Weak<Queue>>,
    /// An index here stays good while the SRQ lives.
    pub srqs: Vec<Weak<SharedQueue>>,
}

impl Members {
    pub fn new(entries: u32) -> Self {
        Self { entries, reserved: 0, queues: HashMap::new(), srqs: Vec::new() }
    }

    fn index_of(&self, srq: &Rc<SharedQueue>) -> Option<usize> {
        self.srqs.iter().position(|other| other.as_ptr() == Rc::as_ptr(srq))
    }
}

impl Shared {
    /// Checks that there are entries for a queue pair's `own` requests and for its SRQ's.
    pub fn check_room(&self, own: usize, srq: Option<&Rc<SharedQueue>>) -> Result<()> {
        let members = self.members.borrow();
        let shared: usize =
            members.srqs.iter().filter_map(Weak::upgrade).map(|srq| srq.ring.capacity()).sum();
        let new_srq = srq.filter(|srq| members.index_of(srq).is_none());
        let needed = own + new_srq.map_or(0, |srq| srq.ring.capacity());
        // One entry is kept spare. The card can then reuse an entry only after we have polled the
        // next one, which puts a barrier behind our reads of it.
        let left = (members.entries as usize - 1).saturating_sub(members.reserved + shared);
        if needed <= left {
            return Ok(());
        }
        let text = format_args!(
            "the completion queue has {left} of its {} entries left, and this queue pair needs {needed}. \
             Make another, or raise cq_depth",
            members.entries
        );
        Err(self.owned.device.error(ErrorKind::Exhausted, text))
    }

    pub fn add(&self, queue: &Rc<Queue>) {
        let mut members = self.members.borrow_mut();
        members.reserved += queue.own_entries();
        members.queues.insert(queue.qpn(), Rc::downgrade(queue));
        if let Some(srq) = queue.srq().filter(|srq| members.index_of(srq).is_none()) {
            members.srqs.push(Rc::downgrade(srq));
        }
    }

    /// Forgets a queue pair that the card has destroyed. Its number may be reused at once, so the
    /// entries that it left behind are marked as no one's.
    pub fn remove(&self, queue: &Queue) {
        let mut members = self.members.borrow_mut();
        members.reserved -= queue.own_entries();
        members.queues.remove(&queue.qpn());
        self.routes.line(queue.qpn()).set(NO_ROUTE);
        let srq = queue.srq().and_then(|srq| members.index_of(srq));
        for entry in self.ring.unread() {
            // SAFETY: an unread entry is ours, and any 64 bytes are an `ErrorCqe`.
            let entry = unsafe { &mut *entry.cast::<ErrorCqe>() };
            if entry.s_wqe_opcode_qpn.get() & cqe::NUMBER_MASK != queue.qpn() {
                continue;
            }
            let is_send =
                matches!(entry.op_own >> cqe::OPCODE_SHIFT, cqe_opcode::REQ | cqe_opcode::REQ_ERR);
            // A shared receive outlives the queue pair, so its owner must hear of it.
            let (opcode, srq) = match srq {
                Some(index) if !is_send => (cqe_opcode::RESP_ERR, index as u32),
                _ => (cqe_opcode::REQ_ERR, u32::MAX),
            };
            entry.op_own = opcode << cqe::OPCODE_SHIFT | entry.op_own & cqe_flags::OWNER;
            (entry.s_wqe_opcode_qpn, entry.srqn) = (GONE.into(), srq.into());
            (entry.syndrome, entry.vendor_err_synd) = (cqe_syndrome::WR_FLUSH_ERR, 0);
            members.reserved += 1;
        }
    }
}
