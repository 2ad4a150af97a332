//! A PCI function that `vfio-pci` lends to this process.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::EventFd;

use super::abi::{RegionInfo, request, vfio};
use super::group::{self, Claim};
use super::host::HostFunction;
use super::interrupts;
use super::ioctl::{argsz, with_argument, with_number};
use crate::card::Doorbell;
use crate::error::{Error, ErrorKind, Result};
use crate::format::{adapter_page, pci_command};
use crate::mmio;
use crate::pci::PciFunction;

/// `vfio-pci` resets the function when it is opened and again when it is closed, so a process
/// that was killed leaves nothing behind on the card.
pub struct VfioFunction {
    name: String,
    host: HostFunction,
    // The mapping holds the device open, and the device its group, so they go in this order.
    bar: MmapRaw,
    device: File,
    claim: Arc<Claim>,
    /// By MSI-X vector.
    interrupts: Vec<EventFd>,
}

impl VfioFunction {
    pub fn open(name: String, host: HostFunction) -> Result<Self> {
        let (device, claim) = group::open(&host)?;
        enable(&device)?;
        let interrupts = interrupts::enable(&device)?;
        let RegionInfo { offset, size, .. } = region(&device, vfio::PCI_BAR0_REGION_INDEX)?;
        let bar = MmapOptions::new()
            .offset(offset)
            .len(size as usize)
            .map_raw(&device)
            .map_err(|cause| Error::io("mapping BAR 0", &cause))?;
        Ok(Self { name, host, bar, device, claim, interrupts })
    }

    /// The `len` bytes at `offset` in the BAR, if they are inside it and aligned to their length.
    fn locate(&self, offset: usize, len: usize) -> Option<NonNull<u8>> {
        let inside = offset.is_multiple_of(len) && offset.checked_add(len)? <= self.bar.len();
        NonNull::new(self.bar.as_mut_ptr().wrapping_add(offset)).filter(|_| inside)
    }
}

fn region(device: &File, index: u32) -> Result<RegionInfo> {
    let mut info = RegionInfo { argsz: argsz::<RegionInfo>(), index, ..RegionInfo::default() };
    with_argument(device, request::DEVICE_GET_REGION_INFO, &mut info).map_err(|cause| {
        Error::io(format_args!("asking for the function's region {index}"), &cause)
    })?;
    Ok(info)
}

/// Lets the function answer in its BAR and start DMA.
fn enable(device: &File) -> Result<()> {
    let wanted = pci_command::MEMORY | pci_command::MASTER;
    let at = region(device, vfio::PCI_CONFIG_REGION_INDEX)?.offset + u64::from(pci_command::OFFSET);
    let failed = |cause| Error::io("setting the PCI command register", &cause);
    let read = || {
        let mut command = [0; 2];
        device.read_exact_at(&mut command, at).map(|()| u16::from_le_bytes(command)).map_err(failed)
    };
    device.write_all_at(&(read()? | wanted).to_le_bytes(), at).map_err(failed)?;
    // A function that is off the bus takes the write too, so the register is read back.
    match read()? {
        command if command != u16::MAX && command & wanted == wanted => Ok(()),
        command => {
            let text = format!("bus mastering will not turn on (PCI command {command:#06x})");
            Err(Error::new(ErrorKind::Device, text).hint("See the kernel's log"))
        }
    }
}

impl PciFunction for VfioFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn part_id(&self) -> u16 {
        self.host.part_id
    }

    fn numa_node(&self) -> Option<u32> {
        self.host.numa_node
    }

    fn read32(&self, offset: usize) -> u32 {
        let Some(register) = self.locate(offset, size_of::<u32>()) else { return u32::MAX };
        // SAFETY: the register is aligned and inside the BAR, which is mapped while we live.
        unsafe { mmio::read_register(register.cast()) }
    }

    fn write32(&self, offset: usize, value: u32) {
        if let Some(register) = self.locate(offset, size_of::<u32>()) {
            // SAFETY: as in `read32`.
            unsafe { mmio::write_register(register.cast(), value) }
        }
    }

    fn map_uar(&self, index: u32, doorbell: Doorbell) -> Result<NonNull<u8>> {
        if doorbell != Doorbell::NonCached {
            let text = "vfio-pci maps a BAR non-cached, and BlueFlame needs write combining";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        self.locate(index as usize * adapter_page::SIZE, adapter_page::SIZE)
            .ok_or_else(|| Error::new(ErrorKind::Device, format!("UAR {index} is outside BAR 0")))
    }

    unsafe fn map_dma(&self, pages: NonNull<[u8]>, align: usize, writable: bool) -> Result<u64> {
        // SAFETY: the contract is the caller's own.
        unsafe { self.claim.group.iommu.map(pages, align, writable) }
    }

    fn unmap_dma(&self, iova: u64, len: usize) -> Result<()> {
        self.claim.group.iommu.unmap(iova, len)
    }

    fn reset(&self) -> Result<()> {
        let reset = with_number(&self.device, request::DEVICE_RESET, 0);
        reset.map(drop).map_err(|cause| Error::io("resetting the function", &cause))
    }

    fn wait_for_interrupt(&self, limit: Duration) {
        let Some(descriptor) = self.interrupt(0) else { return std::thread::sleep(limit) };
        // The caller looks at its queues and its deadline whatever ended the wait.
        let _ = ppoll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], Some(limit.into()), None);
        let _ = self.interrupts[0].read();
    }

    fn vectors(&self) -> u16 {
        self.interrupts.len() as u16
    }

    fn interrupt(&self, vector: u16) -> Option<BorrowedFd<'_>> {
        self.interrupts.get(usize::from(vector)).map(AsFd::as_fd)
    }
}
