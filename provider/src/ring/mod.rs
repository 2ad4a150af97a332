//! The three kinds of ring, as memory and counters. They know nothing of the card's objects.

pub(crate) mod completion;
pub(crate) mod copy;
pub(crate) mod recv;
pub(crate) mod send;

use std::sync::Arc;

use bellpull_driver::card::Ring;
use bellpull_driver::format::DataSeg;
use bellpull_driver::memory::Block;

use crate::{Error, ErrorKind, Result, Sge};

/// A doorbell record has a cache line to itself, on hosts with the longest.
const RECORD_LINE: usize = 128;

/// Memory for `len` bytes of entries, then `slack` bytes that only we use, then the record.
pub(crate) fn ring_memory(
    len: usize,
    slack: usize,
    block: impl FnOnce(usize) -> Result<Block>,
) -> Result<Ring> {
    let record_offset = (len + slack).next_multiple_of(RECORD_LINE);
    Ok(Ring { memory: Arc::new(block(record_offset + RECORD_LINE)?), len, record_offset })
}

fn entries(ring: &Ring, offset: usize) -> *mut u8 {
    ring.memory.as_ptr().as_ptr().wrapping_add(offset)
}

fn record(ring: &Ring, word: usize) -> *mut u32 {
    entries(ring, ring.record_offset).cast::<u32>().wrapping_add(word)
}

/// The same word. The compiler can no longer see how it was made, so it keeps it in one register,
/// and does not keep its parts to work it out again for each use. It must be in an `unsafe` block,
/// though its assembly is only a comment.
macro_rules! settled {
    ($value:expr) => {{
        let mut value = $value;
        #[allow(clippy::pointers_in_nomem_asm_block)]
        {
            std::arch::asm!("/* {0} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
        }
        value
    }};
}
use settled;

/// Writes a segment of a request, and returns where the next one goes.
///
/// # Safety
/// `at` must have room for a `T`.
#[inline(always)]
pub(crate) unsafe fn put<T>(at: *mut u8, segment: T) -> *mut u8 {
    // SAFETY: the caller's promise.
    unsafe {
        at.cast::<T>().write_unaligned(segment);
        at.add(size_of::<T>())
    }
}

impl Sge {
    /// The caller has checked that the length is neither 0 nor over the largest message.
    #[inline(always)]
    pub(crate) fn segment(&self) -> DataSeg {
        let addr = (self.address.expose_provenance() as u64).into();
        DataSeg { byte_count: (self.len as u32).into(), lkey: self.key.0.into(), addr }
    }
}

/// Copies a payload that came inside a completion entry to the ranges of its request. False if
/// they are too short.
///
/// # Safety
/// The segments must name memory that may be written.
unsafe fn scatter(mut payload: &[u8], segments: impl Iterator<Item = DataSeg>) -> bool {
    for segment in segments {
        let (part, rest) = payload.split_at(payload.len().min(segment.byte_count.get() as usize));
        let to = std::ptr::with_exposed_provenance_mut(segment.addr.get() as usize);
        // SAFETY: the caller's promise, and the part is no longer than the segment.
        unsafe { copy::copy_bytes(to, part) };
        payload = rest;
    }
    payload.is_empty()
}

/// How many of the ranges are not empty, and their total length, if both are within the limits.
/// An empty range gets no segment, because the card reads a length of 0 as 2 GiB.
#[inline(always)]
pub(crate) fn measure(sges: &[Sge], max_sges: usize, max_len: usize) -> Result<(usize, usize)> {
    let count = sges.iter().filter(|sge| sge.len > 0).count();
    let len = sges.iter().fold(0usize, |len, sge| len.saturating_add(sge.len));
    if count > max_sges {
        return Err(too_many(count, "ranges", max_sges));
    }
    if len > max_len {
        return Err(too_many(len, "bytes", max_len));
    }
    Ok((count, len))
}

#[cold]
pub(crate) fn too_many(count: usize, what: &str, limit: usize) -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        format!("{count} {what} in one work request: the limit is {limit}"),
    )
}
