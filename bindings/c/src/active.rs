//! Active messages.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::time::Duration;

use crate::arguments::{bytes, needed, offer, place};
use crate::buffer::Buffer;
use crate::endpoints::Endpoint;
use crate::handles::Claim;
use crate::request::{Request, post, start};
use crate::status::{Status, call};
use crate::tagged::Message;
use crate::worker::{WORKERS, Worker, call_on};

/// An active message, as a handler sees it. It and its bytes are gone when the handler returns. A
/// later release may add fields at the end.
#[repr(C)]
pub struct Active {
    /// The size of this struct in the library that is running.
    pub size: usize,
    /// Where it came from, to which a reply can go.
    pub peer: *mut Endpoint,
    /// The id that it was sent with.
    pub id: u32,
    /// The header that it was sent with, at any alignment.
    pub header: *const c_void,
    /// The header's length.
    pub header_len: usize,
    /// Its data, at any alignment. NULL if that is too long to have come with it: see bellpull_keep.
    pub data: *const c_void,
    /// The data's length. That is the peer's word, so check it before allocating.
    pub len: usize,
}

/// Handles an active message. It may make any call on the worker, but not free it.
pub type Handler = Option<
    unsafe extern "C-unwind" fn(worker: *mut Worker, active: *const Active, argument: *mut c_void),
>;

/// The message of the innermost handler that is running, until it is kept.
pub(crate) type Turn<'a> = Option<bellpull::Active<'a>>;

/// A worker that is set up for a handler's calls. Dropping it undoes that.
struct Handling<'a> {
    worker: &'a mut Claim<Worker>,
    outer: (NonNull<bellpull::Worker>, Option<NonNull<Turn<'static>>>),
}

impl Drop for Handling<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.worker.core.0, self.worker.turn) = self.outer;
    }
}

/// As bellpull_send, for an active message. That is not matched, but handed to the peer's handler,
/// with its `id` and a header of up to 256 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_send_active(
    worker: *mut Worker,
    to: *const Endpoint,
    id: u32,
    header: *const c_void,
    header_len: usize,
    data: *const c_void,
    len: usize,
) -> Status {
    call_on(worker, |worker| {
        // SAFETY: the header's contract.
        let parts = unsafe { (bytes(header, header_len, "header")?, bytes(data, len, "data")?) };
        Ok(worker.core.send_active(worker.endpoints.get(to)?, id, parts.0, parts.1)?)
    })
}

/// As bellpull_try_send, for an active message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_try_send_active(
    worker: *mut Worker,
    to: *const Endpoint,
    id: u32,
    header: *const c_void,
    header_len: usize,
    data: *const c_void,
    len: usize,
) -> Status {
    call_on(worker, |worker| {
        // SAFETY: the header's contract.
        let parts = unsafe { (bytes(header, header_len, "header")?, bytes(data, len, "data")?) };
        Ok(worker.core.try_send_active(worker.endpoints.get(to)?, id, parts.0, parts.1)?)
    })
}

/// As bellpull_send_buffer, for an active message. The header is copied before this returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_send_active_buffer(
    worker: *mut Worker,
    to: *const Endpoint,
    id: u32,
    header: *const c_void,
    header_len: usize,
    buffer: *mut Buffer,
    len: usize,
    request: Option<&mut *mut Request>,
) -> Status {
    start(
        worker,
        (buffer, len),
        request,
        // SAFETY: the header's contract.
        |worker| Ok((worker.endpoints.get(to)?, unsafe { bytes(header, header_len, "header") }?)),
        |core, (to, header), memory| {
            post!(core, memory, send_active_buffer | send_active_gpu(to, id, header))
        },
    )
}

/// Makes progress until there is an active message to dispatch, or gives BELLPULL_TIMED_OUT.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_wait_active(worker: *mut Worker, timeout_ns: u64) -> Status {
    call_on(worker, |worker| match worker.core.wait_active(Duration::from_nanos(timeout_ns)) {
        true => Ok(()),
        false => Err(Status::TimedOut.because(c"no active message came within the time-out")),
    })
}

/// Calls `handler` for each active message that has arrived, oldest first. If none has, it first
/// makes progress once. `count` (optional) is how many there were.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_dispatch(
    worker: *mut Worker,
    handler: Handler,
    argument: *mut c_void,
    count: Option<&mut usize>,
) -> Status {
    call(|| {
        let handler = needed(handler, "handler")?;
        let mut claim = WORKERS.claim(worker)?;
        // SAFETY: until `dispatch` returns, the worker is reached only by the borrows that it gives.
        let core = unsafe { claim.core.0.as_mut() };
        let handled = core.dispatch(|core, message| {
            let active = Active {
                size: size_of::<Active>(),
                peer: claim.endpoints.peer(core, message.peer()),
                id: message.id(),
                header: message.header().as_ptr().cast(),
                header_len: message.header().len(),
                data: message.data().map_or(ptr::null(), |data| data.as_ptr().cast()),
                len: message.len(),
            };
            let mut turn = Some(message);
            let handling = Handling { outer: (claim.core.0, claim.turn), worker: &mut claim };
            handling.worker.core.0 = core.into();
            handling.worker.turn = Some(NonNull::from(&mut turn).cast());
            // SAFETY: C gave the handler and its argument together.
            if !handling.worker.suspend(|| unsafe { handler(worker, &active, argument) }) {
                std::panic::resume_unwind(Box::new("a handler's call on its worker panicked"));
            }
        });
        claim.release();
        offer(count, handled);
        Ok(())
    })
}

/// In a handler, keeps its message, of any size, so that bellpull_recv_message can put the data in a
/// buffer, then or later.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_keep(worker: *mut Worker, message: Option<&mut *mut Message>) -> Status {
    let none =
        || Status::InvalidInput.because(c"only a handler can keep its message, and only once");
    call(|| {
        let out = place(message, "message")?;
        *out = WORKERS.with(worker, |worker| {
            worker.messages.reserve()?;
            // SAFETY: it is set only while the frame that has the turn waits for the handler.
            let active = worker.turn.and_then(|mut turn| unsafe { turn.as_mut() }.take());
            worker.messages.insert(Message(worker.core.keep(active.ok_or_else(none)?)))
        })?;
        Ok(())
    })
}
