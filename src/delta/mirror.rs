//! A Delta log over another table's files.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use futures::{StreamExt, TryStreamExt, stream};

use super::commit::Staged;
use super::define::{Draft, define};
use super::protocol::MAPPING_MODE;
use super::{DeltaTable, log};
use crate::error::{Error, Result};
use crate::scan::{ForeignFile, stored_id};
use crate::storage::MAX_CONCURRENT_REQUESTS;
use crate::table::schema::descendants;
use crate::table::{ColumnMatching, Field, MIRROR_SOURCE, Predicate, ScanFile, StoredNames, Table, Type, mirror};
use crate::table::{CommitContext, TableFolder};

/// Brings the mirror at `folder` up to the newest version of `source`, which it gives. It has no
/// partitions, as the files hold every column, and it finds those by their ids.
pub(super) async fn update(source: &dyn Table, folder: TableFolder) -> Result<Arc<dyn Table>> {
    let (name, context) = (folder.root.clone(), CommitContext { is_mirroring: true, ..CommitContext::default() });
    let old = match log::exists(&folder.storage, &folder.root).await? {
        true => Some(DeltaTable::open(name.clone(), folder.clone()).await?.in_context(context.clone())),
        false => None,
    };
    // After the mirror, so that it never goes back in time.
    let source = source.refresh().await?;
    mirror::check_is_of(old.as_ref().map(|old| old as _), &*source, &folder.root).await?;
    if matches!(source.column_matching(), ColumnMatching::Id(Some(_))) {
        return Err(Error::unsupported("it has a name mapping, so its files may lack the field ids that Delta needs"));
    }
    let (mut schema, details) = (source.schema().clone(), source.details());
    if let Some(field) = descendants(&schema.fields).find(|field| field.initial_default.is_some()) {
        return Err(Error::unsupported(format!(
            "column {} has an initial default, which Delta cannot express",
            field.name
        )));
    }
    fn without_defaults(fields: &mut [Field]) {
        for field in fields {
            (field.write_default, field.default_sql) = (None, None);
            without_defaults(field.ty.children_mut());
        }
    }
    without_defaults(&mut schema.fields);
    let properties = BTreeMap::from(
        [(MAPPING_MODE, "id"), (MIRROR_SOURCE, &details.location)]
            .map(|(key, value)| (key.to_owned(), value.to_owned())),
    );
    let definition = Draft {
        schema,
        partition_ids: Vec::new(),
        clustering_ids: Vec::new(),
        properties,
        earlier_types: details.earlier_types,
        stored_names: Arc::clone(&details.stored_names),
    };
    let new = define(definition, old.as_ref().map(|old| &*old.snapshot), true, true)?;
    let table = match old {
        Some(old) if (&old.snapshot.metadata, &old.snapshot.protocol) == (&new.metadata, &new.protocol) => old,
        old => {
            let staged = Staged { replaces: true, ..Staged::new(old.as_ref().map(|old| &old.snapshot), "MIRROR") };
            DeltaTable::new(name, folder, Arc::new(new)).in_context(context).staging(staged)?
        }
    };
    let files = source.plan(&Predicate::True).await?.files;
    if details.has_changed_names {
        // A new definition starts with no files, so all are then looked at.
        let known: HashSet<_> = table.snapshot.files.iter().map(|file| &file.scan.path).collect();
        let new = files.iter().filter(|file| !known.contains(&file.path));
        let checks: Vec<_> = new.map(|file| check_names(&*source, file, &details.stored_names)).collect();
        stream::iter(checks).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect::<()>().await?;
    }
    mirror::catch_up(&table, &*source, files).await.map(|()| source)
}

/// Fails unless a file calls each column what the mirror says that all files do. Some readers go by that name and not
/// by the id, and would take NULL or another column's values.
async fn check_names(source: &dyn Table, file: &ScanFile, names: &StoredNames) -> Result<()> {
    fn misnamed<'a>(fields: &'a [Field], stored: &Fields, names: &StoredNames) -> Option<&'a Field> {
        fields.iter().find_map(|field| {
            let has_id = |column: &&FieldRef| stored_id(column) == Some(field.id);
            let has_name = |column: &&FieldRef| column.name().to_lowercase() == names.of(field).to_lowercase();
            match (stored.iter().find(has_id), stored.iter().find(has_name)) {
                (by_id, by_name) if by_id != by_name => Some(field),
                (column, _) => misnamed_inside(field, column?, names),
            }
        })
    }
    fn misnamed_inside<'a>(field: &'a Field, column: &FieldRef, names: &StoredNames) -> Option<&'a Field> {
        match (&field.ty, column.data_type()) {
            (Type::Struct(fields), DataType::Struct(stored)) => misnamed(fields, stored, names),
            (Type::List(element), DataType::List(stored)) => misnamed_inside(element, stored, names),
            (Type::Map(entry), DataType::Map(entries, _)) if let DataType::Struct(pair) = entries.data_type() => {
                entry.iter().zip(pair).find_map(|(part, stored)| misnamed_inside(part, stored, names))
            }
            _ => None,
        }
    }
    let opened = ForeignFile::open(source.storage(), &file.path, file.size).await?;
    match misnamed(&source.schema().fields, opened.columns(), names) {
        Some(field) => Err(Error::unsupported(format!(
            "{} is from before column {} got its name, and Delta's readers need one name in all files; first CALL \
             system.rewrite_data_files(..., options => map('rewrite-all', 'true'))",
            file.path, field.name
        ))),
        None => Ok(()),
    }
}
