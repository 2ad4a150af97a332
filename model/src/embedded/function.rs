//! The card as a PCI function, and as an engine for its owner to turn.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, MutexGuard, TryLockError};

use bellpull_driver::card::{Doorbell, Engine};
use bellpull_driver::error::{Error, ErrorKind, Result};
use bellpull_driver::format::{adapter_page, bfregs, uar};
use bellpull_driver::pci::PciFunction;

use super::{Shared, State};
use crate::device::Device;
use crate::firmware::objects::FIRST_UAR;
use crate::lock;

impl Shared {
    fn uar_page(&self, index: u32) -> *mut u8 {
        self.bar.as_mut_ptr().wrapping_add(index as usize * adapter_page::SIZE)
    }

    /// Takes what was stored to a register since the last look.
    fn take(&self, index: u32, offset: usize) -> Option<[u8; 8]> {
        // SAFETY: `map_uar` checked that the page is in the BAR, and registers are 8-byte aligned.
        let register = unsafe { AtomicU64::from_ptr(self.uar_page(index).add(offset).cast()) };
        // Looking first keeps the line of an idle register shared.
        let stored = register.load(Ordering::Relaxed) != 0;
        stored.then(|| register.swap(0, Ordering::Acquire).to_ne_bytes())
    }

    /// Passes on what software stored to the UAR pages, which are plain memory here.
    fn sample_doorbells(&self, state: &mut State) -> bool {
        let State { device, mapped_uars, half, .. } = state;
        let mut any = false;
        for &index in mapped_uars.iter() {
            let mut rung = false;
            for number in 0..2 * bfregs::PER_UAR {
                rung |= self.take(index, uar::BF_OFFSET + number * *half).is_some();
            }
            if rung {
                // One store may have replaced another, so every queue pair of the page is looked at.
                device.ring_uar(index);
            }
            any |= rung;
            for (offset, len) in
                [(uar::CQ_DOORBELL, 8), (uar::EQ_DOORBELL_UPDATE, 4), (uar::EQ_DOORBELL_ARM, 4)]
            {
                if let Some(bytes) = self.take(index, offset) {
                    device.write_uar(index, offset, &bytes[..len]);
                    any = true;
                }
            }
        }
        any
    }
}

impl Engine for Shared {
    fn turn(&self) -> bool {
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return false,
        };
        let rung = state.device.is_healthy() && self.sample_doorbells(&mut state);
        state.device.turn() | rung
    }
}

pub(super) struct Function {
    pub shared: Arc<Shared>,
    /// Its place among the owners that the card has had. Only the latest reaches the card.
    pub owner: u64,
}

impl Function {
    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let state = lock(&self.shared.state);
        if state.owner == self.owner {
            return Ok(state);
        }
        Err(Error::new(ErrorKind::Device, format!("{} has been opened again", self.name())))
    }
}

impl PciFunction for Function {
    fn name(&self) -> &str {
        &self.shared.name
    }

    fn part_id(&self) -> u16 {
        self.shared.part_id
    }

    fn numa_node(&self) -> Option<u32> {
        None
    }

    fn read32(&self, offset: usize) -> u32 {
        let mut word = [0xff; 4];
        if let Ok(mut state) = self.state() {
            state.device.read_bar(offset, &mut word);
        }
        u32::from_be_bytes(word)
    }

    fn write32(&self, offset: usize, value: u32) {
        if let Ok(mut state) = self.state() {
            // Stores to one BAR arrive in order.
            if state.device.is_healthy() {
                self.shared.sample_doorbells(&mut state);
            }
            state.device.write_bar(offset, &value.to_be_bytes());
        }
    }

    fn map_uar(&self, index: u32, _doorbell: Doorbell) -> Result<NonNull<u8>> {
        let mut state = self.state()?;
        let pages = FIRST_UAR..(Device::BAR_LEN / adapter_page::SIZE) as u32;
        let page = NonNull::new(self.shared.uar_page(index)).filter(|_| pages.contains(&index));
        let page = page.ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, format!("{} has no UAR {index}", self.name()))
        })?;
        if !state.mapped_uars.contains(&index) {
            state.mapped_uars.push(index);
        }
        Ok(page)
    }

    unsafe fn map_dma(&self, pages: NonNull<[u8]>, align: usize, writable: bool) -> Result<u64> {
        // SAFETY: the caller keeps the pages until `unmap_dma` or our drop, which both end the mapping.
        unsafe { self.state()?.iommu().map(pages, align, writable) }
    }

    fn unmap_dma(&self, iova: u64, len: usize) -> Result<()> {
        // A new owner has ended every mapping of this one.
        self.state().map_or(Ok(()), |mut state| state.iommu().unmap(iova, len))
    }

    fn reset(&self) -> Result<()> {
        self.state()?.device.reset();
        Ok(())
    }

    fn engine(&self) -> Option<Arc<dyn Engine>> {
        Some(self.shared.clone())
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        if let Ok(mut state) = self.state() {
            state.disown();
        }
    }
}
