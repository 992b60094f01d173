//! WITH SCHEMA EVOLUTION, for MERGE and INSERT.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use crate::bind::names::{Binding, can_mean, pick};
use crate::bind::planner::Planner;
use crate::error::{Context, Result};
use crate::syntax::statement::{MergeAction, MergeClause, Name};
use crate::table::{AlterPurpose, Field, Position, Table, Type};

impl Planner<'_> {
    /// The table with room for each source column that a clause stores under its own name.
    pub(super) async fn evolved_for_merge(
        &self,
        table: &dyn Table,
        source: &LogicalPlan,
        bindings: &[Binding],
        clauses: &[MergeClause],
    ) -> Result<Arc<dyn Table>> {
        let target = |column: &FieldRef| {
            let name = column.name();
            let is_hidden = bindings.iter().any(|binding| binding.hidden.contains(name));
            (!is_hidden && clauses.iter().any(|clause| stores(&clause.action, name, bindings)))
                .then(|| Ident::new(name))
        };
        self.evolved(table, source, source.schema().fields().iter().map(target).collect()).await
    }

    /// The table with room for the columns of `source`. `targets` names, for each of those, the column that it is stored
    /// in, if any. The change goes out with the statement's commit.
    pub(super) async fn evolved(
        &self,
        table: &dyn Table,
        source: &LogicalPlan,
        targets: Vec<Option<Ident>>,
    ) -> Result<Arc<dyn Table>> {
        let mut definition = table.definition()?;
        // A literal's type is wider than was meant: `1` is a BIGINT.
        let widens = table.may_widen_types()? && source.exists(|node| Ok(matches!(node, LogicalPlan::TableScan(_))))?;
        let source = self.state.analyzer().execute_and_check(source.clone(), self.state.config_options(), |_, _| {})?;
        for (column, name) in source.schema().fields().iter().zip(targets) {
            let Some(name) = name.filter(|_| !column.data_type().is_null()) else { continue };
            let ty = Type::from_arrow(column.data_type()).context(|| format!("column {}", name.value))?;
            match pick(&name, &definition.schema.fields, |field| &field.name)?.map(|field| field.id) {
                Some(id) => definition.absorb(id, &ty, widens)?,
                None => definition.add_column(None, Field::optional(0, &name.value, ty), Position::Last)?,
            }
        }
        self.with_checks(table.stage_alter(definition, AlterPurpose::Write).await?)
    }
}

fn stores(action: &MergeAction, column: &str, source: &[Binding]) -> bool {
    let is_same_name = |target: &Name, value: &Expr| {
        let written = match value {
            Expr::Identifier(only) => std::slice::from_ref(only),
            Expr::CompoundIdentifier(parts) => parts,
            _ => return false,
        };
        let is_source = |(last, qualifier): (&Ident, &[Ident])| {
            can_mean(last, column) && source.iter().any(|table| table.is_named(qualifier))
        };
        written.split_last().is_some_and(is_source) && target.last().is_some_and(|last| can_mean(last, column))
    };
    match action {
        MergeAction::UpdateAll | MergeAction::InsertAll => true,
        MergeAction::Update(assignments) => assignments.iter().any(|(target, value)| is_same_name(target, value)),
        MergeAction::Insert { columns, values } => {
            columns.iter().flatten().zip(values).any(|(target, value)| is_same_name(target, value))
        }
        MergeAction::Delete => false,
    }
}
