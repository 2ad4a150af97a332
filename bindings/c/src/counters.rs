//! What a worker or an endpoint has done so far.

use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use bellpull::Counters;

use crate::arguments::{c_string, needed};
use crate::endpoints::Endpoint;
use crate::status::{Result, Status};
use crate::worker::{Worker, call_on};

/// One of the counters in docs/operating.md. A later release may add some, after the others.
#[repr(C)]
pub struct Counter {
    /// Its name, such as "bytes_sent", which lasts for good.
    pub name: *const c_char,
    /// Its value, which only grows.
    pub value: u64,
}

impl Worker {
    fn lend_counters(
        &mut self,
        all: &Counters,
        counters: Option<&mut *const Counter>,
        count: Option<&mut usize>,
    ) -> Result {
        static NAMES: OnceLock<Vec<CString>> = OnceLock::new();
        let (counters, count) = (needed(counters, "counters")?, needed(count, "count")?);
        let names = NAMES.get_or_init(|| all.iter().map(|(name, _)| c_string(name)).collect());
        let named = |(name, (_, value)): (&CString, _)| Counter { name: name.as_ptr(), value };
        self.counters = names.iter().zip(all.iter()).map(named).collect();
        (*counters, *count) = (self.counters.as_ptr(), self.counters.len());
        Ok(())
    }
}

/// The totals of all the worker's endpoints, with those that have been closed. The array lasts until
/// the worker is next asked for counters. This goes through every endpoint, so it is for every second
/// and not for every message.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_worker_counters(
    worker: *mut Worker,
    counters: Option<&mut *const Counter>,
    count: Option<&mut usize>,
) -> Status {
    call_on(worker, |worker| worker.lend_counters(&worker.core.counters(), counters, count))
}

/// As bellpull_worker_counters, for one endpoint, also after it has failed.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_endpoint_counters(
    worker: *mut Worker,
    endpoint: *const Endpoint,
    counters: Option<&mut *const Counter>,
    count: Option<&mut usize>,
) -> Status {
    call_on(worker, |worker| {
        let all = worker.core.endpoint_counters(worker.endpoints.get(endpoint)?)?;
        worker.lend_counters(&all, counters, count)
    })
}
