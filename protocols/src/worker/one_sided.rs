//! One-sided operations, on memory that a peer has exposed.

use super::Worker;
use crate::logic::frame::Verb;
use crate::protocol::{Order, Outgoing};
use crate::{Buffer, Endpoint, RemoteKey, Request, Result};

/// These start in the order of their calls, among the endpoint's messages. A put is in the peer's
/// memory before anything that follows it takes effect; [`fence`](Self::fence) does the same for
/// gets and atomics.
///
/// One that the key's own bounds or rights rule out fails with `InvalidInput`, and harms nothing.
/// One that the peer rules out, as with a key that has been revoked, ends the connection with a
/// remote access error. On UD, in shared memory and on TCP the peer's worker does the work, so it
/// must make progress.
impl Worker {
    /// Writes bytes at `offset` in the peer's memory. They are copied before this returns, as by
    /// [`send`](Self::send). [`flush`](Self::flush) tells that they have arrived.
    #[inline]
    pub fn put(&mut self, to: Endpoint, key: &RemoteKey, offset: u64, data: &[u8]) -> Result<()> {
        self.send_copy(to, Outgoing::Put(&Order::put(key, offset)), data)
    }

    /// As [`put`](Self::put), for all of a buffer, which is not copied if it has over 8 KiB and the
    /// transport is RC or DC. The request ends when the buffer is free again.
    pub fn put_buffer(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        offset: u64,
        buffer: Buffer,
    ) -> Request {
        self.access(to, Order::put(key, offset), buffer)
    }

    /// Fills the buffer from `offset` in the peer's memory.
    pub fn get(&mut self, from: Endpoint, key: &RemoteKey, offset: u64, buffer: Buffer) -> Request {
        self.access(from, Order::query(key, offset, Verb::Get, [0; 2]), buffer)
    }

    /// Adds to the 8-byte word at `offset`, a multiple of 8. Its old value comes in the buffer's
    /// first 8 bytes: see [`Completion::value`](crate::Completion::value).
    ///
    /// Atomics on RC and DC are atomic with each other, and so are those on the other transports.
    /// The two groups are not with each other: the card does the one, and the processor the other.
    pub fn fetch_add(
        &mut self,
        at: Endpoint,
        key: &RemoteKey,
        offset: u64,
        add: u64,
        buffer: Buffer,
    ) -> Request {
        self.access(at, Order::query(key, offset, Verb::Add, [add, 0]), buffer)
    }

    /// As [`fetch_add`](Self::fetch_add), but sets the word to `new` if it is `expected`.
    pub fn compare_swap(
        &mut self,
        at: Endpoint,
        key: &RemoteKey,
        offset: u64,
        expected: u64,
        new: u64,
        buffer: Buffer,
    ) -> Request {
        self.access(at, Order::query(key, offset, Verb::Swap, [expected, new]), buffer)
    }

    /// Keeps whatever follows on the endpoint from taking effect before its one-sided operations so
    /// far have. It does not wait.
    pub fn fence(&mut self, endpoint: Endpoint) -> Result<()> {
        self.protocol.fence(endpoint)
    }

    #[inline]
    fn access(&mut self, to: Endpoint, order: Order, buffer: Buffer) -> Request {
        let slot = self.protocol.access(to, &order, buffer);
        self.protocol.request(slot)
    }
}
