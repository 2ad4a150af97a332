//! Handles that belong to one worker, and end with it.

use super::{MOST, Named, handle, index, next_serial, too_many, unknown};
use crate::status::{Result, Status};

pub(crate) struct Local<T> {
    slots: Vec<Option<(*mut T, T)>>,
    vacant: Vec<usize>,
    serial: u64,
}

impl<T: Named> Local<T> {
    pub fn new() -> Self {
        // Tables count from places that are far apart, so that none takes another's handle.
        let serial = (next_serial() + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 25;
        Self { slots: Vec::new(), vacant: Vec::new(), serial }
    }

    /// Makes sure that the next [`insert`](Self::insert) has room.
    #[inline(always)]
    pub fn reserve(&mut self) -> Result {
        if self.vacant.is_empty() { self.grow() } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self) -> Result {
        if self.slots.len() == MOST {
            return Err(too_many::<T>());
        }
        self.vacant.push(self.slots.len());
        self.slots.push(None);
        Ok(())
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Result<*mut T> {
        self.reserve()?;
        let index = self.vacant.pop().unwrap_or_default();
        self.serial += 1;
        let handle = handle(self.serial, index);
        // The slot is empty, so there is nothing to drop.
        std::mem::forget(self.slots[index].replace((handle, value)));
        Ok(handle)
    }

    #[inline(always)]
    pub fn get(&mut self, handle: *const T) -> Result<&mut T> {
        match self.slots.get_mut(index(handle)) {
            Some(Some((own, value))) if own.cast_const() == handle => Ok(value),
            _ => Err(refusal(handle)),
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, handle: *const T) -> Result<T> {
        let slot = self.slots.get_mut(index(handle));
        let taken = slot.and_then(|slot| slot.take_if(|(own, _)| own.cast_const() == handle));
        let (_, value) = taken.ok_or_else(|| refusal(handle))?;
        self.vacant.push(index(handle));
        Ok(value)
    }
}

#[cold]
fn refusal<T: Named>(handle: *const T) -> Status {
    unknown(handle, "is over, or belongs to another worker")
}
