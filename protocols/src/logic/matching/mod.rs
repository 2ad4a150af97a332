//! Tag matching, at a cost that does not depend on how many receives or messages are waiting.
//!
//! A receive's *shape* is its mask and whether it names a source. Under one shape, a message has
//! exactly one key, so matching is a hash look-up for each shape in use.

mod posted;
mod queues;
mod unexpected;

#[cfg(test)]
mod tests;

pub use posted::Posted;
pub use queues::{Link, Linked};
pub use unexpected::Unexpected;

/// The source of a receive that takes any.
pub const ANY_SOURCE: u64 = 0;

/// What a receive asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key {
    /// Already masked.
    pub tag: u64,
    pub mask: u64,
    pub source: u64,
}

/// The mask of a key, and whether it names a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Shape {
    mask: u64,
    by_source: bool,
}

impl Key {
    #[inline(always)]
    fn shape(&self) -> Shape {
        Shape { mask: self.mask, by_source: self.source != ANY_SOURCE }
    }
}

impl Shape {
    /// The one key of this shape that takes a message.
    #[inline(always)]
    fn key(&self, tag: u64, source: u64) -> Key {
        Key {
            tag: tag & self.mask,
            mask: self.mask,
            source: if self.by_source { source } else { ANY_SOURCE },
        }
    }
}
