//! `rewrite_table_path`: stages the metadata for a copy of the table under another prefix, and lists what to copy.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::csv::WriterBuilder;

use super::reach::Reach;
use super::{IcebergTable, Properties, StoredTable, metadata_files};
use crate::error::{Error, Result};
use crate::storage::location::{below, canonical, join, split};
use crate::storage::{Links, Written};
use crate::table::folder::any_file;
use crate::table::report::texts;
use crate::table::{FileKind, PathRewrite, RewrittenPaths, Table};

/// How the name of a staging folder begins, as it does in Spark.
pub(super) const STAGING: &str = "copy-table-staging-";

fn file_list(pairs: &[(String, String)]) -> Result<Vec<u8>> {
    let (sources, targets) = (pairs.iter().map(|pair| Some(&pair.0)), pairs.iter().map(|pair| Some(&pair.1)));
    let mut writer = WriterBuilder::new().with_header(false).build(Vec::new());
    writer.write(&RecordBatch::try_from_iter([("source", texts(sources)), ("target", texts(targets))])?)?;
    Ok(writer.into_inner())
}

impl IcebergTable {
    /// By the name or the location of its metadata file. The current one if `None`.
    async fn metadata_version(&self, name: Option<&str>) -> Result<(String, Self)> {
        let logged = self.metadata().metadata_log.iter().map(|entry| &entry.metadata_file);
        let mut files = self.stored.metadata_location.iter().chain(logged);
        let file = files.find(|file| name.is_none_or(|name| split(file).1 == split(name).1)).ok_or_else(|| {
            Error::not_found(format!("table {} has no metadata file {}", self.name(), name.unwrap_or("of its own")))
        })?;
        let stored = StoredTable { metadata: metadata_files::read(self.storage(), file).await?, ..self.stored.clone() };
        Ok((split(file).1.to_owned(), self.with_stored(stored)?))
    }

    async fn reach_of(&self, may_have_expired: bool) -> Result<Reach> {
        let mut reach = Reach::default();
        reach.add(self, self.metadata().snapshots.clone(), may_have_expired).await.map(|()| reach)
    }

    pub(super) async fn stage_copy(&self, rewrite: &PathRewrite) -> Result<RewrittenPaths> {
        self.writable()?;
        let (storage, PathRewrite { source_prefix, target_prefix, .. }) = (self.storage(), rewrite);
        let (source, (latest_version, end)) =
            (canonical(source_prefix)?, self.metadata_version(rewrite.end_version.as_deref()).await?);
        if source_prefix.trim_end_matches('/') == target_prefix.trim_end_matches('/') || target_prefix.is_empty() {
            return Err(Error::invalid("target_prefix must be another place than source_prefix"));
        }
        let reach = end.reach_of(false).await?;
        let home = join(&end.metadata().location, "metadata");
        if let Some(outside) = reach
            .files
            .keys()
            .find(|file| below(&source, file).is_none())
            .or(Some(&home).filter(|home| below(source_prefix, home).is_none()))
        {
            return Err(Error::invalid(format!("{outside} does not begin with the source_prefix {source_prefix}")));
        }
        let usual = || join(&self.properties().metadata_folder(), &format!("{STAGING}{}", uuid::Uuid::new_v4()));
        let staging = storage.absolute(&rewrite.staging_location.clone().unwrap_or_else(usual))?;
        if let Some(file) = any_file(storage, &staging, |_| true).await? {
            return Err(Error::invalid(format!("the staging_location must be empty, and it holds {file}")));
        }
        let moved = |location: &str| {
            let rest = below(source_prefix, location).or(below(&source, location));
            rest.map_or_else(|| location.to_owned(), |rest| join(target_prefix, rest))
        };
        let mut new = end.moved_metadata(&moved);
        let folders = (Properties::of(&new).data_folder(), Properties::of(&new).metadata_folder());
        let (staged_data, written) = (join(&staging, "data"), Written::new(storage));
        let target = |staged: &str| match below(&staged_data, staged) {
            Some(rest) => join(&folders.0, rest),
            None => join(&folders.1, split(staged).1),
        };
        let [manifests, delete_files] = end
            .rewrite_snapshots(&mut new, (&moved, &target), [staged_data.clone(), staging.clone()], &written)
            .await?;
        written.put(&join(&staging, &latest_version), new.encode(latest_version.contains(".gz"))?).await?;

        let copied = match &rewrite.start_version {
            Some(start) => self.metadata_version(Some(start)).await?.1.reach_of(true).await?,
            None => Reach::default(),
        };
        let is_copied_as_it_is =
            |kind: &FileKind| matches!(kind, FileKind::Data | FileKind::EqualityDeletes | FileKind::Statistics);
        let unchanged =
            reach.files.iter().filter(|(file, kind)| is_copied_as_it_is(kind) && !copied.files.contains_key(*file));
        let mut pairs: Vec<_> = unchanged.map(|(file, _)| (file.clone(), moved(file))).collect();
        let staged = storage.io().walk(&staging, Links::Skip).await?;
        pairs.extend(staged.iter().map(|file| (file.location.clone(), target(&file.location))));
        pairs.sort();
        let list = rewrite.creates_file_list.then(|| join(&staging, "file-list"));
        if let Some(list) = &list {
            written.put(list, file_list(&pairs)?).await?;
        }
        let _kept = written.hand_over();
        Ok(RewrittenPaths { latest_version, file_list: list, manifests, delete_files })
    }
}
