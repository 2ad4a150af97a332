//! Receive rings: a queue pair's own, or shared.

use bellpull_driver::format::*;
use zerocopy::FromBytes;

use super::Failure;
use super::buffer::Buffer;
use super::send::Data;
use crate::host::Dma;

pub(crate) const MAX_RECEIVE_WQE: usize = 512;

/// How a ring's WQEs follow each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Cyclic,
    /// In turn, although each starts with a link.
    CyclicWithLinks,
    /// By the link at the start of each.
    Linked,
}

impl Order {
    pub fn header_len(self) -> usize {
        if self == Self::Cyclic { 0 } else { size_of::<SrqNextSeg>() }
    }
}

pub(crate) struct ReceiveRing {
    buffer: Buffer,
    record: u64,
    log_size: u32,
    log_stride: u32,
    order: Order,
    pub pd: u32,
    /// How many WQEs have been taken.
    pub taken: u16,
    /// The next of a linked list.
    head: u16,
}

pub(crate) struct Srq {
    pub context: Vec<u8>,
    pub ring: ReceiveRing,
    /// An event is due when fewer WQEs than this are left; 0 once it has come.
    pub low_water: u32,
}

/// A copy of one receive WQE.
pub(crate) struct ReceiveWqe {
    bytes: [u8; MAX_RECEIVE_WQE],
    len: usize,
    header_len: usize,
}

impl ReceiveWqe {
    pub fn new() -> Self {
        Self { bytes: [0; MAX_RECEIVE_WQE], len: 0, header_len: 0 }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Its buffers. A list that does not fill the WQE ends with a segment of the invalid key.
    pub fn buffers(&self) -> Data<'_> {
        let list = &self.bytes[self.header_len..self.len];
        let segments = <[DataSeg]>::ref_from_bytes(list).unwrap_or_default();
        let end = segments.iter().position(|segment| segment.lkey.get() == wqe_data::INVALID_LKEY);
        Data(&list[..end.unwrap_or(segments.len()) * size_of::<DataSeg>()])
    }
}

impl ReceiveRing {
    pub fn new(
        buffer: Buffer,
        record: u64,
        log_size: u32,
        log_stride: u32,
        order: Order,
        pd: u32,
    ) -> Self {
        Self { buffer, record, log_size, log_stride, order, pd, taken: 0, head: 0 }
    }

    /// How many WQEs are posted and not taken.
    pub fn waiting(&self, dma: &Dma) -> Result<u16, Failure> {
        let posted = dma.read_record(self.record);
        let posted =
            posted.map_err(|_| Failure::malformed("the receive record is not open to the card"))?;
        let waiting = (posted as u16).wrapping_sub(self.taken);
        if u32::from(waiting) > 1 << self.log_size {
            return Err(Failure::malformed("more receives are posted than the ring holds"));
        }
        Ok(waiting)
    }

    /// Takes the next WQE, which must be posted, and gives the counter that its completion carries.
    pub fn take(&mut self, dma: &Dma, wqe: &mut ReceiveWqe) -> Result<u16, Failure> {
        let counter = if self.order == Order::Linked { self.head } else { self.taken };
        self.read(dma, counter, wqe)?;
        self.taken = self.taken.wrapping_add(1);
        if self.order == Order::Linked {
            // The link is followed now, which is why a list always keeps one WQE unposted.
            let link = SrqNextSeg::ref_from_prefix(&wqe.bytes);
            self.head = link.map_or(0, |(link, _)| link.next_wqe_index.get());
        }
        Ok(counter)
    }

    pub fn read(&self, dma: &Dma, counter: u16, wqe: &mut ReceiveWqe) -> Result<(), Failure> {
        let slot = u64::from(counter) & ((1 << self.log_size) - 1);
        (wqe.len, wqe.header_len) = (1 << self.log_stride, self.order.header_len());
        let read = self.buffer.read(dma, slot << self.log_stride, &mut wqe.bytes[..wqe.len]);
        read.map_err(|_| Failure::malformed("the receive ring is not open to the card"))
    }
}
