//! Workers: making them, making progress, and sleeping.

use std::ffi::{CString, c_int};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::time::Duration;

use crate::active::Turn;
use crate::arguments::{needed, offer, place};
use crate::connect::Listener;
use crate::context::{CONTEXTS, Context};
use crate::counters::Counter;
use crate::endpoints::Endpoints;
use crate::handles::{Local, Named, Table};
use crate::request::Request;
use crate::status::{Result, Status, call};
use crate::tagged::Message;

/// One thread's queues and connections. Messages move only while it is being called. It may pass
/// from thread to thread, but only one may be in a call on it at a time.
pub struct Worker {
    // It goes first, so that the card has let go of a buffer before its handle can be freed.
    pub(crate) core: Core,
    pub(crate) endpoints: Endpoints,
    pub(crate) requests: Local<Request>,
    pub(crate) messages: Local<Message>,
    pub(crate) listeners: Local<Listener>,
    /// Set while a handler runs.
    pub(crate) turn: Option<NonNull<Turn<'static>>>,
    /// What C was last lent.
    pub(crate) route: [CString; 2],
    pub(crate) address: Vec<u8>,
    pub(crate) counters: Vec<Counter>,
}

/// A box in all but name: while a handler runs, it is the borrow that `dispatch` gave.
pub(crate) struct Core(pub NonNull<bellpull::Worker>);

impl std::ops::Deref for Core {
    type Target = bellpull::Worker;

    #[inline(always)]
    fn deref(&self) -> &bellpull::Worker {
        // SAFETY: it is the owner's pointer, or the innermost borrow of it.
        unsafe { self.0.as_ref() }
    }
}

impl std::ops::DerefMut for Core {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut bellpull::Worker {
        // SAFETY: as for `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and a worker is not freed while a handler runs.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Named for Worker {
    const NAME: &str = "worker";
    const BUSY: &str = "is in another call: only one thread may use it at a time";
}

pub(crate) static WORKERS: Table<Worker> = Table::new();

/// Runs the body of an exported function on a worker.
#[inline(always)]
pub(crate) fn call_on(worker: *mut Worker, body: impl FnOnce(&mut Worker) -> Result) -> Status {
    call(|| WORKERS.with(worker, body))
}

/// Wakes a worker from any thread. It may outlive the worker, and then does nothing.
pub struct Waker(bellpull::Waker);

impl Named for Waker {
    const NAME: &str = "waker";
}

static WAKERS: Table<Waker> = Table::new();

/// Makes a worker.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_worker_new(
    context: *const Context,
    worker: Option<&mut *mut Worker>,
) -> Status {
    call(|| {
        let out = place(worker, "worker")?;
        let core = Box::new(CONTEXTS.get(context)?.core.worker()?);
        *out = WORKERS.insert(Worker {
            core: Core(Box::leak(core).into()),
            endpoints: Endpoints::new(),
            requests: Local::new(),
            messages: Local::new(),
            listeners: Local::new(),
            turn: None,
            route: Default::default(),
            address: Vec::new(),
            counters: Vec::new(),
        })?;
        Ok(())
    })
}

/// Closes the worker's endpoints, all within one close time-out, and ends its listeners, requests
/// and messages. A buffer that is still in a request can then only be freed.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_worker_free(worker: *mut Worker) -> Status {
    let is_free = |worker: &Worker| match worker.turn {
        Some(_) => Err(Status::Busy.because(c"a handler cannot free its own worker")),
        None => Ok(()),
    };
    call(|| WORKERS.remove_if(worker, is_free).map(drop))
}

/// Does what can be done without waiting. `was_busy` (optional) says whether there was anything.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_progress(worker: *mut Worker, was_busy: Option<&mut bool>) -> Status {
    call_on(worker, |worker| {
        offer(was_busy, worker.core.progress());
        Ok(())
    })
}

/// Makes progress until there has been something to do, or a waker has been used. For a loop that
/// waits on many requests. BELLPULL_TIMED_OUT if neither happened.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_wait_for_work(worker: *mut Worker, timeout_ns: u64) -> Status {
    call_on(worker, |worker| match worker.core.wait_for_work(Duration::from_nanos(timeout_ns)) {
        true => Ok(()),
        false => Err(Status::TimedOut.because(c"there was nothing to do within the time-out")),
    })
}

/// One descriptor for poll or epoll, which becomes readable after bellpull_arm when the worker has
/// something to do. It is the worker's: never read or close it.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_descriptor(
    worker: *mut Worker,
    descriptor: Option<&mut c_int>,
) -> Status {
    call_on(worker, |worker| {
        *needed(descriptor, "descriptor")? = worker.core.descriptor()?.as_raw_fd();
        Ok(())
    })
}

/// Prepares to sleep on the descriptor. If it sets `may_sleep`, no wake-up is lost, as long as the
/// worker is not called before the sleep. Otherwise there is something to do: make progress.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_arm(worker: *mut Worker, may_sleep: Option<&mut bool>) -> Status {
    call_on(worker, |worker| {
        let out = needed(may_sleep, "may_sleep")?;
        *out = worker.core.arm()?;
        Ok(())
    })
}

/// Makes a waker for the worker.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_waker_new(
    worker: *mut Worker,
    waker: Option<&mut *mut Waker>,
) -> Status {
    call(|| {
        let out = place(waker, "waker")?;
        *out = WAKERS.insert(Waker(WORKERS.with(worker, |worker| Ok(worker.core.waker()))?))?;
        Ok(())
    })
}

/// Ends the worker's bellpull_wait_for_work, or its sleep on its descriptor. If it is doing neither,
/// the next one does not sleep. It takes a lock, so it is not for a signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_wake(waker: *const Waker) -> Status {
    call(|| WAKERS.get(waker).map(|waker| waker.0.wake()))
}

/// Frees a waker.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_waker_free(waker: *mut Waker) -> Status {
    call(|| WAKERS.remove(waker).map(drop))
}
