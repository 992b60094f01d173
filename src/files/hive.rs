//! Columns from folders named `key=value`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use percent_encoding::percent_decode_str;

use super::listing::Listed;
use crate::error::{Context, Error, Result};
use crate::scan::Provider;
use crate::storage::HIVE_NULL;
use crate::table::arrays::checked_cast;

/// A row for each file.
#[derive(Debug, Clone)]
pub(super) struct Partitions(RecordBatch);

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into)
}

impl Partitions {
    /// A key that is among the files' own columns, `stored`, is left to them.
    pub fn new(files: &[Listed], stored: &[String], is_by_duckdb: bool) -> Result<Self> {
        fn pairs(file: &Listed) -> (Vec<String>, Vec<&str>) {
            file.folders
                .iter()
                .filter_map(|folder| folder.split_once('='))
                .map(|(key, value)| (decode(key), value))
                .unzip()
        }
        let (keys, values): (Vec<_>, Vec<_>) = files.iter().map(pairs).unzip();
        if let Some(other) = keys.iter().position(|other| {
            !other.iter().map(|key| key.to_lowercase()).eq(keys[0].iter().map(|key| key.to_lowercase()))
        }) {
            let (a, b) = (&files[0].name, &files[other].name);
            return Err(Error::invalid(format!("{a} and {b} lie in folders of different partition columns")));
        }
        let (mut fields, mut columns) = (Vec::<Field>::new(), Vec::new());
        for (index, key) in keys.iter().take(1).flatten().enumerate() {
            let mut taken = stored.iter().chain(fields.iter().map(Field::name));
            if !key.is_empty() && !taken.any(|name| name.eq_ignore_ascii_case(key)) {
                let column = column(&values.iter().map(|values| values[index]).collect::<Vec<_>>(), is_by_duckdb);
                fields.push(Field::new(key, column.data_type().clone(), true));
                columns.push(column);
            }
        }
        Self::of(fields, columns, files.len())
    }

    fn of(fields: Vec<Field>, columns: Vec<ArrayRef>, files: usize) -> Result<Self> {
        let rows = RecordBatchOptions::new().with_row_count(Some(files));
        Ok(Self(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &rows)?))
    }

    /// Keeps the columns that the table has, under its names and in its types.
    pub fn conform_to(&mut self, table: &Schema) -> Result<()> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (own, column) in self.schema().fields().iter().zip(self.columns()) {
            if let Some(field) = table.fields().iter().find(|field| field.name().eq_ignore_ascii_case(own.name())) {
                let text = checked_cast(column, &DataType::Utf8View)?;
                columns
                    .push(checked_cast(&text, field.data_type()).context(|| format!("the folders of {}", own.name()))?);
                fields.push(field.as_ref().clone());
            }
        }
        *self = Self::of(fields, columns, self.0.num_rows())?;
        Ok(())
    }

    pub fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    pub fn columns(&self) -> &[ArrayRef] {
        self.0.columns()
    }

    pub fn can_evaluate(&self, filter: &Expr) -> bool {
        let is_partition = |name| self.0.column_by_name(name).is_some();
        Provider::can_evaluate(filter) && filter.column_refs().iter().all(|column| is_partition(&column.name))
    }

    /// The indexes of the files whose values pass every filter.
    pub fn matching(&self, filters: &[Expr], session: &dyn Session) -> Result<Vec<usize>> {
        let mut files: Vec<_> = (0..self.0.num_rows()).collect();
        if let Some(filter) = filters.iter().cloned().map(unnormalize_col).reduce(Expr::and) {
            let passes =
                session.create_physical_expr(filter, &DFSchema::try_from(self.schema())?)?.evaluate(&self.0)?;
            let passes = passes.into_array(files.len())?;
            files
                .retain(|file| passes.is_valid(*file) && passes.as_boolean_opt().is_some_and(|rows| rows.value(*file)));
        }
        Ok(files)
    }
}

/// DuckDB has named the folder of null `NULL`, and DataFusion leaves the name empty. Both are also text that a column
/// can hold, and surely are in a data set that marks null in Hive's way.
fn column(values: &[&str], is_by_duckdb: bool) -> ArrayRef {
    let text = |nulls: &[&str]| -> ArrayRef {
        Arc::new(
            values.iter().map(|value| (!nulls.contains(value)).then(|| decode(value))).collect::<StringViewArray>(),
        )
    };
    if values.contains(&HIVE_NULL) {
        let text = text(&[HIVE_NULL]);
        return typed(&text).unwrap_or(text);
    }
    let without_nulls = text(&["NULL", ""]);
    let typed = typed(&without_nulls).filter(|typed| typed.null_count() < typed.len());
    typed.unwrap_or_else(|| if is_by_duckdb { without_nulls } else { text(&[]) })
}

/// Integers or dates if they print back as they were written, so that `01067` stays text.
fn typed(text: &ArrayRef) -> Option<ArrayRef> {
    let prints_back =
        |values: &ArrayRef| checked_cast(values, text.data_type()).is_ok_and(|printed| *printed == **text);
    [DataType::Int64, DataType::Date32].iter().find_map(|ty| checked_cast(text, ty).ok().filter(prints_back))
}
