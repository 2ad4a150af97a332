//! The bodies of frames that have a fixed layout.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A large message, waiting in the sender's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Offer {
    pub address: U64,
    pub len: U64,
    pub key: U32,
    /// The sender's name for it, which comes back in the answer.
    pub token: U32,
}

impl Offer {
    /// The address of bytes that are a GPU's, and that only a split can get.
    pub const WITHHELD: u64 = u64::MAX;

    #[inline]
    pub fn is_withheld(&self) -> bool {
        self.address == Self::WITHHELD
    }
}

/// What a receive wants of an offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Pull {
    pub token: U32,
    pub len: U64,
}

/// A place in exposed memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Place {
    pub region: U64,
    pub address: U64,
}

impl Place {
    /// In a region: it is GPU memory that no card reaches, so on any transport it takes frames.
    pub const SERVED: u64 = 1 << 63;

    #[inline]
    pub fn is_served(&self) -> bool {
        self.region.get() & Self::SERVED != 0
    }
}

/// What a get or an atomic asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// The first operand is the length.
    Get,
    Add,
    /// The first operand is what is expected, and the second what replaces it.
    Swap,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Query {
    pub place: Place,
    pub operands: [U64; 2],
}

/// The bytes that name GPU memory for another process.
pub const HANDLE: usize = 112;

/// A put or a get whose target does the copy. The operands are the length, and 1 for a put.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Reach {
    pub query: Query,
    pub handle: [u8; HANDLE],
}
