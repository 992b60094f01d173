//! What one writer task does with its rows, and what it reports.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, RecordBatch};
use datafusion::arrow::array::{StringArray, StringViewArray};
use datafusion::arrow::compute::{SortOptions, filter, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Int8Type, Int64Type, Schema, SchemaRef};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::data_writer::{DataWriter, WriteMetrics};
use super::{Action, FileSchema, Layout};
use crate::error::{Context, Error, ErrorClass, Result};
use crate::storage::{Storage, Written};
use crate::table::arrays::{canonical_nans, descend, wrong_shape};
use crate::table::schema::struct_path;
use crate::table::{
    CHANGE_TYPE, ChangeType, Check, Constraint, MetadataColumn, NewFile, PartitionField, Positions, Primitive,
    SortField, Table, Transform, WriteSettings, vector,
};

/// Where and how the tasks of one write put their rows.
#[derive(Debug, Clone)]
pub(super) struct Destination {
    pub table_name: String,
    pub layout: Layout,
    pub schema: Arc<FileSchema>,
    pub settings: Arc<WriteSettings>,
    pub written: Arc<Written>,
    /// If so, `written` is not the one that the commit step holds.
    pub is_on_executor: bool,
    /// One for each field of the spec.
    pub partition_sources: Vec<PartitionSource>,
    /// One for each field of the sort order.
    pub sort_sources: Vec<(PartitionSource, SortOptions)>,
}

/// A partition field, and the way to its source: a column, then fields of structs.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct PartitionSource {
    pub field: PartitionField,
    pub column: usize,
    path: Vec<usize>,
}

impl PartitionSource {
    pub fn values(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let PartitionField { transform, source_type, name, .. } = &self.field;
        let source = canonical_nans(descend(column, &self.path)?);
        transform.apply(&source, source_type).context(|| format!("partition field {name}"))
    }
}

impl Destination {
    pub fn new(
        table: &dyn Table,
        settings: WriteSettings,
        layout: Layout,
        written: &Arc<Written>,
    ) -> Result<Arc<Self>> {
        let settings = Arc::new(settings);
        let mut fields = table.schema().fields.clone();
        let source = |field: &PartitionField| {
            let path: Vec<_> =
                struct_path(&fields, field.source_id).into_iter().flatten().map(|(index, _)| index).collect();
            let (column, path) = match path.split_first() {
                Some((column, path)) => (*column, path.to_vec()),
                None if field.transform == Transform::Void => (0, Vec::new()),
                None => return Err(Error::invalid(format!("partition field {} has no source column", field.name))),
            };
            Ok(PartitionSource { field: field.clone(), column, path })
        };
        let partition_sources = settings.spec.fields.iter().map(source).collect::<Result<_>>()?;
        let sort_source = |SortField { source_id, transform, descending, nulls_first }: &SortField| {
            let source_type = table.schema().field(*source_id).and_then(|field| field.ty.as_primitive().cloned());
            let field = PartitionField {
                source_id: *source_id,
                field_id: 0,
                name: table.schema().path_name(*source_id),
                transform: transform.clone(),
                source_type: source_type.unwrap_or(Primitive::Unknown),
            };
            Ok((source(&field)?, SortOptions::new(*descending, *nulls_first)))
        };
        let sort_sources =
            settings.sort_order.iter().flat_map(|order| &order.fields).map(sort_source).collect::<Result<_>>()?;
        if table.has_row_lineage() && layout != Layout::NewRows {
            for column in MetadataColumn::LINEAGE {
                let mut field = column.field([]);
                while fields.iter().any(|other| other.name == field.name) {
                    field.name.push('_');
                }
                fields.push(field);
            }
        }
        let (schema, written) = (Arc::new(FileSchema::new(fields, &settings.stored_names)?), Arc::clone(written));
        Ok(Arc::new(Self {
            table_name: table.name().to_owned(),
            layout,
            schema,
            settings,
            written,
            is_on_executor: false,
            partition_sources,
            sort_sources,
        }))
    }

    /// Takes the table's own columns and then a change type. `None` if the table wants no change files.
    pub fn for_changes(&self) -> Result<Option<Arc<Self>>> {
        let mut settings = WriteSettings { sort_order: None, ..WriteSettings::clone(&self.settings) };
        let Some(folder) = settings.change_folder.take() else { return Ok(None) };
        settings.data_folder = folder;
        Arc::make_mut(&mut settings.stored_names).without_ids.insert(CHANGE_TYPE);
        let own = self.schema.fields.iter().filter(|field| MetadataColumn::from_id(field.id).is_none()).cloned();
        Ok(Some(Arc::new(Self {
            layout: Layout::CopiedRows,
            schema: Arc::new(FileSchema::new(own.chain([ChangeType::field()]).collect(), &settings.stored_names)?),
            settings: Arc::new(settings),
            sort_sources: Vec::new(),
            ..self.clone()
        })))
    }

    /// Fails on a row that the table cannot hold, or that breaks a constraint.
    pub fn admit(&self, columns: &[ArrayRef]) -> Result<()> {
        if self.layout == Layout::CopiedRows {
            return Ok(());
        }
        for source in self.partition_sources.iter().filter(|_| self.settings.refuses_empty_partition_values) {
            let column = &columns[source.column];
            let has_empty = match column.data_type() {
                DataType::Utf8View => column.as_string_view().iter().flatten().any(str::is_empty),
                DataType::Binary => column.as_binary::<i32>().iter().flatten().any(<[u8]>::is_empty),
                _ => false,
            };
            if has_empty {
                let name = &self.schema.fields[source.column].name;
                return Err(Error::invalid(format!(
                    "table {} is partitioned by {name}, and its format cannot tell an empty value there from NULL; \
                     write nullif({name}, '') to store NULL",
                    self.table_name
                )));
            }
        }
        self.schema.check_lengths(columns)?;
        if self.settings.checks.is_empty() {
            return Ok(());
        }
        let rows = RecordBatch::try_from_iter(self.schema.field_names().zip(columns.iter().cloned()))?;
        for Check { constraint, condition } in &self.settings.checks {
            let verdicts = condition.evaluate(&rows)?.into_array(rows.num_rows())?;
            if verdicts.as_boolean_opt().is_none_or(|verdicts| verdicts.true_count() < verdicts.len()) {
                let Constraint { name, sql } = constraint;
                return Err(Error::of(
                    ErrorClass::CheckViolation,
                    format!("a row breaks the constraint {name} of table {}: {sql}", self.table_name),
                ));
            }
        }
        Ok(())
    }

    pub fn partition_values(&self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        self.partition_sources.iter().map(|source| source.values(&columns[source.column])).collect()
    }
}

/// The work of one or more tasks. It travels as a batch, so it can cross any exchange.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct TaskOutput {
    pub files: Vec<NewFile>,
    /// For the rows that were inserted, and for updated rows as they are now.
    pub change_files: Vec<NewFile>,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    is_from_executor: bool,
    /// Newly deleted positions by data file. Only the commit step stores them, so two tasks that
    /// share a file never write competing vectors.
    #[serde(skip)]
    pub positions: HashMap<String, Positions>,
    /// Those of them whose rows were updated, if the table wants change files.
    #[serde(skip)]
    pub updated_positions: HashMap<String, Positions>,
}

/// A row holds a data file's encoded positions or, with no data file, the rest as JSON.
pub(super) static OUTPUT_SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("data_file", DataType::Utf8, true),
        Field::new("change", DataType::LargeBinary, false),
        Field::new("are_updated", DataType::Boolean, false),
    ]))
});

fn changed_twice() -> Error {
    Error::of(
        ErrorClass::MergeCardinalityViolation,
        "more than one source row would change the same target row; remove the duplicates from the source",
    )
}

/// A commit must not name files that lie on another machine's own disk, or on another server.
async fn check_shared(path: String, storage: &Storage) -> Result<()> {
    storage.io().version(&path).await?.map(drop).ok_or_else(|| {
        Error::unsupported(format!(
            "an executor wrote {path}, which the client cannot see; a table on a cluster must lie in a bucket \
             or a folder that every machine shares"
        ))
    })
}

fn add_positions(by_file: &mut HashMap<String, Positions>, files: &dyn Array, positions: &dyn Array) -> Result<()> {
    let files = files.as_string_view_opt().ok_or_else(|| wrong_shape(files, "file path"))?;
    let positions =
        positions.as_primitive_opt::<Int64Type>().ok_or_else(|| wrong_shape(positions, "position"))?.values();
    let mut row = 0;
    // Equal views mean equal paths, and a file's rows mostly come together.
    for run in files.views().chunk_by(|a, b| a == b) {
        let known = by_file.entry(files.value(row).to_owned()).or_default();
        for position in &positions[row..row + run.len()] {
            let position = position.unsigned_abs();
            if known.try_push(position).is_err() && !known.insert(position) {
                return Err(changed_twice());
            }
        }
        row += run.len();
    }
    Ok(())
}

impl TaskOutput {
    pub async fn produce(
        mut input: SendableRecordBatchStream,
        mut destination: Arc<Destination>,
        context: &TaskContext,
        metrics: WriteMetrics,
    ) -> Result<Self> {
        if destination.is_on_executor {
            // Each task answers for its own files, until it has reported them.
            Arc::make_mut(&mut destination).written = Arc::new(Written::new(&destination.written.storage));
        }
        let layout = destination.layout;
        let changes = if layout == Layout::Changes { destination.for_changes()? } else { None };
        // With how many of the input's columns it takes.
        let mut change_writer = changes.map(|own| {
            (
                own.schema.fields.len() - 1,
                DataWriter::new(own, context, WriteMetrics { rows: Default::default(), ..metrics.clone() }),
            )
        });
        let mut writer = DataWriter::new(Arc::clone(&destination), context, metrics);
        let mut output = Self { is_from_executor: destination.is_on_executor, ..Self::default() };
        while let Some(batch) = input.try_next().await? {
            match (layout, batch.columns()) {
                (Layout::NewRows | Layout::CopiedRows, values) => {
                    output.inserted += batch.num_rows() as u64;
                    writer.write(values).await?;
                }
                (Layout::Deletes, [file, position]) => {
                    output.deleted += batch.num_rows() as u64;
                    add_positions(&mut output.positions, file, position)?;
                }
                (Layout::Changes, [values @ .., file, position, action]) => {
                    let actions =
                        action.as_primitive_opt::<Int8Type>().ok_or_else(|| wrong_shape(action, "row action"))?;
                    let unless = |action: Action| BooleanArray::from_unary(actions, |other| other != action as i8);
                    let (deletes, adds) = (unless(Action::Insert), unless(Action::Delete));
                    output.inserted += deletes.false_count() as u64;
                    output.deleted += adds.false_count() as u64;
                    output.updated += (adds.true_count() - deletes.false_count()) as u64;
                    add_positions(&mut output.positions, &filter(file, &deletes)?, &filter(position, &deletes)?)?;
                    let added = filter_record_batch(&batch, &adds)?;
                    writer.write(&added.columns()[..values.len()]).await?;
                    if let Some((width, changes)) = &mut change_writer {
                        let updates = BooleanArray::from_unary(actions, |action| action == Action::Update as i8);
                        add_positions(
                            &mut output.updated_positions,
                            &filter(file, &updates)?,
                            &filter(position, &updates)?,
                        )?;
                        let kind =
                            |row| if updates.value(row) { ChangeType::UpdatePostimage } else { ChangeType::Insert };
                        let kinds =
                            StringViewArray::from_iter_values(adds.values().set_indices().map(|row| kind(row).name()));
                        changes.write(&[&added.columns()[..*width], &[Arc::new(kinds) as ArrayRef]].concat()).await?;
                    }
                }
                _ => return Err(Error::invalid("a write's input lacks its row positions")),
            }
        }
        output.files = writer.finish().await?;
        if let Some((_, changes)) = change_writer {
            output.change_files = changes.finish().await?;
        }
        if output.is_from_executor {
            destination.written.hand_over();
        }
        Ok(output)
    }

    pub fn into_batch(self) -> Result<RecordBatch> {
        let mut changes = vec![serde_json::to_vec(&self).map_err(Error::internal)?];
        let mut files = vec![None];
        let first_updated = 1 + self.positions.len();
        for (file, positions) in self.positions.into_iter().chain(self.updated_positions) {
            files.push(Some(file));
            changes.push(vector::encode(&positions)?);
        }
        let are_updated: BooleanArray = (0..files.len()).map(|row| Some(row >= first_updated)).collect();
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from(files)),
            Arc::new(LargeBinaryArray::from_iter_values(changes)),
            Arc::new(are_updated),
        ];
        Ok(RecordBatch::try_new(Arc::clone(&OUTPUT_SCHEMA), columns)?)
    }

    /// Sums the outputs of all tasks. `written` takes charge of the files that executors made.
    pub async fn gather(mut batches: SendableRecordBatchStream, written: &Written) -> Result<Self> {
        let (mut total, mut samples) = (Self::default(), Vec::new());
        while let Some(batch) = batches.try_next().await? {
            let rows =
                batch.column(0).as_string::<i32>().iter().zip(batch.column(1).as_binary::<i64>().iter().flatten());
            for ((file, change), are_updated) in rows.zip(batch.column(2).as_boolean().values()) {
                if let Some(file) = file {
                    let by_file = if are_updated { &mut total.updated_positions } else { &mut total.positions };
                    let (known, more) = (by_file.entry(file.to_owned()).or_default(), vector::decode(change)?);
                    if !known.is_disjoint(&more) {
                        return Err(changed_twice());
                    }
                    *known |= more;
                } else {
                    let task: Self = serde_json::from_slice(change).map_err(Error::invalid)?;
                    if task.is_from_executor {
                        written.adopt(task.files.iter().chain(&task.change_files).map(|file| file.path.clone()));
                        samples.extend(task.files.first().map(|file| file.path.clone()));
                    }
                    total.files.extend(task.files);
                    total.change_files.extend(task.change_files);
                    total.inserted += task.inserted;
                    total.updated += task.updated;
                    total.deleted += task.deleted;
                }
            }
        }
        stream::iter(samples).map(Ok).try_for_each_concurrent(32, |path| check_shared(path, &written.storage)).await?;
        Ok(total)
    }
}
