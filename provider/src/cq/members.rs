//! The queues that complete on a CQ: their share of its entries, and the way from an entry to them.
//!
//! Entries are routed by QP number, since old cards give no user index.

use std::cell::Cell;
use std::collections::HashMap;
use std::ptr::NonNull;
use std::rc::{Rc, Weak};

use bellpull_driver::format::{ErrorCqe, cqe, cqe_flags, cqe_opcode, cqe_syndrome};

use super::Shared;
use crate::qp::Queue;
use crate::srq::SharedQueue;
use crate::{ErrorKind, Result};

/// What the entries of a destroyed queue pair have for a number. QP 0 is the subnet manager's.
pub(super) const GONE: u32 = 0;

const LINES: usize = 1024;
const NO_QPN: u32 = u32::MAX;

/// A direct-mapped cache of [`Members::queues`]. A queue takes its line away before it goes.
pub(super) struct Routes {
    qpns: [Cell<u32>; LINES],
    queues: [Cell<NonNull<Queue>>; LINES],
}

impl Default for Routes {
    fn default() -> Self {
        Self {
            qpns: [const { Cell::new(NO_QPN) }; _],
            queues: [const { Cell::new(NonNull::dangling()) }; _],
        }
    }
}

impl Routes {
    #[inline(always)]
    pub fn get(&self, qpn: u32) -> Option<&Queue> {
        let line = qpn as usize % LINES;
        // SAFETY: a line with a 24-bit number has a queue that is alive.
        (self.qpns[line].get() == qpn).then(|| unsafe { self.queues[line].get().as_ref() })
    }

    pub fn set(&self, queue: &Queue) {
        let line = queue.qpn() as usize % LINES;
        self.qpns[line].set(queue.qpn());
        self.queues[line].set(queue.into());
    }

    fn forget(&self, qpn: u32) {
        self.qpns[qpn as usize % LINES].set(NO_QPN);
    }
}

pub(super) struct Members {
    pub entries: u32,
    /// The entries that queue pairs have reserved.
    reserved: usize,
    /// The entries that queue pairs which are gone still fill.
    pub orphans: usize,
    pub queues: HashMap<u32, Weak<Queue>>,
    /// An index here stays good while there are orphans, whose entries hold it.
    pub srqs: Vec<Weak<SharedQueue>>,
}

impl Members {
    pub fn new(entries: u32) -> Self {
        Self { entries, reserved: 0, orphans: 0, queues: HashMap::new(), srqs: Vec::new() }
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
        let left = (members.entries as usize - 1)
            .saturating_sub(members.reserved + members.orphans + shared);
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
        self.routes.set(queue);
        members.queues.insert(queue.qpn(), Rc::downgrade(queue));
        if let Some(srq) = queue.srq().filter(|srq| members.index_of(srq).is_none()) {
            if members.orphans == 0 {
                members.srqs.retain(|other| other.strong_count() > 0);
            }
            members.srqs.push(Rc::downgrade(srq));
        }
    }

    /// Takes out the entries of a DC initiator that the card has reset. Marking them would not do:
    /// it needs its whole share of the ring again at once.
    pub fn discard(&self, queue: &Queue) {
        self.ring.discard(|entry| entry.sop_drop_qpn.get() & cqe::NUMBER_MASK == queue.qpn());
    }

    /// Forgets a queue pair that the card has destroyed. Its number may be reused at once, so the
    /// entries that it left behind are marked as no one's.
    pub fn remove(&self, queue: &Queue) {
        let mut members = self.members.borrow_mut();
        members.reserved -= queue.own_entries();
        members.queues.remove(&queue.qpn());
        self.routes.forget(queue.qpn());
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
            members.orphans += 1;
        }
    }
}
