//! Files on a local disk. `object_store`'s local store never calls fsync, so a commit through it
//! could be lost in a power cut.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;

use super::location::{join, local_path};
use super::{FileEntry, FileIo, FolderEntry, Links, OutputFile, Turn};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::threads::BlockingPool;

/// Reads and buffered writes run on the calling task: they mostly copy to or from the page cache,
/// which costs less than a trip to another thread. Only fsync, which waits for the disk, moves off.
#[derive(Debug)]
pub(crate) struct LocalFileIo;

#[async_trait]
impl FileIo for LocalFileIo {
    async fn read(&self, location: &str) -> Result<Bytes> {
        Ok(fs::read(local_path(location)?)?.into())
    }

    async fn read_ranges(&self, location: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut file = File::open(local_path(location)?)?;
        let length = file.metadata()?.len();
        let read = |range: &Range<u64>| {
            if range.start > range.end || range.end > length {
                let wanted = range.end;
                return Err(Error::invalid(format!("the file is truncated: it has {length} bytes and needs {wanted}")));
            }
            let size = range.end - range.start;
            let mut content = Vec::with_capacity(size as usize);
            file.seek(SeekFrom::Start(range.start))?;
            (&mut file).take(size).read_to_end(&mut content)?;
            Ok(content.into())
        };
        ranges.iter().map(read).collect()
    }

    async fn version(&self, location: &str) -> Result<Option<String>> {
        match absent_as_none(fs::metadata(local_path(location)?))? {
            Some(file) if file.is_file() => Ok(Some(format!("{} {:?}", file.len(), file.modified()?))),
            _ => Ok(None),
        }
    }

    async fn list(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        let entries = absent_as_none(fs::read_dir(local_path(folder)?)).context(|| format!("cannot list {folder}"))?;
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let kind = entry.file_type()?;
            let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
            Ok(FolderEntry { name: entry.file_name().to_string_lossy().into_owned(), is_folder })
        };
        entries.into_iter().flatten().map(describe).collect()
    }

    async fn walk(&self, folder: &str, links: Links) -> Result<Vec<FileEntry>> {
        let mut pending = vec![folder.to_owned()];
        blocking(move || {
            let mut files = Vec::new();
            while let Some(folder) = pending.pop() {
                let about = || format!("cannot list {folder}");
                for entry in absent_as_none(fs::read_dir(local_path(&folder)?)).context(about)?.into_iter().flatten() {
                    let entry = entry.context(about)?;
                    let name = entry.file_name().into_string();
                    let location = join(
                        &folder,
                        &name
                            .map_err(|name| Error::invalid(format!("{}: {} is not UTF-8", about(), name.display())))?,
                    );
                    let found = match links {
                        Links::Skip => entry.metadata(),
                        Links::Follow => fs::metadata(entry.path()),
                    };
                    match absent_as_none(found).context(about)? {
                        Some(found) if found.is_dir() => pending.push(location),
                        Some(found) if found.is_file() => {
                            let modified_ms =
                                chrono::DateTime::<chrono::Utc>::from(found.modified()?).timestamp_millis();
                            files.push(FileEntry { location, size: found.len(), modified_ms });
                        }
                        _ => {}
                    }
                }
            }
            Ok(files)
        })
        .await
    }

    async fn take_turn(&self, folder: &str) -> Turn {
        match local_path(folder) {
            Ok(path) => super::turn::take(path).await,
            Err(_) => Turn::default(),
        }
    }

    fn create(&self, location: &str) -> Result<Box<dyn OutputFile>> {
        Ok(Box::new(LocalFile::create(local_path(location)?)?))
    }

    async fn publish(&self, location: &str, content: Bytes, replace: bool) -> Result<bool> {
        let target = local_path(location)?.to_owned();
        blocking(move || {
            let staged = target.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4()));
            let placed = LocalFile::create(&staged).and_then(|mut output| {
                output.file.write_all(&content)?;
                output.sync_content()?;
                if replace {
                    remove_checksum(&target);
                    return fs::rename(&staged, &target).map(|()| Ok(true));
                }
                Ok(link(&staged, &target, &content))
            });
            let _ = fs::remove_file(&staged);
            let is_placed = placed??;
            if is_placed {
                sync_parent(&target).map_err(|error| Error::from(error).with_kind(ErrorKind::CommitUnknown))?;
            }
            Ok(is_placed)
        })
        .await
        .context(|| format!("cannot write {location}"))
    }

    async fn create_folder(&self, folder: &str) -> Result<()> {
        let path = local_path(folder)?.to_owned();
        if path.is_dir() {
            return Ok(());
        }
        blocking(move || Ok(create_folders(&path)?.iter().try_for_each(|made| sync_parent(made))?))
            .await
            .context(|| format!("cannot create {folder}"))
    }

    async fn remove_empty_folder(&self, folder: &str) -> Result<bool> {
        let path = local_path(folder)?.to_owned();
        blocking(move || Ok(remove_empty_tree(&path)?)).await.context(|| format!("cannot remove {folder}"))
    }

    async fn delete(&self, location: &str) -> Result<()> {
        let path = local_path(location)?;
        absent_as_none(fs::remove_file(path)).context(|| format!("cannot delete {location}"))?;
        remove_checksum(path);
        Ok(())
    }

    fn discard(&self, locations: &[String]) {
        for path in locations.iter().filter_map(|location| local_path(location).ok()) {
            if let Err(error) = absent_as_none(fs::remove_file(path)) {
                tracing::warn!("could not remove the unused file {}: {error}", path.display());
            }
        }
    }
}

struct LocalFile {
    file: File,
    path: PathBuf,
    new_folders: Vec<PathBuf>,
}

impl LocalFile {
    fn create(path: &Path) -> io::Result<Self> {
        let new_folders = path.parent().map(create_folders).transpose()?.unwrap_or_default();
        Ok(Self { file: File::create_new(path)?, path: path.to_owned(), new_folders })
    }

    fn sync_content(&self) -> io::Result<()> {
        self.file.sync_all()?;
        self.new_folders.iter().try_for_each(|folder| sync_parent(folder))
    }
}

#[async_trait]
impl OutputFile for LocalFile {
    async fn write(&mut self, content: Bytes) -> Result<()> {
        self.file.write_all(&content).context(|| format!("cannot write {}", self.path.display()))
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        blocking(move || {
            let synced = self.sync_content().and_then(|()| sync_parent(&self.path));
            synced.context(|| format!("cannot write {}", self.path.display()))
        })
        .await
    }
}

/// Gives a file a second name, unless that is taken. Unlike a rename, a link fails then.
fn link(staged: &Path, target: &Path, content: &[u8]) -> Result<bool> {
    use io::ErrorKind::*;
    let Err(error) = fs::hard_link(staged, target) else { return Ok(true) };
    // Over NFS the link can be made and its reply lost, so that the client's second try finds the name taken.
    match (absent_as_none(fs::read(target)), error.kind()) {
        (Ok(Some(found)), _) => Ok(found == content),
        (Ok(None), AlreadyExists) => Ok(false),
        (_, NotFound | PermissionDenied | QuotaExceeded | ReadOnlyFilesystem | StorageFull | Unsupported) => {
            Err(error.into())
        }
        _ => Err(Error::from(error).with_kind(ErrorKind::CommitUnknown)),
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    BlockingPool::Disk.run(work).await?
}

fn absent_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// Hadoop's local file system keeps a checksum beside each file, and trusts a stale one.
fn remove_checksum(path: &Path) {
    let _ = fs::remove_file(path.with_file_name(format!(".{}.crc", path.file_name().unwrap_or_default().display())));
}

/// Returns the folders that were missing, whose names are not durable yet.
fn create_folders(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let folder = std::path::absolute(folder)?;
    let missing: Vec<_> = folder.ancestors().take_while(|path| !path.exists()).map(Path::to_owned).collect();
    if !missing.is_empty() {
        fs::create_dir_all(folder)?;
    }
    Ok(missing)
}

/// A name is durable only once the folder that holds it is synced.
fn sync_parent(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| cfg!(unix)) else { return Ok(()) };
    match File::open(parent)?.sync_all() {
        // Some SMB and FUSE mounts cannot sync a folder. PostgreSQL and SQLite go on too.
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
        synced => synced,
    }
}

fn remove_empty_tree(folder: &Path) -> io::Result<bool> {
    let Some(entries) = absent_as_none(fs::read_dir(folder))? else { return Ok(!folder.exists()) };
    let mut is_empty = true;
    for entry in entries {
        let entry = entry?;
        is_empty &= entry.file_type()?.is_dir() && remove_empty_tree(&entry.path())?;
    }
    Ok(is_empty && fs::remove_dir(folder).is_ok())
}
