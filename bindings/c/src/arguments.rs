//! What C passes in, and where its results go.

use std::ffi::{CStr, CString, c_char, c_void};
use std::fmt::Display;
use std::ptr::{self, NonNull};

use crate::status::{Result, Status};

/// An argument that must not be NULL.
#[inline(always)]
pub(crate) fn needed<T>(argument: Option<T>, name: &'static str) -> Result<T> {
    argument.ok_or_else(|| is_null(name))
}

#[cold]
pub(crate) fn is_null(name: &str) -> Status {
    Status::InvalidInput.saying(format_args!("`{name}` is NULL"))
}

/// The place for a new handle, which is NULL until the call has succeeded.
#[inline(always)]
pub(crate) fn place<'a, T>(
    out: Option<&'a mut *mut T>,
    name: &'static str,
) -> Result<&'a mut *mut T> {
    let out = needed(out, name)?;
    *out = ptr::null_mut();
    Ok(out)
}

/// Gives a result that the caller may not want.
#[inline(always)]
pub(crate) fn offer<T>(out: Option<&mut T>, value: T) {
    if let Some(out) = out {
        *out = value;
    }
}

/// `len` bytes from `start`, which may be NULL if there are none.
#[inline(always)]
pub(crate) fn range(start: *const c_void, len: usize, name: &'static str) -> Result<NonNull<[u8]>> {
    match NonNull::new(start.cast_mut()) {
        Some(start) if len <= isize::MAX as usize => {
            Ok(NonNull::slice_from_raw_parts(start.cast(), len))
        }
        _ => odd_range(len, name).map(|()| NonNull::slice_from_raw_parts(NonNull::dangling(), 0)),
    }
}

#[cold]
fn odd_range(len: usize, name: &str) -> Result {
    match isize::try_from(len) {
        Ok(0) => Ok(()),
        Ok(_) => Err(is_null(name)),
        Err(_) => {
            Err(Status::InvalidInput.saying(format_args!("`{name}` cannot have {len} bytes")))
        }
    }
}

/// # Safety
/// `start` must be NULL, or have `len` bytes that nothing writes for `'a`.
#[inline(always)]
pub(crate) unsafe fn bytes<'a>(
    start: *const c_void,
    len: usize,
    name: &'static str,
) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { range(start, len, name)?.as_ref() })
}

/// # Safety
/// `start` must be NULL, or have `len` bytes that nothing else uses for `'a`.
pub(crate) unsafe fn bytes_mut<'a>(
    start: *mut c_void,
    len: usize,
    name: &'static str,
) -> Result<&'a mut [u8]> {
    // SAFETY: the caller's promise.
    Ok(unsafe { range(start, len, name)?.as_mut() })
}

/// # Safety
/// `start` must be NULL, or a C string that nothing writes for `'a`.
pub(crate) unsafe fn text<'a>(start: *const c_char, name: &'static str) -> Result<&'a str> {
    if start.is_null() {
        return Err(is_null(name));
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(start) }.to_str();
    text.map_err(|_| Status::InvalidInput.saying(format_args!("`{name}` is not UTF-8")))
}

pub(crate) fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}
