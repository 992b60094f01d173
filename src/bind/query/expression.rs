//! Expressions. An application's `ExprPlanner`s get the same forms that DataFusion's planner would give them.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, ExprSchema, Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::expr::{Case, InList};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawDictionaryExpr, RawFieldAccessExpr};
use datafusion::logical_expr::{Between, Expr, GetFieldAccess, Operator, binary_expr, lit};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, CeilFloorKind, DateTimeField, Ident, Subscript, TrimWhereField, Value,
};

use super::{Binder, refuse};
use crate::bind::names::pick;
use crate::error::{Error, ErrorClass, Result, excerpt};
use crate::functions::AT_TIME_ZONE;

impl Binder<'_> {
    /// A whole expression of a clause.
    pub(super) fn value(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let outer = std::mem::take(&mut self.used);
        let mut value = self.expr(expr)?;
        if self.tables.identities.has_parameters() {
            value = value.infer_placeholder_types(&self.schema()?)?.0;
        }
        self.used = outer;
        Ok(value)
    }

    /// Of the columns that the current expression has read.
    pub(super) fn schema(&self) -> Result<DFSchema> {
        self.schema_of(&self.used)
    }

    pub(super) fn schema_of(&self, columns: &[Column]) -> Result<DFSchema> {
        let field = |column: &Column| Ok((column.relation.clone(), Arc::clone(self.fields.field_from_column(column)?)));
        Ok(DFSchema::new_with_metadata(columns.iter().map(field).collect::<Result<_>>()?, Default::default())?)
    }

    /// Offers something to each planner in turn. It comes back if none takes it.
    pub(super) fn offer<T>(
        &self,
        mut raw: T,
        plan: impl Fn(&dyn ExprPlanner, T) -> DataFusionResult<PlannerResult<T>>,
    ) -> Result<Result<Expr, T>> {
        for planner in self.tables.context.state.expr_planners() {
            match plan(&**planner, raw)? {
                PlannerResult::Planned(expr) => return Ok(Ok(expr)),
                PlannerResult::Original(original) => raw = original,
            }
        }
        Ok(Err(raw))
    }

    /// For a form that only a planner can give a meaning.
    pub(super) fn planned<T>(
        &self,
        form: &str,
        raw: T,
        plan: impl Fn(&dyn ExprPlanner, T) -> DataFusionResult<PlannerResult<T>>,
    ) -> Result<Expr> {
        self.offer(raw, plan)?.map_err(|_| Error::unsupported(format!("this session has no planner for {form}")))
    }

    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    fn boxed(&mut self, expr: &ast::Expr) -> Result<Box<Expr>> {
        self.expr(expr).map(Box::new)
    }

    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Expr> {
        match expr {
            _ if self.is_spark() => self.spark_expr(expr).map(|value| value.expr),
            ast::Expr::BinaryOp { .. } => self.chain(expr),
            ast::Expr::Nested(inner) => self.expr(inner),
            ast::Expr::Identifier(name) => self.name(std::slice::from_ref(name)),
            ast::Expr::CompoundIdentifier(parts) => self.name(parts),
            ast::Expr::Value(value) => self.literal(&value.value),
            ast::Expr::Function(call) => self.function(call),
            ast::Expr::Cast { .. } => self.cast(expr),
            other => self.predicate(other),
        }
    }

    fn predicate(&mut self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        Ok(match expr {
            Sql::IsNull(value) => Expr::IsNull(self.boxed(value)?),
            Sql::IsNotNull(value) => Expr::IsNotNull(self.boxed(value)?),
            Sql::IsTrue(value) => Expr::IsTrue(self.boxed(value)?),
            Sql::IsNotTrue(value) => Expr::IsNotTrue(self.boxed(value)?),
            Sql::IsFalse(value) => Expr::IsFalse(self.boxed(value)?),
            Sql::IsNotFalse(value) => Expr::IsNotFalse(self.boxed(value)?),
            Sql::IsUnknown(value) => Expr::IsUnknown(self.boxed(value)?),
            Sql::IsNotUnknown(value) => Expr::IsNotUnknown(self.boxed(value)?),
            Sql::IsDistinctFrom(left, right) => {
                binary_expr(self.expr(left)?, Operator::IsDistinctFrom, self.expr(right)?)
            }
            Sql::IsNotDistinctFrom(left, right) => {
                binary_expr(self.expr(left)?, Operator::IsNotDistinctFrom, self.expr(right)?)
            }
            Sql::Between { expr, negated, low, high } => {
                Expr::Between(Between::new(self.boxed(expr)?, *negated, self.boxed(low)?, self.boxed(high)?))
            }
            Sql::InList { expr, list, negated } => {
                Expr::InList(InList::new(self.boxed(expr)?, self.exprs(list)?, *negated))
            }
            Sql::Like { .. } | Sql::ILike { .. } | Sql::SimilarTo { .. } => self.like(expr)?,
            Sql::UnaryOp { op, expr: operand } => self.unary(*op, operand, expr)?,
            Sql::AnyOp { left, compare_op, right, .. } => self.quantified(left, compare_op, false, right)?,
            Sql::AllOp { left, compare_op, right } => self.quantified(left, compare_op, true, right)?,
            Sql::InSubquery { expr, subquery, negated } => self.in_subquery(expr, subquery, *negated)?,
            Sql::Exists { subquery, negated } => self.exists(subquery, *negated)?,
            Sql::Subquery(query) => self.scalar_subquery(query)?,
            Sql::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|operand| self.boxed(operand)).transpose()?;
                let branch = |branch: &ast::CaseWhen| Ok((self.boxed(&branch.condition)?, self.boxed(&branch.result)?));
                let branches = conditions.iter().map(branch).collect::<Result<_>>()?;
                let otherwise = else_result.as_ref().map(|other| self.boxed(other)).transpose()?;
                self.settled(Expr::Case(Case::new(operand, branches, otherwise)))?
            }
            other => self.special_form(other)?,
        })
    }

    /// The functions and the constructors that have a syntax of their own.
    fn special_form(&mut self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        let plain = &CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        match expr {
            Sql::TypedString(literal) => self.typed_string(literal),
            Sql::Interval(interval) => self.interval(interval),
            Sql::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Sql::Floor { expr, field } if field == plain => self.call_with("floor", [&**expr]),
            Sql::Ceil { expr, field } if field == plain => self.call_with("ceil", [&**expr]),
            Sql::AtTimeZone { timestamp, time_zone } => self.call_with(AT_TIME_ZONE, [&**time_zone, &**timestamp]),
            Sql::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "btrim",
                };
                self.call_with(
                    name,
                    [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()),
                )
            }
            Sql::Extract { field, expr, .. } => {
                let arguments = vec![lit(field.to_string()), self.expr(expr)?];
                self.planned("EXTRACT", arguments, |planner, raw| planner.plan_extract(raw))
            }
            Sql::Substring { expr, substring_from, substring_for, .. }
                if substring_from.is_some() || substring_for.is_some() =>
            {
                let mut arguments =
                    vec![self.expr(expr)?, substring_from.as_ref().map_or(Ok(lit(1_i64)), |from| self.expr(from))?];
                arguments.extend(self.exprs(substring_for.as_deref())?);
                self.planned("SUBSTRING", arguments, |planner, raw| planner.plan_substring(raw))
            }
            Sql::Position { expr, r#in } => {
                let arguments = self.exprs([&**r#in, &**expr])?;
                self.planned("POSITION", arguments, |planner, raw| planner.plan_position(raw))
            }
            Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                let arguments =
                    self.exprs([&**expr, &**overlay_what, &**overlay_from].into_iter().chain(overlay_for.as_deref()))?;
                self.planned("OVERLAY", arguments, |planner, raw| planner.plan_overlay(raw))
            }
            Sql::Array(array) => {
                let (elements, schema) = (self.exprs(&array.elem)?, self.schema()?);
                self.settled(self.planned("lists", elements, |planner, raw| planner.plan_array_literal(raw, &schema))?)
            }
            Sql::Map(map) => {
                let entries = self.exprs(map.entries.iter().flat_map(|entry| [&*entry.key, &*entry.value]))?;
                self.planned("maps", entries, |planner, raw| planner.plan_make_map(raw))
            }
            Sql::Dictionary(fields) => {
                let keys = fields.iter().map(|field| lit(&field.key.value)).collect();
                let (values, schema) = (self.exprs(fields.iter().map(|field| &*field.value))?, self.schema()?);
                self.planned("structs", RawDictionaryExpr { keys, values }, |planner, raw| {
                    planner.plan_dictionary_literal(raw, &schema)
                })
            }
            Sql::Struct { values, fields } => {
                refuse([(!fields.is_empty(), "a type before a struct's values")]).and_then(|()| self.row(values))
            }
            Sql::Tuple(values) if !values.is_empty() => self.row(values),
            Sql::JsonAccess { value, path } => {
                let (value, path) = (self.expr(value)?, path.to_string());
                self.operation(
                    value,
                    &ast::BinaryOperator::Custom(":".to_owned()),
                    lit(path.strip_prefix(':').unwrap_or(&path)),
                )
            }
            other => {
                Err(Error::unsupported(format!("this expression is not supported: {}", excerpt(&other.to_string()))))
            }
        }
    }

    fn row(&mut self, values: &[ast::Expr]) -> Result<Expr> {
        let has_names = values.iter().any(|value| matches!(value, ast::Expr::Named { .. }));
        let mut arguments = Vec::new();
        for (index, value) in values.iter().enumerate() {
            let (name, value) = match value {
                ast::Expr::Named { expr, name } => (name.value.clone(), &**expr),
                other => (format!("c{index}"), other),
            };
            arguments.extend(has_names.then(|| lit(name)));
            arguments.push(self.expr(value)?);
        }
        self.planned("structs", arguments, |planner, raw| planner.plan_struct_literal(raw, has_names))
    }

    /// `[table.]column[.field...]`, or an application's `@variable`.
    pub(super) fn name(&mut self, parts: &[Ident]) -> Result<Expr> {
        match parts {
            [only] if only.value.starts_with('@') && only.quote_style.is_none() => {
                self.closed(ast::Expr::Identifier(only.clone()))
            }
            [first, ..] if first.value.starts_with('@') && first.quote_style.is_none() => {
                self.closed(ast::Expr::CompoundIdentifier(parts.to_vec()))
            }
            [first, fields @ ..] if let Some(parameter) = self.lambda_parameter(first) => {
                fields.iter().try_fold(parameter, |value, name| self.member(value, name))
            }
            _ => {
                let found = self.find(parts)?;
                found.fields.iter().try_fold(found.value, |value, name| self.member(value, name))
            }
        }
    }

    /// A struct's field, in any letter case, or else a map's value.
    fn member(&self, value: Expr, written: &Ident) -> Result<Expr> {
        let name = match self.type_of(&value)? {
            DataType::Struct(fields) => pick(written, fields.iter().map(|field| field.name()), |name| name)?
                .cloned()
                .ok_or_else(|| {
                let error = Error::of(ErrorClass::ColumnNotFound, format!("the struct has no field {}", written.value));
                error.at(written.span).suggesting(&written.value, fields.iter().map(|field| field.name()))
            })?,
            _ if written.quote_style.is_some() => written.value.clone(),
            _ => written.value.to_lowercase(),
        };
        self.field(value, &name)
    }

    pub(super) fn field(&self, value: Expr, name: &str) -> Result<Expr> {
        self.part(value, GetFieldAccess::NamedStructField { name: ScalarValue::from(name) })
    }

    fn part(&self, expr: Expr, field_access: GetFieldAccess) -> Result<Expr> {
        let schema = self.schema()?;
        self.planned("subscripts", RawFieldAccessExpr { expr, field_access }, |planner, raw| {
            planner.plan_field_access(raw, &schema)
        })
    }

    fn access(&mut self, root: &ast::Expr, mut chain: &[AccessExpr]) -> Result<Expr> {
        // The parser splits `t.list[1].field` after `t`, whatever `t` is.
        let mut parts = match root {
            ast::Expr::Identifier(first) => vec![first.clone()],
            ast::Expr::CompoundIdentifier(parts) => parts.clone(),
            _ => Vec::new(),
        };
        while let ([AccessExpr::Dot(ast::Expr::Identifier(next)), rest @ ..], false) = (chain, parts.is_empty()) {
            parts.push(next.clone());
            chain = rest;
        }
        let mut value = if parts.is_empty() { self.expr(root)? } else { self.name(&parts)? };
        for access in chain {
            value = match access {
                AccessExpr::Dot(ast::Expr::Identifier(name)) => self.member(value, name)?,
                AccessExpr::Dot(ast::Expr::Value(key))
                | AccessExpr::Subscript(Subscript::Index { index: ast::Expr::Value(key) })
                    if let Value::SingleQuotedString(name) | Value::DoubleQuotedString(name) = &key.value =>
                {
                    self.field(value, name)?
                }
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let key = self.boxed(index)?;
                    self.part(value, GetFieldAccess::ListIndex { key })?
                }
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                    let mut bound = |given: &Option<ast::Expr>, default: i64| {
                        given.as_ref().map_or_else(|| Ok(Box::new(lit(default))), |given| self.boxed(given))
                    };
                    let (start, stop, stride) = (bound(lower_bound, 1)?, bound(upper_bound, -1)?, bound(stride, 1)?);
                    self.part(value, GetFieldAccess::ListRange { start, stop, stride })?
                }
                AccessExpr::Dot(other) => return Err(Error::unsupported(format!("{other} cannot follow a dot"))),
            };
        }
        Ok(value)
    }
}
