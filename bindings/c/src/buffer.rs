//! Buffers: memory that keeps its registration from one request to the next.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use bellpull::GpuBuffer;

use crate::arguments::{offer, place, range};
use crate::context::{CONTEXTS, Context};
use crate::handles::{Named, Table};
use crate::status::{Result, Status, call};

/// Host or GPU memory that requests send from and receive into. It stays registered with the card
/// until it is freed, so using it again costs nothing. It is in at most one request at a time, on any
/// worker. Meanwhile its bytes must be left alone, and every call on it gives BELLPULL_BUSY.
pub struct Buffer {
    /// `None` while it is lent.
    pub(crate) memory: Option<Memory>,
    /// An empty part, which keeps C's pointer good even if the memory never comes back.
    _anchor: Memory,
}

impl Named for Buffer {
    const NAME: &str = "buffer";
    const BUSY: &str = "is in a request whose result has not been taken, or is exposed";
    const SPOILT: &str = "did not come back from its request";
}

pub(crate) static BUFFERS: Table<Buffer> = Table::new();

pub(crate) enum Memory {
    Host(bellpull::Buffer),
    Gpu(GpuBuffer),
}

/// The same expression for both kinds of memory.
macro_rules! either {
    ($memory:expr, $it:ident => $body:expr) => {
        match $memory {
            Memory::Host($it) => $body,
            Memory::Gpu($it) => $body,
        }
    };
}

impl Memory {
    fn capacity(&self) -> usize {
        either!(self, it => it.capacity())
    }

    #[inline(always)]
    fn set_len(&mut self, len: usize) -> Result {
        Ok(either!(self, it => it.set_len(len))?)
    }

    fn split_off(&mut self, at: usize) -> Result<Self> {
        Ok(match self {
            Self::Host(it) => Self::Host(it.split_off(at)?),
            Self::Gpu(it) => Self::Gpu(it.split_off(at)?),
        })
    }

    pub fn into_handle(mut self) -> Result<*mut Buffer> {
        let _anchor = self.split_off(self.capacity())?;
        BUFFERS.insert(Buffer { memory: Some(self), _anchor })
    }
}

impl Buffer {
    /// All of its memory.
    pub(crate) fn whole(&mut self) -> Result<&mut Memory> {
        let memory = self.memory.as_mut().ok_or_else(is_gone)?;
        memory.set_len(memory.capacity()).map(|()| memory)
    }

    /// Takes out its first `len` bytes.
    #[inline(always)]
    pub(crate) fn lend(&mut self, len: usize) -> Result<Memory> {
        self.memory.as_mut().map_or(Ok(()), |memory| memory.set_len(len))?;
        self.memory.take().ok_or_else(is_gone)
    }
}

#[cold]
fn is_gone() -> Status {
    Status::InvalidInput.because(c"the buffer's memory is gone")
}

/// Says that neither bellpull nor a card will touch some memory again. It runs in the call that frees
/// the last buffer over the memory. If a failed card will not let go, it never runs.
pub type Release = Option<unsafe extern "C-unwind" fn(argument: *mut c_void)>;

/// Calls its function when it is dropped.
pub(crate) struct Releaser(Release, *mut c_void);

// SAFETY: the header says that the function runs on whichever thread frees the buffer.
unsafe impl Send for Releaser {}
// SAFETY: a shared reference does nothing.
unsafe impl Sync for Releaser {}

impl Releaser {
    /// Makes a buffer that keeps the releaser which it is given. If that fails, nothing is released.
    pub fn wrap(
        release: Release,
        argument: *mut c_void,
        make: impl FnOnce(Arc<Self>) -> Result<Memory>,
    ) -> Result<*mut Buffer> {
        let releaser = Arc::new(Self(release, argument));
        let made = make(releaser.clone()).and_then(Memory::into_handle);
        made.inspect_err(|_| std::mem::forget(Arc::into_inner(releaser)))
    }
}

impl Drop for Releaser {
    fn drop(&mut self) {
        if let Some(release) = self.0 {
            // SAFETY: C gave the two together.
            unsafe { release(self.1) }
        }
    }
}

struct Wrapped(NonNull<[u8]>, #[expect(dead_code, reason = "it acts when dropped")] Arc<Releaser>);

// SAFETY: the bytes are plain memory.
unsafe impl Send for Wrapped {}

impl AsMut<[u8]> for Wrapped {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the contract of `bellpull_buffer_wrap`.
        unsafe { self.0.as_mut() }
    }
}

/// Makes a buffer of `len` zero bytes: registered, faulted in, on the card's NUMA node, and on huge
/// pages where there are any.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_buffer_new(
    context: *const Context,
    len: usize,
    buffer: Option<&mut *mut Buffer>,
) -> Status {
    call(|| {
        let out = place(buffer, "buffer")?;
        *out = Memory::Host(CONTEXTS.get(context)?.core.alloc(len)?).into_handle()?;
        Ok(())
    })
}

/// As bellpull_buffer_new, in memory that a peer on this host can map, so that a large message takes
/// one copy and no system call. A peer that has been sent a part can read all of it. It holds a
/// descriptor, so make few, and split them.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_buffer_new_shared(
    context: *const Context,
    len: usize,
    buffer: Option<&mut *mut Buffer>,
) -> Status {
    call(|| {
        let out = place(buffer, "buffer")?;
        *out = Memory::Host(CONTEXTS.get(context)?.core.alloc_shared(len)?).into_handle()?;
        Ok(())
    })
}

/// Makes a buffer over host memory of yours, which must be writable, and stay mapped until
/// `release(argument)` is called. With no `release`, it must stay until the buffer and its parts are
/// freed. If this call fails, nothing is released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_buffer_wrap(
    data: *mut c_void,
    len: usize,
    release: Release,
    argument: *mut c_void,
    buffer: Option<&mut *mut Buffer>,
) -> Status {
    call(|| {
        let (out, memory) = (place(buffer, "buffer")?, range(data, len, "data")?);
        *out = Releaser::wrap(release, argument, |releaser| {
            Ok(Memory::Host(bellpull::Buffer::from_owner(Wrapped(memory, releaser))))
        })?;
        Ok(())
    })
}

/// Registers host memory with the context's card now. Otherwise the first large message does that.
/// For GPU memory, see bellpull_gpu_route.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_buffer_register(context: *const Context, buffer: *mut Buffer) -> Status {
    call(|| {
        BUFFERS.with(buffer, |buffer| match buffer.whole()? {
            Memory::Host(memory) => Ok(CONTEXTS.get(context)?.core.register(memory)?),
            Memory::Gpu(_) => Err(Status::InvalidInput
                .because(c"the buffer is GPU memory, which bellpull_gpu_route registers")),
        })
    })
}

/// Cuts off the bytes from `at` as a buffer of their own, under the same registration.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_buffer_split(
    buffer: *mut Buffer,
    at: usize,
    tail: Option<&mut *mut Buffer>,
) -> Status {
    call(|| {
        let out = place(tail, "tail")?;
        *out = BUFFERS.with(buffer, |buffer| buffer.whole()?.split_off(at)?.into_handle())?;
        Ok(())
    })
}

/// Where its bytes are, which never changes, and how many it has. Both are optional. For GPU memory
/// it gives a device pointer.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_buffer_data(
    buffer: *mut Buffer,
    data: Option<&mut *mut c_void>,
    len: Option<&mut usize>,
) -> Status {
    call(|| {
        BUFFERS.with(buffer, |buffer| {
            let memory = buffer.whole()?;
            offer(len, memory.capacity());
            let start = match memory {
                Memory::Host(it) => it.as_mut_ptr().cast(),
                Memory::Gpu(it) => std::ptr::without_provenance_mut(it.address() as usize),
            };
            offer(data, start);
            Ok(())
        })
    })
}

/// Frees a buffer. Its memory goes, or is released, with the last part that was split from it.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_buffer_free(buffer: *mut Buffer) -> Status {
    call(|| BUFFERS.remove(buffer).map(drop))
}
