//! The calls of the data path. They go straight to the card's provider, as C's inline functions do.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;

use super::VerbsCard;
use super::abi::{AhAttr, RecvWr, SendWr, Wc, ibv_offset};
use super::library::{Context, Handle, made, status};
use crate::card::{Object, ObjectKind};
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::advice;

type Post<Wr> = unsafe extern "C" fn(Handle, *mut Wr, *mut *mut Wr) -> c_int;
type Poll = unsafe extern "C" fn(Handle, c_int, *mut Wc) -> c_int;
type Notify = unsafe extern "C" fn(Handle, c_int) -> c_int;

/// A context's table of operations.
#[derive(Debug)]
pub(super) struct Operations {
    poll_cq: Poll,
    req_notify_cq: Notify,
    post_send: Post<SendWr>,
    post_recv: Post<RecvWr>,
    post_srq_recv: Option<Post<RecvWr>>,
}

impl Operations {
    pub fn of(Context { handle, .. }: &Context) -> Result<Self> {
        // SAFETY: the device is open, and those members are null or have these types.
        let read = || unsafe {
            Some(Self {
                poll_cq: handle.member::<Option<_>>(ibv_offset::POLL_CQ)?,
                req_notify_cq: handle.member::<Option<_>>(ibv_offset::REQ_NOTIFY_CQ)?,
                post_send: handle.member::<Option<_>>(ibv_offset::POST_SEND)?,
                post_recv: handle.member::<Option<_>>(ibv_offset::POST_RECV)?,
                post_srq_recv: handle.member(ibv_offset::POST_SRQ_RECV),
            })
        };
        read().ok_or_else(|| Error::new(ErrorKind::Unsupported, "its provider cannot post or poll"))
    }
}

/// Polling and arming a completion queue.
#[derive(Debug)]
pub struct CompletionCalls {
    cq: Handle,
    poll: Poll,
    notify: Notify,
}

impl CompletionCalls {
    /// Takes completions, as many as there are and fit. `None` if the queue has failed.
    ///
    /// # Safety
    /// The queue must not have been destroyed.
    #[inline]
    pub unsafe fn poll<'a>(&self, room: &'a mut [Wc]) -> Option<&'a [Wc]> {
        // SAFETY: the caller's promise, and there is room for that many.
        let count = unsafe { (self.poll)(self.cq, room.len() as c_int, room.as_mut_ptr()) };
        room.get(..usize::try_from(count).ok()?)
    }

    /// Asks for an event at the next completion. Those that wait already give none.
    ///
    /// # Safety
    /// As for [`Self::poll`].
    pub unsafe fn arm(&self) -> io::Result<()> {
        // SAFETY: the caller's promise.
        status(unsafe { (self.notify)(self.cq, 0) })
    }
}

/// Posting to one send or receive queue.
#[derive(Debug)]
pub struct Call<Wr> {
    queue: Handle,
    post: Post<Wr>,
}

/// Posting to a send queue.
pub type SendCall = Call<SendWr>;
/// Posting to a receive queue, shared or not.
pub type ReceiveCall = Call<RecvWr>;

impl<Wr> Call<Wr> {
    /// Posts a list of requests. A failure gives the first that was not taken, or null.
    ///
    /// # Safety
    /// The queue must not have been destroyed, the list and its ranges must be well formed, and the
    /// card must be allowed what they ask for.
    #[inline]
    pub unsafe fn post(&self, first: *mut Wr) -> Result<(), (io::Error, *mut Wr)> {
        let mut refused = std::ptr::null_mut();
        // SAFETY: the caller's promise.
        let code = unsafe { (self.post)(self.queue, first, &mut refused) };
        status(code).map_err(|error| (error, refused))
    }
}

/// A way for datagrams, which is destroyed when it is dropped. Its domain cannot be until then.
#[derive(Debug)]
pub struct AddressHandle {
    handle: Handle,
    context: Arc<Context>,
}

impl AddressHandle {
    /// # Safety
    /// `pd` must be a live domain of this context.
    pub(super) unsafe fn new(
        context: &Arc<Context>,
        pd: Handle,
        mut way: AhAttr,
    ) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        let handle = made(unsafe { (context.library.ibv_create_ah)(pd, &mut way) })?;
        Ok(Self { handle, context: context.clone() })
    }

    /// For [`SendWr::set_destination`]. It must be kept until that request has completed.
    #[inline]
    pub fn address(&self) -> usize {
        self.handle.address()
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        if !self.context.is_forked() {
            // SAFETY: the handle is live, and not used again.
            unsafe { (self.context.library.ibv_destroy_ah)(self.handle) };
        }
    }
}

impl VerbsCard {
    /// Whether it is Soft-RoCE, by the vendor that `rxe_param.h` gives it.
    pub fn is_soft_roce(&self) -> bool {
        self.attributes.vendor_id == 0xff_ffff
    }

    /// The calls of a completion queue.
    pub fn completion_calls(&self, cq: Object) -> Result<CompletionCalls> {
        let Operations { poll_cq: poll, req_notify_cq: notify, .. } = self.operations;
        Ok(CompletionCalls { cq: self.handle(cq, ObjectKind::Cq)?, poll, notify })
    }

    /// The call of a queue pair's send queue, and how many bytes it takes inline.
    pub fn send_call(&self, qp: Object) -> Result<(SendCall, u32)> {
        let call =
            Call { queue: self.handle(qp, ObjectKind::Qp)?, post: self.operations.post_send };
        Ok((call, self.entry(qp, |entry| entry.max_inline)?))
    }

    /// The call of a queue pair's own receive queue.
    pub fn receive_call(&self, qp: Object) -> Result<ReceiveCall> {
        Ok(Call { queue: self.handle(qp, ObjectKind::Qp)?, post: self.operations.post_recv })
    }

    /// The call of a shared receive queue. With `None` the card has no such thing, and each queue
    /// pair that names this one has a queue of its own for [`most_lent`](super::most_lent) receives.
    pub fn shared_receive_call(&self, srq: Object) -> Result<Option<ReceiveCall>> {
        let queue = self.entry(srq, |entry| entry.handle)?;
        Ok(queue.zip(self.operations.post_srq_recv).map(|(queue, post)| Call { queue, post }))
    }

    /// Makes an address handle. On RoCE this can block for a second, if the kernel has forgotten
    /// the neighbour since the path was found.
    pub fn address_handle(&self, pd: Object, way: AhAttr) -> Result<AddressHandle> {
        let pd = self.handle(pd, ObjectKind::Pd)?;
        // SAFETY: the table lists the domain.
        unsafe { AddressHandle::new(&self.context, pd, way) }
            .map_err(|error| self.named(advice::path_refused("making an address handle", &error)))
    }
}
