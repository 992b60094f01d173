//! Turns an error into the exception of its kind, which `errors.py` defines.

use nunatak::{Error, ErrorClass, ErrorKind};
use pyo3::prelude::*;

pub fn raised(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    of_kind(error.kind(), error.class(), error.to_string())
}

pub fn of_kind(kind: ErrorKind, class: ErrorClass, message: String) -> PyErr {
    let parts = (format!("{kind:?}"), message, class.name(), class.sqlstate());
    Python::attach(|py| {
        let made = py.import("nunatak.errors").and_then(|errors| errors.call_method1("_of_kind", parts));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}
