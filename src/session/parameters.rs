//! A statement's parameters.
//!
//! `DataFrame::with_param_values` puts the values into the plan and tells nobody. But a write that conflicts is bound
//! again from its text, and needs them again. So such a plan gets a [`Parameters`] node on top, which holds one
//! placeholder for each parameter. When the plan is analyzed, the node hands on what has taken their places.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::metadata::ScalarAndMetadata;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, ParamValues, Result as DataFusionResult, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use datafusion::optimizer::AnalyzerRule;

use crate::error::{Error, ErrorClass, Result};

/// A `$1` or a `$name` in a [`Statement`](crate::Statement).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    id: String,
    field: Option<FieldRef>,
}

impl Parameter {
    /// As it is written, without the `$`.
    pub fn name(&self) -> &str {
        self.id.strip_prefix('$').unwrap_or(&self.id)
    }

    /// `None` if nothing in the statement shows its type.
    pub fn data_type(&self) -> Option<&DataType> {
        self.field.as_ref().map(|field| field.data_type())
    }

    pub(super) fn unbound(&self) -> Error {
        Error::of(ErrorClass::UnboundParameter, format!("the parameter {} has no value", self.id))
    }
}

/// The numbered ones in order, and then the named ones by name.
pub(super) fn parameters_of(plan: &LogicalPlan) -> Result<Vec<Parameter>> {
    let mut found = BTreeMap::new();
    let mut note = |expr: &Expr| {
        if let Expr::Placeholder(Placeholder { id, field }) = expr {
            let position = id.trim_start_matches('$').parse().unwrap_or(usize::MAX);
            let known = found.entry((position, id.clone())).or_insert(None);
            *known = known.take().or_else(|| field.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(&mut note)))?;
    Ok(found.into_iter().map(|((_, id), field)| Parameter { id, field }).collect())
}

/// Puts the values into a plan. It fails if one is missing.
pub(super) fn bind(plan: LogicalPlan, values: &ParamValues) -> Result<LogicalPlan> {
    match parameters_of(&plan)?.iter().find(|parameter| values.get_placeholders_with_values(&parameter.id).is_err()) {
        Some(parameter) => Err(parameter.unbound()),
        None => Ok(plan.with_param_values(values.clone())?),
    }
}

type Receiver = Arc<dyn Fn(LogicalPlan, ParamValues) -> Result<LogicalPlan> + Send + Sync>;

/// Puts a node on top of `plan` that is replaced, once the parameters have values, by what `receive` makes of both.
pub(super) fn awaiting(
    plan: LogicalPlan,
    parameters: &[Parameter],
    receive: impl Fn(LogicalPlan, ParamValues) -> Result<LogicalPlan> + Send + Sync + 'static,
) -> LogicalPlan {
    let placeholder =
        |one: &Parameter| Expr::Placeholder(Placeholder::new_with_field(one.id.clone(), one.field.clone()));
    let values = parameters.iter().map(placeholder).collect();
    let node = Parameters { input: plan, parameters: parameters.to_vec(), values, receive: Arc::new(receive) };
    LogicalPlan::Extension(Extension { node: Arc::new(node) })
}

struct Parameters {
    input: LogicalPlan,
    parameters: Vec<Parameter>,
    /// For each parameter, its placeholder or the literal that has replaced it.
    values: Vec<Expr>,
    receive: Receiver,
}

impl Parameters {
    fn resolved(&self) -> Result<LogicalPlan> {
        let value = |(parameter, value): (&Parameter, &Expr)| match value.clone().unalias() {
            Expr::Literal(value, metadata) => {
                Ok((parameter.name().to_owned(), ScalarAndMetadata::new(value, metadata)))
            }
            _ => Err(parameter.unbound()),
        };
        let values = self.parameters.iter().zip(&self.values).map(value).collect::<Result<HashMap<_, _>>>()?;
        (self.receive)(self.input.clone(), ParamValues::Map(values))
    }
}

impl fmt::Debug for Parameters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_for_explain(f)
    }
}

impl PartialEq for Parameters {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.receive, &other.receive) && (&self.input, &self.values) == (&other.input, &other.values)
    }
}

impl Eq for Parameters {}

impl PartialOrd for Parameters {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl Hash for Parameters {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.input, &self.values).hash(state);
    }
}

impl UserDefinedLogicalNodeCore for Parameters {
    fn name(&self) -> &str {
        "Parameters"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        self.values.clone()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Parameters: {}", self.values.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }

    fn with_exprs_and_inputs(&self, values: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DataFusionResult<Self> {
        let input = inputs.pop().ok_or_else(|| internal_datafusion_err!("Parameters needs an input"))?;
        Ok(Self { input, parameters: self.parameters.clone(), values, receive: Arc::clone(&self.receive) })
    }
}

/// The first rule of the analyzer, so that no other meets a [`Parameters`] node.
#[derive(Debug)]
pub(super) struct TakeParameters;

fn as_parameters(plan: &LogicalPlan) -> Option<&Parameters> {
    if let LogicalPlan::Extension(Extension { node }) = plan { node.as_any().downcast_ref() } else { None }
}

impl AnalyzerRule for TakeParameters {
    fn name(&self) -> &str {
        "nunatak_parameters"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> DataFusionResult<LogicalPlan> {
        if !plan.exists(|node| Ok(as_parameters(node).is_some()))? {
            return Ok(plan);
        }
        let resolve = |node: LogicalPlan| match as_parameters(&node) {
            Some(parameters) => Ok(Transformed::yes(parameters.resolved()?)),
            // A value may have given a column below its type.
            None => node.recompute_schema().map(Transformed::no),
        };
        Ok(plan.transform_up(resolve)?.data)
    }
}
