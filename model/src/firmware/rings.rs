//! Where a new queue's ring and doorbell record are: in listed pages, or in a umem.

use bellpull_driver::format::{adapter_page, cmd_status, wq};

use super::objects::{Handle, Kind};
use super::{Outcome, Refusal, check, require};
use crate::device::Device;
use crate::queues::buffer::{Buffer, Umem};

/// A context gives a ring's place in its first page in 64ths of a page.
const LOG_PAGE_PARTS: u32 = 6;
const RECORD_WORD: u64 = 4;

/// Where a mailbox says that a ring is.
pub(crate) enum RingSource<'a> {
    /// `log_page_size` counts from 4 KiB, and `list` is big-endian addresses.
    Pages {
        list: &'a [u8],
        log_page_size: u32,
        page_offset: u32,
    },
    Umem {
        id: u32,
        offset: u64,
    },
}

/// The memory of an RMP, SQ or RQ, and the objects that it is in.
pub(crate) struct WorkQueue {
    pub ring: Buffer,
    pub record: u64,
    pub uses: Vec<Handle>,
}

impl Device {
    pub(super) fn umem(&self, id: u32, uses: &mut Vec<Handle>) -> Outcome<&Umem> {
        uses.push((Kind::Umem, id));
        self.queues.umems.get(id).ok_or(Refusal::missing(Kind::Umem))
    }

    /// Finds a ring of `len` bytes, and adds what it depends on to `uses`.
    pub(super) fn ring(
        &self,
        source: RingSource<'_>,
        len: u64,
        card_writes: bool,
        uses: &mut Vec<Handle>,
    ) -> Outcome<Buffer> {
        match source {
            RingSource::Umem { id, offset } => {
                let umem = self.umem(id, uses)?;
                check(umem.writable || !card_writes, "the ring's umem is read-only")?;
                let ring = umem.buffer.slice(offset, len);
                let ring = ring.ok_or(Refusal::parameter("the ring runs past its umem"))?;
                check(ring.is_aligned(1 << LOG_PAGE_PARTS), "the ring is misaligned")?;
                Ok(ring)
            }
            RingSource::Pages { .. } if len == 0 => Ok(Buffer::default()),
            RingSource::Pages { list, log_page_size, page_offset } => {
                let shift = log_page_size + adapter_page::SHIFT as u32;
                let offset = u64::from(page_offset) << (shift - LOG_PAGE_PARTS);
                let count = (offset + len).div_ceil(1 << shift) as usize;
                let list = list.as_chunks::<8>().0;
                let listed = list.len() >= count;
                require(listed, cmd_status::BAD_INP_LEN_ERR, "too few pages for the ring")?;
                let pages = list[..count].iter().map(|&page| u64::from_be_bytes(page));
                Buffer::new(pages.collect(), shift, offset)
            }
        }
    }

    /// Finds a doorbell record of `words` words: at a bus address, or at an offset in a umem.
    pub(super) fn record(
        &self,
        umem: Option<u32>,
        address: u64,
        words: u64,
        uses: &mut Vec<Handle>,
    ) -> Outcome<u64> {
        let len = words * RECORD_WORD;
        let address = match umem {
            Some(id) => self.umem(id, uses)?.buffer.slice(address, len).map(|at| at.address(0)),
            None => Some(address).filter(|&address| address != 0),
        };
        let address = address.ok_or(Refusal::parameter("no doorbell record at that address"))?;
        check(address.is_multiple_of(len), "the doorbell record is misaligned")?;
        Ok(address)
    }

    /// Finds the memory that a `wq` context describes. The context is followed by its page list.
    pub(crate) fn work_queue(&self, context: &[u8]) -> Outcome<WorkQueue> {
        let mut uses = Vec::new();
        let source = if wq::WQ_UMEM_VALID.is_set(context) {
            RingSource::Umem {
                id: wq::WQ_UMEM_ID.get(context),
                offset: wq::WQ_UMEM_OFFSET.get(context),
            }
        } else {
            RingSource::Pages {
                list: wq::PAS.of(context),
                log_page_size: wq::LOG_WQ_PG_SZ.get(context),
                page_offset: wq::PAGE_OFFSET.get(context),
            }
        };
        let len = 1 << (wq::LOG_WQ_SZ.get(context) + wq::LOG_WQ_STRIDE.get(context));
        let ring = self.ring(source, len, false, &mut uses)?;
        let umem = wq::DBR_UMEM_VALID.is_set(context).then(|| wq::DBR_UMEM_ID.get(context));
        let record = self.record(umem, wq::DBR_ADDR.get(context), 1, &mut uses)?;
        Ok(WorkQueue { ring, record, uses })
    }
}
