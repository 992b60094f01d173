//! Reads and writes deleted positions: as deletion vectors in v3, as position delete files in v2.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int64Array};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};

use super::spec::manifest::{DELETE_FILE_PATH_ID, DELETE_POS_ID};
use super::spec::puffin;
use crate::error::{Context, Error, Result};
use crate::scan::read_columns;
use crate::storage::{Storage, Syncing, Written, location};
use crate::table::{
    DeleteFile, DeleteKind, Field, MetricsMode, NewDeletes, NewFile, Partition, PartitionSpec, Positions, Primitive,
    ScanFile, WriteSettings, vector,
};
use crate::write::{FileSchema, ParquetFile, new_file_location};

const MAX_CONCURRENT_WRITES: usize = 16;

fn position_delete_fields() -> Vec<Field> {
    vec![
        Field::required(DELETE_FILE_PATH_ID, "file_path", Primitive::String),
        Field::required(DELETE_POS_ID, "pos", Primitive::Long),
    ]
}

pub(crate) async fn load(storage: &Storage, file: &ScanFile) -> Result<Arc<Positions>> {
    let mut deleted = Positions::new();
    for delete in &file.deletes {
        match &delete.kind {
            DeleteKind::Vector(range) => return load_vector(storage, delete, range).await,
            DeleteKind::Positions => {
                if let Some(positions) = storage
                    .cached(&delete.path, delete.size, load_position_file(storage, delete))
                    .await?
                    .get(&*file.path)
                {
                    deleted |= positions;
                }
            }
            DeleteKind::Equality(_) => {}
        }
    }
    Ok(Arc::new(deleted))
}

pub(super) async fn load_vector(storage: &Storage, delete: &DeleteFile, range: &Range<u64>) -> Result<Arc<Positions>> {
    let load = async {
        let blob = storage.read_part(&delete.path, delete.size, range.clone()).await?;
        let positions = vector::decode(&blob).context(|| format!("cannot read {}", delete.path))?;
        if positions.len() != delete.record_count {
            let (stored, recorded) = (positions.len(), delete.record_count);
            return Err(Error::invalid(format!(
                "a vector in {} has {stored} positions, but the table records {recorded}",
                delete.path
            )));
        }
        Ok((positions, blob.len()))
    };
    storage.cached(&delete.path, format!("{range:?}"), load).await
}

/// The positions for every data file that it names, so that it is read only once.
pub(super) async fn load_position_file(
    storage: &Storage,
    file: &DeleteFile,
) -> Result<(HashMap<String, Positions>, usize)> {
    let mut by_path = hashbrown::HashMap::<String, Positions>::new();
    read_columns(storage, file, &position_delete_fields(), |columns| {
        for row in columns[0].as_string_view().iter().zip(columns[1].as_primitive::<Int64Type>()) {
            let (Some(path), Some(position @ 0..)) = row else {
                return Err(Error::invalid(format!("{} holds a null path or a null or negative position", file.path)));
            };
            by_path.entry_ref(path).or_default().insert(position.unsigned_abs());
        }
        Ok(())
    })
    .await?;
    let bytes = by_path.iter().map(|(path, positions)| path.len() + positions.serialized_size()).sum();
    Ok((by_path.into_iter().collect(), bytes))
}

/// One Puffin file for each, because DuckDB 1.5.5 applies the wrong vector to a data file when several share one.
pub(super) async fn write_vectors(
    deletes: &[(Arc<ScanFile>, Positions)],
    settings: &WriteSettings,
    written: &Written,
) -> Result<Vec<NewDeletes>> {
    let (mut vectors, mut syncing) = (Vec::new(), Syncing::default());
    for (data, positions) in deletes {
        let (content, range) = puffin::encode_vector(&data.path, positions)?;
        let path = location::join(&settings.data_folder, &format!("{}-deletes.puffin", uuid::Uuid::new_v4()));
        vectors.push(NewDeletes::vector(data, positions, (&path, content.len() as u64), range));
        syncing = written.put_all(vec![(path, content)], syncing).await?;
    }
    syncing.wait().await.map(|()| vectors)
}

/// One file for each data file, so that the next change to it can replace that file whole.
pub(super) async fn write_position_files(
    deletes: &[(Arc<ScanFile>, Positions)],
    settings: &WriteSettings,
    written: &Written,
) -> Result<Vec<NewDeletes>> {
    let writes: Vec<_> = deletes
        .iter()
        .map(|(data, positions)| async {
            let file =
                write_position_file(&[(&data.path, positions)], (&data.spec, &data.partition), settings, written)
                    .await?;
            Ok(NewDeletes { data_file: Arc::clone(&data.path), file, vector: None })
        })
        .collect();
    stream::iter(writes).buffered(MAX_CONCURRENT_WRITES).try_collect().await
}

/// Takes each data file's path and positions, sorted by path.
pub(super) async fn write_position_file(
    deletes: &[(&str, &Positions)],
    (spec, partition): (&Arc<PartitionSpec>, &Partition),
    settings: &WriteSettings,
    written: &Written,
) -> Result<NewFile> {
    // Readers find the data file by the bounds of the path, so those must be whole.
    let settings = Arc::new(WriteSettings {
        spec: Arc::clone(spec),
        default_metrics: MetricsMode::Full,
        sort_order: None,
        ..settings.clone()
    });
    let schema = Arc::new(FileSchema::new(position_delete_fields(), &Default::default())?);
    let batch = |data_path: &str, positions: Vec<i64>| {
        let paths = ScalarValue::Utf8View(Some(data_path.to_owned())).to_array_of_size(positions.len())?;
        schema.conform(&[paths, Arc::new(Int64Array::from(positions))])
    };
    let chunk =
        |positions: &mut dyn Iterator<Item = u64>| positions.take(8192).map(u64::cast_signed).collect::<Vec<_>>();
    let sample = batch("", deletes.first().map(|(_, positions)| chunk(&mut positions.iter())).unwrap_or_default())?;
    let path = new_file_location(&settings.data_folder, spec, partition, "-deletes.parquet");
    let mut file = ParquetFile::create(path, Arc::clone(partition), &sample, &schema, &settings, written)?;
    for (data_path, positions) in deletes {
        let mut remaining = positions.iter();
        while let Some(positions) = Some(chunk(&mut remaining)).filter(|positions| !positions.is_empty()) {
            file.write(&batch(data_path, positions)?).await?;
        }
    }
    file.finish().await
}
