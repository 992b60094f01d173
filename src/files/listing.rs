//! Finds the files that a path means.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::execution::object_store::ObjectStoreUrl;
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::Format;
use crate::catalog::FORMATS;
use crate::error::{Error, Result};
use crate::storage::location::local_path;
use crate::storage::{ODD_KEY, is_folder, odd_key};
use crate::threads::BlockingPool;

const WILDCARDS: [char; 3] = ['*', '?', '['];
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

#[derive(Debug)]
pub(super) struct Listing {
    pub url: ObjectStoreUrl,
    pub store: Arc<dyn ObjectStore>,
    /// Sorted by name, and never empty.
    pub files: Vec<Listed>,
}

#[derive(Debug, Clone)]
pub(crate) struct Listed {
    pub object: ObjectMeta,
    /// As storage takes it.
    pub location: Arc<str>,
    /// As the user would write it.
    pub name: Arc<str>,
    /// The folders between the path's fixed part and the file.
    pub folders: Vec<String>,
}

impl Listed {
    /// The extension, in lower case, that comes before any of a compression.
    pub fn extension_and_compression(&self) -> (String, FileCompressionType) {
        let name = self.object.location.filename().unwrap_or_default().to_lowercase();
        let mut extensions = name.split('.').skip(1).collect::<Vec<_>>();
        let compression = match extensions.last().copied() {
            Some("gz" | "gzip") => FileCompressionType::GZIP,
            Some("zst" | "zstd") => FileCompressionType::ZSTD,
            Some("bz2") => FileCompressionType::BZIP2,
            Some("xz") => FileCompressionType::XZ,
            _ => FileCompressionType::UNCOMPRESSED,
        };
        extensions.pop_if(|_| compression.is_compressed());
        (extensions.pop().unwrap_or_default().to_owned(), compression)
    }

    pub(super) fn format(&self) -> Result<Format> {
        match self.extension_and_compression().0.as_str() {
            "parquet" | "parq" | "pq" => Ok(Format::Parquet),
            "csv" | "tsv" | "tab" | "psv" | "txt" => Ok(Format::Csv),
            "json" | "jsonl" | "ndjson" => Ok(Format::Json),
            "xlsx" | "xls" | "ods" => {
                Err(Error::unsupported(format!("{} is a workbook; save its sheet as CSV", self.name)))
            }
            _ => Err(Error::unsupported(format!(
                "the name {} does not tell its format; call read_csv, read_json or read_parquet, or leave it out \
                 with a glob",
                self.name
            ))),
        }
    }
}

impl Listing {
    pub fn format(&self) -> Result<Format> {
        let first = self.files.first().ok_or_else(no_files)?;
        for file in &self.files {
            if file.format()? != first.format()? {
                let (a, b) = (&first.name, &file.name);
                return Err(Error::invalid(format!("{a} and {b} are of different formats; choose with a glob")));
            }
        }
        first.format()
    }
}

fn no_files() -> Error {
    Error::not_found("there is no such file")
}

/// A file, a folder with all below it, or a glob. A name that exists is no glob, whatever is in it.
pub(super) async fn list(path: &str, state: &dyn Session) -> Result<Listing> {
    let bucket = path.split_once("://").filter(|(scheme, _)| !scheme.eq_ignore_ascii_case("file"));
    let (url, mut files) = match bucket {
        Some((scheme, rest)) => {
            let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
            let url = ObjectStoreUrl::parse(format!("{scheme}://{host}"))?;
            let store = state.runtime_env().object_store(&url);
            let store = store.map_err(|_| Error::unsupported(format!("the session has no object store for {url}")))?;
            let files = in_store(store.as_ref(), url.as_str(), key).await?;
            (url, files)
        }
        None => {
            let path = match path.strip_prefix("~/").zip(std::env::home_dir()) {
                Some((rest, home)) => home.join(rest),
                None => local_path(path)?.to_owned(),
            };
            let files = BlockingPool::Disk.run(move || on_disk(&path)).await??;
            (ObjectStoreUrl::local_filesystem(), files)
        }
    };
    if files.is_empty() {
        return Err(no_files());
    }
    files.sort_by(|a, b| a.name.cmp(&b.name));
    files.dedup_by(|a, b| a.name == b.name);
    Ok(Listing { store: state.runtime_env().object_store(&url)?, url, files })
}

/// Whether a file, by its path below the fixed part, holds data. Writers keep markers, checksums and
/// unfinished work under names that begin with `_` or `.`.
fn is_data(below: &[String]) -> Result<bool> {
    if below.last().is_some_and(|name| name == ODD_KEY) {
        return Err(odd_key(&below[..below.len() - 1].join("/")));
    }
    let format = match below {
        [.., folder, file] => FORMATS.into_iter().find(|format| format.is_metadata(folder, file)),
        _ => None,
    };
    match format {
        Some(format) => Err(Error::invalid(format!(
            "its files may hold deleted rows, since it holds a table in the format {}; use {}",
            format.title(),
            format.scan_function()
        ))),
        None => Ok(!below.iter().any(|name| name.starts_with('.') || (name.starts_with('_') && !name.contains('=')))),
    }
}

/// A glob that matches `_2025.csv` means it. No marker has an extension.
fn is_named_data(below: &[String]) -> Result<bool> {
    let Some((name, folders)) = below.split_last() else { return Ok(false) };
    Ok(name.starts_with('_') && name.contains('.') && is_data(folders)?)
}

/// `root` is where the keys of the object's store start from, with its slash.
fn listed(object: ObjectMeta, root: &str, name: String, mut below: Vec<String>) -> Listed {
    below.pop();
    Listed { location: format!("{root}{}", object.location).into(), object, name: name.into(), folders: below }
}

fn on_disk(path: &Path) -> Result<Vec<Listed>> {
    let has_wildcard = |path: &Path| path.to_string_lossy().contains(WILDCARDS);
    let is_fixed = |path: &&Path| path.exists() || !has_wildcard(path);
    let root = path.ancestors().find(is_fixed).unwrap_or(path);
    let mut pending: Vec<PathBuf> = Vec::from_iter(path.exists().then(|| path.to_owned()));
    if root != path {
        let fixed = PathBuf::from(Pattern::escape(&root.to_string_lossy()));
        let pattern = fixed.join(path.strip_prefix(root).unwrap_or(path));
        for found in glob::glob_with(&pattern.to_string_lossy(), MATCHING).map_err(Error::invalid)? {
            pending.push(found.map_err(std::io::Error::from)?);
        }
    }
    let matched: HashSet<_> = pending.iter().cloned().collect();
    let names = |path: &Path| -> Vec<String> {
        path.iter().filter(|name| *name != ".").map(|name| name.to_string_lossy().into_owned()).collect()
    };
    let (depth, mut files) = (names(root).len(), Vec::new());
    while let Some(path) = pending.pop() {
        let below: Vec<_> = names(&path).into_iter().skip(depth).collect();
        if path.is_dir() {
            for entry in path.read_dir()? {
                pending.push(entry?.path());
            }
        } else if is_data(&below)? || (matched.contains(&path) && is_named_data(&below)?) {
            let about = |error: std::io::Error| Error::from(error).context(path.display());
            let metadata = path.metadata().map_err(about)?;
            if !metadata.is_file() {
                return Err(Error::unsupported(format!("{} is a pipe or a device; save it as a file", path.display())));
            }
            // The name must stay, as it tells the format, so only the folder's links are followed.
            let absolute = std::path::absolute(&path).map_err(about)?;
            let folder = absolute.parent().unwrap_or(&absolute).canonicalize().map_err(about)?;
            let object = ObjectMeta {
                location: Key::from_absolute_path(folder.join(absolute.file_name().unwrap_or_default()))
                    .map_err(Error::unsupported)?,
                last_modified: metadata.modified().map_err(about)?.into(),
                size: metadata.len(),
                e_tag: None,
                version: None,
            };
            files.push(listed(object, "/", path.to_string_lossy().into_owned(), below));
        }
    }
    Ok(files)
}

async fn in_store(store: &dyn ObjectStore, url: &str, key: &str) -> Result<Vec<Listed>> {
    let failed = |error| Error::from(datafusion::error::DataFusionError::from(error));
    let fixed_bytes = key.find(WILDCARDS).map_or(key.len(), |at| key[..at].rfind('/').map_or(0, |slash| slash + 1));
    let (fixed, glob) = key.split_at(fixed_bytes);
    let prefix = Key::parse(fixed).map_err(Error::invalid)?;
    if glob.is_empty() && !fixed.is_empty() && !fixed.ends_with('/') {
        match store.head(&prefix).await {
            Ok(object) => return Ok(vec![listed(object, url, format!("{url}{key}"), Vec::new())]),
            Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(failed(error)),
        }
    }
    let pattern = Pattern::new(if glob.is_empty() { "*" } else { glob }).map_err(Error::invalid)?;
    let (mut objects, mut files) = (store.list(Some(&prefix)), Vec::new());
    while let Some(object) = objects.try_next().await.map_err(failed)? {
        if is_folder(&object) {
            continue;
        }
        let below: Vec<_> =
            object.location.parts().skip(prefix.parts().count()).map(|part| part.as_ref().to_owned()).collect();
        // As on a disk, a folder that matches brings all that is in it.
        let matches = |depth: usize| pattern.matches_with(&below[..depth].join("/"), MATCHING);
        if ((1..=below.len()).any(matches) && is_data(&below)?)
            || (!glob.is_empty() && matches(below.len()) && is_named_data(&below)?)
        {
            let name = format!("{url}{}", object.location);
            files.push(listed(object, url, name, below));
        }
    }
    Ok(files)
}
