//! Commits through a catalog that fails.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::{IcebergTable, StoredTable, TableCommit, TableOperations};
use crate::scan::Provider;
use crate::storage::{Storage, Syncing};
use crate::table::{CommitOutcome, TableId};

#[derive(Debug, Clone, Copy)]
enum Fault {
    Rejects,
    LosesRequest,
    LosesReply,
    LosesRace,
}

#[derive(Debug)]
struct Faulty {
    catalog: crate::catalog::SqlCatalog,
    faults: Mutex<Vec<Fault>>,
}

#[async_trait]
impl TableOperations for Faulty {
    fn name(&self) -> &str {
        TableOperations::name(&self.catalog)
    }

    async fn load(&self, id: &TableId) -> Result<Option<StoredTable>> {
        self.catalog.load(id).await
    }

    async fn commit(&self, commits: &[TableCommit], files: Syncing) -> Result<CommitOutcome> {
        let (fault, timeout) = (self.faults.lock().pop(), Error::new(ErrorKind::CommitUnknown, "timed out"));
        match fault {
            None => self.catalog.commit(commits, files).await,
            Some(Fault::Rejects) => Err(Error::new(ErrorKind::Io, "refused")),
            Some(Fault::LosesRequest) => Err(timeout),
            Some(Fault::LosesReply) => self.catalog.commit(commits, files).await.and(Err(timeout)),
            Some(Fault::LosesRace) => Ok(CommitOutcome::LostRace),
        }
    }
}

/// Inserts a row. Gives the error, if any, and the table's rows, data files and Avro files.
async fn insert_with(faults: &[Fault]) -> (Option<ErrorKind>, [usize; 3]) {
    let folder = tempfile::tempdir().unwrap();
    let session = crate::Session::open(&folder).unwrap();
    session.sql("CREATE TABLE t (id BIGINT) TBLPROPERTIES ('commit.retry.num-retries' = '2')").await.unwrap();
    let catalog = crate::catalog::SqlCatalog::new(folder.path().to_str().unwrap(), Storage::local()).unwrap();
    let catalog: Arc<dyn TableOperations> = Arc::new(Faulty { catalog, faults: Mutex::new(faults.to_vec()) });
    let table = IcebergTable::load(&catalog, &TableId { namespace: vec!["default".into()], name: "t".into() })
        .await
        .unwrap()
        .unwrap();
    let context = SessionContext::new();
    context.register_table("t", Arc::new(Provider::pinned(Arc::new(table), Vec::new(), crate::table::UTC))).unwrap();
    let result = context.sql("INSERT INTO t VALUES (1)").await.unwrap().collect().await;
    let count = |subfolder: &str, extension: &str| {
        let files = std::fs::read_dir(folder.path().join("default/t").join(subfolder)).unwrap();
        files.filter(|file| file.as_ref().unwrap().path().extension().unwrap() == extension).count()
    };
    let rows = session.sql("SELECT * FROM t").await.unwrap().count().await.unwrap();
    (result.err().map(|error| Error::from(error).kind()), [rows, count("data", "parquet"), count("metadata", "avro")])
}

#[tokio::test]
async fn a_lost_reply_is_found_to_have_committed_once() {
    assert_eq!(insert_with(&[Fault::LosesReply]).await, (None, [1, 1, 2]));
}

#[tokio::test]
async fn an_unknown_outcome_is_not_sent_again_and_keeps_its_files() {
    assert_eq!(insert_with(&[Fault::LosesRequest]).await, (Some(ErrorKind::CommitUnknown), [0, 1, 2]));
}

#[tokio::test]
async fn a_rejected_commit_removes_its_files() {
    assert_eq!(insert_with(&[Fault::Rejects]).await, (Some(ErrorKind::Io), [0, 0, 0]));
}

#[tokio::test]
async fn lost_races_are_retried_as_often_as_the_table_allows() {
    assert_eq!(insert_with(&[Fault::LosesRace; 2]).await, (None, [1, 1, 2]));
    assert_eq!(insert_with(&[Fault::LosesRace; 3]).await, (Some(ErrorKind::Conflict), [0, 0, 0]));
}
