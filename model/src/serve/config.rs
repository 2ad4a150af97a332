//! The PCI configuration space of a served card. Names are those of Linux's `pci_regs.h`.

use crate::firmware::MELLANOX_PCI_VENDOR;

/// The size of a PCI Express function's configuration space.
pub(super) const LEN: usize = 4096;

const VENDOR_ID: usize = 0x00;
const DEVICE_ID: usize = 0x02;
const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const CLASS_DEVICE: usize = 0x0a;
const CACHE_LINE_SIZE: usize = 0x0c;
const BASE_ADDRESS_0: usize = 0x10;
const BASE_ADDRESS_1: usize = 0x14;
const SUBSYSTEM_VENDOR_ID: usize = 0x2c;
const CAPABILITY_LIST: usize = 0x34;

const CLASS_ETHERNET: u32 = 0x0200;
const CLASS_INFINIBAND: u32 = 0x0207;
const COMMAND_MEMORY: u32 = 0x002;
const COMMAND_MASTER: u32 = 0x004;
const COMMAND_INTX_DISABLE: u32 = 0x400;
const STATUS_CAP_LIST: u32 = 0x10;
const BASE_ADDRESS_64_PREFETCH: u32 = 0x0c;

const CAP_ID_EXP: u32 = 0x10;
const EXP: usize = 0x60;
const EXP_FLAGS: usize = EXP + 0x02;
const EXP_DEVCAP: usize = EXP + 0x04;
const EXP_DEVCTL: usize = EXP + 0x08;
const EXP_LNKCAP: usize = EXP + 0x0c;
const EXP_LNKSTA: usize = EXP + 0x12;
const EXP_VERSION_2_ENDPOINT: u32 = 2;
const EXP_DEVCAP_FLR: u32 = 1 << 28;
const EXP_DEVCTL_BCR_FLR: u32 = 1 << 15;
const EXP_LINK_16GT_X16: u32 = 0x104;

const CAP_ID_MSIX: u32 = 0x11;
const MSIX: usize = 0x9c;
const MSIX_FLAGS: usize = MSIX + 0x02;
const MSIX_TABLE: usize = MSIX + 0x04;
const MSIX_PBA: usize = MSIX + 0x08;
const MSIX_FLAGS_ENABLE_AND_MASK: u32 = 0xc000;
/// Between the init segment and the first UAR. The client emulates both tables.
const MSIX_TABLE_IN_BAR: u32 = 0x2000;
const MSIX_PBA_IN_BAR: u32 = 0x3000;

/// The gateway to the card's inner registers (`lib/pci_vsc.c`), without which `mlx5_core` warns.
/// Its status stays 0, which says that there is no such register space.
const CAP_ID_VNDR: u32 = 0x09;
const VSC: usize = 0xc0;
const VSC_LEN: u32 = 0x18;
const VSC_COUNTER: usize = VSC + 0x08;
const VSC_SEMAPHORE: usize = VSC + 0x0c;

pub(super) struct ConfigSpace {
    bytes: Vec<u8>,
    /// The bits of each byte that a write may change.
    writable: Vec<u8>,
}

impl ConfigSpace {
    pub fn new(part_id: u16, infiniband: bool, bar_len: u32, vectors: u16) -> Self {
        let class = if infiniband { CLASS_INFINIBAND } else { CLASS_ETHERNET };
        let capability = |id: u32, next: usize| id | (next as u32) << 8;
        // Offset, width in bytes, value, writable bits.
        let registers = [
            (VENDOR_ID, 2, MELLANOX_PCI_VENDOR, 0),
            (DEVICE_ID, 2, part_id.into(), 0),
            (COMMAND, 2, 0, COMMAND_MEMORY | COMMAND_MASTER | COMMAND_INTX_DISABLE),
            (STATUS, 2, STATUS_CAP_LIST, 0),
            (CLASS_DEVICE, 2, class, 0),
            (CACHE_LINE_SIZE, 1, 0, !0),
            (BASE_ADDRESS_0, 4, BASE_ADDRESS_64_PREFETCH, !(bar_len - 1)),
            (BASE_ADDRESS_1, 4, 0, !0),
            (SUBSYSTEM_VENDOR_ID, 2, MELLANOX_PCI_VENDOR, 0),
            (CAPABILITY_LIST, 1, EXP as u32, 0),
            (EXP, 2, capability(CAP_ID_EXP, MSIX), 0),
            (EXP_FLAGS, 2, EXP_VERSION_2_ENDPOINT, 0),
            (EXP_DEVCAP, 4, EXP_DEVCAP_FLR, 0),
            (EXP_DEVCTL, 2, 0, !EXP_DEVCTL_BCR_FLR),
            (EXP_LNKCAP, 4, EXP_LINK_16GT_X16, 0),
            (EXP_LNKSTA, 2, EXP_LINK_16GT_X16, 0),
            (MSIX, 2, capability(CAP_ID_MSIX, VSC), 0),
            (MSIX_FLAGS, 2, u32::from(vectors) - 1, MSIX_FLAGS_ENABLE_AND_MASK),
            (MSIX_TABLE, 4, MSIX_TABLE_IN_BAR, 0),
            (MSIX_PBA, 4, MSIX_PBA_IN_BAR, 0),
            (VSC, 4, capability(CAP_ID_VNDR, 0) | VSC_LEN << 16, 0),
            (VSC_COUNTER, 4, 1, 0),
            (VSC_SEMAPHORE, 4, 0, !0),
        ];
        let mut space = Self { bytes: vec![0; LEN], writable: vec![0; LEN] };
        for (at, width, value, writable) in registers {
            space.bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
            space.writable[at..at + width].copy_from_slice(&writable.to_le_bytes()[..width]);
        }
        space
    }

    /// The caller has checked that the range lies within [`LEN`].
    pub fn read(&self, offset: usize, data: &mut [u8]) {
        data.copy_from_slice(&self.bytes[offset..offset + data.len()]);
    }

    /// Returns whether the write asks for a function-level reset. The caller has checked that the
    /// range lies within [`LEN`].
    pub fn write(&mut self, offset: usize, data: &[u8]) -> bool {
        let mut reset = false;
        for (at, &byte) in (offset..).zip(data) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | byte & self.writable[at];
            reset |= at == EXP_DEVCTL + 1 && u32::from(byte) << 8 & EXP_DEVCTL_BCR_FLR != 0;
        }
        reset
    }

    /// Whether the function may reach memory and send interrupts.
    pub fn is_bus_master(&self) -> bool {
        u32::from(self.bytes[COMMAND]) & COMMAND_MASTER != 0
    }

    /// What a reset changes that matters to the card. The client restores the rest.
    pub fn reset(&mut self) {
        self.write(COMMAND, &[0, 0]);
        self.write(VSC_SEMAPHORE, &[0; 4]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space() -> ConfigSpace {
        ConfigSpace::new(0x101d, false, 32 << 20, 16)
    }

    fn word(space: &ConfigSpace, offset: usize) -> u32 {
        let mut bytes = [0; 4];
        space.read(offset, &mut bytes);
        u32::from_le_bytes(bytes)
    }

    #[test]
    fn writing_ones_sizes_the_bar_and_leaves_the_identity() {
        let mut space = space();
        space.write(0, &[0xff; 0x18]);
        assert_eq!(word(&space, VENDOR_ID), 0x101d_15b3);
        assert_eq!(word(&space, BASE_ADDRESS_0), 0xfe00_000c);
    }

    #[test]
    fn a_function_level_reset_is_asked_for_by_a_bit_that_reads_as_zero() {
        let mut space = space();
        assert!(!space.write(EXP_DEVCTL, &[0xff, 0x7f]));
        assert!(space.write(EXP_DEVCTL, &[0x00, 0x80]));
        assert_eq!(word(&space, EXP_DEVCTL), 0);
    }
}
