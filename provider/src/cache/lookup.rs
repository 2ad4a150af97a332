//! Finding a key for some memory, or making one.

use std::ops::Range;
use std::ptr::NonNull;

use bellpull_driver::kernel::watch::Standing;
use bellpull_driver::memory::page_size;

use super::key::{Hold, Kind};
use super::{CachedKey, Entry, Id, Monitor, destroy};
use crate::{Access, Device, LocalKey, Result};

/// Small regions must not use up the card's keys, or VFIO's 65,535 mappings.
const MOST_REGIONS: usize = 16_384;

fn pages_of(memory: NonNull<[u8]>) -> Option<Range<u64>> {
    let (start, page) = (memory.addr().get() as u64, page_size() as u64);
    let end = start.checked_add(memory.len() as u64)?.checked_next_multiple_of(page)?;
    (!memory.is_empty() && start >= page).then_some(start - start % page..end)
}

/// The part of `pages` to ask the kernel about, which answers for one mapping at a time.
fn asked(pages: &Range<u64>, is_one_mapping: bool) -> Range<u64> {
    pages.start..if is_one_mapping { pages.end } else { pages.start + page_size() as u64 }
}

impl Device {
    /// A key by which this card can read and write `memory`: from the cache, or new. For bellpull's
    /// own crates, and no part of the API.
    ///
    /// # Safety
    /// As [`Self::register`], until the key is released. Its pages must not be mapped over or
    /// discarded until then.
    #[doc(hidden)]
    pub unsafe fn register_cached(&self, memory: NonNull<[u8]>) -> Result<CachedKey> {
        let limit = self.cache().limit() as u64;
        let hold = match pages_of(memory).filter(|pages| pages.end - pages.start <= limit) {
            Some(pages) => match self.hit(&pages) {
                // SAFETY: the caller's promise.
                None => unsafe { self.miss(memory, pages) }?,
                hit => hit,
            },
            None => None,
        };
        if let Some(hold) = hold {
            return Ok(CachedKey(Kind::Shared(hold)));
        }
        // SAFETY: the caller's promise.
        let key = unsafe { self.register(memory, Access::LOCAL) }?;
        self.cache().lock().counts.uncached += 1;
        Ok(key.into())
    }

    fn hold(&self, id: Id, entry: Entry, is_hit: bool) -> Hold {
        Hold { device: self.clone(), id, key: LocalKey(entry.key.number), is_hit }
    }

    fn hit(&self, pages: &Range<u64>) -> Option<Hold> {
        let (cache, card) = (self.cache(), self.card());
        let monitor = cache.monitor()?;
        let (id, entry) =
            cache.with(card, |state, _| state.table.hold(pages).map(|(id, entry)| (id, *entry)))?;
        let hold = self.hold(id, entry, true);
        // The address may have been unmapped and given out again, with the event still to come.
        let standing = monitor.settle(&asked(pages, entry.is_one_mapping));
        let is_good = cache.with(card, |state, gone| {
            if standing == Standing::Unwatched {
                state.counts.invalidations += state.table.retire(pages, gone) as u64;
            }
            let is_good = standing == Standing::Watched && state.table.is_listed(id);
            state.counts.hits += u64::from(is_good);
            is_good
        });
        is_good.then_some(hold)
    }

    /// `None` if the memory cannot be cached.
    ///
    /// # Safety
    /// As [`Self::register_cached`], with `pages` those of `memory`.
    unsafe fn miss(&self, memory: NonNull<[u8]>, pages: Range<u64>) -> Result<Option<Hold>> {
        let (cache, card) = (self.cache(), self.card());
        let monitor = self.is_ours().then(Monitor::get).and_then(Result::ok);
        let Some(monitor) = monitor.filter(|monitor| monitor.is_running()) else { return Ok(None) };
        cache.monitor.get_or_init(|| monitor);
        let Some(is_one_mapping) = monitor.add(&pages) else { return Ok(None) };
        // An event for whatever was at the address before would take the new key out again.
        monitor.settle(&asked(&pages, is_one_mapping));

        let (len, limit) = (pages.end - pages.start, cache.limit() as u64);
        let make_room = |state: &mut super::State, gone: &mut Vec<Entry>| {
            let is_full = |state: &super::State| {
                state.table.bytes() + len > limit || state.table.entries() >= MOST_REGIONS
            };
            while state.table.held_bytes() + len <= limit && is_full(state) && state.evict(gone) {}
            !is_full(state)
        };
        if !cache.with(card, make_room) {
            return Ok(None);
        }
        let lead = memory.addr().get() - pages.start as usize;
        // SAFETY: this is the start of the page that holds the first byte, and not page zero.
        let first =
            unsafe { NonNull::new_unchecked(memory.cast::<u8>().as_ptr().wrapping_sub(lead)) };
        let whole = NonNull::slice_from_raw_parts(first, len as usize);
        // SAFETY: the pages are mapped while the key is held, and nothing uses it when it is not.
        let key = unsafe { self.make_key(whole, Access::LOCAL) }?;
        let entry = Entry { key, is_one_mapping };
        let id = cache.with(card, |state, gone| {
            // Another thread may have taken the room meanwhile.
            if !make_room(state, gone) {
                gone.push(entry);
                return None;
            }
            state.counts.misses += 1;
            Some(state.table.insert(pages, entry, gone))
        });
        Ok(id.map(|id| self.hold(id, entry, false)))
    }

    pub(super) fn release_cached(&self, id: Id) {
        if self.cache().monitor().is_some() || self.is_ours() {
            let gone = self.cache().lock().table.release(id);
            gone.into_iter().for_each(|entry| destroy(self.card(), entry));
        }
    }
}
