//! A future that Python polls: from a thread that blocks, or from a coroutine.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bellpull::{Completion, Endpoint};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::{closed, timed_out};
use crate::memory::{self, Lent};
use crate::shared::{Engine, Shared};
use crate::signal::{Bell, Signal, Sleeper, Stop};
use crate::worker::Peer;

/// How often a blocked thread takes the GIL, to run the handlers of signals.
const SIGNALS: Duration = Duration::from_millis(50);
/// How long an operation that was stopped may take to give its buffer back.
const GRACE: Duration = Duration::from_secs(1);
/// How long a coroutine keeps its event loop, for an answer that may be about to come.
const SPIN: Duration = Duration::from_micros(30);
/// After so many spins in vain, only one in `RETRY` operations tries again.
const MISSES: u32 = 4;
const RETRY: u32 = 16;
/// The most operations between two turns of the event loop.
const STREAK: u32 = 64;
/// A poll that has not ended by then never will: the exiting interpreter has halted its thread.
const STUCK: Duration = Duration::from_secs(5);

/// An operation's result, before it has the GIL.
pub enum Value {
    Nothing,
    Peer(Endpoint),
    /// A message's source, tag and length.
    Filled(Endpoint, u64, usize),
    /// A message that is to be copied into `bytes`.
    Short(Completion),
    /// A message's source and tag, and the `bytes` that received it.
    Long(Endpoint, u64, Lent<Py<PyBytes>>),
}

impl Value {
    fn into_python(self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self {
            Self::Nothing => Ok(py.None()),
            Self::Peer(peer) => Peer(peer).into_py_any(py),
            Self::Filled(peer, tag, len) => (Peer(peer), tag, len).into_py_any(py),
            Self::Short(message) => {
                let bytes = PyBytes::new(py, message.bytes());
                (Peer(message.peer()), message.tag(), bytes).into_py_any(py)
            }
            Self::Long(peer, tag, bytes) => (Peer(peer), tag, bytes.take()).into_py_any(py),
        }
    }
}

enum State {
    Running(Pin<Box<dyn Future<Output = PyResult<Value>> + Send>>),
    Done(PyResult<Value>),
    Taken,
}

pub struct Task {
    /// Whoever polls holds it, and may want the GIL. So nobody else waits for it with the GIL.
    state: Mutex<State>,
    signal: Arc<Signal>,
    /// The listener whose close ends it.
    pub listener: Option<u64>,
}

impl Task {
    /// True once it has its result.
    fn poll(&self) -> bool {
        let mut state = self.state.lock();
        let State::Running(future) = &mut *state else { return true };
        self.signal.clear();
        let waker = Waker::from(self.signal.clone());
        let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) else {
            return false;
        };
        *state = State::Done(result);
        true
    }

    /// Drops the future, unless it has its result.
    pub fn end(&self, error: impl FnOnce() -> PyErr) {
        if let Some(mut state) = self.state.try_lock_for(STUCK)
            && matches!(*state, State::Running(_))
        {
            *state = State::Done(Err(error()));
            self.signal.ring();
        }
    }

    /// Polls for at most `time`, or until it has slept. True once it has its result. A signal that came
    /// during the sleep is thus handled before a poll can take a message.
    fn block(&self, time: Duration) -> bool {
        let mut start = None;
        while !self.poll() {
            let now = Instant::now();
            let Some(left) = time.checked_sub(now - *start.get_or_insert(now)) else {
                return false;
            };
            if self.signal.leave_to(|| Sleeper::Thread(std::thread::current())) {
                std::thread::park_timeout(left);
                return false;
            }
        }
        true
    }

    /// Blocks until it has its result, the time-out has passed, or a signal's handler raises.
    fn wait(&self, py: Python<'_>, timeout: Duration) -> PyResult<bool> {
        let (start, mut left) = (Instant::now(), timeout);
        while !py.detach(|| self.block(left.min(SIGNALS))) {
            py.check_signals()?;
            let Some(rest) = timeout.checked_sub(start.elapsed()) else { return Ok(false) };
            left = rest;
        }
        Ok(true)
    }
}

/// One operation. It starts at its first poll.
#[pyclass(frozen, generic, module = "bellpull._native")]
pub struct Op {
    shared: Arc<Shared>,
    task: Arc<Task>,
    id: u64,
}

impl Op {
    pub fn new<F: Future<Output = PyResult<Value>> + Send + 'static>(
        shared: &Arc<Shared>,
        listener: Option<u64>,
        make: impl FnOnce(Arc<Engine>, Arc<Signal>) -> F,
    ) -> PyResult<Self> {
        let (mut open, signal) = (shared.lock()?, Arc::<Signal>::default());
        if listener.is_some_and(|id| !open.listeners.contains_key(&id)) {
            return Err(closed("listener"));
        }
        let state = State::Running(Box::pin(make(open.engine.clone(), signal.clone())));
        let (id, task) = (open.next_id(), Arc::new(Task { state: state.into(), signal, listener }));
        open.tasks.insert(id, task.clone());
        Ok(Self { shared: shared.clone(), task, id })
    }

    /// Stops it, and waits a little for its buffer.
    fn wind_up(&self, py: Python<'_>, why: Stop) -> PyResult<()> {
        self.task.signal.stop(why);
        let waited = self.task.wait(py, GRACE);
        self.abandon(py);
        waited.map(drop)
    }

    /// Polls again and again, while the worker is not asleep and that has paid of late.
    fn spin(&self) -> bool {
        let misses = self.shared.misses.fetch_add(1, Relaxed);
        let start = Instant::now();
        while (misses < MISSES || misses.is_multiple_of(RETRY))
            && self.task.signal.is_woken()
            && start.elapsed() < SPIN
        {
            if self.task.poll() {
                self.shared.misses.store(0, Relaxed);
                return true;
            }
        }
        false
    }
}

#[pymethods]
impl Op {
    /// In seconds.
    #[classattr]
    const GRACE: f64 = GRACE.as_secs_f64();

    /// Blocks until it has ended, and gives its result.
    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let timeout = match timeout {
            Some(seconds) if seconds.is_nan() || seconds < 0.0 => {
                let text = format!("the time-out is {seconds}, and must be None or at least 0");
                return Err(PyValueError::new_err(text));
            }
            seconds => seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()),
        };
        match self.task.wait(py, timeout.unwrap_or(Duration::MAX)) {
            Ok(true) => {}
            Ok(false) => self.wind_up(py, Stop::TimedOut)?,
            Err(error) => return self.wind_up(py, Stop::Interrupted).and(Err(error)),
        }
        self.result(py)
    }

    /// A coroutine's first poll. True if it has its result.
    fn start(&self, py: Python<'_>) -> bool {
        let owes_turn = self.shared.streak.fetch_add(1, Relaxed) >= STREAK;
        self.task.signal.owes_turn.store(owes_turn, SeqCst);
        let is_done = py.detach(|| self.task.poll() || (!owes_turn && self.spin()));
        if !is_done || owes_turn {
            self.shared.streak.store(0, Relaxed);
        }
        is_done
    }

    /// A coroutine's later polls.
    fn step(&self, py: Python<'_>) -> PyResult<bool> {
        self.shared.check_ours()?;
        Ok(py.detach(|| self.task.poll()))
    }

    /// Has the bell give `number` when a poll is due. False if one is due now.
    fn sleep(&self, bell: &Bell, number: u64) -> bool {
        self.task.signal.leave_to(|| Sleeper::Coroutine(bell.0.clone(), number))
    }

    /// Asks it to end with no effect. It must still be polled until it has.
    fn interrupt(&self) {
        self.task.signal.stop(Stop::Interrupted);
    }

    /// Ends it now. The worker keeps its buffer for as long as a peer can reach that.
    fn abandon(&self, py: Python<'_>) {
        if self.shared.is_ours() {
            py.detach(|| self.task.end(|| timed_out("the transfer did not end")));
            memory::release(py);
        }
    }

    /// Its result, once.
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let state = std::mem::replace(&mut *self.task.state.lock(), State::Taken);
        memory::release(py);
        match state {
            State::Done(result) => result?.into_python(py),
            _ => Err(PyRuntimeError::new_err("the operation has no result")),
        }
    }
}

impl Drop for Op {
    fn drop(&mut self) {
        if !self.shared.is_ours() {
            return std::mem::forget(self.task.clone());
        }
        // The future goes first: until then, a close of the worker must be able to find it.
        *self.task.state.lock() = State::Taken;
        if let Ok(mut open) = self.shared.lock() {
            open.tasks.remove(&self.id);
        }
        Python::try_attach(memory::release);
    }
}
