//! What a run found.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::error::{Error, Result};

/// How one file did. It displays as a line, and then each failure with its diff.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FileReport {
    pub(super) path: PathBuf,
    pub(super) records: usize,
    pub(super) failures: Vec<String>,
    pub(super) outcomes: Vec<(String, String)>,
    pub(super) is_rewritten: bool,
    pub(super) elapsed: Duration,
}

impl FileReport {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            records: 0,
            failures: Vec::new(),
            outcomes: Vec::new(),
            is_rewritten: false,
            elapsed: Duration::ZERO,
        }
    }

    pub(super) fn failed(path: PathBuf, failure: impl Display) -> Self {
        Self { failures: vec![failure.to_string()], ..Self::new(path) }
    }

    /// The file that was run.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A message for each of the first ten records that failed. Empty if the file passed.
    pub fn failures(&self) -> &[String] {
        &self.failures
    }

    /// Each record's SQL, with what a sqllogictest file does not check. That is the names and the types of its columns, or
    /// `error` and the error's class, or else `write` or `command`.
    pub fn outcomes(&self) -> &[(String, String)] {
        &self.outcomes
    }
}

impl Display for FileReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match (self.failures.is_empty(), self.is_rewritten) {
            (false, _) => "FAILED",
            (true, true) => "updated",
            (true, false) => "ok",
        };
        let (records, seconds) = (self.records, self.elapsed.as_secs_f64());
        write!(
            f,
            "{outcome:7} {} ({records} record{}, {seconds:.2} s)",
            self.path.display(),
            if records == 1 { "" } else { "s" }
        )?;
        self.failures.iter().try_for_each(|failure| write!(f, "\n\n{failure}"))?;
        if self.failures.is_empty() { Ok(()) } else { writeln!(f) }
    }
}

/// How all the files did. It displays as those that failed, and then the counts.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    files: Vec<FileReport>,
}

impl Report {
    pub(super) fn new(mut files: Vec<FileReport>) -> Self {
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Self { files }
    }

    /// In the order of their paths.
    pub fn files(&self) -> &[FileReport] {
        &self.files
    }

    /// Whether every file passed.
    pub fn is_success(&self) -> bool {
        self.failed().next().is_none()
    }

    /// The report as JUnit XML, with a test case for each file.
    pub fn to_junit(&self) -> Result<String> {
        let mut suite = TestSuite::new("sqllogictest");
        for file in &self.files {
            let mut status = TestCaseStatus::success();
            if let Some(first) = file.failures.first() {
                status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                status
                    .set_message(first.lines().next().unwrap_or_default())
                    .set_description(file.failures.join("\n\n"));
            }
            let mut case = TestCase::new(file.path.to_string_lossy().into_owned(), status);
            case.set_classname("sqllogictest").set_assertions(file.records).set_time(file.elapsed);
            suite.add_test_case(case);
        }
        quick_junit::Report::new("nunatak").add_test_suite(suite).to_string().map_err(Error::internal)
    }

    /// Such as `11 passed, 1 failed`.
    pub fn counts(&self) -> String {
        let failed = self.failed().count();
        format!("{} passed, {failed} failed", self.files.len() - failed)
    }

    fn failed(&self) -> impl Iterator<Item = &FileReport> {
        self.files.iter().filter(|file| !file.failures.is_empty())
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failed().try_for_each(|file| writeln!(f, "{file}"))?;
        f.write_str(&self.counts())
    }
}
