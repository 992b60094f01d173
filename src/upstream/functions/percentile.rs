//! `median` and `percentile_cont`. DataFusion's interpolate with six digits, and cut off the half between two decimals.
//!
//! Reported at <https://github.com/apache/datafusion/issues/25266>.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use datafusion::arrow::datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Field, FieldRef, i256};
use datafusion::arrow::datatypes::{Decimal256Type, Float64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, EmitTo};
use datafusion::logical_expr::{GroupsAccumulator, Signature};
use datafusion::physical_expr::expressions::Literal;

use crate::table::arrays::{canonical_nans, checked_cast};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Percentile(pub Arc<AggregateUDF>);

/// The type in which values are kept. A decimal has one more digit, for the half between two of them.
fn working_type(ty: &DataType) -> DataType {
    match ty {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => DataType::Decimal256(76, scale.saturating_add(1)),
        _ => DataType::Float64,
    }
}

trait Interpolated: ArrowPrimitiveType + std::fmt::Debug + Send + Sync {
    fn between(low: Self::Native, high: Self::Native, weight: f64) -> Self::Native;
}

impl Interpolated for Float64Type {
    fn between(low: f64, high: f64, weight: f64) -> f64 {
        match high - low {
            _ if low == high => low,
            gap if gap.is_finite() && weight != 0.5 => low + gap * weight,
            _ => low * (1.0 - weight) + high * weight,
        }
    }
}

impl Interpolated for Decimal256Type {
    /// Only `median` takes decimals, and the last digit of both is a zero.
    fn between(low: i256, high: i256, _: f64) -> i256 {
        (low >> 1_u8).wrapping_add(high >> 1_u8)
    }
}

fn percentile<T: Interpolated>(mut values: Vec<T::Native>, fraction: f64, is_distinct: bool) -> Option<T::Native> {
    let order = |a: &T::Native, b: &T::Native| a.compare(*b);
    if is_distinct {
        values.sort_unstable_by(order);
        values.dedup_by(|a, b| a.is_eq(*b));
    }
    let place = fraction * values.len().checked_sub(1)? as f64;
    let (_, low, above) = values.select_nth_unstable_by(place as usize, order);
    Some(match above.iter().copied().min_by(order) {
        Some(high) if place.fract() > 0.0 => T::between(*low, high, place.fract()),
        _ => *low,
    })
}

fn fraction(arguments: &AccumulatorArgs) -> Result<f64> {
    let Some(fraction) = arguments.exprs.get(1) else { return Ok(0.5) };
    let is_descending = arguments.order_bys.first().is_some_and(|key| key.options.descending);
    match fraction.downcast_ref().map(Literal::value) {
        Some(ScalarValue::Float64(Some(part @ 0.0..=1.0))) => Ok(if is_descending { 1.0 - part } else { *part }),
        _ => plan_err!("the fraction of percentile_cont must be a constant from 0 to 1"),
    }
}

impl AggregateUDFImpl for Percentile {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }

    fn supports_within_group_clause(&self) -> bool {
        self.0.supports_within_group_clause()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self.0.return_type(arguments)? {
            DataType::Decimal128(precision @ ..38, scale) => DataType::Decimal128(precision + 1, scale + 1),
            DataType::Null => DataType::Float64,
            other => other,
        })
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let ty = arguments.input_fields.first().map_or(DataType::Float64, |field| working_type(field.data_type()));
        let name = format_state_name(arguments.name, "values");
        Ok(vec![Arc::new(Field::new_list(name, Field::new_list_field(ty, true), true))])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let ty = arguments.expr_fields.first().map_or(DataType::Float64, |field| working_type(field.data_type()));
        let (fraction, is_distinct, result) =
            (fraction(&arguments)?, arguments.is_distinct, arguments.return_type().clone());
        Ok(match ty {
            DataType::Float64 => {
                Box::new(Values::<Float64Type> { values: VecDeque::new(), fraction, is_distinct, ty, result })
            }
            _ => Box::new(Values::<Decimal256Type> { values: VecDeque::new(), fraction, is_distinct, ty, result }),
        })
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        !arguments.is_distinct
            && *arguments.return_type() == DataType::Float64
            && arguments.expr_fields.iter().all(|field| field.data_type().is_floating())
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Grouped { fraction: fraction(&arguments)?, lists: self.0.create_groups_accumulator(arguments)? }))
    }
}

#[derive(Debug)]
struct Values<T: Interpolated> {
    /// In the order of their rows, in which they leave a sliding frame.
    values: VecDeque<T::Native>,
    fraction: f64,
    is_distinct: bool,
    ty: DataType,
    result: DataType,
}

impl<T: Interpolated> Accumulator for Values<T> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for values in arguments.iter().take(1) {
            self.values.extend(canonical_nans(checked_cast(values, &self.ty)?).as_primitive::<T>().iter().flatten());
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let count = arguments.first().map_or(0, |values| values.len() - values.logical_null_count());
        self.values.drain(..count.min(self.values.len()));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = PrimitiveArray::<T>::from_iter_values(self.values.iter().copied()).with_data_type(self.ty.clone());
        Ok(vec![SingleRowListArrayBuilder::new(Arc::new(values)).build_list_scalar()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let mut lists =
            states.iter().filter_map(|state| state.as_list_opt::<i32>()).flat_map(|lists| lists.iter().flatten());
        lists.try_for_each(|values| self.update_batch(&[values]))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let value = percentile::<T>(self.values.clone().into(), self.fraction, self.is_distinct);
        ScalarValue::new_primitive::<T>(value, &self.ty)?.cast_to(&self.result)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.capacity() * size_of::<T::Native>()
    }
}

/// Leaves it to DataFusion to gather each group's doubles.
struct Grouped {
    lists: Box<dyn GroupsAccumulator>,
    fraction: f64,
}

impl GroupsAccumulator for Grouped {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.lists.update_batch(values, groups, filter, count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.lists.merge_batch(states, groups, count)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.lists.state(emit_to)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.lists.convert_to_state(values, filter)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let states = self.lists.state(emit_to)?;
        let lists = states.iter().filter_map(|state| state.as_list_opt::<i32>()).flat_map(|lists| lists.iter());
        let one = |values: Option<ArrayRef>| {
            let values = canonical_nans(values?).as_primitive_opt::<Float64Type>()?.iter().flatten().collect();
            percentile::<Float64Type>(values, self.fraction, false)
        };
        Ok(Arc::new(lists.map(one).collect::<PrimitiveArray<Float64Type>>()))
    }

    fn size(&self) -> usize {
        self.lists.size()
    }
}
