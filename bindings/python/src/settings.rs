//! Opening a context from keyword arguments.

use std::ffi::CString;
use std::io::Write;

use bellpull::settings::Environment;
use bellpull::{Context, ContextBuilder};
use pyo3::exceptions::{PyRuntimeWarning, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};

use crate::errors::exception;

/// `None` leaves a setting to its variable.
pub fn open(settings: &Bound<'_, PyDict>) -> PyResult<Context> {
    let py = settings.py();
    let environment = Environment::read().map_err(exception)?;
    environment.start_log(|line| _ = writeln!(std::io::stderr(), "{line}"));
    let mut builder = Context::builder();
    for (name, value) in settings.iter().filter(|(_, value)| !value.is_none()) {
        builder = set(builder, &name.extract::<String>()?, &value)?;
    }
    let context = py.detach(move || builder.open()).map_err(exception)?;
    for warning in context.warnings() {
        PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &CString::new(&**warning)?, 2)?;
    }
    Ok(context)
}

fn set(builder: ContextBuilder, name: &str, value: &Bound<'_, PyAny>) -> PyResult<ContextBuilder> {
    let is_time = name.ends_with("_time") || name.ends_with("_timeout");
    let text = if value.is_instance_of::<PyString>() {
        value.extract()?
    } else if name == "secret" {
        // The text of anything else would be a secret that no other language could match.
        let bytes = value.cast::<PyBytes>();
        let bytes = bytes.map_err(|_| PyTypeError::new_err("secret must be str or bytes"))?;
        return Ok(builder.secret(bytes.as_bytes()));
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        value.extract::<Vec<String>>()?.join(",")
    } else {
        match value.extract::<f64>() {
            Ok(f64::INFINITY) if is_time => "never".into(),
            Ok(seconds) if is_time => format!("{seconds:.9} s"),
            Ok(_) if name == "pkey" => format!("{:#x}", value.extract::<u64>()?),
            _ => value.str()?.extract()?,
        }
    };
    builder.set(name, &text).map_err(exception)
}
