//! The relations that have no input: tables, files, SQL and a client's own rows.

use bytes::Bytes;
use chrono::DateTime;
use datafusion::arrow::datatypes::DataType;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{self, Expr, FunctionArg, Ident, Query, SetOperator, Value};

use super::literals::number;
use super::{Options, Translator, decoded};
use crate::bind::table_functions::TABLE_CHANGES;
use crate::catalog::format_named;
use crate::error::{Error, Result};
use crate::functions::spark::json_types::type_text;
use crate::serve::connect::errors::{lacks, refused};
use crate::serve::connect::held::{held, local_rows};
use crate::serve::connect::proto::read::{DataSource, ReadType};
use crate::serve::connect::proto::relation::RelType;
use crate::serve::connect::proto::{self, Relation};
use crate::session::StatementKind;
use crate::syntax::dataset::{Dataset, SetOperation, Source, Step};
use crate::syntax::parser::{TIMESTAMP_AS_OF, VERSION_AS_OF};
use crate::syntax::statement::{Name, Planned, Statement as Tree};
use crate::syntax::trees::{file_source, named, table, text, unnamed};
use crate::syntax::visit::{Visitor, visit};
use crate::table::Format;

/// Puts the arguments of `spark.sql` in the places of their markers.
struct Substitute<'a>(&'a [(String, Expr)]);

impl Visitor for Substitute<'_> {
    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(marker), .. }) = expr
            && let Some((_, value)) = self.0.iter().find(|(name, _)| name == marker)
        {
            *expr = Expr::Nested(Box::new(value.clone()));
        }
        Ok(())
    }
}

fn whole_number(name: &str, value: &str) -> Result<i64> {
    value.trim().parse().map_err(|_| Error::invalid(format!("the option {name} is a whole number")))
}

/// A version, or else the name of a branch or a tag.
fn version(value: String) -> Expr {
    value.parse::<i64>().map_or_else(|_| text(&value), |own| number(format!("{own}L")))
}

fn source_of(source: Source) -> Dataset {
    Dataset { source, steps: Vec::new() }
}

impl Translator<'_> {
    pub(super) async fn source(&mut self, kind: RelType) -> Result<Dataset> {
        let artifact = |hash: &String| {
            let bytes = self.client.kept.lock().artifacts.get(hash).map(|own| own.bytes.clone());
            bytes.ok_or_else(|| Error::not_found("the rows of that local DataFrame are not in this session"))
        };
        let local =
            |streams: &[Bytes], schema: Option<&str>| local_rows(self.client, &self.draft.spark()?, streams, schema);
        Ok(source_of(match kind {
            RelType::LocalRelation(own) => Source::Rows(local(own.data.as_slice(), own.schema.as_deref())?),
            RelType::CachedLocalRelation(own) => {
                let own: proto::LocalRelation = decoded(&artifact(&own.hash)?)?;
                Source::Rows(local(own.data.as_slice(), own.schema.as_deref())?)
            }
            RelType::ChunkedCachedLocalRelation(own) => {
                let schema = own.schema_hash.as_ref().map(artifact).transpose()?;
                let schema = schema.as_deref().map(str::from_utf8).transpose().map_err(Error::invalid)?;
                Source::Rows(local(&own.data_hashes.iter().map(artifact).collect::<Result<Vec<_>>>()?, schema)?)
            }
            RelType::CachedRemoteRelation(own) => {
                let rows = self.client.kept.lock().checkpoints.get(&own.relation_id).cloned();
                Source::Rows(rows.ok_or_else(|| Error::not_found("that checkpoint is not in this session"))?)
            }
            RelType::Range(own) => {
                let bounds = [own.start.unwrap_or(0), own.end, own.step].map(|own| unnamed(number(format!("{own}L"))));
                self.table(vec![Ident::new("range")], Some(bounds.into()))
            }
            RelType::UnresolvedTableValuedFunction(own) => {
                let arguments = self.arguments_of(&own.arguments)?;
                self.table(self.name(&own.function_name)?, Some(arguments))
            }
            RelType::Sql(own) => self.sql(&own).await?,
            RelType::Catalog(own) => Box::pin(self.catalog(own)).await?,
            RelType::WithRelations(own) => {
                self.add_references(own.references).await?;
                return self.relation(own.root).await;
            }
            RelType::Read(own) if own.is_streaming => return Err(refused("streaming")),
            RelType::Read(own) => match own.read_type.ok_or_else(|| lacks("a source"))? {
                ReadType::NamedTable(own) => {
                    self.version_of(self.name(&own.unparsed_identifier)?, None, Options::new(own.options))?
                }
                ReadType::DataSource(own) => return self.data_source(own),
            },
            _ => return Err(Error::internal("this relation is no source")),
        }))
    }

    pub fn table(&mut self, name: Name, arguments: Option<Vec<FunctionArg>>) -> Source {
        Source::Table(Box::new(self.mentioned(table(name.into(), arguments))))
    }

    /// A subquery names one by its plan id, and the SQL of `spark.sql("... {df}", df=df)` by its alias.
    async fn add_references(&mut self, references: Vec<Bytes>) -> Result<()> {
        for encoded in references {
            let Relation { common, rel_type } = decoded(&encoded)?;
            let dataset = self.relation(encoded).await?;
            match rel_type {
                Some(RelType::SubqueryAlias(own)) if own.alias.starts_with("_pyspark_") => {
                    self.datasets.by_name.insert(own.alias, dataset);
                }
                _ => self.references.extend(common.and_then(|own| own.plan_id).map(|id| (id, dataset))),
            }
        }
        Ok(())
    }

    /// The SQL of a command, which may come with the DataFrames that it names.
    pub async fn sql_of(&mut self, mut relation: Bytes) -> Result<proto::SQL> {
        if let Some(RelType::WithRelations(own)) = decoded::<Relation>(&relation)?.rel_type {
            self.add_references(own.references).await?;
            relation = own.root;
        }
        if let Some(RelType::Sql(sql)) = decoded::<Relation>(&relation)?.rel_type {
            Ok(sql)
        } else {
            Err(lacks("its SQL"))
        }
    }

    /// By their markers, such as `$1` or `$name`.
    pub fn arguments(&mut self, sql: &proto::SQL) -> Result<Vec<(String, Expr)>> {
        let positional = [self.literals(&sql.pos_args)?, self.expressions(&sql.pos_arguments)?].concat();
        let mut all: Vec<_> = (1..).map(|position: usize| format!("${position}")).zip(positional).collect();
        for (name, value) in &sql.args {
            all.push((format!("${name}"), self.literal(value)?));
        }
        for (name, value) in &sql.named_arguments {
            all.push((format!("${name}"), self.expression(value)?));
        }
        Ok(all)
    }

    /// `None` for a statement that is no query.
    pub fn parsed_query(&mut self, sql: &str, arguments: &[(String, Expr)]) -> Result<Option<Box<Query>>> {
        let tree = self.draft.clone().with_arguments(arguments)?.read(|reader| reader.statement(sql))?;
        let Tree::Plan(Planned::DataFusion(DataFusionStatement::Statement(statement))) = tree else { return Ok(None) };
        let ast::Statement::Query(mut query) = *statement else { return Ok(None) };
        visit(&mut query, &mut Substitute(arguments))?;
        Ok(Some(self.mentioned(query)))
    }

    async fn sql(&mut self, sql: &proto::SQL) -> Result<Source> {
        let arguments = self.arguments(sql)?;
        if let Some(query) = self.parsed_query(&sql.query, &arguments)? {
            return Ok(Source::Query(query));
        }
        // A relation is read any number of times.
        match self.draft_with_datasets().with_arguments(&arguments)?.prepare_text(&sql.query).await? {
            statement if statement.kind() == StatementKind::Query => {
                Ok(Source::Rows(held(self.client, self.start(statement).await?).await?))
            }
            _ => Err(Error::invalid("a statement that changes something must be sent as a command")),
        }
    }

    /// The name for what `load` or `save` was given.
    pub fn table_at(&self, format: &'static dyn Format, path: &str) -> Result<Name> {
        match format.in_folder() {
            Some(_) => Ok(vec![Ident::new(format.name()), Ident::new(format!("{}/", path.trim_end_matches('/')))]),
            None if path.contains('/') => {
                Err(refused(&format!("writing to an {} table by its path; use its name", format.title())))
            }
            None => self.name(path),
        }
    }

    /// A table as of the version that the options choose, or its changes. With `argument`, the name is a function's.
    fn version_of(&mut self, name: Name, argument: Option<Expr>, mut options: Options) -> Result<Source> {
        let mut first = |names: &[&str]| names.iter().filter_map(|name| options.take(name)).collect::<Vec<_>>();
        let mut points: Vec<_> =
            first(&["versionasof", "snapshot-id"]).into_iter().map(|own| (VERSION_AS_OF, version(own))).collect();
        points.extend(first(&["branch", "tag"]).into_iter().map(|own| (VERSION_AS_OF, text(own))));
        points.extend(first(&["timestampasof"]).into_iter().map(|own| (TIMESTAMP_AS_OF, text(own))));
        for milliseconds in first(&["as-of-timestamp"]) {
            let time = DateTime::from_timestamp_millis(whole_number("as-of-timestamp", &milliseconds)?);
            points.push((
                TIMESTAMP_AS_OF,
                text(time.ok_or_else(|| Error::invalid("as-of-timestamp is out of range"))?.to_rfc3339()),
            ));
        }
        if options.flag("readchangefeed")? | options.flag("readchangedata")? {
            let mut end = |stem: &str| {
                options
                    .take(&format!("{stem}version"))
                    .map(version)
                    .or_else(|| options.take(&format!("{stem}timestamp")).map(text))
            };
            let (from, to) = (
                end("starting")
                    .ok_or_else(|| Error::invalid("readChangeFeed needs startingVersion or startingTimestamp"))?,
                end("ending"),
            );
            if !points.is_empty() || argument.is_some() {
                return Err(refused("time travel or a path together with readChangeFeed"));
            }
            options.check_is_empty("a change feed")?;
            let written: Vec<_> =
                name.iter().map(|part| crate::functions::spark::json_types::backquoted(&part.value)).collect();
            let arguments = [text(written.join(".")), from].into_iter().chain(to).map(unnamed).collect();
            return Ok(self.table(vec![Ident::new(TABLE_CHANGES)], Some(arguments)));
        }
        options.check_is_empty("a table")?;
        if points.len() > 1 {
            return Err(Error::invalid("the options choose more than one version of the table"));
        }
        let travel = points.pop().map(|(clause, point)| named(Ident::with_quote('"', clause), point));
        let arguments: Vec<_> = argument.map(unnamed).into_iter().chain(travel).collect();
        Ok(self.table(name, Some(arguments).filter(|own| !own.is_empty())))
    }

    pub(super) fn conforming(&self, schema: &str) -> Result<Step> {
        match self.draft.spark()?.field("", schema)?.data_type() {
            DataType::Struct(fields) => Ok(Step::Conform(fields.clone())),
            _ => Err(Error::invalid("a schema is a list of columns")),
        }
    }

    fn data_source(&mut self, source: DataSource) -> Result<Dataset> {
        let format = source.format.filter(|own| !own.is_empty()).map_or("parquet".to_owned(), |own| own.to_lowercase());
        let (mut options, schema) = (Options::new(source.options), source.schema.filter(|own| !own.is_empty()));
        let paths: Vec<_> = source.paths.into_iter().chain(options.take("path")).collect();
        if let Some(format) = format_named(&format) {
            let ([path], None) = (&paths[..], schema) else {
                return Err(Error::invalid("a table is read by one path or name, and with its own schema"));
            };
            return Ok(source_of(match format.in_folder().is_none() && path.contains('/') {
                true => self.version_of(vec![Ident::new(format.scan_function())], Some(text(path)), options)?,
                false => self.version_of(self.table_at(format, path)?, None, options)?,
            }));
        }
        // The client sends it whether or not it was given.
        if options.flag("wholetext")? {
            return Err(refused("the option wholetext"));
        }
        let mut options = options.take_all(|_| true);
        let conforming = schema.as_deref().map(|schema| self.conforming(schema)).transpose()?;
        if let Some(schema) = schema.filter(|_| ["csv", "json"].contains(&&*format)) {
            let columns = if schema.trim_start().starts_with('{') { type_text(&schema)? } else { schema };
            let inside = columns
                .get(..7)
                .filter(|start| start.eq_ignore_ascii_case("struct<"))
                .and_then(|_| columns[7..].strip_suffix('>'));
            options.insert("schema".to_owned(), inside.unwrap_or(&columns).to_owned());
        }
        let has_schema = options.contains_key("schema");
        let mut all: Option<Dataset> = None;
        for path in paths {
            let pairs = options.iter().map(|(name, value)| (&**name, value)).chain([("path", &path)]);
            let arguments = pairs.map(|(name, value)| named(Ident::new(name), text(value))).collect();
            let rows = source_of(self.table(vec![file_source(&format)], Some(arguments)));
            match &mut all {
                None => all = Some(rows),
                Some(all) => all.steps.push(Step::SetOperation(SetOperation {
                    right: Box::new(rows),
                    operator: SetOperator::Union,
                    is_all: true,
                    by_name: true,
                    allows_missing_columns: true,
                })),
            }
        }
        let mut all = all.ok_or_else(|| refused(&format!("the data source {format} without a path")))?;
        all.steps.extend(conforming.filter(|_| !has_schema));
        Ok(all)
    }
}
