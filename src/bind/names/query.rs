//! Names in the clauses of a query.

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Query, Select, SelectFlavor,
};
use datafusion::sql::sqlparser::ast::{
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetOperator, SetQuantifier, TableAlias, TableFactor,
    TableWithJoins, WildcardAdditionalOptions,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::{Binding, Resolver, Scope, factor_key, ignored, outer_key, pick, quoted, wildcard};
use crate::dialect::mark_explicit_cast;
use crate::error::{Error, Result};

pub(super) fn object_name(parts: &[String]) -> ObjectName {
    parts.iter().map(|part| quoted(part)).collect::<Vec<_>>().into()
}

pub(super) fn bare_query(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

pub(super) fn select_from(projection: Vec<SelectItem>, from: TableWithJoins) -> Result<SetExpr> {
    let plain = Parser::new(&GenericDialect).try_with_sql("SELECT 1")?.parse_select()?;
    Ok(SetExpr::Select(Box::new(Select { projection, from: vec![from], ..plain })))
}

/// Quotes a name that is being defined, so that it keeps its case.
fn define(name: &mut Ident) -> String {
    *name = quoted(&name.value);
    name.value.clone()
}

fn apply_alias(mut binding: Binding, alias: Option<&mut TableAlias>) -> Binding {
    let Some(alias) = alias else { return binding };
    if !alias.columns.is_empty() {
        binding.columns = alias.columns.iter_mut().map(|column| define(&mut column.name)).collect();
    }
    binding.aliased(&define(&mut alias.name))
}

/// DataFusion refuses two columns of one name, and names a cast or a subquery after what is inside.
fn name_repeats(items: &mut [SelectItem]) {
    let (mut seen, count) = (std::collections::HashSet::new(), items.len());
    for (item, position) in items.iter_mut().zip(1..) {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let mut named = &*expr;
        while let Expr::Cast { expr: inner, .. } | Expr::Nested(inner) = named {
            named = inner;
        }
        let name = match named {
            Expr::Identifier(name) => name.value.clone(),
            Expr::Subquery(_) => "subquery".to_owned(),
            other => other.to_string().replace('"', ""),
        };
        let alias = match seen.insert(name.clone()) {
            false => format!("{name}:{position}"),
            true if count > 1 && matches!(named, Expr::Subquery(_)) => name,
            true => continue,
        };
        *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: quoted(&alias) };
    }
}

fn merges_columns(join: &Join) -> bool {
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    let (Join(on) | Inner(on) | Left(on) | LeftOuter(on)) = &join.join_operator else { return false };
    matches!(on, JoinConstraint::Using(_) | JoinConstraint::Natural)
}

fn unnamed(columns: Vec<String>) -> Binding {
    Binding { columns, ..Binding::default() }
}

impl Resolver<'_> {
    /// Returns the names of the query's columns, as far as they are plain names.
    pub fn query(&mut self, query: &mut Query) -> Result<Vec<String>> {
        if !query.pipe_operators.is_empty() {
            return Err(Error::unsupported("pipe operators are not supported"));
        }
        ignored::check_query(query)?;
        let (outer_ctes, outer_scopes) = (self.ctes.len(), self.scopes.len());
        let used_before = std::mem::replace(&mut self.outermost_used, usize::MAX);
        if let Some(with) = &mut query.with {
            for cte in &mut with.cte_tables {
                if with.recursive {
                    // The recursive part sees the columns of the first.
                    let mut first = (*cte.query).clone();
                    while let SetExpr::SetOperation { left, .. } = *first.body {
                        first.body = left;
                    }
                    let columns = self.query(&mut first)?;
                    self.ctes.push(apply_alias(unnamed(columns), Some(&mut cte.alias)));
                }
                let columns = self.query(&mut cte.query)?;
                self.ctes.push(apply_alias(unnamed(columns), Some(&mut cte.alias)));
            }
        }
        let scope = self.body(&mut query.body)?;
        let outputs = scope.outputs.clone();
        self.scopes.push(Scope { outputs_come_first: true, ..scope });
        self.values(&mut query.order_by)?;
        // A correlated query keeps the shape that DataFusion can turn into a join.
        if self.outermost_used >= outer_scopes {
            self.restate_order(query, &outputs)?;
        }
        self.outermost_used = self.outermost_used.min(used_before);
        self.values(&mut query.limit_clause)?;
        self.scopes.truncate(outer_scopes);
        self.ctes.truncate(outer_ctes);
        Ok(outputs)
    }

    /// Returns what an ORDER BY after it can name.
    fn body(&mut self, body: &mut SetExpr) -> Result<Scope> {
        let only_outputs = |outputs| Scope { outputs, ..Scope::default() };
        match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => self.query(query).map(only_outputs),
            SetExpr::Values(values) => {
                self.values(values)?;
                values.rows.iter_mut().flat_map(|row| &mut row.content).for_each(mark_explicit_cast);
                Ok(only_outputs(
                    (1..=values.rows.first().map_or(0, |row| row.content.len()))
                        .map(|index| format!("column{index}"))
                        .collect(),
                ))
            }
            SetExpr::SetOperation { .. } => {
                let mut first = body;
                while let SetExpr::SetOperation { left, right, op, set_quantifier } = first {
                    // DataFusion plans these as joins, which don't count repeats.
                    if *op != SetOperator::Union && *set_quantifier == SetQuantifier::All {
                        return Err(Error::unsupported(format!("{op} ALL is not supported")));
                    }
                    self.body(right)?;
                    first = left;
                }
                Ok(only_outputs(self.body(first)?.outputs))
            }
            _ => Err(Error::unsupported("a statement inside a query is not supported")),
        }
    }

    fn select(&mut self, select: &mut Select) -> Result<Scope> {
        if select.into.is_some() {
            return Err(Error::unsupported("SELECT INTO is not supported; use CREATE TABLE ... AS"));
        }
        ignored::check_select(select)?;
        self.scopes.push(Scope::default());
        select.from.iter_mut().try_for_each(|tables| self.joined_tables(tables))?;
        select.selection.iter_mut().try_for_each(|condition| self.filter(condition))?;
        self.values(&mut select.named_window)?;
        // DataFusion would give `FROM t` no columns.
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
        }
        let mut outputs = Vec::new();
        for item in std::mem::take(&mut select.projection) {
            self.select_item(item, &mut select.projection, &mut outputs)?;
        }
        name_repeats(&mut select.projection);
        self.scope().outputs = outputs;
        self.values(&mut select.group_by)?;
        self.values(&mut select.distinct)?;
        self.values(&mut select.distribute_by)?;
        self.values(&mut select.sort_by)?;
        select.having.iter_mut().chain(&mut select.qualify).try_for_each(|condition| self.filter(condition))?;
        Ok(self.scopes.pop().unwrap_or_default())
    }

    pub(super) fn bindings(&mut self) -> &mut Vec<Binding> {
        &mut self.scope().bindings
    }

    fn scope(&mut self) -> &mut Scope {
        if self.scopes.is_empty() {
            self.scopes.push(Scope::default());
        }
        let last = self.scopes.len() - 1;
        &mut self.scopes[last]
    }

    fn joined_tables(&mut self, tables: &mut TableWithJoins) -> Result<()> {
        let first = self.bindings().len();
        if tables.joins.iter().any(merges_columns) {
            // So that the columns of each side can be told apart.
            let joined = tables.joins.iter_mut().map(|join| &mut join.relation);
            for (table, position) in std::iter::once(&mut tables.relation).chain(joined).zip(first + 1..) {
                if let TableFactor::Derived { alias: alias @ None, .. } = table {
                    let name = quoted(&format!("subquery:{position}"));
                    *alias = Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
                }
            }
        }
        self.add_table(&mut tables.relation)?;
        for Join { relation, join_operator, .. } in &mut tables.joins {
            let right = self.bindings().len();
            self.add_table(relation)?;
            use JoinOperator::*;
            // Spark's short spellings, which DataFusion doesn't plan.
            match join_operator {
                Semi(on) => *join_operator = LeftSemi(std::mem::replace(on, JoinConstraint::None)),
                Anti(on) => *join_operator = LeftAnti(std::mem::replace(on, JoinConstraint::None)),
                _ => {}
            }
            match join_operator {
                Join(on) | Inner(on) | Left(on) | LeftOuter(on) | CrossJoin(on) => self.constraint(on, first, right)?,
                Right(on) | RightOuter(on) | FullOuter(on) => {
                    self.constraint(on, first, right)?;
                    let merged: Vec<_> =
                        self.bindings()[right..].iter().flat_map(|binding| binding.merged.clone()).collect();
                    self.scope().outer_keys.extend(merged);
                }
                // Only one side's columns come out of these.
                LeftSemi(on) | LeftAnti(on) => {
                    self.constraint(on, first, right)?;
                    self.bindings().truncate(right);
                }
                RightSemi(on) | RightAnti(on) => {
                    self.constraint(on, first, right)?;
                    self.bindings().drain(first..right);
                    self.bindings()[first..].iter_mut().for_each(|binding| binding.merged.clear());
                }
                other => self.values(other)?,
            }
        }
        Ok(())
    }

    /// The join's left side is the bindings from `first`, and its right side those from `right`.
    fn constraint(&mut self, constraint: &mut JoinConstraint, first: usize, right: usize) -> Result<()> {
        let outer_keys = self.scope().outer_keys.clone();
        let (left, right) = self.bindings()[first..].split_at_mut(right - first);
        let columns = |side: &[Binding]| side.iter().flat_map(|binding| binding.columns.clone()).collect::<Vec<_>>();
        let shared: Vec<String> = match constraint {
            JoinConstraint::Natural => {
                columns(right).into_iter().filter(|column| columns(left).contains(column)).collect()
            }
            JoinConstraint::Using(names) => {
                let written = names.iter().map(|name| name.0.last()?.as_ident());
                let written: Vec<_> =
                    written.collect::<Option<_>>().ok_or_else(|| Error::invalid("USING takes column names"))?;
                let exact = |written: &Ident| {
                    Ok(pick(written, columns(left), |name| name)?.unwrap_or_else(|| written.value.clone()))
                };
                written.into_iter().map(exact).collect::<Result<_>>()?
            }
            JoinConstraint::On(condition) => return self.filter(condition),
            JoinConstraint::None => return Ok(()),
        };
        if let Some(key) = shared.iter().find(|key| outer_keys.contains(key)) {
            return Err(outer_key(key));
        }
        // Spelling NATURAL out keeps it from joining on metadata columns.
        *constraint = match shared.is_empty() {
            true => JoinConstraint::On(Expr::value(datafusion::sql::sqlparser::ast::Value::Boolean(true))),
            false => JoinConstraint::Using(shared.iter().map(|name| object_name(std::slice::from_ref(name))).collect()),
        };
        let mut merged = Vec::new();
        for binding in right {
            binding.merged.extend(shared.iter().filter(|name| binding.columns.contains(name)).cloned());
            merged.extend(binding.merged.iter().map(|name| (binding.reference.clone(), name.clone())));
        }
        self.ever_merged.extend(merged);
        Ok(())
    }

    /// Resolves a table and adds it to the innermost scope.
    pub fn add_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        ignored::check_table(factor)?;
        let binding = match factor {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                return Err(Error::unsupported("TABLESAMPLE is not supported"));
            }
            TableFactor::Table { version, partitions, name, .. } if version.is_some() || !partitions.is_empty() => {
                return Err(Error::unsupported(format!("a version or PARTITION clause on {name} is not supported")));
            }
            TableFactor::Table { name, args, alias, .. } => {
                let cte = match (&name.0[..], &args) {
                    ([only], None) => only
                        .as_ident()
                        .map(|name| pick(name, self.ctes.iter().rev(), |cte| &cte.path[0]))
                        .transpose()?
                        .flatten(),
                    _ => None,
                };
                let binding = match (cte, self.known.tables.get(&factor_key(name, args.as_ref()))) {
                    (Some(cte), _) => cte.clone(),
                    (None, Some(table)) => table.clone()?,
                    // One of DataFusion's table functions, whose series have this column.
                    (None, None) => unnamed(vec!["value".to_owned()]),
                };
                if !binding.reference.is_empty() {
                    *name = object_name(&binding.reference);
                    // A function's reference holds its arguments, which would make long column names.
                    if args.take().is_some() && alias.is_none() {
                        let name = quoted(binding.path.last().map_or("", String::as_str));
                        *alias = Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
                    }
                }
                self.values(args)?;
                apply_alias(binding, alias.as_mut())
            }
            TableFactor::Derived { subquery, alias, lateral, .. } => {
                // Only a LATERAL subquery sees the tables before it.
                let siblings = (!*lateral).then(|| std::mem::take(self.bindings()));
                let columns = self.query(subquery)?;
                self.bindings().extend(siblings.into_iter().flatten());
                apply_alias(unnamed(columns), alias.as_mut())
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => return self.joined_tables(table_with_joins),
            TableFactor::NestedJoin { table_with_joins, alias: Some(alias) } => {
                let (first, first_key) = (self.bindings().len(), self.scope().outer_keys.len());
                self.joined_tables(table_with_joins)?;
                let tables = self.bindings().split_off(first);
                let joined = Binding {
                    columns: tables.iter().flat_map(wildcard::visible).collect(),
                    hidden: tables.iter().flat_map(|table| table.hidden.clone()).collect(),
                    outer_keys: self.scope().outer_keys[first_key..].to_vec(),
                    ..Binding::default()
                };
                if let Some(key) = joined.outer_keys.first().filter(|_| !alias.columns.is_empty()) {
                    return Err(outer_key(key));
                }
                let binding = apply_alias(joined, Some(alias));
                if let Some(subquery) = self.without_merged_columns(table_with_joins, &tables)? {
                    *factor =
                        TableFactor::Derived { lateral: false, subquery, alias: Some(alias.clone()), sample: None };
                }
                binding
            }
            TableFactor::UNNEST { array_exprs, alias, .. } => {
                self.values(array_exprs)?;
                apply_alias(Binding::default(), alias.as_mut())
            }
            TableFactor::Function { args, alias, .. } => {
                self.values(args)?;
                apply_alias(Binding::default(), alias.as_mut())
            }
            _ => Binding::default(),
        };
        self.bindings().push(binding);
        Ok(())
    }

    /// Takes the bindings that [`Resolver::add_table`] has added outside any query.
    pub fn take_tables(&mut self) -> Vec<Binding> {
        std::mem::take(self.bindings())
    }

    fn select_item(
        &mut self,
        mut item: SelectItem,
        items: &mut Vec<SelectItem>,
        outputs: &mut Vec<String>,
    ) -> Result<()> {
        match &mut item {
            SelectItem::ExprWithAlias { expr, alias } => {
                self.values(expr)?;
                outputs.push(define(alias));
            }
            SelectItem::UnnamedExpr(expr) => {
                self.values(expr)?;
                match expr {
                    Expr::Identifier(name) => outputs.push(name.value.clone()),
                    // A struct's field is not named after its last part.
                    Expr::CompoundIdentifier(parts) => outputs.extend(
                        parts
                            .split_last()
                            .filter(|(_, qualifier)| self.bindings().iter().any(|binding| binding.is_named(qualifier)))
                            .map(|(name, _)| name.value.clone()),
                    ),
                    _ => {}
                }
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                let qualifier: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
                if let Some(binding) = self.bindings().iter().find(|binding| binding.is_named(&qualifier)).cloned() {
                    if let Some(key) = binding.outer_keys.first() {
                        return Err(outer_key(key));
                    }
                    *name = object_name(&binding.reference);
                    outputs.extend(self.wildcard(options, &binding.columns, &binding.hidden)?);
                }
            }
            SelectItem::Wildcard(options) => {
                if let Some(key) = self.scope().outer_keys.first() {
                    return Err(outer_key(key));
                }
                let (wildcards, columns) = self.whole_row(options.clone())?;
                items.extend(wildcards);
                outputs.extend(columns);
                return Ok(());
            }
            other => self.values(other)?,
        }
        items.push(item);
        Ok(())
    }
}
