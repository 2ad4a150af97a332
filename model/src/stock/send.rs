//! Running an Ethernet send queue: its requests complete, and its frames go nowhere.

use bellpull_driver::format::*;
use zerocopy::{FromBytes, IntoBytes};

use crate::device::Device;
use crate::queues::buffer::Buffer;
use crate::queues::cq::Completion;

pub(super) struct Sq {
    pub context: Vec<u8>,
    ring: Buffer,
    record: u64,
    /// The next basic block to run.
    next: u16,
}

impl Sq {
    pub fn new(context: &[u8], ring: Buffer, record: u64) -> Self {
        Self { context: context.to_vec(), ring, record, next: 0 }
    }

    pub fn enter(&mut self, state: u32) {
        sqc::STATE.set(&mut self.context, state);
        if state == wq_state::RST {
            self.next = 0;
        }
    }

    fn len(&self) -> u64 {
        1 << wq::LOG_WQ_SZ.get(sqc::WQ.of(&self.context))
    }
}

fn index_of(control: &CtrlSeg) -> u16 {
    (control.opmod_idx_opcode.get() >> wqe_ctrl::WQE_INDEX_SHIFT) as u16
}

/// A send doorbell for a number that is no queue pair. `written` is what reached the register.
///
/// It runs requests up to the one that rang, and no further: the kernel's write-combining test
/// needs to see that one taken from its BlueFlame copy, which differs from the ring's.
pub(crate) fn doorbell(device: &mut Device, uar: u32, sqn: u32, written: &[u8]) {
    let Some(sq) = device.stock.sqs.get(&sqn) else { return };
    let own_page = wq::UAR_PAGE.get(sqc::WQ.of(&sq.context)) == uar;
    let record = device.dma.read_record(sq.record + (dbr::SND * size_of::<u32>()) as u64);
    let (true, Ok(posted)) = (own_page, record) else { return };

    let mut rung = CtrlSeg::default();
    rung.as_mut_bytes().iter_mut().zip(written).for_each(|(to, from)| *to = *from);
    let copy = CtrlSeg::read_from_prefix(written).ok().filter(|_| written.len() >= wqe_size::BB);
    let first = sq.next;
    let waiting = u64::from((posted as u16).wrapping_sub(first)).min(sq.len());
    let last = u64::from(index_of(&rung).wrapping_sub(first));
    let mut done = 0;
    while done <= last && last < waiting {
        let copy = copy.filter(|_| done == last).map(|(control, _)| control);
        let Some(blocks) = run_next(device, sqn, copy) else { break };
        done += u64::from(blocks);
    }
}

/// Runs one request, and gives its length in basic blocks, or `None` if the queue has stopped.
fn run_next(device: &mut Device, sqn: u32, copy: Option<CtrlSeg>) -> Option<u16> {
    let sq = device.stock.sqs.get_mut(&sqn)?;
    if sqc::STATE.get(&sq.context) != wq_state::RDY {
        return None;
    }
    let mut control = CtrlSeg::default();
    let offset = u64::from(sq.next) % sq.len() * wqe_size::BB as u64;
    let read = sq.ring.read(&device.dma, offset, control.as_mut_bytes());
    let control = copy.unwrap_or(control);
    let opcode = (control.opmod_idx_opcode.get() & wqe_ctrl::OPCODE_MASK) as u8;
    let segments = (control.qpn_ds.get() & wqe_ctrl::DS_MASK) as usize;
    let blocks = (segments * wqe_size::DS).div_ceil(wqe_size::BB) as u16;
    let known = matches!(opcode, wqe_opcode::NOP | wqe_opcode::SEND | wqe_opcode::TSO);
    let valid = read.is_ok() && known && blocks > 0 && index_of(&control) == sq.next;

    let completion = Completion {
        opcode: if valid { cqe_opcode::REQ } else { cqe_opcode::REQ_ERR },
        syndrome: if valid { 0 } else { cqe_syndrome::LOCAL_QP_OP_ERR },
        qpn: sqn,
        user_index: sqc::USER_INDEX.get(&sq.context),
        wqe_counter: sq.next,
        wqe_opcode: opcode,
        ..Completion::default()
    };
    let cqn = sqc::CQN.get(&sq.context);
    if valid {
        sq.next = sq.next.wrapping_add(blocks);
    } else {
        sq.enter(wq_state::ERR);
    }
    if !valid || control.fm_ce_se & ctrl_flags::CQ_UPDATE != 0 {
        device.complete(cqn, &completion);
    }
    valid.then_some(blocks)
}
