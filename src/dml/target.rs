//! The table that a DELETE, UPDATE or MERGE changes.

use std::sync::Arc;

use datafusion::common::{Column, ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};

use super::assign;
use crate::error::Result;
use crate::scan::{Provider, Scan};
use crate::table::ReadLog;
use crate::table::{ChangeType, Field, MetadataColumn, Operation, RowCommand, ScanFile, Table, WriteMode};
use crate::write::{Layout, Write};

pub(crate) struct Target {
    table: Arc<dyn Table>,
    reads: Arc<ReadLog>,
    /// What the statement calls the table.
    qualifier: TableReference,
    /// The metadata columns that the statement itself names.
    visible: Vec<Field>,
    /// Starts the name of every helper column, and of none of the table's.
    helper_prefix: String,
    zone: Arc<str>,
}

impl Target {
    pub fn new(
        table: Arc<dyn Table>,
        reads: Arc<ReadLog>,
        qualifier: TableReference,
        visible: Vec<Field>,
        zone: &str,
    ) -> Self {
        let mut helper_prefix = "__row".to_owned();
        while table.schema().fields.iter().any(|field| field.name.starts_with(&helper_prefix)) {
            helper_prefix.push('_');
        }
        Self { table, reads, qualifier, visible, helper_prefix, zone: zone.into() }
    }

    pub fn table(&self) -> Arc<dyn Table> {
        Arc::clone(&self.table)
    }

    pub(super) fn reads(&self) -> &ReadLog {
        &self.reads
    }

    pub fn fields(&self) -> &[Field] {
        &self.table.schema().fields
    }

    pub(super) fn zone(&self) -> &str {
        &self.zone
    }

    pub(super) fn helper_name(&self, purpose: &str) -> String {
        format!("{}{purpose}", self.helper_prefix)
    }

    fn helper(&self, column: MetadataColumn) -> Field {
        Field { name: self.helper_name(column.name()), ..column.field([]) }
    }

    fn lineage(&self) -> impl Iterator<Item = Field> {
        MetadataColumn::LINEAGE.into_iter().filter(|_| self.table.has_row_lineage()).map(|column| self.helper(column))
    }

    pub fn column(&self, field: &Field) -> Expr {
        Expr::Column(Column::new(Some(self.qualifier.clone()), &field.name))
    }

    pub(super) fn provider(&self) -> Provider {
        let helpers = [MetadataColumn::File, MetadataColumn::Pos].map(|column| self.helper(column));
        let metadata_columns = self.visible.iter().cloned().chain(helpers).chain(self.lineage()).collect();
        Provider::pinned(self.table(), metadata_columns, &self.zone).recording(Arc::clone(&self.reads))
    }

    pub fn scan(&self) -> Result<LogicalPlan> {
        self.scan_without(&[])
    }

    pub(super) fn scan_without(&self, files: &[Arc<ScanFile>]) -> Result<LogicalPlan> {
        self.scan_of(self.provider().leaving_out(files.iter().map(|file| Arc::clone(&file.path)).collect()))
    }

    pub(super) fn scan_of(&self, provider: Provider) -> Result<LogicalPlan> {
        Ok(LogicalPlanBuilder::scan(self.qualifier.clone(), provider_as_source(Arc::new(provider)), None)?.build()?)
    }

    /// A row's file and its position there.
    pub(super) fn position(&self) -> [Expr; 2] {
        [MetadataColumn::File, MetadataColumn::Pos].map(|column| self.column(&self.helper(column)))
    }

    /// The values and lineage of a row after an update. It keeps its id; its sequence number is
    /// null, to be inherited from the commit.
    pub(super) fn updated_row(&self, values: &[(usize, Expr)]) -> Result<Vec<Expr>> {
        let value = |(index, field): (usize, &Field)| match values.iter().find(|(assigned, _)| *assigned == index) {
            Some((_, value)) => assign(value.clone(), field, &self.zone),
            // It is generated again from the new values.
            None if field.generation_expression().is_some() => assign(lit(ScalarValue::Null), field, &self.zone),
            None => self.column(field),
        };
        let lineage = self.lineage().map(|field| match field.id == MetadataColumn::RowId.id() {
            true => self.column(&field),
            false => lit(ScalarValue::Int64(None)),
        });
        Ok(self.fields().iter().enumerate().map(value).chain(lineage).collect())
    }

    /// Names the columns of [`Layout::Changes`].
    pub(super) fn name_changes(&self, columns: Vec<Expr>) -> Vec<Expr> {
        let name = |index: usize| {
            self.fields().get(index).map_or_else(|| self.helper_name(&index.to_string()), |field| field.name.clone())
        };
        columns.into_iter().enumerate().map(|(index, column)| column.alias(name(index))).collect()
    }

    pub(super) fn write(&self, command: RowCommand, layout: Layout, state: &SessionState) -> Result<Write> {
        let mut write = Write::new(self.table(), Operation::Rows(command), layout, Arc::clone(&self.reads));
        if self.table.write_mode(command)? == WriteMode::CopyOnWrite {
            let fields = self.fields().iter().cloned().chain(self.lineage()).collect();
            write.survivors = Some(Arc::new(Scan::new(self.table(), fields, Arc::clone(&self.zone), state)));
        }
        if self.table.write_settings()?.change_folder.is_some() {
            let fields = self.fields().iter().cloned().chain([ChangeType::field()]).collect();
            write.removed_rows = Some(Arc::new(Scan::new(self.table(), fields, Arc::clone(&self.zone), state)));
        }
        Ok(write)
    }
}
