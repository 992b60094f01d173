//! The layout of `src/`, as `docs/architecture.md` describes it.

use std::path::Path;

use crate::support::files_below;

/// From the top. A module may import those that come after it.
const LAYERS: &[&str] = &[
    "serve",
    "distributed",
    "slt",
    "session",
    "command",
    "bind",
    "dialect",
    "functions",
    "syntax",
    "optimizer",
    "upstream",
    "engine",
    "upkeep",
    "dml",
    "files",
    "catalog",
    "iceberg",
    "delta",
    "scan",
    "write",
    "table",
    "storage",
    "threads",
    "error",
];
const FORMATS: [&str; 2] = ["iceberg", "delta"];

/// The numbered lines of a file, without its comments and without the tests at its end.
fn code(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let is_code = |line: &str| !["//", "#[cfg", "#![cfg"].iter().any(|start| line.trim_start().starts_with(start));
    (1..).zip(code.lines()).filter(move |(_, line)| is_code(line))
}

/// The first names of the paths in a line that lead to the crate's root, from a module `depth` levels below it.
fn root_names(line: &str, depth: usize) -> Vec<&str> {
    let upwards = "super::".repeat(depth);
    let rests = line.split("crate::").skip(1).chain(line.split(&upwards).skip(1));
    let paths = rests.flat_map(|rest| rest.strip_prefix('{').map_or(vec![rest], |group| group.split(',').collect()));
    paths.filter_map(|path| path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

/// `path` is below `src/`.
fn faults(path: &str, text: &str) -> Vec<String> {
    let parts: Vec<_> = path.trim_end_matches(".rs").split('/').filter(|part| *part != "mod").collect();
    let place = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    let is_shell = parts[0] == "bin";
    let Some(layer) = place(parts[0]).or(is_shell.then_some(0)) else {
        return vec![format!("{path} is in no layer")];
    };
    let mut faults = Vec::new();
    for (number, line) in code(text) {
        // The shell is a crate of its own. A name that is no layer comes from `lib.rs`, which is above them all.
        for name in root_names(line, parts.len()).into_iter().filter(|_| !is_shell) {
            let is_other_format = FORMATS.contains(&parts[0]) && FORMATS.contains(&name) && name != parts[0];
            if place(name).is_none_or(|imported| imported < layer) || is_other_format {
                faults.push(format!("{path}:{number} imports {name}"));
            }
        }
        if Some(layer) < place("catalog") {
            let named = FORMATS.iter().filter(|format| line.to_lowercase().contains(**format));
            faults.extend(named.map(|format| format!("{path}:{number} names {format}")));
        }
    }
    faults
}

#[test]
fn imports_point_down_and_nothing_above_the_catalog_names_a_format() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    let mut checked = 0;
    for file in files_below(&root) {
        let path = file.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
        let is_test = path.ends_with("/tests.rs") || path == "fuzz.rs" || path.starts_with("simulation/");
        if path.ends_with(".rs") && path != "lib.rs" && !is_test {
            found.extend(faults(&path, &std::fs::read_to_string(&file).unwrap()));
            checked += 1;
        }
    }
    assert!(checked > 100, "only {checked} files were found");
    assert_eq!(found, [""; 0]);
}

#[test]
fn each_way_to_break_the_layout_is_noticed() {
    for (path, line, fault) in [
        ("table/mod.rs", "use crate::scan::Provider;", "imports scan"),
        ("table/view.rs", "use crate::{error, session};", "imports session"),
        ("table/view.rs", "let x = super::super::bind::f();", "imports bind"),
        ("scan/mod.rs", "use crate::Session;", "imports Session"),
        ("iceberg/mod.rs", "use crate::delta::Delta;", "imports delta"),
        ("command/x.rs", "if format.name() == \"Delta\" {", "names delta"),
        ("bin/nunatak/x.rs", "let table: IcebergTable;", "names iceberg"),
    ] {
        assert_eq!(faults(path, line), [format!("{path}:1 {fault}")]);
    }
    assert_eq!(faults("other/mod.rs", ""), ["other/mod.rs is in no layer"]);
}
