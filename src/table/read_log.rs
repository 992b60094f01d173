//! What one statement read of one table.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::table::{Predicate, ScanFile};

/// Every scan of the table in a statement, in subqueries and sources too, records itself here.
/// The commit checks concurrent changes against the filters, and finds its files by path.
#[derive(Debug, Default)]
pub(crate) struct ReadLog {
    filters: Mutex<Vec<Predicate>>,
    scans: AtomicUsize,
    files: Mutex<HashMap<Arc<str>, Arc<ScanFile>>>,
}

impl ReadLog {
    pub fn record(&self, filter: &Predicate, files: &[Arc<ScanFile>]) {
        self.filters.lock().push(filter.clone());
        self.files.lock().extend(files.iter().map(|file| (Arc::clone(&file.path), Arc::clone(file))));
    }

    pub fn record_scan(&self, filter: &Predicate, files: &[Arc<ScanFile>]) {
        self.scans.fetch_add(1, Ordering::Relaxed);
        self.record(filter, files);
    }

    pub fn scans(&self) -> usize {
        self.scans.load(Ordering::Relaxed)
    }

    pub fn filter(&self) -> Predicate {
        Predicate::any(self.filters.lock().iter().cloned())
    }

    pub fn file(&self, path: &str) -> Result<Arc<ScanFile>> {
        let file = self.files.lock().get(path).cloned();
        file.ok_or_else(|| Error::internal(format!("cannot delete from {path}, which the statement did not read")))
    }
}
