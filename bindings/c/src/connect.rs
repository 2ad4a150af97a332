//! Opening connections.

use std::ffi::{CString, c_char, c_void};
use std::time::Duration;

use bellpull::Address;

use crate::arguments::{bytes, c_string, needed, place, text};
use crate::endpoints::Endpoint;
use crate::handles::Named;
use crate::status::{Result, Status, call};
use crate::worker::{WORKERS, Worker, call_on};

/// A TCP address on which a worker takes connections.
pub struct Listener {
    core: bellpull::Listener,
    address: CString,
}

impl Named for Listener {
    const NAME: &str = "listener";
}

/// Runs the body of a function that gives an endpoint, if there is one.
pub(crate) fn give(
    worker: *mut Worker,
    endpoint: Option<&mut *mut Endpoint>,
    body: impl FnOnce(&mut Worker) -> Result<Option<bellpull::Endpoint>>,
) -> Status {
    let none = || Status::WouldBlock.because(c"there is no such endpoint now");
    call(|| {
        let out = place(endpoint, "endpoint")?;
        *out = WORKERS.with(worker, |worker| {
            let found = body(worker)?.ok_or_else(none)?;
            worker.endpoints.adopt(found)
        })?;
        Ok(())
    })
}

/// Takes connections on "HOST:PORT", and on no other address. Port 0 takes a free one. Anyone who
/// can reach it can connect, unless the context has a secret. Connections open while the worker makes
/// progress, and their messages are matched whether or not they have been accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_listen(
    worker: *mut Worker,
    address: *const c_char,
    listener: Option<&mut *mut Listener>,
) -> Status {
    call(|| {
        let out = place(listener, "listener")?;
        // SAFETY: the header's contract.
        let address = unsafe { text(address, "address") }?;
        *out = WORKERS.with(worker, |worker| {
            let core = worker.core.listen(address)?;
            worker.listeners.insert(Listener { address: c_string(core.local_addr()), core })
        })?;
        Ok(())
    })
}

/// The "HOST:PORT" that peers connect to. The text lasts as long as the listener.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_listener_address(
    worker: *mut Worker,
    listener: *const Listener,
    address: Option<&mut *const c_char>,
) -> Status {
    call_on(worker, |worker| {
        *needed(address, "address")? = worker.listeners.get(listener)?.address.as_ptr();
        Ok(())
    })
}

/// Frees the address. The endpoints that came through it stay open.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_listener_free(worker: *mut Worker, listener: *mut Listener) -> Status {
    call(|| match listener.is_null() {
        true => Ok(()),
        false => WORKERS.with(worker, |worker| worker.listeners.remove(listener).map(drop)),
    })
}

/// Waits for the next connection through the listener.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_accept(
    worker: *mut Worker,
    listener: *const Listener,
    timeout_ns: u64,
    endpoint: Option<&mut *mut Endpoint>,
) -> Status {
    give(worker, endpoint, |worker| {
        let listener = &worker.listeners.get(listener)?.core;
        Ok(Some(worker.core.accept(listener, Duration::from_nanos(timeout_ns))?))
    })
}

/// The next connection that has opened, or BELLPULL_WOULD_BLOCK. It makes no progress.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_try_accept(
    worker: *mut Worker,
    listener: *const Listener,
    endpoint: Option<&mut *mut Endpoint>,
) -> Status {
    give(worker, endpoint, |it| Ok(it.core.try_accept(&it.listeners.get(listener)?.core)?))
}

/// Connects to a listener's "HOST:PORT", within the connect time-out. A host name is looked up
/// first, which that does not cover.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_connect(
    worker: *mut Worker,
    address: *const c_char,
    endpoint: Option<&mut *mut Endpoint>,
) -> Status {
    give(worker, endpoint, |worker| {
        // SAFETY: the header's contract.
        Ok(Some(worker.core.connect(unsafe { text(address, "address") }?)?))
    })
}

/// Starts to connect, and returns at once. Sends may follow. Close the endpoint even if it fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_start_connect(
    worker: *mut Worker,
    address: *const c_char,
    endpoint: Option<&mut *mut Endpoint>,
) -> Status {
    give(worker, endpoint, |worker| {
        // SAFETY: the header's contract.
        Ok(Some(worker.core.start_connect(unsafe { text(address, "address") }?)?))
    })
}

/// What a peer needs to connect by DC or UD, with no socket: under 256 bytes, which last until this
/// is next called on the worker. From now on the worker takes connections from whoever has them.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_worker_address(
    worker: *mut Worker,
    address: Option<&mut *const c_void>,
    len: Option<&mut usize>,
) -> Status {
    call_on(worker, |worker| {
        let (address, len) = (needed(address, "address")?, needed(len, "len")?);
        worker.address = worker.core.address()?.to_bytes();
        (*address, *len) = (worker.address.as_ptr().cast(), worker.address.len());
        Ok(())
    })
}

/// As bellpull_connect, to what bellpull_worker_address gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_connect_direct(
    worker: *mut Worker,
    address: *const c_void,
    len: usize,
    endpoint: Option<&mut *mut Endpoint>,
) -> Status {
    give(worker, endpoint, |worker| {
        // SAFETY: the header's contract.
        let address = Address::from_bytes(unsafe { bytes(address, len, "address") }?)?;
        Ok(Some(worker.core.connect_direct(&address)?))
    })
}

/// As bellpull_start_connect, to what bellpull_worker_address gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_start_connect_direct(
    worker: *mut Worker,
    address: *const c_void,
    len: usize,
    endpoint: Option<&mut *mut Endpoint>,
) -> Status {
    give(worker, endpoint, |worker| {
        // SAFETY: the header's contract.
        let address = Address::from_bytes(unsafe { bytes(address, len, "address") }?)?;
        Ok(Some(worker.core.start_connect_direct(&address)?))
    })
}

/// As bellpull_accept, for connections to the worker's own address.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_accept_direct(
    worker: *mut Worker,
    timeout_ns: u64,
    endpoint: Option<&mut *mut Endpoint>,
) -> Status {
    give(worker, endpoint, |it| Ok(Some(it.core.accept_direct(Duration::from_nanos(timeout_ns))?)))
}

/// As bellpull_try_accept, for connections to the worker's own address.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_try_accept_direct(
    worker: *mut Worker,
    endpoint: Option<&mut *mut Endpoint>,
) -> Status {
    give(worker, endpoint, |worker| Ok(worker.core.try_accept_direct()?))
}
