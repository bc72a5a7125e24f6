//! Turns the library's errors into the package's exceptions.

use pyo3::prelude::*;

/// The exception for `error`, whose class `ckptsync._errors` chooses by the kind.
pub(crate) fn exception(py: Python<'_>, error: &ckptsync::Error) -> PyErr {
    let arguments = (
        format!("{:?}", error.kind()),
        error.to_string(),
        error.hint(),
    );
    let errors = py.import("ckptsync._errors");
    match errors.and_then(|it| it.call_method1("of_kind", arguments)) {
        Ok(exception) => PyErr::from_value(exception),
        Err(failure) => failure,
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> ckptsync::Error {
    ckptsync::Error::new(ckptsync::ErrorKind::Invalid, message)
}
