//! What a client uploads: the values of parameters, and the rows of a bulk load.

use std::sync::Arc;

use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use arrow_flight::sql::server::PeekableFlightDataStream;
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::sql::sqlparser::ast::Ident;
use futures::{StreamExt, TryStreamExt, future};

use super::Client;
use crate::bind::datasets::Datasets;
use crate::bind::stream::StreamTable;
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::dataset::{Dataset, Rows, Source};
use crate::syntax::statement::{CreateTable, Planned, Statement as Tree, display_name};

fn broken(error: FlightError) -> Error {
    Error::invalid(format!("the upload is broken: {error}"))
}

/// `None` if the request has no schema, and so no rows.
async fn batches_of(upload: PeekableFlightDataStream) -> Result<Option<SendableRecordBatchStream>> {
    let has_content = |data: &arrow_flight::FlightData| future::ready(!data.data_header.is_empty());
    let mut messages = FlightDataDecoder::new(upload.try_filter(has_content).map_err(FlightError::from));
    let Some(first) = messages.try_next().await.map_err(broken)? else { return Ok(None) };
    let DecodedPayload::Schema(schema) = first.payload else { return Err(Error::invalid("the upload has no schema")) };
    let batches = messages.map_err(|error| broken(error).into()).try_filter_map(|message| {
        future::ok(if let DecodedPayload::RecordBatch(batch) = message.payload { Some(batch) } else { None })
    });
    Ok(Some(Box::pin(RecordBatchStreamAdapter::new(schema, batches))))
}

/// A row of values for each run of a prepared statement.
pub(super) struct Parameters {
    batches: Vec<RecordBatch>,
    _memory: MemoryReservation,
}

impl Parameters {
    /// `None` if there are no values.
    pub async fn read(client: &Client, upload: PeekableFlightDataStream) -> Result<Option<Self>> {
        let Some(mut upload) = batches_of(upload).await? else { return Ok(None) };
        let memory = MemoryConsumer::new("Parameters").register(&client.session.context().runtime_env().memory_pool);
        let mut batches = Vec::new();
        while let Some(batch) = upload.next().await.transpose()? {
            memory.try_grow(batch.get_array_memory_size() + 16 * batch.num_rows())?;
            batches.push(batch);
        }
        Ok((!upload.schema().fields().is_empty()).then_some(Self { batches, _memory: memory }))
    }

    pub fn rows(self: Arc<Self>) -> impl ExactSizeIterator<Item = Result<Vec<ScalarValue>>> {
        let places = |(index, batch): (usize, &RecordBatch)| (0..batch.num_rows()).map(move |row| (index, row));
        let places: Vec<_> = self.batches.iter().enumerate().flat_map(places).collect();
        places.into_iter().map(move |(index, row)| {
            self.batches[index].columns().iter().map(|column| Ok(ScalarValue::try_from_array(column, row)?)).collect()
        })
    }
}

/// Loads the rows as they arrive, in one commit.
pub(super) async fn ingest(
    client: &Client,
    command: CommandStatementIngest,
    upload: PeekableFlightDataStream,
) -> Result<i64> {
    client.check_transaction(command.transaction_id.as_ref())?;
    if let Some(feature) =
        command.options.keys().map(String::as_str).chain(command.temporary.then_some("temporary")).next()
    {
        return Err(Error::unsupported(format!("a bulk load with the option {feature} is not supported")));
    }
    let levels = command.schema.iter().flat_map(|schema| schema.split('.'));
    let parts = command.catalog.as_deref().into_iter().chain(levels).chain([&*command.table]);
    let name: Vec<_> = parts.filter(|part| !part.is_empty()).map(Ident::new).collect();
    if command.table.is_empty() {
        return Err(Error::invalid("a bulk load needs the name of a table"));
    }
    let options = command.table_definition_options.unwrap_or_default();
    let exists = client.session.draft().entry(&name).await?.is_some();
    let batches = batches_of(upload).await?.ok_or_else(|| Error::invalid("the upload has no schema"))?;
    let labels = batches.schema().fields().iter().map(|field| field.name().clone()).collect();
    let provider = Arc::new(StreamTable::new("the upload", batches));
    let mut datasets = Datasets::default();
    let write = match (exists, options.if_exists(), options.if_not_exist()) {
        (true, TableExistsOption::Append, _) => Planned::Append(name, provider),
        (true, TableExistsOption::Replace, _) | (false, _, TableNotExistOption::Create) => {
            let query = datasets.add(Dataset { source: Source::Rows(Rows { provider, labels }), steps: Vec::new() });
            Planned::CreateTableAs(CreateTable { or_replace: exists, ..CreateTable::named(name) }, query)
        }
        (true, ..) => {
            return Err(Error::of(
                ErrorClass::TableAlreadyExists,
                format!("table {} already exists", display_name(&name)),
            ));
        }
        (false, ..) => {
            return Err(Error::of(ErrorClass::TableNotFound, format!("table {} does not exist", display_name(&name))));
        }
    };
    let prepare = |draft: crate::session::built::Draft| {
        draft.with_datasets(datasets.clone()).prepare_once(Tree::Plan(write.clone()))
    };
    let statement = client.prepare_with(prepare).await?;
    Ok(client.run(statement).await?.1)
}
