//! Computes a correlated plan for all outer rows at once.
//!
//! Each row of the result gets a *key* for each outer column, which says for which outer value it was computed. The keys
//! come in at the leaves, and each node above treats every key value apart: an aggregate groups by the keys, a window is
//! partitioned by them, and a LIMIT counts within them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Column;
use datafusion::common::tree_node::TreeNode;
use datafusion::functions::expr_fn::coalesce;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::grouping::grouping_udaf;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, GroupingSet, Join, JoinType, Limit, LogicalPlan};
use datafusion::logical_expr::{LogicalPlanBuilder, Operator, RecursiveQuery, SubqueryAlias, cast, lit, try_cast};

use super::domain::{as_key, from_key, is_plain, narrowed, source};
use super::{Decorrelator, any_expression, any_part, below, correlation};
use crate::bind::identity::Identities;
use crate::bind::plans::round_of;
use crate::bind::plans::{self, is_not_distinct, named, outer_column, replace, row_number, value_of, values_of};
use crate::error::{Error, Result};
use crate::optimizer::Shared;

#[derive(Clone)]
pub(super) struct Keyed {
    /// It has the columns of the correlated plan, and the keys.
    pub plan: LogicalPlan,
    pub keys: Vec<Column>,
}

pub(super) struct Pusher<'a> {
    identities: &'a Identities,
    guards: &'a [Expr],
    /// Once a domain is read from it, it is made repeatable.
    outer: &'a mut LogicalPlan,
    /// Those of `outer` that the correlated plan refers to, in the order of the keys.
    columns: Vec<Column>,
    types: Vec<DataType>,
    /// The rows that the domain is read from. Until it is needed, no key is ever NULL.
    source: Option<LogicalPlan>,
    /// The recursive queries that the walk is in. The rows of their rounds carry the keys.
    rounds: Vec<String>,
    /// By their ids before they got keys.
    shared: HashMap<u64, Keyed>,
}

impl Decorrelator<'_> {
    /// `rows` for all rows of `outer`, and the conditions that join each to its own.
    pub(super) fn for_each_row(self, outer: &mut LogicalPlan, rows: &LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
        let mut pusher = Pusher::new(self, outer, rows)?;
        let keyed = pusher.push(rows)?;
        Ok((keyed.plan, pusher.same_keys(&keyed.keys)?))
    }
}

/// Whether equal values of these types are also the same value, so that one can stand in for the other.
fn equal_means_same(inner: &DataType, outer: &DataType) -> bool {
    (inner == outer && is_plain(inner))
        || (inner.is_integer() && outer.is_integer())
        || (inner.is_string() && outer.is_string())
}

/// A parameter's type is known only with its value, and so is that of a column which is computed from it.
fn has_open_types(plan: &LogicalPlan) -> bool {
    let is_open = |node: &LogicalPlan| {
        !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_))
            && any_expression(node, |part| matches!(part, Expr::Placeholder(_)))
    };
    plan.exists(|node| Ok(is_open(node))).unwrap_or(true)
}

impl<'a> Pusher<'a> {
    pub fn new(
        Decorrelator { identities, guards }: Decorrelator<'a>,
        outer: &'a mut LogicalPlan,
        correlated: &LogicalPlan,
    ) -> Result<Self> {
        let columns = correlation(correlated, outer.schema());
        let types =
            columns.iter().map(|column| Ok(value_of(column).get_type(outer.schema())?)).collect::<Result<_>>()?;
        Ok(Self { identities, guards, outer, columns, types, source: None, rounds: Vec::new(), shared: HashMap::new() })
    }

    /// Of the outer rows.
    fn outer_keys(&self) -> Result<Vec<Expr>> {
        self.columns.iter().zip(&self.types).map(|(column, ty)| as_key(column, ty)).collect()
    }

    pub fn same_keys(&self, keys: &[Column]) -> Result<Vec<Expr>> {
        let same = if self.source.is_some() { is_not_distinct } else { Expr::eq };
        Ok(self.outer_keys()?.into_iter().zip(keys).map(|(own, key)| same(own, value_of(key))).collect())
    }

    /// Puts the keys in place of the outer columns.
    pub fn on_keys(&self, expr: Expr, keys: &[Column]) -> Result<Expr> {
        let values = keys.iter().zip(&self.types).map(|(key, ty)| from_key(key, ty)).collect::<Result<Vec<_>>>()?;
        replace(expr, |part| values.get(self.place_of(part)?).cloned())
    }

    fn all_on_keys(&self, exprs: &[Expr], keys: &[Column]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.on_keys(expr.clone(), keys)).collect()
    }

    fn place_of(&self, expr: &Expr) -> Option<usize> {
        outer_column(expr).and_then(|column| self.columns.iter().position(|own| own == column))
    }

    fn is_correlated(&self, plan: &LogicalPlan) -> bool {
        let has_keys =
            |node: &LogicalPlan| round_of(node).is_some_and(|name| self.rounds.iter().any(|own| own == name));
        plan.exists(|node| Ok(has_keys(node) || any_expression(node, |part| self.place_of(part).is_some())))
            .unwrap_or(true)
    }

    fn fresh_keys(&self) -> Vec<Column> {
        self.columns.iter().map(|column| self.identities.fresh(&column.name)).collect()
    }

    fn domain(&mut self) -> Result<Keyed> {
        let rows = match self.source.take() {
            Some(known) => known,
            None => self
                .guards
                .iter()
                .try_fold(source(self.outer, &self.columns)?, |rows, guard| narrowed(rows, [guard]))?,
        };
        let keys = self.fresh_keys();
        let values = self.outer_keys()?.into_iter().zip(&keys).map(|(value, key)| named(value, key)).collect();
        let values = plans::project(self.source.insert(rows).clone(), values)?;
        Ok(Keyed { plan: plans::aggregate(values, values_of(&keys), Vec::new())?, keys })
    }

    pub fn push(&mut self, plan: &LogicalPlan) -> Result<Keyed> {
        if self.columns.is_empty() {
            return Ok(Keyed { plan: plan.clone(), keys: Vec::new() });
        }
        if !self.is_correlated(plan) {
            let Keyed { plan: values, keys } = self.domain()?;
            return Ok(Keyed { plan: plans::join(plan.clone(), values, JoinType::Inner, [])?, keys });
        }
        let input = match plan {
            LogicalPlan::Filter(filter) => return self.filter(&filter.input, filter.predicate.clone()),
            LogicalPlan::Join(join) => return self.join(join),
            LogicalPlan::Aggregate(aggregate) => return self.aggregate(aggregate),
            LogicalPlan::Limit(limit) => return self.limit(limit),
            LogicalPlan::Sort(sort) => return self.push(&sort.input),
            LogicalPlan::Union(union) => return self.union(plan, &union.inputs),
            LogicalPlan::Projection(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::SubqueryAlias(_) => plan.inputs()[0],
            LogicalPlan::RecursiveQuery(query) => return self.recursion(query),
            _ if let Some(name) = round_of(plan) => return self.last_round(plan, name),
            _ if let Some(shared) = Shared::of(plan) => return self.shared(shared),
            _ => return Err(Error::unsupported("this kind of table cannot refer to an outer row")),
        };
        let Keyed { plan: input, mut keys } = self.push(input)?;
        let plan = match plan {
            LogicalPlan::Projection(projection) => {
                plans::project(input, [self.all_on_keys(&projection.expr, &keys)?, values_of(&keys)].concat())?
            }
            LogicalPlan::Window(window) => {
                let mut calls = self.all_on_keys(&window.window_expr, &keys)?;
                for call in &mut calls {
                    if let Expr::WindowFunction(call) = without_alias(call) {
                        call.params.partition_by.splice(..0, values_of(&keys));
                    }
                }
                plans::window(input, calls)?
            }
            LogicalPlan::Unnest(unnest) => LogicalPlanBuilder::from(input)
                .unnest_columns_with_options(unnest.exec_columns.clone(), unnest.options.clone())?
                .build()?,
            LogicalPlan::SubqueryAlias(alias) => {
                keys = keys.into_iter().map(|key| Column::new(Some(alias.alias.clone()), key.name)).collect();
                LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(input), alias.alias.clone())?)
            }
            _ => input,
        };
        Ok(Keyed { plan, keys })
    }

    fn filter(&mut self, input: &LogicalPlan, condition: Expr) -> Result<Keyed> {
        let conditions = split_conjunction_owned(condition);
        // Where each outer column must equal an inner value, that value is the key, and no domain is needed.
        let equal_value = |place| {
            conditions.iter().enumerate().find_map(|(index, one)| Some((index, self.equal_value(one, place, input)?)))
        };
        let equal: Option<Vec<_>> = (0..self.columns.len()).map(equal_value).collect();
        let Some(equal) =
            equal.filter(|_| !self.is_correlated(input) && !has_open_types(input) && !has_open_types(self.outer))
        else {
            let Keyed { plan, keys } = self.push(input)?;
            return Ok(Keyed { plan: plans::filter(plan, self.all_on_keys(&conditions, &keys)?)?, keys });
        };
        let keys = self.fresh_keys();
        let others = conditions.iter().enumerate().filter(|(index, _)| equal.iter().all(|(used, _)| used != index));
        let (correlated, own): (Vec<_>, Vec<_>) =
            others.map(|(_, one)| one.clone()).partition(|one| any_part(one, |part| self.place_of(part).is_some()));
        let plan = plans::extend(
            plans::filter(input.clone(), own)?,
            equal.into_iter().zip(&keys).map(|((_, value), key)| named(value, key)),
        )?;
        let has_keys = keys.iter().map(|key| value_of(key).is_not_null());
        Ok(Keyed { plan: plans::filter(plan, has_keys.chain(self.all_on_keys(&correlated, &keys)?))?, keys })
    }

    /// The inner value that `condition` equates with the outer column at `place`, in that column's type.
    fn equal_value(&self, condition: &Expr, place: usize, input: &LogicalPlan) -> Option<Expr> {
        let Expr::BinaryExpr(both) = condition else { return None };
        let sides = [(&both.left, &both.right), (&both.right, &both.left)];
        let (_, inner) =
            sides.into_iter().find(|(outer, _)| both.op == Operator::Eq && self.place_of(outer) == Some(place))?;
        if any_part(inner, |part| self.place_of(part).is_some() || part.is_volatile_node()) {
            return None;
        }
        let (own, wanted) = (inner.get_type(input.schema()).ok()?, self.types[place].clone());
        let inner = equal_means_same(&own, &wanted).then(|| (**inner).clone())?;
        Some(if own == wanted { inner } else { try_cast(inner, wanted) })
    }

    fn join(&mut self, join: &Join) -> Result<Keyed> {
        use JoinType::*;
        let (left, right) = (self.is_correlated(&join.left), self.is_correlated(&join.right));
        let rebuilt = |left, right, filter| {
            let (kind, nulls) = (join.join_type, join.null_equality);
            Join::try_new(
                Arc::new(left),
                Arc::new(right),
                join.on.clone(),
                filter,
                kind,
                join.join_constraint,
                nulls,
                join.null_aware,
            )
            .map(LogicalPlan::Join)
        };
        let unchanged = |side: &Arc<LogicalPlan>| LogicalPlan::clone(side);
        if let (Inner, false, false, Some(condition)) = (join.join_type, left, right, &join.filter) {
            return self.filter(&rebuilt(unchanged(&join.left), unchanged(&join.right), None)?, condition.clone());
        }
        // A side whose rows are kept without a match needs the keys, even if it does not refer to them.
        let (left, right, keys, same_keys) = match join.join_type {
            Inner | Left | LeftSemi | LeftAnti | LeftMark if !right => {
                let left = self.push(&join.left)?;
                (left.plan, unchanged(&join.right), [left.keys.clone(), left.keys], Vec::new())
            }
            Inner | Right | RightSemi | RightAnti | RightMark if !left => {
                let right = self.push(&join.right)?;
                (unchanged(&join.left), right.plan, [right.keys.clone(), right.keys], Vec::new())
            }
            _ => {
                let (left, right) = (self.push(&join.left)?, self.push(&join.right)?);
                let same = left
                    .keys
                    .iter()
                    .zip(&right.keys)
                    .map(|(left, right)| is_not_distinct(value_of(left), value_of(right)));
                let same_keys = same.collect();
                (left.plan, right.plan, [left.keys, right.keys], same_keys)
            }
        };
        let [left_keys, right_keys] = keys;
        let filter = conjunction(same_keys.into_iter().chain(self.all_on_keys(join.filter.as_slice(), &left_keys)?));
        let plan = rebuilt(left, right, filter)?;
        Ok(match join.join_type {
            Right | RightSemi | RightAnti | RightMark => Keyed { plan, keys: right_keys },
            Full => {
                let keys = self.fresh_keys();
                let either = |((left, right), key)| named(coalesce(values_of([left, right])), key);
                Keyed { plan: plans::extend(plan, left_keys.iter().zip(&right_keys).zip(&keys).map(either))?, keys }
            }
            _ => Keyed { plan, keys: left_keys },
        })
    }

    fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Keyed> {
        let sets = match &aggregate.group_expr[..] {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => sets.clone(),
            plain => vec![plain.to_vec()],
        };
        let Keyed { mut plan, mut keys } = self.push(&aggregate.input)?;
        let mut calls = self.all_on_keys(&aggregate.aggr_expr, &keys)?;
        let mut is_real_group = None;
        if sets.iter().any(Vec::is_empty) {
            // A total has a row even for an outer value without any rows. So each value gets one, which the calls pass over.
            let (is_real, values) = (self.identities.fresh("is_real"), self.domain()?);
            let same_keys =
                values.keys.iter().zip(&keys).map(|(value, key)| is_not_distinct(value_of(value), value_of(key)));
            plan = plans::join(
                values.plan,
                plans::extend(plan, [named(lit(true), &is_real)])?,
                JoinType::Left,
                same_keys,
            )?;
            keys = values.keys;
            for call in &mut calls {
                if let Expr::AggregateFunction(call) = without_alias(call)
                    && call.func.name() != "grouping"
                {
                    let conditions =
                        [value_of(&is_real).is_not_null()].into_iter().chain(call.params.filter.take().map(|own| *own));
                    call.params.filter = conjunction(conditions).map(Box::new);
                }
            }
            if sets.len() > 1 {
                let mut measure = |call: Expr| {
                    let column = self.identities.fresh("rows");
                    calls.push(named(call, &column));
                    value_of(&column)
                };
                let has_rows = measure(count_udaf().call(vec![value_of(&is_real)])).gt(lit(0_i64));
                let grouped = aggregate.group_expr.iter().flat_map(Expr::column_refs);
                let is_total =
                    conjunction(grouped.map(|key| measure(grouping_udaf().call(vec![value_of(key)])).eq(lit(1))));
                is_real_group = Some(is_total.into_iter().fold(has_rows, Expr::or));
            }
        }
        let mut sets: Vec<_> = sets.into_iter().map(|set| [values_of(&keys), set].concat()).collect();
        let group_by =
            if sets.len() == 1 { sets.remove(0) } else { vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets))] };
        Ok(Keyed { plan: plans::filter(plans::aggregate(plan, group_by, calls)?, is_real_group)?, keys })
    }

    fn limit(&mut self, limit: &Limit) -> Result<Keyed> {
        // A query in brackets can have a projection between its ORDER BY and this LIMIT.
        let (mut input, mut exprs) = (&*limit.input, values_of(&limit.input.schema().columns()));
        while let LogicalPlan::Projection(projection) = input
            && projection.expr.iter().all(|expr| expr.try_as_col().is_some())
        {
            exprs = exprs.into_iter().map(|expr| below(expr, projection)).collect::<Result<_>>()?;
            input = &projection.input;
        }
        let order = if let LogicalPlan::Sort(sort) = input { sort.expr.clone() } else { Vec::new() };
        let (Keyed { plan, keys }, number) = (self.push(input)?, self.identities.fresh("row_number"));
        let plan = plans::window(plan, vec![named(row_number(values_of(&keys), order), &number)])?;
        let count = |count: &Expr| self.on_keys(cast(count.clone(), DataType::Int64), &keys);
        let mut place = cast(value_of(&number), DataType::Int64);
        let mut conditions = Vec::new();
        if let Some(skip) = &limit.skip {
            place = place - coalesce(vec![count(skip)?, lit(0_i64)]);
            conditions.push(place.clone().gt(lit(0_i64)));
        }
        if let Some(fetch) = &limit.fetch {
            // LIMIT NULL is no limit.
            conditions.push(place.lt_eq(count(fetch)?).is_not_false());
        }
        Ok(Keyed { plan: plans::project(plans::filter(plan, conditions)?, [exprs, values_of(&keys)].concat())?, keys })
    }

    fn recursion(&mut self, query: &RecursiveQuery) -> Result<Keyed> {
        let keys = self.fresh_keys();
        let columns = [query.schema.columns(), keys.clone()].concat();
        let first = self.push_as(&query.static_term, &columns)?;
        self.rounds.push(query.name.clone());
        let next = self.push_as(&query.recursive_term, &columns)?;
        self.rounds.pop();
        let plan = LogicalPlanBuilder::from(first).to_recursive_query(query.name.clone(), next, query.is_distinct)?;
        Ok(Keyed { plan: plan.build()?, keys })
    }

    fn last_round(&self, scan: &LogicalPlan, name: &str) -> Result<Keyed> {
        let keys = self.fresh_keys();
        let field =
            |(own, key): (Expr, &Column)| Ok(Arc::new(Field::new(&key.name, own.get_type(self.outer.schema())?, true)));
        let more = self.outer_keys()?.into_iter().zip(&keys).map(field).collect::<Result<Vec<_>>>()?;
        let fields = scan.schema().fields().iter().cloned().chain(more).collect();
        let plan = plans::last_round(name, &fields)?;
        Ok(Keyed { keys: plan.schema().columns().split_off(scan.schema().fields().len()), plan })
    }

    /// All copies get the same keys, so that they stay alike. Above each, the keys are named anew.
    fn shared(&mut self, shared: &Shared) -> Result<Keyed> {
        let known = match self.shared.get(&shared.id) {
            Some(known) => known.clone(),
            None => {
                let Keyed { plan, keys } = self.push(&shared.input)?;
                self.shared.entry(shared.id).or_insert(Keyed { plan: Shared::over(plan), keys }).clone()
            }
        };
        let keys = self.fresh_keys();
        let renamed = known.keys.iter().zip(&keys).map(|(old, new)| named(value_of(old), new));
        let columns = values_of(&shared.input.schema().columns()).into_iter().chain(renamed).collect();
        Ok(Keyed { plan: plans::project(known.plan, columns)?, keys })
    }

    /// With its own columns and then its keys under the given names.
    fn push_as(&mut self, plan: &LogicalPlan, columns: &[Column]) -> Result<LogicalPlan> {
        let pushed = self.push(plan)?;
        let own = plan.schema().columns().into_iter().chain(pushed.keys);
        plans::project(pushed.plan, own.zip(columns).map(|(own, new)| named(Expr::Column(own), new)).collect())
    }

    fn union(&mut self, union: &LogicalPlan, inputs: &[Arc<LogicalPlan>]) -> Result<Keyed> {
        let keys = self.fresh_keys();
        let columns = [union.schema().columns(), keys.clone()].concat();
        let parts = inputs.iter().map(|input| self.push_as(input, &columns)).collect::<Result<_>>()?;
        Ok(Keyed { plan: plans::union(parts)?, keys })
    }
}

fn without_alias(expr: &mut Expr) -> &mut Expr {
    match expr {
        Expr::Alias(alias) => &mut alias.expr,
        other => other,
    }
}
