//! The seam between the card and whatever hosts it.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::{Ordering, fence};

/// An access to an address that the host has not opened to the card, or not for writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DmaFault;

/// What a card needs of the machine that it is plugged into.
///
/// Software polls what the card writes, so an aligned access of 1 or 4 bytes must not tear. The
/// card orders its own accesses.
pub trait Host: Any + Send {
    /// Reads host memory at a bus address.
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), DmaFault>;

    /// Writes host memory at a bus address.
    fn write(&self, address: u64, from: &[u8]) -> Result<(), DmaFault>;

    /// Raises an MSI-X vector.
    fn interrupt(&self, vector: u16);
}

/// The card's end of the bus: it orders accesses, and counts those that the host refuses.
pub(crate) struct Dma {
    pub host: Box<dyn Host>,
    pub refused: Cell<u64>,
}

impl Dma {
    pub fn new(host: Box<dyn Host>) -> Self {
        Self { host, refused: Cell::new(0) }
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), DmaFault> {
        self.host.read(address, into).inspect_err(|_| self.count(address, into.len()))
    }

    pub fn write(&self, address: u64, from: &[u8]) -> Result<(), DmaFault> {
        self.host.write(address, from).inspect_err(|_| self.count(address, from.len()))
    }

    /// Reads a doorbell record, before anything that it announces.
    pub fn read_record(&self, address: u64) -> Result<u32, DmaFault> {
        let mut word = [0; 4];
        self.read(address, &mut word)?;
        fence(Ordering::Acquire);
        Ok(u32::from_be_bytes(word))
    }

    /// Writes an entry whose last byte hands it to software: that byte lands after all else.
    pub fn publish(&self, address: u64, entry: &[u8]) -> Result<(), DmaFault> {
        let (body, owner) = entry.split_at(entry.len() - 1);
        self.write(address, body)?;
        fence(Ordering::Release);
        self.write(address.wrapping_add(body.len() as u64), owner)
    }

    #[cold]
    fn count(&self, address: u64, len: usize) {
        tracing::warn!(address, len, "the host refused a DMA access");
        self.refused.set(self.refused.get() + 1);
    }
}
