//! DMA mappings in a VFIO container.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use vfio_bindings::bindings::vfio::{
    VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE, VFIO_IOMMU_INFO_CAPS,
    VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, vfio_info_cap_header, vfio_iommu_type1_dma_map,
    vfio_iommu_type1_info, vfio_iommu_type1_info_cap_iova_range, vfio_iova_range,
};
use vfio_ioctls::VfioContainer;
use vmm_sys_util::ioctl::{ioctl_with_mut_ptr, ioctl_with_ref};

use super::iova::IovaSpace;
use super::request::{VFIO_IOMMU_GET_INFO, VFIO_IOMMU_MAP_DMA};
use crate::error::{Error, ErrorKind, Result};
use crate::locked;

/// For a kernel that reports no ranges: the 39 bits of the smallest IOMMUs, less the window that
/// x86 keeps for interrupt messages.
const DEFAULT_RANGES: [Range<u64>; 2] = [0..0xfee0_0000, 0xfef0_0000..1 << 39];

/// Nothing is mapped below this, so that a null address from us or the card faults.
const LOWEST_IOVA: u64 = 1 << 16;

/// A container with its IOMMU attached.
pub struct Iommu {
    pub container: Arc<VfioContainer>,
    space: Mutex<IovaSpace>,
}

impl Iommu {
    /// The container must already hold its group: only then does the kernel know the ranges.
    pub fn new(container: Arc<VfioContainer>) -> Result<Self> {
        let ranges = usable_ranges(&query(&container)?).unwrap_or_else(|| DEFAULT_RANGES.into());
        let ranges = ranges.into_iter().map(|range| range.start.max(LOWEST_IOVA)..range.end);
        Ok(Self { container, space: Mutex::new(IovaSpace::new(ranges)) })
    }

    fn space(&self) -> MutexGuard<'_, IovaSpace> {
        self.space.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Safety
    /// As [`PciFunction::map_dma`](crate::pci::PciFunction::map_dma).
    pub unsafe fn map(&self, pages: NonNull<[u8]>, align: usize, writable: bool) -> Result<u64> {
        let (vaddr, size) = (pages.addr().get() as u64, pages.len() as u64);
        let iova = self.space().take(size, vaddr, align as u64).ok_or_else(|| {
            let text = format!("the IOMMU has no free range of {size} bytes");
            Error::new(ErrorKind::Exhausted, text)
        })?;
        let request = vfio_iommu_type1_dma_map {
            argsz: size_of::<vfio_iommu_type1_dma_map>() as u32,
            flags: VFIO_DMA_MAP_FLAG_READ | if writable { VFIO_DMA_MAP_FLAG_WRITE } else { 0 },
            vaddr,
            iova,
            size,
        };
        // SAFETY: the kernel only reads the request, and the caller vouches for the pages.
        if unsafe { ioctl_with_ref(&*self.container, VFIO_IOMMU_MAP_DMA(), &request) } == 0 {
            return Ok(iova);
        }
        let cause = io::Error::last_os_error();
        self.space().give(iova..iova + size);
        Err(explain_refusal(size, &cause))
    }

    pub fn unmap(&self, iova: u64, len: usize) -> Result<()> {
        self.container.vfio_dma_unmap(iova, len).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("unmapping {len} bytes from the card: {cause}"))
        })?;
        self.space().give(iova..iova + len as u64);
        Ok(())
    }
}

/// A `vfio_iommu_type1_info` and the chain of capabilities after it.
fn query(container: &VfioContainer) -> Result<Vec<u8>> {
    // Room for 250 ranges, where hosts have a handful. If it is too little, there is no chain.
    let mut info = vec![0u8; 4096];
    let argsz = info.len() as u32;
    info[..size_of::<u32>()].copy_from_slice(&argsz.to_ne_bytes());
    // SAFETY: the kernel writes no more than `argsz`, which is the buffer's length.
    if unsafe { ioctl_with_mut_ptr(container, VFIO_IOMMU_GET_INFO(), info.as_mut_ptr()) } != 0 {
        return Err(Error::io("asking for the IOMMU's ranges", &io::Error::last_os_error()));
    }
    Ok(info)
}

/// # Safety
/// Any bytes must make a valid `T`.
unsafe fn read<T>(bytes: &[u8], offset: usize) -> Option<T> {
    let bytes = bytes.get(offset..)?.get(..size_of::<T>())?;
    // SAFETY: the slice is as long as a `T`, and the caller vouches for its contents.
    Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

fn usable_ranges(info: &[u8]) -> Option<Vec<Range<u64>>> {
    // SAFETY: every struct that is read here is made of integers alone.
    unsafe {
        let head: vfio_iommu_type1_info = read(info, 0)?;
        let mut at = head.cap_offset as usize;
        while head.flags & VFIO_IOMMU_INFO_CAPS != 0 && at != 0 {
            let header: vfio_info_cap_header = read(info, at)?;
            if u32::from(header.id) == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE {
                let list: vfio_iommu_type1_info_cap_iova_range = read(info, at)?;
                let offsets = (at + size_of_val(&list)..).step_by(size_of::<vfio_iova_range>());
                let ranges = offsets.take(list.nr_iovas as usize).map(|at| read(info, at));
                // The kernel's ends are inclusive.
                let open = |range: vfio_iova_range| range.start..range.end.saturating_add(1);
                return ranges.map(|range| range.map(open)).collect();
            }
            at = Some(header.next as usize).filter(|&next| next > at)?;
        }
    }
    None
}

fn explain_refusal(size: u64, cause: &io::Error) -> Error {
    let error = Error::io(format_args!("mapping {size} bytes for the card's DMA"), cause);
    match cause.raw_os_error() {
        Some(libc::ENOMEM) => match locked::advice(locked::Count::Locked, size as usize) {
            Some(advice) => error.hint(advice),
            None => error,
        },
        Some(libc::ENOSPC) => error.hint(
            "The container has all the mappings that it may: register fewer, larger regions, or \
             raise dma_entry_limit of the vfio_iommu_type1 module",
        ),
        Some(libc::EFAULT) => error.hint("The memory is not mapped, or lacks the access asked for"),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_ne_bytes()).collect()
    }

    #[test]
    fn ranges_are_found_behind_other_capabilities() {
        let head = [0, VFIO_IOMMU_INFO_CAPS, 0, 0, 24, 0];
        let other = [3 | 1 << 16, 40, 65535, 0];
        let list = [VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE | 1 << 16, 0, 2, 0];
        let ranges = [0, 0, 0xfedf_ffff, 0, 0xfef0_0000, 0, u32::MAX, u32::MAX];
        let info = words(&[&head[..], &other, &list, &ranges].concat());
        assert_eq!(usable_ranges(&info), Some(vec![0..0xfee0_0000, 0xfef0_0000..u64::MAX]));
        assert_eq!(usable_ranges(&info[..info.len() - 1]), None);
    }

    #[test]
    fn a_kernel_without_capabilities_reports_no_ranges() {
        assert_eq!(usable_ranges(&words(&[24, 1, 4096, 0, 0, 0])), None);
    }
}
