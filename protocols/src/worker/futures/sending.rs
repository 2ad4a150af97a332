//! Sending a slice, which waits only for room in the backlog.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::{AsyncWorker, Seat, Want};
use crate::logic::frame::Envelope;
use crate::protocol::{Order, Outgoing};
use crate::{Endpoint, ErrorKind, RemoteKey, Result, Worker};

/// How long a send keeps its thread, waiting for a peer that is reading.
const LINGER: Duration = Duration::from_micros(20);

/// When a send that waits for room gives up, once it has begun to wait. That may be never.
type Deadline = Option<Option<Instant>>;

impl Worker {
    /// Sends the bytes or queues a copy, unless the backlog is full.
    #[inline(never)]
    fn send_if_room(
        &mut self,
        to: Endpoint,
        what: Outgoing,
        data: &[u8],
        deadline: &mut Deadline,
    ) -> Result<Result<()>, Want> {
        if let Outgoing::Message(envelope) = what
            && deadline.is_none()
            && self.send_on_stream(to, envelope, data, LINGER)
        {
            return Ok(Ok(()));
        }
        match self.protocol.send_copy(to, what, data) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return Ok(result),
        }
        let (now, timeout) = (Instant::now(), self.context.shared.settings.send_timeout);
        match *deadline.get_or_insert(now.checked_add(timeout)) {
            Some(deadline) if deadline <= now => Ok(Err(self.protocol.send_timed_out(to))),
            deadline => Err(Want::Room(to, data.len(), deadline)),
        }
    }
}

/// An `async fn` would do, but it is not inlined, and copies its arguments twice.
struct Sending<'a> {
    seat: Seat<'a>,
    to: Endpoint,
    envelope: Envelope<'a>,
    data: &'a [u8],
    deadline: Deadline,
}

impl Sending<'_> {
    #[inline(never)]
    fn poll_for_room(&mut self, task: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { seat, to, envelope, data, deadline } = self;
        seat.poll(task, |it| it.send_if_room(*to, Outgoing::Message(*envelope), data, deadline))
    }
}

impl Future for Sending<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        let Self { to, envelope, data, .. } = *this;
        let is_sent = this.seat.try_at_once(|worker| match envelope {
            Envelope::Tagged(tag) => worker.try_send(to, tag, data).is_ok(),
            Envelope::Active { id, header } => worker.try_send_active(to, id, header, data).is_ok(),
        });
        if is_sent { Poll::Ready(Ok(())) } else { this.poll_for_room(task) }
    }
}

impl AsyncWorker {
    /// As [`Worker::send`], once it is polled. It waits only if the backlog is full, and dropping it
    /// then sends nothing. Sends that are pending together may leave in any order.
    #[inline(always)]
    pub fn send<'a>(
        &'a self,
        to: Endpoint,
        tag: u64,
        data: &'a [u8],
    ) -> impl Future<Output = Result<()>> + Send {
        let (seat, envelope) = (Seat::new(&self.shared), Envelope::Tagged(tag));
        Sending { seat, to, envelope, data, deadline: None }
    }

    /// As [`send`](Self::send), for an [active message](Worker::send_active).
    #[inline(always)]
    pub fn send_active<'a>(
        &'a self,
        to: Endpoint,
        id: u32,
        header: &'a [u8],
        data: &'a [u8],
    ) -> impl Future<Output = Result<()>> + Send {
        let (seat, envelope) = (Seat::new(&self.shared), Envelope::Active { id, header });
        Sending { seat, to, envelope, data, deadline: None }
    }

    /// As [`Worker::put`], and it waits as [`send`](Self::send) does.
    pub async fn put(&self, to: Endpoint, key: &RemoteKey, offset: u64, data: &[u8]) -> Result<()> {
        let mut deadline = None;
        self.until(|worker| {
            worker.send_if_room(to, Outgoing::Put(&Order::put(key, offset)), data, &mut deadline)
        })
        .await
    }
}
