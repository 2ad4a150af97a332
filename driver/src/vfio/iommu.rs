//! DMA mappings in a VFIO container.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Mutex;

use zerocopy::FromBytes;

use super::abi::*;
use super::ioctl::{argsz, with_argument};
use super::iova::IovaSpace;
use crate::error::{Error, ErrorKind, Result};
use crate::host::lock;
use crate::locked;

/// For a kernel that reports no ranges: the 39 bits of the smallest IOMMUs, less the window that
/// x86 keeps for interrupt messages.
const DEFAULT_RANGES: [Range<u64>; 2] = [0..0xfee0_0000, 0xfef0_0000..1 << 39];

/// Nothing is mapped below this, so that a null address from us or the card faults.
const LOWEST_IOVA: u64 = 1 << 16;

/// A container with its IOMMU attached.
pub struct Iommu {
    container: File,
    space: Mutex<IovaSpace>,
}

impl Iommu {
    /// The container must already hold its group: only then does the kernel know the ranges.
    pub fn new(container: File) -> Result<Self> {
        let ranges = usable_ranges(&query(&container)?).unwrap_or_else(|| DEFAULT_RANGES.into());
        let ranges = ranges.into_iter().map(|range| range.start.max(LOWEST_IOVA)..range.end);
        Ok(Self { container, space: Mutex::new(IovaSpace::new(ranges)) })
    }

    /// # Safety
    /// As [`PciFunction::map_dma`](crate::pci::PciFunction::map_dma).
    pub unsafe fn map(&self, pages: NonNull<[u8]>, align: usize, writable: bool) -> Result<u64> {
        let (vaddr, size) = (pages.addr().get() as u64, pages.len() as u64);
        let iova = lock(&self.space).take(size, vaddr, align as u64).ok_or_else(|| {
            let text = format!("the IOMMU has no free range of {size} bytes");
            Error::new(ErrorKind::Exhausted, text)
        })?;
        let flags = vfio::DMA_MAP_FLAG_READ | if writable { vfio::DMA_MAP_FLAG_WRITE } else { 0 };
        let mut map = DmaMap { argsz: argsz::<DmaMap>(), flags, vaddr, iova, size };
        with_argument(&self.container, request::IOMMU_MAP_DMA, &mut map).map_err(|cause| {
            lock(&self.space).give(iova..iova + size);
            explain_refusal(size, &cause)
        })?;
        Ok(iova)
    }

    pub fn unmap(&self, iova: u64, len: usize) -> Result<()> {
        let size = len as u64;
        let mut unmap = DmaUnmap { argsz: argsz::<DmaUnmap>(), flags: 0, iova, size };
        let cause = match with_argument(&self.container, request::IOMMU_UNMAP_DMA, &mut unmap) {
            Ok(_) if unmap.size == size => {
                lock(&self.space).give(iova..iova + size);
                return Ok(());
            }
            Ok(_) => io::Error::other(format!("the kernel unmapped {}", unmap.size)),
            Err(cause) => cause,
        };
        Err(Error::io(format_args!("unmapping {len} bytes from the card"), &cause))
    }
}

/// An [`IommuInfo`] and the chain of capabilities after it.
fn query(container: &File) -> Result<Vec<u8>> {
    // Room for 250 ranges, where hosts have a handful. If it is too little, there is no chain.
    let mut info = vec![0u8; 4096];
    let argsz = info.len() as u32;
    info[..size_of::<u32>()].copy_from_slice(&argsz.to_ne_bytes());
    with_argument(container, request::IOMMU_GET_INFO, &mut *info)
        .map_err(|cause| Error::io("asking for the IOMMU's ranges", &cause))?;
    Ok(info)
}

fn read<T: FromBytes>(bytes: &[u8], offset: usize) -> Option<T> {
    Some(T::read_from_prefix(bytes.get(offset..)?).ok()?.0)
}

fn usable_ranges(info: &[u8]) -> Option<Vec<Range<u64>>> {
    let head: IommuInfo = read(info, 0)?;
    let mut at = head.cap_offset as usize;
    while head.flags & vfio::IOMMU_INFO_CAPS != 0 && at != 0 {
        let header: CapHeader = read(info, at)?;
        if u32::from(header.id) == vfio::IOMMU_TYPE1_INFO_CAP_IOVA_RANGE {
            let list: IovaRanges = read(info, at)?;
            let offsets = (at + size_of::<IovaRanges>()..).step_by(size_of::<IovaRange>());
            let ranges = offsets.take(list.nr_iovas as usize).map(|at| read(info, at));
            let open = |range: IovaRange| range.start..range.end.saturating_add(1);
            return ranges.map(|range| range.map(open)).collect();
        }
        at = Some(header.next as usize).filter(|&next| next > at)?;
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
        let head = [0, vfio::IOMMU_INFO_CAPS, 0, 0, 24, 0];
        let other = [3 | 1 << 16, 40, 65535, 0];
        let list = [vfio::IOMMU_TYPE1_INFO_CAP_IOVA_RANGE | 1 << 16, 0, 2, 0];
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
