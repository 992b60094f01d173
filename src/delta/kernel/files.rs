//! The kernel's rows of live files, as add actions.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, MapArray, StringArray, StructArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};

use crate::delta::actions::{FileAction, Vector};
use crate::error::{Error, Result};

fn column<'a>(rows: &'a StructArray, name: &str) -> Result<&'a ArrayRef> {
    rows.column_by_name(name).ok_or_else(|| Error::internal(format!("the kernel's files have no {name}")))
}

fn misshapen(name: &str) -> Error {
    Error::internal(format!("the kernel gives a file's {name} in an unknown type"))
}

fn group<'a>(rows: &'a StructArray, name: &str) -> Result<&'a StructArray> {
    column(rows, name)?.as_struct_opt().ok_or_else(|| misshapen(name))
}

struct Texts(StringArray);

impl Texts {
    fn of(column: &ArrayRef) -> Result<Self> {
        Ok(Self(cast(column, &DataType::Utf8)?.as_string().clone()))
    }

    fn get(&self, row: usize) -> Option<String> {
        self.0.is_valid(row).then(|| self.0.value(row).to_owned())
    }
}

struct Numbers(Int64Array);

impl Numbers {
    fn of(column: &ArrayRef) -> Result<Self> {
        Ok(Self(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone()))
    }

    fn get<T: TryFrom<i64>>(&self, row: usize) -> Result<Option<T>> {
        let convert = |value: i64| {
            T::try_from(value).map_err(|_| Error::invalid(format!("a file has the size or count {value}")))
        };
        self.0.is_valid(row).then(|| convert(self.0.value(row))).transpose()
    }
}

struct Maps<'a>(&'a MapArray, Texts, Texts);

impl<'a> Maps<'a> {
    fn of(rows: &'a StructArray, name: &str) -> Result<Self> {
        let maps = column(rows, name)?.as_map_opt().ok_or_else(|| misshapen(name))?;
        Ok(Self(maps, Texts::of(maps.keys())?, Texts::of(maps.values())?))
    }

    fn get(&self, row: usize) -> Option<BTreeMap<String, Option<String>>> {
        let Self(maps, keys, values) = self;
        let entries = maps.value_offsets()[row] as usize..maps.value_offsets()[row + 1] as usize;
        maps.is_valid(row).then(|| entries.filter_map(|entry| Some((keys.get(entry)?, values.get(entry)))).collect())
    }
}

pub(super) fn append(rows: &StructArray, files: &mut Vec<Arc<FileAction>>) -> Result<()> {
    let texts = |rows, name| Texts::of(column(rows, name)?);
    let numbers = |rows, name| Numbers::of(column(rows, name)?);
    let (vectors, constants) = (group(rows, "deletionVector")?, group(rows, "fileConstantValues")?);
    let (paths, stats) = (texts(rows, "path")?, texts(rows, "stats")?);
    let (sizes, times) = (numbers(rows, "size")?, numbers(rows, "modificationTime")?);
    let (partitions, tags) = (Maps::of(constants, "partitionValues")?, Maps::of(constants, "tags")?);
    let (row_ids, versions) = (numbers(constants, "baseRowId")?, numbers(constants, "defaultRowCommitVersion")?);
    let providers = texts(constants, "clusteringProvider")?;
    let (kinds, places) = (texts(vectors, "storageType")?, texts(vectors, "pathOrInlineDv")?);
    let (offsets, lengths) = (numbers(vectors, "offset")?, numbers(vectors, "sizeInBytes")?);
    let cardinalities = numbers(vectors, "cardinality")?;
    let lacks = |what: &str| Error::invalid(format!("a file in the log has no {what}"));
    let vector = |row| {
        Ok::<_, Error>(Vector {
            storage_type: kinds.get(row).ok_or_else(|| lacks("storageType"))?,
            path_or_inline_dv: places.get(row).ok_or_else(|| lacks("pathOrInlineDv"))?,
            offset: offsets.get(row)?,
            size_in_bytes: lengths.get(row)?.ok_or_else(|| lacks("sizeInBytes"))?,
            cardinality: cardinalities.get(row)?.ok_or_else(|| lacks("cardinality"))?,
        })
    };
    for row in 0..rows.len() {
        files.push(Arc::new(FileAction {
            path: paths.get(row).ok_or_else(|| lacks("path"))?,
            partition_values: Some(partitions.get(row).unwrap_or_default()),
            size: sizes.get(row)?,
            modification_time: times.get(row)?,
            stats: stats.get(row),
            tags: tags
                .get(row)
                .map(|tags| tags.into_iter().filter_map(|(key, value)| Some((key, value?.into()))).collect()),
            deletion_vector: vectors.is_valid(row).then(|| vector(row)).transpose()?,
            base_row_id: row_ids.get(row)?,
            default_row_commit_version: versions.get(row)?,
            clustering_provider: providers.get(row),
            ..FileAction::default()
        }));
    }
    Ok(())
}
