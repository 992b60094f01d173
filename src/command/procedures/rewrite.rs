//! The procedures that rewrite data files, deletes and manifests.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Value};

use super::{int, long};
use crate::bind::arguments::Arguments;
use crate::bind::columns::find_field;
use crate::bind::names::{pick, quoted};
use crate::bind::planner::Planner;
use crate::command::definition::sort_fields;
use crate::dml;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::syntax::parser::{self, Ordering};
use crate::syntax::statement::{Name, display_name};
use crate::syntax::visit::{Visitor, visit};
use crate::table::schema::struct_path;
use crate::table::{Definition, Predicate, Retries, Schema, Table};
use crate::upkeep::{Compaction, Group, Order, Policy, Rewritten, bytes, rewrite_deletes};

/// Upkeep gives way to writers, so it starts over only so often.
const MAX_TRIES: usize = 5;

/// They tune Spark's executors, and have nothing to act on here.
const TUNING: [&str; 5] = [
    "max-concurrent-file-group-rewrites",
    "compression-factor",
    "shuffle-partitions-per-file",
    "var-length-contribution",
    "max-output-size",
];

/// The `options` of a procedure, which are struck off as they are read.
struct Options {
    unread: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Options {
    fn of(arguments: &Arguments) -> Result<Self> {
        let mut unread = arguments.map("options")?;
        unread.retain(|key, _| !TUNING.contains(&key.as_str()));
        Ok(Self { unread, known: Vec::new() })
    }

    fn take<T: FromStr>(&mut self, key: &'static str, default: T) -> Result<T> {
        self.known.push(key);
        let Some(text) = self.unread.remove(key) else { return Ok(default) };
        text.trim()
            .to_lowercase()
            .parse()
            .map_err(|_| Error::invalid(format!("the option {key} cannot be '{text}'")).about(&text))
    }

    fn positive<T: FromStr + PartialOrd + Default>(&mut self, key: &'static str, default: T) -> Result<T> {
        let value = Some(self.take(key, default)?).filter(|value| *value > T::default());
        value.ok_or_else(|| Error::invalid(format!("the option {key} must be above 0")).about(key))
    }

    fn finish(self) -> Result<()> {
        let unknown = |key: &String| Error::invalid(format!("there is no option {key}")).suggesting(key, &self.known);
        self.unread.keys().next().map_or(Ok(()), |key| Err(unknown(key)))
    }
}

/// What the options ask of a rewrite.
struct Job {
    /// Set if the new files are to have an earlier partitioning.
    output_spec: Option<Arc<crate::table::PartitionSpec>>,
    policy: Policy,
    order: String,
    max_files: usize,
    /// Above 1 for partial progress.
    max_commits: usize,
    max_failed_commits: usize,
    removes_dangling_deletes: bool,
}

impl Job {
    fn new(mut options: Options, table: &dyn Table) -> Result<Self> {
        let settings = table.write_settings()?;
        let usual = Policy::new(options.positive("target-file-size-bytes", settings.target_file_bytes as u64)?);
        let policy = Policy {
            min_bytes: options.take("min-file-size-bytes", usual.min_bytes)?,
            max_bytes: options.take("max-file-size-bytes", usual.max_bytes)?,
            min_input_files: options.positive("min-input-files", usual.min_input_files)?,
            max_group_bytes: options.positive("max-file-group-size-bytes", usual.max_group_bytes)?,
            delete_file_threshold: options.take("delete-file-threshold", usual.delete_file_threshold)?,
            delete_ratio_threshold: options.positive("delete-ratio-threshold", usual.delete_ratio_threshold)?,
            rewrites_all: options.take("rewrite-all", false)?,
            ..usual
        };
        if !(policy.min_bytes..=policy.max_bytes).contains(&policy.target_bytes) {
            return Err(Error::invalid(
                "target-file-size-bytes must lie between min-file-size-bytes and max-file-size-bytes",
            ));
        }
        let spec_id = options.take("output-spec-id", settings.spec.spec_id)?;
        let output_spec = table
            .specs()
            .iter()
            .find(|spec| spec.spec_id == spec_id)
            .filter(|_| spec_id != settings.spec.spec_id)
            .cloned();
        if output_spec.is_none() && spec_id != settings.spec.spec_id {
            return Err(Error::not_found(format!("table {} has no partition spec {spec_id}", table.name())));
        }
        if !options.take("use-starting-sequence-number", true)? {
            return Err(Error::unsupported("use-starting-sequence-number cannot be false"));
        }
        let (is_partial, max_commits) =
            (options.take("partial-progress.enabled", false)?, options.positive("partial-progress.max-commits", 10)?);
        let max_failed_commits = options.take("partial-progress.max-failed-commits", max_commits)?;
        let job = Self {
            output_spec,
            policy,
            order: options.take("rewrite-job-order", "none".to_owned())?,
            max_files: options.positive("max-files-to-rewrite", usize::MAX)?,
            max_commits: if is_partial { max_commits } else { 1 },
            max_failed_commits: if is_partial { max_failed_commits } else { 0 },
            removes_dangling_deletes: options.take("remove-dangling-deletes", false)?,
        };
        options.finish().map(|()| job)
    }

    fn arrange(&self, mut groups: Vec<Group>) -> Result<Vec<Group>> {
        match self.order.replace('_', "-").as_str() {
            "none" => {}
            "bytes-asc" | "bytes-desc" => groups.sort_by_key(|group| bytes(group)),
            "files-asc" | "files-desc" => groups.sort_by_key(Vec::len),
            other => {
                return Err(Error::invalid(format!(
                    "rewrite-job-order is none, bytes-asc, bytes-desc, files-asc or files-desc, not {other}"
                )));
            }
        }
        if self.order.ends_with("desc") {
            groups.reverse();
        }
        let mut room = self.max_files;
        groups.retain_mut(|group| {
            group.truncate(room);
            room -= group.len();
            !group.is_empty()
        });
        Ok(groups)
    }

    async fn run(&self, compaction: &Compaction) -> Result<Rewritten> {
        let groups = self.arrange(self.policy.groups(&compaction.files().await?, &compaction.settings))?;
        if groups.is_empty() && self.removes_dangling_deletes {
            return compaction.run(&[], &self.policy).await;
        }
        let (mut total, mut failures) = (Rewritten::default(), 0);
        for part in groups.chunks(groups.len().div_ceil(self.max_commits).max(1)) {
            match compaction.run(part, &self.policy).await {
                Err(error) if error.kind() == ErrorKind::Conflict && failures < self.max_failed_commits => {
                    failures += 1;
                    total.failed_files += part.concat().len() as u64;
                }
                outcome => total.add(outcome?),
            }
        }
        Ok(total)
    }
}

/// Starts `work` over, on the newest version, when a writer has changed one of its files.
pub(in crate::command) async fn giving_way<T, F>(
    table: &Arc<dyn Table>,
    work: impl Fn(Arc<dyn Table>) -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let (mut table, mut retries) = (Arc::clone(table), Retries::new());
    for _ in 1..MAX_TRIES {
        match work(Arc::clone(&table)).await {
            Err(error) if error.kind() == ErrorKind::Conflict && retries.may_run_again(&*table).await? => {}
            outcome => return outcome,
        }
        table = table.refresh().await.map_err(Error::into_lost_race)?;
    }
    work(table).await
}

pub(in crate::command) fn rewritten_columns(counts: Rewritten) -> Vec<ArrayRef> {
    vec![
        int(counts.removed_files),
        int(counts.added_files),
        long(counts.removed_bytes),
        int(counts.failed_files),
        int(counts.removed_delete_files),
    ]
}

pub(in crate::command) fn z_order(schema: &Schema, names: &[Name]) -> Result<Order> {
    let id = |name: &Name| match find_field(schema, name, "z-order by")? {
        field if field.ty.as_primitive().is_some() && struct_path(&schema.fields, field.id).is_some() => Ok(field.id),
        _ => Err(Error::invalid(format!(
            "cannot z-order by {}, which is not one plain value in each row",
            display_name(name)
        ))),
    };
    names.iter().map(id).collect::<Result<_>>().map(Order::Z)
}

/// Spark's procedures write text in double quotes, as in `where => 'name = "x"'`.
struct SparkText<'a>(&'a Schema);

impl Visitor for SparkText<'_> {
    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let Expr::Identifier(name @ Ident { quote_style: Some('"'), .. }) = expr
            && pick(name, &self.0.fields, |field| &field.name)?.is_none()
        {
            *expr = Expr::value(Value::SingleQuotedString(name.value.clone()));
        }
        Ok(())
    }
}

impl Planner<'_> {
    /// What a file's statistics must allow for it to be rewritten.
    pub(in crate::command) async fn file_filter(
        &mut self,
        name: &[Ident],
        condition: Option<Expr>,
    ) -> Result<Predicate> {
        let Some(condition) = condition else { return Ok(Predicate::True) };
        let (target, condition) = self.condition_on(name, condition).await?;
        dml::predicate_of(&target, &condition, self.state)?.ok_or_else(|| {
            Error::unsupported("a condition that chooses files can have no subquery and no random value")
        })
    }

    async fn where_argument(
        &mut self,
        name: &[Ident],
        table: &dyn Table,
        arguments: &Arguments<'_, '_>,
    ) -> Result<Predicate> {
        let mut condition = arguments.condition("where")?;
        visit(&mut condition, &mut SparkText(table.schema()))?;
        self.file_filter(name, condition).await.map_err(|error| error.about("where"))
    }

    pub(super) async fn rewrite_data_files(
        &mut self,
        name: &[Ident],
        arguments: &Arguments<'_, '_>,
    ) -> Result<Vec<ArrayRef>> {
        let branch = arguments.text("branch")?.map(|branch| quoted(&format!("branch_{branch}")));
        let name = &name.iter().cloned().chain(branch).collect::<Vec<_>>();
        let table = self.target(name).await?.table;
        let own_order = table.write_settings()?.sort_order.map(|order| order.fields);
        let parse = |text: String| parser::parse_ordering(&text, self.state.config_options());
        let order = arguments.text("sort_order")?.map(parse).transpose().and_then(|ordering| match ordering {
            Some(Ordering::Z(names)) => z_order(table.schema(), &names).map(Some),
            Some(Ordering::Sort(terms)) => {
                let fields = sort_fields(table.schema(), &terms)?;
                // A definition knows what can be sorted by.
                Definition { schema: table.schema().clone(), ..Definition::default() }
                    .set_sort_order(fields.clone())
                    .map(|()| Some(Order::Sort(fields)))
            }
            None => Ok(None),
        });
        let order = order.context(|| "argument sort_order").map_err(|error| error.about("sort_order"))?;
        let order = match (arguments.text("strategy")?.map(|strategy| strategy.to_lowercase()).as_deref(), order) {
            (None | Some("sort"), Some(order)) => order,
            (Some("binpack"), Some(_)) => return Err(Error::invalid("the strategy binpack takes no sort_order")),
            (Some("sort"), None) if let Some(fields) = own_order => Order::Sort(fields),
            (Some("sort"), None) => {
                return Err(Error::invalid(format!(
                    "table {} has no sort order, so the strategy sort needs a sort_order",
                    table.name()
                )));
            }
            (None | Some("binpack"), None) => Order::Table,
            (Some(other), _) => {
                return Err(Error::invalid(format!("the strategy is binpack or sort, not {other}")).about(other));
            }
        };
        let (job, filter) =
            (&Job::new(Options::of(arguments)?, &*table)?, &self.where_argument(name, &*table, arguments).await?);
        let (order, state) = (&order, self.state);
        let run = |table: Arc<dyn Table>| async move {
            let mut compaction = Compaction::new(table, filter.clone(), order.clone(), state)?;
            compaction.settings.spec = job.output_spec.clone().unwrap_or(compaction.settings.spec);
            job.run(&compaction).await
        };
        // With partial progress, what conflicts is counted and left.
        Ok(rewritten_columns(if job.max_commits > 1 { run(table).await } else { giving_way(&table, run).await }?))
    }

    pub(super) async fn rewrite_position_delete_files(
        &mut self,
        name: &[Ident],
        arguments: &Arguments<'_, '_>,
    ) -> Result<Vec<ArrayRef>> {
        let table = self.target(name).await?.table;
        table.manifests("rewrite_position_delete_files")?;
        // Each data file gets a delete file of its own, so no option about sizes has an effect.
        let rewrites_all = Job::new(Options::of(arguments)?, &*table)?.policy.rewrites_all;
        let filter = &self.where_argument(name, &*table, arguments).await?;
        let run = |table: Arc<dyn Table>| async move { rewrite_deletes(&table, filter, rewrites_all).await };
        let counts = giving_way(&table, run).await?;
        Ok(vec![
            int(counts.removed_files),
            int(counts.added_files),
            long(counts.removed_bytes),
            long(counts.added_bytes),
        ])
    }
}

pub(in crate::command) async fn rewrite_manifests(
    table: &dyn Table,
    arguments: &Arguments<'_, '_>,
) -> Result<Vec<ArrayRef>> {
    let manifests = table.manifests("rewrite_manifests")?;
    arguments.flag("use_caching")?;
    let id = arguments.integer("spec_id")?.unwrap_or(table.details().spec.spec_id.into());
    let spec = table.specs().iter().find(|spec| i64::from(spec.spec_id) == id);
    let spec = spec.ok_or_else(|| Error::not_found(format!("table {} has no partition spec {id}", table.name())))?;
    let index = |name: &String| {
        let found = spec.fields.iter().position(|field| field.name.eq_ignore_ascii_case(name));
        let known = spec.fields.iter().map(|field| &field.name);
        found.ok_or_else(|| Error::not_found(format!("there is no partition field {name}")).suggesting(name, known))
    };
    let sort_by = &arguments.list("sort_by")?.iter().map(index).collect::<Result<Vec<_>>>()?;
    let [rewritten, added] = manifests.rewrite_manifests(Some(spec.spec_id), sort_by, false).await?;
    Ok(vec![int(rewritten), int(added)])
}
