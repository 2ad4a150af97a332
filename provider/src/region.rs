//! Registered memory that comes with its own key.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Bound, RangeBounds};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use bellpull_driver::memory::Block;

use crate::{Access, Device, Error, ErrorKind, LocalKey, MemoryKey, Remote, Result, Sge};

/// Registered memory that the card or a peer may write at any time. So it has no slices: bytes are
/// copied in and out. A copy that races with the card may see some old bytes and some new.
///
/// It is made by [`Device::alloc`]. Dropping it frees the memory, so it must outlive the requests
/// that name it: make it before the queues.
pub struct Region {
    key: MemoryKey,
    block: ManuallyDrop<Block>,
    len: usize,
}

impl Device {
    /// Allocates and registers `len` zeroed bytes: faulted in, on the card's NUMA node, and on huge
    /// pages where there are any.
    pub fn alloc(&self, len: usize, access: Access) -> Result<Region> {
        let block = self.block(len)?;
        // SAFETY: the region keeps the block until the key is destroyed.
        let key =
            unsafe { self.register(NonNull::slice_from_raw_parts(block.as_ptr(), len), access) }?;
        Ok(Region { key, block: ManuallyDrop::new(block), len })
    }
}

impl Region {
    /// Its size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "a region is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its first byte, which is page-aligned.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.block.as_ptr().as_ptr()
    }

    /// The key for this card's own work requests.
    #[inline]
    pub fn local(&self) -> LocalKey {
        self.key.local()
    }

    /// Its start, for a peer.
    pub fn remote(&self) -> Remote {
        self.key.remote()
    }

    /// A range of it, for a work request.
    pub fn sge(&self, range: impl RangeBounds<usize>) -> Result<Sge> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            let text = format!("bytes {start}..{end} are outside a region of {}", self.len);
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        Ok(Sge::new(self.as_ptr().wrapping_add(start), end - start, self.local()))
    }

    fn at(&self, offset: usize, len: usize) -> Result<*mut u8> {
        Ok(self.sge(offset..offset.saturating_add(len))?.address)
    }

    /// Copies bytes out, from `offset`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let from = self.at(offset, into.len())?;
        // The card may have written since the last read, which the compiler cannot know.
        bellpull_driver::mmio::after_ownership_check();
        // SAFETY: the range is inside the block, and no slice of the block exists to overlap `into`.
        unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Copies bytes in, at `offset`.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let to = self.at(offset, bytes.len())?;
        // SAFETY: as in `read`, and `&mut self` keeps other threads out.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// Reads the 8-byte word at `offset` in one piece.
    pub fn load(&self, offset: usize) -> Result<u64> {
        Ok(self.word(offset)?.load(Ordering::Acquire))
    }

    /// Writes the 8-byte word at `offset` in one piece.
    pub fn store(&mut self, offset: usize, value: u64) -> Result<()> {
        self.word(offset)?.store(value, Ordering::Release);
        Ok(())
    }

    fn word(&self, offset: usize) -> Result<&AtomicU64> {
        if !offset.is_multiple_of(8) {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("offset {offset} is not a multiple of 8"),
            ));
        }
        // SAFETY: the word is aligned and inside the block, and plain writes need `&mut self`.
        Ok(unsafe { AtomicU64::from_ptr(self.at(offset, 8)?.cast()) })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        match self.key.owned.destroy() {
            // SAFETY: the block is not used again, by us or by the card.
            Ok(()) => unsafe { ManuallyDrop::drop(&mut self.block) },
            Err(error) => {
                tracing::warn!(%error, bytes = self.len, "leaking a region that the card can still reach")
            }
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes at {:p}, key {:#x})", self.len, self.as_ptr(), self.local().0)
    }
}
