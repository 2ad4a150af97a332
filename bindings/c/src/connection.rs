//! Watching and closing connections.

use std::ffi::c_char;
use std::fmt::Display;
use std::time::Duration;

use crate::arguments::{c_string, needed, offer};
use crate::connect::give;
use crate::endpoints::Endpoint;
use crate::status::Status;
use crate::worker::{Worker, call_on};

/// How far a connection that has not failed has come.
#[repr(i32)]
pub enum State {
    /// It is being set up. Sends wait for it.
    Connecting = 1,
    /// It carries messages.
    Open = 2,
    /// It is delivering what was sent before the close began.
    Closing = 3,
    /// One side or the other closed it, and all that we sent arrived.
    Closed = 4,
}

impl Worker {
    /// Keeps the name of a path and the reason for it, and lends them to C.
    pub(crate) fn lend_route(&mut self, texts: [&dyn Display; 2], outs: [TextOut; 2]) {
        self.route = texts.map(c_string);
        outs.into_iter().zip(&self.route).for_each(|(out, text)| offer(out, text.as_ptr()));
    }
}

type TextOut<'a> = Option<&'a mut *const c_char>;

/// How far a connection has come. If it has failed, the status is the error that ended it.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_endpoint_state(
    worker: *mut Worker,
    endpoint: *const Endpoint,
    state: Option<&mut State>,
) -> Status {
    call_on(worker, |worker| {
        *needed(state, "state")? = match worker.core.state(worker.endpoints.get(endpoint)?)? {
            bellpull::State::Connecting => State::Connecting,
            bellpull::State::Open => State::Open,
            bellpull::State::Closing => State::Closing,
            _ => State::Closed,
        };
        Ok(())
    })
}

/// The connection's transport ("rc", "dc", "ud", "shm" or "tcp") and the reason for it, or
/// BELLPULL_WOULD_BLOCK until the two sides have chosen. Both are optional, and last until the worker
/// is next asked for a route.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_route(
    worker: *mut Worker,
    endpoint: *const Endpoint,
    transport: Option<&mut *const c_char>,
    reason: Option<&mut *const c_char>,
) -> Status {
    call_on(worker, |worker| {
        let route = worker.core.route(worker.endpoints.get(endpoint)?)?;
        worker.lend_route([&route.transport(), &route.reason()], [transport, reason]);
        Ok(())
    })
}

/// Starts or stops probing a peer even when no request waits on it, so that its death is noticed
/// within the peer time-out. A server that only receives from any source should watch its clients.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_watch(
    worker: *mut Worker,
    endpoint: *const Endpoint,
    on: bool,
) -> Status {
    call_on(worker, |worker| Ok(worker.core.watch(worker.endpoints.get(endpoint)?, on)?))
}

/// The next watched endpoint that has failed or been closed by its peer, or BELLPULL_WOULD_BLOCK.
/// Each comes once, and must still be closed. It makes no progress.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_next_ended(
    worker: *mut Worker,
    endpoint: Option<&mut *mut Endpoint>,
) -> Status {
    give(worker, endpoint, |worker| Ok(worker.core.next_ended()))
}

/// Waits until every message and put that was sent on the endpoint has arrived, the large messages
/// have been received, and its gets and atomics have ended.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_flush(
    worker: *mut Worker,
    endpoint: *const Endpoint,
    timeout_ns: u64,
) -> Status {
    call_on(worker, |worker| {
        Ok(worker.core.flush(worker.endpoints.get(endpoint)?, Duration::from_nanos(timeout_ns))?)
    })
}

/// Starts to close, and returns at once. When the state is no longer BELLPULL_STATE_CLOSING,
/// bellpull_close does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_start_close(worker: *mut Worker, endpoint: *const Endpoint) -> Status {
    call_on(worker, |worker| Ok(worker.core.start_close(worker.endpoints.get(endpoint)?)?))
}

/// Delivers what was sent, closes the connection and frees the endpoint, within the close time-out.
/// An error means that some message may not have arrived. Either way the endpoint is gone and its
/// requests have ended, though each must still be tested or waited for.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_close(worker: *mut Worker, endpoint: *mut Endpoint) -> Status {
    call_on(worker, |worker| Ok(worker.core.close(worker.endpoints.remove(endpoint)?)?))
}
