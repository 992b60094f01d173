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
//! - Rewrites of DataFusion's that change a result are prevented ([`barriers`], [`correlation`],
//!   [`dependencies`], [`filters`], [`null_safe`], [`repeated_projections`]).
//! - Keys that its operators fail on are restated ([`sort_keys`]).

mod aggregates;
mod arithmetic;
mod barriers;
mod calls;
mod checked;
mod coercion;
mod correlation;
mod decimal;
mod decimal_sum;
mod dependencies;
mod filters;
mod guards;
mod intervals;
mod now;
mod null_safe;
mod opaque;
mod operators;
mod repeated_projections;
mod series;
mod sliding;
mod sort_keys;
mod steps;
mod windows;
mod zeros;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::sql::sqlparser::ast::{self, TimezoneInfo};

pub(crate) use self::coercion::mark_explicit_cast;
pub(crate) use self::dependencies::DeclaredKeysPlanner;
pub(crate) use self::series::series;
#[cfg(feature = "distributed")]
pub(crate) use self::{
    checked::Chain, decimal_sum::decimal_sum, operators::Product, sliding::sliding, steps::StepFunction,
};
use crate::syntax::type_names::{geo_type, is_nanos, named_type};
use crate::table::{Primitive, UTC};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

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
    let coercion = rules.iter().position(|rule| rule.name() == "type_coercion").unwrap_or(0);
    rules.insert(coercion, Arc::new(coercion::PreferredTypes) as Arc<dyn AnalyzerRule + Send + Sync>);
    rules.insert(coercion, Arc::new(opaque::OpaqueValues));
    rules.insert(coercion, Arc::new(barriers::EmptySubqueries));
    rules.insert(coercion, Arc::new(windows::WindowArguments));
    rules.extend([
        Arc::new(correlation::SoundCorrelation) as _,
        Arc::new(calls::RightCalls) as _,
        Arc::new(windows::SoundFrames) as _,
        Arc::new(guards::Guards) as _,
        Arc::new(barriers::Barriers) as _,
        Arc::new(zeros::OneZero) as _,
        Arc::new(intervals::IntervalLengths) as _,
        Arc::new(arithmetic::ExactArithmetic) as _,
        Arc::new(aggregates::ExactAggregates) as _,
    ]);
    let optimizers = filters::install(dependencies::install(null_safe::install(state.optimizers().to_vec())));
    let mut optimizers = repeated_projections::install(optimizers);
    optimizers.push(Arc::new(sort_keys::SortKeys));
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
        if let Some(ours) = crate::functions::mended_aggregate(function) {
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

/// Rewrites one node's expressions from the leaves up, keeping the names of its columns.
pub(crate) fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let mut schema = merge_schema(&plan.inputs());
    if let LogicalPlan::TableScan(scan) = &plan {
        schema.merge(&DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?);
    }
    let names = NamePreserver::new(&plan);
    let column = |expr: Expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
    };
    plan.map_expressions(
        |expr| if matches!(expr, Expr::GroupingSet(_)) { expr.map_children(column) } else { column(expr) },
    )
}
