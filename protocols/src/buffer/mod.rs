//! Memory that moves into a request and comes back with its result.

mod pool;
mod storage;
mod window;

use std::any::Any;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use bellpull_provider::internal::Block;
use bellpull_provider::{Device, LocalKey, Sge};

pub(crate) use pool::Pool;
pub(crate) use storage::Lookup;
use storage::Storage;

use crate::gpu::GpuView;
use crate::{Error, ErrorKind, Result};

/// Bytes that a card can send from and receive into without a copy. It derefs to `[u8]`.
///
/// A buffer is registered with the card the first time that a large message needs it, or by
/// [`Context::register`](crate::Context::register), and stays registered until it is dropped.
/// Since it owns its memory, that key cannot go stale. The key gives no peer any right. Using a
/// buffer again costs nothing. A new one over the same memory finds the key in the registration
/// cache, for one system call; any other costs a firmware command.
///
/// A request takes its buffer, and only the result gives it back:
///
/// ```no_run
/// # fn f(worker: &mut bellpull::Worker, peer: bellpull::Endpoint) -> bellpull::Result<()> {
/// let buffer = bellpull::Buffer::new(1 << 20);
/// let mut request = worker.send_buffer(peer, 7, buffer);
/// let buffer = worker.wait(&mut request, std::time::Duration::from_secs(5))?.into_buffer();
/// drop(buffer);
/// # Ok(()) }
/// ```
///
/// So a program that frees a buffer in flight does not compile, nor does one that lends memory
/// which could go first:
///
/// ```compile_fail,E0382
/// # fn f(worker: &mut bellpull::Worker, peer: bellpull::Endpoint) -> bellpull::Result<()> {
/// let buffer = bellpull::Buffer::new(1 << 20);
/// let mut request = worker.send_buffer(peer, 7, buffer);
/// drop(buffer);
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0597
/// let mut bytes = [0u8; 64];
/// let buffer = bellpull::Buffer::from_owner(&mut bytes[..]);
/// ```
pub struct Buffer(Box<View>);

/// A buffer's own part of some storage. It is boxed so that a buffer moves as one word.
struct View {
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
    /// The storage's key on the device that used it last.
    key: Option<(usize, LocalKey)>,
    /// How it came by that key, until someone has counted it.
    lookup: Option<Lookup>,
    storage: Arc<Storage>,
    /// If it stands for GPU memory, all the rest is empty.
    gpu: Option<GpuView>,
}

// SAFETY: a view is the only way to its bytes, like a `Box<[u8]>`.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl Buffer {
    /// `len` zero bytes on the heap.
    pub fn new(len: usize) -> Self {
        vec![0; len].into()
    }

    /// Takes over memory of the application's, such as a mapping or an array type of its own.
    /// The owner is dropped with the last buffer that refers to it. That may be inside a call of an
    /// [`AsyncWorker`](crate::AsyncWorker), which its `Drop` must then neither use nor drop.
    pub fn from_owner<T: AsMut<[u8]> + Send + 'static>(owner: T) -> Self {
        // SAFETY: the slice borrows the owner, which nothing else touches until it is dropped.
        unsafe { Self::with_owner(owner, |owner| owner.as_mut().into()) }
    }

    /// A buffer over memory that the caller goes on owning.
    ///
    /// # Safety
    /// The bytes must be initialised and writable. They must stay mapped, not be mapped over or
    /// discarded, and be reached only through the buffer, until it and every buffer split from it
    /// have been dropped. One that a request holds is dropped no later than its worker, unless the
    /// card fails to let go of it: then it never is. [`from_owner`](Self::from_owner) handles all this.
    pub unsafe fn from_raw_parts(start: NonNull<u8>, len: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::with_owner((), |()| NonNull::slice_from_raw_parts(start, len)) }
    }

    /// # Safety
    /// `memory` must give initialised bytes that are the buffer's alone while the owner lives.
    unsafe fn with_owner<T: Send + 'static>(
        owner: T,
        memory: impl FnOnce(&mut T) -> NonNull<[u8]>,
    ) -> Self {
        let mut owner = NonNull::from(Box::leak(Box::new(owner)));
        // SAFETY: the box was just made.
        let memory = memory(unsafe { owner.as_mut() });
        let storage = Arc::new(Storage::new(memory, owner));
        Self(Box::new(View {
            start: memory.cast(),
            len: memory.len(),
            capacity: memory.len(),
            key: None,
            lookup: None,
            storage,
            gpu: None,
        }))
    }

    /// Zeroed, registered memory near the card.
    pub(crate) fn near(device: &Device, len: usize) -> Result<Self> {
        let mut buffer = Self::in_block(len, |len| device.block(len))?;
        buffer.register(device).map(|()| buffer)
    }

    /// A buffer in the block that `alloc` makes for `len` bytes.
    pub(crate) fn in_block(len: usize, alloc: impl FnOnce(usize) -> Result<Block>) -> Result<Self> {
        // SAFETY: a block is zeroed, has at least `len` bytes, and is the only way to them.
        Ok(unsafe {
            Self::with_owner(alloc(len)?, |block| {
                NonNull::slice_from_raw_parts(block.as_ptr(), len)
            })
        })
    }

    /// Keeps a new buffer out of the registration cache.
    #[cfg(feature = "cuda")]
    pub(crate) fn ours(mut self) -> Self {
        if let Some(storage) = Arc::get_mut(&mut self.0.storage) {
            storage.is_ours = true;
        }
        self
    }

    /// The length that it had at first, to which [`set_len`](Self::set_len) can return.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Changes how many bytes a send takes from it, or a receive may put in it. The bytes beyond
    /// keep their values.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        if len > self.0.capacity {
            return Err(outside(len, self.0.capacity));
        }
        self.0.len = len;
        Ok(())
    }

    /// Splits off the bytes from `at` as a buffer of their own, under the same registration.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        let View { start, len, capacity, key, ref storage, .. } = *self.0;
        if at > len {
            return Err(outside(at, len));
        }
        // SAFETY: `at` is within the view.
        let start = unsafe { start.add(at) };
        let tail = View {
            start,
            len: len - at,
            capacity: capacity - at,
            key,
            lookup: None,
            storage: storage.clone(),
            gpu: None,
        };
        (self.0.len, self.0.capacity) = (at, at);
        Ok(Self(Box::new(tail)))
    }

    /// Its bytes as a vector, with no copy if it was made from one and never split.
    pub fn into_vec(self) -> Vec<u8> {
        let View { start, len, storage, .. } = *self.0;
        // SAFETY: the view's bytes stay alive wherever this is called below.
        let copy = || unsafe { NonNull::slice_from_raw_parts(start, len).as_ref() }.to_vec();
        let is_front = storage.memory.cast() == start;
        let mut storage = match Arc::try_unwrap(storage) {
            Ok(storage) if is_front => ManuallyDrop::new(storage),
            _still_alive => return copy(),
        };
        // SAFETY: the storage is never dropped, and `release` leaves nothing in it to free.
        match unsafe { storage.release() }.map(<Box<dyn Any + Send>>::downcast::<Vec<u8>>) {
            Some(Ok(mut vec)) => {
                vec.truncate(len);
                *vec
            }
            _still_alive => copy(),
        }
    }

    /// Registers the storage with `device`, unless it is already. An empty buffer needs no key.
    #[inline]
    pub(crate) fn register(&mut self, device: &Device) -> Result<()> {
        match self.0.key {
            Some((id, _)) if id == device.id() => Ok(()),
            _ => self.find_key(device),
        }
    }

    #[cold]
    fn find_key(&mut self, device: &Device) -> Result<()> {
        let storage = &self.0.storage;
        if storage.memory.is_empty() {
            return Ok(());
        }
        let (key, lookup) = storage.key(device)?;
        (self.0.key, self.0.lookup) = (Some((device.id(), key)), lookup);
        Ok(())
    }

    #[inline]
    pub(crate) fn take_lookup(&mut self) -> Option<Lookup> {
        self.0.lookup.take()
    }

    /// Its bytes, with no reference to them: for the time that a card has them.
    #[inline]
    pub(crate) fn memory(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.0.start, self.0.len)
    }

    /// A range of it, for a work request on `device`.
    pub(crate) fn sge(&mut self, device: &Device, offset: usize, len: usize) -> Result<Sge> {
        if let Some(gpu) = &self.0.gpu {
            return gpu.sge(offset, len);
        }
        self.register(device)?;
        match self.0.key {
            Some((_, key)) if offset + len <= self.0.len => {
                Ok(Sge::new(self.0.start.as_ptr().wrapping_add(offset), len, key))
            }
            _ => Err(outside(offset + len, self.0.len)),
        }
    }
}

#[cold]
fn outside(at: usize, len: usize) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{at} is beyond a buffer of {len} bytes"))
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are this view's, and a card writes them only while a request owns it.
        unsafe { self.memory().as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { self.memory().as_mut() }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self::from_owner(bytes)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {} bytes)", self.0.len, self.0.capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_comes_back_without_a_copy() {
        let vec = vec![1, 2, 3];
        let address = vec.as_ptr();
        let mut buffer = Buffer::from(vec);
        buffer.set_len(2).unwrap();
        let vec = buffer.into_vec();
        assert_eq!((vec.as_ptr(), &vec[..]), (address, &[1, 2][..]));
    }

    #[test]
    fn split_parts_cannot_grow_into_each_other() {
        let mut front = Buffer::from(vec![1, 2, 3, 4, 5]);
        assert!(front.split_off(6).is_err());
        let mut back = front.split_off(2).unwrap();
        assert!(front.set_len(3).is_err() && back.set_len(4).is_err());
        assert_eq!((front.into_vec(), back.into_vec()), (vec![1, 2], vec![3, 4, 5]));
    }

    #[test]
    fn the_owner_goes_with_the_last_part() {
        struct Owner([u8; 4], #[expect(dead_code)] Arc<()>);
        impl AsMut<[u8]> for Owner {
            fn as_mut(&mut self) -> &mut [u8] {
                &mut self.0
            }
        }
        let alive = Arc::new(());
        let mut front = Buffer::from_owner(Owner([1, 2, 3, 4], alive.clone()));
        drop(front.split_off(3));
        assert_eq!(Arc::strong_count(&alive), 2);
        assert_eq!(front.into_vec(), [1, 2, 3]);
        assert_eq!(Arc::strong_count(&alive), 1);
    }
}
