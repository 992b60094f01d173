//! SHOW and DESCRIBE.

mod create;
mod describe;
mod namespace;
mod spark;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch, Scalar, StringArray};
use datafusion::arrow::compute::{filter_record_batch, ilike, or};

pub(super) use self::create::with_layout;
use crate::bind::arguments::usage;
use crate::bind::catalogs::Place;
use crate::bind::objects::{Object, ObjectKind};
use crate::bind::planner::Planner;
use crate::command::procedures::PROCEDURES;
use crate::error::{Error, Result};
use crate::syntax::statement::Show;
use crate::table::report::{rows, texts};

impl Planner<'_> {
    fn note_listed(&mut self, place: &Place) {
        let kind = if place.namespace.is_empty() { ObjectKind::Catalog } else { ObjectKind::Namespace };
        self.accesses.reads.insert(Object::new(kind, place.path()));
    }

    pub async fn show(&mut self, show: Show) -> Result<RecordBatch> {
        let catalogs = &self.environment.catalogs;
        match show {
            Show::Catalogs { like } => {
                let mut names: Vec<_> = catalogs.roots().map(|root| root.catalog().name().to_owned()).collect();
                names.extend_from_slice(&catalogs.waiting);
                names.sort();
                matching(rows(vec![("catalog", texts(names.iter().map(Some)))])?, 0, like)
            }
            Show::Namespaces { within, like } => {
                let place = catalogs.namespace(&within.unwrap_or_default()).await?;
                self.note_listed(&place);
                let children = place.catalog().namespaces(&place.namespace).await?;
                matching(
                    rows(vec![(
                        "namespace",
                        texts(children.iter().map(|level| Some(place.child(level).namespace.join(".")))),
                    )])?,
                    0,
                    like,
                )
            }
            Show::Tables { within, like, views } => {
                let (place, temporary) = match within {
                    Some(name) => (catalogs.namespace(&name).await?, Vec::new()),
                    None => (catalogs.current.clone(), self.temporary_names()),
                };
                self.note_listed(&place);
                let stored = if views {
                    place.catalog().views(&place.namespace)
                } else {
                    place.catalog().tables(&place.namespace)
                }
                .await?;
                let namespace = place.namespace.join(".");
                let all = || stored.iter().map(|name| (name, false)).chain(temporary.iter().map(|name| (name, true)));
                let columns = vec![
                    (
                        "namespace",
                        texts(all().map(|(_, is_temporary)| Some(if is_temporary { "" } else { &namespace }))),
                    ),
                    (if views { "viewName" } else { "tableName" }, texts(all().map(|(name, _)| Some(name)))),
                    (
                        "isTemporary",
                        Arc::new(all().map(|(_, is_temporary)| Some(is_temporary)).collect::<BooleanArray>()) as _,
                    ),
                ];
                matching(rows(columns)?, 1, like)
            }
            Show::TablesExtended { within, like } => self.show_tables_extended(within, like).await,
            Show::Procedures { like } => {
                let each = |text: &str| texts(PROCEDURES.iter().map(|_| Some(text)));
                let columns = vec![
                    ("catalog", each(catalogs.current.catalog().name())),
                    ("namespace", each("system")),
                    ("schema", each("system")),
                    ("procedure_name", texts(PROCEDURES.iter().map(|one| Some(one.name)))),
                    ("usage", texts(PROCEDURES.iter().map(|one| Some(usage(one.name, one.parameters))))),
                ];
                matching(rows(columns)?, 3, like)
            }
            Show::Properties { name, key } => {
                let mut properties: BTreeMap<_, _> = match catalogs.find_view(&name).await? {
                    Some(view) => {
                        self.accesses.reads.insert(view.object());
                        view.properties().map(|(key, value)| (key.clone(), value.clone())).collect()
                    }
                    None => {
                        let loaded = self.table(&name).await?;
                        self.accesses.reads.insert(loaded.object);
                        create::shown_properties(&*loaded.table)?
                    }
                };
                if let Some(key) = key {
                    let missing =
                        || Error::not_found(format!("there is no property {key}")).suggesting(&key, properties.keys());
                    properties = BTreeMap::from([(key.clone(), properties.get(&key).ok_or_else(missing)?.clone())]);
                }
                rows(vec![("key", texts(properties.keys().map(Some))), ("value", texts(properties.values().map(Some)))])
            }
            Show::Create(name) => {
                let is_stored = !self.is_session_name(&name).await?;
                let sql = if is_stored && let Some((place, id, table)) = catalogs.find_table(&name).await? {
                    self.accesses.reads.insert(place.object(ObjectKind::Table, &id.name));
                    create::create_table(&place, &id.name, &*table, self.language().dialect)?
                } else if is_stored && let Some(view) = catalogs.find_view(&name).await? {
                    self.accesses.reads.insert(view.object());
                    create::create_view(&view, self.language().dialect)?
                } else {
                    return Err(self.not_a_table(&name).await);
                };
                rows(vec![("createtab_stmt", texts([Some(sql)]))])
            }
            Show::Users => self.show_users().await,
            Show::Tokens(user) => self.show_tokens(user.as_deref()).await,
            Show::Columns(name) => self.show_columns(name).await,
            Show::Partitions(name) => self.show_partitions(&name).await,
            Show::CurrentNamespace => self.show_current_namespace(),
            Show::Functions { like, built_in, temporary } => self.show_functions(like, built_in, temporary),
            Show::DescribeFunction(name) => self.describe_function(&name),
            Show::History { name, limit } => {
                let all = table::history(&*self.version(&name).await?.table, self.zone()).await?;
                Ok(all.slice(0, all.num_rows().min(limit.unwrap_or(usize::MAX))))
            }
            Show::Detail(name) => table::detail(&*self.version(&name).await?.table, self.zone()).await,
            Show::DescribeTable { name, is_extended } => self.describe(name, is_extended).await,
            Show::DescribeNamespace { name, is_extended } => {
                let place = catalogs.namespace(&name).await?;
                self.note_listed(&place);
                namespace::describe(&place, is_extended).await
            }
            Show::Describe(query) => {
                let plan = self.state.analyzer().execute_and_check(
                    self.query(query).await?,
                    self.state.config_options(),
                    |_, _| {},
                )?;
                self.description_rows(&self.describe_columns(plan.schema().as_arrow()))
            }
        }
    }
}

/// Takes SQL's `%` and `_`, and Spark's `*` and `|`, in any case.
fn matching(rows: RecordBatch, column: usize, pattern: Option<String>) -> Result<RecordBatch> {
    let Some(pattern) = pattern else { return Ok(rows) };
    let mut keep = BooleanArray::from(vec![false; rows.num_rows()]);
    for choice in pattern.split('|') {
        keep =
            or(&keep, &ilike(rows.column(column), &Scalar::new(StringArray::from(vec![choice.replace('*', "%")])))?)?;
    }
    Ok(filter_record_batch(&rows, &keep)?)
}
