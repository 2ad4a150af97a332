//! Memory that a card reads and writes: faulted in beforehand, on the card's NUMA node, on huge
//! pages where the host has any, and left out of a forked child.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};

use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::error::{Error, ErrorKind, Result};
use crate::host::lock;

/// The huge page that we ask for, and the unit in which an [`Arena`] grows.
const HUGE_PAGE: usize = 2 << 20;

/// The host's page size.
pub fn page_size() -> usize {
    // SAFETY: sysconf takes no pointer, and Linux always knows this value.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// One anonymous mapping, whose usable part starts on a huge page.
#[derive(Debug)]
struct Mapping {
    map: MmapRaw,
    start: usize,
}

impl Mapping {
    fn new(len: usize, node: Option<u32>) -> Result<Self> {
        let failed = |error| Error::io(format_args!("mapping {len} bytes for the card"), &error);
        let reserved = MmapOptions::new()
            .len(len.next_multiple_of(HUGE_PAGE))
            .huge(Some(HUGE_PAGE.ilog2() as u8))
            .map_anon();
        let (map, start) = match reserved {
            Ok(map) => (MmapRaw::from(map), 0),
            Err(_) => {
                // No reserved huge pages. Transparent ones need an aligned range.
                let map = MmapOptions::new().len(len + HUGE_PAGE).map_anon().map_err(failed)?;
                // A kernel without transparent huge pages refuses, and small pages do.
                let _ = map.advise(Advice::HugePage);
                let start = map.as_ptr().align_offset(HUGE_PAGE);
                (MmapRaw::from(map), start)
            }
        };
        // After a fork, copy-on-write could move the parent off the pages that the card has.
        map.advise(Advice::DontFork).map_err(failed)?;
        if let Some(node) = node {
            prefer_node(&map, node);
        }
        for offset in (start..start + len).step_by(page_size()) {
            // SAFETY: the offset is inside the mapping, which nothing else refers to yet.
            unsafe { map.as_mut_ptr().add(offset).write_volatile(0) };
        }
        Ok(Self { map, start })
    }
}

/// Asks for pages from `node`. Containers often forbid the call, and any node is still correct.
fn prefer_node(map: &MmapRaw, node: u32) {
    let bits = libc::c_ulong::BITS;
    let mut mask = vec![0 as libc::c_ulong; (node / bits) as usize + 1];
    mask[(node / bits) as usize] = 1 << (node % bits);
    // The kernel reads one bit fewer than it is told.
    let mask_bits = mask.len() * bits as usize + 1;
    let (start, len, policy) = (map.as_ptr(), map.len(), libc::MPOL_PREFERRED);
    // SAFETY: the range is ours, and the mask holds the bits that the kernel will read.
    if unsafe { libc::syscall(libc::SYS_mbind, start, len, policy, mask.as_ptr(), mask_bits, 0) }
        != 0
    {
        tracing::debug!(node, error = %std::io::Error::last_os_error(), "mbind refused");
    }
}

#[derive(Clone, Debug)]
struct Span {
    mapping: Arc<Mapping>,
    offset: usize,
}

#[derive(Debug, Default)]
struct Spare {
    /// The unused end of the newest mapping.
    rest: Option<Span>,
    /// Blocks that were given back, by length. Rings come in few sizes, so nothing is merged.
    freed: HashMap<usize, Vec<Span>>,
}

/// Hands out page-aligned [`Block`]s. Small ones share huge pages; large ones are mapped apart.
#[derive(Debug)]
pub struct Arena {
    node: Option<u32>,
    spare: Arc<Mutex<Spare>>,
}

impl Arena {
    /// An empty arena that prefers the given NUMA node.
    pub fn new(node: Option<u32>) -> Self {
        Self { node, spare: Arc::default() }
    }

    /// A zeroed block of at least `len` bytes, in whole pages.
    pub fn alloc(&self, len: usize) -> Result<Block> {
        if len > isize::MAX as usize / 2 {
            let text = format!("{len} bytes are more than any host can map");
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        let len = len.max(1).next_multiple_of(page_size());
        if len > HUGE_PAGE / 2 {
            let span = Span { mapping: Arc::new(Mapping::new(len, self.node)?), offset: 0 };
            return Ok(Block { span, len, home: Weak::new() });
        }

        let home = Arc::downgrade(&self.spare);
        let mut spare = lock(&self.spare);
        if let Some(span) = spare.freed.get_mut(&len).and_then(Vec::pop) {
            let block = Block { span, len, home };
            // SAFETY: the block is `len` bytes, and its last owner gave it up.
            unsafe { block.as_ptr().write_bytes(0, len) };
            return Ok(block);
        }
        let span = match spare.rest.take() {
            Some(rest) if rest.offset + len <= HUGE_PAGE => rest,
            _ => Span { mapping: Arc::new(Mapping::new(HUGE_PAGE, self.node)?), offset: 0 },
        };
        spare.rest = Some(Span { offset: span.offset + len, ..span.clone() });
        Ok(Block { span, len, home })
    }
}

/// Whole pages of memory for a card. It gives only pointers, because the card writes at any time.
#[derive(Debug)]
pub struct Block {
    span: Span,
    len: usize,
    home: Weak<Mutex<Spare>>,
}

impl Block {
    /// The first byte.
    pub fn as_ptr(&self) -> NonNull<u8> {
        let Span { mapping, offset } = &self.span;
        // SAFETY: the span lies inside its mapping, and a mapping is never at address zero.
        unsafe { NonNull::new_unchecked(mapping.map.as_mut_ptr().add(mapping.start + offset)) }
    }

    /// All of its bytes.
    pub fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.as_ptr(), self.len)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            let mut spare = lock(&home);
            spare.freed.entry(self.len).or_default().push(self.span.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_apart_and_already_resident() {
        let arena = Arena::new(Some(0));
        let mut blocks = [1, 4097, 1 << 20, 1 << 20, 3 << 20].map(|len| arena.alloc(len).unwrap());
        blocks.sort_by_key(Block::as_ptr);
        for pair in blocks.windows(2) {
            assert!(pair[0].as_ptr().addr().get() + pair[0].len <= pair[1].as_ptr().addr().get());
        }
        for block in &blocks {
            assert_eq!(block.as_ptr().align_offset(page_size()), 0);
            let mut pages = vec![0u8; block.len / page_size()];
            // SAFETY: the range is mapped, and `pages` has a byte for each of its pages.
            let status = unsafe {
                libc::mincore(block.as_ptr().as_ptr().cast(), block.len, pages.as_mut_ptr())
            };
            assert_eq!(status, 0);
            assert!(pages.iter().all(|page| page & 1 == 1));
        }
    }

    #[test]
    fn a_freed_block_comes_back_zeroed() {
        let arena = Arena::new(None);
        let first = arena.alloc(100).unwrap();
        let address = first.as_ptr();
        // SAFETY: the block is live and has at least one byte.
        unsafe { address.write(7) };
        drop(first);
        let second = arena.alloc(100).unwrap();
        assert_eq!(second.as_ptr(), address);
        // SAFETY: as above.
        assert_eq!(unsafe { address.read() }, 0);
    }

    #[test]
    fn an_absurd_size_is_an_error() {
        for len in [usize::MAX, 1 << 60] {
            assert_eq!(Arena::new(None).alloc(len).unwrap_err().kind(), ErrorKind::Exhausted);
        }
    }
}
