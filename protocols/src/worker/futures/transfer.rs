//! Receives, and the operations that take a buffer.

use super::pending::Role;
use super::{AsyncWorker, Pending, Want};
use crate::{Buffer, Endpoint, Match, Message, Payload, RemoteKey, Request, Result, Worker};

impl AsyncWorker {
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
