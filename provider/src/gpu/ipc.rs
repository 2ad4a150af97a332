//! CUDA IPC: one process on a host maps another's device memory.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use bellpull_driver::host::lock;
use cudarc::driver::sys::{CUipcMem_flags, CUipcMemHandle};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::driver::{Context, cu};
use super::{Gpu, Kind, Span};
use crate::{Error, ErrorKind, Result};

/// A mapping keeps the other process's memory in use even once that has freed it. So few idle ones
/// are kept.
const MOST_IDLE: usize = 64;
const MOST_IDLE_BYTES: u64 = 4 << 30;

/// Names a range of device memory for another process. It opens the range's whole allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Handle {
    process: U64,
    id: U64,
    base: U64,
    size: U64,
    offset: U64,
    len: U64,
    driver: [u8; 64],
}

/// Process ids repeat, in time and between containers.
fn this_process() -> u64 {
    static RANDOM: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    RANDOM.hash_one(std::process::id())
}

impl Handle {
    pub const LEN: usize = size_of::<Self>();

    /// Only [`Kind::Device`] has one: for any other, the error's kind is `Unsupported`.
    pub fn of(span: &Span) -> Result<Self> {
        let span = span.refresh()?;
        if span.kind() != Kind::Device {
            let text = format!("{} has no CUDA IPC handle", span.kind());
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        let _entered = span.enter()?;
        let mut handle = CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the pointer is to a live handle.
        unsafe { cu!(cuIpcGetMemHandle(&mut handle, span.base())) }?;
        Ok(Self {
            process: this_process().into(),
            id: span.id().into(),
            base: span.base().into(),
            size: (span.size() as u64).into(),
            offset: (span.address() - span.base()).into(),
            len: (span.len() as u64).into(),
            driver: zerocopy::transmute!(handle.reserved),
        })
    }

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        zerocopy::transmute!(self)
    }

    /// Any bytes will do: [`Self::open`] checks them.
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        zerocopy::transmute!(bytes)
    }

    /// Stands for the process that made it, in [`forget`].
    pub fn process(&self) -> u64 {
        self.process.get()
    }

    /// Maps the range for copies on `gpu`, or finds it mapped. This fails if the two GPUs cannot
    /// reach each other, or a container hides the other's: then stage.
    pub fn open(&self, gpu: Gpu) -> Result<Imported> {
        let (whole, mapping) = if self.process() == this_process() {
            // The driver does not open a process's own handles.
            let whole = Span::of(self.base.get(), self.size.get() as usize)?;
            if whole.id() != self.id.get() {
                let text = "the memory of this CUDA IPC handle has been freed";
                return Err(Error::new(ErrorKind::InvalidInput, text));
            }
            (whole, None)
        } else {
            let mapping = self.mapping(gpu)?;
            (mapping.whole, Some(mapping))
        };
        let span = whole.slice(self.offset.get() as usize, self.len.get() as usize)?;
        Ok(Imported { span, _mapping: mapping })
    }

    fn mapping(&self, gpu: Gpu) -> Result<Arc<Mapping>> {
        let mut cache = cache();
        let is_same = |it: &Arc<Mapping>| it.gpu == gpu && it.handle.is_of_same_allocation(self);
        let mapping = match cache.iter().position(is_same) {
            Some(index) => cache.remove(index),
            None => {
                // What overlaps it in that process was freed, and the driver may refuse to map both.
                cache.retain(|it| {
                    it.handle.is_of_same_allocation(self) || !it.handle.overlaps(self)
                });
                let retry =
                    |error| if trim(&mut cache, 0) { Mapping::new(self, gpu) } else { Err(error) };
                let mapping = Mapping::new(self, gpu).or_else(retry)?;
                trim(&mut cache, MOST_IDLE - 1);
                Arc::new(mapping)
            }
        };
        cache.push(mapping.clone());
        Ok(mapping)
    }

    fn is_of_same_allocation(&self, other: &Self) -> bool {
        (self.process, self.id, self.base) == (other.process, other.id, other.base)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let end = |it: &Self| it.base.get().saturating_add(it.size.get());
        self.process == other.process
            && self.base.get() < end(other)
            && other.base.get() < end(self)
    }
}

/// Another process's memory. Keep this until every copy to or from it is done.
#[derive(Debug)]
pub struct Imported {
    span: Span,
    _mapping: Option<Arc<Mapping>>,
}

impl Imported {
    /// The range, at its address in this process.
    pub fn span(&self) -> &Span {
        &self.span
    }
}

#[derive(Debug)]
struct Mapping {
    handle: Handle,
    gpu: Gpu,
    whole: Span,
    _opened: Opened,
}

#[derive(Debug)]
struct Opened(Context, u64);

static OPENED: AtomicU64 = AtomicU64::new(0);

impl Mapping {
    fn new(handle: &Handle, gpu: Gpu) -> Result<Self> {
        let context = gpu.context()?;
        let _entered = context.enter()?;
        let raw = CUipcMemHandle { reserved: zerocopy::transmute!(handle.driver) };
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let mut address = 0;
        // SAFETY: the pointer is to a live integer, and the driver checks the handle.
        unsafe { cu!(cuIpcOpenMemHandle_v2(&mut address, raw, flags)) }
            .map_err(|error| error.context(gpu))?;
        let opened = Opened(context, address);
        OPENED.fetch_add(1, Ordering::Relaxed);
        // The size is the peer's word, which this holds to the driver's.
        let whole = Span::of(address, handle.size.get() as usize)?;
        Ok(Self { handle: *handle, gpu, whole, _opened: opened })
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        // SAFETY: it was opened in this context, and is closed once.
        self.0.release("an IPC mapping", || unsafe { cu!(cuIpcCloseMemHandle(self.1)) });
    }
}

/// One for the process, as the driver's mappings are. The least recently used is first.
fn cache() -> MutexGuard<'static, Vec<Arc<Mapping>>> {
    static CACHE: Mutex<Vec<Arc<Mapping>>> = Mutex::new(Vec::new());
    lock(&CACHE)
}

/// Leaves at most `keep` idle mappings, and says whether it closed any.
fn trim(cache: &mut Vec<Arc<Mapping>>, keep: usize) -> bool {
    let (before, mut count, mut bytes) = (cache.len(), 0, 0);
    for index in (0..before).rev() {
        if Arc::strong_count(&cache[index]) == 1 {
            count += 1;
            bytes += cache[index].whole.len() as u64;
            if count > keep || bytes > MOST_IDLE_BYTES {
                cache.remove(index);
            }
        }
    }
    cache.len() < before
}

/// Closes the mappings of a [`Handle::process`], each once it is out of use.
pub fn forget(process: u64) {
    cache().retain(|it| it.handle.process() != process);
}

/// How many handles the driver has opened for this process, and how many are cached now.
pub fn statistics() -> (u64, usize) {
    (OPENED.load(Ordering::Relaxed), cache().len())
}
