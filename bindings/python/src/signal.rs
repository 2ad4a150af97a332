//! How an operation learns that it should be polled again, or should stop.

use std::future::poll_fn;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Wake};
use std::thread::Thread;

use parking_lot::Mutex;
use pyo3::prelude::*;

/// Why the caller no longer wants to wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It still takes a result that is about to come.
    TimedOut,
    /// It is going to raise, so a message must be left for the next receive.
    Interrupted,
}

pub enum Sleeper {
    Thread(Thread),
    /// A coroutine, by its number at its event loop's bell.
    Coroutine(Arc<Rope>, u64),
}

#[derive(Default)]
pub struct Signal {
    is_woken: AtomicBool,
    sleeper: Mutex<Option<Sleeper>>,
    stop: Mutex<Option<Stop>>,
    /// The event loop is owed a turn.
    pub owes_turn: AtomicBool,
}

impl Signal {
    pub fn ring(&self) {
        self.is_woken.store(true, SeqCst);
        let sleeper = self.sleeper.lock().take();
        match sleeper {
            Some(Sleeper::Thread(thread)) => thread.unpark(),
            Some(Sleeper::Coroutine(rope, number)) => rope.pull(number),
            None => {}
        }
    }

    pub fn clear(&self) {
        self.is_woken.store(false, SeqCst);
    }

    pub fn is_woken(&self) -> bool {
        self.is_woken.load(SeqCst)
    }

    /// Names whom the next ring wakes. False if it has come already.
    pub fn leave_to(&self, sleeper: impl FnOnce() -> Sleeper) -> bool {
        let mut place = self.sleeper.lock();
        *place = (!self.is_woken()).then(sleeper);
        place.is_some()
    }

    pub fn stop(&self, why: Stop) {
        *self.stop.lock() = Some(why);
        self.ring();
    }

    fn stopped(&self) -> Option<Stop> {
        *self.stop.lock()
    }

    /// The future's output, or `None` once the caller has stopped and a last poll gives nothing.
    pub async fn unless_stopped<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        let last_poll = poll_fn(|task| {
            let is_last = self.stopped().is_some();
            match future.as_mut().poll(task) {
                Poll::Pending if is_last => Poll::Ready(None),
                poll => poll.map(Some),
            }
        });
        self.unless_interrupted(last_poll).await?
    }

    /// The future's output, or `None` with no further poll once that output would be lost.
    pub async fn unless_interrupted<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        poll_fn(|task| match self.stopped() {
            Some(Stop::Interrupted) => Poll::Ready(None),
            _ => future.as_mut().poll(task).map(Some),
        })
        .await
    }

    /// Gives the event loop the turn that it is owed. An operation awaits this when it has its place
    /// in the order, and before it has a result that a cancellation would lose.
    pub async fn give_way(&self) {
        poll_fn(|_| match self.owes_turn.swap(false, SeqCst) {
            true => {
                self.ring();
                Poll::Pending
            }
            false => Poll::Ready(()),
        })
        .await;
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

/// The other threads' end of a bell.
pub struct Rope {
    numbers: Mutex<Vec<u64>>,
    writer: UnixStream,
    /// It has one byte while there are numbers.
    reader: UnixStream,
}

impl Rope {
    fn pull(&self, number: u64) {
        let mut numbers = self.numbers.lock();
        if numbers.is_empty() {
            // The socket is empty, and its other end is ours.
            let _ = (&self.writer).write(&[0]);
        }
        numbers.push(number);
    }
}

/// The descriptor by which any thread wakes the coroutines of one event loop, without the GIL.
#[pyclass(frozen, module = "bellpull._native")]
pub struct Bell(pub Arc<Rope>);

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (writer, reader) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self(Arc::new(Rope { numbers: Mutex::default(), writer, reader })))
    }

    fn fileno(&self) -> i32 {
        self.0.reader.as_raw_fd()
    }

    /// The coroutines that were woken since the last call.
    fn take(&self) -> Vec<u64> {
        let mut numbers = self.0.numbers.lock();
        // It fails only if there was nothing to read.
        let _ = (&self.0.reader).read(&mut [0]);
        std::mem::take(&mut numbers)
    }
}
