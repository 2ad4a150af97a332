//! An open card, and what its workers share.

mod builder;
mod helper;
#[cfg(feature = "model")]
mod model;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use bellpull_provider::Device;
use bellpull_provider::internal::{Engine, Event};

pub use builder::ContextBuilder;
pub(crate) use builder::Settings;
pub(crate) use helper::Helper;

use crate::mailbox::{Mailbox, Note, lock};
use crate::{Buffer, Error, Result, Worker};

/// An open card. Clones share it, on any thread; it closes when the last clone, worker and
/// registered buffer are gone.
#[derive(Clone)]
pub struct Context {
    pub(crate) helper: Option<Arc<Helper>>,
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub device: Device,
    pub settings: Settings,
    pub embedded: Option<Embedded>,
    pub workers: Mutex<Vec<&'static Mailbox>>,
    failure: OnceLock<Error>,
}

/// A software card, which runs only when someone turns it.
pub(crate) struct Embedded {
    engine: Arc<dyn Engine>,
    /// A worker has turned it since the helper last looked.
    attended: AtomicBool,
}

impl Embedded {
    pub fn turn(&self) -> bool {
        self.attended.store(true, Ordering::Relaxed);
        self.engine.turn()
    }
}

impl Shared {
    /// Does the card's upkeep, and tells every worker of failures.
    pub fn poll_events(&self) {
        // A bound, in case a failed card never runs out of events.
        for event in std::iter::from_fn(|| self.device.poll_event()).take(1024) {
            tracing::debug!(device = %self.device, ?event);
            match &event {
                Event::PortChanged { .. } | Event::LastWqeReached { .. } => continue,
                Event::CardFailed(error) if self.failure.set(error.clone()).is_err() => break,
                _ => {}
            }
            for mailbox in &*lock(&self.workers) {
                mailbox.post(Note::Card(event.clone()));
            }
        }
    }
}

impl Context {
    /// Opens the first mlx5 card with an active port, with the default settings. It never takes
    /// the model.
    pub fn new() -> Result<Self> {
        Self::builder().open()
    }

    /// Opens `mlx5_0`, `mlx5_0:PORT`, `vfio:0000:3b:00.0`, or with the feature `model`,
    /// `model:PROFILE` or `model:FILE.toml`.
    pub fn open(device: &str) -> Result<Self> {
        Self::builder().device(device).open()
    }

    /// Settings to change before opening.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// Makes a worker, for one thread. It registers about 5 MiB with the card.
    pub fn worker(&self) -> Result<Worker> {
        self.shared.failure.get().map_or_else(|| Worker::new(self), |error| Err(error.clone()))
    }

    /// A registered buffer of `len` zero bytes: faulted in, on the card's NUMA node, and on huge
    /// pages where there are any. [`Buffer::split_off`] cuts it into a pool.
    pub fn alloc(&self, len: usize) -> Result<Buffer> {
        Buffer::near(self.device(), len)
    }

    /// Registers a buffer now, with every buffer that shares its memory, so that no send or
    /// receive has to.
    pub fn register(&self, buffer: &mut Buffer) -> Result<()> {
        buffer.register(self.device())
    }

    /// The card, for its name or for raw queues.
    pub fn device(&self) -> &Device {
        &self.shared.device
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({})", self.device())
    }
}
