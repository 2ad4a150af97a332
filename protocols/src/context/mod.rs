//! What all of a program's workers share: settings, a helper thread, and a card if there is one.

mod builder;
mod helper;
#[cfg(feature = "model")]
mod model;
mod open;
mod shared;

use std::fmt;
use std::sync::Arc;

use bellpull_provider::Device;

pub use builder::ContextBuilder;
pub(crate) use builder::Settings;
pub(crate) use helper::Helper;
pub(crate) use open::{PEER_TIMEOUTS, SECRETS, WINDOWS};
use shared::{Embedded, Shared, Simulation};

use crate::mailbox::lock;
use crate::transport::Sentinel;
use crate::{Buffer, Result, Worker};

/// The way to the transports, with an open card if there is one. Clones share it, on any thread; it
/// closes when the last clone, worker and registered buffer are gone.
#[derive(Clone)]
pub struct Context {
    pub(crate) helper: Option<Arc<Helper>>,
    pub(crate) shared: Arc<Shared>,
    warnings: Arc<[String]>,
}

impl Context {
    /// Opens with the default settings: shared memory, TCP, and the first card with an active port,
    /// if there is one: an mlx5 one before any other. It never takes the model.
    /// [`BELLPULL_*` variables](ContextBuilder) change these defaults.
    pub fn new() -> Result<Self> {
        Self::builder().open()
    }

    /// Opens `mlx5_0[:PORT]`, `vfio:0000:3b:00.0`, `verbs:NAME[:PORT]`, or with the feature `model`,
    /// `model:PROFILE` or `model:FILE.toml`. Connections then take that card alone.
    pub fn open(device: &str) -> Result<Self> {
        Self::builder().device(device).open()
    }

    /// Settings to change before opening.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// What the operator should hear of the environment, though the context opened: a `BELLPULL_*`
    /// name that this release does not have, or settings for a card when none could be used. The
    /// library prints nothing, so a program with no `tracing` subscriber should show these.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Makes a worker, for one thread. It registers about 5 MiB with the card for RC and DC,
    /// and 3 MiB for UD, when it first needs each.
    pub fn worker(&self) -> Result<Worker> {
        self.shared.failure.get().map_or_else(|| Worker::new(self), |error| Err(error.clone()))
    }

    /// A registered buffer of `len` zero bytes: faulted in, on the card's NUMA node, and on huge
    /// pages where there are any. [`Buffer::split_off`] cuts it into a pool.
    pub fn alloc(&self, len: usize) -> Result<Buffer> {
        let mut buffer = Buffer::in_block(len, |len| self.shared.block(len))?;
        self.register(&mut buffer).map(|()| buffer)
    }

    /// As [`alloc`](Self::alloc), in memory that a peer on this host can map. A large message from
    /// it is copied once with no system call, or [viewed](crate::Worker::view) with no copy. A peer
    /// that has been sent a part of it can read all of it until it is dropped. It holds a
    /// descriptor and has small pages, so make few, and cut them up.
    pub fn alloc_shared(&self, len: usize) -> Result<Buffer> {
        let mut buffer = Buffer::in_pool(len)?;
        self.register(&mut buffer).map(|()| buffer)
    }

    /// Registers a buffer now, with every buffer that shares its memory, so that no send or
    /// receive has to.
    pub fn register(&self, buffer: &mut Buffer) -> Result<()> {
        let registered = self.device().map_or(Ok(()), |device| buffer.register(device));
        // No request caused this, so none counts it.
        buffer.take_lookup();
        registered
    }

    /// The number of the queue pair on which the helper answers UD's pings, or 0 with no helper.
    pub(crate) fn sentinel(&self) -> Result<u32> {
        if self.helper.is_none() {
            return Ok(0);
        }
        let mut sentinel = lock(&self.shared.sentinel);
        let made = sentinel
            .take()
            .map_or_else(|| Sentinel::new(self.shared.device.get()?, self.shared.qkey), Ok)?;
        Ok(sentinel.insert(made).qpn())
    }

    /// The card, if it has one: for its name, or for raw queues.
    pub fn device(&self) -> Option<&Device> {
        self.shared.device.any()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({})", self.shared.device)
    }
}
