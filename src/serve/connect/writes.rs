//! `df.write`, `df.writeTo` and `df.mergeInto`, as the statements that mean the same.

use bytes::Bytes;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArguments, Ident, Value};

use super::errors::{lacks, refused};
use super::files::FileWrite;
use super::proto::expression::ExprType;
use super::proto::merge_action::ActionType;
use super::proto::write_operation::save_table::TableSaveMethod;
use super::proto::write_operation::{SaveMode, SaveType};
use super::proto::write_operation_v2::Mode;
use super::proto::{self, Expression};
use super::translate::{Options, PlanColumns, Translator, decoded, name_in};
use crate::bind::names::quoted;
use crate::catalog::format_named;
use crate::dml::Matching;
use crate::error::{Error, ErrorClass, Result};
use crate::session::listing::Description;
use crate::syntax::dataset::{Dataset, Step};
use crate::syntax::statement::{CreateTable, Insert, Merge, MergeAction, MergeClause, Name, PartitionTerm, Planned};
use crate::syntax::statement::{Properties, Statement as Tree, TargetName, Term, display_name};
use crate::syntax::trees::table;
use crate::table::Transform;

const FILE_FORMATS: [&str; 6] = ["parquet", "orc", "csv", "json", "avro", "hive"];
/// They change how Spark writes a table's files, and never what the table holds.
const TUNING_OPTIONS: [&str; 7] = [
    "compression",
    "maxrecordsperfile",
    "optimizewrite",
    "fanout-enabled",
    "distribution-mode",
    "target-file-size-bytes",
    "check-ordering",
];

/// What `USING source` does.
pub(super) fn set_source(create: &mut CreateTable, source: Option<&str>) -> Result<()> {
    match source.map(str::to_lowercase) {
        Some(own) if FILE_FORMATS.contains(&&*own) && create.location.is_some() => {
            return Err(refused("a table of plain files at a path of its own; write the files with save()"));
        }
        Some(own) if FILE_FORMATS.contains(&&*own) => create.is_of_files = true,
        Some(own) => {
            create.format = Some(format_named(&own).ok_or_else(|| refused(&format!("the data source {own}")))?)
        }
        None => {}
    }
    Ok(())
}

fn columns(names: &[String]) -> Vec<Name> {
    names.iter().map(|name| vec![Ident::new(name)]).collect()
}

fn partition_term(value: &Expr) -> Result<PartitionTerm> {
    let wrong = || Error::invalid(format!("a table cannot be partitioned by {value}"));
    let term = match value {
        Expr::Function(call) if let FunctionArguments::List(list) = &call.args => {
            use datafusion::sql::sqlparser::ast::{FunctionArg, FunctionArgExpr};
            let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(source))) = list.args.last() else {
                return Err(wrong());
            };
            let transform = match (&*call.name.to_string(), &list.args[..]) {
                ("years", [_]) => Transform::Year,
                ("months", [_]) => Transform::Month,
                ("days", [_]) => Transform::Day,
                ("hours", [_]) => Transform::Hour,
                ("bucket", [count, _]) => {
                    Transform::Bucket(count.to_string().parse().ok().filter(|own| *own > 0).ok_or_else(wrong)?)
                }
                _ => return Err(wrong()),
            };
            Term { source: name_in(source).ok_or_else(wrong)?, transform }
        }
        other => Term { source: name_in(other).ok_or_else(wrong)?, transform: Transform::Identity },
    };
    Ok(PartitionTerm { term, name: None })
}

/// `partitionBy` cannot change a table that exists, so it must agree with it.
fn check_partitioning(name: &[Ident], table: &Description, keys: &[String]) -> Result<()> {
    let own: Vec<_> = table.columns.iter().filter(|own| own.is_partition).map(|own| &*own.name).collect();
    let is_same = own.len() == keys.len() && keys.iter().all(|key| own.iter().any(|own| own.eq_ignore_ascii_case(key)));
    if keys.is_empty() || is_same {
        return Ok(());
    }
    let cause =
        format!("table {} is partitioned by ({}), and not as partitionBy says", display_name(name), own.join(", "));
    Err(Error::of(ErrorClass::InvalidStatement, cause))
}

/// The options of a write to a table.
struct TableOptions {
    evolves_schema: bool,
    replaces_schema: bool,
    replace_where: Option<String>,
    of_commit: Properties,
    /// They count only if the write creates the table.
    properties: Properties,
}

impl TableOptions {
    fn of(mut options: Options) -> Result<Self> {
        TUNING_OPTIONS.iter().for_each(|name| drop(options.take(name)));
        let own = Self {
            evolves_schema: options.flag("mergeschema")? | options.flag("merge-schema")?,
            replaces_schema: options.flag("overwriteschema")?,
            replace_where: options.take("replacewhere"),
            of_commit: options.take_all(|name| name.starts_with("snapshot-property.") || name == "idempotency-key"),
            properties: options.take_all(|name| name.contains('.') || name == "format-version"),
        };
        options.check_is_empty("a table").map(|()| own)
    }

    fn insert(&self, table: Name, overwrite: bool, query: Box<datafusion::sql::sqlparser::ast::Query>) -> Insert {
        let (partition, columns, replace_where) = Default::default();
        Insert {
            table,
            overwrite,
            partition,
            columns,
            by_name: true,
            evolves_schema: self.evolves_schema,
            replace_where,
            query,
        }
    }

    fn statement(self, write: Planned) -> Tree {
        Tree::Plan(if self.of_commit.is_empty() { write } else { Planned::With(self.of_commit, Box::new(write)) })
    }
}

impl Translator<'_> {
    /// A writer that creates a table passes over a temporary view of the same name.
    fn stored_name(&self, written: &str) -> Result<Name> {
        let name = self.name(written)?;
        let home = if name.len() == 1 { self.draft.environment().catalogs.current.path() } else { Vec::new() };
        Ok(home.iter().map(|level| quoted(level)).chain(name).collect())
    }

    fn check_location(&self, name: &[Ident], table: &Description, path: &str) -> Result<()> {
        let absolute = |path: &str| self.draft.storage().absolute(path.trim_end_matches('/'));
        if table.format.is_none() || absolute(path)? == absolute(&table.location)? {
            return Ok(());
        }
        let cause = format!("table {} is at {}, and not at the path {path}", display_name(name), table.location);
        Err(Error::of(ErrorClass::InvalidStatement, cause))
    }

    fn take_overwrite_mode(&mut self, options: &mut Options) -> Result<bool> {
        let mode = options.take("partitionoverwritemode").or(options.take("overwrite-mode"));
        let is_dynamic = match mode.map(|own| own.to_lowercase()).as_deref() {
            None => self.draft.environment().overwrites_dynamically,
            Some("static") => false,
            Some("dynamic") => true,
            Some(other) => {
                return Err(Error::invalid(format!("partitionOverwriteMode is static or dynamic, not {other}")));
            }
        };
        self.draft = self.draft.clone().with_dynamic_overwrite(is_dynamic);
        Ok(is_dynamic)
    }

    pub(super) async fn write(&mut self, write: proto::WriteOperation) -> Result<()> {
        if write.bucket_by.is_some() || !write.sort_column_names.is_empty() {
            return Err(refused("bucketBy and sortBy; use writeTo with the partition transform bucket"));
        }
        let (mode, rows, mut options) = (write.mode(), self.relation(write.input).await?, Options::new(write.options));
        let (is_dynamic, path) = (self.take_overwrite_mode(&mut options)?, options.take("path"));
        let format = write.source.as_deref().and_then(format_named);
        let target = write.save_type.or(path.clone().map(SaveType::Path));
        // For a format that has no tables by path, save() takes the name of a table that exists.
        let is_saved_by_name =
            matches!(target, Some(SaveType::Path(_))) && format.is_some_and(|own| own.in_folder().is_none());
        let (name, location, by_position) = match target {
            Some(SaveType::Table(own)) if own.save_method() == TableSaveMethod::InsertInto => {
                (self.name(&own.table_name)?, path, true)
            }
            Some(SaveType::Table(own)) => (self.stored_name(&own.table_name)?, path, false),
            Some(SaveType::Path(path)) if let Some(format) = format => (self.table_at(format, &path)?, None, false),
            Some(SaveType::Path(_)) if !write.clustering_columns.is_empty() => {
                return Err(refused("clusterBy for plain files"));
            }
            Some(SaveType::Path(folder)) => {
                let (format, keys) =
                    (write.source.map_or("parquet".to_owned(), |own| own.to_lowercase()), write.partitioning_columns);
                return Box::pin(self.write_files(rows, FileWrite { format, folder, mode, keys, options, is_dynamic }))
                    .await;
            }
            None if write.source.as_deref() == Some("noop") => {
                let statement = self.prepare_query(rows).await?;
                return Ok(futures::TryStreamExt::try_for_each(self.start(statement).await?, async |_| Ok(())).await?);
            }
            None => return Err(Error::invalid("save() needs a path")),
        };
        let (options, query) = (TableOptions::of(options)?, self.datasets.add(rows));
        let old = self.draft.entry(&name).await?.map(|(_, table)| table);
        let overwrite = mode == SaveMode::Overwrite;
        let is_partitioned = old.iter().flat_map(|table| &table.columns).any(|own| own.is_partition);
        if overwrite && is_dynamic && options.replaces_schema && is_partitioned {
            return Err(Error::invalid(
                "overwriteSchema replaces all rows, so partitionOverwriteMode cannot be dynamic",
            ));
        }
        if let (Some(table), Some(path), true) = (&old, &location, overwrite || mode == SaveMode::Append) {
            self.check_location(&name, table, path)?;
        }
        // A table that lives in its folder keeps its definition, as its own connector has it. Any other is replaced.
        let is_in_folder = |table: &Description| {
            table
                .format
                .is_some_and(|own| own.in_folder().is_some() && format.is_none_or(|new| new.name() == own.name()))
        };
        let keeps_definition = |table: &Description| !options.replaces_schema && is_in_folder(table);
        let is_insert = |table: &Description| {
            mode == SaveMode::Append || (overwrite && (options.replace_where.is_some() || keeps_definition(table)))
        };
        let must_exist = by_position || (is_saved_by_name && (overwrite || mode == SaveMode::Append));
        if must_exist || old.as_ref().is_some_and(is_insert) {
            old.iter().try_for_each(|table| check_partitioning(&name, table, &write.partitioning_columns))?;
            let mut insert = Insert { by_name: !by_position, ..options.insert(name, overwrite, query) };
            if let Some(sql) = options.replace_where.clone().filter(|_| overwrite) {
                insert.replace_where = Some(Box::new((self.draft.read(|reader| reader.expression(&sql))?, sql)));
            }
            return self.run(options.statement(Planned::Insert(insert))).await;
        }
        let identity = |source| PartitionTerm { term: Term { source, transform: Transform::Identity }, name: None };
        let kept =
            old.iter().filter(|table| overwrite && is_in_folder(table)).flat_map(|table| table.properties.clone());
        let mut create = CreateTable {
            or_replace: overwrite && old.is_some(),
            if_not_exists: mode == SaveMode::Ignore,
            partitioning: columns(&write.partitioning_columns).into_iter().map(identity).collect(),
            clustering: columns(&write.clustering_columns),
            properties: kept.chain(options.properties.clone()).collect(),
            location,
            ..CreateTable::named(name)
        };
        set_source(&mut create, write.source.as_deref())?;
        self.run(options.statement(Planned::CreateTableAs(create, query))).await
    }

    pub(super) async fn write_to(&mut self, write: proto::WriteOperationV2) -> Result<()> {
        let (mode, name, rows) =
            (write.mode(), self.stored_name(&write.table_name)?, self.relation(write.input).await?);
        let (options, query) = (TableOptions::of(Options::new(write.options))?, self.datasets.add(rows));
        if options.replace_where.is_some() {
            return Err(refused("replaceWhere in writeTo; use overwrite(condition)"));
        }
        self.plan_columns = PlanColumns::ByName;
        self.draft = self.draft.clone().with_dynamic_overwrite(mode == Mode::OverwritePartitions);
        let write = match mode {
            Mode::Append | Mode::OverwritePartitions => {
                Planned::Insert(options.insert(name, mode != Mode::Append, query))
            }
            Mode::Overwrite => {
                let condition = self.expression(&write.overwrite_condition)?;
                let is_all = condition == Expr::value(Value::Boolean(true));
                let replace_where = (!is_all).then(|| Box::new((condition.clone(), condition.to_string())));
                Planned::Insert(Insert { replace_where, ..options.insert(name, true, query) })
            }
            Mode::Replace if self.draft.entry(&name).await?.is_none() => {
                return Err(Error::of(
                    ErrorClass::TableNotFound,
                    format!("table {} does not exist", display_name(&name)),
                ));
            }
            Mode::Create | Mode::Replace | Mode::CreateOrReplace => {
                let terms = write.partitioning_columns.iter().map(|term| partition_term(&self.expression(term)?));
                let mut properties: Properties =
                    options.properties.clone().into_iter().chain(write.table_properties).collect();
                let mut create = CreateTable {
                    or_replace: mode != Mode::Create,
                    partitioning: terms.collect::<Result<_>>()?,
                    clustering: columns(&write.clustering_columns),
                    location: properties.remove(crate::catalog::LOCATION),
                    properties,
                    ..CreateTable::named(name)
                };
                set_source(&mut create, write.provider.as_deref())?;
                Planned::CreateTableAs(create, query)
            }
            Mode::Unspecified => return Err(lacks("a mode")),
        };
        self.run(options.statement(write)).await
    }

    pub(super) async fn merge_into(&mut self, merge: proto::MergeIntoTableCommand) -> Result<()> {
        let mut rows: Dataset = self.relation(merge.source_table_plan).await?;
        let top = || rows.steps.iter().rev().take_while(|step| matches!(step, Step::Mark(_) | Step::Alias(_)));
        let alias = top().find_map(|step| if let Step::Alias(name) = step { Some(name.clone()) } else { None });
        let ids = top().filter_map(|step| if let Step::Mark(id) = step { Some(*id) } else { None }).collect();
        let qualifier = alias.clone().unwrap_or_else(|| Ident::new("the source"));
        self.plan_columns = PlanColumns::OfSource { ids, qualifier: qualifier.clone(), is_used: false };
        let (on, mut clauses) = (self.expression(&merge.merge_condition)?, Vec::new());
        for (matching, actions) in [
            (Matching::Matched, merge.match_actions),
            (Matching::NotMatchedByTarget, merge.not_matched_actions),
            (Matching::NotMatchedBySource, merge.not_matched_by_source_actions),
        ] {
            for action in actions {
                clauses.push(self.merge_clause(matching, &action)?);
            }
        }
        if alias.is_none() && matches!(self.plan_columns, PlanColumns::OfSource { is_used: true, .. }) {
            rows.steps.push(Step::Alias(qualifier));
        }
        let target = TargetName { name: self.name(&merge.target_table_name)?, alias: None };
        let source = table(self.datasets.name(rows), None);
        let merge = Merge { evolves_schema: merge.with_schema_evolution, table: target, source, on, clauses };
        self.run(Tree::Plan(Planned::Merge(Box::new(merge)))).await
    }

    fn merge_clause(&mut self, matching: Matching, action: &Bytes) -> Result<MergeClause> {
        let Some(ExprType::MergeAction(own)) = decoded::<Expression>(action)?.expr_type else {
            return Err(lacks("an action"));
        };
        let mut assignments = Vec::new();
        for pair in &own.assignments {
            let key = self.expression(&pair.key)?;
            let name =
                name_in(&key).ok_or_else(|| Error::invalid(format!("{key} is no column, so it cannot be assigned")))?;
            assignments.push((name, self.expression(&pair.value)?));
        }
        let is_insert = matching == Matching::NotMatchedByTarget;
        let action = match own.action_type() {
            ActionType::Delete if !is_insert => MergeAction::Delete,
            ActionType::Update if !is_insert => MergeAction::Update(assignments),
            ActionType::UpdateStar if matching == Matching::Matched => MergeAction::UpdateAll,
            ActionType::InsertStar if is_insert => MergeAction::InsertAll,
            ActionType::Insert if is_insert => {
                let (columns, values) = assignments.into_iter().unzip();
                MergeAction::Insert { columns: Some(columns), values }
            }
            _ => {
                return Err(Error::of(ErrorClass::InvalidStatement, "that action does not fit the rows of its clause"));
            }
        };
        let condition = (!own.condition.is_empty()).then(|| self.expression(&own.condition)).transpose()?;
        Ok(MergeClause { matching, condition, action })
    }
}
