//! The buffers that only the protocol sees: GPU memory in a request, and windows into another buffer.

use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};

use bellpull_provider::{Access, Device, MemoryKey};

use super::{Buffer, Lookup, Storage, View};
use crate::Result;
use crate::gpu::GpuView;

impl View {
    fn nothing() -> Self {
        static EMPTY: LazyLock<Arc<Storage>> = LazyLock::new(|| Buffer::new(0).0.storage);
        let storage = EMPTY.clone();
        Self {
            start: NonNull::dangling(),
            len: 0,
            capacity: 0,
            key: None,
            lookup: None,
            storage,
            gpu: None,
        }
    }
}

impl Buffer {
    pub(crate) fn nothing() -> Self {
        Self(Box::new(View::nothing()))
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn from_gpu(gpu: GpuView) -> Self {
        Self(Box::new(View { gpu: Some(gpu), ..View::nothing() }))
    }

    #[inline]
    pub(crate) fn gpu(&self) -> Option<&GpuView> {
        self.0.gpu.as_ref()
    }

    pub(crate) fn gpu_mut(&mut self) -> Option<&mut GpuView> {
        self.0.gpu.as_mut()
    }

    /// Its length, wherever its bytes are.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.gpu().map_or(self.0.len, GpuView::len)
    }

    /// Makes it a second way to `len` bytes of `whole`, under the same key.
    ///
    /// # Safety
    /// They must be within `whole`, and be reached by no other way until [`Self::look_away`].
    pub(crate) unsafe fn look_into(&mut self, whole: &Self, offset: usize, len: usize) {
        let View { start, key, ref storage, ref gpu, .. } = *whole.0;
        *self.0 = match gpu.as_ref().map(|gpu| gpu.window(offset, len)) {
            gpu @ Some(_) => View { gpu, ..View::nothing() },
            None => {
                // SAFETY: the caller's promise.
                let start = unsafe { start.add(offset) };
                View {
                    start,
                    len,
                    capacity: len,
                    key,
                    lookup: None,
                    storage: storage.clone(),
                    gpu: None,
                }
            }
        };
    }

    /// Empties a window, for use again.
    pub(crate) fn look_away(mut self) -> Self {
        *self.0 = View::nothing();
        self
    }

    /// A key of its own for exactly its bytes, which is never cached.
    ///
    /// # Safety
    /// As for [`Device::register`].
    pub(crate) unsafe fn register_exactly(
        &mut self,
        device: &Device,
        access: Access,
    ) -> Result<MemoryKey> {
        self.0.lookup = self.gpu().is_none().then_some(Lookup::Miss);
        // SAFETY: the caller's promise.
        unsafe {
            match self.gpu() {
                Some(gpu) => gpu.register_exactly(device, access),
                None => device.register(self.memory(), access),
            }
        }
    }
}
