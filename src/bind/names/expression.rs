//! Names and subqueries in expressions.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::ast::{self, SetExpr, UnaryOperator, Value, VisitMut};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, GroupByExpr, Ident, Query,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::{Binding, Resolver, Scope, ambiguous, can_mean, ignored, outer_key, pick, quoted};
use crate::bind::subquery::{AT_MOST_ONE, Need, Subquery};
use crate::error::{Error, ErrorClass, Result};
use crate::functions::AT_TIME_ZONE;
use crate::syntax::parser::VARIANT_PATH;
use crate::syntax::visit::{Visitor, visit};

/// Marks the subquery of ANY or ALL while its names are resolved.
const ALL_ROWS: &str = "__all_rows";

impl Resolver<'_> {
    /// Resolves every expression in `node`, whose values are used.
    pub fn values(&mut self, node: &mut impl VisitMut) -> Result<()> {
        self.walk(node, false, Need::Value)
    }

    /// Resolves the condition of a WHERE or HAVING.
    pub fn filter(&mut self, condition: &mut Expr) -> Result<()> {
        let mut pending = vec![(condition, Need::IsTrue)];
        while let Some((expr, need)) = pending.pop() {
            if !matches!(
                expr,
                Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. }
                    | Expr::UnaryOp { op: UnaryOperator::Not, .. }
                    | Expr::Nested(_)
            ) {
                self.walk(expr, true, need)?;
                continue;
            }
            match expr {
                Expr::BinaryOp { left, right, .. } => pending.extend([(&mut **right, need), (&mut **left, need)]),
                Expr::UnaryOp { expr, .. } => {
                    pending.push((expr, if need == Need::IsTrue { Need::IsFalse } else { Need::IsTrue }))
                }
                Expr::Nested(expr) => pending.push((expr, need)),
                _ => {}
            }
        }
        Ok(())
    }

    fn walk(&mut self, node: &mut impl VisitMut, is_in_filter: bool, need: Need) -> Result<()> {
        let mut walker =
            Walker { resolver: self, is_in_filter, need, query_depth: 0, expr_depth: 0, was_correlated: false };
        visit(node, &mut walker)
    }

    /// Resolves `[qualifier.]column[.field...]`, from the innermost scope out.
    fn column(&mut self, parts: &[Ident]) -> Result<Option<Vec<Ident>>> {
        for (depth, scope) in self.scopes.iter().enumerate().rev() {
            if let Some((mut resolved, used)) = scope.find(parts)? {
                self.outermost_used = self.outermost_used.min(depth);
                resolved.extend(parts[used..].iter().map(|field| self.nested_name(field)));
                if self.keeps_spans {
                    let span = Span::union_iter(parts.iter().map(|part| part.span));
                    resolved.iter_mut().for_each(|part| part.span = span);
                }
                return Ok(Some(resolved));
            }
        }
        Ok(None)
    }

    /// Types are not known yet, so a field is matched among those of all the statement's tables.
    fn nested_name(&self, written: &Ident) -> Ident {
        let known = pick(written, &self.known.nested_names, |name| name).ok().flatten();
        known.map_or_else(|| written.clone(), |name| quoted(name))
    }

    /// DataFusion would report a function that it does not know as just another fault in a plan.
    fn check_function_exists(&self, written: &ast::ObjectName) -> Result<()> {
        let name = match &written.0[..] {
            [only] if let Some(only) = only.as_ident() => match only.quote_style {
                Some(_) => only.value.clone(),
                None => only.value.to_ascii_lowercase(),
            },
            _ => written.to_string(),
        };
        let (scalar, aggregate) = (self.state.scalar_functions(), self.state.aggregate_functions());
        let (window, higher_order) = (self.state.window_functions(), self.state.higher_order_functions());
        if scalar.contains_key(&name)
            || aggregate.contains_key(&name)
            || window.contains_key(&name)
            || higher_order.contains_key(&name)
            || ["make_map", "map", "unnest", "unnest_outer", ALL_ROWS, AT_MOST_ONE].contains(&&*name)
        {
            return Ok(());
        }
        let known = scalar.keys().chain(aggregate.keys()).chain(window.keys()).chain(higher_order.keys());
        let error = Error::of(ErrorClass::RoutineNotFound, format!("function {written} does not exist"));
        Err(error.suggesting(&name, known.collect::<BTreeSet<_>>()))
    }

    pub(super) fn is_aggregate(&self, expr: &Expr) -> bool {
        let is_known = |name: String| self.state.aggregate_functions().contains_key(&name.to_lowercase());
        matches!(expr, Expr::Function(call) if call.over.is_none() && is_known(call.name.to_string()))
    }

    pub(super) fn has_aggregate(&self, node: &(impl VisitMut + Clone)) -> Result<bool> {
        let mut finder = AggregateFinder { resolver: self, depth: 0, is_found: false };
        visit(&mut node.clone(), &mut finder)?;
        Ok(finder.is_found)
    }

    fn is_one_aggregate_row(&self, query: &Query) -> Result<bool> {
        let SetExpr::Select(select) = &*query.body else { return Ok(false) };
        Ok(self.has_aggregate(&select.projection)?
            && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty()))
    }
}

fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| ast::FunctionArg::Unnamed(argument.into())).collect();
    Expr::Function(ast::Function {
        name: vec![Ident::new(name)].into(),
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        parameters: ast::FunctionArguments::None,
        uses_odbc_syntax: false,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

struct AggregateFinder<'a> {
    resolver: &'a Resolver<'a>,
    /// Of subqueries, whose aggregates are their own.
    depth: usize,
    is_found: bool,
}

impl Visitor for AggregateFinder<'_> {
    fn enter_query(&mut self, _: &mut Query) -> Result<()> {
        self.depth += 1;
        Ok(())
    }

    fn leave_query(&mut self) {
        self.depth -= 1;
    }

    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        self.is_found |= self.depth == 0 && self.resolver.is_aggregate(expr);
        Ok(())
    }
}

impl Scope {
    /// The exact spelling of a qualifier and column, and how many of `parts` they stand for.
    fn find(&self, parts: &[Ident]) -> Result<Option<(Vec<Ident>, usize)>> {
        for length in (1..parts.len()).rev() {
            for binding in self.bindings.iter().filter(|binding| binding.is_named(&parts[..length])) {
                if let Some(column) = binding.column(&parts[length])? {
                    if binding.outer_keys.contains(column) {
                        return Err(outer_key(column));
                    }
                    return Ok(Some((
                        binding.reference.iter().chain([column]).map(|name| quoted(name)).collect(),
                        length + 1,
                    )));
                }
            }
        }
        let Some(written) = parts.first() else { return Ok(None) };
        let column = || {
            let found: Vec<_> = self
                .bindings
                .iter()
                .filter_map(|binding| binding.column(written).transpose())
                .collect::<Result<_>>()?;
            match found.iter().find(|other| **other != found[0]) {
                Some(other) => Err(ambiguous(written, found[0], other)),
                None if found.first().is_some_and(|key| self.outer_keys.contains(key)) => Err(outer_key(found[0])),
                None => Ok(found.first().copied()),
            }
        };
        let output = || pick(written, &self.outputs, |name| name);
        let found = match self.outputs_come_first {
            true => output().transpose().or_else(|| column().transpose()),
            false => column().transpose().or_else(|| output().transpose()),
        };
        let Some(name) = found.transpose()? else { return Ok(None) };
        let table = self.owner_of_key(name).filter(|_| !(self.outputs_come_first && self.outputs.contains(name)));
        let qualifier = table.into_iter().flat_map(|table| &table.reference);
        Ok(Some((qualifier.chain([name]).map(|name| quoted(name)).collect(), 1)))
    }

    /// The left table of a column that USING merged, which DataFusion would find ambiguous in a WHERE.
    fn owner_of_key(&self, name: &String) -> Option<&Binding> {
        let (merging, owners): (Vec<_>, Vec<_>) = self
            .bindings
            .iter()
            .filter(|table| table.columns.contains(name))
            .partition(|table| table.merged.contains(name));
        owners.first().copied().filter(|_| owners.len() == 1 && !merging.is_empty())
    }
}

/// Visits the expressions of one scope. It hands each subquery to the resolver and then passes over it.
struct Walker<'r, 'a> {
    resolver: &'r mut Resolver<'a>,
    is_in_filter: bool,
    /// Of the outermost expression.
    need: Need,
    query_depth: usize,
    expr_depth: usize,
    /// Of the subquery visited last.
    was_correlated: bool,
}

impl Walker<'_, '_> {
    fn enter_subquery(&mut self, query: &mut Query) -> Result<()> {
        let used_before = std::mem::replace(&mut self.resolver.outermost_used, usize::MAX);
        self.resolver.query(query)?;
        self.was_correlated = self.resolver.outermost_used < self.resolver.scopes.len();
        self.resolver.outermost_used = self.resolver.outermost_used.min(used_before);
        Ok(())
    }

    fn resolve_names(&mut self, expr: &mut Expr) -> Result<()> {
        ignored::check_expression(expr, self.resolver.state)?;
        let as_expr = |mut parts: Vec<Ident>| {
            if parts.len() == 1 { Expr::Identifier(parts.remove(0)) } else { Expr::CompoundIdentifier(parts) }
        };
        let resolved = match expr {
            Expr::Identifier(name) => self.resolver.column(std::slice::from_ref(name))?,
            Expr::CompoundIdentifier(parts) => self.resolver.column(parts)?,
            // A literal keeps its nanoseconds, or it would equal another time.
            Expr::TypedString(ast::TypedString {
                data_type: DataType::Timestamp(digits @ None, _) | DataType::TimestampNtz(digits @ None),
                value,
                ..
            }) => {
                let text = value.to_string();
                let fraction =
                    text.split_once('.').into_iter().flat_map(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit));
                *digits = fraction.skip(6).any(|digit| digit != b'0').then_some(9);
                None
            }
            // So that the subquery is not restated as one of a single value.
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => {
                if let Expr::Subquery(query) = &**right
                    && let Expr::Function(mut rows) = call(ALL_ROWS, [])
                {
                    rows.args = ast::FunctionArguments::Subquery(query.clone());
                    **right = Expr::Function(rows);
                }
                None
            }
            // `system` stands in any catalog.
            Expr::Function(call) => {
                if let [.., system, name] = &call.name.0[..]
                    && let Some((_, name)) =
                        system.as_ident().filter(|system| can_mean(system, "system")).zip(name.as_ident())
                {
                    call.name = vec![Ident::new("system"), Ident::new(name.value.to_lowercase())].into();
                }
                self.resolver.check_function_exists(&call.name)?;
                None
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                // The parser splits `t.list[1].field` after `t`, whatever `t` is.
                while let (
                    Expr::Identifier(_) | Expr::CompoundIdentifier(_),
                    Some(AccessExpr::Dot(Expr::Identifier(next))),
                ) = (&**root, access_chain.first())
                {
                    let mut parts = match &**root {
                        Expr::Identifier(first) => vec![first.clone()],
                        Expr::CompoundIdentifier(parts) => parts.clone(),
                        _ => break,
                    };
                    parts.push(next.clone());
                    **root = Expr::CompoundIdentifier(parts);
                    access_chain.remove(0);
                }
                for access in access_chain {
                    if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                        let field = self.resolver.nested_name(field);
                        let name = if field.quote_style.is_some() { field.value } else { field.value.to_lowercase() };
                        *access = AccessExpr::Dot(Expr::value(Value::SingleQuotedString(name)));
                    }
                }
                None
            }
            _ => None,
        };
        if let Some(parts) = resolved {
            *expr = as_expr(parts);
        }
        Ok(())
    }

    fn restate(&mut self, expr: &mut Expr) -> Result<()> {
        let subquery = |query| Subquery { query, is_correlated: self.was_correlated, is_in_filter: self.is_in_filter };
        let need = if self.expr_depth == 0 { self.need } else { Need::Value };
        let restated = match &*expr {
            Expr::InSubquery { expr: operand, subquery: query, negated } => {
                subquery(query).contains(operand, *negated, need)?
            }
            Expr::AnyOp { left, compare_op, right, .. } | Expr::AllOp { left, compare_op, right } => match &**right {
                Expr::Function(ast::Function { name, args: ast::FunctionArguments::Subquery(query), .. })
                    if name.to_string() == ALL_ROWS =>
                {
                    Some(subquery(query).compares(left, compare_op, matches!(expr, Expr::AllOp { .. }), need)?)
                }
                // DataFusion's is false where the list has a NULL and no match. A filter can't tell that from NULL.
                list if need != Need::IsTrue
                    && *compare_op == BinaryOperator::Eq
                    && matches!(expr, Expr::AnyOp { .. }) =>
                {
                    let all = Expr::AllOp {
                        left: left.clone(),
                        compare_op: BinaryOperator::NotEq,
                        right: Box::new(list.clone()),
                    };
                    Some(Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(Expr::Nested(Box::new(all))) })
                }
                _ => None,
            },
            Expr::Exists { subquery: query, negated } => subquery(query).exists(*negated)?,
            Expr::Subquery(query) if self.was_correlated && !self.resolver.is_one_aggregate_row(query)? => {
                Some(subquery(query).scalar()?)
            }
            Expr::Cast { expr: operand, data_type: DataType::Custom(name, path), .. }
                if name.0.first().and_then(|part| part.as_ident()).is_some_and(|name| name.value == VARIANT_PATH) =>
            {
                Some(call("variant_get", [(**operand).clone(), Expr::value(Value::SingleQuotedString(path.concat()))]))
            }
            Expr::AtTimeZone { timestamp, time_zone } => {
                Some(call(AT_TIME_ZONE, [(**time_zone).clone(), (**timestamp).clone()]))
            }
            Expr::Value(value) => match &value.value {
                // Only a number without an exponent is an exact decimal.
                Value::Number(digits, _) if digits.contains(['e', 'E']) => {
                    let (text, data_type) = (
                        Expr::value(Value::SingleQuotedString(digits.clone())),
                        DataType::Double(ExactNumberInfo::None),
                    );
                    Some(Expr::Cast {
                        kind: CastKind::Cast,
                        expr: Box::new(text),
                        data_type,
                        array: false,
                        format: None,
                    })
                }
                _ => None,
            },
            _ => None,
        };
        if let Some(restated) = restated {
            *expr = restated;
        }
        Ok(())
    }
}

impl Visitor for Walker<'_, '_> {
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        self.query_depth += 1;
        if self.query_depth == 1 { self.enter_subquery(query) } else { Ok(()) }
    }

    fn leave_query(&mut self) {
        self.query_depth -= 1;
    }

    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        self.expr_depth += 1;
        if self.query_depth == 0 { self.resolve_names(expr) } else { Ok(()) }
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        self.expr_depth -= 1;
        if self.query_depth == 0 { self.restate(expr) } else { Ok(()) }
    }
}
