//! Handles that any thread may have. Looking one up takes no lock and no atomic instruction.
//!
//! So a race between two threads is often noticed, but not always. The header forbids those: freeing
//! a handle that another thread is using, and using a worker or a buffer on two at once.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use super::{MOST, Named, handle, index, next_serial, too_many, unknown};
use crate::status::{Result, Status};

/// Slots are made this many at a time, and never freed.
const BLOCK: usize = 512;

const VACANT: u8 = 0;
const IDLE: u8 = 1;
const CLAIMED: u8 = 2;
/// Its claim was dropped, not released. It can only be removed.
const SPOILT: u8 = 3;

/// A cache line or more, since its neighbours may be other threads'.
#[repr(align(64))]
struct Slot<T> {
    handle: AtomicUsize,
    state: AtomicU8,
    value: UnsafeCell<MaybeUninit<T>>,
}

impl<T> Slot<T> {
    fn vacant() -> Self {
        Self { handle: 0.into(), state: VACANT.into(), value: MaybeUninit::uninit().into() }
    }
}

pub(crate) struct Table<T> {
    blocks: [AtomicPtr<Slot<T>>; MOST / BLOCK],
    /// How many slots have ever been used, and which of those are vacant.
    room: Mutex<(usize, Vec<usize>)>,
}

impl<T: Named + 'static> Table<T> {
    pub const fn new() -> Self {
        Self {
            blocks: [const { AtomicPtr::new(ptr::null_mut()) }; _],
            room: Mutex::new((0, Vec::new())),
        }
    }

    #[inline(always)]
    fn slot(&self, index: usize) -> Option<&'static Slot<T>> {
        let block = self.blocks[index / BLOCK].load(Acquire);
        // SAFETY: a block has `BLOCK` slots, for good.
        (!block.is_null()).then(|| unsafe { &*block.add(index % BLOCK) })
    }

    #[inline(always)]
    fn idle(&self, handle: *const T) -> Result<&'static Slot<T>> {
        match self.slot(index(handle)) {
            Some(slot)
                if slot.handle.load(Acquire) == handle.addr()
                    && slot.state.load(Acquire) == IDLE =>
            {
                Ok(slot)
            }
            _ => Err(self.refusal(handle)),
        }
    }

    fn in_state(&self, handle: *const T, state: u8) -> Option<&'static Slot<T>> {
        self.slot(index(handle)).filter(|it| {
            it.handle.load(Acquire) == handle.addr() && it.state.load(Acquire) == state
        })
    }

    #[cold]
    fn refusal(&self, handle: *const T) -> Status {
        let (status, why, advice) = match self.in_state(handle, SPOILT) {
            Some(_) => (Status::InvalidInput, T::SPOILT, ": it can only be freed"),
            // It may have been released since the first look.
            None if [CLAIMED, IDLE].iter().any(|&it| self.in_state(handle, it).is_some()) => {
                (Status::Busy, T::BUSY, "")
            }
            None => return unknown(handle, "has been freed, or never was one"),
        };
        status.saying(format_args!("the {} {why}{advice}", T::NAME))
    }

    pub fn insert(&self, value: T) -> Result<*mut T> {
        let (index, slot) = self.vacancy().ok_or_else(too_many::<T>)?;
        let handle = handle::<T>(next_serial(), index);
        // SAFETY: no handle leads to the slot yet.
        unsafe { (*slot.value.get()).write(value) };
        slot.state.store(IDLE, Relaxed);
        slot.handle.store(handle.addr(), Release);
        Ok(handle)
    }

    fn vacancy(&self) -> Option<(usize, &'static Slot<T>)> {
        let (used, vacant) = &mut *self.room.lock().unwrap_or_else(PoisonError::into_inner);
        let index = vacant.pop().unwrap_or(*used);
        if index == *used {
            let block = self.blocks.get(index / BLOCK)?;
            if index.is_multiple_of(BLOCK) {
                let slots = Box::<[_]>::from_iter((0..BLOCK).map(|_| Slot::vacant()));
                block.store(Box::leak(slots).as_mut_ptr(), Release);
            }
            *used += 1;
        }
        Some((index, self.slot(index)?))
    }

    /// For the length of one call, and only for kinds that are never claimed.
    #[inline(always)]
    pub fn get(&self, handle: *const T) -> Result<&T> {
        // SAFETY: an idle slot has a value, and C does not free it during the call.
        Ok(unsafe { (*self.idle(handle)?.value.get()).assume_init_ref() })
    }

    /// Until it is released, all else is refused.
    #[inline(always)]
    pub fn claim(&self, handle: *const T) -> Result<Claim<T>> {
        let slot = self.idle(handle)?;
        slot.state.store(CLAIMED, Relaxed);
        Ok(Claim(slot))
    }

    /// Runs `body` under a claim. If it panics, the value is spoilt.
    #[inline(always)]
    pub fn with<R>(&self, handle: *const T, body: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let mut claim = self.claim(handle)?;
        let result = body(&mut claim);
        claim.release();
        result
    }

    /// Ends a handle, even a spoilt one. NULL is no error.
    pub fn remove(&self, handle: *const T) -> Result<Option<T>> {
        self.remove_if(handle, |_| Ok(()))
    }

    /// The same, unless `check` objects.
    pub fn remove_if(&self, handle: *const T, check: fn(&T) -> Result) -> Result<Option<T>> {
        if handle.is_null() {
            return Ok(None);
        }
        let slot = self.in_state(handle, SPOILT).map_or_else(|| self.idle(handle), Ok)?;
        // SAFETY: the slot has a value, and no claim.
        check(unsafe { (*slot.value.get()).assume_init_ref() })?;
        // Of two threads that free it at once, one wins.
        let won = slot.handle.compare_exchange(handle.addr(), 0, Acquire, Relaxed);
        won.map_err(|_| self.refusal(handle))?;
        slot.state.store(VACANT, Relaxed);
        // SAFETY: as above, and no handle leads to it any more.
        let value = unsafe { (*slot.value.get()).assume_init_read() };
        self.room.lock().unwrap_or_else(PoisonError::into_inner).1.push(index(handle));
        Ok(Some(value))
    }
}

/// The sole use of a value. Dropping it, as unwinding does, spoils the value.
pub(crate) struct Claim<T: 'static>(&'static Slot<T>);

impl<T> Claim<T> {
    #[inline(always)]
    pub fn release(self) {
        ManuallyDrop::new(self).0.state.store(IDLE, Release);
    }

    #[inline(always)]
    pub fn handle(&self) -> *mut T {
        ptr::without_provenance_mut(self.0.handle.load(Relaxed))
    }

    /// Lets calls that `body` makes claim the value. False if one of them has spoilt it.
    #[inline(always)]
    pub fn suspend(&mut self, body: impl FnOnce()) -> bool {
        self.0.state.store(IDLE, Release);
        body();
        let is_sound = self.0.state.load(Acquire) == IDLE;
        self.0.state.store(CLAIMED, Relaxed);
        is_sound
    }
}

impl<T> Deref for Claim<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a claimed slot has a value, which only its claim reaches.
        unsafe { (*self.0.value.get()).assume_init_ref() }
    }
}

impl<T> DerefMut for Claim<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { (*self.0.value.get()).assume_init_mut() }
    }
}

impl<T> Drop for Claim<T> {
    fn drop(&mut self) {
        self.0.state.store(SPOILT, Release);
    }
}
