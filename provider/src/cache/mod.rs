//! The registration cache: keys for the caller's host memory, kept for its next use.
//!
//! A key here gives no peer any right, and covers only pages that hold some of the bytes which it
//! was made for. Merging it with its neighbours would be unsound: `MADV_DONTNEED` posts its event
//! before it discards, so pages that the caller does not vouch for could be pinned in between.
//!
//! No firmware command is sent under the lock.

mod key;
mod lookup;
mod monitor;
mod table;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock};

use bellpull_driver::card::{Card, Object};
use bellpull_driver::host::lock;
use bellpull_driver::locked;

pub use key::CachedKey;
use monitor::Monitor;
pub(crate) use table::{Id, Table};

use crate::{Device, ErrorKind, Result};

const DEFAULT_LIMIT: usize = 1 << 30;

/// What a device's registration cache holds, and has done since the device was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStatistics {
    /// Buffers that found a key.
    pub hits: u64,
    /// Buffers that were registered, and whose key was kept.
    pub misses: u64,
    /// Buffers that got a key of their own: the cache was off or had no room, or their memory could
    /// not be watched.
    pub uncached: u64,
    /// Keys given up to make room.
    pub evictions: u64,
    /// Keys given up because their pages were unmapped, moved or discarded.
    pub invalidations: u64,
    /// The keys in it now.
    pub regions: usize,
    /// The bytes that they cover, in whole pages. It is never over `limit`.
    pub bytes: usize,
    /// The part of `bytes` that buffers are using, and that cannot be evicted.
    pub bytes_in_use: usize,
    /// The most bytes that it may hold.
    pub limit: usize,
}

/// The settings that a device and a context both take.
#[derive(Clone, Copy, Debug, Default)]
pub struct CacheSettings {
    /// In bytes; 0 turns the cache off.
    pub limit: Option<usize>,
    /// Where the monitor runs.
    pub monitor_cpu: Option<usize>,
}

#[derive(Clone, Copy)]
struct Entry {
    /// Not a `MemoryKey`, which would keep its device open.
    key: Object,
    is_one_mapping: bool,
}

#[derive(Default)]
struct State {
    table: Table<Entry>,
    /// How many of the monitor's events have been applied.
    seen: u64,
    counts: CacheStatistics,
}

pub(crate) struct Cache {
    limit: AtomicUsize,
    /// Whether the application set `limit`.
    is_chosen: AtomicBool,
    /// Set by the first miss.
    monitor: OnceLock<&'static Monitor>,
    state: Mutex<State>,
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        let (is_chosen, monitor, state) = Default::default();
        Self { limit: limit.into(), is_chosen, monitor, state }
    }

    /// Rings, pools and other libraries share the locked-memory limit, so most of it is left to them.
    pub fn default_limit(card: &dyn Card) -> usize {
        let binding = locked::limit().filter(|_| card.engine().is_none() && !locked::is_exempt());
        binding.map_or(DEFAULT_LIMIT, |limit| (limit / 4).min(DEFAULT_LIMIT as u64) as usize)
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// The limit if the application set it, which then goes for GPU memory too.
    #[cfg(feature = "cuda")]
    pub fn chosen_limit(&self) -> Option<usize> {
        self.is_chosen.load(Relaxed).then(|| self.limit())
    }

    /// The monitor, if there may be keys here and this is no forked child.
    fn monitor(&self) -> Option<&'static Monitor> {
        self.monitor.get().copied().filter(|monitor| monitor.is_running())
    }

    /// Not for a forked child, which may have inherited it held.
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Applies the events so far, then `change`, and destroys the keys that have left the table.
    fn with<T>(&self, card: &dyn Card, change: impl FnOnce(&mut State, &mut Vec<Entry>) -> T) -> T {
        let (mut state, mut gone) = (self.lock(), Vec::new());
        let State { table, seen, counts } = &mut *state;
        if let Some(monitor) = self.monitor() {
            monitor.catch_up(seen, |range| {
                counts.invalidations += table.retire(&range, &mut gone) as u64;
            });
        }
        let result = change(&mut state, &mut gone);
        drop(state);
        gone.into_iter().for_each(|entry| destroy(card, entry));
        result
    }

    /// Destroys every key that is not in use, and says whether there was any.
    pub fn clear(&self, card: &dyn Card) -> bool {
        self.with(card, |state, gone| {
            while state.evict(gone) {}
            !gone.is_empty()
        })
    }
}

impl State {
    fn evict(&mut self, gone: &mut Vec<Entry>) -> bool {
        let evicted = self.table.evict().map(|entry| gone.push(entry)).is_some();
        self.counts.evictions += u64::from(evicted);
        evicted
    }
}

/// A key that stays opens nothing, since no peer may use it and no request of ours will.
fn destroy(card: &dyn Card, Entry { key, .. }: Entry) {
    if let Err(error) = card.destroy(key) {
        tracing::warn!(%error, ?key, "a cached key is left on the card, and its pages stay pinned");
    }
}

impl Device {
    /// What its registration cache holds and has done. It is all zeros in a forked child.
    pub fn cache_statistics(&self) -> CacheStatistics {
        if !self.is_ours() {
            return CacheStatistics::default();
        }
        self.cache().with(self.card(), |State { table, counts, .. }, _| CacheStatistics {
            regions: table.entries(),
            bytes: table.bytes() as usize,
            bytes_in_use: table.held_bytes() as usize,
            limit: self.cache().limit(),
            ..*counts
        })
    }

    /// Whether registrations can be cached here, and if not, why. It starts the monitor thread.
    pub fn check_cache(&self) -> Result<()> {
        if self.cache().limit() == 0 {
            return Err(self.error(ErrorKind::Unsupported, "the registration cache is turned off"));
        }
        Monitor::get().map(drop)
    }

    /// Destroys every cached key that no buffer is using, which unpins its pages.
    pub fn clear_cache(&self) {
        if self.is_ours() {
            self.cache().clear(self.card());
        }
    }

    /// For a context, before the device has cached anything. No part of the API.
    #[doc(hidden)]
    pub fn configure_cache(&self, settings: CacheSettings) -> Result<()> {
        settings.limit.inspect(|&limit| self.cache().limit.store(limit, Relaxed));
        self.cache().is_chosen.fetch_or(settings.limit.is_some(), Relaxed);
        settings.monitor_cpu.filter(|_| self.cache().limit() > 0).map_or(Ok(()), monitor::pin)
    }

    /// Destroys the keys of memory that has been unmapped, which they would otherwise keep pinned
    /// until the next buffer comes.
    pub(crate) fn tidy_cache(&self) {
        if self.cache().monitor().is_some() {
            self.cache().with(self.card(), |_, _| ());
        }
    }

    /// Makes something that pins memory or takes a key. If there is no room, and the cache has any
    /// to give, it tries once more.
    pub(crate) fn with_room<T>(&self, make: impl Fn() -> Result<T>) -> Result<T> {
        make().or_else(|error| {
            let may_help = error.kind() == ErrorKind::Exhausted && self.cache().monitor().is_some();
            if may_help && self.cache().clear(self.card()) { make() } else { Err(error) }
        })
    }
}
