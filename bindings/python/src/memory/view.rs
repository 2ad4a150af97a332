//! The buffer protocol.

use std::ffi::{CStr, c_int};

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::{ffi, intern};

use super::{Home, Region};

/// An export. While it lives, its object can be neither freed nor resized.
pub struct View(Box<ffi::Py_buffer>);

// SAFETY: any thread that has the GIL may release an export.
unsafe impl Send for View {}

impl View {
    fn new(object: &Bound<'_, PyAny>, flags: c_int) -> PyResult<Self> {
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: the object lives, and the box keeps the export from moving.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, flags) } {
            0 => Ok(Self(view)),
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    /// Whether the format has an `O` outside the names of its fields, which are between colons.
    fn has_objects(&self) -> bool {
        // SAFETY: a format is a C string that lives as long as the export.
        let format = (!self.0.format.is_null()).then(|| unsafe { CStr::from_ptr(self.0.format) });
        let parts = format.unwrap_or_default().to_bytes().split(|&byte| byte == b':');
        parts.step_by(2).any(|codes| codes.contains(&b'O'))
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: the export was made, and is released once.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&mut *self.0) });
    }
}

/// `None` if the object does not have the protocol.
pub(super) fn describe(object: &Bound<'_, PyAny>) -> Option<PyResult<(Region, View)>> {
    // SAFETY: the object lives.
    (unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0).then(|| export(object))
}

fn export(object: &Bound<'_, PyAny>) -> PyResult<(Region, View)> {
    let py = object.py();
    let (view, has_objects) = match View::new(object, ffi::PyBUF_RECORDS_RO) {
        Ok(view) => {
            let has_objects = view.has_objects();
            (view, has_objects)
        }
        // NumPy has no format for its dates, and gives their bytes if none is asked for.
        Err(error) => {
            let dtype = object.getattr(intern!(py, "dtype"));
            let has_objects = dtype.and_then(|it| it.getattr(intern!(py, "hasobject"))?.extract());
            let both = View::new(object, ffi::PyBUF_STRIDED_RO).ok().zip(has_objects.ok());
            both.ok_or(error)?
        }
    };
    if has_objects {
        let text = "the array holds Python objects, whose bytes mean nothing to another process";
        return Err(PyBufferError::new_err(text));
    }
    // SAFETY: the export lives.
    let is_contiguous = unsafe { ffi::PyBuffer_IsContiguous(&*view.0, b'C' as _) } != 0;
    let region = Region {
        address: view.0.buf.expose_provenance(),
        len: is_contiguous.then_some(view.0.len as usize),
        is_read_only: view.0.readonly != 0,
        home: Home::Host,
    };
    Ok((region, view))
}
