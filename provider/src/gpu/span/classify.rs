//! What a pointer is. Only the driver can say: the address itself tells nothing.

use std::ffi::c_void;
use std::{fmt, ptr};

use cudarc::driver::sys::{CUmemorytype, CUpointer_attribute as Attribute};

use super::{Kind, Span};
use crate::gpu::Gpu;
use crate::gpu::driver::{self, Context, checked, cu};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Nothing that the driver knows: host memory, or GPU memory that has been freed.
    Host,
    /// Host memory that the driver has locked.
    Pinned,
    Gpu(Span),
}

/// Differs for each allocation that an address has ever been in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub buffer: u64,
    /// For the virtual-memory API, the physical allocation too: it can change under the address.
    block: u64,
}

/// Each value is little-endian and at most 8 bytes, and is left 0 for an unknown pointer.
fn attributes<const N: usize>(address: u64, mut which: [Attribute; N]) -> Result<[u64; N]> {
    const { assert!(cfg!(target_endian = "little")) };
    let mut values = [0_u64; N];
    let mut places = values.each_mut().map(|value| ptr::from_mut(value).cast::<c_void>());
    // SAFETY: there are `N` of each, and each place has room for its value.
    unsafe {
        cu!(cuPointerGetAttributes(N as u32, which.as_mut_ptr(), places.as_mut_ptr(), address))
    }?;
    Ok(values)
}

/// For those that cannot be asked for together.
pub fn attribute(address: u64, which: Attribute) -> Option<u64> {
    let mut value = 0_u64;
    // SAFETY: there is room for the value.
    unsafe { cu!(cuPointerGetAttribute((&raw mut value).cast(), which, address)) }.ok()?;
    Some(value)
}

impl Identity {
    pub fn at(address: u64, kind: Kind) -> Result<Self> {
        let [buffer] = attributes(address, [Attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID])?;
        Ok(Self::with(buffer, address, kind))
    }

    fn with(buffer: u64, address: u64, kind: Kind) -> Self {
        let block = (kind == Kind::Virtual)
            .then(|| attribute(address, Attribute::CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID));
        Self { buffer, block: block.flatten().unwrap_or(0) }
    }
}

fn is_virtual(address: u64) -> bool {
    let mut handle = 0;
    // SAFETY: the address is only looked up, and the handle is released if it was retained.
    unsafe {
        let address = ptr::without_provenance_mut(address as usize);
        checked::cuMemRetainAllocationHandle(&mut handle, address).result().is_ok()
            && cu!(cuMemRelease(handle)).is_ok()
    }
}

pub(super) fn invalid(address: u64, len: usize, what: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("the {len} bytes at {address:#x} {what}"))
}

/// Asks the driver what `len` bytes from `address` are. GPU memory must lie in one allocation, or
/// in mappings of the virtual-memory API that leave no gap.
pub fn classify(address: u64, len: usize) -> Result<Memory> {
    driver::load()?;
    let end = address.checked_add(len as u64);
    let end = end.ok_or_else(|| invalid(address, len, "run past the last address"))?;
    let [place, managed, ordinal, context, buffer, base, size] = attributes(
        address,
        [
            Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
            Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            Attribute::CU_POINTER_ATTRIBUTE_CONTEXT,
            Attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ],
    )?;
    let context = Context::new(ptr::with_exposed_provenance_mut(context as usize));
    let unmapped = || invalid(address, len, "begin on a GPU, but are not all mapped");
    let is_pool = || {
        attributes(address, [Attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE])
            .is_ok_and(|[pool]| pool != 0)
    };
    let kind = match place {
        _ if managed != 0 => Kind::Managed,
        0 if size == 0 => return Ok(Memory::Host),
        0 => return Err(unmapped()),
        _ if context.is_none() && is_pool() => Kind::Pool,
        _ if is_virtual(address) => Kind::Virtual,
        _ if place == CUmemorytype::CU_MEMORYTYPE_HOST as u64 => return Ok(Memory::Pinned),
        _ if context.is_none() => Kind::Pool,
        _ => Kind::Device,
    };
    // What the virtual-memory API or a pool has put in the host's memory may have no GPU.
    let gpu = Gpu::get(u32::try_from(ordinal as i32).unwrap_or(0))?;
    let identity = Identity::with(buffer, address, kind);
    let mut span = Span { address, len, kind, gpu, base, size: size as usize, identity, context };
    if kind == Kind::Virtual {
        // So far that was the reservation.
        let _entered = span.enter()?;
        (span.base, span.size) = mapping(address).ok_or_else(unmapped)?;
        let mut next = span.base + span.size as u64;
        while next < end {
            let found = mapping(next).filter(|_| is_virtual(next));
            next = found.map(|(base, size)| base + size as u64).ok_or_else(unmapped)?;
        }
    } else if size == 0 {
        // The driver gives no bounds, so each copy is left to find them.
        (span.base, span.size) = (address, len);
    } else if end > base.saturating_add(size) {
        let what = format!("run past the end of their allocation, {size} bytes at {base:#x}");
        return Err(invalid(address, len, what));
    }
    Ok(Memory::Gpu(span))
}

/// The base and size of the mapping that `address` is in.
fn mapping(address: u64) -> Option<(u64, usize)> {
    let (mut base, mut size) = (0, 0);
    // SAFETY: the pointers are to live integers.
    unsafe { cu!(cuMemGetAddressRange_v2(&mut base, &mut size, address)) }.ok()?;
    (base + size as u64 > address).then_some((base, size))
}
