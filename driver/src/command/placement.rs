//! How a command tells firmware where memory is.

use super::request::invalid;
use crate::card::Ring;
use crate::error::Result;
use crate::format::adapter_page;

/// A doorbell record has a cache line to itself.
const RECORD_BYTES: usize = 64;

/// Pages of one size that follow each other in the card's address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageList {
    first: u64,
    count: u64,
    log_size: u32,
}

impl PageList {
    /// The pages of 2 to the `log_size` bytes, at least 4 KiB, that hold `len` bytes at `iova`.
    pub fn covering(iova: u64, len: usize, log_size: u32) -> Self {
        let first = iova >> log_size << log_size;
        Self { first, count: (iova - first + len as u64).div_ceil(1 << log_size), log_size }
    }

    /// The logarithm of a page's size in bytes, as a memory key wants it.
    pub fn log_size(&self) -> u32 {
        self.log_size
    }

    /// The logarithm of a page's size in the card's own pages, as a queue wants it.
    pub fn log_adapter_pages(&self) -> u32 {
        self.log_size - adapter_page::SHIFT as u32
    }

    /// The address of each.
    pub fn addresses(&self) -> impl Iterator<Item = u64> + use<> {
        let Self { first, count, log_size } = *self;
        (0..count).map(move |page| first + (page << log_size))
    }
}

/// Where a queue's [`Ring`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// At addresses of the card's own, for the function's owner.
    Pages {
        /// The entries, which start at the first page's start.
        entries: PageList,
        /// The doorbell record's address.
        record: u64,
    },
    /// In the umem with this id, which is the ring's whole memory: DevX allows no addresses.
    Umem(u32),
}

/// Firmware takes a ring's size from its context, and would read and write past a shorter one.
pub(super) fn check_ring(ring: &Ring, needed: usize) -> Result<()> {
    let Ring { len, record_offset, .. } = *ring;
    let size = ring.memory.bytes().len();
    if len < needed {
        return Err(invalid(format!("the queue needs {needed} bytes, and its ring has {len}")));
    }
    if record_offset < len || record_offset >= size || record_offset % RECORD_BYTES != 0 {
        return Err(invalid(format!(
            "a doorbell record at {record_offset} is not on a cache line between the {len} bytes \
             of entries and the end of the {size} bytes of memory"
        )));
    }
    Ok(())
}
