//! Joins, and the columns that USING merges.

use datafusion::logical_expr::{Expr, JoinType};
use datafusion::sql::sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator, TableFactor, TableWithJoins, Value};

use super::scope::{Frame, Labelled, Role, Visibility, choose};
use super::{Binder, Relation, refuse};
use crate::bind::plans::{self, named, one_row, value_of};
use crate::error::{Error, ErrorClass, Result};

fn kind_of(operator: &JoinOperator) -> Result<(JoinType, &JoinConstraint)> {
    use JoinOperator::*;
    Ok(match operator {
        Join(on) | Inner(on) | CrossJoin(on) => (JoinType::Inner, on),
        Left(on) | LeftOuter(on) => (JoinType::Left, on),
        Right(on) | RightOuter(on) => (JoinType::Right, on),
        FullOuter(on) => (JoinType::Full, on),
        Semi(on) | LeftSemi(on) => (JoinType::LeftSemi, on),
        Anti(on) | LeftAnti(on) => (JoinType::LeftAnti, on),
        RightSemi(on) => (JoinType::RightSemi, on),
        RightAnti(on) => (JoinType::RightAnti, on),
        CrossApply | OuterApply => return Err(Error::unsupported("APPLY is not supported; use LATERAL")),
        AsOf { .. } => return Err(Error::unsupported("ASOF JOIN is not supported")),
        StraightJoin(_) => return Err(Error::unsupported("STRAIGHT_JOIN is not supported")),
        ArrayJoin | LeftArrayJoin | InnerArrayJoin => {
            return Err(Error::unsupported("ARRAY JOIN is not supported; use unnest"));
        }
    })
}

fn always_holds(constraint: &JoinConstraint) -> bool {
    match constraint {
        JoinConstraint::On(ast::Expr::Value(condition)) => condition.value == Value::Boolean(true),
        other => *other == JoinConstraint::None,
    }
}

/// The places of the columns that USING or NATURAL joins on, in the left side's columns and in the right side's.
fn shared_columns(constraint: &JoinConstraint, left: &[Labelled], right: &[Labelled]) -> Result<Vec<(usize, usize)>> {
    let visible = |side: &'_ [Labelled]| {
        side.iter().filter(|one| one.visibility == Visibility::Visible).cloned().collect::<Vec<_>>()
    };
    let names: Vec<Ident> = match constraint {
        JoinConstraint::Using(names) => {
            let name = |name: &ast::ObjectName| if let [only] = &name.0[..] { only.as_ident().cloned() } else { None };
            names.iter().map(name).collect::<Option<_>>().ok_or_else(|| Error::invalid("USING takes column names"))?
        }
        JoinConstraint::Natural => {
            let (names, right) = (visible(left).into_iter().map(|one| Ident::new(one.label)), visible(right));
            names.filter(|name| !matches!(choose(name, &right), Ok(None))).collect()
        }
        JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
    };
    let place = |name: &Ident, side: &[Labelled], which: &str| {
        let found = choose(name, side.iter().filter(|one| one.visibility != Visibility::Qualified))?;
        found.and_then(|found| side.iter().position(|one| std::ptr::eq(one, found))).ok_or_else(|| {
            let cause = format!("column {} does not exist on the {which} side of USING", name.value);
            Error::of(ErrorClass::ColumnNotFound, cause).at(name.span)
        })
    };
    names.iter().map(|name| Ok((place(name, left, "left")?, place(name, right, "right")?))).collect()
}

impl Binder<'_> {
    pub(super) fn from(&mut self, from: &[TableWithJoins]) -> Result<Relation> {
        let Some((first, others)) = from.split_first() else {
            return Ok(Relation { plan: one_row(), columns: Vec::new() });
        };
        let mut left = self.joined(first)?;
        for tables in others {
            left = match &tables.joins[..] {
                [] => self.join_table(left, &tables.relation, JoinType::Inner, &JoinConstraint::None)?,
                _ => self.join(left, |binder| binder.joined(tables), JoinType::Inner, &JoinConstraint::None)?,
            };
        }
        Ok(left)
    }

    pub(super) fn joined(&mut self, tables: &TableWithJoins) -> Result<Relation> {
        let first = self.table(&tables.relation)?;
        tables.joins.iter().try_fold(first, |left, join| self.joined_to(left, join))
    }

    pub(super) fn joined_to(&mut self, left: Relation, join: &ast::Join) -> Result<Relation> {
        refuse([(join.global, "GLOBAL JOIN")])?;
        let (kind, constraint) = kind_of(&join.join_operator)?;
        self.join_table(left, &join.relation, kind, constraint)
    }

    fn join_table(
        &mut self,
        left: Relation,
        table: &TableFactor,
        kind: JoinType,
        on: &JoinConstraint,
    ) -> Result<Relation> {
        match (table, kind) {
            (TableFactor::UNNEST { .. }, JoinType::Inner | JoinType::Left) if always_holds(on) => {
                self.unnest_beside(left, table, kind == JoinType::Left)
            }
            (_, JoinType::Inner | JoinType::Left)
                if always_holds(on)
                    && let Some(generator) = self.as_generator(table) =>
            {
                self.generate_beside(left, generator, kind == JoinType::Left)
            }
            _ => self.join(left, |binder| binder.table(table), kind, on),
        }
    }

    pub(super) fn join(
        &mut self,
        left: Relation,
        right: impl FnOnce(&mut Self) -> Result<Relation>,
        kind: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        let siblings = Frame { role: Role::Siblings { is_visible: false }, columns: left.columns, ..Frame::default() };
        let (right, Frame { mut columns, is_used: is_lateral, .. }) = self.within(siblings, right)?;
        self.check_recursive_join(&left.plan, &right.plan, kind)?;
        let shared = shared_columns(constraint, &columns, &right.columns)?;
        let width = columns.len();
        columns.extend(right.columns);
        let shared: Vec<_> = shared.into_iter().map(|(left, right)| (left, width + right)).collect();
        let conditions: Vec<Expr> = match constraint {
            JoinConstraint::On(condition) => vec![self.over(&mut columns, "ON", |binder| binder.value(condition))?],
            _ => shared
                .iter()
                .map(|(left, right)| self.of_keys("=", &columns[*left], &columns[*right]))
                .collect::<Result<_>>()?,
        };
        let plan = match kind {
            _ if !is_lateral => self.decorrelator().node(plans::join(left.plan, right.plan, kind, conditions)?)?,
            JoinType::Right | JoinType::Full | JoinType::RightSemi | JoinType::RightAnti => {
                let cause = "the right side of a RIGHT or FULL JOIN cannot read the left side";
                return Err(Error::of(ErrorClass::InvalidStatement, cause));
            }
            _ => self.decorrelator().lateral(left.plan, right.plan, kind, conditions)?,
        };
        match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => columns.truncate(width),
            JoinType::RightSemi | JoinType::RightAnti => drop(columns.drain(..width)),
            JoinType::Right | JoinType::Full => return self.with_merged_keys(Relation { plan, columns }, shared),
            _ => shared.iter().for_each(|(_, right)| columns[*right].visibility = Visibility::Qualified),
        }
        if self.is_spark() {
            // The keys come first. Their own places are kept for `t.*`.
            let keys: Vec<_> =
                shared.iter().map(|(left, _)| Labelled { table: None, ..columns[*left].clone() }).collect();
            shared.iter().for_each(|(left, _)| columns[*left].visibility = Visibility::Qualified);
            columns.splice(..0, keys);
        }
        Ok(Relation { plan, columns })
    }

    /// `=` or `coalesce` of two keys.
    fn of_keys(&self, function: &str, left: &Labelled, right: &Labelled) -> Result<Expr> {
        let (left, right) = (value_of(&left.column), value_of(&right.column));
        match function {
            _ if self.is_spark() => Ok(self.apply(function, [self.with_type(left)?, self.with_type(right)?])?.expr),
            "=" => Ok(left.eq(right)),
            _ => self.call(function, vec![left, right]),
        }
    }

    /// Where the left side's key can be NULL for lack of a match, the merged key is a column of its own, in the left one's place.
    fn with_merged_keys(&mut self, joined: Relation, mut shared: Vec<(usize, usize)>) -> Result<Relation> {
        let Relation { plan, mut columns } = joined;
        let (mut exprs, mut merged) = (Vec::new(), Vec::new());
        if !self.is_spark() {
            shared.sort_unstable();
        }
        for (left, right) in shared {
            let value = self.of_keys("coalesce", &columns[left], &columns[right])?;
            let key = Labelled::new(&columns[left].label, self.column_for(&columns[left].label, &value)?);
            exprs.push(named(value, &key.column));
            merged.push((if self.is_spark() { 0 } else { left }, key));
            columns[left].visibility = Visibility::Qualified;
            columns[right].visibility = Visibility::Qualified;
        }
        for (place, key) in merged.into_iter().rev() {
            columns.insert(place, key);
        }
        Ok(Relation { plan: plans::extend(plan, exprs)?, columns })
    }
}
