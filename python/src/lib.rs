//! `nunatak._native`: the few calls that the Python in `python/nunatak` is built on.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod connection;
mod errors;
#[expect(dead_code, reason = "Python has its own `main`")]
#[path = "../../src/bin/nunatak/main.rs"]
mod program;
mod server;
mod threads;

use std::ffi::OsString;

use pyo3::prelude::*;

// The shell's modules look for each other at the root of their crate.
use self::program::*;

/// Runs the shell, and gives its exit code.
#[pyfunction]
fn run_shell(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| exit_code_of(words))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<connection::Session>()?;
    module.add_class::<connection::Rows>()?;
    module.add_class::<server::Server>()?;
    module.add_function(wrap_pyfunction!(run_shell, module)?)
}
