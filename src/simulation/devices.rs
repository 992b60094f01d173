//! The real disk and the real catalog's database, behind an actor's gates and faults.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::runtime::Handle;

use super::world::Actor;
use crate::catalog::SqlCatalog;
use crate::catalog::sql::connection::{Cell, Connection, Connector, Dialect};
use crate::catalog::sql::sqlite::SqliteFile;
use crate::error::Result;
use crate::storage::{FileEntry, FileIo, FolderEntry, Links, LocalFileIo, OutputFile, Storage, Turn};

/// The warehouse's catalog, as an actor reaches it.
pub fn catalog(warehouse: &str, actor: &Arc<Actor>) -> SqlCatalog {
    let file = SqliteFile(Path::new(warehouse).join("catalog.db"));
    let database = Database { file, actor: Arc::clone(actor) };
    SqlCatalog::embedded(warehouse.to_owned(), Box::new(database), Storage::on(Disk(Arc::clone(actor))))
}

struct Database {
    file: SqliteFile,
    actor: Arc<Actor>,
}

impl Connector for Database {
    fn connection(&self) -> Box<dyn Connection> {
        Box::new(GatedConnection { inner: self.file.connection(), actor: Arc::clone(&self.actor) })
    }
}

/// It waits only between transactions, as it would otherwise hold SQLite's lock while others move.
struct GatedConnection {
    inner: Box<dyn Connection>,
    actor: Arc<Actor>,
}

impl Connection for GatedConnection {
    fn dialect(&self) -> Dialect {
        self.inner.dialect()
    }

    fn begin(&mut self, writes: bool) -> Result<bool> {
        Handle::current().block_on(self.actor.pause());
        self.inner.begin(writes)
    }

    fn commit(&mut self) -> Result<()> {
        self.actor.send_commit()?;
        self.inner.commit()?;
        Handle::current().block_on(self.actor.pause());
        self.actor.receive_reply()
    }

    fn roll_back(&mut self) {
        self.inner.roll_back();
    }

    fn execute(&self, statement: &str, values: &[Option<&str>]) -> Result<u64> {
        self.inner.execute(statement, values)
    }

    fn query(&self, query: &str, values: &[Option<&str>]) -> Result<Vec<Vec<Cell>>> {
        self.inner.query(query, values)
    }
}

#[derive(Debug)]
struct Disk(Arc<Actor>);

impl Disk {
    fn works(&self) -> Result<LocalFileIo> {
        self.0.use_disk().map(|()| LocalFileIo)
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

    async fn walk(&self, folder: &str, links: Links) -> Result<Vec<FileEntry>> {
        self.works()?.walk(folder, links).await
    }

    async fn take_turn(&self, folder: &str) -> Turn {
        self.0.take_turn(folder).await
    }

    fn create(&self, location: &str) -> Result<Box<dyn OutputFile>> {
        Ok(Box::new(File { actor: Arc::clone(&self.0), file: self.works()?.create(location)? }))
    }

    /// This is the commit of a table that has no catalog to swap a pointer in.
    async fn publish(&self, location: &str, content: Bytes, replace: bool) -> Result<bool> {
        self.0.pause().await;
        self.0.send_commit()?;
        let is_placed = LocalFileIo.publish(location, content, replace).await?;
        self.0.pause().await;
        self.0.receive_reply().map(|()| is_placed)
    }

    async fn create_folder(&self, folder: &str) -> Result<()> {
        self.works()?.create_folder(folder).await
    }

    async fn remove_empty_folder(&self, folder: &str) -> Result<bool> {
        self.works()?.remove_empty_folder(folder).await
    }

    async fn delete(&self, location: &str) -> Result<()> {
        self.0.pause().await;
        self.works()?.delete(location).await
    }

    fn discard(&self, locations: &[String]) {
        LocalFileIo.discard(locations);
    }
}

struct File {
    actor: Arc<Actor>,
    file: Box<dyn OutputFile>,
}

#[async_trait]
impl OutputFile for File {
    async fn write(&mut self, content: Bytes) -> Result<()> {
        self.actor.use_disk()?;
        self.file.write(content).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.actor.use_disk()?;
        self.file.finish().await
    }
}
