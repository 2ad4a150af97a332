//! No panic crosses the border. If one did, `extern "C"` would abort these tests.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use crate::active::{Active, bellpull_dispatch, bellpull_send_active, bellpull_wait_active};
use crate::buffer::{bellpull_buffer_free, bellpull_buffer_wrap};
use crate::connect::{bellpull_connect, bellpull_listen, bellpull_listener_address};
use crate::context::{Setting, bellpull_context_free, bellpull_context_new};
use crate::status::{Status, bellpull_last_error, call};
use crate::worker::{
    Worker, bellpull_progress, bellpull_worker_free, bellpull_worker_new, call_on,
};

fn last_error() -> String {
    // SAFETY: it is a C string until the next call.
    unsafe { CStr::from_ptr(bellpull_last_error()) }.to_str().unwrap().into()
}

/// A worker that has an active message from itself to dispatch.
fn worker_with_a_message() -> *mut Worker {
    let (mut context, mut worker, mut listener) = (null_mut(), null_mut(), null_mut());
    let (mut address, mut peer) = (null(), null_mut());
    let shm = Setting { name: c"transports".as_ptr(), value: c"shm".as_ptr() };
    // SAFETY: every pointer is to a C string or a live value, or has no length.
    let statuses = unsafe {
        [
            bellpull_context_new(&shm, 1, 0, Some(&mut context)),
            bellpull_worker_new(context, Some(&mut worker)),
            bellpull_context_free(context),
            bellpull_listen(worker, c"127.0.0.1:0".as_ptr(), Some(&mut listener)),
            bellpull_listener_address(worker, listener, Some(&mut address)),
            bellpull_connect(worker, address, Some(&mut peer)),
            bellpull_send_active(worker, peer, 1, null(), 0, null(), 0),
            bellpull_wait_active(worker, 60_000_000_000),
        ]
    };
    assert_eq!(statuses, [Status::Ok; _], "{}", last_error());
    worker
}

fn can_only_be_freed(worker: *mut Worker) {
    assert_eq!(bellpull_progress(worker, None), Status::InvalidInput);
    assert_eq!(last_error(), "the worker was in a call that panicked: it can only be freed");
    assert_eq!(bellpull_worker_free(worker), Status::Ok);
}

#[test]
fn a_panic_deep_in_a_call_is_a_status_and_spoils_only_its_worker() {
    extern "C-unwind" fn handler(_: *mut Worker, _: *const Active, _: *mut c_void) {
        panic!("bell {}", "cracked\0");
    }
    let (worker, other) = (worker_with_a_message(), worker_with_a_message());
    // SAFETY: the handler takes no argument.
    let status = unsafe { bellpull_dispatch(worker, Some(handler), null_mut(), None) };
    assert_eq!(status, Status::Panic);
    assert_eq!(last_error(), r#"a bug in bellpull, which please report: "bell cracked\0""#);
    can_only_be_freed(worker);
    assert_eq!([bellpull_progress(other, None), bellpull_worker_free(other)], [Status::Ok; 2]);
}

#[test]
fn a_panic_in_a_handlers_own_call_ends_the_dispatch_too() {
    extern "C-unwind" fn handler(worker: *mut Worker, _: *const Active, seen: *mut c_void) {
        // SAFETY: the test gave a status.
        unsafe { *seen.cast() = call_on(worker, |_| panic!("inside")) };
    }
    let (worker, mut seen) = (worker_with_a_message(), Status::Ok);
    // SAFETY: that is the handler's argument.
    let status = unsafe { bellpull_dispatch(worker, Some(handler), (&raw mut seen).cast(), None) };
    assert_eq!((seen, status), (Status::Panic, Status::Panic));
    can_only_be_freed(worker);
}

#[test]
fn a_panic_in_a_destructor_is_a_status_and_the_handle_is_over() {
    extern "C-unwind" fn release(_: *mut c_void) {
        std::panic::panic_any(7);
    }
    let mut buffer = null_mut();
    // SAFETY: it has no bytes, and `release` takes no argument.
    unsafe { bellpull_buffer_wrap(null_mut(), 0, Some(release), null_mut(), Some(&mut buffer)) };
    assert_eq!(bellpull_buffer_free(buffer), Status::Panic);
    assert!(last_error().ends_with("\"no message\""));
    assert_eq!(bellpull_buffer_free(buffer), Status::InvalidInput);
}

#[test]
fn each_thread_has_its_own_last_error() {
    assert_eq!(call(|| Err(Status::Io.saying("mine"))), Status::Io);
    let theirs = std::thread::spawn(|| (last_error(), Status::Io.saying("theirs")));
    assert_eq!((theirs.join().unwrap().0, last_error()), (String::new(), "mine".into()));
}
