//! `create_changelog_view`, which is a temporary view on `table_changes` with Spark's columns.

use datafusion::arrow::array::ArrayRef;
use datafusion::sql::sqlparser::ast::Ident;

use crate::bind::arguments::Arguments;
use crate::bind::planner::Planner;
use crate::error::{Error, Result};
use crate::syntax::statement::CreateView;
use crate::table::Table;
use crate::table::report::texts;
use crate::table::schema::path_to;

fn in_backticks(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(super) fn dotted(name: &[Ident]) -> String {
    name.iter()
        .map(|part| if part.quote_style.is_some() { in_backticks(&part.value) } else { part.value.clone() })
        .collect::<Vec<_>>()
        .join(".")
}

/// The snapshot before the first change and that of the last, either of which may be the empty table.
async fn range(table: &dyn Table, arguments: &Arguments<'_, '_>) -> Result<[Option<i64>; 2]> {
    let mut options = arguments.map("options")?;
    let mut number = |key: String| {
        let parse = |text: String| {
            text.parse::<i64>()
                .map_err(|_| Error::invalid(format!("the option {key} takes a whole number, not {text}")))
        };
        options.remove(&key).map(parse).transpose()
    };
    let (history, mut ends) = (table.history().await?, [None, table.snapshot_id()]);
    for (end, name) in ends.iter_mut().zip(["start", "end"]) {
        match (number(format!("{name}-snapshot-id"))?, number(format!("{name}-timestamp"))?) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid(format!("give either {name}-snapshot-id or {name}-timestamp")));
            }
            (Some(id), None) => *end = Some(id),
            // A commit at either time is in the range.
            (None, Some(time)) => {
                let last =
                    history.iter().rfind(|commit| commit.timestamp_ms < time.saturating_add(i64::from(name == "end")));
                *end = last.map(|commit| commit.id);
            }
            (None, None) => {}
        }
    }
    match options.keys().next() {
        Some(key) => Err(Error::invalid(format!("create_changelog_view has no option {key}"))),
        None => Ok(ends),
    }
}

impl Planner<'_> {
    pub(super) async fn create_changelog_view(
        &mut self,
        name: &[Ident],
        arguments: &Arguments<'_, '_>,
    ) -> Result<Vec<ArrayRef>> {
        let table = self.table(name).await?.table;
        table.branching("create_changelog_view")?;
        let keys = arguments.names("identifier_columns")?;
        let computes_updates = arguments.flag("compute_updates")?.unwrap_or(!keys.is_empty());
        let is_net = arguments.flag("net_changes")?.unwrap_or(false);
        if computes_updates && is_net {
            return Err(Error::invalid("net_changes cannot go with updates; set compute_updates to false"));
        }
        let (dialect, [from, to]) = (self.language().dialect, range(&*table, arguments).await?);
        let id = |id: Option<i64>| id.map_or("NULL".to_owned(), |id| id.to_string());
        let mut given = vec![dialect.string(&dotted(name)), id(from)];
        given.extend(to.map(|to| to.to_string()));
        if computes_updates {
            let mut keys: Vec<_> = keys.iter().map(|key| dotted(key)).collect();
            if keys.is_empty() {
                let name = |id| {
                    path_to(&table.schema().fields, id)
                        .into_iter()
                        .flatten()
                        .map(|step| in_backticks(&step.name))
                        .collect::<Vec<_>>()
                        .join(".")
                };
                keys = table.definition()?.identifier_ids.into_iter().map(name).collect();
            }
            if keys.is_empty() {
                return Err(Error::invalid(
                    "compute_updates needs identifier_columns, since the table has no identifier fields",
                ));
            }
            given.push(format!("identifier_columns => {}", dialect.string(&keys.join(", "))));
        }
        given.extend(is_net.then(|| "net => true".to_owned()));
        let [before, after] = if computes_updates { ["UPDATE_BEFORE", "UPDATE_AFTER"] } else { ["DELETE", "INSERT"] };
        let columns: Vec<_> = table.schema().fields.iter().map(|field| in_backticks(&field.name)).collect();
        let sql = format!(
            "SELECT {}, CASE c._change_type WHEN 'update_preimage' THEN '{before}' WHEN 'update_postimage' THEN '{after}' \
             ELSE upper(c._change_type) END AS _change_type, _change_ordinal, _commit_snapshot_id \
             FROM table_changes({}) c WHERE {}",
            columns.join(", "),
            given.join(", "),
            to.is_some()
        );
        let usual = || vec![Ident::new(format!("{}_changes", name.last().map_or("", |last| &last.value)))];
        let view = arguments.name("changelog_view")?.unwrap_or_else(usual);
        let [Ident { value: shown, .. }] = &view[..] else {
            return Err(Error::invalid("a temporary view belongs to the session, so its name has no namespace"));
        };
        let (shown, query) = (texts([Some(shown)]), self.read(|reader| reader.query(&sql))?);
        self.new_view = Some(CreateView { or_replace: true, ..CreateView::temporary(view, query) });
        Ok(vec![shown])
    }
}
