//! Messages and one-sided operations.

use std::time::{Duration, Instant};

use super::pending::Role;
use super::{AsyncWorker, Pending, Want};
use crate::logic::frame::Envelope;
use crate::protocol::{Order, Outgoing};
use crate::{
    Buffer, Endpoint, ErrorKind, Match, Message, Payload, RemoteKey, Request, Result, Worker,
};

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

impl AsyncWorker {
    /// As [`Worker::send`]. It waits only if the backlog is full, and dropping it then sends nothing.
    #[inline(always)]
    pub async fn send(&self, to: Endpoint, tag: u64, data: &[u8]) -> Result<()> {
        let mut deadline = None;
        self.until(|worker| {
            if deadline.is_none() && worker.try_send(to, tag, data).is_ok() {
                return Ok(Ok(()));
            }
            worker.send_if_room(to, Outgoing::Message(Envelope::Tagged(tag)), data, &mut deadline)
        })
        .await
    }

    /// As [`send`](Self::send), for an [active message](Worker::send_active).
    #[inline(always)]
    pub async fn send_active(
        &self,
        to: Endpoint,
        id: u32,
        header: &[u8],
        data: &[u8],
    ) -> Result<()> {
        let mut deadline = None;
        self.until(|worker| {
            if deadline.is_none() && worker.try_send_active(to, id, header, data).is_ok() {
                return Ok(Ok(()));
            }
            let what = Outgoing::Message(Envelope::Active { id, header });
            worker.send_if_room(to, what, data, &mut deadline)
        })
        .await
    }

    /// As [`Worker::send_buffer`].
    #[inline]
    pub fn send_buffer(&self, to: Endpoint, tag: u64, buffer: Buffer) -> Pending<'_> {
        self.start(Role::Outgoing, |worker| worker.send_buffer(to, tag, buffer))
    }

    /// As [`Worker::send_active_buffer`].
    #[inline]
    pub fn send_active_buffer(
        &self,
        to: Endpoint,
        id: u32,
        header: &[u8],
        buffer: Buffer,
    ) -> Pending<'_> {
        self.start(Role::Outgoing, |worker| worker.send_active_buffer(to, id, header, buffer))
    }

    /// As [`Worker::recv`].
    #[inline(always)]
    pub fn recv(&self, what: impl Into<Match>, buffer: Buffer) -> Pending<'_> {
        let what = what.into();
        self.start(Role::Tagged, |worker| worker.recv(what, buffer))
    }

    /// As [`Worker::wait_message`], with no time-out.
    pub async fn next_message(&self, what: impl Into<Match>) -> Result<Message> {
        let key = what.into().key();
        self.until(|worker| worker.protocol.next_message(key).ok_or(Want::Message(key))).await
    }

    /// As [`Worker::recv_message`]. If the future is dropped, the message can be taken again.
    pub fn recv_message(&self, message: Message, buffer: Buffer) -> Pending<'_> {
        self.start_with(message, |worker, message| worker.recv_message(message, buffer))
    }

    pub(super) fn start_with<B: Payload>(
        &self,
        message: Message,
        call: impl FnOnce(&mut Worker, Message) -> Request<B>,
    ) -> Pending<'_, B> {
        let header = || self.shared.look(|worker| worker.protocol.header_of(&message).into());
        let role = if message.is_active { Role::Active(header()) } else { Role::Tagged };
        self.start(role, |worker| call(worker, message))
    }

    /// As [`Worker::flush`], with no time-out but the peer's.
    pub async fn flush(&self, endpoint: Endpoint) -> Result<()> {
        self.until(|worker| worker.protocol.flushed(endpoint).ok_or(Want::Flush(endpoint))).await
    }

    /// As [`Worker::put`], and it waits as [`send`](Self::send) does.
    pub async fn put(&self, to: Endpoint, key: &RemoteKey, offset: u64, data: &[u8]) -> Result<()> {
        let mut deadline = None;
        self.until(|worker| {
            worker.send_if_room(to, Outgoing::Put(&Order::put(key, offset)), data, &mut deadline)
        })
        .await
    }

    /// As [`Worker::put_buffer`].
    pub fn put_buffer(
        &self,
        to: Endpoint,
        key: &RemoteKey,
        offset: u64,
        buffer: Buffer,
    ) -> Pending<'_> {
        self.start(Role::Outgoing, |worker| worker.put_buffer(to, key, offset, buffer))
    }

    /// As [`Worker::get`].
    pub fn get(&self, from: Endpoint, key: &RemoteKey, offset: u64, buffer: Buffer) -> Pending<'_> {
        self.start(Role::Outgoing, |worker| worker.get(from, key, offset, buffer))
    }

    /// As [`Worker::fetch_add`].
    pub fn fetch_add(
        &self,
        at: Endpoint,
        key: &RemoteKey,
        offset: u64,
        add: u64,
        buffer: Buffer,
    ) -> Pending<'_> {
        self.start(Role::Outgoing, |worker| worker.fetch_add(at, key, offset, add, buffer))
    }

    /// As [`Worker::compare_swap`].
    pub fn compare_swap(
        &self,
        at: Endpoint,
        key: &RemoteKey,
        offset: u64,
        expected: u64,
        new: u64,
        buffer: Buffer,
    ) -> Pending<'_> {
        self.start(Role::Outgoing, |it| it.compare_swap(at, key, offset, expected, new, buffer))
    }

    /// As [`Worker::fence`].
    pub fn fence(&self, endpoint: Endpoint) -> Result<()> {
        self.shared.call(|state| state.worker.fence(endpoint))
    }
}
