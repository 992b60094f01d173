//! The files of one `COPY`, which appear only once its query has succeeded.
//!
//! DataFusion writes them to an object store that stands for the target. On a disk that store writes into a hidden
//! folder, from which the files are renamed. In a bucket it begins an upload of each, and leaves it unfinished.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore};
use object_store::{PutMultipartOptions, PutOptions, PutPayload, PutResult, UploadPart};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::location::{absolute, is_remote, join};
use super::{MAX_CONCURRENT_REQUESTS, OutputFile, Storage, Written};
use crate::error::{Context, Error, Result};

/// What the hidden folder calls the target.
const STAGED_NAME: &str = "result";

/// What Hive, Spark and pyarrow name the partition folder of null.
pub(crate) const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// DataFusion refuses to write that name, so it is given this one, which [`Export`] replaces.
pub(crate) const NULL_STAND_IN: &str = "null-8d1f6c0e5b7a4c39";

#[derive(Clone)]
pub(crate) struct Export(Arc<State>);

struct State {
    storage: Storage,
    target: String,
    /// What the files in a folder get in place of `.csv`, where each row of theirs is a line of another format.
    ending: Option<String>,
    /// On a disk, the hidden folder.
    staging: Option<PathBuf>,
    /// In a bucket, the uploads that have all their bytes.
    unfinished: Mutex<Vec<Box<dyn OutputFile>>>,
    /// The files of a folder in a bucket. They have new names, so they can be deleted after a failure.
    written: Written,
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(staging) = &self.staging {
            let _ = fs::remove_dir_all(staging);
        }
    }
}

impl Export {
    /// Touches nothing. `target` is a file or a folder, and is taken as it is written.
    pub fn new(storage: &Storage, target: &str, ending: Option<String>) -> Result<Self> {
        let target = if is_remote(target) { storage.absolute(target)? } else { absolute(target)? };
        // On the target's own file system, so that a rename can do the rest.
        let nearest = Path::new(&target).ancestors().find(|folder| folder.is_dir()).filter(|_| !is_remote(&target));
        let staging = nearest.map(|folder| folder.join(format!(".{}.tmp", uuid::Uuid::new_v4())));
        let (storage, written) = (storage.clone(), Written::new(storage));
        Ok(Self(Arc::new(State { storage, target, ending, staging, unfinished: Mutex::default(), written })))
    }

    /// The first name in a key stands for the target.
    fn create(&self, key: &Key) -> Result<Box<dyn OutputFile>> {
        let mut key = key.as_ref().replace(NULL_STAND_IN, HIVE_NULL);
        if let Some((ending, start)) = self.0.ending.as_ref().zip(key.rfind(".csv")) {
            key.replace_range(start..start + ".csv".len(), ending);
        }
        let below = key.split_once('/').map(|(_, rest)| rest);
        let Some(staging) = &self.0.staging else {
            return match below {
                Some(rest) => self.0.written.create(&join(&self.0.target, rest)),
                None => self.0.storage.io().create(&self.0.target),
            };
        };
        // The rows may be meant for a file that others cannot read.
        let mut folder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(staging).context(|| format!("cannot write {}", self.0.target))?;
        let staged = staging.join(STAGED_NAME).display().to_string();
        self.0.storage.io().create(&below.map_or(staged.clone(), |rest| join(&staged, rest)))
    }

    async fn close(&self, file: Box<dyn OutputFile>) -> Result<()> {
        if self.0.staging.is_some() {
            return file.finish().await;
        }
        self.0.unfinished.lock().push(file);
        Ok(())
    }

    /// Makes the files appear.
    pub async fn publish(&self) -> Result<()> {
        let Some(staging) = &self.0.staging else {
            let uploads: Vec<_> = self.0.unfinished.lock().drain(..).map(OutputFile::finish).collect();
            stream::iter(uploads).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect::<()>().await?;
            self.0.written.hand_over();
            return Ok(());
        };
        let (staged, target, mut moved) = (staging.join(STAGED_NAME), Path::new(&self.0.target), Vec::new());
        let outcome = if staged.exists() { move_into_place(&staged, target, &mut moved) } else { Ok(()) };
        for (from, to) in moved.iter().filter(|_| outcome.is_err()) {
            let _ = fs::rename(to, from);
        }
        let _ = fs::remove_dir_all(staging);
        outcome.context(|| format!("cannot write {}", self.0.target))
    }
}

/// Renames a file or a folder, and merges a folder into one that exists. Notes each rename in `moved`.
fn move_into_place(from: &Path, to: &Path, moved: &mut Vec<(PathBuf, PathBuf)>) -> std::io::Result<()> {
    match fs::metadata(to) {
        Ok(old) if old.is_dir() && from.is_dir() => {
            for entry in fs::read_dir(from)?.collect::<Result<Vec<_>, _>>()? {
                move_into_place(&entry.path(), &to.join(entry.file_name()), moved)?;
            }
            return Ok(());
        }
        // A file that is replaced keeps who may read it, as with `cp`.
        Ok(old) if old.is_file() => {
            #[cfg(unix)]
            let _ = std::os::unix::fs::chown(from, None, Some(std::os::unix::fs::MetadataExt::gid(&old)));
            fs::set_permissions(from, old.permissions())?;
        }
        _ => to.parent().map_or(Ok(()), fs::create_dir_all)?,
    }
    fs::rename(from, to)?;
    moved.push((from.to_owned(), to.to_owned()));
    Ok(())
}

impl std::fmt::Debug for Export {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.target)
    }
}

impl std::fmt::Display for Export {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.target)
    }
}

fn failed(error: Error) -> object_store::Error {
    object_store::Error::Generic { store: "Nunatak", source: Box::new(error) }
}

fn unneeded<T>() -> object_store::Result<T> {
    Err(failed(Error::unsupported("the target of a COPY can only be written")))
}

#[async_trait]
impl ObjectStore for Export {
    async fn put_opts(&self, key: &Key, content: PutPayload, _: PutOptions) -> object_store::Result<PutResult> {
        let mut upload = self.put_multipart_opts(key, PutMultipartOptions::default()).await?;
        upload.put_part(content).await?;
        upload.complete().await
    }

    async fn put_multipart_opts(
        &self,
        key: &Key,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        let (sender, file) = oneshot::channel();
        let _ = sender.send(self.create(key).map_err(failed)?);
        Ok(Box::new(Parts { export: self.clone(), file: Mutex::new(file) }))
    }

    async fn get_opts(&self, _: &Key, _: GetOptions) -> object_store::Result<GetResult> {
        unneeded()
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, object_store::Result<Key>>,
    ) -> BoxStream<'static, object_store::Result<Key>> {
        stream::iter([unneeded()]).boxed()
    }

    fn list(&self, _: Option<&Key>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        stream::iter([unneeded()]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Key>) -> object_store::Result<ListResult> {
        unneeded()
    }

    async fn copy_opts(&self, _: &Key, _: &Key, _: CopyOptions) -> object_store::Result<()> {
        unneeded()
    }
}

type File = Box<dyn OutputFile>;

/// Parts are written by tasks that run in any order, so each hands the file on to the next.
struct Parts {
    export: Export,
    file: Mutex<oneshot::Receiver<Box<dyn OutputFile>>>,
}

impl Parts {
    /// The file once all earlier parts are in it, and the way to hand it on.
    fn take_turn(&mut self) -> (impl Future<Output = Result<File>> + use<>, oneshot::Sender<File>) {
        let (sender, next) = oneshot::channel();
        let (file, target) = (std::mem::replace(self.file.get_mut(), next), self.export.to_string());
        (
            file.map(move |file| {
                file.map_err(|_| Error::new(crate::error::ErrorKind::Io, format!("cannot write {target}")))
            }),
            sender,
        )
    }
}

impl std::fmt::Debug for Parts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.export.fmt(f)
    }
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        let (file, next) = self.take_turn();
        let write = async move {
            let mut file = file.await.map_err(failed)?;
            for bytes in part {
                file.write(bytes).await.map_err(failed)?;
            }
            let _ = next.send(file);
            Ok(())
        };
        write.boxed()
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        let file = self.take_turn().0.await.map_err(failed)?;
        self.export.close(file).await.map_err(failed)?;
        Ok(PutResult { e_tag: None, version: None })
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        drop(self.take_turn());
        Ok(())
    }
}
