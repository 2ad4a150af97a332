//! Rings, written and read as libmlx5 does, with no care for speed.

use std::ptr::NonNull;
use std::sync::Arc;

use bellpull_driver::card::{Object, Path, Ring};
use bellpull_driver::format::*;
use bellpull_driver::memory::Block;
use zerocopy::{FromBytes, IntoBytes};

/// Memory that a card may use. The tests turn the cards themselves, so nothing races with them.
#[derive(Clone)]
pub struct Memory(pub Arc<Block>);

impl Memory {
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.0.bytes().len());
        // SAFETY: the range is inside the block.
        unsafe { self.0.as_ptr().add(offset).as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
    }

    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        assert!(offset + len <= self.0.bytes().len());
        // SAFETY: the range is inside the block.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().add(offset).as_ptr(), len) }.to_vec()
    }

    fn set_record(&self, ring: &Ring, word: usize, value: u32) {
        self.write(ring.record_offset + 4 * word, &value.to_be_bytes());
    }
}

pub struct Region {
    pub memory: Memory,
    pub key: Object,
    pub len: usize,
}

impl Region {
    pub fn bytes(&self) -> Vec<u8> {
        self.memory.read(0, self.len)
    }

    pub fn address(&self, offset: usize) -> u64 {
        (self.memory.0.as_ptr().addr().get() + offset) as u64
    }

    pub fn part(&self, offset: usize, len: usize) -> Vec<u8> {
        data(self.key.number, self.address(offset), len)
    }

    pub fn whole(&self) -> Vec<u8> {
        self.part(0, self.len)
    }

    pub fn remote(&self, offset: usize) -> Vec<u8> {
        remote(self.key.number, self.address(offset))
    }
}

pub fn data(key: u32, address: u64, len: usize) -> Vec<u8> {
    let segment =
        DataSeg { byte_count: (len as u32).into(), lkey: key.into(), addr: address.into() };
    segment.as_bytes().to_vec()
}

pub fn remote(key: u32, address: u64) -> Vec<u8> {
    RaddrSeg { raddr: address.into(), rkey: key.into(), ..Default::default() }.as_bytes().to_vec()
}

pub fn inline(bytes: &[u8]) -> Vec<u8> {
    let mut segment = [&(wqe_data::INLINE_SEG | bytes.len() as u32).to_be_bytes(), bytes].concat();
    segment.resize(segment.len().next_multiple_of(wqe_size::DS), 0);
    segment
}

pub fn operands(swap_add: u64, compare: u64) -> Vec<u8> {
    AtomicSeg { swap_add: swap_add.into(), compare: compare.into() }.as_bytes().to_vec()
}

pub fn datagram(path: &Path, qpn: u32, qkey: u32) -> Vec<u8> {
    let vector = path.address_vector();
    let segment = DatagramSeg {
        qkey: qkey.into(),
        dqp_dct: (qpn | wqe_data::EXTENDED_UD_AV).into(),
        stat_rate_sl: vector.stat_rate_sl,
        rlid: vector.rlid.into(),
        rmac: vector.rmac,
        tclass: vector.tclass,
        hop_limit: vector.hop_limit,
        grh_gid_fl: vector.grh_gid_fl.into(),
        rgid: vector.rgid,
        ..Default::default()
    };
    segment.as_bytes().to_vec()
}

/// A completion: the whole entry, and its last 64 bytes.
pub struct Done {
    pub bytes: Vec<u8>,
    pub cqe: Cqe,
}

impl Done {
    pub fn opcode(&self) -> u8 {
        self.cqe.op_own >> cqe::OPCODE_SHIFT
    }

    pub fn syndrome(&self) -> Option<u8> {
        let failed = matches!(self.opcode(), cqe_opcode::REQ_ERR | cqe_opcode::RESP_ERR);
        failed.then(|| ErrorCqe::read_from_bytes(self.cqe.as_bytes()).unwrap().syndrome)
    }

    pub fn len(&self) -> usize {
        self.cqe.byte_cnt.get() as usize
    }

    pub fn counter(&self) -> u16 {
        self.cqe.wqe_counter.get()
    }

    /// The payload, if it came inside the entry.
    pub fn scattered(&self) -> Option<&[u8]> {
        match self.cqe.op_own & (cqe_flags::INLINE_SCATTER_32 | cqe_flags::INLINE_SCATTER_64) {
            0 => None,
            cqe_flags::INLINE_SCATTER_32 => Some(&self.cqe.as_bytes()[..self.len()]),
            _ => Some(&self.bytes[..self.len()]),
        }
    }
}

pub struct Cq {
    pub object: Object,
    ring: Ring,
    stride: usize,
    consumed: usize,
}

impl Cq {
    pub fn new(object: Object, ring: Ring, stride: usize) -> Self {
        Self { object, ring, stride, consumed: 0 }
    }

    pub fn poll(&mut self) -> Option<Done> {
        let (memory, entries) = (Memory(self.ring.memory.clone()), self.ring.len / self.stride);
        let bytes = memory.read(self.consumed % entries * self.stride, self.stride);
        let done = Done { cqe: Cqe::read_from_suffix(&bytes).unwrap().1, bytes };
        let lap = (self.consumed / entries % 2) as u8;
        if done.opcode() == cqe_opcode::INVALID || done.cqe.op_own & cqe_flags::OWNER != lap {
            return None;
        }
        self.consumed += 1;
        memory.set_record(
            &self.ring,
            dbr::CQ_SET_CI,
            self.consumed as u32 & cq_doorbell::INDEX_MASK,
        );
        Some(done)
    }
}

/// A list of buffers, ended as one that does not fill its WQE must be.
fn scatter_list(buffers: &[Vec<u8>]) -> Vec<u8> {
    [buffers.concat(), data(wqe_data::INVALID_LKEY, 0, 0)].concat()
}

pub struct Qp {
    pub object: Object,
    pub cq: Cq,
    ring: Ring,
    sends_start: usize,
    register: NonNull<u8>,
    pub blocks_posted: u16,
    receives_posted: u16,
}

impl Qp {
    pub const LOG_BLOCKS: u8 = 7;
    pub const LOG_RECEIVES: u8 = 7;
    pub const LOG_STRIDE: u8 = 6;

    pub fn new(
        object: Object,
        ring: Ring,
        sends_start: usize,
        register: NonNull<u8>,
        cq: Cq,
    ) -> Self {
        Self { object, cq, ring, sends_start, register, blocks_posted: 0, receives_posted: 0 }
    }

    /// Writes a WQE and the doorbell record, and rings no doorbell.
    pub fn stage(&mut self, opcode: u8, flags: u8, imm: u32, segments: &[Vec<u8>]) {
        let body = segments.concat();
        let index = u32::from(self.blocks_posted) << wqe_ctrl::WQE_INDEX_SHIFT;
        let size = 1 + (body.len() / wqe_size::DS) as u32;
        let control = CtrlSeg {
            opmod_idx_opcode: (index | u32::from(opcode)).into(),
            qpn_ds: (self.object.number << wqe_ctrl::QPN_SHIFT | size).into(),
            fm_ce_se: flags,
            imm: imm.into(),
            ..Default::default()
        };
        let memory = Memory(self.ring.memory.clone());
        for block in [control.as_bytes(), &body].concat().chunks(wqe_size::BB) {
            let slot = usize::from(self.blocks_posted) % (1 << Self::LOG_BLOCKS);
            memory.write(self.sends_start + slot * wqe_size::BB, block);
            self.blocks_posted = self.blocks_posted.wrapping_add(1);
        }
        memory.set_record(&self.ring, dbr::SND, self.blocks_posted.into());
    }

    pub fn ring_doorbell(&self) {
        let word = u64::from(self.object.number << wqe_ctrl::QPN_SHIFT | 1);
        // SAFETY: the register is mapped for as long as its node lives.
        unsafe { self.register.cast::<u64>().write_volatile(word.to_be()) };
    }

    pub fn post_with(&mut self, opcode: u8, flags: u8, imm: u32, segments: &[Vec<u8>]) {
        self.stage(opcode, flags, imm, segments);
        self.ring_doorbell();
    }

    /// Posts a signalled request.
    pub fn post(&mut self, opcode: u8, segments: &[Vec<u8>]) {
        self.post_with(opcode, ctrl_flags::CQ_UPDATE, 0, segments);
    }

    pub fn post_receive(&mut self, buffers: &[Vec<u8>]) {
        let memory = Memory(self.ring.memory.clone());
        let slot = usize::from(self.receives_posted) % (1 << Self::LOG_RECEIVES);
        memory.write(slot << Self::LOG_STRIDE, &scatter_list(buffers));
        self.receives_posted = self.receives_posted.wrapping_add(1);
        memory.set_record(&self.ring, dbr::RCV, self.receives_posted.into());
    }
}

pub struct Srq {
    pub object: Object,
    ring: Ring,
    posted: u32,
}

impl Srq {
    pub const LOG_ENTRIES: u8 = 4;
    pub const STRIDE: usize = 64;

    pub fn new(object: Object, ring: Ring) -> Self {
        Self { object, ring, posted: 0 }
    }

    /// Posts the WQE at `index`, which must be the head of the list, and links it to `next`.
    pub fn post(&mut self, index: u16, next: u16, buffers: &[Vec<u8>]) {
        let memory = Memory(self.ring.memory.clone());
        let link = SrqNextSeg { next_wqe_index: next.into(), ..Default::default() };
        let wqe = [link.as_bytes(), &scatter_list(buffers)].concat();
        memory.write(usize::from(index) * Self::STRIDE, &wqe);
        self.posted += 1;
        memory.set_record(&self.ring, 0, self.posted);
    }
}
