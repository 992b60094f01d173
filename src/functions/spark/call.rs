//! A call that is being bound, and the typed expressions that go into it and come out of it.

use std::panic::Location;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ExprSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, Literal, ScalarUDF, Volatility, lit};

use super::interval_text::Units;
use super::kernel::{Args, Kernel};
use super::time::{DAY, Zone};
use super::types::{self, name_of};
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::dialect::Language;
use crate::table::zone::time_zone;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan, Projection};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;

#[derive(Debug, Clone)]
pub(crate) struct Typed {
    pub expr: Expr,
    pub ty: DataType,
    /// Of an interval that has fewer than all the units of its kind.
    pub(super) units: Option<Units>,
    /// The length of a column that is a CHAR.
    pub(super) padding: Option<i32>,
}

impl Typed {
    pub fn of(expr: Expr, schema: &dyn ExprSchema) -> Result<Self> {
        let ty = expr.get_type(schema)?;
        let units = if types::is_interval(&ty) { Units::of_field(&expr.to_field(schema)?.1) } else { None };
        let is_text_column = ty.is_string() && matches!(expr, Expr::Column(_) | Expr::OuterReferenceColumn(..));
        let field = is_text_column.then(|| expr.to_field(schema)).transpose()?;
        let padding = field.and_then(|(_, field)| field.metadata().get(crate::table::schema::PADDING)?.parse().ok());
        Ok(Self { expr, ty, units, padding })
    }

    pub fn new(expr: Expr, ty: DataType) -> Self {
        Self { expr, ty, units: None, padding: None }
    }

    pub fn scalar(value: ScalarValue) -> Self {
        let ty = value.data_type();
        Self::new(lit(value), ty)
    }

    pub fn literal(value: impl Literal) -> Self {
        Self::scalar(value.lit().as_literal().cloned().unwrap_or(ScalarValue::Null))
    }

    pub fn text(text: &str) -> Self {
        Self::scalar(ScalarValue::Utf8View(Some(text.to_owned())))
    }

    pub fn null() -> Self {
        Self::scalar(ScalarValue::Null)
    }

    pub fn type_name(&self) -> String {
        name_of(&self.ty, self.units)
    }

    /// For a kernel that gives another result each time.
    pub(super) fn volatile(self) -> Self {
        Self { expr: Kernel::changed(self.expr, |kernel| kernel.signature.volatility = Volatility::Volatile), ..self }
    }

    /// For a kernel whose result never falls as its argument grows.
    pub(super) fn with_preimage(
        self,
        range: impl Fn(&ScalarValue) -> Option<[ScalarValue; 2]> + Send + Sync + 'static,
    ) -> Self {
        Self { expr: Kernel::changed(self.expr, |kernel| kernel.preimage = Some(Arc::new(range))), ..self }
    }

    pub fn condition(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub(super) fn units(&self) -> Units {
        self.units.unwrap_or(Units::all_of(&self.ty))
    }

    /// Gives NULL for the rows on which its outermost kernel fails.
    pub(super) fn leniently(self) -> Self {
        Self { expr: Kernel::changed(self.expr, |kernel| kernel.is_lenient = true), ..self }
    }

    /// For the result of a kernel.
    pub(super) fn in_units(self, units: Units) -> Self {
        let units = Some(units).filter(|units| *units != Units::all_of(&self.ty));
        Self { expr: Kernel::changed(self.expr, |kernel| kernel.units = units), units, ..self }
    }
}

/// What all calls of a statement share.
pub(crate) struct Context<'a> {
    pub(super) state: &'a SessionState,
    pub(super) zone: Zone,
    /// Whether ANSI mode is off.
    pub(super) is_legacy: bool,
}

impl<'a> Context<'a> {
    pub fn new(state: &'a SessionState) -> Result<Self> {
        let context = Self { state, zone: Zone::named(time_zone(state.config_options()))?, is_legacy: false };
        Ok(context.in_language(Language::of(state.config_options())))
    }

    /// That of a view may differ from the session's.
    pub fn in_language(self, language: Language) -> Self {
        Self { is_legacy: language.is_legacy && language.is_spark(), ..self }
    }

    /// The value of an expression that has no columns.
    fn value_of(&self, expr: Expr) -> Result<ScalarValue> {
        if let Some(value) = expr.as_literal() {
            return Ok(value.clone());
        }
        let no_columns = Arc::new(DFSchema::empty());
        let row = RecordBatch::try_new_with_options(
            Arc::clone(no_columns.inner()),
            Vec::new(),
            &RecordBatchOptions::new().with_row_count(Some(1)),
        )?;
        Ok(ScalarValue::try_from_array(&self.compiled(expr, &no_columns)?.evaluate(&row)?.into_array(1)?, 0)?)
    }

    /// It goes through the analyzer as it would in a plan, which makes its arithmetic exact.
    pub(super) fn compiled(&self, expr: Expr, columns: &Arc<DFSchema>) -> Result<Arc<dyn PhysicalExpr>> {
        let state = self.state;
        let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::clone(columns) });
        let plan = LogicalPlan::Projection(Projection::try_new(vec![expr.alias("value")], Arc::new(rows))?);
        let expr = state
            .analyzer()
            .execute_and_check(plan, state.config_options(), |_, _| {})?
            .expressions()
            .pop()
            .unwrap_or_default();
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(columns))
            .with_config_options(Arc::clone(state.config_options()));
        let context =
            context.with_query_execution_start_time(state.execution_props().query_execution_start_time).build();
        Ok(state.create_physical_expr(ExprSimplifier::new(context).simplify(expr.unalias())?, columns)?)
    }

    /// A constant as its value, in the same type.
    pub fn folded(&self, value: Typed) -> Result<Typed> {
        if value.expr.any_column_refs() || value.expr.contains_outer() {
            return Err(Error::of(ErrorClass::TypeMismatch, "this needs a constant, and no column"));
        }
        self.cast_like(Typed::scalar(self.value_of(value.expr.clone())?), &value)
    }

    /// The offset of a window's frame as DataFusion reads it for a key of type `key`, and whether it is negative.
    pub fn frame_offset(&self, offset: Typed, key: &DataType) -> Result<(String, bool)> {
        let (count, unit) = match self.value_of(offset.expr)? {
            ScalarValue::IntervalYearMonth(Some(months)) => (months.to_string(), " months"),
            ScalarValue::DurationMicrosecond(Some(micros)) if micros % DAY == 0 => {
                ((micros / DAY).to_string(), " days")
            }
            ScalarValue::DurationMicrosecond(Some(micros)) => (micros.to_string(), " microseconds"),
            number if number.data_type().is_numeric() && !number.is_null() => (
                datafusion::arrow::util::display::array_value_to_string(&number.to_array()?, 0)?,
                if *key == DataType::Date32 { " days" } else { "" },
            ),
            _ => return Err(Error::of(ErrorClass::TypeMismatch, "the offset of a frame is a number or an interval")),
        };
        Ok((format!("{}{unit}", count.trim_start_matches('-')), count.starts_with('-')))
    }

    pub fn apply(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        super::find(name).ok_or_else(|| Error::internal(format!("Spark's {name} is missing")))?.apply(self, args)
    }

    pub(super) fn timestamp(&self) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::clone(&self.zone.name)))
    }

    /// A function of the session's own.
    pub(super) fn stock(&self, name: &str, args: Vec<Typed>, ty: DataType) -> Result<Typed> {
        let missing = || {
            Error::of(ErrorClass::RoutineNotFound, format!("this needs the function {name}, which the session lacks"))
        };
        let function = self.state.scalar_functions().get(name).ok_or_else(missing)?;
        Ok(Typed::new(function.call(args.into_iter().map(|one| one.expr).collect()), ty))
    }
}

#[derive(Clone)]
pub(crate) struct Call<'a> {
    pub(super) name: &'a str,
    pub(super) args: Vec<Typed>,
    pub(super) context: &'a Context<'a>,
    /// What a kernel may have taken in besides its arguments. It tells two kernels of one name apart.
    pub(super) constants: String,
}

impl<'a> Call<'a> {
    pub fn new(name: &'a str, args: Vec<Typed>, context: &'a Context<'a>) -> Self {
        let describe = |one: &Typed| format!("{:?} {:?} {:?}", one.ty, one.units, one.expr.as_literal());
        Self { name, constants: args.iter().map(describe).collect(), args, context }
    }

    pub(super) fn ty(&self, place: usize) -> &DataType {
        self.args.get(place).map_or(&DataType::Null, |one| &one.ty)
    }

    pub(super) fn arg(&self, place: usize) -> Typed {
        self.args.get(place).cloned().unwrap_or_else(Typed::null)
    }

    pub(super) fn with(&self, args: Vec<Typed>) -> Self {
        Self { name: self.name, args, context: self.context, constants: self.constants.clone() }
    }

    /// Gives the argument at `place` a value, if the call ends just before it.
    pub(super) fn or(mut self, place: usize, default: Typed) -> Self {
        if self.args.len() == place {
            self.args.push(default);
        }
        self
    }

    pub(super) fn apply<const N: usize>(&self, name: &str, args: [Typed; N]) -> Result<Typed> {
        self.context.apply(name, args.into())
    }

    /// Whether a bad value gives NULL.
    pub(super) fn is_lenient(&self) -> bool {
        self.name.starts_with("try_") || self.context.is_legacy
    }

    pub(super) fn leniently_if_asked(&self, result: Typed) -> Typed {
        if self.is_lenient() { result.leniently() } else { result }
    }

    /// An application gives it its value later, so its type is not known.
    pub(super) fn has_parameter(&self) -> bool {
        self.args.iter().any(|one| matches!(one.expr, Expr::Placeholder(_)))
    }

    pub(super) fn mismatch(&self) -> Error {
        let types = self.args.iter().map(|one| name_of(&one.ty, one.units)).collect::<Vec<_>>().join(", ");
        Error::of(ErrorClass::TypeMismatch, format!("{} cannot take arguments of the types ({types})", self.name))
    }

    /// An argument with the cast that Spark adds where a function expects `ty`.
    pub(super) fn to(&self, place: usize, ty: &DataType) -> Result<Typed> {
        match types::casts_implicitly(self.ty(place), ty) {
            true => self.context.cast(self.arg(place), ty),
            false => Err(self.mismatch()),
        }
    }

    pub(super) fn all_to(&self, ty: &DataType) -> Result<Vec<Typed>> {
        (0..self.args.len()).map(|place| self.to(place, ty)).collect()
    }

    /// These arguments in their common type.
    pub(super) fn unified(&self, places: impl IntoIterator<Item = usize>) -> Result<Vec<Typed>> {
        self.context.unified(places.into_iter().map(|place| self.arg(place)).collect())?.ok_or_else(|| self.mismatch())
    }

    /// Puts the value of an argument that must be a constant in its place.
    pub(super) fn constant(&mut self, place: usize) -> Result<ScalarValue> {
        let expr = self.arg(place).expr;
        if expr.any_column_refs() || expr.contains_outer() || expr.is_volatile() {
            return Err(Error::of(
                ErrorClass::TypeMismatch,
                format!("argument {} of {} must be a constant", place + 1, self.name),
            ));
        }
        let value = self.context.value_of(expr)?;
        self.constants += &format!("{value:?}");
        Ok(value)
    }

    pub(super) fn constant_text(&mut self, place: usize) -> Result<String> {
        self.constant(place)?.try_as_str().flatten().map(str::to_owned).ok_or_else(|| self.mismatch())
    }

    /// Whether the call's times have no zone.
    pub(super) fn is_local(&self) -> bool {
        let has = |is_zoned| {
            self.args.iter().any(|one| matches!(&one.ty, DataType::Timestamp(_, zone) if zone.is_some() == is_zoned))
        };
        has(false) && !has(true)
    }

    /// The zone in which the call's timestamps show their clock times.
    pub(super) fn zone(&self) -> Zone {
        if self.is_local() { Zone::utc() } else { self.context.zone.clone() }
    }

    /// A call of `run` on whole arrays.
    #[track_caller]
    pub(super) fn kernel(
        &self,
        args: Vec<Typed>,
        ty: DataType,
        run: impl Fn(&Args) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Typed {
        let identity =
            format!("{} {} {} {}", Location::caller(), self.context.zone.name, self.context.is_legacy, self.constants);
        let kernel = Kernel::new(self.name, identity, ty.clone(), Arc::new(run));
        Typed::new(ScalarUDF::new_from_impl(kernel).call(args.into_iter().map(|one| one.expr).collect()), ty)
    }
}
