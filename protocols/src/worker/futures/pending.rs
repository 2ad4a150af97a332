//! The future of a request.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{AsyncWorker, Seat, Want};
use crate::{Buffer, Completion, Failure, Payload, Request, Worker};

/// What dropping the future does with the message.
pub(super) enum Role {
    /// Nothing: a send or a one-sided operation goes on.
    Outgoing,
    Tagged,
    /// It has this header.
    Active(Box<[u8]>),
}

/// An operation of an [`AsyncWorker`] that has started. It gives the result, and the buffer.
///
/// Dropping it drops the buffer, once nothing can reach that. A send or a one-sided operation runs
/// to its end. A receive is withdrawn, and if it had taken a message already, that goes back for the
/// next receive, ahead of all that wait; several go back in the order of their receives. Only what
/// did not fit the first buffer is lost, and the next receive then fails with `Truncated`.
#[must_use = "an operation's result, and its buffer, come from awaiting it"]
pub struct Pending<'a, B = Buffer> {
    seat: Seat<'a>,
    request: Request<B>,
    role: Role,
}

impl AsyncWorker {
    #[inline(always)]
    pub(super) fn start<B>(
        &self,
        role: Role,
        call: impl FnOnce(&mut Worker) -> Request<B>,
    ) -> Pending<'_, B> {
        let request = self.shared.call(|state| call(&mut state.worker));
        Pending { seat: Seat::new(&self.shared), request, role }
    }
}

impl<B: Payload> Pending<'_, B> {
    /// As [`Worker::cancel`]. Awaiting it then tells what happened, and gives the buffer back.
    pub fn cancel(&mut self) -> bool {
        self.seat.shared.call(|state| state.worker.cancel(&self.request))
    }

    /// Waits for a receive to end, and trades its buffer for a copy. The message that a drop then
    /// puts back does not depend on memory that was only lent. For bindings, and no part of the API.
    #[doc(hidden)]
    pub fn poll_keep_copy(&mut self, task: &mut Context<'_>) -> Poll<()> {
        let Self { seat, request: Request(ticket, _), .. } = self;
        seat.poll(task, |it| it.protocol.keep_copy(ticket).ok_or(Want::Request(ticket.slot())))
    }
}

impl<B: Payload> Future for Pending<'_, B> {
    type Output = Result<Completion<B>, Failure<B>>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { seat, request, .. } = self.get_mut();
        let is_over = |worker: &mut Worker| match worker.protocol.is_over(&request.0) {
            true => Ok(()),
            false => Err(Want::Request(request.0.slot())),
        };
        let (mut state, ()) = ready!(seat.reach(task, is_over));
        if let Some(completion) = state.worker.protocol.success(request) {
            seat.shared.finish(state);
            return Poll::Ready(Ok(completion));
        }
        let failure = state.worker.protocol.failure(request);
        seat.shared.finish(state);
        failure.map_or(Poll::Pending, |failure| Poll::Ready(Err(failure)))
    }
}

impl<B> Pending<'_, B> {
    #[cold]
    fn give_up(&mut self) {
        let Self { seat, request: Request(ticket, _), role } = self;
        seat.leave_with(|worker| match role {
            Role::Outgoing => worker.protocol.abandon(ticket),
            Role::Tagged => worker.protocol.put_back(ticket, None),
            Role::Active(header) => worker.protocol.put_back(ticket, Some(header)),
        });
    }
}

impl<B> Drop for Pending<'_, B> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.request.0.is_spent() {
            self.give_up();
        }
    }
}

impl<B> fmt::Debug for Pending<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pending")
    }
}
