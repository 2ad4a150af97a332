//! Host memory that the card knows as a list of pages.

use std::sync::Arc;

use crate::firmware::{Outcome, check};
use crate::host::{Dma, DmaFault};

#[derive(Clone, Default)]
pub(crate) struct Buffer {
    pages: Arc<[u64]>,
    shift: u32,
    /// Where the buffer starts, counted from the start of the first page.
    start: u64,
    len: u64,
}

/// Memory that the kernel has pinned for a user context.
pub(crate) struct Umem {
    pub buffer: Buffer,
    pub writable: bool,
}

impl Buffer {
    /// All of `pages`, each `1 << shift` bytes, from `start` bytes into the first.
    pub fn new(pages: Arc<[u64]>, shift: u32, start: u64) -> Outcome<Self> {
        check(start >> shift == 0, "the offset lies past the first page")?;
        check(pages.iter().all(|page| page.trailing_zeros() >= shift), "a page is misaligned")?;
        let len = (pages.len() as u64).saturating_mul(1 << shift).saturating_sub(start);
        Ok(Self { pages, shift, start, len })
    }

    pub fn slice(&self, offset: u64, len: u64) -> Option<Self> {
        let inside = offset.checked_add(len)? <= self.len;
        inside.then(|| Self { start: self.start + offset, len, ..self.clone() })
    }

    pub fn is_aligned(&self, align: u64) -> bool {
        self.start.is_multiple_of(align)
    }

    /// The bus address of a byte, and how many bytes its page holds from there on.
    pub fn run(&self, offset: u64) -> (u64, u64) {
        let at = self.start + offset;
        let within = at & ((1 << self.shift) - 1);
        let page = self.pages.get((at >> self.shift) as usize).copied().unwrap_or(0);
        (page + within, (1 << self.shift) - within)
    }

    pub fn address(&self, offset: u64) -> u64 {
        self.run(offset).0
    }

    pub fn read(&self, dma: &Dma, mut offset: u64, mut into: &mut [u8]) -> Result<(), DmaFault> {
        while !into.is_empty() {
            let (address, run) = self.run(offset);
            let (part, rest) = into.split_at_mut(into.len().min(run as usize));
            dma.read(address, part)?;
            (offset, into) = (offset + run, rest);
        }
        Ok(())
    }
}
