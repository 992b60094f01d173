//! UNION, INTERSECT and EXCEPT.

use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{Ident, SetExpr, SetOperator, SetQuantifier};

use super::scope::{Labelled, choose};
use super::{Binder, Order, Relation};
use crate::bind::names::can_mean;
use crate::bind::plans::{self, named, row_number, value_of, values_of};
use crate::dialect::settled_union;
use crate::error::{Error, ErrorClass, Result};

pub(super) fn keeps_repeats(quantifier: SetQuantifier) -> bool {
    matches!(quantifier, SetQuantifier::All | SetQuantifier::AllByName)
}

pub(super) fn is_by_name(quantifier: SetQuantifier) -> bool {
    matches!(quantifier, SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName)
}

pub(super) fn check_same_width(op: SetOperator, left: &Relation, right: &Relation) -> Result<()> {
    match (left.columns.len(), right.columns.len()) {
        (left, right) if left == right => Ok(()),
        (left, right) => Err(Error::of(
            ErrorClass::InvalidStatement,
            format!("one side of {op} has {left} columns, and the other {right}"),
        )),
    }
}

pub(super) fn identities(columns: &[Labelled]) -> Vec<Column> {
    columns.iter().map(|one| one.column.clone()).collect()
}

/// The column of `part` that goes into `wanted`. Another letter case will do, unless one of `all` is spelled just so.
fn by_name<'p>(wanted: &Labelled, part: &'p Relation, all: &[Labelled]) -> Option<&'p Labelled> {
    let is_alike = |own: &&Labelled| {
        can_mean(&Ident::new(&wanted.label), &own.label) && all.iter().all(|other| other.label != own.label)
    };
    part.columns.iter().find(|own| own.label == wanted.label).or_else(|| part.columns.iter().find(is_alike))
}

impl Binder<'_> {
    pub(super) fn set_operation(
        &mut self,
        mut left: &SetExpr,
        op: SetOperator,
        quantifier: SetQuantifier,
        right: &SetExpr,
    ) -> Result<Relation> {
        if op != SetOperator::Union {
            if is_by_name(quantifier) {
                return Err(Error::unsupported(format!("{op} BY NAME is not supported")));
            }
            let (left, right) = (self.body(left, Order::Unseen)?, self.body(right, Order::Unseen)?);
            return self.compare_sets(left, op, keeps_repeats(quantifier), right);
        }
        // A chain of the same union is one node.
        let mut parts = vec![right];
        while let SetExpr::SetOperation { left: earlier, op: SetOperator::Union, set_quantifier, right } = left
            && *set_quantifier == quantifier
        {
            parts.push(right);
            left = earlier;
        }
        parts.push(left);
        let parts = parts.into_iter().rev().map(|part| self.body(part, Order::Unseen)).collect::<Result<_>>()?;
        self.union(parts, quantifier)
    }

    pub(super) fn union(&mut self, parts: Vec<Relation>, quantifier: SetQuantifier) -> Result<Relation> {
        let (parts, mut columns) = (self.widened(parts)?, Vec::<Labelled>::new());
        for (index, part) in parts.iter().enumerate().take(if is_by_name(quantifier) { parts.len() } else { 1 }) {
            for own in &part.columns {
                if index == 0
                    || columns
                        .iter()
                        .all(|wanted| by_name(wanted, part, &columns).is_none_or(|found| !std::ptr::eq(found, own)))
                {
                    columns
                        .push(Labelled { column: self.column_for(&own.label, &value_of(&own.column))?, ..own.clone() });
                }
            }
        }
        let identities = identities(&columns);
        let input = |part: &Relation| {
            if !is_by_name(quantifier) {
                return check_same_width(SetOperator::Union, &parts[0], part)
                    .and_then(|()| part.as_columns(&identities));
            }
            let value = |wanted: &Labelled| {
                choose(&Ident::with_quote('"', &wanted.label), &part.columns)?;
                let own = by_name(wanted, part, &columns);
                Ok(named(own.map_or(lit(ScalarValue::Null), |own| value_of(&own.column)), &wanted.column))
            };
            plans::project(part.plan.clone(), columns.iter().map(value).collect::<Result<_>>()?)
        };
        let plan = self.united(parts.iter().map(input).collect::<Result<_>>()?)?;
        let plan =
            if keeps_repeats(quantifier) { plan } else { plans::aggregate(plan, values_of(&identities), Vec::new())? };
        Ok(Relation { plan, columns })
    }

    /// The inputs have columns of the same identities, which get their common types.
    pub(super) fn united(&mut self, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
        let plan = plans::union(inputs)?;
        let plan = if self.tables.identities.has_parameters() { plan } else { settled_union(plan)? };
        self.fields.0.extend(plan.schema().columns().into_iter().zip(plan.schema().fields().iter().cloned()));
        Ok(plan)
    }

    /// With ALL, the repeats of a row are numbered, so that the third on the left matches only a third on the right.
    pub(super) fn compare_sets(
        &mut self,
        left: Relation,
        op: SetOperator,
        is_all: bool,
        right: Relation,
    ) -> Result<Relation> {
        check_same_width(op, &left, &right)?;
        if is_all {
            self.check_is_not_recursive(&left.plan, &format!("under {op} ALL"))?;
        }
        if is_all || op != SetOperator::Intersect {
            self.check_is_not_recursive(&right.plan, &format!("after {op}"))?;
        }
        let [left, right] =
            self.widened(vec![left, right])?.try_into().map_err(|_| Error::internal("a side is missing"))?;
        let (mut left, right) = (self.positional(left)?, self.positional(right)?);
        let keys = values_of(&identities(&left.columns));
        if !is_all {
            // Before the join, which would pair each repeat on the left with each on the right.
            left.plan = plans::aggregate(left.plan, keys.clone(), Vec::new())?;
        }
        let numbered = |side: &Relation| -> Result<LogicalPlan> {
            if !is_all {
                return Ok(side.plan.clone());
            }
            let number = row_number(values_of(&identities(&side.columns)), Vec::new());
            plans::window(side.plan.clone(), vec![named(number, &self.tables.identities.fresh("repeat"))])
        };
        let compare =
            if op == SetOperator::Intersect { LogicalPlanBuilder::intersect } else { LogicalPlanBuilder::except };
        let plan = plans::project(compare(numbered(&left)?, numbered(&right)?, true)?, keys)?;
        Ok(Relation { plan, columns: left.columns })
    }
}
