//! Skips row groups and pages by their Parquet statistics.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, BooleanBufferBuilder, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::basic::{ColumnOrder, Type as Physical};

use super::calendar::Calendar;

use super::file_columns::{FileColumns, can_read_as};
use super::parquet::ParquetReader;
use crate::table::arrays::cast_keeping_instants;
use crate::table::{Column, ColumnStats, Predicate, Primitive, ScanFile, Test, UTC, Value};

pub(super) struct Pruner<'a> {
    pub file: &'a ScanFile,
    pub reader: &'a ParquetReader,
    pub columns: &'a FileColumns,
    pub row_group: usize,
}

/// Bounds and null counts of one column, with an entry for each row group or page.
struct Bounds {
    mins: ArrayRef,
    maxes: ArrayRef,
    nulls: UInt64Array,
    /// Parquet statistics leave NaN out, so only the manifest can rule it out.
    may_hold_nan: bool,
}

impl Bounds {
    fn stats(&self, index: usize, rows: usize) -> ColumnStats {
        let nulls = self.nulls.is_valid(index).then(|| self.nulls.value(index));
        let nans = (!self.may_hold_nan).then_some(0);
        let stats = ColumnStats::from_counts(Some(rows as u64), nulls, nans)
            .with_bounds(Value::at(&self.mins, index), Value::at(&self.maxes, index));
        // Some writers put 0 for a null count that they don't have.
        ColumnStats { may_hold_null: true, ..stats }
    }
}

impl Pruner<'_> {
    /// What the row groups together say of a column. `None` if there are none.
    pub fn file_stats(
        file: &ScanFile,
        reader: &ParquetReader,
        columns: &FileColumns,
        column: &Column,
    ) -> Option<ColumnStats> {
        let of_group =
            |row_group| Pruner { file, reader, columns, row_group }.row_group_stats(column).unwrap_or_default();
        (0..reader.metadata().num_row_groups()).map(of_group).reduce(ColumnStats::union)
    }

    pub fn row_group_might_match(&self, filter: &Predicate) -> bool {
        filter.might_match(|column| self.row_group_stats(column).unwrap_or_default())
    }

    pub fn row_group_stats(&self, column: &Column) -> Option<ColumnStats> {
        let group = self.reader.metadata().row_group(self.row_group);
        let bounds = self.bounds(column, |converter| {
            Some((
                converter.row_group_mins([group]).ok()?,
                converter.row_group_maxes([group]).ok()?,
                converter.row_group_null_counts([group]).ok()?,
            ))
        })?;
        Some(bounds.stats(0, group.num_rows() as usize))
    }

    /// The rows of the row group, within `rows`, that lie in pages which might match.
    pub fn matching_rows(&self, filter: &Predicate, rows: &Range<usize>) -> BooleanBuffer {
        let parts = |parts: &[Predicate]| {
            parts.iter().map(|part| self.matching_rows(part, rows)).collect::<Vec<_>>().into_iter()
        };
        let matching = match filter {
            Predicate::And(all) => parts(all).reduce(|a, b| &a & &b),
            Predicate::Or(any) => parts(any).reduce(|a, b| &a | &b),
            Predicate::Leaf(column, test) => self.matching_pages(column, test, rows),
            Predicate::False => Some(BooleanBuffer::new_unset(rows.len())),
            Predicate::True | Predicate::Opaque => None,
        };
        matching.unwrap_or_else(|| BooleanBuffer::new_set(rows.len()))
    }

    fn matching_pages(&self, column: &Column, test: &Test, rows: &Range<usize>) -> Option<BooleanBuffer> {
        let metadata = self.reader.metadata();
        let (statistics, offsets, group) = (metadata.column_index()?, metadata.offset_index()?, [self.row_group]);
        let pages = offsets.get(self.row_group)?.get(self.columns.leaf(column.id)?.leaf)?.page_locations();
        let bounds = self.bounds(column, |converter| {
            Some((
                converter.data_page_mins(statistics, offsets, &group).ok()?,
                converter.data_page_maxes(statistics, offsets, &group).ok()?,
                converter.data_page_null_counts(statistics, offsets, &group).ok()?,
            ))
        })?;
        if [bounds.mins.len(), bounds.maxes.len(), bounds.nulls.len()] != [pages.len(); 3] {
            return None;
        }
        let mut matching = BooleanBufferBuilder::new(rows.len());
        for (index, page) in pages.iter().enumerate() {
            let end =
                pages.get(index + 1).map_or(metadata.row_group(self.row_group).num_rows(), |next| next.first_row_index);
            let (start, end) = (usize::try_from(page.first_row_index).ok()?, usize::try_from(end).ok()?);
            let overlap = end.min(rows.end).saturating_sub(start.max(rows.start));
            if overlap > 0 {
                matching.append_n(overlap, test.might_match(&column.ty, &bounds.stats(index, end - start)));
            }
        }
        (matching.len() == rows.len()).then(|| matching.finish())
    }

    /// Reads statistics in the file's type and widens them to the table's.
    fn bounds(
        &self,
        column: &Column,
        read: impl Fn(&StatisticsConverter) -> Option<(ArrayRef, ArrayRef, UInt64Array)>,
    ) -> Option<Bounds> {
        let stored = self.columns.leaf(column.id).filter(|stored| can_read_as(stored.field.data_type(), &column.ty))?;
        let chunk = self.reader.metadata().row_group(self.row_group).columns().get(stored.leaf)?;
        let is_signed =
            matches!(chunk.column_type(), Physical::INT32 | Physical::INT64 | Physical::FLOAT | Physical::DOUBLE)
                && !stored.field.data_type().is_unsigned_integer();
        // INT96 has no order, and the deprecated statistics compared every type as signed.
        if stored.twelve_bytes.is_some() || (!is_signed && chunk.statistics()?.is_min_max_deprecated()) {
            return None;
        }
        // Before version 4, Arrow's C++ writer compared the bytes of a decimal as signed (PARQUET-2003).
        let file = self.reader.metadata().file_metadata();
        let is_by_old_cpp = file.created_by().is_some_and(|writer| writer.split(' ').next() == Some("parquet-cpp"));
        let has_known_order =
            file.column_orders().and_then(|orders| orders.get(stored.leaf)) != Some(&ColumnOrder::UNKNOWN);
        if !has_known_order || (is_by_old_cpp && !is_signed && stored.field.data_type().is_decimal()) {
            return None;
        }
        let converter =
            StatisticsConverter::from_column_index(stored.leaf, &stored.field, self.reader.footer.parquet_schema())
                .ok()?;
        let (mins, maxes, nulls) = read(&converter.with_missing_null_counts_as_zero(false))?;
        let widen = |bounds: &ArrayRef| match column.ty {
            Primitive::String | Primitive::Binary => Some(bounds.clone()),
            _ => cast_keeping_instants(bounds, &column.ty.to_arrow(UTC)).ok(),
        };
        let may_hold_nan = column.ty.is_floating() && self.file.column_stats(column).may_hold_nan;
        let (mins, maxes) = (widen(&mins)?, widen(&maxes)?);
        let is_modern = |index| Value::at(&mins, index).is_some_and(|lower| Calendar::is_modern(&lower, &column.ty));
        (!self.columns.is_rebased(stored) || (0..mins.len()).all(is_modern)).then(|| Bounds {
            mins: mins.clone(),
            maxes,
            nulls,
            may_hold_nan,
        })
    }
}
