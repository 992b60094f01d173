//! The binder: one pass from a query's syntax tree to a typed logical plan.
//!
//! A bound [`Relation`] is a plan and the labels of its columns. In the plan each column has an
//! [identity](super::identity), so a name is looked up exactly once, here, by the rules in `scope.rs`. The tables that a
//! statement names have been loaded beforehand, so binding does no I/O.
//!
//! ```text
//! SELECT city, count(*) + 1 AS n FROM visits GROUP BY city ORDER BY n
//! ```
//!
//! `from.rs` binds `visits`, and its columns become the scope of a new [`Frame`]. Binding `count(*)` only *defines* a
//! column in that frame, and so does binding `count(*) + 1`. Once all clauses are bound, `select.rs` builds the nodes in
//! the order that SQL gives them, and `definitions.rs` computes each defined column where it is first needed.

mod calls;
mod chains;
mod definitions;
mod expression;
mod extension;
mod from;
mod grouping;
mod join;
mod lambdas;
mod literals;
mod long_joins;
mod operators;
mod order;
mod pipes;
mod pivot;
mod recursion;
mod scope;
mod select;
mod sets;
mod spark;
mod subqueries;
mod values;
mod wildcard;
mod windows;
mod with;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Column, DFSchema, ExprSchema, TableReference};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, SubqueryAlias};
use datafusion::sql::planner::{NullOrdering, ParserOptions};
use datafusion::sql::sqlparser::ast::{self, Query, SetExpr, TableAlias, TableFactor};

use self::lambdas::LambdaParameter;
use self::scope::{Frame, Labelled, TableName, Visibility};
#[cfg(feature = "serve")]
pub(crate) use self::spark::label_of;
use self::with::WithQuery;
use super::decorrelate::Decorrelator;
use super::names::Binding;
use super::planner::{Tables, table_reference};
use super::plans::{self, named, value_of, values_of};
use super::views::{View, number_repeats};
use crate::error::{Error, Result};

pub(crate) struct Binder<'a> {
    tables: &'a Tables<'a>,
    null_ordering: NullOrdering,
    fields: Fields,
    /// From the outermost query to the innermost.
    frames: Vec<Frame>,
    with_queries: Vec<WithQuery>,
    /// The WITH before a write, until something needs it.
    statement_with: Option<&'a ast::With>,
    /// The nodes that the uses of WITH queries have added to the plan.
    copied_nodes: usize,
    /// The recursive queries whose recursive term is being bound, each with the name of the table of its last round.
    recursions: Vec<(ast::Ident, String)>,
    /// The queries of WITH RECURSIVE whose first rows are being bound.
    unstarted: Vec<ast::Ident>,
    /// Whether the text is that of a view of format 1, which goes by the names that columns had then.
    takes_first_names: bool,
    lambda_parameters: Vec<LambdaParameter>,
    spark_scope: spark::SparkScope,
    /// The columns that the expression which is being bound has read so far.
    used: Vec<Column>,
}

/// The type of every column so far.
#[derive(Debug, Default)]
struct Fields(HashMap<Column, FieldRef>);

impl ExprSchema for Fields {
    fn field_from_column(&self, column: &Column) -> datafusion::common::Result<&FieldRef> {
        self.0.get(column).ok_or_else(|| Error::internal(format!("column {column} has no type")).into())
    }
}

/// Rows, and what a query can call their columns. Two labels may stand for one column of the plan.
#[derive(Debug, Clone)]
struct Relation {
    plan: LogicalPlan,
    columns: Vec<Labelled>,
}

impl Relation {
    /// The plan with one column for each label, in order, under the given identities.
    fn as_columns(&self, identities: &[Column]) -> Result<LogicalPlan> {
        let exprs = self.columns.iter().zip(identities).map(|(own, new)| named(value_of(&own.column), new));
        plans::project(self.plan.clone(), exprs.collect())
    }

    /// Each column once, however many labels it has.
    fn distinct_columns(&self) -> Vec<Column> {
        distinct(self.columns.iter().map(|labelled| &labelled.column))
    }
}

fn distinct<'c>(columns: impl IntoIterator<Item = &'c Column>) -> Vec<Column> {
    let mut seen = HashSet::new();
    columns.into_iter().filter(|column| seen.insert(*column)).cloned().collect()
}

/// Refuses the first of these clauses that is used.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    match clauses.into_iter().find(|(is_used, _)| *is_used) {
        Some((_, clause)) => Err(Error::unsupported(format!("{clause} is not supported"))),
        None => Ok(()),
    }
}

/// Whether anything will see the order of a query's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Order {
    Seen,
    Unseen,
}

impl<'a> Binder<'a> {
    pub fn new(tables: &'a Tables<'a>) -> Self {
        Self {
            tables,
            null_ordering: match tables.language.is_spark() {
                true => NullOrdering::NullsMin,
                false => ParserOptions::from(&tables.context.state.config_options().sql_parser).default_null_ordering,
            },
            spark_scope: Default::default(),
            fields: Fields::default(),
            frames: Vec::new(),
            with_queries: Vec::new(),
            statement_with: tables.with.as_ref(),
            copied_nodes: 0,
            recursions: Vec::new(),
            unstarted: Vec::new(),
            takes_first_names: false,
            lambda_parameters: Vec::new(),
            used: Vec::new(),
        }
    }

    /// For the text of a view.
    pub fn written_for(self, view: Option<&View>) -> Self {
        Self { takes_first_names: view.is_some_and(|view| view.has_first_names), ..self }
    }

    /// A whole query, whose columns have the names and the qualifiers that a user would write.
    pub fn statement(mut self, query: &Query) -> Result<LogicalPlan> {
        labelled(self.query(query, Order::Seen)?)
    }

    /// The source of a MERGE, with its metadata columns, and the tables by which those can be named.
    pub fn source(mut self, factor: &TableFactor) -> Result<(LogicalPlan, Vec<Binding>)> {
        self.begin_statement_with()?;
        let mut relation = self.table(factor)?;
        relation.columns.retain(|column| column.visibility != Visibility::Qualified);
        let mut bindings: Vec<Binding> = Vec::new();
        for Labelled { label, table, visibility, .. } in &relation.columns {
            let (path, reference) =
                table.as_ref().map(|table| (table.path.clone(), table.written.clone())).unwrap_or_default();
            if bindings.last().is_none_or(|last| last.path != path) {
                bindings.push(Binding::new(path, reference, Vec::new(), Vec::new()));
            }
            if let Some(binding) = bindings.last_mut() {
                if *visibility == Visibility::Hidden { &mut binding.hidden } else { &mut binding.columns }
                    .push(label.clone());
            }
        }
        Ok((labelled(relation)?, bindings))
    }

    /// An expression on one row of `schema`, as in a DML statement or a constraint.
    pub fn row_expression(mut self, expr: &ast::Expr, bindings: &[Binding], schema: &DFSchema) -> Result<Expr> {
        let tables: Vec<_> =
            bindings.iter().map(|binding| (TableName::new(&binding.path, &binding.reference), binding)).collect();
        let mut columns = Vec::new();
        for (column, field) in schema.columns().into_iter().zip(schema.fields()) {
            let own = tables.iter().find(|(table, _)| column.relation == Some(table_reference(&table.written)));
            let is_hidden = own.is_some_and(|(_, binding)| binding.hidden.contains(&column.name));
            self.tables.identities.claim(&column.name);
            self.fields.0.insert(column.clone(), Arc::clone(field));
            columns.push(Labelled {
                table: own.map(|(table, _)| Arc::clone(table)),
                visibility: if is_hidden { Visibility::Hidden } else { Visibility::Visible },
                ..Labelled::new(&column.name.clone(), column)
            });
        }
        self.over(&mut columns, "an expression on one row", |binder| binder.value(expr))
    }

    fn query(&mut self, query: &Query, order: Order) -> Result<Relation> {
        self.query_of(query, order, None)
    }

    /// Gives a table's columns the names of its alias.
    fn aliased(&self, mut relation: Relation, alias: Option<&TableAlias>) -> Result<Relation> {
        relation.columns = from::aliased(relation.columns, alias)?;
        if self.takes_first_names && alias.is_some() {
            number_repeats(relation.columns.iter_mut().map(|one| &mut one.label));
        }
        Ok(relation)
    }

    /// `recursive` is the name of the WITH query that this is the body of, if that may name itself.
    fn query_of(&mut self, query: &Query, order: Order, recursive: Option<&TableAlias>) -> Result<Relation> {
        refuse([
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "FOR JSON, XML or BROWSE"),
            (query.settings.is_some(), "SETTINGS after a query"),
            (query.format_clause.is_some(), "FORMAT after a query"),
        ])?;
        refuse([(recursive.is_some() && !query.pipe_operators.is_empty(), "a pipe operator in WITH RECURSIVE")])?;
        // A later LIMIT may see it.
        let order = if query.pipe_operators.is_empty() { order } else { Order::Seen };
        self.begin_statement_with()?;
        let outer_queries = self.with_queries.len();
        if let Some(with) = &query.with {
            self.with(with)?;
        }
        // An inner WITH query of the same name hides it.
        let mut inner = query.with.iter().flat_map(|with| &with.cte_tables).map(|own| &own.alias.name);
        let recursive = recursive.filter(|own| !inner.any(|name| super::names::can_mean(&own.name, &name.value)));
        let relation = match (&*query.body, recursive) {
            (SetExpr::Select(select), Some(name)) => {
                self.before_recursion(name, |binder| binder.select(select, Some(query), order))
            }
            (SetExpr::Select(select), None) => self.select(select, Some(query), order),
            (body, Some(name)) => self.recursive_union(body, name).and_then(|rows| self.ordered(rows, query, order)),
            (body, None) => {
                let has_limit = query.limit_clause.is_some() || query.fetch.is_some();
                let rows = self.body(body, if has_limit { Order::Seen } else { order });
                rows.and_then(|rows| self.ordered(rows, query, order))
            }
        };
        let relation =
            relation.and_then(|rows| query.pipe_operators.iter().try_fold(rows, |rows, step| self.pipe(rows, step)));
        self.with_queries.truncate(outer_queries);
        relation
    }

    fn body(&mut self, body: &SetExpr, order: Order) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, None, order),
            SetExpr::Query(query) => self.query(query, order),
            SetExpr::Values(values) => self.values(values),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                self.set_operation(left, *op, *set_quantifier, right)
            }
            _ => Err(Error::unsupported("a statement inside a query is not supported")),
        }
    }

    fn decorrelator(&self) -> Decorrelator<'a> {
        Decorrelator { identities: &self.tables.identities, guards: &[] }
    }

    /// Gives a new expression its final type, on which all that is bound later builds.
    fn settled(&self, expr: Expr) -> Result<Expr> {
        let expr = crate::dialect::unify_elements(expr, &self.fields)?;
        if self.tables.identities.has_parameters() {
            return Ok(expr);
        }
        let schema = self.schema_of(&distinct(plans::columns_read(&expr)))?;
        crate::dialect::settled(expr, &schema)
    }

    fn type_of(&self, expr: &Expr) -> Result<DataType> {
        Ok(expr.get_type(&self.fields)?)
    }

    fn new_column(&mut self, label: &str, data_type: DataType) -> Column {
        let column = self.tables.identities.fresh(label);
        self.fields.0.insert(column.clone(), Arc::new(Field::new(&column.name, data_type, true)));
        column
    }

    /// A new column of the type of `value`.
    fn column_for(&mut self, label: &str, value: &Expr) -> Result<Column> {
        let (_, field) = value.to_field(&self.fields)?;
        let column = self.tables.identities.fresh(label);
        self.fields.0.insert(column.clone(), Arc::new(Field::clone(&field).with_name(&column.name)));
        Ok(column)
    }

    /// Takes in a plan that was made elsewhere. Its columns' names become their labels, and those that are taken change.
    fn adopt(&mut self, plan: LogicalPlan) -> Result<Relation> {
        let identities = &self.tables.identities;
        let are_free: Vec<_> = plan.schema().fields().iter().map(|field| identities.claim(field.name())).collect();
        let labels: Vec<_> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let is_unqualified = plan.schema().iter().any(|(table, _)| table.is_none());
        let plan = if is_unqualified || are_free.contains(&false) { self.requalified(plan)? } else { plan };
        let (mut exprs, mut columns) = (Vec::new(), Vec::new());
        for (place, own) in plan.schema().columns().into_iter().enumerate() {
            let column = if are_free[place] { own.clone() } else { identities.fresh(&labels[place]) };
            self.fields
                .0
                .insert(column.clone(), Arc::new(Field::clone(plan.schema().field(place)).with_name(&column.name)));
            exprs.push(named(value_of(&own), &column));
            columns.push(Labelled::new(&labels[place], column));
        }
        Ok(Relation { plan: plans::project(plan, exprs)?, columns })
    }

    /// Takes in the plan of a view. Its top gives the columns their labels, and gets identities in their place.
    fn adopt_view(&mut self, view: &LogicalPlan) -> Result<Relation> {
        let (mut input, mut exprs) = (view, values_of(&view.schema().columns()));
        let is_column = |expr: &Expr| expr.try_as_col().is_some();
        while let LogicalPlan::Projection(projection) = input
            && exprs.iter().all(is_column)
            && (distinct(exprs.iter().filter_map(Expr::try_as_col)).len() == exprs.len() || std::ptr::eq(input, view))
        {
            exprs = exprs.into_iter().map(|expr| plans::below(expr, projection)).collect::<Result<_>>()?;
            input = &projection.input;
        }
        let labels = view.schema().fields().iter().map(|field| field.name());
        let exprs = exprs
            .into_iter()
            .zip(labels.clone())
            .map(|(expr, label)| named(expr, &self.tables.identities.fresh(label)));
        let mut relation = self.adopt(plans::project(input.clone(), exprs.collect())?)?;
        relation.columns.iter_mut().zip(labels).for_each(|(own, label)| own.label.clone_from(label));
        Ok(relation)
    }

    /// For a plan whose columns' names are also in use elsewhere. DataFusion can lift a column past the projection that
    /// renames it, to read a struct's field, and the two must differ even then.
    fn requalified(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let stem = plan.schema().iter().find_map(|(table, _)| table).map_or("rows", |table| table.table());
        let alias = TableReference::bare(self.tables.identities.fresh(stem).name);
        Ok(LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(plan), alias)?))
    }

    /// The same rows and labels, with a new identity for each label.
    fn renamed(&mut self, relation: &Relation) -> Result<Relation> {
        let identity = |own: &Labelled| self.column_for(&own.label, &value_of(&own.column));
        let identities = relation.columns.iter().map(identity).collect::<Result<Vec<_>>>()?;
        let plan = relation.as_columns(&identities)?;
        let columns = relation.columns.iter().zip(identities).map(|(own, column)| Labelled { column, ..own.clone() });
        Ok(Relation { plan, columns: columns.collect() })
    }

    /// The plan with exactly one column for each label, in order.
    fn positional(&mut self, relation: Relation) -> Result<Relation> {
        let columns = relation.distinct_columns();
        match columns.len() == relation.columns.len() {
            true => {
                Ok(Relation { plan: plans::project(relation.plan, values_of(&columns))?, columns: relation.columns })
            }
            false => self.renamed(&relation),
        }
    }
}

/// Puts the labels in place of the identities. A column that DataFusion could not tell from an earlier one is named after
/// its position, as in `x:2`.
fn labelled(relation: Relation) -> Result<LogicalPlan> {
    let mut qualifiers = HashMap::<String, Vec<_>>::new();
    let mut names = Vec::new();
    for (own, position) in relation.columns.iter().zip(1..) {
        let mut name = Column::new(own.table.as_ref().map(|table| table_reference(&table.written)), &own.label);
        while qualifiers.get(&name.name).is_some_and(|earlier| {
            earlier
                .iter()
                .any(|other: &Option<_>| other.is_none() || name.relation.is_none() || *other == name.relation)
        }) {
            name = Column::new_unqualified(format!("{}:{position}", name.name));
        }
        qualifiers.entry(name.name.clone()).or_default().push(name.relation.clone());
        names.push(name);
    }
    relation.as_columns(&names)
}
