//! A hold on a key for the caller's memory, cached or not.

use super::Id;
use crate::{Device, LocalKey, MemoryKey, Result};

/// While it lives, its key is not evicted.
#[derive(Debug)]
pub struct CachedKey(pub(super) Kind);

#[derive(Debug)]
pub(super) enum Kind {
    Shared(Hold),
    Own(MemoryKey),
}

#[derive(Debug)]
pub(super) struct Hold {
    pub device: Device,
    pub id: Id,
    pub key: LocalKey,
    pub is_hit: bool,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.device.release_cached(self.id);
    }
}

impl CachedKey {
    /// The key for this card's own work requests. No peer can use it.
    pub fn local(&self) -> LocalKey {
        match &self.0 {
            Kind::Shared(hold) => hold.key,
            Kind::Own(key) => key.local(),
        }
    }

    /// Whether it was in the cache already.
    pub fn is_hit(&self) -> bool {
        matches!(&self.0, Kind::Shared(hold) if hold.is_hit)
    }

    /// The number that a peer would have to name, to see that it opens nothing.
    pub fn number(&self) -> u32 {
        self.local().0
    }

    /// As dropping it, but tells if a key that is not cached could not be destroyed. The memory must
    /// then never be freed.
    pub fn release(self) -> Result<()> {
        match self.0 {
            Kind::Shared(_) => Ok(()),
            Kind::Own(key) => key.destroy(),
        }
    }
}

impl From<MemoryKey> for CachedKey {
    fn from(key: MemoryKey) -> Self {
        Self(Kind::Own(key))
    }
}
