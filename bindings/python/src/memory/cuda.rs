//! `__cuda_array_interface__`, up to version 3.

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::{Home, Region, contiguous_len};

/// `CU_STREAM_LEGACY`, the default stream, in both protocols as in CUDA.
pub(super) const LEGACY_STREAM: usize = 1;

fn refuse(why: impl std::fmt::Display) -> PyErr {
    PyBufferError::new_err(format!("__cuda_array_interface__ {why}"))
}

/// The bytes in an item of a type such as `<f4` or `<M8[ns]`.
fn item_size(typestr: &str) -> Option<usize> {
    let size: usize = typestr.get(2..)?.split('[').next()?.parse().ok()?;
    match typestr.get(1..2)? {
        "O" | "t" => None,
        "U" => size.checked_mul(4),
        _ => Some(size),
    }
}

pub(super) fn describe(interface: &Bound<'_, PyAny>) -> PyResult<Region> {
    let fields = interface.cast::<PyDict>().map_err(|_| refuse("is not a dict"))?;
    let optional = |name| Ok::<_, PyErr>(fields.get_item(name)?.filter(|it| !it.is_none()));
    let required = |name| optional(name)?.ok_or_else(|| refuse(format_args!("has no {name}")));
    if optional("mask")?.is_some() {
        return Err(refuse("has a mask, which a message cannot carry"));
    }
    let typestr: String = required("typestr")?.extract()?;
    let item = item_size(&typestr).ok_or_else(|| refuse(format_args!("has type {typestr:?}")))?;
    let shape: Vec<i64> = required("shape")?.extract()?;
    let strides: Option<Vec<i64>> = optional("strides")?.map(|it| it.extract()).transpose()?;
    let (address, is_read_only): (usize, Bound<'_, PyAny>) = required("data")?.extract()?;
    let stream = match optional("stream")?.map(|it| it.extract::<usize>()).transpose()? {
        Some(0) => return Err(refuse("has stream 0, which could mean either default stream")),
        // Before version 3, an array could not say that no work is pending.
        None if required("version")?.extract::<u32>()? < 3 => Some(LEGACY_STREAM),
        stream => stream,
    };
    Ok(Region {
        address,
        len: contiguous_len(&shape, strides.as_deref(), item, item)?,
        is_read_only: is_read_only.is_truthy()?,
        home: Home::Gpu(stream),
    })
}
