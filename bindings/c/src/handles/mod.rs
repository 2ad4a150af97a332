//! Handles. One looks like a pointer to C, but is a serial number above an index into a table. So a
//! handle that is stale, of another kind or made up is refused, and never followed.

mod global;
mod local;

use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use global::{Claim, Table};
pub(crate) use local::Local;

use crate::status::Status;

const INDEX_BITS: u32 = 24;
/// The most handles in one table.
const MOST: usize = 1 << INDEX_BITS;

/// What errors call the things behind a kind of handle.
pub(crate) trait Named {
    const NAME: &str;
    /// Why one may be claimed already.
    const BUSY: &str = "is in use";
    /// Why one may have been left spoilt.
    const SPOILT: &str = "was in a call that panicked";
}

fn next_serial() -> u64 {
    static MADE: AtomicU64 = AtomicU64::new(0);
    MADE.fetch_add(1, Ordering::Relaxed)
}

/// Its top bit is set, so it is never NULL, and a program that follows it faults at once.
#[inline(always)]
fn handle<T>(serial: u64, index: usize) -> *mut T {
    std::ptr::without_provenance_mut((1 << 63 | serial << INDEX_BITS) as usize | index)
}

#[inline(always)]
fn index<T>(handle: *const T) -> usize {
    handle.addr() % MOST
}

#[cold]
fn unknown<T: Named>(handle: *const T, why: &str) -> Status {
    let why = if handle.is_null() { "is NULL" } else { why };
    Status::InvalidInput.saying(format_args!("the {} {why}", T::NAME))
}

#[cold]
fn too_many<T: Named>() -> Status {
    Status::Exhausted.saying(format_args!("all {MOST} {} handles are in use", T::NAME))
}
