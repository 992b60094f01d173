//! Iceberg metadata over another table's files.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Draft, HadoopTables, IcebergTable, Site, TableOperations};
use crate::error::{Error, Result};
use crate::scan::{ForeignFile, stored_id};
use crate::storage::MAX_CONCURRENT_REQUESTS;
use crate::storage::location::{is_same_folder, split};
use crate::table::schema::descendants;
use crate::table::{Column, ColumnMatching, ColumnStats, Definition, Field, FileStats, Primitive, ScanFile};
use crate::table::{CommitContext, TableId};
use crate::table::{MIRROR_SOURCE, NameMapping, Predicate, Table, Transform, mirror};

/// A file's statistics, with the bounds of some columns replaced.
#[derive(Debug)]
struct ExactBounds {
    stats: Arc<dyn FileStats>,
    replaced: Vec<(i32, ColumnStats)>,
}

impl FileStats for ExactBounds {
    fn column(&self, column: &Column) -> ColumnStats {
        let stats = self.stats.column(column);
        match self.replaced.iter().find(|(id, _)| *id == column.id) {
            Some((_, exact)) => ColumnStats { lower: exact.lower.clone(), upper: exact.upper.clone(), ..stats },
            None => stats,
        }
    }

    fn column_size(&self, id: i32) -> Option<u64> {
        self.stats.column_size(id)
    }

    fn sort_order_id(&self) -> Option<i32> {
        None
    }
}

/// Looks into a file that is new to the mirror, where the log doesn't say enough.
async fn inspect(source: &dyn Table, file: Arc<ScanFile>, relies_on_names: bool) -> Result<Arc<ScanFile>> {
    // Spark answers min() and max() from a manifest's bounds, and Delta's log rounds those of these types.
    let rounded = |field: &Field| match field.ty.as_primitive()? {
        ty @ (Primitive::Timestamp { .. } | Primitive::Decimal { .. }) => Some(Column { id: field.id, ty: ty.clone() }),
        _ => None,
    };
    let rounded: Vec<_> = descendants(&source.schema().fields).filter_map(rounded).collect();
    let opened = ForeignFile::open(source.storage(), &file.path, file.size).await?;
    // Iceberg's readers ignore the name mapping for a file that has ids, whatever they are.
    let names = source.details().stored_names;
    let is_foreign = |column: &FieldRef| {
        let own = source.schema().fields.iter().find(|field| names.of(field).eq_ignore_ascii_case(column.name()));
        let is_by_name = matches!(source.column_matching(), ColumnMatching::Name(_));
        stored_id(column).is_some_and(|id| relies_on_names || (is_by_name && own.is_some_and(|own| own.id != id)))
    };
    if opened.columns().iter().any(is_foreign) {
        return Err(Error::unsupported(format!(
            "{} has field ids that are not the table's, and Iceberg would go by them; rewrite it first",
            file.path
        )));
    }
    opened.check_calendar(&file, source.column_matching(), source.schema())?;
    let footer = opened.with_stats(ScanFile::clone(&file), source.column_matching())?.stats;
    let replaced = rounded.iter().map(|column| (column.id, footer.column(column))).collect();
    let stats = Arc::new(ExactBounds { stats: Arc::clone(&file.stats), replaced });
    Ok(Arc::new(ScanFile { stats, ..ScanFile::clone(&file) }))
}

/// Brings the mirror at `folder` up to the newest version of `source`, which it gives.
pub(super) async fn update(source: &dyn Table, folder: &str) -> Result<Arc<dyn Table>> {
    let (parent, name) = split(folder);
    // UniForm's mirror lies in the table's own folder, where another engine may keep one too.
    let is_inside = folder == source.details().location && source.mirror_folders().iter().any(|own| own == folder);
    let mut tables = HadoopTables::new("mirror", parent, source.storage());
    tables.ignores_other_catalogs = is_inside;
    let catalog = &(Arc::new(tables) as Arc<dyn TableOperations>);
    let id = &TableId { namespace: Vec::new(), name: name.to_owned() };
    let context = CommitContext { is_mirroring: true, ..CommitContext::default() };
    let old = IcebergTable::load(catalog, id).await?.map(|old| old.in_context(context.clone()));
    // After the mirror, so that it never goes back in time.
    let source = source.refresh().await?;
    if !is_inside
        || old
            .as_ref()
            .is_some_and(|old| !old.properties().get(MIRROR_SOURCE).is_some_and(|own| is_same_folder(own, folder)))
    {
        mirror::check_is_of(old.as_ref().map(|old| old as _), &*source, folder).await?;
    }
    let (mut schema, details) = (source.schema().clone(), source.details());
    // Iceberg has no place for these, and nobody writes rows to a mirror.
    for field in &mut schema.fields {
        (field.default_sql, field.generated, field.padding) = (None, None, None);
    }
    let schema = &schema;
    let all = || descendants(&schema.fields);
    let (with_ids, without): (Vec<_>, Vec<_>) =
        all().partition(|field| !details.stored_names.without_ids.contains(&field.id));
    if let Some(field) = without.first().filter(|_| !with_ids.is_empty()) {
        let name = schema.path_name(field.id);
        return Err(Error::unsupported(format!(
            "under column mapping its files have no field id for {name}, which Iceberg needs"
        )));
    }
    for field in all() {
        field.check_supported()?;
        let mut earlier = details.earlier_types.get(&field.id).into_iter().flatten();
        if let Some(was) = earlier.find(|was| field.ty.as_primitive().is_some_and(|now| !was.widens_to(now))) {
            return Err(Error::unsupported(format!(
                "column {} was widened from {was} to {}, which Iceberg cannot express",
                field.name, field.ty
            )));
        }
    }
    let mapping =
        serde_json::to_string(&NameMapping::of(&schema.fields, &details.stored_names)).map_err(Error::internal)?;
    let properties = [
        (MIRROR_SOURCE, details.location.as_str()),
        ("gc.enabled", "false"),
        ("schema.name-mapping.default", &mapping),
        ("write.metadata.delete-after-commit.enabled", "true"),
    ];
    let properties = BTreeMap::from(properties.map(|(key, value)| (key.to_owned(), value.to_owned())));
    // The columns keep the ids that the files have.
    let mut definition = Definition {
        schema: schema.clone(),
        last_column_id: all().map(|field| field.id).max().unwrap_or(0),
        properties: old.as_ref().map(|old| old.metadata().properties.clone()).unwrap_or_default(),
        ..Definition::default()
    };
    for field in &details.spec.fields {
        // Under its column's name, it would keep that name from any later column.
        definition.add_partition_field(
            field.source_id,
            &Transform::Identity,
            Some(format!("{}_{}", field.name, field.source_id)),
        )?;
    }
    definition.properties.extend(properties.clone());
    let sources =
        |table: &dyn Table| table.details().spec.fields.iter().map(|field| field.source_id).collect::<Vec<_>>();
    let table = match old {
        Some(old)
            if old.schema() == schema
                && sources(&old) == sources(&*source)
                && properties.iter().all(|(key, value)| old.properties().get(key) == Some(value)) =>
        {
            old
        }
        Some(old) => old.replaced_by(definition)?,
        None => {
            // Under icebergCompatV2 a table has no deletion vectors, and more engines read version 2.
            let site = Site {
                properties,
                default_format_version: (is_inside && !mirror::shares_row_ids(&*source)).then_some(2),
                ..Site::at(folder.to_owned(), source.storage())
            };
            IcebergTable::stage_create(catalog, id, site, Draft::fresh(definition, None)?)?.in_context(context)
        }
    };
    let known: HashSet<_> =
        table.plan(&Predicate::True).await?.files.iter().map(|file| Arc::clone(&file.path)).collect();
    let (old, new): (Vec<_>, Vec<_>) =
        source.plan(&Predicate::True).await?.files.into_iter().partition(|file| known.contains(&file.path));
    let new: Vec<_> = new.into_iter().map(|file| inspect(&*source, file, !without.is_empty())).collect();
    let new: Vec<_> = stream::iter(new).buffered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
    mirror::catch_up(&table, &*source, [old, new].concat()).await.map(|()| source)
}
