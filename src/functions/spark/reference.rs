//! What each function does, for SHOW FUNCTIONS, DESCRIBE FUNCTION and `docs/spark-functions.md`.

use super::find;

/// A line is a heading, or has the names of a function, a tab, and a sentence. A function that the binder itself knows has
/// its parameters after its names.
const DESCRIPTIONS: &str = include_str!("descriptions.txt");

/// The starts of the names of Spark's functions that Nunatak lacks, by the reason.
const REFUSED: [(&str, &str); 6] = [
    ("reflect try_reflect java_method", "since there is no JVM"),
    ("collate collation", "since strings are compared by their bytes"),
    ("from_avro to_avro schema_of_avro from_protobuf to_protobuf", "since there is no codec for that format"),
    ("approx_top_k_ count_min_sketch", "since Spark could not read its sketch"),
    ("session_window", "so use lag to find the gaps between events"),
    (
        "to_time try_to_time make_time current_time time_diff time_trunc input_file_block",
        "and Spark 4.1 has it turned off or has no use for it here",
    ),
];

pub(crate) struct Described {
    usage: &'static str,
    pub description: &'static str,
}

impl Described {
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.usage.split('(').next().unwrap_or_default().split(' ')
    }

    pub fn parameters(&self) -> &'static str {
        let own = self.usage.find('(').map(|start| &self.usage[start..]);
        own.or_else(|| Some(find(self.names().next()?)?.parameters)).unwrap_or_default()
    }
}

pub(crate) fn reference() -> impl Iterator<Item = Described> {
    DESCRIPTIONS.lines().filter_map(described)
}

fn described(line: &'static str) -> Option<Described> {
    line.split_once('\t').map(|(usage, description)| Described { usage, description })
}

pub(crate) fn is_built_in(name: &str) -> bool {
    reference().any(|own| own.names().any(|known| known == name))
}

/// Why a function of Spark's is not supported.
pub(crate) fn refusal(name: &str) -> Option<&'static str> {
    let is_meant = |known: &str| name == known || (known.ends_with(['_', 'k']) && name.starts_with(known));
    REFUSED.into_iter().find(|(names, _)| names.split(' ').any(is_meant)).map(|(_, reason)| reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTRODUCTION: &str = "# Spark's functions

These are the functions of [Spark's dialect](spark.md). `DESCRIBE FUNCTION name` prints the same text. The default dialect has those whose
names DataFusion does not use, apart from those that take a lambda.

Arguments in square brackets are optional. The descriptions hold for ANSI mode. With `spark.sql.ansi.enabled = false`, most functions give
NULL where they would fail.
";

    #[test]
    fn every_function_is_described() {
        let missing: Vec<_> = super::super::names().filter(|name| !is_built_in(name)).collect();
        assert_eq!(missing, [""; 0]);
        assert!(reference().all(|entry| entry.parameters().starts_with('(')));
    }

    #[test]
    fn the_manual_has_the_same_text() {
        let line = |line| match described(line) {
            Some(entry) => {
                let calls: Vec<_> = entry.names().map(|name| format!("`{name}{}`", entry.parameters())).collect();
                format!("| {} | {} |\n", calls.join("<br>"), entry.description.replace('|', "\\|"))
            }
            None if line.is_empty() => String::new(),
            None => format!("\n#{line}\n\n| Function | What it does |\n|---|---|\n"),
        };
        let page = INTRODUCTION.to_owned() + &DESCRIPTIONS.lines().map(line).collect::<String>();
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/spark-functions.md");
        if std::env::var_os("NUNATAK_RECORD").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == page, "run this test with NUNATAK_RECORD=1");
    }
}
