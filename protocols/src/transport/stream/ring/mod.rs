//! Records from one process to another, through a ring in memory that both have mapped.
//!
//! A record starts on a slot, and its word is written last. So the reader polls the very cache line
//! that a short message is in, and the two share no index but for the reader's seldom report of how
//! far it has come. A record that passes the end runs on into slack.
//!
//! The other process may write anything here at any time. So no reference into the ring exists but
//! to atomics, and every word is checked before it is believed.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub use reader::{Ahead, Reader};
pub use writer::Writer;

use crate::logic::frame::HEADER;
use crate::logic::record::{MAX_STREAM_FRAME, STAMP, STAMP_BITS, WORD};

/// With more than a core's own cache holds, the two sides take lines from the one that they share.
const SIZE: u64 = 1 << 20;
const SLOT: u64 = 32;
/// The bytes of a ring with its slack.
pub const SPAN: usize = SIZE as usize + (WORD + MAX_STREAM_FRAME).next_multiple_of(4096);
/// How far ahead of short records each side has the lines fetched.
const LEAD: u64 = 512;
/// The most of a record whose lines are asked for ahead of time.
const EXPECTED: usize = 1024;
/// The reader's states. To go to sleep it must see the last record, or the writer must see it asleep.
/// That takes a fence on both sides, but in a stream the reader has the kernel do the writer's.
const AWAKE: u32 = 0;
const STREAMING: u32 = 1;
const ASLEEP: u32 = 2;

#[repr(C, align(128))]
pub struct Apart<T>(pub T);

/// What the two ends of a ring share besides it. It starts as zeros.
#[repr(C)]
pub struct Lane {
    consumed: Apart<AtomicU64>,
    reader: Apart<AtomicU32>,
    writer_sleeps: Apart<AtomicU32>,
    /// Not 0 if the reader can have the kernel do that.
    has_barrier: AtomicU32,
}

/// A place in a ring.
#[derive(Clone, Copy)]
struct Cursor {
    ring: *mut u8,
    lane: *const Lane,
    at: u64,
}

#[inline(always)]
fn size_of_record(len: usize) -> u64 {
    ((WORD + len) as u64 + SLOT - 1) & !(SLOT - 1)
}

impl Cursor {
    #[inline(always)]
    fn record(&self, at: u64) -> *mut u8 {
        self.ring.wrapping_add((at % SIZE) as usize)
    }

    #[inline(always)]
    fn word(&self, at: u64) -> &AtomicU32 {
        // SAFETY: a record's place is aligned, and inside the ring.
        unsafe { AtomicU32::from_ptr(self.record(at).cast()) }
    }

    #[inline(always)]
    fn stamp(&self) -> u32 {
        if self.at & SIZE == 0 { STAMP } else { STAMP ^ STAMP_BITS }
    }

    #[inline(always)]
    fn frame(&self) -> ([u8; HEADER], *const u8) {
        let (mut header, record) = ([0; HEADER], self.record(self.at));
        // SAFETY: both are aligned, and within the record's first slot.
        let (kind, value) = unsafe {
            (
                AtomicU32::from_ptr(record.add(WORD).cast()),
                AtomicU64::from_ptr(record.add(8).cast()),
            )
        };
        header[..4].copy_from_slice(&kind.load(Relaxed).to_ne_bytes());
        header[4..].copy_from_slice(&value.load(Relaxed).to_ne_bytes());
        (header, record.wrapping_add(WORD + HEADER))
    }

    #[inline(always)]
    fn lane(&self) -> &Lane {
        // SAFETY: it is all atomics, and is mapped as long as the ring.
        unsafe { &*self.lane }
    }
}
