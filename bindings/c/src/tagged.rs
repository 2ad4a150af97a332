//! Tagged messages.

use std::ffi::c_void;
use std::ptr;

use bellpull::Match;

use crate::arguments::{bytes, needed, place};
use crate::buffer::Buffer;
use crate::endpoints::Endpoint;
use crate::handles::Named;
use crate::request::{Info, Request, post, start};
use crate::status::{Result, Status, call};
use crate::worker::{WORKERS, Worker, call_on};

/// A message that has arrived at a worker, and that no other receive can take. It lasts until
/// bellpull_recv_message or bellpull_message_free.
pub struct Message(pub(crate) bellpull::Message);

impl Named for Message {
    const NAME: &str = "message";
}

impl Worker {
    #[inline(always)]
    fn matching(&mut self, from: *const Endpoint, tag: u64, mask: u64) -> Result<Match> {
        let what = Match::tag(tag).mask(mask);
        Ok(if from.is_null() { what } else { what.source(self.endpoints.get(from)?) })
    }
}

/// Sends a tagged message of any length. The bytes are copied before this returns. If the endpoint's
/// backlog is full, it makes progress until there is room, and fails with nothing sent after the send
/// time-out. bellpull_flush and bellpull_close tell whether the message arrived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_send(
    worker: *mut Worker,
    to: *const Endpoint,
    tag: u64,
    data: *const c_void,
    len: usize,
) -> Status {
    call_on(worker, |worker| {
        // SAFETY: the header's contract.
        let data = unsafe { bytes(data, len, "data") }?;
        Ok(worker.core.send(worker.endpoints.get(to)?, tag, data)?)
    })
}

/// Sends a tagged message now, or gives BELLPULL_WOULD_BLOCK: it never queues or waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_try_send(
    worker: *mut Worker,
    to: *const Endpoint,
    tag: u64,
    data: *const c_void,
    len: usize,
) -> Status {
    call_on(worker, |worker| {
        // SAFETY: the header's contract.
        let data = unsafe { bytes(data, len, "data") }?;
        Ok(worker.core.try_send(worker.endpoints.get(to)?, tag, data)?)
    })
}

/// The most data that bellpull_try_send takes on an open endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_max_try_send(
    worker: *mut Worker,
    to: *const Endpoint,
    len: Option<&mut usize>,
) -> Status {
    call_on(worker, |worker| {
        *needed(len, "len")? = worker.core.max_try_send(worker.endpoints.get(to)?)?;
        Ok(())
    })
}

/// Sends the first `len` bytes of a buffer as a tagged message, and never waits. The receiver reads a
/// large one straight from the buffer, so that request ends only when it has been received.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_send_buffer(
    worker: *mut Worker,
    to: *const Endpoint,
    tag: u64,
    buffer: *mut Buffer,
    len: usize,
    request: Option<&mut *mut Request>,
) -> Status {
    start(
        worker,
        (buffer, len),
        request,
        |worker| worker.endpoints.get(to),
        |core, to, memory| post!(core, memory, send_buffer | send_gpu(to, tag)),
    )
}

/// Posts a receive, into the first `len` bytes of a buffer, for the oldest message whose tag agrees
/// with `tag` in the bits that are set in `mask`. `from` may be BELLPULL_ANY_SOURCE. A longer message
/// fills those bytes, and the request ends with BELLPULL_TRUNCATED.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_recv(
    worker: *mut Worker,
    from: *const Endpoint,
    tag: u64,
    mask: u64,
    buffer: *mut Buffer,
    len: usize,
    request: Option<&mut *mut Request>,
) -> Status {
    start(
        worker,
        (buffer, len),
        request,
        |worker| worker.matching(from, tag, mask),
        |core, what, memory| post!(core, memory, recv | recv_gpu(what)),
    )
}

/// Takes the oldest matching message that has arrived and that no receive wanted, or gives
/// BELLPULL_WOULD_BLOCK. It makes no progress. `info` is optional. The length in it is the peer's
/// word, so check it before allocating.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_probe(
    worker: *mut Worker,
    from: *const Endpoint,
    tag: u64,
    mask: u64,
    message: Option<&mut *mut Message>,
    info: Option<&mut Info>,
) -> Status {
    let none = || Status::WouldBlock.because(c"no such message has arrived");
    call(|| {
        let out = place(message, "message")?;
        Info::check(&info)?;
        *out = WORKERS.with(worker, |worker| {
            worker.messages.reserve()?;
            let what = worker.matching(from, tag, mask)?;
            let found = worker.core.probe(what).ok_or_else(none)?;
            if let Some(info) = info {
                let peer = worker.endpoints.peer(&worker.core, found.peer());
                info.fill(peer, found.tag(), found.len(), ptr::null_mut());
            }
            worker.messages.insert(Message(found))
        })?;
        Ok(())
    })
}

/// Receives that very message, as bellpull_recv would. Unless this call fails, the message's handle
/// is over.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_recv_message(
    worker: *mut Worker,
    message: *mut Message,
    buffer: *mut Buffer,
    len: usize,
    request: Option<&mut *mut Request>,
) -> Status {
    start(
        worker,
        (buffer, len),
        request,
        |worker| worker.messages.remove(message),
        |core, message, memory| post!(core, memory, recv_message | recv_message_gpu(message.0)),
    )
}

/// Discards a message.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_message_free(worker: *mut Worker, message: *mut Message) -> Status {
    call(|| match message.is_null() {
        true => Ok(()),
        false => WORKERS.with(worker, |worker| worker.messages.remove(message).map(drop)),
    })
}
