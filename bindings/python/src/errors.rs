//! The library's errors as Python's exceptions.

use bellpull::{AsyncWorker, Endpoint, Error, ErrorKind};
use bellpull_driver::error::Code;
use pyo3::exceptions::{PyConnectionError, PyOSError, PyTimeoutError, PyValueError};
use pyo3::{PyErr, create_exception};

create_exception!(
    bellpull,
    ClosedError,
    PyConnectionError,
    "The endpoint was closed at either end, or its listener or worker was."
);
create_exception!(
    bellpull,
    TruncatedError,
    PyOSError,
    "The message was longer than the buffer, which has its start. The rest is lost."
);

pub fn exception(error: Error) -> PyErr {
    let text = error.to_string();
    match (error.kind(), error.code()) {
        (ErrorKind::InvalidInput, _) => PyValueError::new_err(text),
        (ErrorKind::Closed, _) => ClosedError::new_err(text),
        (ErrorKind::Truncated, _) => TruncatedError::new_err(text),
        // Python chooses the subclass.
        (_, Some(Code::Os(errno))) => PyOSError::new_err((errno, text)),
        (ErrorKind::TimedOut, _) => PyTimeoutError::new_err(text),
        (ErrorKind::Unreachable | ErrorKind::Refused | ErrorKind::Protocol, _) => {
            PyConnectionError::new_err(text)
        }
        _ => PyOSError::new_err(text),
    }
}

/// Whether this side has closed the endpoint. To the library it is then a bad argument.
pub fn is_freed(worker: &AsyncWorker, endpoint: Endpoint) -> bool {
    worker.state(endpoint).is_err_and(|error| error.kind() == ErrorKind::InvalidInput)
}

/// As [`exception`], for a call that may name an endpoint.
pub fn exception_on(worker: &AsyncWorker, endpoint: Option<Endpoint>, error: Error) -> PyErr {
    if error.kind() == ErrorKind::InvalidInput && endpoint.is_some_and(|it| is_freed(worker, it)) {
        return closed("endpoint");
    }
    exception(error)
}

pub fn closed(what: &str) -> PyErr {
    ClosedError::new_err(format!("the {what} is closed"))
}

pub fn timed_out(what: &str) -> PyErr {
    PyTimeoutError::new_err(format!("{what} within the time-out"))
}
