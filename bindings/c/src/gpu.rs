//! Buffers of GPU memory.

use std::ffi::{c_char, c_void};

use bellpull::GpuBuffer;

use crate::arguments::place;
use crate::buffer::{BUFFERS, Buffer, Memory, Release, Releaser};
use crate::endpoints::Endpoint;
use crate::status::{Result, Status, call};
use crate::worker::{Worker, call_on};

impl Buffer {
    /// All of its memory, which must be a GPU's.
    pub(crate) fn on_gpu(&mut self) -> Result<&mut GpuBuffer> {
        match self.whole()? {
            Memory::Gpu(memory) => Ok(memory),
            Memory::Host(_) => Err(Status::InvalidInput.because(c"the buffer is not GPU memory")),
        }
    }
}

/// As bellpull_buffer_wrap, for a device pointer to device, managed, pool or virtual memory. With no
/// `release`, the memory may be freed whenever the buffer is not busy. NVIDIA's driver is loaded now;
/// with none, the error says so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_buffer_wrap_gpu(
    data: *mut c_void,
    len: usize,
    release: Release,
    argument: *mut c_void,
    buffer: Option<&mut *mut Buffer>,
) -> Status {
    call(|| {
        let (out, address) = (place(buffer, "buffer")?, data.addr() as u64);
        *out = Releaser::wrap(release, argument, |releaser| {
            // SAFETY: the header's contract.
            let memory = unsafe {
                match release {
                    Some(_) => GpuBuffer::from_owner(releaser, address, len),
                    None => GpuBuffer::from_raw_parts(address, len),
                }
            };
            Ok(Memory::Gpu(memory?))
        })?;
        Ok(())
    })
}

/// Keeps the next request from touching a GPU buffer before all that is now queued on `stream` has
/// ended. No call blocks for it. `stream` is a CUstream or cudaStream_t, or NULL for the default one,
/// and its context must outlive the buffer. Without this, a request waits for no kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_buffer_after(buffer: *mut Buffer, stream: *mut c_void) -> Status {
    // SAFETY: the header's contract.
    call(|| BUFFERS.with(buffer, |buffer| Ok(unsafe { buffer.on_gpu()?.after(stream) }?)))
}

/// As bellpull_route, for the path that a GPU buffer takes on an open endpoint: "dma-buf",
/// "nvidia-peermem", "cuda-ipc" or "staged". It registers the buffer, if that can be done.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_gpu_route(
    worker: *mut Worker,
    endpoint: *const Endpoint,
    buffer: *mut Buffer,
    path: Option<&mut *const c_char>,
    reason: Option<&mut *const c_char>,
) -> Status {
    call_on(worker, |worker| {
        let endpoint = worker.endpoints.get(endpoint)?;
        let route =
            BUFFERS.with(buffer, |it| Ok(worker.core.gpu_route(endpoint, it.on_gpu()?)?))?;
        worker.lend_route([&route.path(), &route.reason()], [path, reason]);
        Ok(())
    })
}
