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
    values: Values,
    rows: usize,
    bytes: usize,
}

enum Values {
    /// A value for each row, or just one for all of them.
    Known(ArrayRef),
    /// Works out so many more values.
    Later(Box<dyn FnMut(usize) -> ArrayRef + Send>),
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

    /// For results that would take much more memory than the `bytes` from which `next` works them out.
    pub fn push_later(&mut self, rows: usize, bytes: usize, next: impl FnMut(usize) -> ArrayRef + Send + 'static) {
        self.add_part(rows, bytes, Values::Later(Box::new(next)));
    }

    fn add(&mut self, rows: usize, values: ArrayRef) {
        self.add_part(rows, value_bytes(&values), Values::Known(values));
    }

    fn add_part(&mut self, rows: usize, bytes: usize, values: Values) {
        if rows > 0 {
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
            match &mut part.values {
                Values::Later(next) => taken.push(next(length)),
                Values::Known(values) if values.len() == part.rows && part.rows > 1 => {
                    taken.push(values.slice(0, length));
                    *values = values.slice(length, part.rows - length);
                }
                Values::Known(value) => taken.push(take(value, &UInt32Array::from(vec![0; length]), None)?),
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
