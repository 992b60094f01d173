//! `ntile`, `percent_rank` and `cume_dist`, which need to know how many rows a partition has.
//!
//! Until a partition ends, they keep only two bits for each of its rows. Its results are then worked out as they are sent.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanBufferBuilder, Float64Array, RecordBatch, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions_window::cume_dist::cume_dist_udwf;
use datafusion::functions_window::ntile::ntile_udwf;
use datafusion::functions_window::rank::percent_rank_udwf;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::WindowExpr;

use super::positions::function_of;
use super::{Call, Results, Starts};

#[derive(Clone, Copy)]
enum Kind {
    /// With the number of buckets.
    Ntile(u64),
    PercentRank,
    CumeDist,
}

pub(super) struct Distribution {
    kind: Kind,
    /// The [`Starts`] of the rows that have no result yet.
    partitions: BooleanBufferBuilder,
    peers: BooleanBufferBuilder,
}

impl Distribution {
    pub fn of(expr: &Arc<dyn WindowExpr>) -> Option<Box<dyn Call>> {
        let function = function_of(expr)?;
        let kind = match function.fun() {
            own if *own == percent_rank_udwf() => Kind::PercentRank,
            own if *own == cume_dist_udwf() => Kind::CumeDist,
            own if *own == ntile_udwf() => {
                let buckets = function.args().first()?.downcast_ref::<Literal>()?.value();
                Kind::Ntile(u64::try_from(buckets.cast_to(&DataType::UInt64).ok()?).ok().filter(|count| *count > 0)?)
            }
            _ => return None,
        };
        Some(Box::new(Self { kind, partitions: BooleanBufferBuilder::new(0), peers: BooleanBufferBuilder::new(0) }))
    }

    fn keep(&mut self, starts: &Starts, rows: Range<usize>) {
        self.partitions.append_buffer(&starts.partitions.slice(rows.start, rows.len()));
        self.peers.append_buffer(&starts.peers.slice(rows.start, rows.len()));
    }

    /// The rows that are kept must be whole partitions.
    fn close(&mut self, results: &mut Results) {
        let (partitions, peers, kind) = (self.partitions.finish(), self.peers.finish(), self.kind);
        let rows = partitions.len();
        let mut places = Places { partitions, peers, row: 0, partition: 0..0, tie: 0..0 };
        results.push_later(rows, rows.div_ceil(4), move |count| -> ArrayRef {
            let places = std::iter::repeat_with(|| places.advance()).take(count);
            match kind {
                Kind::Ntile(buckets) => Arc::new(UInt64Array::from_iter_values(places.map(|row| row.bucket(buckets)))),
                Kind::PercentRank => Arc::new(Float64Array::from_iter_values(
                    places.map(|row| row.tie.start as f64 / (row.rows - 1).max(1) as f64),
                )),
                Kind::CumeDist => {
                    Arc::new(Float64Array::from_iter_values(places.map(|row| row.tie.end as f64 / row.rows as f64)))
                }
            }
        });
    }
}

impl Call for Distribution {
    fn push(&mut self, batch: &RecordBatch, starts: &Starts, results: &mut Results) -> Result<()> {
        let last_start = starts.partitions.set_indices().last();
        if let Some(end) = last_start {
            self.keep(starts, 0..end);
            self.close(results);
        }
        self.keep(starts, last_start.unwrap_or(0)..batch.num_rows());
        Ok(())
    }

    fn finish(&mut self, results: &mut Results) -> Result<()> {
        self.close(results);
        Ok(())
    }

    fn needs_peers(&self) -> bool {
        !matches!(self.kind, Kind::Ntile(_))
    }

    fn memory_size(&self) -> usize {
        (self.partitions.capacity() + self.peers.capacity()) / 8
    }
}

/// Where a row and its peers lie, counted from the start of a partition that has `rows` rows.
struct Place {
    row: u64,
    tie: Range<u64>,
    rows: u64,
}

impl Place {
    /// Where the rows do not divide evenly, the first buckets get one more each.
    fn bucket(&self, buckets: u64) -> u64 {
        let (size, larger) = (self.rows / buckets, self.rows % buckets);
        match self.row.checked_sub(larger * (size + 1)) {
            None => self.row / (size + 1) + 1,
            Some(rest) => larger + rest / size.max(1) + 1,
        }
    }
}

/// Walks the rows of whole partitions.
struct Places {
    partitions: BooleanBuffer,
    peers: BooleanBuffer,
    row: usize,
    partition: Range<usize>,
    tie: Range<usize>,
}

impl Places {
    fn advance(&mut self) -> Place {
        let row = self.row;
        for (run, starts) in [(&mut self.partition, &self.partitions), (&mut self.tie, &self.peers)] {
            if run.end == row {
                *run = row..(row + 1..starts.len()).find(|next| starts.value(*next)).unwrap_or(starts.len());
            }
        }
        self.row += 1;
        let within = |row: usize| (row - self.partition.start) as u64;
        Place { row: within(row), tie: within(self.tie.start)..within(self.tie.end), rows: within(self.partition.end) }
    }
}
