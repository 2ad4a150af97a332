//! How a call ends: its status, the text of its error, and the barrier against panics.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bellpull::ErrorKind;

use crate::arguments::c_string;

/// How a call ended. A later release may add errors.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It succeeded.
    Ok = 0,
    /// The request has not ended, and goes on.
    Pending = 1,
    /// There is no room, or nothing to take, now. Make progress, then try again.
    WouldBlock = 2,
    /// An argument or setting is wrong, or a handle is NULL or no longer valid.
    InvalidInput = 3,
    /// The worker is in another call, or the buffer is in a request or exposed.
    Busy = 4,
    /// There is no such device, port or profile.
    NotFound = 5,
    /// The card or the host cannot do this.
    Unsupported = 6,
    /// The firmware, the kernel or the peer said no.
    Refused = 7,
    /// A deadline passed.
    TimedOut = 8,
    /// Memory or another resource is used up.
    Exhausted = 9,
    /// The peer cannot be reached, or no longer answers.
    Unreachable = 10,
    /// The endpoint was closed, at one end or the other.
    Closed = 11,
    /// The request was cancelled.
    Cancelled = 12,
    /// The message is longer than the buffer that was to receive it.
    Truncated = 13,
    /// A peer sent something that breaks the protocol.
    Protocol = 14,
    /// The card failed a request, or failed itself.
    Device = 15,
    /// A system call failed.
    Io = 16,
    /// A bug in bellpull. The worker or buffer of the call can now only be freed.
    Panic = 17,
}

/// An error's text has been noted by the time that it is a `Status`.
pub(crate) type Result<T = ()> = std::result::Result<T, Status>;

thread_local! {
    static LAST: Cell<*const c_char> = const { Cell::new(c"".as_ptr()) };
    static KEPT: Kept = const { Kept(Cell::new(None)) };
}

/// Owns the last text that was not a constant.
struct Kept(Cell<Option<CString>>);

impl Drop for Kept {
    // A later destructor of this thread may still ask.
    fn drop(&mut self) {
        LAST.set(c"".as_ptr());
    }
}

impl Status {
    /// Notes why, with no allocation.
    #[inline(never)]
    pub(crate) fn because(self, text: &'static CStr) -> Self {
        LAST.set(text.as_ptr());
        self
    }

    /// Notes why.
    #[cold]
    #[inline(never)]
    pub(crate) fn saying(self, text: impl Display) -> Self {
        let text = c_string(text);
        let keep = |kept: &Kept| {
            LAST.set(text.as_ptr());
            kept.0.set(Some(text));
        };
        KEPT.try_with(keep).map_or_else(|_| self.because(c"the thread is ending"), |()| self)
    }
}

impl From<bellpull::Error> for Status {
    #[cold]
    fn from(error: bellpull::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::WouldBlock => {
                return Self::WouldBlock.because(c"not yet: make progress, then try again");
            }
            ErrorKind::InvalidInput => Self::InvalidInput,
            ErrorKind::NotFound => Self::NotFound,
            ErrorKind::Unsupported => Self::Unsupported,
            ErrorKind::Refused => Self::Refused,
            ErrorKind::TimedOut => Self::TimedOut,
            ErrorKind::Exhausted => Self::Exhausted,
            ErrorKind::Unreachable => Self::Unreachable,
            ErrorKind::Closed => Self::Closed,
            ErrorKind::Cancelled => Self::Cancelled,
            ErrorKind::Truncated => Self::Truncated,
            ErrorKind::Protocol => Self::Protocol,
            ErrorKind::Device => Self::Device,
            _ => Self::Io,
        };
        status.saying(error)
    }
}

/// Runs the body of an exported function. No panic gets past it.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Result) -> Status {
    // What a panic leaves half done is behind a claim, which the unwinding spoils.
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(result) => result.err().unwrap_or(Status::Ok),
        Err(payload) => panicked(payload),
    }
}

#[cold]
fn panicked(payload: Box<dyn Any + Send>) -> Status {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Status::Panic.saying(format_args!("a bug in bellpull, which please report: {text:?}"))
}

/// Why this thread's last call that did not return BELLPULL_OK ended so, for a person: what was
/// tried, what came back and what to do next. It is never NULL, and lasts until the next such call.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_last_error() -> *const c_char {
    LAST.get()
}

/// The library's release, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
