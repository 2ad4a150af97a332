//! Requests: starting one with a buffer, and taking its result.

use std::ptr;
use std::time::Duration;

use bellpull::{Completion, Failure, GpuBuffer, Payload};

use crate::arguments::{offer, place};
use crate::buffer::{BUFFERS, Buffer, Memory};
use crate::endpoints::Endpoint;
use crate::handles::{Claim, Named};
use crate::status::{Result, Status, call};
use crate::worker::{WORKERS, Worker, call_on};

/// An operation in progress on a worker. It has its buffer until bellpull_wait or bellpull_test gives
/// its result, which also ends the handle.
pub struct Request {
    running: Running,
    buffer: Claim<Buffer>,
}

impl Named for Request {
    const NAME: &str = "request";
}

pub(crate) enum Running {
    Host(bellpull::Request),
    Gpu(bellpull::Request<GpuBuffer>),
}

/// Calls the one of a worker's two methods that suits the memory, which is their last argument.
macro_rules! post {
    ($core:expr, $memory:expr, $host:ident | $gpu:ident ($($argument:expr),*)) => {
        match $memory {
            $crate::buffer::Memory::Host(it) => {
                $crate::request::Running::Host($core.$host($($argument,)* it))
            }
            $crate::buffer::Memory::Gpu(it) => {
                $crate::request::Running::Gpu($core.$gpu($($argument,)* it))
            }
        }
    };
}
pub(crate) use post;

/// Runs the body of a function that starts a request on the first `len` bytes of a buffer. `check`
/// looks up its other arguments. Only if all is well is the buffer lent, and `post` called.
#[inline(always)]
pub(crate) fn start<A>(
    worker: *mut Worker,
    (buffer, len): (*mut Buffer, usize),
    request: Option<&mut *mut Request>,
    check: impl FnOnce(&mut Worker) -> Result<A>,
    post: impl FnOnce(&mut bellpull::Worker, A, Memory) -> Running,
) -> Status {
    call(|| {
        let out = place(request, "request")?;
        *out = WORKERS.with(worker, |worker| {
            worker.requests.reserve()?;
            let mut buffer = BUFFERS.claim(buffer)?;
            // `check` may take a message, so nothing that can fail comes after it.
            let status = match buffer.lend(len).map(|memory| (check(worker), memory)) {
                Ok((Ok(arguments), memory)) => {
                    let running = post(&mut worker.core, arguments, memory);
                    return worker.requests.insert(Request { running, buffer });
                }
                Ok((Err(status), memory)) => {
                    buffer.memory = Some(memory);
                    status
                }
                Err(status) => status,
            };
            buffer.release();
            Err(status)
        })?;
        Ok(())
    })
}

/// What a request did, or what a probe found. Start it as BELLPULL_INFO_INIT. A later release may add
/// fields at the end, and fills only as many bytes as `size` says.
#[repr(C)]
pub struct Info {
    /// Yours to set: the size of this struct.
    pub size: usize,
    /// Where the message came from, or went to. NULL if that has been closed since.
    pub peer: *mut Endpoint,
    /// The message's tag, or an active message's id; 0 for a one-sided operation.
    pub tag: u64,
    /// The bytes that the message has, or that the operation moved.
    pub len: usize,
    /// The request's buffer, which is yours again. NULL for a probe.
    pub buffer: *mut Buffer,
}

impl Info {
    /// Refuses one that was not set up, as far as that shows.
    #[inline(always)]
    pub(crate) fn check(info: &Option<&mut Self>) -> Result {
        match info {
            Some(info) if !(size_of::<Self>()..=4096).contains(&info.size) => {
                Err(Status::InvalidInput.because(c"`info` was not started as BELLPULL_INFO_INIT"))
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    pub(crate) fn fill(&mut self, peer: *mut Endpoint, tag: u64, len: usize, buffer: *mut Buffer) {
        *self = Self { size: self.size, peer, tag, len, buffer };
    }
}

type Outcome<B> = Option<std::result::Result<Completion<B>, Failure<B>>>;

/// The request's result, if it ends within the time-out. With none, there is no progress.
#[inline(always)]
fn outcome<B: Payload>(
    core: &mut bellpull::Worker,
    request: &mut bellpull::Request<B>,
    timeout_ns: Option<u64>,
) -> Outcome<B> {
    let outcome = core.test(request);
    match timeout_ns {
        Some(timeout_ns) if outcome.is_none() => wait(core, request, timeout_ns),
        _ => outcome,
    }
}

#[inline(never)]
fn wait<B: Payload>(
    core: &mut bellpull::Worker,
    request: &mut bellpull::Request<B>,
    timeout_ns: u64,
) -> Outcome<B> {
    if timeout_ns == 0 {
        core.progress();
        return core.test(request);
    }
    match core.wait(request, Duration::from_nanos(timeout_ns)) {
        Err(failure) => request.is_spent().then_some(Err(failure)),
        success => Some(success),
    }
}

impl Worker {
    #[inline(always)]
    fn finish(
        &mut self,
        request: *mut Request,
        timeout_ns: Option<u64>,
        info: Option<&mut Info>,
    ) -> Result {
        Info::check(&info)?;
        match &mut self.requests.get(request)?.running {
            Running::Host(running) => {
                let outcome = outcome(&mut self.core, running, timeout_ns);
                self.settle(request, outcome, Memory::Host, info)
            }
            Running::Gpu(running) => {
                let outcome = outcome(&mut self.core, running, timeout_ns);
                self.settle(request, outcome, Memory::Gpu, info)
            }
        }
    }

    /// Ends the request if it has an outcome, and gives its buffer back.
    #[inline(always)]
    fn settle<B>(
        &mut self,
        request: *mut Request,
        outcome: Outcome<B>,
        kind: fn(B) -> Memory,
        info: Option<&mut Info>,
    ) -> Result {
        let Some(outcome) = outcome else {
            return Err(Status::Pending.because(c"the request goes on: wait again, or cancel it"));
        };
        let mut buffer = self.requests.remove(request)?.buffer;
        let (result, memory) = match outcome {
            Ok(done) => {
                if let Some(info) = info {
                    let peer = self.endpoints.peer(&self.core, done.peer());
                    info.fill(peer, done.tag(), done.len(), buffer.handle());
                }
                (Ok(()), done.into_buffer())
            }
            Err(failure) => {
                if let Some(info) = info {
                    info.fill(ptr::null_mut(), 0, 0, buffer.handle());
                }
                let status = Status::from(failure.error().clone());
                // Without its memory, the claim is dropped and the buffer spoilt.
                (Err(status), failure.into_buffer().ok_or(status)?)
            }
        };
        // It has none while it is lent, so there is nothing to drop.
        std::mem::forget(buffer.memory.replace(kind(memory)));
        buffer.release();
        result
    }
}

/// Makes progress until the request has ended. BELLPULL_PENDING means that the time-out came first:
/// the request goes on, and keeps its buffer. Otherwise, unless an argument was refused, the status is
/// the request's own, its handle is over and its buffer is yours again.
///
/// `info` is optional. If the request failed, only its `buffer` is not zero. A buffer that a failed
/// card will not let go of can only be freed.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_wait(
    worker: *mut Worker,
    request: *mut Request,
    timeout_ns: u64,
    info: Option<&mut Info>,
) -> Status {
    call_on(worker, |worker| worker.finish(request, Some(timeout_ns), info))
}

/// As bellpull_wait, but it makes no progress and returns at once.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_test(
    worker: *mut Worker,
    request: *mut Request,
    info: Option<&mut Info>,
) -> Status {
    call_on(worker, |worker| worker.finish(request, None, info))
}

/// Cancels a request. Its result must still be taken, and gives the buffer back. If `is_sure`
/// (optional) is set, it ends with BELLPULL_CANCELLED and has had no effect. Otherwise it ends with
/// its true outcome, which for a large send that no receive has matched is also BELLPULL_CANCELLED.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_cancel(
    worker: *mut Worker,
    request: *mut Request,
    is_sure: Option<&mut bool>,
) -> Status {
    call_on(worker, |worker| {
        let is_cancelled = match &worker.requests.get(request)?.running {
            Running::Host(running) => worker.core.cancel(running),
            Running::Gpu(running) => worker.core.cancel(running),
        };
        offer(is_sure, is_cancelled);
        Ok(())
    })
}
