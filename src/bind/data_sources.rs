//! Files as Spark's data sources read them, for ``csv.`path` `` and for a temporary view `USING csv`.
//!
//! `read_csv` works out how a file was written. Spark does not: it goes by its options alone, and gives NULL for what does
//! not fit. So a text file is read as lines, and each line goes through `from_csv` or `from_json`.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::dataframe::DataFrame;
use datafusion::datasource::provider_as_source;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::sql::sqlparser::ast::FunctionArg;
use futures::TryStreamExt;

use super::arguments::split;
use super::objects::Object;
use super::planner::{Planner, Source};
use super::views::view_table;
use crate::error::{Error, Result};
use crate::files::{self, Argument, Format, Options};
use crate::functions::spark::{self, Inference, Typed};
use crate::table::arrays::checked_cast;
use crate::table::{Field, Primitive};

const LINE: &str = "value";
const RECORD: &str = "record of the line";

/// By their names in lower case.
type SourceOptions = BTreeMap<String, String>;

fn take_flag(options: &mut SourceOptions, name: &str) -> Result<bool> {
    let parse = |text: String| {
        text.to_lowercase().parse().map_err(|_| Error::invalid(format!("the option {name} is true or false")))
    };
    options.remove(name).map_or(Ok(false), parse)
}

impl Planner<'_> {
    pub(super) async fn data_source(&mut self, format: &str, arguments: &[FunctionArg]) -> Result<Source> {
        let mut options = SourceOptions::new();
        for (name, value) in arguments.iter().filter_map(split) {
            options.insert(
                name.map(|name| name.value.to_lowercase()).unwrap_or_default(),
                self.evaluate(value.clone(), None)?.to_string(),
            );
        }
        let path =
            options.remove("path").ok_or_else(|| Error::invalid(format!("USING {format} needs the option path")))?;
        self.accesses.reads.insert(Object::path(&path));
        let plan = match format {
            "csv" | "json" => self.records(format, &path, options).await?,
            "parquet" | "text" => {
                // The columns of all files are always merged.
                options.remove("mergeschema");
                if let Some(other) = options.keys().next() {
                    return Err(Error::unsupported(format!("{other} is not supported for {format} files")));
                }
                if format == "text" {
                    let lines = self.lines(&path, 0, None).await?;
                    let mut columns: Vec<_> = lines.schema().columns().into_iter().map(Expr::Column).collect();
                    columns[0] = coalesce(vec![ident(LINE), Typed::text("").expr]).alias(LINE);
                    LogicalPlanBuilder::from(lines).project(columns)?.build()?
                } else {
                    self.scan_of(&path, Options::new(Format::Parquet, Vec::new())?).await?
                }
            }
            other => {
                return Err(Error::unsupported(format!(
                    "the data source {other} is not supported; there are csv, json, parquet and text"
                )));
            }
        };
        Ok(Source { path: vec![path], provider: view_table(plan), hidden_columns: 0 })
    }

    async fn scan_of(&self, path: &str, options: Options) -> Result<LogicalPlan> {
        let files = files::open(path, options, self.catalogs.main_storage(), self.zone(), self.state).await?;
        Ok(LogicalPlanBuilder::scan("files", provider_as_source(files), None)?.build()?)
    }

    /// The column [`LINE`], and then those of the folders' names.
    async fn lines(&self, path: &str, skipped: i64, encoding: Option<String>) -> Result<LogicalPlan> {
        let fixed = [
            ("columns", Argument::Columns(vec![Field::optional(0, LINE, Primitive::String)])),
            ("delimiter", Argument::Text("\0".to_owned())),
            ("quote", Argument::Text(String::new())),
            ("header", Argument::Flag(false)),
            ("trim", Argument::Flag(false)),
            ("skip", Argument::Number(skipped)),
        ];
        let options = fixed.into_iter().chain(encoding.map(|label| ("encoding", Argument::Text(label))));
        self.scan_of(path, Options::new(Format::Csv, options.map(|(name, value)| (name.to_owned(), value)).collect())?)
            .await
    }

    async fn records(&self, format: &str, path: &str, mut options: SourceOptions) -> Result<LogicalPlan> {
        let is_csv = format == "csv";
        let (has_header, infers) =
            (is_csv && take_flag(&mut options, "header")?, !is_csv || take_flag(&mut options, "inferschema")?);
        if take_flag(&mut options, "multiline")? {
            return Err(Error::unsupported(format!(
                "the option multiLine is not supported; read_{format} reads such files"
            )));
        }
        let (encoding, declared) =
            (options.remove("encoding").or_else(|| options.remove("charset")), options.remove("schema"));
        let (context, mut first) = (spark::Context::new(self.state)?, None);
        let filled = |lines: LogicalPlan| -> Result<_> {
            let line = Typed::of(ident(LINE), &**lines.schema())?;
            let is_filled =
                context.apply("<>", vec![context.apply("btrim", vec![line, Typed::text(" \t")])?, Typed::text("")])?;
            Ok(LogicalPlanBuilder::from(lines).filter(is_filled.expr)?.build()?)
        };
        if is_csv {
            let note = |line: &str| {
                first = Some(line.to_owned());
                Ok(())
            };
            self.each_line(filled(self.lines(path, 0, encoding.clone()).await?)?, Some(1), note).await?;
        }
        let mut lines = filled(self.lines(path, has_header.into(), encoding).await?)?;
        // The header may follow empty lines, or come again where files were joined.
        if let Some(header) = first.as_deref().filter(|_| has_header) {
            lines = LogicalPlanBuilder::from(lines).filter(ident(LINE).not_eq(Typed::text(header).expr))?.build()?;
        }
        let schema = match declared {
            Some(columns) => format!("struct<{columns}>"),
            None => {
                let mut inference = Inference::new(&context, is_csv, options.clone())?;
                first.map_or(Ok(()), |first| inference.name_columns(&first, has_header))?;
                if infers {
                    self.each_line(lines.clone(), None, |line| inference.add(line)).await?;
                }
                inference.schema()
            }
        };
        let (line, folders) = (Typed::of(ident(LINE), &**lines.schema())?, lines.schema().columns().split_off(1));
        let options = context
            .apply("map", options.iter().flat_map(|(key, value)| [Typed::text(key), Typed::text(value)]).collect())?;
        // A line of JSON can be an array of records.
        let ty = if is_csv { schema } else { format!("array<{schema}>") };
        let record = context.apply(&format!("from_{format}"), vec![line, Typed::text(&ty), options])?;
        let folder_values = || folders.iter().cloned().map(Expr::Column);
        let mut plan = LogicalPlanBuilder::from(lines).project(folder_values().chain([record.expr.alias(RECORD)]))?;
        if !is_csv {
            plan = plan.unnest_column_with_options(
                datafusion::common::Column::from_name(RECORD),
                UnnestOptions::new().with_null_handling(NullHandling::Preserve),
            )?;
        }
        let DataType::Struct(fields) = plan.schema().field_with_unqualified_name(RECORD)?.data_type().clone() else {
            return Err(Error::internal("a record is no struct"));
        };
        let own = fields
            .iter()
            .map(|field| field.name())
            .filter(|name| folders.iter().all(|folder| !folder.name.eq_ignore_ascii_case(name)));
        Ok(plan
            .project(
                own.map(|name| ident(RECORD).field(name.as_str()).alias(name))
                    .chain(folder_values())
                    .collect::<Vec<_>>(),
            )?
            .build()?)
    }

    /// With a `limit`, from the start of the first file.
    async fn each_line(
        &self,
        lines: LogicalPlan,
        limit: Option<usize>,
        mut take: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.clone();
        if limit.is_some() {
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
        let mut batches =
            DataFrame::new(state, lines).filter(ident(LINE).is_not_null())?.limit(0, limit)?.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            checked_cast(&Arc::clone(batch.column(0)), &DataType::Utf8View)?
                .as_string_view()
                .iter()
                .flatten()
                .try_for_each(&mut take)?;
        }
        Ok(())
    }
}
