//! The options of one work request.

use bellpull_driver::format::ctrl_flags;

/// How a work request is posted.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Post {
    pub(crate) id: u64,
    pub(crate) immediate: Option<u32>,
    pub(crate) flags: u8,
    pub(crate) wanted: bool,
    pub(crate) more: bool,
}

impl Post {
    /// The request gives a completion with this id. That also tells that every request before it
    /// on the queue pair has completed.
    #[inline(always)]
    pub const fn signalled(id: u64) -> Self {
        Self { flags: ctrl_flags::CQ_UPDATE, wanted: true, ..Self::unsignalled(id) }
    }

    /// The request gives a completion only if it fails. Any number may be posted in a row: polling
    /// frees their room all the same.
    #[inline(always)]
    pub const fn unsignalled(id: u64) -> Self {
        Self { id, immediate: None, flags: 0, wanted: false, more: false }
    }

    /// More requests follow, so the doorbell waits for the next one without this option, or for
    /// `ring`. A whole batch then costs one doorbell.
    #[inline(always)]
    pub const fn more(self) -> Self {
        Self { more: true, ..self }
    }

    /// A send or write also delivers these 32 bits, in the peer's completion. A write then uses up
    /// one of the peer's receives. Other requests ignore it.
    #[inline(always)]
    pub const fn immediate(self, value: u32) -> Self {
        Self { immediate: Some(value), ..self }
    }

    /// The request does not start until earlier reads and atomics have completed.
    #[inline(always)]
    pub const fn fence(self) -> Self {
        Self { flags: self.flags | ctrl_flags::FENCE, ..self }
    }

    /// The peer's completion is marked as solicited, which wakes one that waits only for those.
    #[inline(always)]
    pub const fn solicited(self) -> Self {
        Self { flags: self.flags | ctrl_flags::SOLICITED, ..self }
    }

    /// One opcode or the other, by whether there is immediate data.
    #[inline(always)]
    pub(crate) fn opcode(&self, plain: u8, with_immediate: u8) -> u8 {
        if self.immediate.is_some() { with_immediate } else { plain }
    }

    #[inline(always)]
    pub(crate) fn without_immediate(self) -> Self {
        Self { immediate: None, ..self }
    }
}
