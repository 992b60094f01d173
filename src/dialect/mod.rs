//! Every place where our SQL means something other than DataFusion's.
//!
//! - Timestamps are microseconds, and the session zone is UTC unless set (here, in [`now`] and in [`series`]).
//! - `1.10` is an exact decimal, which gives way to a float that it meets ([`coercion`]).
//! - Arithmetic fails on overflow and rounds a decimal, and every NaN is the same, highest, value
//!   ([`arithmetic`], [`operators`], [`aggregates`]).
//! - -0.0 equals 0.0 ([`zeros`]), intervals compare by length ([`intervals`]),
//!   and AND and OR guard what follows them ([`guards`]).
//! - Some casts and functions are replaced by ours ([`calls`]), also in windows ([`windows`]).
//! - Variants and geometries have casts of their own, and variants no order or equality ([`opaque`]).
//!
//! The rules of [`upstream`] are installed here too, since some must run between these.

mod aggregates;
mod arithmetic;
mod calls;
mod checked;
mod coercion;
mod decimal_sum;
mod guards;
mod intervals;
mod now;
mod opaque;
mod operators;
mod series;
mod steps;
mod union_order;
mod windows;
mod zeros;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::{self, TimezoneInfo};

pub(crate) use self::checked::long_chain;
pub(crate) use self::coercion::{settled, settled_union, unify, unify_elements};
pub(crate) use self::operators::is_own_product;
pub(crate) use self::series::series;
pub(crate) use self::union_order::UnionOrder;
#[cfg(feature = "distributed")]
pub(crate) use self::{checked::Chain, decimal_sum::decimal_sum, operators::Product, steps::StepFunction};
use crate::syntax::type_names::{geo_type, is_nanos, named_type};
use crate::table::{Primitive, UTC};
use crate::upstream::{self, Failures, Stock};

pub(crate) const FAILURES: Failures =
    Failures { can_fail: guards::can_fail, needs_guard: guards::needs_guard, guarded_by: guards::guarded_by };

pub(crate) fn install(mut state: SessionState) -> SessionStateBuilder {
    let options = state.config_mut().options_mut();
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.collect_spans = true;
    // The check fails a query if only the logical plan can tell that a CASE is never NULL.
    options.execution.skip_physical_aggregate_schema_check = true;
    options.execution.time_zone.get_or_insert_with(|| UTC.to_owned());
    let functions = crate::functions::all(options);
    let now = Arc::new(now::function(options));
    let options = options.clone();
    let mut rules = state.analyzer().rules.clone();
    let coercion = rules.iter().position(|rule| Stock::TypeCoercion.is(rule.name())).unwrap_or(0);
    rules.insert(coercion, Arc::new(coercion::PreferredTypes) as Arc<dyn AnalyzerRule + Send + Sync>);
    rules.insert(coercion, Arc::new(opaque::OpaqueValues));
    rules.insert(coercion, Arc::new(upstream::EmptySubqueries));
    rules.insert(coercion, Arc::new(windows::WindowArguments));
    rules.extend([
        Arc::new(calls::RightCalls) as _,
        Arc::new(windows::SoundFrames) as _,
        Arc::new(upstream::CopiedOperands(FAILURES)) as _,
        Arc::new(guards::Guards) as _,
        Arc::new(upstream::Shields(FAILURES)) as _,
        Arc::new(zeros::OneZero) as _,
        Arc::new(intervals::IntervalLengths) as _,
        Arc::new(arithmetic::ExactArithmetic) as _,
        Arc::new(aggregates::ExactAggregates) as _,
        Arc::new(upstream::DeepProjections) as _,
    ]);
    let optimizers = upstream::logical_rules(state.optimizers().to_vec(), FAILURES);
    let mut builder =
        SessionStateBuilder::new_from_existing(state).with_analyzer_rules(rules).with_optimizer_rules(optimizers);
    // An application's own functions come later, and so keep their names.
    builder.scalar_functions().get_or_insert_default().splice(..0, functions);
    for function in builder.scalar_functions().iter_mut().flatten() {
        if function.inner().is::<datafusion::functions::datetime::now::NowFunc>() {
            *function = Arc::clone(&now);
        } else if let Some(ours) = crate::functions::mended(function, &options) {
            *function = ours;
        }
    }
    for function in builder.aggregate_functions().iter_mut().flatten() {
        if let Some(ours) = upstream::functions::mended_aggregate(function) {
            *function = ours;
        }
    }
    builder.expr_planners().get_or_insert_default().push(Arc::new(operators::Operators));
    builder
}

/// The types of casts and literals.
#[derive(Debug)]
pub(crate) struct Types {
    pub zone: Arc<str>,
}

impl TypePlanner for Types {
    fn plan_type(&self, ty: &ast::DataType) -> Result<Option<DataType>> {
        use ast::DataType::*;
        let timestamp = |digits: &Option<u64>, zoned| Primitive::Timestamp { nanos: is_nanos(*digits), zoned };
        let ty = match ty {
            // DataFusion's own meaning of these cuts the value to whole seconds or milliseconds.
            Timestamp(Some(0 | 3), _) => None,
            Timestamp(digits, zone) => {
                Some(timestamp(digits, matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone)))
            }
            TimestampNtz(digits) | Datetime(digits) => Some(timestamp(digits, false)),
            Time(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
                return Ok(Some(DataType::Time64(TimeUnit::Microsecond)));
            }
            Binary(_) | Varbinary(_) | Blob(_) => Some(Primitive::Binary),
            Custom(name, arguments) => match name.to_string().to_uppercase().as_str() {
                name @ ("GEOMETRY" | "GEOGRAPHY") => Some(Primitive::Geo(geo_type(name, arguments)?)),
                name => named_type(name).filter(|_| arguments.is_empty()),
            },
            _ => None,
        };
        Ok(ty.map(|ty| ty.to_arrow(&self.zone)))
    }
}
