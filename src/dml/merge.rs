//! MERGE: one join of source and target, and for each joined row the first clause that applies.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Filter, JoinType, LogicalPlan, LogicalPlanBuilder, Projection, lit,
};

use super::{Target, assign, default_value, sink};
use crate::error::Result;
use crate::table::RowCommand;
use crate::write::{Action, Layout};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Matching {
    Matched,
    NotMatchedByTarget,
    NotMatchedBySource,
}

/// Values are given by the index of their column.
pub(crate) enum ClauseAction {
    Insert(Vec<(usize, Expr)>),
    Update(Vec<(usize, Expr)>),
    Delete,
}

pub(crate) struct Clause {
    pub matching: Matching,
    pub condition: Option<Expr>,
    pub action: ClauseAction,
}

/// Two source rows that change one target row are caught by the writers, which see its position twice.
pub(crate) fn merge(
    target: &Target,
    source: LogicalPlan,
    on: Expr,
    clauses: &[Clause],
    state: &SessionState,
) -> Result<LogicalPlan> {
    let has = |matching| clauses.iter().any(|clause| clause.matching == matching);
    let join_type = match (has(Matching::NotMatchedByTarget), has(Matching::NotMatchedBySource)) {
        (false, false) => JoinType::Inner,
        (true, false) => JoinType::Left,
        (false, true) => JoinType::Right,
        (true, true) => JoinType::Full,
    };
    let unique_name = |purpose: &str| {
        let mut name = target.helper_name(purpose);
        while source.schema().has_column_with_unqualified_name(&name) {
            name.push('_');
        }
        name
    };
    let (marker, chosen) = (unique_name("_in_source"), unique_name("_clause"));
    let named = |name: &str| Expr::Column(Column::new_unqualified(name));
    let [file, position] = target.position();
    let (in_source, in_target) = (named(&marker).is_not_null(), position.clone().is_not_null());
    let applies = |(clause, index): (&Clause, i32)| {
        let matching = match clause.matching {
            Matching::Matched if has(Matching::NotMatchedBySource) => in_source.clone().and(in_target.clone()),
            Matching::Matched => in_target.clone(),
            Matching::NotMatchedByTarget => position.clone().is_null(),
            Matching::NotMatchedBySource => named(&marker).is_null(),
        };
        // A condition may fail on the rows of another kind, so it is not just ANDed on.
        let applies =
            clause.condition.clone().map_or(matching.clone(), |condition| case(None, vec![(matching, condition)]));
        (applies, lit(index))
    };
    let choice = case(None, clauses.iter().zip(0..).map(applies).collect());

    // The source is on the left, where it builds the hash table and its keys prune the target.
    let source =
        if has(Matching::NotMatchedBySource) { with_column(source, lit(true).alias(&marker))? } else { source };
    let joined = LogicalPlanBuilder::from(source).join_on(target.scan()?, join_type, [on])?.build()?;
    let changed = Filter::try_new(named(&chosen).is_not_null(), Arc::new(with_column(joined, choice.alias(&chosen))?))?;

    let rows: Vec<_> = clauses.iter().map(|clause| clause_row(target, &clause.action)).collect::<Result<_>>()?;
    let width = target.updated_row(&[])?.len();
    let column = |index: usize| {
        let branches: Vec<_> = rows
            .iter()
            .zip(0..)
            .filter_map(|(row, clause)| Some((lit::<i32>(clause), row.get(index)?.clone())))
            .collect();
        match &branches[..] {
            [] => null_column(target, index),
            [(_, value), others @ ..]
                if branches.len() == clauses.len() && others.iter().all(|(_, other)| other == value) =>
            {
                Ok(value.clone())
            }
            _ => Ok(case(Some(named(&chosen)), branches)),
        }
    };
    let mut columns = (0..width).map(column).collect::<Result<Vec<_>>>()?;
    let actions =
        clauses.iter().zip(0..).map(|(clause, index)| (lit::<i32>(index), lit(action(&clause.action) as i8))).collect();
    columns.extend([file, position, case(Some(named(&chosen)), actions)]);
    sink::write(
        target.write(RowCommand::Merge, Layout::Changes, state)?,
        projected(LogicalPlan::Filter(changed), target.name_changes(columns))?,
    )
}

fn action(action: &ClauseAction) -> Action {
    match action {
        ClauseAction::Insert(_) => Action::Insert,
        ClauseAction::Update(_) => Action::Update,
        ClauseAction::Delete => Action::Delete,
    }
}

/// The values that a clause writes. A deleted row has none, and a new row has no lineage.
fn clause_row(target: &Target, action: &ClauseAction) -> Result<Vec<Expr>> {
    match action {
        ClauseAction::Delete => Ok(Vec::new()),
        ClauseAction::Update(values) => target.updated_row(values),
        ClauseAction::Insert(values) => {
            let value = |(index, field)| match values.iter().find(|(assigned, _)| *assigned == index) {
                Some((_, value)) => Ok(assign(value.clone(), field, target.zone())),
                None => default_value(field, target.zone()),
            };
            target.fields().iter().enumerate().map(value).collect()
        }
    }
}

pub(super) fn null_column(target: &Target, index: usize) -> Result<Expr> {
    Ok(lit(match target.fields().get(index) {
        Some(field) => ScalarValue::try_new_null(&field.ty.to_arrow(target.zone()))?,
        None => ScalarValue::Int64(None),
    }))
}

fn case(operand: Option<Expr>, branches: Vec<(Expr, Expr)>) -> Expr {
    Expr::Case(Case::new(
        operand.map(Box::new),
        branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect(),
        None,
    ))
}

/// `LogicalPlanBuilder` would look each name up again, which takes long in a wide table.
fn projected(plan: LogicalPlan, columns: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(plan))?))
}

fn with_column(plan: LogicalPlan, column: Expr) -> Result<LogicalPlan> {
    let (qualifier, field) = column.to_field(plan.schema())?;
    let fields =
        plan.schema().iter().map(|(table, field)| (table.cloned(), Arc::clone(field))).chain([(qualifier, field)]);
    let schema = DFSchema::new_with_metadata(fields.collect(), plan.schema().metadata().clone())?;
    let columns = plan.schema().columns().into_iter().map(Expr::Column).chain([column]).collect();
    Ok(LogicalPlan::Projection(Projection::try_new_with_schema(columns, Arc::new(plan), Arc::new(schema))?))
}
