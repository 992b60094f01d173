//! TRUNCATE, DELETE, UPDATE, MERGE, and the REPLACE WHERE of an INSERT.

use std::collections::HashMap;

use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, Ident};

use super::{check_width, column_indexes, is_default};
use crate::bind::columns::find_field;
use crate::bind::lookup::Loaded;
use crate::bind::mentions::Mentions;
use crate::bind::names::{Binding, pick};
use crate::bind::planner::{Planner, Tables, reference_to, table_reference};
use crate::bind::query::Binder;
use crate::dml::{self, Clause, ClauseAction, Matching, Target, assign, with_field};
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::statement::{Assignments, Merge, MergeAction, Name, TargetName, display_name};
use crate::table::schema::struct_path;
use crate::table::{Field, Schema};

/// The columns that an expression can name.
#[derive(Clone)]
struct Visible {
    bindings: Vec<Binding>,
    schema: DFSchema,
}

struct Bound<'a> {
    target: Target,
    columns: Visible,
    tables: Tables<'a>,
}

impl<'a> Planner<'a> {
    async fn bind(&mut self, table: TargetName, mentions: &mut Mentions) -> Result<Bound<'a>> {
        let (loaded, tables) = (self.target(&table.name).await?, self.load(mentions).await);
        self.accesses.reads.insert(loaded.object.clone());
        self.bind_loaded(table, loaded, tables, mentions)
    }

    fn bind_loaded(
        &self,
        TargetName { name, alias }: TargetName,
        loaded: Loaded,
        tables: Tables<'a>,
        mentions: &Mentions,
    ) -> Result<Bound<'a>> {
        let metadata_fields = loaded.metadata_fields(&mentions.metadata_columns);
        let fields =
            Schema { fields: [&loaded.table.schema().fields[..], &metadata_fields].concat() }.to_arrow(self.zone());
        // A subquery's columns must differ from these, even in a clause that cannot name the target.
        for field in fields.fields() {
            tables.identities.claim(field.name());
        }
        let mut binding = Binding::of(
            loaded.path.clone(),
            reference_to(&loaded.path, name.len()),
            fields.fields(),
            metadata_fields.len(),
        );
        if let Some(alias) = alias {
            binding = binding.aliased(&alias.value);
        }
        let qualifier = table_reference(&binding.reference);
        let columns = Visible {
            bindings: vec![binding],
            schema: DFSchema::try_from_qualified_schema(qualifier.clone(), &fields)?,
        };
        Ok(Bound {
            target: Target::new(loaded.table, loaded.reads, qualifier, metadata_fields, self.zone()),
            columns,
            tables,
        })
    }

    fn value(&self, bound: &Bound, visible: &Visible, expr: ast::Expr) -> Result<Expr> {
        bound.tables.row_expression(&visible.bindings, &visible.schema, &expr)
    }

    fn filter(&self, bound: &Bound, visible: &Visible, condition: Option<ast::Expr>) -> Result<Expr> {
        condition.map_or(Ok(lit(true)), |condition| self.value(bound, visible, condition))
    }

    fn assignments(&self, bound: &Bound, visible: &Visible, assignments: Assignments) -> Result<Vec<(usize, Expr)>> {
        let (target, mut values, mut assigned) = (&bound.target, Vec::<(usize, Expr)>::new(), Vec::<Vec<usize>>::new());
        let (table, zone) = (target.table(), self.zone());
        for (name, value) in assignments {
            let name = bound.unqualified(&name);
            let id = match name {
                [_] => table.schema().fields[column_indexes(table.as_ref(), name)?[0]].id,
                _ => find_field(table.schema(), name, "assign to")?.id,
            };
            let inside = || {
                Error::unsupported(format!("cannot assign to {}, which is inside a list or a map", display_name(name)))
            };
            let (path, fields): (Vec<_>, Vec<_>) =
                struct_path(target.fields(), id).ok_or_else(inside)?.into_iter().unzip();
            if assigned.iter().any(|other| other.starts_with(&path) || path.starts_with(other)) {
                return Err(Error::invalid(format!("column {} is given a value twice", table.schema().path_name(id))));
            }
            let (index, leaf) = (path[0], fields[fields.len() - 1]);
            leaf.check_may_update()?;
            let mut value = if is_default(&value) {
                self.default_value(leaf)?
            } else {
                self.for_column(self.value(bound, visible, value)?, &visible.schema, leaf, false)?
            };
            if path.len() > 1 {
                let so_far = values.extract_if(.., |(other, _)| *other == index).last();
                let column = so_far.map_or_else(|| target.column(fields[0]), |(_, column)| column);
                value = with_field(column, path[1..].to_vec(), assign(value, leaf, zone));
            }
            values.push((index, value));
            assigned.push(path);
        }
        Ok(values)
    }

    fn column_values(
        &self,
        bound: &Bound,
        visible: &Visible,
        indexes: Vec<usize>,
        values: impl IntoIterator<Item = ast::Expr>,
    ) -> Result<Vec<(usize, Expr)>> {
        let value = |(index, value): (usize, ast::Expr)| {
            let field = &bound.target.fields()[index];
            if is_default(&value) {
                return Ok((index, self.default_value(field)?));
            }
            field.check_may_insert()?;
            Ok((index, self.for_column(self.value(bound, visible, value)?, &visible.schema, field, false)?))
        };
        indexes.into_iter().zip(values).map(value).collect()
    }

    /// A condition on the rows of a table, as DELETE would take it.
    pub(crate) async fn condition_on(&mut self, name: &[Ident], mut condition: ast::Expr) -> Result<(Target, Expr)> {
        let mut mentions = Mentions::default();
        mentions.add(&mut condition);
        let bound = self.bind(TargetName { name: name.to_vec(), alias: None }, &mut mentions).await?;
        self.filter(&bound, &bound.columns, Some(condition)).map(|condition| (bound.target, condition))
    }

    /// `rows` has all the columns of the table, which is `loaded`.
    pub(super) async fn replace_where(
        &mut self,
        name: Name,
        loaded: Loaded,
        (condition, sql): (ast::Expr, String),
        rows: LogicalPlan,
    ) -> Result<LogicalPlan> {
        let mut mentions = Mentions::default();
        mentions.add(&mut condition.clone());
        let tables = self.load(&mut mentions).await;
        self.accesses.reads.insert(loaded.object.clone());
        // A new row has no metadata columns for the condition to test.
        let bound = self.bind_loaded(TargetName { name, alias: None }, loaded, tables, &Mentions::default())?;
        let condition = self.value(&bound, &bound.columns, condition)?;
        dml::replace_where(&bound.target, (condition, sql), rows, self.state).await
    }

    pub async fn truncate(&mut self, name: Name) -> Result<LogicalPlan> {
        let mut nothing = Mentions::default();
        let (loaded, tables) = (self.target(&name).await?, self.load(&mut nothing).await);
        dml::truncate(&self.bind_loaded(TargetName { name, alias: None }, loaded, tables, &nothing)?.target)
    }

    pub async fn delete(&mut self, table: TargetName, mut condition: Option<ast::Expr>) -> Result<LogicalPlan> {
        let mut mentions = Mentions::default();
        mentions.add(&mut condition);
        let bound = self.bind(table, &mut mentions).await?;
        dml::delete(&bound.target, self.filter(&bound, &bound.columns, condition)?, self.state).await
    }

    pub async fn update(
        &mut self,
        table: TargetName,
        mut assignments: Assignments,
        mut condition: Option<ast::Expr>,
    ) -> Result<LogicalPlan> {
        let mut mentions = Mentions::default();
        assignments.iter_mut().map(|(_, value)| value).chain(&mut condition).for_each(|expr| mentions.add(expr));
        let bound = self.bind(table, &mut mentions).await?;
        dml::update(
            &bound.target,
            &self.assignments(&bound, &bound.columns, assignments)?,
            self.filter(&bound, &bound.columns, condition)?,
            self.state,
        )
    }

    pub async fn merge(
        &mut self,
        Merge { evolves_schema, table, mut source, mut on, mut clauses }: Merge,
    ) -> Result<LogicalPlan> {
        let mut mentions = Mentions::default();
        mentions.add(&mut source);
        mentions.add(&mut on);
        for clause in &mut clauses {
            mentions.add(&mut clause.condition);
            match &mut clause.action {
                MergeAction::Update(assignments) => assignments.iter_mut().for_each(|(_, value)| mentions.add(value)),
                MergeAction::Insert { values, .. } => mentions.add(values),
                MergeAction::Delete | MergeAction::UpdateAll | MergeAction::InsertAll => {}
            }
        }
        let (mut loaded, tables) = (self.target(&table.name).await?, self.load(&mut mentions).await);
        self.accesses.reads.insert(loaded.object.clone());
        let (source, bindings) = Binder::new(&tables).source(&source)?;
        let from_source = Visible { bindings, schema: source.schema().as_ref().clone() };
        if evolves_schema {
            loaded.table = self.evolved_for_merge(&*loaded.table, &source, &from_source.bindings, &clauses).await?;
        }
        let bound = self.bind_loaded(table, loaded, tables, &mentions)?;
        let schema = from_source.schema.join(&bound.columns.schema);
        let schema = schema.map_err(|error| {
            Error::from(error).context("MERGE needs distinct aliases for its source and its target")
        })?;
        let from_both = Visible { bindings: [&from_source.bindings[..], &bound.columns.bindings].concat(), schema };

        let mut planned = Vec::new();
        for clause in clauses {
            let visible = match clause.matching {
                Matching::Matched => &from_both,
                Matching::NotMatchedByTarget => &from_source,
                Matching::NotMatchedBySource => &bound.columns,
            };
            let mut action = match clause.action {
                MergeAction::Delete => ClauseAction::Delete,
                MergeAction::Update(assignments) => {
                    ClauseAction::Update(self.assignments(&bound, visible, assignments)?)
                }
                MergeAction::UpdateAll => ClauseAction::Update(columns_by_name(
                    &bound.target,
                    &from_source,
                    evolves_schema,
                    Field::check_may_update,
                )?),
                MergeAction::InsertAll => ClauseAction::Insert(columns_by_name(
                    &bound.target,
                    &from_source,
                    evolves_schema,
                    Field::check_may_insert,
                )?),
                MergeAction::Insert { columns, values } => {
                    let table = bound.target.table();
                    let indexes = match &columns {
                        Some(columns) => column_indexes(
                            table.as_ref(),
                            columns.iter().map(|name| bound.column_name(name)).collect::<Result<Vec<_>>>()?,
                        )?,
                        None => (0..bound.target.fields().len()).collect(),
                    };
                    check_width(table.as_ref(), indexes.len(), values.len())?;
                    ClauseAction::Insert(self.column_values(&bound, visible, indexes, values)?)
                }
            };
            if let ClauseAction::Insert(values) = &mut action {
                for (index, field) in bound.target.fields().iter().enumerate() {
                    if field.default_sql.is_some() && values.iter().all(|(given, _)| *given != index) {
                        values.push((index, self.default_value(field)?));
                    }
                }
            }
            let condition = clause.condition.map(|condition| self.value(&bound, visible, condition)).transpose()?;
            planned.push(Clause { matching: clause.matching, condition, action });
        }
        dml::merge(&bound.target, source, self.filter(&bound, &from_both, Some(on))?, &planned, self.state)
    }
}

impl Bound<'_> {
    /// `column.field` of `target.column.field`. The target's name goes before a column's.
    fn unqualified<'n>(&self, name: &'n [Ident]) -> &'n [Ident] {
        let is_target = |length: &usize| self.columns.bindings.iter().any(|target| target.is_named(&name[..*length]));
        &name[(0..name.len()).rev().find(is_target).unwrap_or(0)..]
    }

    fn column_name<'n>(&self, name: &'n [Ident]) -> Result<&'n Ident> {
        match self.unqualified(name) {
            [column] => Ok(column),
            _ => Err(Error::unsupported(format!(
                "cannot insert into {}: INSERT takes whole columns",
                display_name(name)
            ))),
        }
    }
}

/// What `*` assigns: to every column of the target, the source's column of that name.
fn columns_by_name(
    target: &Target,
    source: &Visible,
    may_lack: bool,
    check: fn(&Field) -> Result<()>,
) -> Result<Vec<(usize, Expr)>> {
    let (mut values, mut alike) = (Vec::new(), HashMap::<String, Vec<Column>>::new());
    for column in source.schema.columns() {
        alike.entry(column.name.to_uppercase()).or_default().push(column);
    }
    for (index, field) in target.fields().iter().enumerate() {
        let candidates = alike.get(&field.name.to_uppercase()).cloned().unwrap_or_default();
        match pick(&Ident::new(&field.name), candidates, |column| &column.name)? {
            Some(column) => check(field).map(|()| values.push((index, Expr::Column(column))))?,
            None if may_lack || field.generated.is_some() => {}
            None => {
                return Err(Error::of(
                    ErrorClass::ColumnNotFound,
                    format!("* needs every column of the target, and the source has no column {}", field.name),
                ));
            }
        }
    }
    Ok(values)
}
