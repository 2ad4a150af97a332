//! The memory behind a buffer, and its keys.

use std::any::{Any, TypeId};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use bellpull_provider::internal::{Block, CachedKey};
use bellpull_provider::{Access, Device, LocalKey};

use super::Pool;
use crate::Result;

/// Whether the registration cache had a key for the application's memory.
#[derive(Clone, Copy)]
pub enum Lookup {
    Hit,
    Miss,
}

pub struct Storage {
    pub memory: NonNull<[u8]>,
    keys: Mutex<Vec<(usize, CachedKey)>>,
    /// It is a block, a pool or pinned memory that we made, so the cache has nothing to add.
    pub is_ours: bool,
    /// From `Box::into_raw`, since moving a box would void the pointer into its contents.
    owner: NonNull<dyn Any + Send>,
}

// SAFETY: the owner is `Send`, and is touched only by whoever holds the last reference. The
// memory is reached only through views, whose ranges do not overlap.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

impl Storage {
    /// `owner` must be from `Box::into_raw`.
    pub fn new<T: Any + Send>(memory: NonNull<[u8]>, owner: NonNull<T>) -> Self {
        let is_ours =
            [TypeId::of::<Block>(), TypeId::of::<Arc<Pool>>()].contains(&TypeId::of::<T>());
        Self { memory, keys: Mutex::default(), is_ours, owner }
    }

    #[inline]
    pub fn pool(&self) -> Option<&Arc<Pool>> {
        // SAFETY: an owner of ours lives as long as the storage, and is only ever read.
        self.is_ours.then(|| unsafe { self.owner.as_ref() }.downcast_ref())?
    }

    /// Its key on `device`, with which it is registered first if need be, and what the cache
    /// then had.
    pub fn key(&self, device: &Device) -> Result<(LocalKey, Option<Lookup>)> {
        let mut keys = self.keys.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, key)) = keys.iter().find(|(id, _)| *id == device.id()) {
            return Ok((key.local(), None));
        }
        // SAFETY: the storage outlives its keys, and the card writes a view only while a request
        // owns it.
        let key: CachedKey = unsafe {
            match self.is_ours {
                true => device.register(self.memory, Access::LOCAL)?.into(),
                false => device.register_cached(self.memory)?,
            }
        };
        let lookup = if key.is_hit() { Lookup::Hit } else { Lookup::Miss };
        Ok((keys.push_mut((device.id(), key)).1.local(), (!self.is_ours).then_some(lookup)))
    }

    /// Gives up its keys, and the owner. If a key of its own could not be destroyed, the memory
    /// is leaked instead.
    ///
    /// # Safety
    /// Once only.
    pub unsafe fn release(&mut self) -> Option<Box<dyn Any + Send>> {
        let keys = std::mem::take(self.keys.get_mut().unwrap_or_else(PoisonError::into_inner));
        if let Some(error) =
            keys.into_iter().fold(None, |failure, (_, key)| key.release().err().or(failure))
        {
            tracing::warn!(%error, bytes = self.memory.len(), "leaking a buffer that the card can still reach");
            return None;
        }
        // SAFETY: the pointer came from a box, and the caller takes it back only once.
        Some(unsafe { Box::from_raw(self.owner.as_ptr()) })
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // SAFETY: `into_vec`, the only other caller, does not drop the storage.
        drop(unsafe { self.release() });
    }
}
