//! The binder, while it is behind its switch.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::shell::finish;
use crate::support::files_below;

/// These expect the refusal of SQL that the binder takes, or the words of the other planner's errors.
const ONLY_WITHOUT_BINDER: [&str; 5] = ["ignored.slt", "optimizer.slt", "order.slt", "rewrites.slt", "using.slt"];

#[test]
fn the_binder_gives_the_same_answers_and_takes_more() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = files_below(&root.join("sql-tests")).into_iter().chain(files_below(&root.join("tests/binder")));
    let files = files.filter(|file| {
        file.extension().is_some_and(|ending| ending == "slt")
            && !ONLY_WITHOUT_BINDER.iter().any(|name| file.ends_with(name))
    });
    let mut command = Command::new(env!("CARGO_BIN_EXE_nunatak"));
    command.arg("test").args(files).env("NUNATAK_BINDER", "1").stdout(Stdio::piped()).stderr(Stdio::piped());
    let (code, output, errors) = finish(command.spawn().unwrap());
    assert!(code == 0 && output.contains("standard.slt"), "{output}{errors}");
}
