//! The least and the greatest value of a scan's column, where the statistics of its files prove them.

use datafusion::common::ScalarValue;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions;
use datafusion::physical_plan::ExecutionPlan;

use super::filter::to_predicate;
use super::read_ahead::Run;
use super::source::TableSource;
use super::split::Split;
use crate::table::value::nullable_scalar;
use crate::table::{Column, MetadataColumn, Predicate, Primitive, ScanFile};

/// A scan that gives every row of its files.
pub(crate) struct WholeFiles<'a> {
    source: &'a TableSource,
    /// A large file is there once for each of its splits.
    files: Vec<&'a ScanFile>,
}

impl<'a> WholeFiles<'a> {
    /// `None` for any other plan, or if a delete, a filter or a limit may take a row away.
    pub fn of(plan: &'a dyn ExecutionPlan) -> Option<Self> {
        let config = plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref::<FileScanConfig>()?;
        let source = config.file_source().downcast_ref::<TableSource>().filter(|_| config.limit.is_none())?;
        let mut files = Vec::new();
        for entry in config.file_groups.iter().flat_map(FileGroup::iter) {
            match entry.extension::<Run>() {
                Some(run) => files.extend(run.0.iter().map(|(split, _)| &*split.file)),
                None => files.push(&entry.extension::<Split>()?.file),
            }
        }
        files.retain(|file| file.record_count > 0);
        let filters = source.all_filters().map(|filter| to_predicate(filter, &source.scan.fields, &source.scan.zone));
        let filter = Predicate::all(filters.collect::<Vec<_>>());
        let is_whole = |file: &&ScanFile| file.deletes.is_empty() && file.must_match(&filter);
        (source.dynamic_filters.is_empty() && files.iter().all(is_whole)).then_some(Self { source, files })
    }

    pub fn row_count(&self) -> Option<i64> {
        let counts: std::collections::HashMap<_, _> = self.files.iter().map(|file| (&file.path, file)).collect();
        // A table can list a file twice, and has its rows twice then.
        let is_listed_once = self.files.iter().all(|file| std::ptr::eq(*file, *counts[&file.path]));
        let total = counts.values().try_fold(0_i64, |rows, file| rows.checked_add_unsigned(file.record_count));
        total.filter(|_| is_listed_once)
    }

    /// Of a column of the scan's output.
    pub fn extreme(&self, place: usize, is_greatest: bool) -> Option<ScalarValue> {
        let output = self.source.projection.iter().nth(place)?.expr.downcast_ref::<expressions::Column>()?;
        // The bounds of the row lineage columns leave out the values that rows inherit.
        let field =
            self.source.scan.fields.get(output.index()).filter(|own| MetadataColumn::from_id(own.id).is_none())?;
        // Writers shorten strings, leave NaN out, and round times and decimals outwards.
        let ty =
            field.ty.as_primitive().filter(|ty| matches!(ty, Primitive::Int | Primitive::Long | Primitive::Date))?;
        let column = Column { id: field.id, ty: ty.clone() };
        let each =
            self.files.iter().map(|file| (file, file.column_stats(&column))).filter(|(_, own)| own.may_hold_value);
        let bounds = each.map(|(file, own)| {
            if is_greatest { own.upper } else { own.lower }.filter(|_| file.stats.has_tight_bounds())
        });
        let bounds = bounds.collect::<Option<Vec<_>>>()?.into_iter();
        let extreme = if is_greatest { bounds.max() } else { bounds.min() };
        nullable_scalar(extreme.as_ref(), ty, &self.source.scan.zone).ok()
    }
}
