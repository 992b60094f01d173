//! An aggregate of floats over a frame that slides. DataFusion subtracts each value that leaves the frame, which
//! cannot undo a NaN, or the digits that a huge value has pushed out.
//!
//! This keeps the frame in two parts. For each row of the older part it has the state of that row and those after
//! it, so a row leaves by dropping a state. When none is left, the newer part becomes the older one.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, ReversedUDAF, Signature};
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFunctionDefinition};
use datafusion::physical_expr::PhysicalExpr;

/// How the names begin of the aggregates that subtract. Each has a small state, and takes its rows in any order.
const SUBTRACTING: [&str; 7] = ["sum", "avg", "var", "stddev", "covar", "corr", "regr_"];

/// Gives a window call our aggregate, if it needs it. The call's types must be settled.
pub(crate) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let Expr::WindowFunction(call) = &mut expr else { return Transformed::no(expr) };
    // A frame that only grows is slid backwards if the rows come in the opposite order.
    let frame = &call.params.window_frame;
    let slides = !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded());
    let is_float = |argument: &Expr| argument.get_type(schema).is_ok_and(|ty| ty == DataType::Float64);
    match &mut call.fun {
        WindowFunctionDefinition::AggregateUDF(function)
            if slides
                && !call.params.distinct
                && call.params.args.iter().any(is_float)
                && let Some(ours) = sliding(function) =>
        {
            *function = ours;
            Transformed::yes(expr)
        }
        _ => Transformed::no(expr),
    }
}

/// `function` for a sliding frame of floats, if it needs one of its own.
pub(crate) fn sliding(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    let is_stock = || datafusion::functions_aggregate::all_default_aggregate_functions().contains(function);
    let subtracts = SUBTRACTING.iter().any(|start| function.name().starts_with(start)) && is_stock();
    subtracts.then(|| Arc::new(Sliding(Arc::clone(function)).into()))
}

/// DataFusion's function, where this is ours for it.
pub(crate) fn unwrapped(function: &AggregateUDF) -> &AggregateUDF {
    function.inner().downcast_ref::<Sliding>().map_or(function, |sliding| &sliding.0)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sliding(Arc<AggregateUDF>);

impl AggregateUDFImpl for Sliding {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn default_value(&self, ty: &DataType) -> Result<ScalarValue> {
        self.0.default_value(ty)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(arguments)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(arguments)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let call = Call {
            function: Arc::clone(&self.0),
            result: Arc::clone(&arguments.return_field),
            exprs: arguments.exprs.to_vec(),
            fields: arguments.expr_fields.to_vec(),
            schema: arguments.schema.clone(),
        };
        Ok(Box::new(Frame { older: Vec::new(), newer: call.accumulator()?, newer_rows: Vec::new(), call }))
    }
}

#[derive(Debug)]
struct Call {
    function: Arc<AggregateUDF>,
    result: FieldRef,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    fields: Vec<FieldRef>,
    schema: Schema,
}

impl Call {
    fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(AccumulatorArgs {
            return_field: Arc::clone(&self.result),
            schema: &self.schema,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.exprs,
            expr_fields: &self.fields,
        })
    }
}

#[derive(Debug)]
struct Frame {
    call: Call,
    /// The last is the state of the whole older part.
    older: Vec<Vec<ScalarValue>>,
    newer: Box<dyn Accumulator>,
    newer_rows: Vec<Vec<ArrayRef>>,
}

impl Frame {
    fn age(&mut self) -> Result<()> {
        let mut suffix = self.call.accumulator()?;
        while let Some(columns) = self.newer_rows.pop() {
            for row in (0..columns.first().map_or(0, |column| column.len())).rev() {
                suffix.update_batch(&columns.iter().map(|column| column.slice(row, 1)).collect::<Vec<_>>())?;
                self.older.push(suffix.state()?);
            }
        }
        self.newer = self.call.accumulator()?;
        Ok(())
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        // A slice would keep the whole of the window's buffer, which is copied as each batch arrives.
        let own = |column: &ArrayRef| {
            datafusion::arrow::array::make_array(datafusion::common::scalar::copy_array_data(&column.to_data()))
        };
        self.newer_rows.push(columns.iter().map(own).collect());
        self.newer.update_batch(columns)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for _ in 0..columns.first().map_or(0, |column| column.len()) {
            if self.older.is_empty() {
                self.age()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Some(older) = self.older.last() else { return self.newer.evaluate() };
        let both = older.iter().cloned().zip(self.newer.state()?).map(|(a, b)| ScalarValue::iter_to_array([a, b]));
        let mut whole = self.call.accumulator()?;
        whole.merge_batch(&both.collect::<Result<Vec<_>>>()?)?;
        whole.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a sliding frame has no state to hand on")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a sliding frame takes no state")
    }

    fn size(&self) -> usize {
        let state = self.older.last().map_or(0, |state| size_of_val(&state[..]));
        size_of_val(self) + self.older.len() * state + self.newer_rows.len() * 128 * self.call.fields.len()
    }
}
