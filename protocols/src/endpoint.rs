//! The name of a connection.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

/// The low bits of an endpoint are its slot in the worker.
const SLOT_BITS: u32 = 24;
/// The most endpoints that a worker can have.
pub(crate) const MOST: usize = 1 << SLOT_BITS;

/// One of a worker's connections. It is a plain value: the connection lasts until
/// [`Worker::close`](crate::Worker::close), or until the worker is dropped. After that, or with
/// another worker, using it is an error.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint(pub(crate) u64);

impl Endpoint {
    /// Belongs to no worker.
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn new(slot: u32) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(1);
        Self(MADE.fetch_add(1, Ordering::Relaxed) << SLOT_BITS | u64::from(slot))
    }

    #[inline(always)]
    pub(crate) fn slot(self) -> usize {
        self.0 as usize % MOST
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({})", self.0 >> SLOT_BITS)
    }
}

/// How far a connection that has not failed has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It is being set up. Sends wait for it.
    Connecting,
    /// It carries messages.
    Open,
    /// It is delivering what was sent before the close began.
    Closing,
    /// One side or the other closed it, and all that we sent arrived.
    Closed,
}
