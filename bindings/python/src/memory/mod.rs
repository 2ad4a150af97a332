//! Python's objects as buffers, with no copy.

mod cuda;
mod dlpack;
mod view;

use std::ptr::NonNull;

use bellpull::{Buffer, GpuBuffer};
use parking_lot::Mutex;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{ffi, intern};

use crate::errors::exception;

/// What the worker has let go of, until a thread has the GIL and none of our locks.
static RETURNED: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());

/// Something of Python's that any thread may drop, under any lock.
pub struct Lent<T: Send + 'static>(Option<Box<T>>);

impl<T: Send> Lent<T> {
    fn new(value: T) -> Self {
        Self(Some(Box::new(value)))
    }

    pub fn take(mut self) -> Option<T> {
        self.0.take().map(|value| *value)
    }
}

impl<T: Send> Drop for Lent<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            RETURNED.lock().push(value);
        }
    }
}

/// Really drops every [`Lent`] that was dropped, which may run any Python code.
pub fn release(_: Python<'_>) {
    std::iter::from_fn(|| RETURNED.lock().pop()).for_each(drop);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Source,
    Target,
}

/// What an object says of its bytes.
struct Region {
    address: usize,
    /// `None` unless they follow each other in C's order.
    len: Option<usize>,
    is_read_only: bool,
    home: Home,
}

enum Home {
    Host,
    /// With the stream whose work comes first, if there is one.
    Gpu(Option<usize>),
}

pub enum Memory {
    Host(Buffer),
    Gpu(GpuBuffer),
}

impl Memory {
    pub fn of(object: &Bound<'_, PyAny>, purpose: Use) -> PyResult<Self> {
        Self::borrow(object, purpose).inspect_err(|_| release(object.py()))
    }

    /// DLPack goes before the CUDA array interface, whose version 2 does not tell of streams. GPU
    /// arrays may have the buffer protocol too, and refuse it.
    fn borrow(object: &Bound<'_, PyAny>, purpose: Use) -> PyResult<Self> {
        let py = object.py();
        let refusal = match view::describe(object) {
            Some(Ok((region, view))) => return region.lend(object, Lent::new(view), purpose),
            Some(Err(error)) => Some(error),
            None => None,
        };
        let interface = intern!(py, "__cuda_array_interface__");
        let (region, owner) = if object.hasattr(intern!(py, "__dlpack__"))? {
            dlpack::describe(object).map_err(|error| refusal.unwrap_or(error))?
        } else if let Some(interface) = object.getattr_opt(interface)? {
            (cuda::describe(&interface)?, interface)
        } else {
            let text = format!(
                "{} has no bytes to lend: it takes the buffer protocol, DLPack or \
                 __cuda_array_interface__",
                object.get_type().name()?
            );
            return Err(refusal.unwrap_or_else(|| PyTypeError::new_err(text)));
        };
        region.lend(object, Lent::new((owner.unbind(), object.clone().unbind())), purpose)
    }
}

impl Region {
    /// `owner` keeps the bytes in place.
    fn lend(
        self,
        object: &Bound<'_, PyAny>,
        owner: impl Send + 'static,
        purpose: Use,
    ) -> PyResult<Memory> {
        let refuse = |why: &str| {
            Err(PyBufferError::new_err(format!("this {} {why}", object.get_type().name()?)))
        };
        let Some(len) = self.len else {
            return refuse("is not contiguous in C order: use a contiguous copy, or its transpose");
        };
        if self.is_read_only && purpose == Use::Target {
            return refuse("is read-only, so nothing can be received into it");
        }
        match (NonNull::new(std::ptr::with_exposed_provenance_mut(self.address)), self.home) {
            _ if len == 0 => Ok(Memory::Host(Buffer::new(0))),
            (None, _) => refuse("has a null pointer"),
            (Some(start), Home::Host) => {
                Ok(Memory::Host(Buffer::from_owner(Host { start, len, _owner: owner })))
            }
            (Some(_), Home::Gpu(stream)) => {
                // SAFETY: the object vouches for the bytes while it lives, and the caller is told to
                // leave them alone until the call has ended.
                let mut buffer = unsafe { GpuBuffer::from_owner(owner, self.address as u64, len) }
                    .map_err(exception)?;
                if let Some(stream) = stream {
                    // SAFETY: both protocols have the object keep its stream alive.
                    unsafe { buffer.after(std::ptr::with_exposed_provenance_mut(stream)) }
                        .map_err(exception)?;
                }
                Ok(Memory::Gpu(buffer))
            }
        }
    }
}

/// The bytes of an array of this shape, if its strides are those of C's order. `step` is the stride
/// of neighbours, in the unit of `strides`.
fn contiguous_len(
    shape: &[i64],
    strides: Option<&[i64]>,
    item: usize,
    step: usize,
) -> PyResult<Option<usize>> {
    let grow = |len: i64, &extent: &i64| len.checked_mul(extent).filter(|_| extent >= 0);
    let len = i64::try_from(item).ok().and_then(|item| shape.iter().try_fold(item, grow));
    let len = len.filter(|_| strides.is_none_or(|strides| strides.len() == shape.len()));
    let len = len.ok_or_else(|| PyBufferError::new_err("the array has an impossible shape"))?;
    let mut expected = step as i64;
    let mut axes = shape.iter().zip(strides.unwrap_or_default()).rev();
    let is_contiguous = len == 0
        || axes.all(|(&extent, &stride)| {
            let fits = extent == 1 || stride == expected;
            expected *= extent;
            fits
        });
    Ok(is_contiguous.then_some(len as usize))
}

struct Host<T> {
    start: NonNull<u8>,
    len: usize,
    _owner: T,
}

// SAFETY: the pointer is to bytes that the owner keeps for any thread.
unsafe impl<T: Send> Send for Host<T> {}

impl<T> AsMut<[u8]> for Host<T> {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the owner keeps the bytes in place. Read-only ones go only to a send, which does
        // not write, and the caller is told to leave any others alone until the call has ended.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.len).as_mut() }
    }
}

/// New `bytes`, and the buffer that is to fill them before Python sees them.
pub fn new_bytes(py: Python<'_>, len: usize) -> PyResult<(Buffer, Lent<Py<PyBytes>>)> {
    // SAFETY: with a null pointer this gives a new reference to `bytes` that its maker may write.
    let (bytes, start) = unsafe {
        let new = ffi::PyBytes_FromStringAndSize(std::ptr::null(), len.try_into()?);
        let bytes = Bound::from_owned_ptr_or_err(py, new)?.cast_into_unchecked::<PyBytes>();
        (bytes, NonNull::new_unchecked(ffi::PyBytes_AsString(new)).cast())
    };
    let host = Host { start, len, _owner: Lent::new(bytes.clone().unbind()) };
    Ok((Buffer::from_owner(host), Lent::new(bytes.unbind())))
}
