//! SELECT. All its clauses are bound first, since any of them can add an aggregate or a window. Then the nodes are built.

use std::collections::HashSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, AccessExpr, Distinct, Query, Select, SelectFlavor, SelectItem};

use super::definitions::Kind;
use super::order::Ending;
use super::scope::{Frame, Labelled, Outputs, Visibility};
use super::{Binder, Order, Relation, distinct, long_joins, refuse};
use crate::bind::plans::{self, row_number, value_of, values_of};
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::trees::FEEDS_A_STEP;

pub(super) const UNGROUPED: &str = "must appear in GROUP BY or be used in an aggregate";

fn check_clauses(select: &Select, is_spark: bool) -> Result<()> {
    if select.into.is_some() {
        return Err(Error::unsupported("SELECT INTO is not supported; use CREATE TABLE ... AS"));
    }
    refuse([
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (select.top.is_some(), "TOP"),
        (select.exclude.is_some(), "EXCLUDE after a select list"),
        (select.select_modifiers.is_some(), "a modifier after SELECT"),
        (select.value_table_mode.is_some(), "SELECT AS VALUE or AS STRUCT"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty() && !is_spark, "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
    ])
}

pub(super) fn unbracketed(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// A column that a select list has twice under one label is named after its position the second time, as in `x:2`.
fn with_numbered_repeats(mut outputs: Vec<Labelled>) -> Vec<Labelled> {
    let mut seen = HashSet::new();
    for (output, position) in outputs.iter_mut().zip(1..) {
        if output.visibility == Visibility::Visible && !seen.insert((output.label.clone(), output.column.clone())) {
            *output = Labelled::new(&format!("{}:{position}", output.label), output.column.clone());
        }
    }
    outputs
}

impl Binder<'_> {
    /// `query` has the ORDER BY and the LIMIT that belong to it, which can use more than its select list.
    pub(super) fn select(&mut self, select: &Select, query: Option<&Query>, order: Order) -> Result<Relation> {
        self.select_from(None, select, query, order)
    }

    /// With `rows`, those stand in for its FROM.
    pub(super) fn select_from(
        &mut self,
        rows: Option<Relation>,
        select: &Select,
        query: Option<&Query>,
        order: Order,
    ) -> Result<Relation> {
        check_clauses(select, self.is_spark())?;
        let frame = Frame { windows: select.named_window.clone(), ..Frame::default() };
        let (plan, frame) = self.within(frame, |binder| binder.clauses(rows, select, query, order))?;
        // Two labels of one column become two columns, which an outer ROLLUP can treat apart.
        self.positional(Relation { plan, columns: with_numbered_repeats(frame.outputs) })
    }

    fn clauses(
        &mut self,
        rows: Option<Relation>,
        select: &Select,
        query: Option<&Query>,
        order: Order,
    ) -> Result<LogicalPlan> {
        let Relation { plan, columns } = rows.map_or_else(|| self.from(&select.from), Ok)?;
        self.frame()?.columns = columns;
        let selection = select.selection.as_ref().map(|condition| self.value(condition)).transpose()?;
        self.frame()?.definitions.check_is_empty("WHERE")?;
        // Nothing after WHERE needs the columns that only it reads.
        self.frame()?.read.clear();
        self.frame()?.is_past_where = true;

        if self.is_spark() {
            self.frame()?.input_order = super::spark::order_of(&plan);
            self.note_keys(&select.group_by)?;
        }
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            self.wildcard(None, &Default::default())?;
        }
        for item in &select.projection {
            self.select_item(item)?;
        }
        self.frame()?.rank = Outputs::AfterColumns;
        let sets = self.grouping_sets(&select.group_by)?;
        let having = self.condition(select.having.as_ref())?;
        let qualify = self.condition(select.qualify.as_ref())?;
        if qualify.is_some() && self.frame()?.definitions.columns(|kind| kind == Kind::Window).is_empty() {
            let cause = "QUALIFY needs a window function, in itself or in the select list";
            return Err(Error::of(ErrorClass::InvalidStatement, cause));
        }
        // As in PostgreSQL, from which DISTINCT ON comes, only a bare name then means a label before a table's column.
        self.frame()?.rank =
            if matches!(select.distinct, Some(Distinct::On(_))) { Outputs::FirstIfBare } else { Outputs::First };
        self.exprs(&select.distribute_by)?;
        let ending = query.map_or(Ok(Ending::default()), |query| self.ending(query))?;
        let first_of_each = match &select.distinct {
            Some(Distinct::On(keys)) => {
                Some(keys.iter().map(|key| self.output_or_value(key, "DISTINCT ON")).collect::<Result<Vec<_>>>()?)
            }
            _ => None,
        };

        let feeds_a_step =
            self.is_spark() && select.flavor == FEEDS_A_STEP && select.distinct.is_none() && sets.is_none();
        let frame = self.frame()?;
        if feeds_a_step && matches!(select.projection.first(), Some(SelectItem::Wildcard(_))) {
            // The step can still name the keys that USING has merged.
            let shown = frame.columns.iter().filter(|own| own.visibility != Visibility::Hidden);
            for (place, key) in shown.enumerate().filter(|(_, own)| own.visibility == Visibility::Qualified) {
                frame.outputs.insert(place.min(frame.outputs.len()), key.clone());
            }
        }
        frame.read.extend(frame.outputs.iter().map(|output| output.column.clone()));
        let (plan, selection) = long_joins::narrowed(plan, selection, &frame.read)?;
        let plan = self.decorrelator().node(plans::filter(plan, selection)?)?;
        if !self.frame()?.definitions.columns(|kind| matches!(kind, Kind::Aggregate | Kind::Window)).is_empty() {
            self.check_is_not_recursive(&plan, "below an aggregate or a window function")?;
        }
        let plan = self.group(plan, sets, having.is_some())?;
        let plan = self.filter(plan, having, UNGROUPED)?;
        // A window sees the rows before QUALIFY drops some, and before `unnest` repeats them.
        let windows = self.frame()?.definitions.columns(|kind| kind == Kind::Window);
        let plan = self.provide(plan, windows, UNGROUPED)?;
        let mut plan = self.filter(plan, qualify, UNGROUPED)?;

        if let Some(keys) = first_of_each {
            let lists = self.frame()?.definitions.columns(|kind| matches!(kind, Kind::Unnest { .. }));
            plan = self.provide(plan, lists, UNGROUPED)?;
            let number = self.define(Kind::Window, "row_number()", row_number(values_of(&keys), ending.sort_keys()))?;
            let is_first = self.define(Kind::Scalar, "DISTINCT ON", value_of(&number).eq(lit(1_u64)))?;
            plan = self.filter(plan, Some(is_first), UNGROUPED)?;
        }
        if select.distinct != Some(Distinct::Distinct) {
            return self.end(plan, ending, order, UNGROUPED);
        }
        let frame = self.frame()?;
        let outputs = distinct(frame.outputs.iter().map(|output| &output.column));
        let plan = self.project(plan, &outputs, UNGROUPED)?;
        let plan = plans::aggregate(plan, values_of(&outputs), Vec::new())?;
        self.frame()?.definitions.reuse(&outputs, |_| true)?;
        self.end(plan, ending, order, "must appear in the select list of SELECT DISTINCT, since ORDER BY uses it")
    }

    fn condition(&mut self, condition: Option<&ast::Expr>) -> Result<Option<Column>> {
        let Some(condition) = condition else { return Ok(None) };
        let value = self.value(condition)?;
        self.define(Kind::Scalar, "condition", value).map(Some)
    }

    pub(super) fn select_item(&mut self, item: &SelectItem) -> Result<()> {
        let (expr, aliases) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, &[][..]),
            SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(alias)),
            SelectItem::ExprWithAliases { expr, aliases } => (expr, &aliases[..]),
            SelectItem::Wildcard(options) => return self.wildcard(None, options),
            SelectItem::QualifiedWildcard(table, options) => return self.wildcard(Some(table), options),
        };
        if let Some(generated) = self.generated_outputs(expr, aliases)? {
            self.frame()?.outputs.extend(generated);
            return Ok(());
        }
        refuse([(matches!(item, SelectItem::ExprWithAliases { .. }), "a list of aliases for one expression")])?;
        let alias = aliases.first().map(|alias| alias.value.clone());
        let outputs = match self.unnested_struct(expr)? {
            Some(fields) => fields,
            None => vec![self.output(expr, alias)?],
        };
        self.frame()?.outputs.extend(outputs);
        Ok(())
    }

    /// Without an alias, a column keeps its label, a field has its own name, and anything else is named by its SQL.
    pub(super) fn output(&mut self, expr: &ast::Expr, alias: Option<String>) -> Result<Labelled> {
        let value = self.value(expr)?;
        let parts = match unbracketed(expr) {
            ast::Expr::Identifier(name) if !name.value.starts_with('@') => std::slice::from_ref(name),
            ast::Expr::CompoundIdentifier(parts) if parts.iter().all(|part| !part.value.starts_with('@')) => parts,
            _ => &[],
        };
        let (label, table) = match (alias, unbracketed(expr)) {
            (Some(alias), _) => (alias, None),
            _ if self.takes_first_names
                && let Some(name) = self.first_name(expr, false)? =>
            {
                (name, None)
            }
            // The name may be that of a variable.
            _ if self.is_spark() => {
                let table =
                    if parts.is_empty() { None } else { self.find(parts).ok().filter(|found| found.fields.is_empty()) };
                (super::spark::label_of(expr), table.and_then(|found| found.labelled.table))
            }
            _ if !parts.is_empty() => {
                let found = self.find(parts)?;
                found
                    .fields
                    .last()
                    .map_or((found.labelled.label, found.labelled.table), |field| (field.value.clone(), None))
            }
            (_, ast::Expr::CompoundFieldAccess { access_chain, .. })
                if let Some(AccessExpr::Dot(ast::Expr::Identifier(field))) = access_chain.last() =>
            {
                (field.value.clone(), None)
            }
            _ => (expr.to_string(), None),
        };
        Ok(Labelled { table, ..self.labelled(&label, value)? })
    }

    /// The name that a field, a cast or a subquery had in format 1. `None` for other expressions, whose names are alike.
    fn first_name(&mut self, expr: &ast::Expr, is_cast: bool) -> Result<Option<String>> {
        let parts = match unbracketed(expr) {
            ast::Expr::Identifier(name) => std::slice::from_ref(name),
            ast::Expr::CompoundIdentifier(parts) => parts,
            ast::Expr::Cast { expr, .. } => {
                return Ok(self.first_name(expr, true)?.or_else(|| Some(format!("({expr})"))));
            }
            ast::Expr::CompoundFieldAccess { .. } => return Ok(Some(expr.to_string())),
            ast::Expr::Subquery(query)
                if let Some(SelectItem::UnnamedExpr(only)) =
                    query.body.as_select().and_then(|inner| inner.projection.first()) =>
            {
                return Ok(Some(format!("({only})")));
            }
            _ => return Ok(None),
        };
        let found = self.find(parts)?;
        let fields: String = found.fields.iter().map(|field| format!("[{}]", field.value)).collect();
        Ok((is_cast || !fields.is_empty()).then(|| found.labelled.full_name() + &fields))
    }

    pub(super) fn labelled(&mut self, label: &str, value: Expr) -> Result<Labelled> {
        let column = match value {
            Expr::Column(column) => column,
            other => self.define(Kind::Scalar, label, other)?,
        };
        Ok(Labelled { label: label.to_owned(), table: None, visibility: Visibility::Visible, column })
    }

    /// `unnest` of a struct gives a column for each field. `None` for any other expression.
    fn unnested_struct(&mut self, expr: &ast::Expr) -> Result<Option<Vec<Labelled>>> {
        let Some(argument) = self.unnest_argument(expr) else { return Ok(None) };
        // If it is a list, it is bound again, and the definitions that this made are found equal.
        let value = self.value(argument)?;
        match self.type_of(&value)? {
            DataType::Struct(_) if self.takes_first_names => {
                let whole = self.first_name(argument, true)?.unwrap_or_else(|| argument.to_string());
                let longer = |own: Labelled| Labelled { label: format!("{whole}.{}", own.label), ..own };
                Ok(Some(self.fields_of(value)?.into_iter().map(longer).collect()))
            }
            DataType::Struct(_) => self.fields_of(value).map(Some),
            _ => Ok(None),
        }
    }

    /// A column for each field of a struct.
    pub(super) fn fields_of(&mut self, value: Expr) -> Result<Vec<Labelled>> {
        let DataType::Struct(fields) = self.type_of(&value)? else {
            return Err(Error::of(ErrorClass::InvalidStatement, "only a table or a struct can stand before .*"));
        };
        let whole = self.key_column("struct", value)?;
        let depth = self.frames.len() - 1;
        let mut columns = Vec::new();
        for field in &fields {
            let whole = self.reference(depth, &whole)?;
            let value = self.field(whole, field.name())?;
            columns.push(self.labelled(field.name(), value)?);
        }
        Ok(columns)
    }
}
