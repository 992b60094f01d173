//! The change feed. It comes from a commit's change files if it has any, and otherwise from the data files that it changed.
//!
//! A commit removes some rows and adds others. If it does only one of these, they are its changes
//! and stream straight from a scan. If it does both, they are sorted together, so that a row which
//! only moved meets itself, and a row which was updated meets its other image.

pub(super) mod pair;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use self::pair::PairExec;
use super::key;
use crate::error::{Error, Result};
use crate::scan::{Scan, Split};
use crate::table::schema::struct_path;
use crate::table::{
    CHANGE_TYPE, ChangeType, DeleteKind, Field, FileChanges, MetadataColumn, Primitive, ScanFile, Schema, Table,
};

// The first two are the specification's reserved ids.
const CHANGE_ORDINAL: i32 = 2147483542;
const COMMIT_SNAPSHOT_ID: i32 = 2147483541;
const COMMIT_TIMESTAMP: i32 = -1;

const INSERT: &str = ChangeType::Insert.name();
const DELETE: &str = ChangeType::Delete.name();

#[derive(Debug)]
pub(crate) struct Feed {
    table: Arc<dyn Table>,
    commits: Vec<FileChanges>,
    is_net: bool,
    /// The ids of the columns that say which row is which.
    identifiers: Vec<i32>,
    prefers_lineage: bool,
    /// The table's columns, the feed's, and last one that only pairing needs.
    fields: Vec<Field>,
    schema: SchemaRef,
    zone: Arc<str>,
}

/// What tells that a removed row and an added one are the same row.
#[derive(Clone, Copy)]
enum Pairing {
    Unneeded,
    RowId,
    Identifiers,
}

impl Feed {
    /// Row ids pair the rows unless `identifiers` are given. Where there are none, the `declared` ones do.
    pub fn new(
        table: Arc<dyn Table>,
        commits: Vec<FileChanges>,
        is_net: bool,
        [identifiers, declared]: [Vec<i32>; 2],
        zone: &str,
    ) -> Result<Self> {
        let own = [
            ChangeType::field(),
            Field::required(COMMIT_SNAPSHOT_ID, "_commit_snapshot_id", Primitive::Long),
            Field::required(COMMIT_TIMESTAMP, "_commit_timestamp", Primitive::Timestamp { nanos: false, zoned: true }),
            MetadataColumn::RowId.field([]),
            Field::required(CHANGE_ORDINAL, "_change_ordinal", Primitive::Int),
            MetadataColumn::LastUpdatedSequenceNumber.field([]),
        ];
        let mut fields = table.schema().fields.clone();
        if let Some(field) =
            fields.iter().find(|field| own.iter().any(|own| own.name.eq_ignore_ascii_case(&field.name)))
        {
            return Err(Error::unsupported(format!("the change feed has a column {} of its own", field.name)));
        }
        make_optional(&mut fields);
        fields.extend(own);
        let schema = Arc::new(Schema { fields: fields[..fields.len() - 1].to_vec() }.to_arrow(zone));
        let prefers_lineage = identifiers.is_empty();
        let identifiers = if prefers_lineage { declared } else { identifiers };
        Ok(Self { table, commits, is_net, identifiers, prefers_lineage, fields, schema, zone: zone.into() })
    }

    /// How many of the last columns stay out of `*`.
    pub const HIDDEN_COLUMNS: usize = 1;

    /// With the name that Spark gives the column of a commit, for a table that has version numbers.
    pub fn with_versions(mut self) -> Self {
        let index = self.index_of(COMMIT_SNAPSHOT_ID);
        "_commit_version".clone_into(&mut self.fields[index].name);
        let fields = self.fields[..self.schema.fields().len()].to_vec();
        Self { schema: Arc::new(Schema { fields }.to_arrow(&self.zone)), ..self }
    }

    fn index_of(&self, id: i32) -> usize {
        self.fields.iter().position(|field| field.id == id).unwrap_or_default()
    }

    /// The rows that a commit removed, and those that it added.
    async fn rows_of(&self, commit: &FileChanges) -> Result<[Vec<Split>; 2]> {
        let by_key = |file: &ScanFile| {
            let deletes = file.deletes.iter().filter(|delete| matches!(delete.kind, DeleteKind::Equality(_)));
            deletes.cloned().collect::<HashSet<_>>()
        };
        let mut sides = [Vec::new(), Vec::new()];
        for versions in &commit.files {
            match versions {
                [Some(before), Some(after)] if by_key(before) == by_key(after) => {
                    let old = self.table.deleted_positions(before).await?;
                    let new = self.table.deleted_positions(after).await?;
                    for (side, file, changed) in [(0, before, &*new - &*old), (1, after, &*old - &*new)] {
                        sides[side].extend((!changed.is_empty()).then(|| Split::of_rows(file, &changed)));
                    }
                }
                // Only reading tells which rows an equality delete hits. The others cancel out.
                _ => sides
                    .iter_mut()
                    .zip(versions)
                    .for_each(|(side, file)| side.extend(file.clone().map(|file| Split::new(file, None)))),
            }
        }
        Ok(sides)
    }

    /// The splits to read, grouped by their [`Pairing`].
    async fn splits(&self, wants_row_ids: bool) -> Result<[Vec<Split>; 3]> {
        let mut groups = <[Vec<Split>; 3]>::default();
        // Change files have no row ids, and have paired their rows in their writer's way.
        let takes_change_files = self.prefers_lineage && !(wants_row_ids && self.table.has_row_lineage());
        for (commit, ordinal) in self.commits.iter().zip(0..) {
            let time = Some(commit.timestamp_ms.saturating_mul(1000));
            let of_commit = [
                (COMMIT_SNAPSHOT_ID, ScalarValue::Int64(Some(commit.snapshot_id))),
                (COMMIT_TIMESTAMP, ScalarValue::TimestampMicrosecond(time, Some(Arc::clone(&self.zone)))),
                (CHANGE_ORDINAL, ScalarValue::Int32(Some(ordinal))),
            ];
            if takes_change_files && !commit.change_files.is_empty() {
                let constants: Arc<[_]> = of_commit.into();
                let split = |file| Split { constants: Arc::clone(&constants), ..Split::new(file, None) };
                groups[Pairing::Unneeded as usize].extend(commit.change_files.iter().cloned().map(split));
                continue;
            }
            let sides = self.rows_of(commit).await?;
            // Files from before an upgrade get their row ids only with the next commit.
            let has_lineage = sides.iter().flatten().all(|split| split.file.first_row_id.is_some());
            let pairing = match sides.iter().any(Vec::is_empty) {
                true => Pairing::Unneeded,
                false if has_lineage && self.prefers_lineage => Pairing::RowId,
                false => Pairing::Identifiers,
            };
            for (files, change_type) in sides.into_iter().zip([DELETE, INSERT]) {
                let own = (CHANGE_TYPE, ScalarValue::Utf8View(Some(change_type.to_owned())));
                let constants: Arc<[_]> = of_commit.iter().cloned().chain([own]).collect();
                let split = |split| Split { constants: Arc::clone(&constants), ..split };
                groups[pairing as usize].extend(files.into_iter().map(split));
            }
        }
        Ok(groups)
    }

    fn plan(
        &self,
        scan: &Scan,
        splits: Vec<Split>,
        pairing: Pairing,
        output: &[usize],
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let top = |id: i32| vec![self.index_of(id)];
        let values = || (0..self.table.schema().fields.len()).map(|index| vec![index]).collect::<Vec<_>>();
        let identifiers = self.identifiers.iter().filter_map(|id| struct_path(&self.fields, *id));
        let identifiers: Vec<Vec<_>> = identifiers.map(|path| path.iter().map(|(index, _)| *index).collect()).collect();
        // Rows with one key belong together, and are unchanged if they have one state too.
        let (mut key, state, has_updates) = match pairing {
            Pairing::Unneeded => return Ok(scan.of_splits(splits, output)),
            Pairing::RowId if self.is_net => (vec![top(MetadataColumn::RowId.id())], values(), true),
            Pairing::RowId => {
                (vec![top(MetadataColumn::RowId.id())], vec![top(MetadataColumn::LastUpdatedSequenceNumber.id())], true)
            }
            Pairing::Identifiers if identifiers.is_empty() => (values(), vec![top(CHANGE_ORDINAL)], false),
            Pairing::Identifiers => (identifiers, values(), true),
        };
        key.insert(0, top(CHANGE_ORDINAL));
        let change_type = self.index_of(CHANGE_TYPE);
        let mut read: Vec<_> =
            key.iter().chain(&state).map(|path| path[0]).chain(output.iter().copied()).chain([change_type]).collect();
        read.sort_unstable();
        read.dedup();
        let column = |index: usize| {
            let (name, slot) = (&self.fields[index].name, read.partition_point(|other| *other < index));
            Arc::new(Column::new(name, slot)) as Arc<dyn PhysicalExpr>
        };
        let encoded =
            |paths: &[Vec<usize>]| key::encoded(paths.iter().map(|path| (column(path[0]), path[1..].to_vec())));
        let mut columns: Vec<_> =
            output.iter().map(|index| (column(*index), self.fields[*index].name.clone())).collect();
        let helper = |name: &str| {
            format!("{name}{}", "_".repeat(self.fields.iter().map(|field| field.name.len()).max().unwrap_or(0)))
        };
        columns.extend([
            (encoded(&key), helper("key")),
            (encoded(&state), helper("state")),
            (column(change_type), helper("type")),
        ]);
        let rows = Arc::new(ProjectionExec::try_new(columns, scan.of_splits(splits, &read))?);
        Ok(Arc::new(PairExec::new(rows, output.iter().position(|index| *index == change_type), has_updates)?))
    }
}

/// A column may have become required since the rows were written.
fn make_optional(fields: &mut [Field]) {
    for field in fields {
        field.required = false;
        make_optional(field.ty.children_mut());
    }
}

#[async_trait]
impl TableProvider for Feed {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// It takes no filters, because a row's type depends on a row that a filter might drop.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let output = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let scan = Scan::new(Arc::clone(&self.table), self.fields.clone(), Arc::clone(&self.zone), session);
        let splits = self.splits(output.contains(&self.index_of(MetadataColumn::RowId.id()))).await?;
        let groups = splits.into_iter().zip([Pairing::Unneeded, Pairing::RowId, Pairing::Identifiers]);
        let plans = groups
            .filter(|(splits, _)| !splits.is_empty())
            .map(|(splits, pairing)| self.plan(&scan, splits, pairing, &output));
        match plans.collect::<Result<Vec<_>>>()? {
            none if none.is_empty() => Ok(scan.of_splits(Vec::new(), &output)),
            plans => UnionExec::try_new(plans),
        }
    }
}
