//! A worker whose waits are futures.
//!
//! The futures make the progress themselves. One that has to wait becomes the *leader*, and polls
//! the worker for all, giving way to other tasks between batches. When nothing has happened for the
//! spin time, it hands over to the *driver*, which sleeps on the worker's descriptor. The driver
//! also takes over whenever no future has polled for a moment.

mod active;
mod alarm;
mod connect;
mod driver;
#[cfg(feature = "cuda")]
mod gpu;
mod pending;
mod seat;
mod sending;
mod shared;
mod sleepers;
mod transfer;

use std::fmt;
use std::sync::Arc;

pub use active::ActiveMessage;
use driver::Driver;
pub use pending::Pending;
use seat::Seat;
use shared::Shared;
use sleepers::Want;

use crate::{Context, Counters, Endpoint, Result, Worker};

/// A [`Worker`] for async code, on any executor. Tasks share it by reference, or in an `Arc`, and
/// its futures are `Send`. It makes progress whether or not any of them is being polled.
///
/// ```
/// use bellpull::{Buffer, Context};
///
/// # futures_executor::block_on(async {
/// let worker = Context::new()?.worker()?.into_async()?;
/// let listener = worker.listen("127.0.0.1:0")?;
/// let peer = worker.connect(listener.local_addr()).await?;
///
/// worker.send(peer, 7, b"ding dong").await?;
/// let message = worker.recv(7, Buffer::new(64)).await?;
/// assert_eq!(message.bytes(), b"ding dong");
/// worker.close(peer).await
/// # }).unwrap();
/// ```
///
/// Each call has the order, errors and limits of the worker's call of the same name. Those that take
/// a buffer start at once, and give a [`Pending`]. The others start when they are first polled. Any
/// future may be dropped, as by a time-out or a `select!`, and no message is lost by that.
///
/// Dropping it blocks while open endpoints are closed, as for a `Worker`. Await
/// [`close`](Self::close) first to avoid that.
pub struct AsyncWorker {
    // It goes first, so that the worker is dropped here and not in the background.
    driver: Driver,
    shared: Arc<Shared>,
    context: Context,
}

impl Worker {
    /// Makes it an [`AsyncWorker`] that needs no runtime. That has one thread, which sleeps, and
    /// runs on the processors that the calling thread may.
    pub fn into_async(self) -> Result<AsyncWorker> {
        AsyncWorker::new(self, Driver::on_thread)
    }

    /// Makes it an [`AsyncWorker`] that has a task on the current tokio runtime in the place of a
    /// thread. Its futures may never end once that runtime has shut down.
    ///
    /// # Panics
    /// Tokio does, if the runtime was built without `enable_io`.
    #[cfg(feature = "tokio")]
    pub fn into_tokio(self) -> Result<AsyncWorker> {
        AsyncWorker::new(self, Driver::on_tokio)
    }
}

impl AsyncWorker {
    fn new(worker: Worker, start: fn(&Arc<Shared>) -> Result<Driver>) -> Result<Self> {
        let (context, shared) = (worker.context.clone(), Arc::new(Shared::new(worker)?));
        Ok(Self { driver: start(&shared)?, shared, context })
    }

    /// The worker again, with its connections and the messages that wait. It first waits for the
    /// closes whose futures were dropped.
    pub fn into_blocking(self) -> Worker {
        let Self { driver, mut shared, .. } = self;
        // That waits for the driver to let go, so the first try succeeds.
        drop(driver);
        loop {
            match Arc::try_unwrap(shared) {
                Ok(shared) => return shared.into_worker(),
                Err(again) => shared = again,
            }
        }
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// As [`Worker::counters`]. Other tasks wait meanwhile.
    pub fn counters(&self) -> Counters {
        self.shared.look(Worker::counters)
    }

    /// As [`Worker::endpoint_counters`].
    pub fn endpoint_counters(&self, endpoint: Endpoint) -> Result<Counters> {
        self.shared.look(|worker| worker.endpoint_counters(endpoint))
    }

    /// Repeats `attempt` whenever what it last wanted has come.
    #[inline(always)]
    fn until<T>(
        &self,
        mut attempt: impl FnMut(&mut Worker) -> Result<T, Want>,
    ) -> impl Future<Output = T> {
        let mut seat = Seat::new(&self.shared);
        std::future::poll_fn(move |task| seat.poll(task, |worker| attempt(worker)))
    }
}

impl fmt::Debug for AsyncWorker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AsyncWorker({})", self.context.shared.device)
    }
}
