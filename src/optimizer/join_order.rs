//! Chooses the order of inner joins, by always joining next the two parts that give the fewest rows.
//!
//! Estimates can be far off, so the order in which the query was written stays unless the new one looks much cheaper.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{self, BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, Literal};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use super::cardinality::{Estimate, FILTER_SELECTIVITY};

type Plan = Arc<dyn ExecutionPlan>;
type Expr = Arc<dyn PhysicalExpr>;
/// A bit for each input of the joins.
type Inputs = u64;

/// The new order must cost at most this share of the written one.
const MAX_COST_SHARE: f64 = 0.8;
/// A row that goes into a hash table costs as much as this many that probe it.
const BUILD_COST: f64 = 4.0;

#[derive(Debug)]
pub(super) struct JoinOrder;

impl PhysicalOptimizerRule for JoinOrder {
    fn name(&self) -> &str {
        "nunatak_join_order"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if config.optimizer.join_reordering { reordered(plan, false) } else { Ok(plan) }
    }
}

fn reordered(plan: Plan, is_below_join: bool) -> Result<Plan> {
    let is_join = movable(&plan).is_some();
    let is_inside = is_join || (is_below_join && picked_columns(&plan).is_some());
    let inputs =
        plan.children().into_iter().map(|input| reordered(Arc::clone(input), is_inside)).collect::<Result<_>>()?;
    let plan = replace_children_if_necessary(plan, inputs)?;
    let better = if is_join && !is_below_join { Graph::better_than(&plan)? } else { None };
    Ok(better.unwrap_or(plan))
}

/// Whether it can be computed for any row, also for one that an earlier join would have dropped.
fn cannot_fail(expr: &Expr, schema: &Schema) -> bool {
    use Operator::*;
    let is_safe = if let Some(test) = expr.downcast_ref::<BinaryExpr>() {
        matches!(test.op(), And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq)
    } else if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        *cast.cast_type() == DataType::Int64 && cast.expr().data_type(schema).is_ok_and(|ty| ty.is_signed_integer())
    } else {
        expr.is::<Column>() || expr.is::<Literal>() || expr.is::<InListExpr>() || expr.is::<expressions::IsNullExpr>()
    };
    is_safe && expr.children().into_iter().all(|part| cannot_fail(part, schema))
}

fn movable(plan: &Plan) -> Option<&HashJoinExec> {
    let join = plan.downcast_ref::<HashJoinExec>()?;
    let is_key = |key: &Expr, side: &Plan| collect_columns(key).len() == 1 && cannot_fail(key, &side.schema());
    let suits = *join.join_type() == JoinType::Inner
        && join.null_equality() == NullEquality::NullEqualsNothing
        && !join.contains_projection()
        && plan.fetch().is_none()
        && plan.dynamic_expressions_produced().is_empty()
        && join.on().iter().all(|(left, right)| is_key(left, join.left()) && is_key(right, join.right()))
        && join.filter().is_none_or(|filter| !is_volatile(filter.expression()));
    suits.then_some(join)
}

/// The input and the columns of a projection that computes nothing.
fn picked_columns(plan: &Plan) -> Option<(&Plan, Vec<usize>)> {
    let projection = plan.downcast_ref::<ProjectionExec>()?;
    let columns = projection.expr().iter().map(|own| own.expr.downcast_ref::<Column>().map(Column::index));
    Some((projection.input(), columns.collect::<Option<_>>()?))
}

fn has_movable_join(plan: &Plan) -> bool {
    movable(plan).is_some() || picked_columns(plan).is_some_and(|(input, _)| has_movable_join(input))
}

/// The columns of all inputs are numbered in one row, and the expressions here refer to those numbers.
#[derive(Default)]
struct Graph {
    inputs: Vec<(Plan, Estimate)>,
    /// Each with the input that it comes from, and its index there.
    columns: Vec<(FieldRef, usize, usize)>,
    keys: Vec<[(Expr, Inputs); 2]>,
    filters: Vec<Condition>,
    /// The share of all combinations of rows that each condition between these inputs leaves.
    selectivities: Vec<(Inputs, f64)>,
    /// The two sides of each join, as they were written.
    written: Vec<[Inputs; 2]>,
}

struct Condition {
    expr: Expr,
    /// One that can fail waits for all the inputs that it came after.
    needs: Inputs,
    can_fail: bool,
}

/// Some inputs, joined.
struct Part {
    plan: Plan,
    inputs: Inputs,
    columns: Vec<usize>,
}

impl Graph {
    fn better_than(plan: &Plan) -> Result<Option<Plan>> {
        let mut graph = Self::default();
        let Some((output, _)) = graph.add(plan).filter(|_| graph.inputs.len() > 2) else { return Ok(None) };
        graph.weigh();
        let Some(order) = graph.greedy_order() else { return Ok(None) };
        if graph.cost(&order) > MAX_COST_SHARE * graph.cost(&graph.written) {
            return Ok(None);
        }
        let mut parts: BTreeMap<_, _> = (0..graph.inputs.len()).map(|input| (1 << input, graph.part(input))).collect();
        for [left, right] in order {
            let Some((a, b)) = parts.remove(&left).zip(parts.remove(&right)) else { return Ok(None) };
            parts.insert(left | right, graph.join(a, b, &output)?);
        }
        let Some((_, whole)) = parts.pop_first() else { return Ok(None) };
        let names = plan.schema().fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        let columns = output
            .iter()
            .zip(names)
            .map(|(column, name)| Ok((graph.within(&graph.column(*column), &whole.columns)?, name)));
        let better: Plan = Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, whole.plan)?);
        Ok((better.schema() == plan.schema()).then_some(better))
    }

    fn column(&self, number: usize) -> Expr {
        Arc::new(Column::new(self.columns[number].0.name(), number))
    }

    /// `expr` with each column at the index that `place` gives for its present one.
    fn moved(&self, expr: &Expr, place: impl Fn(usize) -> Option<(usize, usize)>) -> Result<Expr> {
        let moved = Arc::clone(expr).transform_up(|part| {
            let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
            let Some((number, index)) = place(column.index()) else {
                return datafusion::common::internal_err!("a join has lost the column {column}");
            };
            Ok(Transformed::yes(Arc::new(Column::new(self.columns[number].0.name(), index)) as _))
        });
        Ok(moved?.data)
    }

    /// From the graph's numbers to the indexes in a plan that has these columns.
    fn within(&self, expr: &Expr, columns: &[usize]) -> Result<Expr> {
        self.moved(expr, |number| Some((number, columns.iter().position(|own| *own == number)?)))
    }

    /// The other way round. Also gives the inputs that it refers to.
    fn numbered(&self, expr: &Expr, columns: &[usize]) -> Option<(Expr, Inputs)> {
        let expr = self.moved(expr, |index| columns.get(index).map(|number| (*number, *number))).ok()?;
        let inputs = collect_columns(&expr).iter().fold(0, |all, column| all | 1 << self.columns[column.index()].1);
        Some((expr, inputs))
    }

    /// Gives the numbers of the plan's columns, and its inputs. `None` if they are too many, or one has no estimate.
    fn add(&mut self, plan: &Plan) -> Option<(Vec<usize>, Inputs)> {
        if let Some((input, picked)) = picked_columns(plan).filter(|_| has_movable_join(plan)) {
            let (columns, inputs) = self.add(input)?;
            return Some((picked.iter().map(|index| columns.get(*index).copied()).collect::<Option<_>>()?, inputs));
        }
        let Some(join) = movable(plan) else {
            let (input, first) = (self.inputs.len(), self.columns.len());
            self.inputs.push((Arc::clone(plan), Estimate::of(plan.as_ref())?));
            self.columns
                .extend(plan.schema().fields().iter().zip(0..).map(|(field, index)| (Arc::clone(field), input, index)));
            return Some(((first..self.columns.len()).collect(), Inputs::checked_shl(1, input as u32)?));
        };
        let ((left, left_inputs), (right, right_inputs)) = (self.add(join.left())?, self.add(join.right())?);
        for (a, b) in join.on() {
            self.keys.push([self.numbered(a, &left)?, self.numbered(b, &right)?]);
        }
        if let Some(filter) = join.filter() {
            let number =
                |own: &ColumnIndex| if own.side == JoinSide::Left { &left } else { &right }.get(own.index).copied();
            let columns: Vec<_> = filter.column_indices().iter().map(number).collect::<Option<_>>()?;
            let (expr, read) = self.numbered(filter.expression(), &columns)?;
            let can_fail = !cannot_fail(filter.expression(), filter.schema());
            let needs = if can_fail || read.count_ones() < 2 { left_inputs | right_inputs } else { read };
            self.filters.push(Condition { expr, needs, can_fail });
        }
        self.written.push([left_inputs, right_inputs]);
        Some(([left, right].concat(), left_inputs | right_inputs))
    }

    fn weigh(&mut self) {
        let mut by_pair = BTreeMap::<_, Vec<_>>::new();
        for [a, b] in &self.keys {
            let [a, b] = if a.1 < b.1 { [a, b] } else { [b, a] };
            let index = |key: &Expr| collect_columns(key).iter().next().map(|column| self.columns[column.index()].2);
            by_pair.entry([a.1, b.1]).or_default().push([index(&a.0), index(&b.0)]);
        }
        for (pair, keys) in by_pair {
            let [a, b] = pair.map(|input| &self.inputs[input.trailing_zeros() as usize].1);
            self.selectivities.push((pair[0] | pair[1], 1.0 / Estimate::key_values(a, b, &keys)));
        }
        self.selectivities.extend(self.filters.iter().map(|filter| (filter.needs, FILTER_SELECTIVITY)));
    }

    fn rows(&self, inputs: Inputs) -> f64 {
        let own = self
            .inputs
            .iter()
            .zip(0..)
            .filter(|(_, input)| inputs >> input & 1 == 1)
            .map(|((_, own), _)| own.rows.max(1.0));
        let shares = self.selectivities.iter().filter(|(needs, _)| needs & !inputs == 0).map(|(_, share)| *share);
        own.chain(shares).map(f64::ln).sum::<f64>().exp().max(1.0)
    }

    fn cost(&self, order: &[[Inputs; 2]]) -> f64 {
        let of_join = |[left, right]: &[Inputs; 2]| {
            let (a, b) = (self.rows(*left), self.rows(*right));
            BUILD_COST * a.min(b) + a.max(b) + self.rows(left | right)
        };
        order.iter().map(of_join).sum()
    }

    fn greedy_order(&self) -> Option<Vec<[Inputs; 2]>> {
        let (mut parts, mut order): (Vec<Inputs>, _) =
            ((0..self.inputs.len()).map(|input| 1 << input).collect(), Vec::new());
        while parts.len() > 1 {
            let part_of = |input: Inputs| parts.iter().copied().find(|part| part & input != 0);
            let pairs =
                self.keys.iter().filter_map(|[a, b]| Some([part_of(a.1)?, part_of(b.1)?])).filter(|[a, b]| a != b);
            let ([a, b], _) = pairs.map(|[a, b]| ([a, b], self.rows(a | b))).min_by(|a, b| a.1.total_cmp(&b.1))?;
            parts.retain(|part| part & (a | b) == 0);
            parts.push(a | b);
            order.push([a, b]);
        }
        Some(order)
    }

    fn part(&self, input: usize) -> Part {
        let columns = (0..self.columns.len()).filter(|number| self.columns[*number].1 == input).collect();
        Part { plan: Arc::clone(&self.inputs[input].0), inputs: 1 << input, columns }
    }

    fn join(&self, left: Part, right: Part, output: &[usize]) -> Result<Part> {
        let (inputs, columns) = (left.inputs | right.inputs, [&left.columns[..], &right.columns].concat());
        let (mut on, mut later) = (Vec::new(), Vec::new());
        for [a, b] in &self.keys {
            match [[a, b], [b, a]].into_iter().find(|[a, b]| a.1 & left.inputs != 0 && b.1 & right.inputs != 0) {
                Some([a, b]) => on.push((self.within(&a.0, &left.columns)?, self.within(&b.0, &right.columns)?)),
                None if (a.1 | b.1) & !inputs != 0 => later.extend([&a.0, &b.0]),
                None => {}
            }
        }
        later.extend(self.filters.iter().filter(|filter| filter.needs & !inputs != 0).map(|filter| &filter.expr));
        let filter = self.filter(&left, &right, &columns)?;
        let join =
            HashJoinExecBuilder::new(left.plan, right.plan, on, JoinType::Inner).with_filter(filter).build_exec()?;
        let needed: BTreeSet<_> = later
            .into_iter()
            .flat_map(collect_columns)
            .map(|column| column.index())
            .chain(output.iter().copied())
            .collect();
        let kept: Vec<_> = columns.iter().copied().filter(|number| needed.contains(number)).collect();
        let picked = kept
            .iter()
            .map(|number| Ok((self.within(&self.column(*number), &columns)?, self.columns[*number].0.name().clone())));
        let plan = Arc::new(ProjectionExec::try_new(picked.collect::<Result<Vec<_>>>()?, join)?);
        Ok(Part { plan, inputs, columns: kept })
    }

    /// The conditions that can first be tested when these parts are joined.
    fn filter(&self, left: &Part, right: &Part, columns: &[usize]) -> Result<Option<JoinFilter>> {
        let is_due = |own: &&Condition| {
            own.needs & !(left.inputs | right.inputs) == 0
                && own.needs & !left.inputs != 0
                && own.needs & !right.inputs != 0
        };
        let (risky, safe): (Vec<_>, Vec<_>) = self.filters.iter().filter(is_due).partition(|own| own.can_fail);
        let mut all = conjunction_opt(safe.into_iter().map(|own| Arc::clone(&own.expr)));
        for Condition { expr, .. } in risky {
            // AND would compute it for the rows that the earlier conditions drop.
            all = Some(match all {
                Some(earlier) => Arc::new(CaseExpr::try_new(None, vec![(earlier, Arc::clone(expr))], None)?),
                None => Arc::clone(expr),
            });
        }
        let Some(all) = all else { return Ok(None) };
        let read: BTreeSet<_> = collect_columns(&all).iter().map(Column::index).collect();
        let (places, numbers): (Vec<_>, Vec<_>) =
            columns.iter().copied().enumerate().filter(|(_, number)| read.contains(number)).unzip();
        let source = |place: usize| match place.checked_sub(left.columns.len()) {
            Some(index) => ColumnIndex { index, side: JoinSide::Right },
            None => ColumnIndex { index: place, side: JoinSide::Left },
        };
        let schema = Schema::new(numbers.iter().map(|number| Arc::clone(&self.columns[*number].0)).collect::<Vec<_>>());
        Ok(Some(JoinFilter::new(
            self.within(&all, &numbers)?,
            places.into_iter().map(source).collect(),
            Arc::new(schema),
        )))
    }
}
