//! A sum of decimals so wide that it can overflow. DataFusion's wraps round to another number.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use crate::table::wire::any_arguments;

/// The result of a sum that has overflowed. No decimal has this many digits, so whatever checks the result fails.
const OVERFLOWED: i128 = i128::MIN;

pub(crate) fn decimal_sum() -> Arc<AggregateUDF> {
    Arc::new(DecimalSum(any_arguments()).into())
}

fn add(total: i128, value: i128) -> i128 {
    match total.checked_add(value) {
        Some(sum) if total != OVERFLOWED && value != OVERFLOWED => sum,
        _ => OVERFLOWED,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DecimalSum(Signature);

impl AggregateUDFImpl for DecimalSum {
    fn name(&self) -> &str {
        "sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match take_function_args(self.name(), arguments)? {
            [DataType::Decimal128(_, scale)] => Ok(DataType::Decimal128(38, *scale)),
            [other] => datafusion::common::internal_err!("a sum of decimals was given {other}"),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Total { sum: None, ty: arguments.return_type().clone() }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let step = |total: &mut i128, value| *total = add(*total, value);
        Ok(Box::new(PrimitiveGroupsAccumulator::<Decimal128Type, _>::new(arguments.return_type(), step)))
    }
}

#[derive(Debug)]
struct Total {
    sum: Option<i128>,
    ty: DataType,
}

impl Accumulator for Total {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let values = columns.iter().filter_map(|column| column.as_primitive_opt::<Decimal128Type>());
        self.sum = self.sum.into_iter().chain(values.flatten().flatten()).reduce(add);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<Decimal128Type>(self.sum, &self.ty)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}
