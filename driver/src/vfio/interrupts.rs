//! A function's MSI-X vectors, each an event descriptor.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use nix::sys::eventfd::{EfdFlags, EventFd};
use zerocopy::IntoBytes;

use super::abi::{IrqInfo, IrqSet, request, vfio};
use super::ioctl::{argsz, with_argument};
use crate::error::{Error, Result};

/// Each vector costs a descriptor from the start: before Linux 6.5, none can be added later.
const MOST_VECTORS: u32 = 64;

/// Enables as many vectors as the function and the host allow, and at least one.
pub fn enable(device: &File) -> Result<Vec<EventFd>> {
    let index = vfio::PCI_MSIX_IRQ_INDEX;
    let mut info = IrqInfo { argsz: argsz::<IrqInfo>(), index, ..IrqInfo::default() };
    with_argument(device, request::DEVICE_GET_IRQ_INFO, &mut info)
        .map_err(|cause| Error::io("asking for the MSI-X vectors", &cause))?;
    let mut count = info.count.clamp(1, MOST_VECTORS);
    loop {
        match enable_exactly(device, count) {
            Err(error) if count > 1 => tracing::debug!(count, %error, "trying fewer vectors"),
            outcome => return outcome,
        }
        count /= 2;
    }
}

fn enable_exactly(device: &File, count: u32) -> Result<Vec<EventFd>> {
    let vectors: Vec<EventFd> = (0..count)
        .map(|_| EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK))
        .collect::<Result<_, _>>()
        .map_err(|cause| Error::io("making an event descriptor", &cause.into()))?;
    let descriptors: Vec<RawFd> = vectors.iter().map(AsRawFd::as_raw_fd).collect();
    let set = IrqSet {
        argsz: argsz::<IrqSet>() + size_of_val(&*descriptors) as u32,
        flags: vfio::IRQ_SET_DATA_EVENTFD | vfio::IRQ_SET_ACTION_TRIGGER,
        index: vfio::PCI_MSIX_IRQ_INDEX,
        start: 0,
        count,
    };
    let mut argument = [set.as_bytes(), descriptors.as_bytes()].concat();
    let cause = match with_argument(device, request::DEVICE_SET_IRQS, &mut *argument) {
        Ok(0) => return Ok(vectors),
        // A host that is short of vectors enables none, and answers with how many it has.
        Ok(most) => io::Error::other(format!("the host has only {most} vectors")),
        Err(cause) => cause,
    };
    Err(Error::io("enabling MSI-X", &cause))
}
