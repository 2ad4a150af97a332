//! The host memory in which firmware keeps its own state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::PciFunction;
use super::dma::Buffer;
use crate::command::Request;
use crate::error::{Error, ErrorKind, Result};
use crate::format::{
    adapter_page, manage_pages_in, manage_pages_op, manage_pages_out, mbox_in, opcode,
};
use crate::memory::Arena;

/// Pages come in huge pages, so that an IOMMU needs few mappings for them.
const CHUNK: usize = 2 << 20;

/// The most that firmware may hold: 4 GiB. A card at work holds tens of megabytes.
const MOST_PAGES: usize = 1 << 20;

/// The most to take back with one command, as under Linux.
const MOST_RECLAIMED: u32 = 50_000;

/// Firmware's wish for more pages, or to be rid of some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wish {
    pub function_id: u16,
    pub embedded_cpu: bool,
    /// Negative to give pages back.
    pub pages: i32,
}

impl Wish {
    fn request(&self, op_mod: u32, count: u32) -> Request {
        Request::new(opcode::MANAGE_PAGES)
            .with(mbox_in::OP_MOD, op_mod)
            .with(manage_pages_in::FUNCTION_ID, self.function_id)
            .with(manage_pages_in::EMBEDDED_CPU_FUNCTION, self.embedded_cpu)
            .with(manage_pages_in::INPUT_NUM_ENTRIES, count)
    }

    /// Tells firmware that it must do without.
    pub fn decline(&self) -> Request {
        self.request(manage_pages_op::ALLOCATION_FAIL, 0)
    }
}

struct Chunk {
    _memory: Buffer,
    lent: usize,
}

pub struct Pages {
    function: Arc<dyn PciFunction>,
    /// By their first address.
    chunks: BTreeMap<u64, Chunk>,
    /// The pages of those chunks that firmware does not have.
    free: BTreeSet<u64>,
    lent: usize,
}

impl Pages {
    pub fn new(function: Arc<dyn PciFunction>) -> Self {
        Self { function, chunks: BTreeMap::new(), free: BTreeSet::new(), lent: 0 }
    }

    /// How many pages firmware has, or may have.
    pub fn lent(&self) -> usize {
        self.lent
    }

    /// The MANAGE_PAGES that grants `wish`. Its outcome must go to [`settle`](Self::settle).
    pub fn grant(&mut self, arena: &Arena, wish: Wish) -> Result<Request> {
        let count = wish.pages.unsigned_abs();
        if wish.pages < 0 {
            let count = count.min(MOST_RECLAIMED);
            let mut request = wish.request(manage_pages_op::HCA_RETURN_PAGES, count);
            request.output_len = manage_pages_out::PAS.bytes_with(count as usize);
            return Ok(request);
        }
        let pages = self
            .lend(arena, count as usize)
            .map_err(|error| error.context(format_args!("firmware asks for {count} pages")))?;
        let mut request = wish.request(manage_pages_op::ALLOCATION_SUCCESS, count);
        request.append(pages);
        Ok(request)
    }

    /// Takes back the pages that firmware refused or returned. After any other failure firmware
    /// may have them still, so they stay lent until a reset.
    pub fn settle(&mut self, request: &Request, outcome: Result<Vec<u8>>) -> Result<()> {
        let input = &request.input;
        let count = manage_pages_in::INPUT_NUM_ENTRIES.get(input) as usize;
        match (mbox_in::OP_MOD.get(input), outcome) {
            (manage_pages_op::ALLOCATION_SUCCESS, Err(error)) if super::is_refusal(&error) => {
                (0..count).try_for_each(|at| self.take(manage_pages_in::PAS.get64(input, at)))?;
                Err(error)
            }
            (manage_pages_op::HCA_RETURN_PAGES, Ok(output)) => {
                let returned = manage_pages_out::OUTPUT_NUM_ENTRIES.get(&output) as usize;
                if returned > count {
                    return Err(self.broken(format!("{returned} pages when asked for {count}")));
                }
                (0..returned).try_for_each(|at| self.take(manage_pages_out::PAS.get64(&output, at)))
            }
            (_, outcome) => outcome.map(drop),
        }
    }

    fn lend(&mut self, arena: &Arena, count: usize) -> Result<Vec<u64>> {
        if self.lent + count > MOST_PAGES {
            let text = format!("it has {}, and the limit is {MOST_PAGES}", self.lent);
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        // Nothing is kept unless all of it can be had.
        let missing = count.saturating_sub(self.free.len()) * adapter_page::SIZE;
        let new = (0..missing.div_ceil(CHUNK)).map(|_| Buffer::alloc(&self.function, arena, CHUNK));
        for memory in new.collect::<Result<Vec<_>>>()? {
            self.free.extend(pages_of(memory.iova()));
            self.chunks.insert(memory.iova(), Chunk { _memory: memory, lent: 0 });
        }
        let pages: Vec<u64> = std::iter::from_fn(|| self.free.pop_first()).take(count).collect();
        for &page in &pages {
            if let Some((_, chunk)) = self.chunks.range_mut(..=page).next_back() {
                chunk.lent += 1;
            }
        }
        self.lent += count;
        Ok(pages)
    }

    fn take(&mut self, page: u64) -> Result<()> {
        let is_lent = page.is_multiple_of(adapter_page::SIZE as u64) && !self.free.contains(&page);
        let chunk = self.chunks.range_mut(..=page).next_back();
        let Some((&first, chunk)) =
            chunk.filter(|(first, _)| is_lent && page - **first < CHUNK as u64)
        else {
            return Err(self.broken(format!("the page {page:#x}, which it did not have")));
        };
        self.free.insert(page);
        self.lent -= 1;
        chunk.lent -= 1;
        if chunk.lent == 0 {
            self.chunks.remove(&first);
            pages_of(first).for_each(|page| _ = self.free.remove(&page));
        }
        Ok(())
    }

    fn broken(&self, what: String) -> Error {
        Error::new(ErrorKind::Device, format!("{}: firmware returned {what}", self.function.name()))
    }
}

fn pages_of(chunk: u64) -> impl Iterator<Item = u64> {
    (chunk..chunk + CHUNK as u64).step_by(adapter_page::SIZE)
}
