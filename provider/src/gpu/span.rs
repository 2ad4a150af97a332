//! A range of GPU memory, and copies to and from it.

mod classify;

use std::{fmt, ptr};

use cudarc::driver::sys::CUpointer_attribute as Attribute;

pub(super) use classify::attribute;
use classify::{Identity, invalid};
pub use classify::{Memory, classify};

use super::Gpu;
use super::device::flush_current_context;
use super::driver::{self, Context, Entered, check, cu};
use crate::{Error, ErrorKind, Result};

/// `CU_CTX_SYNC_MEMOPS`, which `cudarc` has only if built for CUDA 12.1.
const CONTEXT_SYNC_MEMOPS: u32 = 0x80;
/// `CU_CTX_MAP_HOST`, which a context reports but which is not among the flags that can be set.
const CONTEXT_MAP_HOST: u32 = 0x08;

/// How GPU memory was allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `cudaMalloc`.
    Device,
    /// `cudaMallocManaged`.
    Managed,
    /// `cudaMallocAsync`, or a graph's allocation.
    Pool,
    /// `cuMemMap`, as under PyTorch's expandable segments.
    Virtual,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Device => "device memory",
            Self::Managed => "managed memory",
            Self::Pool => "pool memory",
            Self::Virtual => "memory of the virtual-memory API",
        })
    }
}

/// A range of GPU memory, as it was when classified. It does not keep the memory alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    address: u64,
    len: usize,
    kind: Kind,
    gpu: Gpu,
    base: u64,
    size: usize,
    identity: Identity,
    context: Option<Context>,
}

impl Span {
    /// Classifies a caller's range, which must be GPU memory, and has its synchronous copies end
    /// before they return. Otherwise a send after `cudaMemcpy` could carry the old bytes.
    pub fn adopt(address: u64, len: usize) -> Result<Self> {
        let span = Self::of(address, len)?;
        if let Err(error) = span.sync_memops() {
            tracing::debug!(%error, "a cudaMemcpy to {} may return early", span.kind);
        }
        Ok(span)
    }

    pub(super) fn of(address: u64, len: usize) -> Result<Self> {
        match classify(address, len)? {
            Memory::Gpu(span) => Ok(span),
            Memory::Pinned => Err(invalid(address, len, "are pinned host memory, not a GPU's")),
            Memory::Host => {
                Err(invalid(address, len, "are not GPU memory: they are the host's, or were freed"))
            }
        }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn gpu(&self) -> Gpu {
        self.gpu
    }

    /// The start of the allocation, or of the mapping, that the range began in.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// The size of the same.
    pub fn size(&self) -> usize {
        self.size
    }

    /// CUDA's buffer id, which no other allocation of this process ever has.
    pub fn id(&self) -> u64 {
        self.identity.buffer
    }

    /// `len` bytes of it, from `offset`.
    pub fn slice(&self, offset: usize, len: usize) -> Result<Self> {
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            let text =
                format!("{len} bytes from {offset} are outside a GPU buffer of {}", self.len);
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        Ok(Self { address: self.address + offset as u64, len, ..*self })
    }

    /// The same range as it is now: it may have been freed, and allocated again.
    pub fn refresh(&self) -> Result<Self> {
        let is_same = self.is_empty() || (self.is_in_one_piece() && self.is_current());
        if is_same { Ok(*self) } else { Self::adopt(self.address, self.len) }
    }

    /// Copies the first `into.len()` bytes out, after the work of the default stream.
    ///
    /// # Safety
    /// The memory must not have been freed.
    pub unsafe fn read(&self, into: &mut [u8]) -> Result<()> {
        let from = self.slice(0, into.len())?.address;
        // SAFETY: both ranges are valid.
        unsafe { self.copy(into.as_mut_ptr().expose_provenance() as u64, from, into.len()) }
    }

    /// Copies bytes to its start, after the work of the default stream. They are there on return.
    ///
    /// # Safety
    /// The memory must not have been freed.
    pub unsafe fn write(&self, bytes: &[u8]) -> Result<()> {
        let to = self.slice(0, bytes.len())?.address;
        // SAFETY: both ranges are valid.
        unsafe { self.copy(to, bytes.as_ptr().expose_provenance() as u64, bytes.len()) }
    }

    unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let _entered = self.enter()?;
        // SAFETY: the caller's promise. A copy from pageable memory may return before it lands.
        unsafe {
            cu!(cuMemcpy(to, from, len)).and_then(|()| cu!(cuStreamSynchronize(ptr::null_mut())))
        }
    }

    /// Returns once kernels see what a card has written here. Call it after the completion, and
    /// before the data is said to be there. It costs nothing on a GPU that orders such writes.
    pub fn flush_writes(&self) -> Result<()> {
        if !self.gpu.needs_flush() {
            return Ok(());
        }
        let _entered = self.enter()?;
        flush_current_context()
    }

    /// Whether its allocation is still the one at its address.
    pub(super) fn is_current(&self) -> bool {
        self.id() != 0 && Identity::at(self.address, self.kind) == Ok(self.identity)
    }

    pub(super) fn identity(&self) -> Identity {
        self.identity
    }

    /// False if it reaches into another mapping, of which `identity` says nothing.
    pub(super) fn is_in_one_piece(&self) -> bool {
        self.address + self.len as u64 <= self.base + self.size as u64
    }

    /// Another range of the same allocation.
    pub(super) fn with_range(&self, address: u64, len: usize) -> Self {
        Self { address, len, ..*self }
    }

    /// Enters the context that owns it. Pools and the virtual-memory API have none.
    pub(super) fn enter(&self) -> Result<Entered> {
        self.context.map_or_else(|| self.gpu.enter(), Context::enter)
    }

    pub(super) fn sync_memops(&self) -> Result<()> {
        let which = Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        let _entered = self.enter()?;
        // SAFETY: the value is an unsigned integer, as the attribute asks.
        let set = unsafe {
            cu!(cuPointerSetAttribute(ptr::from_ref(&1_u32).cast(), which, self.address))
        };
        // The virtual-memory API has no such attribute, but a whole context can.
        let (Err(_), Some(set_flags)) = (&set, driver::load()?.set_context_flags) else {
            return set;
        };
        let mut flags = 0;
        // SAFETY: the pointer is to a live integer, and a context is current.
        unsafe {
            cu!(cuCtxGetFlags(&mut flags))?;
            if flags & CONTEXT_SYNC_MEMOPS == 0 {
                check("cuCtxSetFlags", set_flags(flags & !CONTEXT_MAP_HOST | CONTEXT_SYNC_MEMOPS))?;
                // Unlike the attribute, the flag does not wait for copies that have returned.
                cu!(cuStreamSynchronize(ptr::null_mut()))?;
            }
        }
        Ok(())
    }
}
