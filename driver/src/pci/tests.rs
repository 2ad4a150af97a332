//! Firmware that answers with nonsense, which the model never does.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use zerocopy::IntoBytes;

use super::PciFunction;
use super::pages::{Pages, Wish};
use super::queue::{CommandQueue, Lane};
use crate::card::Doorbell;
use crate::command::Request;
use crate::error::{ErrorKind, Result};
use crate::format::*;
use crate::memory::Arena;

/// A function with no firmware, whose IOVAs are our addresses.
#[derive(Default)]
struct Blank {
    queue: AtomicU64,
}

impl PciFunction for Blank {
    fn name(&self) -> &str {
        "blank"
    }

    fn part_id(&self) -> u16 {
        0
    }

    fn numa_node(&self) -> Option<u32> {
        None
    }

    fn read32(&self, _offset: usize) -> u32 {
        // Both the interface's revision and the queue's shape: 32 slots of 64 bytes.
        5 << 16 | 0x56
    }

    fn write32(&self, offset: usize, value: u32) {
        let bits = match offset {
            0x10 => u64::from(value) << 32,
            0x14 => u64::from(value),
            _ => 0,
        };
        self.queue.fetch_or(bits, Ordering::Relaxed);
    }

    fn map_uar(&self, _index: u32, _doorbell: Doorbell) -> Result<NonNull<u8>> {
        unreachable!()
    }

    unsafe fn map_dma(&self, pages: NonNull<[u8]>, _align: usize, _writable: bool) -> Result<u64> {
        Ok(pages.expose_provenance().get() as u64)
    }

    fn unmap_dma(&self, _iova: u64, _len: usize) -> Result<()> {
        Ok(())
    }

    fn reset(&self) -> Result<()> {
        Ok(())
    }
}

#[test]
fn an_entry_is_signed_and_a_failed_delivery_is_put_into_words() {
    let (blank, arena) = (Arc::new(Blank::default()), Arena::new(None));
    let mut queue = CommandQueue::start(&(blank.clone() as _), &arena).unwrap();
    let ticket = queue.post(&arena, &Request::new(opcode::CREATE_QP), Lane::Ordinary).unwrap();
    assert!(queue.collect(&ticket).is_none());

    let slot = blank.queue.load(Ordering::Relaxed) as usize;
    // SAFETY: the address is that of the queue's first slot, which nothing else uses just now.
    let entry = unsafe { &mut *std::ptr::with_exposed_provenance_mut::<CommandEntry>(slot) };
    assert_eq!(entry.as_bytes().iter().fold(0, |sum, byte| sum ^ byte), 0xff);
    entry.status_own = delivery_status::TOK_ERR << 1;
    let error = queue.collect(&ticket).unwrap().unwrap_err();
    assert!(error.to_string().contains("token (delivery status 0x2)"), "{error}");
    assert_eq!(queue.unanswered(), 0);
}

#[test]
fn only_pages_that_firmware_has_are_taken_back() {
    let (mut pages, arena) = (Pages::new(Arc::new(Blank::default())), Arena::new(None));
    let wish = |pages| Wish { function_id: 0, embedded_cpu: false, pages };
    let first = manage_pages_in::PAS.get64(&pages.grant(&arena, wish(3)).unwrap().input, 0);
    let mut give_back = |count: u32, page| {
        let request = pages.grant(&arena, wish(-1)).unwrap();
        let mut output = vec![0; request.output_len];
        manage_pages_out::OUTPUT_NUM_ENTRIES.set(&mut output, count);
        manage_pages_out::PAS.set64(&mut output, 0, page);
        (pages.settle(&request, Ok(output)).map_err(|error| error.kind()), pages.lent())
    };
    assert_eq!(give_back(1, first), (Ok(()), 2));
    let (second, never_lent, beyond) = (first + 4096, first + 3 * 4096, first + (2 << 20));
    for (count, page) in
        [(1, first), (1, second + 8), (1, never_lent), (1, beyond), (1, 0), (2, second)]
    {
        assert_eq!(give_back(count, page), (Err(ErrorKind::Device), 2), "{count} at {page:#x}");
    }
}
