//! Messages and one-sided operations with GPU memory.

use super::pending::Role;
use super::{AsyncWorker, Pending};
use crate::{Endpoint, GpuBuffer, GpuRoute, Match, Message, RemoteKey, Result, Worker};

impl AsyncWorker {
    /// As [`Worker::send_gpu`].
    pub fn send_gpu(&self, to: Endpoint, tag: u64, buffer: GpuBuffer) -> Pending<'_, GpuBuffer> {
        self.start(Role::Outgoing, |it| it.send_gpu(to, tag, buffer))
    }

    /// As [`Worker::send_active_gpu`].
    pub fn send_active_gpu(
        &self,
        to: Endpoint,
        id: u32,
        header: &[u8],
        buffer: GpuBuffer,
    ) -> Pending<'_, GpuBuffer> {
        self.start(Role::Outgoing, |it| it.send_active_gpu(to, id, header, buffer))
    }

    /// As [`Worker::recv_gpu`].
    pub fn recv_gpu(&self, what: impl Into<Match>, buffer: GpuBuffer) -> Pending<'_, GpuBuffer> {
        let what = what.into();
        self.start(Role::Tagged, |it| it.recv_gpu(what, buffer))
    }

    /// As [`Worker::recv_message_gpu`].
    pub fn recv_message_gpu(&self, message: Message, buffer: GpuBuffer) -> Pending<'_, GpuBuffer> {
        self.start_with(message, |it, message| it.recv_message_gpu(message, buffer))
    }

    /// As [`Worker::put_gpu`].
    pub fn put_gpu(
        &self,
        to: Endpoint,
        key: &RemoteKey,
        offset: u64,
        buffer: GpuBuffer,
    ) -> Pending<'_, GpuBuffer> {
        self.start(Role::Outgoing, |it| it.put_gpu(to, key, offset, buffer))
    }

    /// As [`Worker::get_gpu`].
    pub fn get_gpu(
        &self,
        from: Endpoint,
        key: &RemoteKey,
        offset: u64,
        buffer: GpuBuffer,
    ) -> Pending<'_, GpuBuffer> {
        self.start(Role::Outgoing, |it| it.get_gpu(from, key, offset, buffer))
    }

    /// As [`Worker::fetch_add_gpu`].
    pub fn fetch_add_gpu(
        &self,
        at: Endpoint,
        key: &RemoteKey,
        offset: u64,
        add: u64,
        buffer: GpuBuffer,
    ) -> Pending<'_, GpuBuffer> {
        self.start(Role::Outgoing, |it| it.fetch_add_gpu(at, key, offset, add, buffer))
    }

    /// As [`Worker::compare_swap_gpu`].
    pub fn compare_swap_gpu(
        &self,
        at: Endpoint,
        key: &RemoteKey,
        offset: u64,
        expected: u64,
        new: u64,
        buffer: GpuBuffer,
    ) -> Pending<'_, GpuBuffer> {
        self.start(Role::Outgoing, |it| it.compare_swap_gpu(at, key, offset, expected, new, buffer))
    }

    /// As [`Worker::gpu_route`].
    pub fn gpu_route(&self, endpoint: Endpoint, buffer: &GpuBuffer) -> Result<GpuRoute> {
        self.shared.look(|it: &Worker| it.gpu_route(endpoint, buffer))
    }
}
