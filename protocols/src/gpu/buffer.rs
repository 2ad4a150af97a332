//! GPU memory that moves into a request and comes back with its result.

use std::ffi::c_void;
use std::fmt;

use bellpull_provider::gpu::{Allocation, Event, Gpu, Span};

use super::GpuView;
use crate::request::sealed::Sealed;
use crate::{Buffer, Completion, Payload, Result};

/// CUDA memory, for [`Worker::send_gpu`](crate::Worker::send_gpu) and the calls beside it. Like a
/// [`Buffer`], it moves into a request and comes back with the result. It is never a host slice:
///
/// ```compile_fail,E0608
/// let buffer = bellpull::GpuBuffer::new(0, 64)?;
/// let first = buffer[0];
/// # Ok::<(), bellpull::Error>(())
/// ```
///
/// A request does not wait for the kernels that use its buffer, unless [`after`](Self::after)
/// names their stream. Once it has ended, a kernel on any stream sees what was received.
pub struct GpuBuffer(pub(crate) Buffer);

impl GpuBuffer {
    /// `len` zero bytes on the GPU with this CUDA ordinal. With no driver or no such GPU, the error
    /// says so. Allocating and freeing may wait for all the GPU's work, so keep buffers.
    pub fn new(gpu: u32, len: usize) -> Result<Self> {
        let allocation = Allocation::new(Gpu::get(gpu)?, len)?;
        Ok(Self::over(*allocation.span(), Some(Box::new(allocation))))
    }

    /// A buffer over `len` bytes of the application's, from the device pointer `address`, which
    /// `owner` keeps allocated. The owner is dropped with the last buffer that refers to it, or at
    /// once on an error.
    ///
    /// Device, managed, pool and virtual-memory allocations will do. Host memory is refused, and so
    /// is a range that leaves its allocation.
    ///
    /// # Safety
    /// The bytes must stay allocated while the owner lives. No other buffer, kernel or copy may use
    /// them while a request has this one, except for the work that [`after`](Self::after) names.
    pub unsafe fn from_owner(owner: impl Send + 'static, address: u64, len: usize) -> Result<Self> {
        Ok(Self::over(Span::adopt(address, len)?, Some(Box::new(owner))))
    }

    /// As [`from_owner`](Self::from_owner), for memory that the caller goes on owning. It may be
    /// freed with no notice whenever no request has it: every use asks the driver what is at the
    /// address now, so a key of an earlier allocation is never used.
    ///
    /// # Safety
    /// While a request has the buffer, or it is exposed, the bytes must stay allocated, and be used
    /// by nothing else. One that a request holds is dropped no later than its worker, unless the
    /// card or the GPU fails to let go of it: then it never is.
    pub unsafe fn from_raw_parts(address: u64, len: usize) -> Result<Self> {
        Ok(Self::over(Span::adopt(address, len)?, None))
    }

    fn over(span: Span, owner: Option<Box<dyn Send>>) -> Self {
        Self(Buffer::from_gpu(GpuView::new(span, owner)))
    }

    pub(crate) fn view(&self) -> &GpuView {
        // SAFETY: it is made only from a view, which nothing takes out of the buffer.
        unsafe { self.0.gpu().unwrap_unchecked() }
    }

    fn view_mut(&mut self) -> &mut GpuView {
        // SAFETY: as in `view`.
        unsafe { self.0.gpu_mut().unwrap_unchecked() }
    }

    /// The device pointer to its first byte, a `CUdeviceptr`.
    pub fn address(&self) -> u64 {
        self.view().capacity().address()
    }

    /// The CUDA ordinal of its GPU.
    pub fn gpu(&self) -> u32 {
        self.view().capacity().gpu().ordinal()
    }

    /// How many bytes a send takes from it, or a receive may put in it.
    pub fn len(&self) -> usize {
        self.view().len()
    }

    /// Whether that is none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length that it had at first, to which [`set_len`](Self::set_len) can return.
    pub fn capacity(&self) -> usize {
        self.view().capacity().len()
    }

    /// Changes its length. The bytes beyond keep their values.
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        self.view_mut().set_len(len)
    }

    /// Splits off the bytes from `at` as a buffer of their own.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        Ok(Self(Buffer::from_gpu(self.view_mut().split_off(at)?)))
    }

    /// Copies bytes out, from `offset`. It waits for the default stream, and for what
    /// [`after`](Self::after) has named.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.view().read(offset, into)
    }

    /// Copies bytes in, at `offset`. It waits as [`read`](Self::read) does, and they are there when
    /// it returns.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.view().write(offset, bytes)
    }

    /// Keeps the next request from touching the bytes before all that is now queued on `stream` has
    /// ended. Neither this nor a poll blocks for it. What follows a send on its endpoint waits too.
    ///
    /// # Safety
    /// `stream` must be a live `CUstream` or `cudaStream_t`, or null for the default stream. Its
    /// context must outlive the buffer.
    pub unsafe fn after(&mut self, stream: *mut c_void) -> Result<()> {
        // SAFETY: the caller's promise.
        let event = unsafe { Event::after(stream, self.view().capacity().gpu()) }?;
        self.view_mut().wait_for(event);
        Ok(())
    }
}

impl Payload for GpuBuffer {}

impl Sealed for GpuBuffer {
    fn from_request(buffer: Buffer) -> Self {
        let mut buffer = Self(buffer);
        buffer.view_mut().drop_key();
        buffer
    }
}

impl Completion<GpuBuffer> {
    /// A copy on the host of the message: the start of the buffer.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        self.buffer.view().to_vec(self.len)
    }

    /// A copy on the host of the word that an atomic found.
    pub fn read_value(&self) -> Result<u64> {
        let mut word = [0; 8];
        self.buffer.read(0, &mut word).map(|()| u64::from_ne_bytes(word))
    }
}

impl fmt::Debug for GpuBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GpuBuffer({} of {} bytes on GPU {})", self.len(), self.capacity(), self.gpu())
    }
}
