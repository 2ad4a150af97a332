//! Completion queues: writing entries, overrun, and arming.

use bellpull_driver::format::*;
use zerocopy::IntoBytes;

use super::buffer::Buffer;
use crate::device::Device;
use crate::host::{Dma, DmaFault};

const CQE_LEN: usize = size_of::<Cqe>();
/// The most that fits in the first half of a 64-byte entry.
const SMALL_SCATTER: usize = 32;
const COUNTER_MASK: u32 = cq_doorbell::INDEX_MASK;

/// What one CQE says.
#[derive(Clone, Copy, Default)]
pub(crate) struct Completion<'a> {
    /// A `cqe_opcode`.
    pub opcode: u8,
    pub qpn: u32,
    /// The user index, or the SRQ's number where there is none.
    pub user_index: u32,
    pub wqe_counter: u16,
    pub wqe_opcode: u8,
    pub byte_count: u32,
    /// The immediate data, the invalidated key or the partition key.
    pub immediate: u32,
    pub source_lid: u16,
    pub flags_rqpn: u32,
    /// For the two error opcodes.
    pub syndrome: u8,
    pub solicited: bool,
    /// A payload that travels in the entry, in place of the buffers.
    pub scattered: &'a [u8],
    /// What the card saw in an Ethernet frame.
    pub frame: Option<&'a FrameCqe>,
}

impl Completion<'_> {
    pub fn is_error(&self) -> bool {
        matches!(self.opcode, cqe_opcode::REQ_ERR | cqe_opcode::RESP_ERR)
    }

    fn encode(&self, timestamp: u64, owner: u8) -> [u8; CQE_LEN] {
        let op_own = self.opcode << cqe::OPCODE_SHIFT | owner;
        let opcode_qpn = u32::from(self.wqe_opcode) << cqe::WQE_OPCODE_SHIFT | self.qpn;
        if self.is_error() {
            let entry = ErrorCqe {
                srqn: self.user_index.into(),
                syndrome: self.syndrome,
                vendor_err_synd: vendor_code(self.syndrome),
                s_wqe_opcode_qpn: opcode_qpn.into(),
                wqe_counter: self.wqe_counter.into(),
                op_own,
                ..Default::default()
            };
            return zerocopy::transmute!(entry);
        }
        let mut entry = Cqe {
            slid: self.source_lid.into(),
            flags_rqpn: self.flags_rqpn.into(),
            srqn_uidx: self.user_index.into(),
            imm_inval_pkey: self.immediate.into(),
            byte_cnt: self.byte_count.into(),
            timestamp: timestamp.into(),
            sop_drop_qpn: opcode_qpn.into(),
            wqe_counter: self.wqe_counter.into(),
            op_own: op_own | if self.solicited { cqe_flags::SOLICITED } else { 0 },
            ..self.frame.map_or_else(Cqe::default, |&frame| zerocopy::transmute!(frame))
        };
        match self.scattered.len() {
            0 => {}
            len @ 1..=SMALL_SCATTER => {
                entry.op_own |= cqe_flags::INLINE_SCATTER_32;
                // The fields of this half are lost, whatever the payload's length.
                entry.as_mut_bytes()[..SMALL_SCATTER].fill(0);
                entry.as_mut_bytes()[..len].copy_from_slice(self.scattered);
            }
            _ => entry.op_own |= cqe_flags::INLINE_SCATTER_64,
        }
        zerocopy::transmute!(entry)
    }
}

/// The vendor code that public reports show with a syndrome, if any does.
fn vendor_code(syndrome: u8) -> u8 {
    match syndrome {
        cqe_syndrome::LOCAL_PROT_ERR => vendor_syndrome::LOCAL_PROT,
        cqe_syndrome::WR_FLUSH_ERR => vendor_syndrome::FLUSHED,
        cqe_syndrome::REMOTE_INVAL_REQ_ERR => vendor_syndrome::REMOTE_INVAL_REQ,
        cqe_syndrome::REMOTE_ACCESS_ERR => vendor_syndrome::REMOTE_ACCESS,
        cqe_syndrome::TRANSPORT_RETRY_EXC_ERR => vendor_syndrome::RETRY_EXC,
        cqe_syndrome::REMOTE_ABORTED_ERR => vendor_syndrome::REMOTE_ABORTED,
        _ => 0,
    }
}

fn sequence_of(word: u32) -> u32 {
    word >> cq_doorbell::SEQUENCE_SHIFT & cq_doorbell::SEQUENCE_MASK
}

pub(crate) struct CqRing {
    pub buffer: Buffer,
    pub log_size: u32,
    /// 64 or 128. The entry proper is the last 64 bytes.
    pub stride: u64,
}

pub(crate) struct Cq {
    context: [u8; cqc::BYTES],
    pub ring: CqRing,
    record: u64,
    producer: u32,
    /// As last read from the doorbell record.
    consumer: u32,
    /// The producer counter just after the latest solicited or failed entry.
    solicited: Option<u32>,
    /// A `cq_arm_state`.
    armed: u32,
    /// The sequence number of the latest request for an event, once there has been one.
    sequence: Option<u32>,
    /// A `cq_status`. A queue that has failed takes no more entries.
    status: u32,
}

impl Cq {
    pub fn new(context: &[u8], ring: CqRing, record: u64) -> Self {
        let context = context.first_chunk().copied().unwrap_or([0; cqc::BYTES]);
        let (armed, status) = (cq_arm_state::FIRED, cq_status::OK);
        let (solicited, sequence) = (None, None);
        Self { context, ring, record, producer: 0, consumer: 0, solicited, armed, sequence, status }
    }

    pub fn context(&self) -> [u8; cqc::BYTES] {
        let mut context = self.context;
        cqc::STATUS.set(&mut context, self.status);
        cqc::ST.set(&mut context, self.armed);
        cqc::LOG_CQ_SIZE.set(&mut context, self.ring.log_size);
        cqc::PRODUCER_COUNTER.set(&mut context, self.producer & COUNTER_MASK);
        cqc::CONSUMER_COUNTER.set(&mut context, self.consumer);
        context
    }

    pub fn read_consumer(&mut self, dma: &Dma) {
        let address = self.record + (dbr::CQ_SET_CI * size_of::<u32>()) as u64;
        self.consumer = dma.read_record(address).map_or(self.consumer, |word| word & COUNTER_MASK);
    }

    pub fn outstanding(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer) & COUNTER_MASK
    }

    fn has_room(&mut self, dma: &Dma) -> bool {
        if self.outstanding() >> self.ring.log_size != 0 {
            self.read_consumer(dma);
        }
        self.outstanding() >> self.ring.log_size == 0 || cqc::OI.is_set(&self.context)
    }

    fn write(&mut self, dma: &Dma, completion: &Completion<'_>, now: u64) -> Result<(), DmaFault> {
        let CqRing { buffer, log_size, stride } = &self.ring;
        let start = (u64::from(self.producer) & ((1 << log_size) - 1)) * stride;
        if completion.scattered.len() > SMALL_SCATTER {
            dma.write(buffer.address(start), completion.scattered)?;
        }
        let entry = completion.encode(now, (self.producer >> log_size & 1) as u8);
        dma.publish(buffer.address(start + stride - CQE_LEN as u64), &entry)?;
        self.producer = self.producer.wrapping_add(1);
        Ok(())
    }

    /// The request in the doorbell record, if it is the next in sequence.
    fn recorded_request(&self, dma: &Dma) -> Option<u32> {
        let next = self.sequence.map_or(0, |last| (last + 1) & cq_doorbell::SEQUENCE_MASK);
        let word =
            dma.read_record(self.record + (dbr::CQ_ARM_DB * size_of::<u32>()) as u64).ok()?;
        (self.armed == cq_arm_state::FIRED && sequence_of(word) == next).then_some(word)
    }

    /// Disarms the queue, and says which event queue is to hear of it.
    fn fire(&mut self) -> u32 {
        self.armed = cq_arm_state::FIRED;
        cqc::C_EQN_OR_APU_ELEMENT.get(&self.context)
    }
}

impl Device {
    /// Writes a CQE, and says whether it could. If not, the queue has failed for good.
    pub(crate) fn complete(&mut self, cqn: u32, completion: &Completion<'_>) -> bool {
        let timestamp = self.ticks();
        let Some(cq) = self.queues.cqs.get_mut(cqn).filter(|cq| cq.status == cq_status::OK) else {
            return false;
        };
        if !cq.has_room(&self.dma) {
            cq.status = cq_status::CQ_OVERFLOW;
            self.statistics.cq_overruns += 1;
            self.cq_error_event(cqn, cq_error::CQ_OVERRUN);
            return false;
        }
        if cq.write(&self.dma, completion, timestamp).is_err() {
            cq.status = cq_status::CQ_WRITE_FAIL;
            self.cq_error_event(cqn, cq_error::CQ_ACCESS_VIOLATION_ERROR);
            return false;
        }
        let urgent = completion.solicited || completion.is_error();
        if urgent {
            cq.solicited = Some(cq.producer);
        }
        if cq.armed == cq_arm_state::NOTIFICATION_REQUEST_ARMED
            || cq.armed == cq_arm_state::SOLICITED_NOTIFICATION_REQUEST_ARMED && urgent
        {
            let eqn = cq.fire();
            self.completion_event(eqn, cqn);
        }
        true
    }

    /// A CQ doorbell. If the entry that it waits for is there already, the event comes at once.
    pub(crate) fn arm_cq(&mut self, uar: u32, cqn: u32, word: u32) {
        let cq = self.queues.cqs.get_mut(cqn & cqe::NUMBER_MASK);
        let Some(cq) = cq.filter(|cq| cqc::UAR_PAGE.get(&cq.context) == uar) else { return };
        // A request that has had its event is a repeat, sent before software saw that event.
        let is_repeat = cq.sequence.replace(sequence_of(word)) == Some(sequence_of(word));
        if is_repeat && cq.armed == cq_arm_state::FIRED {
            return;
        }
        let ahead = |counter: u32| counter.wrapping_sub(word) & COUNTER_MASK;
        let unread = ahead(cq.producer);
        let due = if word & cq_doorbell::REQ_NOT_SOL == 0 {
            cq.armed = cq_arm_state::NOTIFICATION_REQUEST_ARMED;
            unread > 0
        } else {
            if cq.armed == cq_arm_state::FIRED {
                cq.armed = cq_arm_state::SOLICITED_NOTIFICATION_REQUEST_ARMED;
            }
            cq.solicited.is_some_and(|after| (1..=unread).contains(&ahead(after)))
        };
        if due {
            let eqn = cq.fire();
            self.completion_event(eqn, cqn & cqe::NUMBER_MASK);
        }
    }

    /// Reads the doorbell record of every completion queue on a UAR, for a host in which one
    /// store to the CQ doorbell can replace another.
    pub(crate) fn arm_uar(&mut self, uar: u32) {
        for cqn in self.queues.cqs.numbers() {
            let cq = self.queues.cqs.get(cqn).filter(|cq| cqc::UAR_PAGE.get(&cq.context) == uar);
            if let Some(word) = cq.and_then(|cq| cq.recorded_request(&self.dma)) {
                self.arm_cq(uar, cqn, word);
            }
        }
    }

    /// Ends the old ring with a marker, up to which software copies, and goes on in the new one.
    pub(crate) fn resize_cq(&mut self, cqn: u32, ring: CqRing) {
        let marker = Completion { opcode: cqe_opcode::RESIZE_CQ, ..Completion::default() };
        if let Some(cq) = self.queues.cqs.get_mut(cqn) {
            if cq.write(&self.dma, &marker, 0).is_err() {
                cq.status = cq_status::CQ_WRITE_FAIL;
            }
            cq.ring = ring;
        }
    }
}
