//! A join whose build rows do not fit in memory. Both sides are dealt into files by the hash of their keys, and each pair
//! of files is joined by itself.
//!
//! A build file that is still too large is dealt out again. If that does not help, because most of its rows have one key, it
//! is loaded in parts, and the probe file is read once for each part.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::common::{JoinSide, Result};
use datafusion::physical_expr::PhysicalExpr;
use futures::{Stream, TryStreamExt};

use super::probe::{Probe, no_bits};
use super::table::{Table, load};
use super::{Built, HashJoin, keys_of};
use crate::optimizer::operators::hashing::Buckets;
use crate::optimizer::operators::sizes::batch_of;
use crate::optimizer::operators::{Output, SpillFile, Task};

/// A spilled build row has its number in a last column, since it is marked as matched by that.
pub(super) fn numbered_schema(schema: &Schema) -> SchemaRef {
    let number = Arc::new(Field::new("row number", DataType::UInt64, false));
    Arc::new(Schema::new([&schema.fields()[..], &[number]].concat()))
}

pub(super) fn numbered(schema: &SchemaRef, batch: &RecordBatch, first: usize) -> Result<RecordBatch> {
    let numbers = UInt64Array::from_iter_values((first..first + batch.num_rows()).map(|number| number as u64));
    batch_of(schema, [batch.columns(), &[Arc::new(numbers) as _]].concat(), batch.num_rows())
}

pub(super) fn numbers(batch: &RecordBatch) -> &[u64] {
    batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values()
}

pub(super) async fn deal(
    mut input: impl Stream<Item = Result<RecordBatch>> + Unpin,
    schema: SchemaRef,
    key_exprs: &[Arc<dyn PhysicalExpr>],
    depth: u64,
    task: &Task,
) -> Result<Vec<SpillFile>> {
    let mut buckets = Buckets::new(&task.spiller(schema), depth);
    while let Some(batch) = input.try_next().await? {
        buckets.write(&batch, &keys_of(key_exprs, &batch)?)?;
    }
    buckets.finish()
}

struct Pair {
    build: SpillFile,
    probe: SpillFile,
    depth: u64,
    /// How many build rows were dealt out to make it.
    dealt: usize,
}

fn pairs(build: Vec<SpillFile>, probe: Vec<SpillFile>, depth: u64) -> impl Iterator<Item = Pair> {
    let dealt = build.iter().map(|file| file.rows).sum();
    build.into_iter().zip(probe).map(move |(build, probe)| Pair { build, probe, depth, dealt })
}

pub(super) async fn join(
    join: &HashJoin,
    built: &Built,
    files: &[SpillFile],
    task: &Task,
    output: &mut Output,
) -> Result<()> {
    let (build_schema, probe_schema) = (numbered_schema(&join.build.schema()), join.probe.schema());
    let input = task.read(&join.probe, task.partition)?;
    let probe_files = deal(input, Arc::clone(&probe_schema), &join.probe_keys, 0, task).await?;
    let mut pending: Vec<_> = pairs(files.to_vec(), probe_files, 0).collect();
    while let Some(Pair { build, probe: probe_file, depth, dealt }) = pending.pop() {
        if probe_file.rows == 0 {
            continue;
        }
        let mut rest = build.read()?;
        let mut loaded = load(&mut rest, task).await?;
        let loaded_rows: usize = loaded.batches.iter().map(RecordBatch::num_rows).sum();
        // Two parts cost no more than dealing both sides out again.
        if build.rows > 2 * loaded_rows && build.rows < dealt / 10 * 9 {
            drop((loaded, rest));
            let build = deal(build.read()?, Arc::clone(&build_schema), &join.build_keys, depth + 1, task).await?;
            let probe = deal(probe_file.read()?, Arc::clone(&probe_schema), &join.probe_keys, depth + 1, task).await?;
            pending.extend(pairs(build, probe, depth + 1));
            continue;
        }
        let mut matched = no_bits(probe_file.rows);
        loop {
            let is_last = loaded.is_all;
            let (table, _) = Table::new(join, &build_schema, loaded, task)?;
            let (mut probe, mut batches, mut start) = (Probe::new(join, &table, task), probe_file.read()?, 0);
            while let Some(batch) = batches.try_next().await? {
                probe.join_part(&batch, output).await?.set_indices().for_each(|row| matched.set_bit(start + row, true));
                if is_last {
                    let of_batch = BooleanBuffer::collect_bool(batch.num_rows(), |row| matched.get_bit(start + row));
                    join.send_by_match(JoinSide::Right, &batch, of_batch, output).await?;
                }
                start += batch.num_rows();
            }
            if let Some(mut own) = probe.matched {
                let numbers = numbers(&table.rows);
                built.mark(own.finish().set_indices().map(|row| numbers[row] as usize));
            }
            if is_last {
                break;
            }
            drop(table);
            loaded = load(&mut rest, task).await?;
        }
    }
    Ok(())
}
