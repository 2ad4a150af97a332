//! Messages and one-sided operations with GPU memory.

use super::Worker;
use crate::logic::frame::{Envelope, Verb};
use crate::protocol::Order;
use crate::{Endpoint, GpuBuffer, GpuRoute, Match, Message, RemoteKey, Request, Result};

/// Each of these is the call of the same name for a [`Buffer`](crate::Buffer), and has its order,
/// its errors and its limits. The peer's memory may be the host's or a GPU's.
impl Worker {
    /// As [`send_buffer`](Self::send_buffer). A message of up to
    /// [`max_try_send`](Self::max_try_send) bytes needs no receive to end, but leaves only in a
    /// later call of [`progress`](Self::progress), when it has been copied from the GPU.
    pub fn send_gpu(&mut self, to: Endpoint, tag: u64, buffer: GpuBuffer) -> Request<GpuBuffer> {
        let slot = self.protocol.send_gpu(to, Envelope::Tagged(tag), buffer.0);
        self.protocol.request(slot).for_gpu()
    }

    /// As [`send_active_buffer`](Self::send_active_buffer). The header is in host memory.
    pub fn send_active_gpu(
        &mut self,
        to: Endpoint,
        id: u32,
        header: &[u8],
        buffer: GpuBuffer,
    ) -> Request<GpuBuffer> {
        let slot = self.protocol.send_gpu(to, Envelope::Active { id, header }, buffer.0);
        self.protocol.request(slot).for_gpu()
    }

    /// As [`recv`](Self::recv). When the request has ended, any kernel sees the message.
    pub fn recv_gpu(&mut self, what: impl Into<Match>, buffer: GpuBuffer) -> Request<GpuBuffer> {
        self.recv(what, buffer.0).for_gpu()
    }

    /// As [`recv_message`](Self::recv_message).
    pub fn recv_message_gpu(&mut self, message: Message, buffer: GpuBuffer) -> Request<GpuBuffer> {
        self.recv_message(message, buffer.0).for_gpu()
    }

    /// As [`put_buffer`](Self::put_buffer).
    pub fn put_gpu(
        &mut self,
        to: Endpoint,
        key: &RemoteKey,
        offset: u64,
        buffer: GpuBuffer,
    ) -> Request<GpuBuffer> {
        self.access_gpu(to, Order::put(key, offset), buffer)
    }

    /// As [`get`](Self::get).
    pub fn get_gpu(
        &mut self,
        from: Endpoint,
        key: &RemoteKey,
        offset: u64,
        buffer: GpuBuffer,
    ) -> Request<GpuBuffer> {
        self.access_gpu(from, Order::query(key, offset, Verb::Get, [0; 2]), buffer)
    }

    /// As [`fetch_add`](Self::fetch_add). The old value comes in the buffer's first 8 bytes.
    pub fn fetch_add_gpu(
        &mut self,
        at: Endpoint,
        key: &RemoteKey,
        offset: u64,
        add: u64,
        buffer: GpuBuffer,
    ) -> Request<GpuBuffer> {
        self.access_gpu(at, Order::query(key, offset, Verb::Add, [add, 0]), buffer)
    }

    /// As [`compare_swap`](Self::compare_swap).
    pub fn compare_swap_gpu(
        &mut self,
        at: Endpoint,
        key: &RemoteKey,
        offset: u64,
        expected: u64,
        new: u64,
        buffer: GpuBuffer,
    ) -> Request<GpuBuffer> {
        self.access_gpu(at, Order::query(key, offset, Verb::Swap, [expected, new]), buffer)
    }

    /// The path that this buffer's bytes take on an open endpoint, and why. To find out, it
    /// registers the buffer if that can be done, so that no request has to. Whatever the path, a
    /// message that fits [`max_try_send`](Self::max_try_send) is staged.
    ///
    /// In shared memory it says [`CudaIpc`](crate::GpuPath::CudaIpc) until the peer has refused a
    /// handle.
    pub fn gpu_route(&self, endpoint: Endpoint, buffer: &GpuBuffer) -> Result<GpuRoute> {
        let transport = self.route(endpoint)?.transport();
        self.protocol.gpu_route(endpoint, transport, buffer.view())
    }

    fn access_gpu(&mut self, to: Endpoint, order: Order, buffer: GpuBuffer) -> Request<GpuBuffer> {
        let slot = self.protocol.access_gpu(to, &order, buffer.0);
        self.protocol.request(slot).for_gpu()
    }
}

impl Request {
    /// Its operation must have a [`GpuBuffer`]'s memory.
    fn for_gpu(self) -> Request<GpuBuffer> {
        let request = std::mem::ManuallyDrop::new(self);
        // SAFETY: the ticket moves, as the request that had it is never dropped.
        Request(unsafe { std::ptr::read(&request.0) }, std::marker::PhantomData)
    }
}
