//! Tells the scans on the probe side which keys the build side has, so that they skip files and drop rows early.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{NullEquality, Result};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, InListExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use parking_lot::Mutex;

use super::keys::has_nulls;
use super::table::Table;
use crate::scan::KeySet;

type Expr = Arc<dyn PhysicalExpr>;

/// Up to this many keys are also sent as a list, which statistics and Bloom filters can be checked against.
const MAX_LISTED_KEYS: usize = 150;

#[derive(Debug)]
pub(super) struct ScanFilter {
    target: Expr,
    keys: Vec<Expr>,
    null_equality: NullEquality,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// For each key whose type has bounds that can be trusted.
    bounds: Vec<Option<(MinAccumulator, MaxAccumulator)>>,
    /// No bounds or list would let a NULL pass.
    matches_nulls: bool,
    unfinished_builds: usize,
}

fn is_plain(ty: &DataType) -> bool {
    ty.is_integer() || ty.is_string() || ty.is_decimal() || matches!(ty, DataType::Date32 | DataType::Timestamp(..))
}

impl ScanFilter {
    /// `None` if no scan listens.
    pub fn of(join: &HashJoinExec, builds: usize) -> Option<Self> {
        let target = join.dynamic_expressions_produced().pop()?;
        let keys: Vec<_> = join.on().iter().map(|(_, key)| Arc::clone(key)).collect();
        let bounds = |key: &Expr| {
            let ty = key.data_type(&join.right().schema()).ok().filter(is_plain)?;
            MinAccumulator::try_new(&ty).ok().zip(MaxAccumulator::try_new(&ty).ok())
        };
        let state =
            State { bounds: keys.iter().map(bounds).collect(), matches_nulls: false, unfinished_builds: builds };
        Some(Self { target, keys, null_equality: join.null_equality(), state: Mutex::new(state) })
    }

    /// It must see the keys of all build rows.
    pub fn add(&self, keys: &[ArrayRef]) -> Result<()> {
        let mut state = self.state.lock();
        state.matches_nulls |= self.null_equality == NullEquality::NullEqualsNull && has_nulls(keys);
        for (bounds, key) in state.bounds.iter_mut().zip(keys.chunks(1)) {
            if let Some((least, most)) = bounds {
                least.update_batch(key)?;
                most.update_batch(key)?;
            }
        }
        Ok(())
    }

    /// The last build to finish sends the filter. `whole` is the table and its keys, if it has all build rows.
    pub fn finish(&self, whole: Option<(&Table, &[ArrayRef])>, probe: &Schema) -> Result<()> {
        let mut state = self.state.lock();
        state.unfinished_builds = state.unfinished_builds.saturating_sub(1);
        let Some(target) = self.target.downcast_ref::<DynamicFilterPhysicalExpr>() else { return Ok(()) };
        if state.unfinished_builds > 0 {
            return Ok(());
        }
        let mut conditions: Vec<Expr> = Vec::new();
        for (key, bounds) in self.keys.iter().zip(&mut state.bounds) {
            let Some((least, most)) = bounds else { continue };
            for (operator, bound) in [(Operator::GtEq, least.evaluate()?), (Operator::LtEq, most.evaluate()?)] {
                conditions.push(Arc::new(BinaryExpr::new(Arc::clone(key), operator, Arc::new(Literal::new(bound)))));
            }
        }
        if let Some((table, keys)) = whole {
            for (key, values) in self.keys.iter().zip(listed(table, keys)?) {
                if is_plain(values.data_type()) {
                    conditions.push(Arc::new(InListExpr::try_new_from_array(Arc::clone(key), values, false, probe)?));
                }
            }
            // The plan outlives the join, and must not keep its memory.
            let index = Arc::downgrade(&table.index);
            conditions.push(Arc::new(KeySet::new(self.keys.clone(), move |keys| match index.upgrade() {
                Some(index) => index.contains(&super::without_negative_zeros(keys)),
                None => Ok(BooleanBuffer::new_set(keys.first().map_or(0, |key| key.len()))),
            })));
        }
        if !state.matches_nulls {
            target.update(conjunction(conditions))?;
        }
        target.mark_complete();
        Ok(())
    }
}

/// The columns of the distinct keys, or nothing if those are many.
fn listed(table: &Table, keys: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    if !(1..=MAX_LISTED_KEYS).contains(&table.distinct_keys) {
        return Ok(Vec::new());
    }
    let firsts = table.index.find(keys)?;
    let is_first =
        BooleanArray::new(BooleanBuffer::collect_bool(firsts.len(), |row| firsts[row] as usize == row), None);
    keys.iter().map(|key| Ok(filter(key, &is_first)?)).collect()
}
