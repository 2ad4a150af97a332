//! Memory keys, and the names by which work requests refer to memory.

use std::ptr::NonNull;

use bellpull_driver::card;

use crate::device::Owned;
use crate::{Device, ErrorKind, Result};

/// The rights that a memory key gives. No peer has any unless they are named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Access(pub(crate) card::Access);

impl Access {
    /// This card may read the memory, to send from it.
    pub const READ_ONLY: Self = Self(card::Access {
        local_write: false,
        remote_read: false,
        remote_write: false,
        remote_atomic: false,
    });
    /// This card may read and write the memory.
    pub const LOCAL: Self = Self(card::Access { local_write: true, ..Self::READ_ONLY.0 });

    /// A peer that has the key may also read all of it.
    pub const fn remote_read(self) -> Self {
        Self(card::Access { remote_read: true, ..self.0 })
    }

    /// A peer that has the key may also write all of it, and so may this card.
    pub const fn remote_write(self) -> Self {
        Self(card::Access { remote_write: true, local_write: true, ..self.0 })
    }

    /// A peer that has the key may also use atomics on all of it, and this card may write it.
    pub const fn remote_atomic(self) -> Self {
        Self(card::Access { remote_atomic: true, local_write: true, ..self.0 })
    }
}

/// For `bellpull`, and no part of the API.
#[doc(hidden)]
impl Access {
    /// Whether a peer may read, write and use atomics.
    pub fn remote_rights(self) -> [bool; 3] {
        [self.0.remote_read, self.0.remote_write, self.0.remote_atomic]
    }
}

/// The key by which this card knows registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocalKey(pub(crate) u32);

/// A range of local memory in a work request. Making one is safe; posting it is not.
#[derive(Clone, Copy, Debug)]
pub struct Sge {
    pub(crate) address: *mut u8,
    pub(crate) len: usize,
    pub(crate) key: LocalKey,
}

// SAFETY: the address is followed only once an `unsafe` post has vouched for it.
unsafe impl Send for Sge {}
// SAFETY: as above.
unsafe impl Sync for Sge {}

impl Sge {
    /// `len` bytes from `address`, which `key` covers.
    #[inline]
    pub fn new(address: *const u8, len: usize, key: LocalKey) -> Self {
        Self { address: address.cast_mut(), len, key }
    }
}

/// A place in a peer's memory. The peer sends the two numbers by any means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Remote {
    /// The address, as the peer's key counts it.
    pub address: u64,
    /// The peer's key.
    pub key: u32,
}

impl Remote {
    /// The place `bytes` further on.
    #[inline]
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }
}

/// The registration of memory that the caller owns. Dropping it ends the card's access.
#[derive(Debug)]
pub struct MemoryKey {
    pub(crate) owned: Owned,
    remote: Remote,
}

impl MemoryKey {
    pub(crate) fn new(device: &Device, object: card::Object, address: u64) -> Self {
        // On mlx5 the two keys are one.
        let theirs = device.card().as_verbs().and_then(|card| card.remote_key(object).ok());
        let remote = Remote { address, key: theirs.unwrap_or(object.number) };
        Self { owned: Owned::new(device, object), remote }
    }

    /// The key for this card's own work requests.
    pub fn local(&self) -> LocalKey {
        LocalKey(self.owned.object.number)
    }

    /// The start of the memory, for a peer.
    pub fn remote(&self) -> Remote {
        self.remote
    }

    /// As dropping it, but tells of a failure, after which the memory must never be freed.
    pub fn destroy(self) -> Result<()> {
        self.owned.destroy()
    }
}

/// A key that opens nothing until [`RcQp::bind`](crate::RcQp::bind) points it at memory. Binding
/// and invalidating are work requests, so they cost no firmware command.
#[derive(Debug)]
pub struct IndirectKey {
    pub(crate) owned: Owned,
    /// With the 8-bit tag of the latest binding.
    pub(crate) value: u32,
}

impl IndirectKey {
    /// As dropping it, but tells of a failure, after which whatever it is bound to must never be
    /// freed.
    pub fn destroy(self) -> Result<()> {
        self.owned.destroy()
    }
}

impl Device {
    /// Registers memory that the caller owns. This is a firmware command, and pins the pages.
    ///
    /// # Safety
    /// The memory must stay mapped until the key is destroyed. While the card or a peer may write
    /// a part of it, no reference to that part may exist.
    pub unsafe fn register(&self, memory: NonNull<[u8]>, access: Access) -> Result<MemoryKey> {
        if memory.is_empty() {
            return Err(self.error(ErrorKind::InvalidInput, "0 bytes cannot be registered"));
        }
        // SAFETY: the caller's promise.
        let object = unsafe { self.make_key(memory, access) }?;
        let address = memory.cast::<u8>().as_ptr().expose_provenance() as u64;
        Ok(MemoryKey::new(self, object, address))
    }

    /// # Safety
    /// The memory must stay mapped for as long as a request or a peer may use the key.
    pub(crate) unsafe fn make_key(
        &self,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Result<card::Object> {
        let order = self.order_for(access)?;
        tracing::debug!(device = self.name(), bytes = memory.len(), ?access, "registering");
        // SAFETY: the caller's promise.
        self.with_room(|| unsafe {
            self.card().register_ordered(self.pd(), memory, access.0, order)
        })
    }

    /// The ordering of a key with these rights, if the card can give them.
    pub(crate) fn order_for(&self, access: Access) -> Result<card::Order> {
        if access.0.remote_atomic && !self.plan().atomics {
            return Err(self.error(ErrorKind::Unsupported, "the card has no atomics"));
        }
        Ok(self.plan().order_of(access.0))
    }

    /// Makes an indirect key. A card without DevX has none: the error's kind is then `Unsupported`.
    pub fn indirect_key(&self) -> Result<IndirectKey> {
        let entries = self.plan().indirect_entries;
        if entries == 0 {
            return Err(
                self.error(ErrorKind::Unsupported, "indirect keys need DevX or VFIO, and UMR")
            );
        }
        let object = self.with_room(|| self.card().create_indirect_key(self.pd(), entries))?;
        Ok(IndirectKey { owned: Owned::new(self, object), value: object.number })
    }
}
