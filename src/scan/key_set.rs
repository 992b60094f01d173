//! The test that a join sends to a scan: whether a row's keys are among those of the join's other side.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

type Contains = dyn Fn(&[ArrayRef]) -> Result<BooleanBuffer> + Send + Sync;

/// The conditions that come with it follow from it. They are for statistics, and need not be tested on rows.
pub(crate) struct KeySet {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    contains: Arc<Contains>,
}

impl KeySet {
    pub fn new(
        keys: Vec<Arc<dyn PhysicalExpr>>,
        contains: impl Fn(&[ArrayRef]) -> Result<BooleanBuffer> + Send + Sync + 'static,
    ) -> Self {
        Self { keys, contains: Arc::new(contains) }
    }
}

impl PartialEq for KeySet {
    fn eq(&self, other: &Self) -> bool {
        self.keys == other.keys && Arc::ptr_eq(&self.contains, &other.contains)
    }
}

impl Eq for KeySet {}

impl Hash for KeySet {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.keys.hash(state);
    }
}

impl fmt::Display for KeySet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "is_join_key({})", self.keys.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for KeySet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PhysicalExpr for KeySet {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let keys = self.keys.iter().map(|key| key.evaluate(batch)?.into_array(batch.num_rows()));
        let found = (self.contains)(&keys.collect::<Result<Vec<_>>>()?)?;
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(found, None))))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.keys.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, keys: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { keys, contains: Arc::clone(&self.contains) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
