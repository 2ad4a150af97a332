//! A worker's life: the operations and listeners that end with it, the interpreter's exit, and forks.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bellpull::{AsyncWorker, Context, Listener};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::errors::{closed, exception};
use crate::line::Lines;
use crate::memory;
use crate::op::Task;

/// How many forks lie between the process that loaded the module and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// It is locked only with the GIL, or after the interpreter has gone.
static ALL: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// What a future needs.
pub struct Engine {
    pub worker: AsyncWorker,
    pub lines: Lines,
}

pub struct Open {
    pub engine: Arc<Engine>,
    pub tasks: HashMap<u64, Arc<Task>>,
    pub listeners: HashMap<u64, Arc<Listener>>,
    last_id: u64,
}

impl Open {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

pub struct Shared {
    open: Mutex<Option<Open>>,
    forks: u32,
    /// Coroutines' operations since one last went back to the event loop.
    pub streak: AtomicU32,
    /// Coroutines' operations that had to wait, since spinning last saved one from that.
    pub misses: AtomicU32,
}

impl Shared {
    pub fn new(py: Python<'_>, context: &Context) -> PyResult<Arc<Self>> {
        let worker = py.detach(|| context.worker()?.into_async()).map_err(exception)?;
        let engine = Arc::new(Engine { worker, lines: Lines::default() });
        let open = Open { engine, tasks: HashMap::new(), listeners: HashMap::new(), last_id: 0 };
        let shared = Arc::new(Self {
            open: Mutex::new(Some(open)),
            forks: FORKS.load(Relaxed),
            streak: 0.into(),
            misses: 0.into(),
        });
        let mut all = ALL.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&shared));
        Ok(shared)
    }

    /// False in a forked child. That has none of the worker's threads, may have its locks held, and
    /// shares its connections with the parent, so it touches nothing.
    pub fn is_ours(&self) -> bool {
        self.forks == FORKS.load(Relaxed)
    }

    pub fn check_ours(&self) -> PyResult<()> {
        let text = "the worker was made before a fork; a child must make its own";
        if self.is_ours() { Ok(()) } else { Err(PyRuntimeError::new_err(text)) }
    }

    /// No Python code may run while this is held.
    pub fn lock(&self) -> PyResult<MappedMutexGuard<'_, Open>> {
        self.check_ours()?;
        MutexGuard::try_map(self.open.lock(), Option::as_mut).map_err(|_| closed("worker"))
    }

    /// For a call that does not wait. A close waits for it, and so is sure to drop the worker itself.
    pub fn call<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&AsyncWorker) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        let result = py.detach(|| call(&self.lock()?.engine.worker));
        memory::release(py);
        result
    }

    /// Frees the listener's address, and ends the accepts on it.
    pub fn close_listener(&self, id: u64) {
        let Ok(mut open) = self.lock() else { return };
        open.listeners.remove(&id);
        let is_its = |task: &&Arc<Task>| task.listener == Some(id);
        let accepts = Vec::from_iter(open.tasks.values().filter(is_its).cloned());
        drop(open);
        accepts.iter().for_each(|task| task.end(|| closed("listener")));
    }

    /// Ends every operation, and closes every endpoint. Not with the GIL.
    pub fn close(&self) {
        let open = if self.is_ours() { self.open.lock().take() } else { None };
        if let Some(Open { engine, tasks, listeners, .. }) = open {
            tasks.values().for_each(|task| task.end(|| closed("worker")));
            drop(listeners);
            drop(engine);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.is_ours() {
            return std::mem::forget(self.open.get_mut().take());
        }
        Python::try_attach(|py| {
            py.detach(|| self.close());
            memory::release(py);
        });
    }
}

/// Has what was sent delivered when the program ends. That is after Python's own `atexit` functions,
/// which may still use a worker, and after the last daemon thread could raise an error.
pub fn close_all_at_exit() {
    extern "C" fn close_all() {
        let all = std::mem::take(&mut *ALL.lock());
        all.iter().filter_map(Weak::upgrade).for_each(|shared| shared.close());
    }
    // SAFETY: the function calls nothing of Python's. If the table is full, it is only not called.
    unsafe { pyo3::ffi::Py_AtExit(Some(close_all)) };
}

/// To be called in a child, straight after a fork.
#[pyfunction]
pub fn forked() {
    FORKS.fetch_add(1, Relaxed);
}
