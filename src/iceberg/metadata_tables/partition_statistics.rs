//! The partition statistics file, which holds much the same as the table `partitions`.

use std::sync::Arc;

use datafusion::arrow::array::{Int32Array, Int64Array};

use super::{Source, column};
use crate::error::{Error, Result};
use crate::iceberg::IcebergTable;
use crate::storage::Written;
use crate::table::{Field, Primitive, Table, Type, UTC, Upkeep};
use crate::write::{FileSchema, ParquetFile};

impl IcebergTable {
    /// Of this version's snapshot. Gives the file's size.
    pub(in crate::iceberg) async fn write_partition_totals(self, location: &str, written: &Written) -> Result<u64> {
        let (settings, has_vectors) = (Arc::new(self.layout_settings()?), self.metadata().format_version >= 3);
        let source = Source { table: Arc::new(self), zone: UTC.into(), covers_all_snapshots: false };
        let partitions = source.totals().await?;
        let values = |index: usize, _| partitions.keys().map(|(values, _)| values[index].clone()).collect();
        let Some((_, keys)) = source.partition_column(values)? else {
            return Err(Error::invalid(format!("table {} is not partitioned", source.table.name())));
        };
        let each = || partitions.values();
        let records = |content: usize| column::<Int64Array, _>(each().map(|totals| totals.records[content]));
        let files = |content: usize| column::<Int32Array, _>(each().map(|totals| totals.files[content]));
        // The specification numbers them in this order. The last value says whether one is required.
        let columns = [
            ("partition", Type::Struct(source.partition_fields()), keys, true),
            ("spec_id", Primitive::Int.into(), column::<Int32Array, _>(each().map(|totals| totals.spec_id)), true),
            ("data_record_count", Primitive::Long.into(), records(0), true),
            ("data_file_count", Primitive::Int.into(), files(0), true),
            (
                "total_data_file_size_in_bytes",
                Primitive::Long.into(),
                column::<Int64Array, _>(each().map(|totals| totals.bytes[0])),
                true,
            ),
            ("position_delete_record_count", Primitive::Long.into(), records(1), has_vectors),
            (
                "position_delete_file_count",
                Primitive::Int.into(),
                column::<Int32Array, _>(each().map(|totals| totals.files[1] - totals.vectors)),
                has_vectors,
            ),
            ("equality_delete_record_count", Primitive::Long.into(), records(2), has_vectors),
            ("equality_delete_file_count", Primitive::Int.into(), files(2), has_vectors),
            (
                "total_record_count",
                Primitive::Long.into(),
                Arc::new(Int64Array::new_null(partitions.len())) as _,
                false,
            ),
            (
                "last_updated_at",
                Primitive::Long.into(),
                column::<Int64Array, _>(each().map(|totals| Some(totals.last_updated?.0))),
                false,
            ),
            (
                "last_updated_snapshot_id",
                Primitive::Long.into(),
                column::<Int64Array, _>(each().map(|totals| Some(totals.last_updated?.1))),
                false,
            ),
        ];
        let vectors =
            ("dv_count", Primitive::Int.into(), column::<Int32Array, _>(each().map(|totals| totals.vectors)), true);
        let numbered = columns.into_iter().chain(has_vectors.then_some(vectors)).zip(1..);
        let (fields, arrays): (Vec<_>, Vec<_>) = numbered
            .map(|((name, ty, array, required), id)| (Field { required, ..Field::optional(id, name, ty) }, array))
            .unzip();
        let schema = Arc::new(FileSchema::new(fields, &Default::default())?);
        let rows = schema.conform(&arrays)?;
        let mut file = ParquetFile::create(location.to_owned(), Arc::default(), &rows, &schema, &settings, written)?;
        file.write(&rows).await?;
        Ok(file.finish().await?.size)
    }
}
