//! The real catalog and the real disk, behind gates that let one actor move at a time, and faults.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::sync::{mpsc, oneshot};

use crate::catalog::{Catalog, NewTable, SqlCatalog};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::{IcebergTable, StoredTable, TableCommit, TableOperations};
use crate::storage::{FileEntry, FileIo, FolderEntry, LocalFileIo, OutputFile, Storage, Syncing};
use crate::table::{CommitOutcome, Table, TableId};

/// An actor's number, and how to let it go on unless it has left.
type Arrival = (usize, Option<oneshot::Sender<()>>);

pub struct World {
    warehouse: String,
    actors: AtomicUsize,
    commits: Arc<AtomicUsize>,
    gate: mpsc::UnboundedSender<Arrival>,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
}

impl World {
    pub fn new(warehouse: &str) -> Self {
        let (gate, arrivals) = mpsc::unbounded_channel();
        Self { warehouse: warehouse.to_owned(), actors: 0.into(), commits: Arc::default(), gate, arrivals }
    }

    pub fn join(&self, seed: u64, fault_rate: f64) -> Arc<Actor> {
        Arc::new_cyclic(|actor| Actor {
            number: self.actors.fetch_add(1, Ordering::SeqCst),
            catalog: SqlCatalog::new(&self.warehouse, Storage::on(Disk(Weak::clone(actor)))).unwrap(),
            gate: self.gate.clone(),
            commits: Arc::clone(&self.commits),
            own_commits: Mutex::default(),
            random: Mutex::new(StdRng::seed_from_u64(seed)),
            fault_rate,
            disk_lasts: usize::MAX.into(),
        })
    }

    /// Whenever all the actors wait, lets one go on to its next gate.
    pub async fn schedule(mut self, mut actors: usize, random: &mut StdRng) {
        let mut waiting = BTreeMap::new();
        while actors > 0 {
            match self.arrivals.recv().await.unwrap() {
                (number, Some(release)) => drop(waiting.insert(number, release)),
                (_, None) => actors -= 1,
            }
            if waiting.len() == actors && actors > 0 {
                let chosen = *waiting.keys().nth(random.random_range(0..actors)).unwrap();
                waiting.remove(&chosen).unwrap().send(()).unwrap();
            }
        }
    }
}

/// One process's view of the world.
#[derive(Debug)]
pub struct Actor {
    number: usize,
    catalog: SqlCatalog,
    gate: mpsc::UnboundedSender<Arrival>,
    commits: Arc<AtomicUsize>,
    own_commits: Mutex<Vec<usize>>,
    random: Mutex<StdRng>,
    fault_rate: f64,
    /// Counts down to the one use of the disk that fails.
    disk_lasts: AtomicUsize,
}

impl Actor {
    async fn pause(&self) {
        let (release, released) = oneshot::channel();
        self.gate.send((self.number, Some(release))).unwrap();
        released.await.unwrap();
    }

    fn is_unlucky(&self) -> bool {
        self.random.lock().random_bool(self.fault_rate)
    }

    /// Gives the number of commits so far.
    pub async fn begin_operation(&self) -> usize {
        self.pause().await;
        let lasts = if self.is_unlucky() { self.random.lock().random_range(0..25) } else { usize::MAX };
        self.disk_lasts.store(lasts, Ordering::SeqCst);
        self.commits.load(Ordering::SeqCst)
    }

    pub fn end_operation(&self) -> (usize, Vec<usize>) {
        (self.commits.load(Ordering::SeqCst), std::mem::take(&mut self.own_commits.lock()))
    }

    pub fn leave(&self) {
        self.gate.send((self.number, None)).unwrap();
    }
}

#[async_trait]
impl TableOperations for Actor {
    fn name(&self) -> &str {
        "main"
    }

    fn commits_several_tables(&self) -> bool {
        true
    }

    async fn load(&self, id: &TableId) -> Result<Option<StoredTable>> {
        self.pause().await;
        self.catalog.load(id).await
    }

    async fn commit(&self, commits: &[TableCommit], files: Syncing) -> Result<CommitOutcome> {
        self.pause().await;
        let timeout = Error::new(ErrorKind::CommitUnknown, "injected timeout");
        if self.is_unlucky() {
            return Err(if self.random.lock().random() {
                timeout
            } else {
                Error::new(ErrorKind::Io, "injected refusal")
            });
        }
        let outcome = self.catalog.commit(commits, files).await?;
        if outcome == CommitOutcome::Committed {
            self.own_commits.lock().push(self.commits.fetch_add(1, Ordering::SeqCst));
        }
        self.pause().await;
        if self.is_unlucky() { Err(timeout) } else { Ok(outcome) }
    }
}

#[async_trait]
impl Catalog for Actor {
    fn storage(&self) -> &Storage {
        self.catalog.storage()
    }

    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        self.catalog.namespaces(parent).await
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        self.catalog.tables(namespace).await
    }

    async fn create_namespace(&self, _: &[String], _: BTreeMap<String, String>) -> Result<bool> {
        Err(self.cannot("create"))
    }

    async fn drop_namespace(&self, _: &[String]) -> Result<bool> {
        Err(self.cannot("drop"))
    }

    fn name(&self) -> &str {
        "main"
    }

    fn is_own_location(&self, _: &str) -> bool {
        true
    }

    async fn load_table(self: Arc<Self>, id: &TableId) -> Result<Option<Arc<dyn Table>>> {
        Ok(IcebergTable::load(&(self as _), id).await?.map(|table| Arc::new(table) as _))
    }

    async fn stage_table(self: Arc<Self>, _: &TableId, _: NewTable) -> Result<Arc<dyn Table>> {
        Err(self.cannot("create"))
    }

    async fn drop_table(self: Arc<Self>, _: &TableId, _: bool) -> Result<()> {
        Err(self.cannot("drop"))
    }
}

/// It has no queue for writers, so they race as they would from several machines.
#[derive(Debug, Clone)]
struct Disk(Weak<Actor>);

impl Disk {
    fn works(&self) -> Result<LocalFileIo> {
        match self.0.upgrade().map(|actor| actor.disk_lasts.fetch_sub(1, Ordering::SeqCst)) {
            Some(0) => Err(Error::new(ErrorKind::Io, "injected disk fault")),
            _ => Ok(LocalFileIo),
        }
    }

    async fn pause(&self) {
        self.0.upgrade().unwrap().pause().await;
    }
}

#[async_trait]
impl FileIo for Disk {
    async fn read(&self, location: &str) -> Result<Bytes> {
        self.works()?.read(location).await
    }

    async fn read_ranges(&self, location: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.works()?.read_ranges(location, ranges).await
    }

    async fn version(&self, location: &str) -> Result<Option<String>> {
        self.works()?.version(location).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        self.works()?.list(folder).await
    }

    async fn walk(&self, folder: &str, links: crate::storage::Links) -> Result<Vec<FileEntry>> {
        self.works()?.walk(folder, links).await
    }

    fn create(&self, location: &str) -> Result<Box<dyn OutputFile>> {
        Ok(Box::new(File {
            disk: self.clone(),
            is_metadata: location.ends_with(".json"),
            file: self.works()?.create(location)?,
        }))
    }

    async fn publish(&self, location: &str, content: Bytes, replace: bool) -> Result<bool> {
        self.works()?.publish(location, content, replace).await
    }

    async fn create_folder(&self, folder: &str) -> Result<()> {
        self.works()?.create_folder(folder).await
    }

    async fn remove_empty_folder(&self, folder: &str) -> Result<bool> {
        self.works()?.remove_empty_folder(folder).await
    }

    async fn delete(&self, location: &str) -> Result<()> {
        self.pause().await;
        self.works()?.delete(location).await
    }

    fn discard(&self, locations: &[String]) {
        LocalFileIo.discard(locations);
    }
}

struct File {
    disk: Disk,
    is_metadata: bool,
    file: Box<dyn OutputFile>,
}

#[async_trait]
impl OutputFile for File {
    async fn write(&mut self, content: Bytes) -> Result<()> {
        // Here the catalog has checked a commit's requirements, and not yet made its swap.
        if self.is_metadata {
            self.disk.pause().await;
        }
        self.disk.works()?;
        self.file.write(content).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.disk.works()?;
        self.file.finish().await
    }
}
