//! The native half of the Python package, `bellpull._native`. It is no part of the API.
//!
//! Every call that can wait is a future of an [`bellpull::AsyncWorker`], inside an [`op::Op`]. A
//! blocking call parks its thread between polls, and an asyncio call goes back to its event loop.
//!
//! Two rules keep the GIL and the worker's lock from deadlock: futures are polled without the GIL,
//! and what the worker drops under its lock is only handed to [`memory::release`].

// Only an interpreter has the symbols that a test binary would need.
#![cfg(not(test))]

mod errors;
mod line;
mod memory;
mod op;
mod settings;
mod shared;
mod signal;
mod transfer;
mod worker;

use pyo3::prelude::*;

// It has not run on a free-threaded interpreter.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("ClosedError", py.get_type::<errors::ClosedError>())?;
    module.add("TruncatedError", py.get_type::<errors::TruncatedError>())?;
    module.add_class::<op::Op>()?;
    module.add_class::<signal::Bell>()?;
    module.add_class::<worker::Core>()?;
    module.add_class::<worker::Door>()?;
    module.add_class::<worker::Peer>()?;
    module.add_function(wrap_pyfunction!(shared::forked, module)?)?;
    module.add_function(wrap_pyfunction!(worker::resolve, module)?)?;
    shared::close_all_at_exit();
    Ok(())
}
