//! DLPack, version 1 and before. The capsule is never renamed, so it frees the tensor itself.

use std::ffi::c_void;

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use super::cuda::LEGACY_STREAM;
use super::{Home, Region, contiguous_len};

/// Of `DLDeviceType`.
const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;
/// Of `DLPACK_FLAG_BITMASK_*`.
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLTensor`, which is also the start of a `DLManagedTensor`.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In items. Null stands for C's order.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager_ctx: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

fn refuse<T>(why: impl std::fmt::Display) -> PyResult<T> {
    Err(PyBufferError::new_err(format!("the DLPack tensor {why}")))
}

fn is_on_gpu(device_type: i32) -> PyResult<bool> {
    match device_type {
        CPU | CUDA_HOST => Ok(false),
        CUDA | CUDA_MANAGED => Ok(true),
        _ => refuse(format_args!("is on a device of type {device_type}, not on the host or CUDA")),
    }
}

/// A GPU's producer makes the default stream wait for its work.
fn export<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = object.py();
    let device = object.call_method0(intern!(py, "__dlpack_device__"))?;
    let (device_type, _): (i32, Bound<'_, PyAny>) = device.extract()?;
    let old = PyDict::new(py);
    if is_on_gpu(device_type)? {
        old.set_item(intern!(py, "stream"), LEGACY_STREAM)?;
    }
    let new = old.copy()?;
    new.set_item(intern!(py, "max_version"), (1, 0))?;
    new.set_item(intern!(py, "copy"), false)?;
    let call = |arguments| object.call_method(intern!(py, "__dlpack__"), (), Some(arguments));
    call(&new).or_else(|error| {
        if error.is_instance_of::<PyTypeError>(py) { call(&old) } else { Err(error) }
    })
}

/// The region, and the capsule that keeps it.
pub(super) fn describe<'py>(object: &Bound<'py, PyAny>) -> PyResult<(Region, Bound<'py, PyAny>)> {
    let capsule = export(object)?.cast_into::<PyCapsule>()?;
    let (tensor, flags) = if capsule.is_valid_checked(Some(c"dltensor_versioned")) {
        let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: every version starts with its major number.
        let major = unsafe { versioned.cast::<u32>().read() };
        if major != 1 {
            return refuse(format_args!("has version {major}, and only 1 is known"));
        }
        // SAFETY: the name and the version promise this layout, for as long as the capsule lives.
        let versioned = unsafe { versioned.cast::<Versioned>().as_ref() };
        (&versioned.tensor, versioned.flags)
    } else {
        // SAFETY: as above.
        (unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref() }, 0)
    };
    let bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
    if !bits.is_multiple_of(8) {
        return refuse(format_args!("has items of {bits} bits: view it as bytes"));
    }
    if tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape.is_null()) {
        return refuse("has no shape");
    }
    let axes = |start: *const i64| {
        // SAFETY: the shape and the strides have `ndim` entries each.
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, tensor.ndim as _) })
    };
    let (shape, strides) = (axes(tensor.shape).unwrap_or_default(), axes(tensor.strides));
    let region = Region {
        address: tensor.data.expose_provenance().wrapping_add(tensor.byte_offset as usize),
        len: contiguous_len(shape, strides, bits / 8, 1)?,
        // What is received into a copy would never reach the array.
        is_read_only: flags & (READ_ONLY | IS_COPIED) != 0,
        home: match is_on_gpu(tensor.device_type)? {
            true => Home::Gpu(Some(LEGACY_STREAM)),
            false => Home::Host,
        },
    };
    Ok((region, capsule.into_any()))
}
