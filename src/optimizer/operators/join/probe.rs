//! Joins batches of probe rows with one table.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::take;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_plan::joins::utils::ColumnIndex;

use super::keys::{NO_ROW, found};
use super::table::Table;
use super::{HashJoin, keys_of};
use crate::optimizer::operators::sizes::{BATCH_BYTES, batch_of, rows_within};
use crate::optimizer::operators::{Output, Task};

pub(super) fn no_bits(length: usize) -> BooleanBufferBuilder {
    let mut bits = BooleanBufferBuilder::new(length);
    bits.append_n(length, false);
    bits
}

pub(super) struct Probe<'a> {
    join: &'a HashJoin,
    table: &'a Table,
    /// Which build rows have been matched, if the join needs to know.
    pub matched: Option<BooleanBufferBuilder>,
    batch_size: usize,
}

/// Rows of the two sides that go together.
struct Pairs {
    build: UInt32Array,
    /// `None` stands for all rows in order.
    probe: Option<UInt32Array>,
}

impl Pairs {
    fn taken(build: &mut Vec<u32>, probe: &mut Vec<u32>) -> Self {
        let [build, probe] = [build, probe].map(|rows| std::mem::replace(rows, Vec::with_capacity(rows.len())).into());
        Self { build, probe: Some(probe) }
    }
}

impl<'a> Probe<'a> {
    pub fn new(join: &'a HashJoin, table: &'a Table, task: &Task) -> Self {
        let matched = join.tracks(JoinSide::Left).then(|| no_bits(table.rows.num_rows()));
        let sample = table.rows.slice(0, table.rows.num_rows().min(1024));
        Self { join, table, matched, batch_size: task.batch_size().min(rows_within(BATCH_BYTES, &sample)) }
    }

    /// Sends all that a batch gives, where the table has all the build rows that could match it.
    pub async fn join(&mut self, batch: &RecordBatch, output: &mut Output) -> Result<()> {
        let firsts = self.table.index.find(&keys_of(&self.join.probe_keys, batch)?)?;
        let keeps_all = matches!(self.join.kind, JoinType::Right | JoinType::Full);
        if keeps_all && self.table.has_unique_keys() && self.join.filter.is_none() && self.table.rows.num_rows() > 0 {
            self.mark(&firsts);
            let valid = Some(NullBuffer::new(found(&firsts))).filter(|valid| valid.null_count() > 0);
            let rows = firsts.iter().map(|row| if *row == NO_ROW { 0 } else { *row }).collect();
            let pairs = Pairs { build: UInt32Array::new(rows, valid), probe: None };
            return output.send(self.output(batch, &pairs)?).await;
        }
        let matched = self.send_pairs(batch, firsts, output).await?;
        self.join.send_by_match(JoinSide::Right, batch, matched, output).await
    }

    /// Sends only the rows that have both sides. Gives which probe rows were matched, if the join needs to know.
    pub async fn join_part(&mut self, batch: &RecordBatch, output: &mut Output) -> Result<BooleanBuffer> {
        let firsts = self.table.index.find(&keys_of(&self.join.probe_keys, batch)?)?;
        self.send_pairs(batch, firsts, output).await
    }

    /// Marks all the rows that have these keys.
    fn mark(&mut self, firsts: &[u32]) {
        let Some(matched) = &mut self.matched else { return };
        for first in firsts {
            if *first != NO_ROW && !matched.get_bit(*first as usize) {
                self.table.rows_with(first).iter().for_each(|row| matched.set_bit(*row as usize, true));
            }
        }
    }

    async fn send_pairs(
        &mut self,
        batch: &RecordBatch,
        firsts: Vec<u32>,
        output: &mut Output,
    ) -> Result<BooleanBuffer> {
        use JoinType::{Full, Inner, Left, Right};
        let (has_pairs, has_key) = (matches!(self.join.kind, Inner | Left | Right | Full), found(&firsts));
        if self.join.filter.is_none() {
            self.mark(&firsts);
            if !has_pairs {
                return Ok(has_key);
            }
            if self.table.has_unique_keys() {
                let pairs = if has_key.count_set_bits() == firsts.len() {
                    Pairs { build: firsts.into(), probe: None }
                } else {
                    let probe: Vec<_> = has_key.set_indices_u32().collect();
                    let build: Vec<_> = probe.iter().map(|row| firsts[*row as usize]).collect();
                    Pairs { build: build.into(), probe: Some(probe.into()) }
                };
                output.send(self.output(batch, &pairs)?).await?;
                return Ok(has_key);
            }
        }
        if self.join.is_nested_loop && (1..=self.batch_size).contains(&batch.num_rows()) {
            return self.send_all_pairs(has_pairs, batch, output).await;
        }
        let mut matched = no_bits(batch.num_rows());
        let needs_one_match = !has_pairs && self.matched.is_none();
        let (mut build, mut probe) = (Vec::new(), Vec::new());
        for row in has_key.set_indices() {
            let mut rest = self.table.rows_with(&firsts[row]);
            while !(rest.is_empty() || needs_one_match && matched.get_bit(row)) {
                let (now, later) = rest.split_at(rest.len().min(self.batch_size - build.len()));
                build.extend_from_slice(now);
                probe.resize(build.len(), row as u32);
                rest = later;
                if build.len() == self.batch_size {
                    let pairs = self.passing(batch, Pairs::taken(&mut build, &mut probe), &mut matched)?;
                    self.send(has_pairs, batch, &pairs, output).await?;
                }
            }
        }
        if !build.is_empty() {
            let pairs = self.passing(batch, Pairs::taken(&mut build, &mut probe), &mut matched)?;
            self.send(has_pairs, batch, &pairs, output).await?;
        }
        Ok(if self.join.filter.is_some() { matched.finish() } else { has_key })
    }

    /// Pairs a few build rows at a time with the whole batch. A large batch gets just one, and none of its columns is copied.
    async fn send_all_pairs(
        &mut self,
        has_pairs: bool,
        batch: &RecordBatch,
        output: &mut Output,
    ) -> Result<BooleanBuffer> {
        let (rows, all) = (batch.num_rows(), self.table.rows.num_rows());
        let (step, mut matched) = (self.batch_size / rows, no_bits(rows));
        let needs_one_match = !has_pairs && self.matched.is_none();
        for first in (0..all).step_by(step) {
            let own = first as u32..all.min(first + step) as u32;
            let mut build = Vec::with_capacity(own.len() * rows);
            own.clone().for_each(|row| build.resize(build.len() + rows, row));
            let probe = (own.len() > 1).then(|| UInt32Array::from_iter_values(own.flat_map(|_| 0..rows as u32)));
            let pairs = self.passing(batch, Pairs { build: build.into(), probe }, &mut matched)?;
            self.send(has_pairs, batch, &pairs, output).await?;
            if needs_one_match && matched.finish_cloned().count_set_bits() == rows {
                break;
            }
        }
        Ok(if self.join.filter.is_none() && all > 0 { BooleanBuffer::new_set(rows) } else { matched.finish() })
    }

    async fn send(&self, has_pairs: bool, batch: &RecordBatch, pairs: &Pairs, output: &mut Output) -> Result<()> {
        if has_pairs {
            return output.send(self.output(batch, pairs)?).await;
        }
        tokio::task::coop::consume_budget().await;
        Ok(())
    }

    /// Marks and gives the candidates that pass the join's filter.
    fn passing(&mut self, batch: &RecordBatch, candidates: Pairs, matched: &mut BooleanBufferBuilder) -> Result<Pairs> {
        let Some(condition) = &self.join.filter else { return Ok(candidates) };
        let (columns, count) = (self.columns(condition.column_indices(), batch, &candidates)?, candidates.build.len());
        let verdict =
            condition.expression().evaluate(&batch_of(condition.schema(), columns, count)?)?.into_array(count)?;
        let verdict: &BooleanArray = as_boolean_array(&verdict)?;
        let passed = verdict.nulls().map_or_else(|| verdict.values().clone(), |nulls| verdict.values() & nulls.inner());
        let places = UInt32Array::from_iter_values(passed.set_indices_u32());
        let at_places = |rows: &UInt32Array| places.unary(|place| rows.value(place as usize));
        let (build, probe) =
            (at_places(&candidates.build), candidates.probe.as_ref().map_or_else(|| places.clone(), at_places));
        probe.values().iter().for_each(|row| matched.set_bit(*row as usize, true));
        if let Some(matched) = &mut self.matched {
            build.values().iter().for_each(|row| matched.set_bit(*row as usize, true));
        }
        Ok(Pairs { build, probe: Some(probe) })
    }

    fn columns(&self, wanted: &[ColumnIndex], batch: &RecordBatch, pairs: &Pairs) -> Result<Vec<ArrayRef>> {
        let column = |ColumnIndex { index, side }: &ColumnIndex| match (side, &pairs.probe) {
            (JoinSide::Left, _) => Ok(take(self.table.rows.column(*index), &pairs.build, None)?),
            (_, Some(rows)) => Ok(take(batch.column(*index), rows, None)?),
            (_, None) => Ok(Arc::clone(batch.column(*index))),
        };
        wanted.iter().map(column).collect()
    }

    fn output(&self, batch: &RecordBatch, pairs: &Pairs) -> Result<RecordBatch> {
        batch_of(&self.join.schema, self.columns(&self.join.columns, batch, pairs)?, pairs.build.len())
    }
}
