//! The results of one window call that have not been sent yet.

use std::collections::VecDeque;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, take};
use datafusion::common::{Result, internal_datafusion_err};

use crate::optimizer::operators::sizes::value_bytes;

#[derive(Default)]
pub(super) struct Results {
    parts: VecDeque<Part>,
    rows: usize,
    bytes: usize,
}

struct Part {
    /// A value for each row, or just one for all of them.
    values: ArrayRef,
    rows: usize,
    bytes: usize,
}

impl Results {
    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn memory_size(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, values: ArrayRef) {
        self.add(values.len(), values);
    }

    /// `value` is an array of one value.
    pub fn repeat(&mut self, value: ArrayRef, rows: usize) {
        self.add(rows, value);
    }

    fn add(&mut self, rows: usize, values: ArrayRef) {
        if rows > 0 {
            let bytes = value_bytes(&values);
            self.rows += rows;
            self.bytes += bytes;
            self.parts.push_back(Part { values, rows, bytes });
        }
    }

    /// For runs of rows that share a result. The first of `values` is for `open` rows of earlier batches and for this batch's
    /// rows up to its first start. Each other value is for the run after that. Gives how many rows are in the run that is open now.
    pub fn close_runs(&mut self, values: &ArrayRef, open: usize, starts: &BooleanBuffer) -> Result<usize> {
        let mut ends = starts.set_indices();
        let Some(mut start) = ends.next() else { return Ok(open + starts.len()) };
        self.repeat(values.slice(0, 1), open + start);
        let mut picks = Vec::with_capacity(starts.len());
        for (end, run) in ends.zip(1_u32..) {
            picks.resize(picks.len() + end - start, run);
            start = end;
        }
        self.push(take(values, &UInt32Array::from(picks), None)?);
        Ok(starts.len() - start)
    }

    pub fn take(&mut self, mut rows: usize) -> Result<ArrayRef> {
        let mut taken = Vec::new();
        while rows > 0 {
            let part = self.parts.front_mut().ok_or_else(|| internal_datafusion_err!("a window call owes results"))?;
            let length = rows.min(part.rows);
            if part.values.len() == part.rows && part.rows > 1 {
                taken.push(part.values.slice(0, length));
                part.values = part.values.slice(length, part.rows - length);
            } else {
                taken.push(take(&part.values, &UInt32Array::from(vec![0; length]), None)?);
            }
            part.rows -= length;
            self.rows -= length;
            rows -= length;
            if part.rows == 0 {
                self.bytes -= part.bytes;
                self.parts.pop_front();
            }
        }
        Ok(concat(&taken.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}
