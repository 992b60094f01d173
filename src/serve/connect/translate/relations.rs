//! Relations. Most have one input, and each of those becomes a step.

use bytes::Bytes;
use datafusion::logical_expr::JoinType;
use datafusion::sql::sqlparser::ast::{Expr, Ident, JoinConstraint, SetOperator};
use futures::future::BoxFuture;

use super::{PYTHON_CODE, Translator, column_names, decoded, name_in, one_row, too_complex};
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::{Role, find};
use crate::serve::connect::errors::{lacks, refused};
use crate::serve::connect::proto::aggregate::GroupType;
use crate::serve::connect::proto::relation::RelType;
use crate::serve::connect::proto::set_operation::SetOpType;
use crate::serve::connect::proto::{self, Relation, join};
use crate::syntax::dataset::{Aggregate, Dataset, Grouping, Join, Missing, Sample, SetOperation, Step, Unpivot};
use crate::syntax::visit::{Visitor, visit};

/// A DataFrame that a plan uses twice is sent twice, and counts twice.
const MAX_RELATIONS: usize = 4096;
/// Of joins and subqueries inside each other's right sides.
const MAX_NESTING: usize = 128;

/// The relation that another one continues.
fn input_of(kind: &RelType) -> Option<&Bytes> {
    macro_rules! inputs {
        ($($variant:ident)*) => {
            match kind {
                $(RelType::$variant(own) => &own.input,)*
                RelType::Join(own) => &own.left,
                RelType::LateralJoin(own) => &own.left,
                RelType::SetOp(own) => &own.left_input,
                _ => return None,
            }
        };
    }
    let input = inputs!(Project Filter Sort Limit Offset Tail Aggregate Sample Deduplicate SubqueryAlias Repartition
        RepartitionByExpression ToDf ToSchema WithColumns WithColumnsRenamed Drop Hint Unpivot Parse ShowString HtmlString
        FillNa DropNa Replace Summary Describe Crosstab Cov Corr ApproxQuantile FreqItems SampleBy);
    Some(input).filter(|input| !input.is_empty())
}

pub(super) fn count(number: i32) -> Result<usize> {
    usize::try_from(number)
        .map_err(|_| Error::of(ErrorClass::InvalidStatement, format!("{number} is no count of rows")))
}

/// Takes the aggregates out of a filter or a sort that follows `groupBy`, which computes them too.
struct Hoist<'a>(&'a mut Vec<(String, Expr)>);

impl Visitor for Hoist<'_> {
    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        let is_aggregate = |name: String| find(&name.to_lowercase()).is_some_and(|own| own.role == Role::Aggregate);
        if matches!(expr, Expr::Function(call) if call.over.is_none() && is_aggregate(call.name.to_string())) {
            let name = format!("aggregate {}", self.0.len());
            self.0.push((name.clone(), std::mem::replace(expr, Expr::Identifier(Ident::new(name)))));
        }
        Ok(())
    }
}

fn hoist(steps: &mut [Step], value: &mut Expr) -> Result<()> {
    let is_between = |step: &&mut Step| matches!(step, Step::Mark(_) | Step::Filter(_) | Step::Sort(_));
    // The aggregates of a subquery are its own.
    let has_subquery = value.to_string().contains("(SELECT ");
    match steps.iter_mut().rev().find(|step| !is_between(step)) {
        Some(Step::Aggregate(aggregate)) if !has_subquery => visit(value, &mut Hoist(&mut aggregate.unlisted)),
        _ => Ok(()),
    }
}

impl Translator<'_> {
    pub fn relation(&mut self, encoded: Bytes) -> BoxFuture<'_, Result<Dataset>> {
        Box::pin(async move {
            if self.nesting == MAX_NESTING {
                return Err(too_complex(format!(
                    "a plan has over {MAX_NESTING} joins or subqueries inside each other"
                )));
            }
            self.nesting += 1;
            let dataset = self.chain(encoded).await;
            self.nesting -= 1;
            dataset
        })
    }

    async fn chain(&mut self, encoded: Bytes) -> Result<Dataset> {
        let (mut next, mut chain) = (Some(encoded), Vec::new());
        while let Some(encoded) = next {
            self.relations += 1;
            if self.relations > MAX_RELATIONS {
                return Err(too_complex(format!(
                    "a plan has over {MAX_RELATIONS} steps; call checkpoint() on a part of it"
                )));
            }
            let relation: Relation = decoded(&encoded)?;
            let kind = relation.rel_type.ok_or_else(|| lacks("a relation"))?;
            next = input_of(&kind).cloned();
            chain.push((relation.common.and_then(|own| own.plan_id), kind));
        }
        let mut rows = Dataset { source: one_row(), steps: Vec::new() };
        for (plan_id, kind) in chain.into_iter().rev() {
            rows = self.continued(rows, kind).await?;
            if let Some(id) = plan_id {
                let stored = self.client.kept.lock().persisted.get(&id).and_then(|(_, rows)| rows.clone());
                rows.steps.extend(stored.map(Step::Stored).into_iter().chain([Step::Mark(id)]));
            }
        }
        Ok(rows)
    }

    async fn continued(&mut self, mut rows: Dataset, kind: RelType) -> Result<Dataset> {
        use RelType::*;
        let step = match kind {
            Read(_)
            | Sql(_)
            | Range(_)
            | LocalRelation(_)
            | CachedLocalRelation(_)
            | ChunkedCachedLocalRelation(_)
            | CachedRemoteRelation(_)
            | WithRelations(_)
            | UnresolvedTableValuedFunction(_)
            | Catalog(_) => {
                return Box::pin(self.source(kind)).await;
            }
            ShowString(_) | HtmlString(_) | Tail(_) => return Box::pin(self.computed(rows, kind)).await,
            Crosstab(_) | Cov(_) | Corr(_) | ApproxQuantile(_) | FreqItems(_) | SampleBy(_) => {
                return Box::pin(self.statistic(rows, kind)).await;
            }
            // The engine chooses its own partitions and joins.
            Repartition(_) | RepartitionByExpression(_) | Hint(_) => return Ok(rows),
            Aggregate(own) => Step::Aggregate(Box::new(Box::pin(self.aggregate(&rows, own)).await?)),
            Join(own) => self.join(own.join_type(), own.right, &own.join_condition, &own.using_columns, false).await?,
            LateralJoin(own) => self.join(own.join_type(), own.right, &own.join_condition, &[], true).await?,
            SetOp(own) => Step::SetOperation(SetOperation {
                operator: match own.set_op_type() {
                    SetOpType::Union => SetOperator::Union,
                    SetOpType::Intersect => SetOperator::Intersect,
                    SetOpType::Except => SetOperator::Except,
                    SetOpType::Unspecified => return Err(lacks("a set operation")),
                },
                is_all: own.is_all(),
                by_name: own.by_name(),
                allows_missing_columns: own.allow_missing_columns(),
                right: Box::new(self.relation(own.right_input).await?),
            }),
            other => self.step(&mut rows.steps, other)?,
        };
        rows.steps.push(step);
        Ok(rows)
    }

    fn step(&mut self, before: &mut [Step], kind: RelType) -> Result<Step> {
        use RelType::*;
        Ok(match kind {
            Project(own) => Step::Select(self.items(&own.expressions)?),
            Filter(own) => {
                let mut condition = self.expression(&own.condition)?;
                hoist(before, &mut condition).map(|()| Step::Filter(Box::new(condition)))?
            }
            Sort(own) => {
                let mut keys = self.sort_keys(&own.order)?;
                keys.iter_mut().try_for_each(|key| hoist(before, &mut key.expr)).map(|()| Step::Sort(keys))?
            }
            Limit(own) => Step::Limit { skip: 0, fetch: Some(count(own.limit)?) },
            Offset(own) => Step::Limit { skip: count(own.offset)?, fetch: None },
            RelType::Sample(own) => Step::Sample(self::Sample {
                range: own.lower_bound..own.upper_bound,
                seed: own.seed.unwrap_or_else(rand::random),
                with_replacement: own.with_replacement(),
                is_repeatable: own.deterministic_order,
            }),
            Deduplicate(own) if own.within_watermark() => return Err(refused("streaming")),
            Deduplicate(own) => Step::Deduplicate((!own.all_columns_as_keys()).then_some(own.column_names)),
            SubqueryAlias(own) => Step::Alias(Ident::new(own.alias)),
            ToDf(own) => Step::Names(own.column_names),
            ToSchema(own) => {
                self.conforming(&crate::serve::connect::types::text_of(&own.schema.unwrap_or_default())?)?
            }
            WithColumnsRenamed(own) => {
                let pairs = own.renames.into_iter().map(|own| (own.col_name, own.new_col_name));
                Step::Rename(pairs.chain(own.rename_columns_map).collect())
            }
            WithColumns(own) => {
                let column =
                    |own: &proto::expression::Alias| Ok((own.name.concat(), unaliased(self.expression(&own.expr)?)));
                Step::WithColumns(own.aliases.iter().map(column).collect::<Result<_>>()?)
            }
            Drop(own) => Step::Drop {
                names: own.column_names,
                columns: self.expressions(&own.columns)?.iter().filter_map(name_in).collect(),
            },
            RelType::Unpivot(own) => Step::Unpivot(Box::new(self::Unpivot {
                ids: self.items(&own.ids)?,
                values: own.values.map(|own| self.items(&own.values)).transpose()?,
                variable_name: own.variable_column_name,
                value_name: own.value_column_name,
            })),
            FillNa(own) => {
                Step::Missing(Missing::Fill { columns: column_names(&own.cols)?, values: self.literals(&own.values)? })
            }
            DropNa(own) => {
                Step::Missing(Missing::Drop { columns: column_names(&own.cols)?, needed: own.min_non_nulls })
            }
            Replace(own) => {
                let value = |own: &Option<_>| self.literal(own.as_ref().ok_or_else(|| lacks("a value"))?);
                let pairs = own.replacements.iter().map(|own| Ok((value(&own.old_value)?, value(&own.new_value)?)));
                let names: Vec<_> = own.cols.into_iter().filter(|name| name != "*").collect();
                Step::Missing(Missing::Replace { columns: column_names(&names)?, pairs: pairs.collect::<Result<_>>()? })
            }
            Describe(own) => {
                Step::Summary { columns: column_names(&own.cols)?, statistics: words("count mean stddev min max") }
            }
            Summary(own) if own.statistics.is_empty() => {
                Step::Summary { columns: Vec::new(), statistics: words("count mean stddev min 25% 50% 75% max") }
            }
            Summary(own) => Step::Summary { columns: Vec::new(), statistics: own.statistics },
            MapPartitions(_)
            | GroupMap(_)
            | CoGroupMap(_)
            | ApplyInPandasWithState(_)
            | CommonInlineUserDefinedTableFunction(_)
            | CommonInlineUserDefinedDataSource(_) => return Err(refused(PYTHON_CODE)),
            WithWatermark(_) => return Err(refused("streaming")),
            MlRelation(_) => return Err(refused("ML")),
            CollectMetrics(_) => return Err(refused("observe; compute the metrics with agg")),
            Parse(_) => return Err(refused("reading a DataFrame of strings as a file; use from_csv or from_json")),
            AsOfJoin(_) => return Err(refused("as-of joins")),
            Transpose(_) => return Err(refused("transpose; use unpivot and pivot")),
            _ => return Err(refused("extensions of Spark Connect")),
        })
    }

    async fn join(
        &mut self,
        kind: join::JoinType,
        right: Bytes,
        condition: &Bytes,
        using: &[String],
        is_lateral: bool,
    ) -> Result<Step> {
        let kind = match kind {
            join::JoinType::Inner | join::JoinType::Cross => JoinType::Inner,
            join::JoinType::FullOuter => JoinType::Full,
            join::JoinType::LeftOuter => JoinType::Left,
            join::JoinType::RightOuter => JoinType::Right,
            join::JoinType::LeftAnti => JoinType::LeftAnti,
            join::JoinType::LeftSemi => JoinType::LeftSemi,
            join::JoinType::Unspecified => return Err(lacks("a kind of join")),
        };
        let constraint = match (condition.is_empty(), using.is_empty()) {
            (true, true) => JoinConstraint::None,
            (false, true) => JoinConstraint::On(self.expression(condition)?),
            (true, false) => JoinConstraint::Using(using.iter().map(|name| Ident::new(name).into()).collect()),
            (false, false) => {
                return Err(Error::invalid("a join takes a condition or the names of columns, and not both"));
            }
        };
        Ok(Step::Join(Box::new(Join { right: self.relation(right).await?, kind, constraint, is_lateral })))
    }

    async fn aggregate(&mut self, rows: &Dataset, own: proto::Aggregate) -> Result<Aggregate> {
        let grouping = match own.group_type() {
            GroupType::Groupby | GroupType::Unspecified => Grouping::Plain,
            GroupType::Rollup => Grouping::Rollup,
            GroupType::Cube => Grouping::Cube,
            GroupType::GroupingSets => Grouping::Sets(
                own.grouping_sets.iter().map(|set| self.expressions(&set.grouping_set)).collect::<Result<_>>()?,
            ),
            GroupType::Pivot => {
                let pivot = own.pivot.as_ref().ok_or_else(|| lacks("a pivot"))?;
                let key = self.expression(&pivot.col)?;
                let values = match pivot.values.is_empty() {
                    true => self.distinct_values(rows.clone(), key.clone()).await?,
                    false => self.literals(&pivot.values)?,
                };
                Grouping::Pivot { key: Box::new(key), values }
            }
        };
        let (keys, values) =
            (self.select_items(&own.grouping_expressions)?, self.select_items(&own.aggregate_expressions)?);
        Ok(Aggregate { keys, values, grouping, unlisted: Vec::new() })
    }
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

fn unaliased(value: Expr) -> Expr {
    if let Expr::Named { expr, .. } = value { *expr } else { value }
}
