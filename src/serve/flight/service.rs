//! The methods of the protocol.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{self, Any, EndTransaction, ProstMessageExt, SqlInfo, TicketStatementQuery};
use arrow_flight::{Action, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightDescriptor};
use arrow_flight::{FlightEndpoint, FlightInfo, HandshakeRequest, HandshakeResponse, Ticket};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::client::{Answer, Prepared};
use super::ingest::{Parameters, ingest};
use super::{Client, SessionKey, metadata};
use crate::catalog::User;
use crate::error::{Error, ErrorClass, Result};
use crate::serve::Shared;
use crate::serve::arrays::{converted, plain_schema, plain_type};
use crate::serve::gate::{status_of, token_in};
use crate::serve::listener::Connection;
use crate::session::{Parameter, Statement, StatementKind};

type Reply<T> = Result<Response<T>, Status>;

pub(super) struct Service(pub Arc<Shared>);

/// Who has sent a request, and the session that it is for.
fn caller<T>(request: &Request<T>) -> Result<(&User, &Arc<Connection>, &SessionKey)> {
    let all = request.extensions();
    let found = || Some((all.get()?, all.get()?, all.get()?));
    found().ok_or_else(|| Error::internal("the request has no user"))
}

fn encoded(schema: &Schema) -> Result<Bytes> {
    Ok(FlightInfo::new().try_with_schema(schema)?.schema)
}

fn info_of(client: &Client, answer: Answer) -> Result<FlightInfo> {
    let schema = match &answer {
        Answer::Query(query) => plain_schema(query.schema()),
        Answer::Rows(rows) => rows.schema(),
    };
    let ticket = TicketStatementQuery { statement_handle: client.keep(answer) }.as_any().encode_to_vec();
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket));
    Ok(FlightInfo::new().try_with_schema(&schema)?.with_endpoint(endpoint).with_ordered(true))
}

async fn answer_to(client: &Client, statement: Statement) -> Result<Answer> {
    if statement.kind() == StatementKind::Query {
        return Ok(Answer::Query(statement));
    }
    let schema = plain_schema(statement.schema());
    let (batches, _) = client.run(statement).await?;
    let batches = batches.iter().filter(|own| own.num_columns() > 0).map(|own| converted(own, &schema));
    Ok(Answer::Rows(concat_batches(&schema, &batches.collect::<Result<Vec<_>>>()?)?))
}

fn cancel(client: &Client, info: &FlightInfo) -> CancelStatus {
    let ticket = info.endpoint.first().and_then(|endpoint| endpoint.ticket.as_ref());
    let ticket = ticket.and_then(|own| Any::decode(&*own.ticket).ok()?.unpack::<TicketStatementQuery>().ok()?);
    match ticket.is_some_and(|ticket| client.cancel(&ticket.statement_handle)) {
        true => CancelStatus::Cancelled,
        false => CancelStatus::NotCancellable,
    }
}

impl Service {
    /// A session that has expired is not opened anew, since its client would not notice what it has lost.
    fn client<T>(&self, request: &Request<T>) -> Result<Arc<Client>, Status> {
        let (user, connection, SessionKey { id, is_cookie }) = caller(request).map_err(status_of)?;
        let open = || {
            let is_lost =
                if *id == connection.id { connection.flight_users.lock().contains(&user.id) } else { *is_cookie };
            if is_lost {
                return Err(Error::of(
                    ErrorClass::NotFound,
                    "the session has expired or has been closed; connect again",
                ));
            }
            let session = self.0.new_session(user, self.0.options.dialect)?;
            connection.flight_users.lock().insert(user.id.clone());
            let (shared, user, closed) = (Arc::clone(&self.0), user.clone(), connection.closed.clone());
            if *id == connection.id {
                let id = id.clone();
                tokio::spawn(async move {
                    closed.cancelled().await;
                    if shared.flight.find(&user, &id).is_some_and(|own| !own.has_cookie.load(Ordering::Relaxed)) {
                        shared.flight.close(&user, &id);
                    }
                });
            }
            Ok(Client::new(session, Arc::clone(&self.0.work)))
        };
        let client = self.0.flight.find_or_open(user, id, open).map_err(status_of)?;
        client.has_cookie.fetch_or(*is_cookie, Ordering::Relaxed);
        Ok(client)
    }

    async fn info<F: Future<Output = Result<Answer>>>(
        &self,
        request: Request<FlightDescriptor>,
        answer: impl FnOnce(Arc<Client>) -> F,
    ) -> Reply<FlightInfo> {
        let client = self.client(&request)?;
        let info = answer(Arc::clone(&client)).await.and_then(|answer| info_of(&client, answer)).map_err(status_of)?;
        Ok(Response::new(info.with_descriptor(request.into_inner())))
    }

    async fn rows<F: Future<Output = Result<RecordBatch>>>(
        &self,
        request: Request<FlightDescriptor>,
        rows: impl FnOnce(crate::session::built::Draft) -> F,
    ) -> Reply<FlightInfo> {
        self.info(request, |client| async move { rows(client.session.draft()).await.map(Answer::Rows) }).await
    }
}

#[async_trait]
impl FlightSqlService for Service {
    type FlightService = Self;

    /// The gate has checked the login. The driver goes on with its password, which is a token.
    async fn do_handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<BoxStream<'static, Result<HandshakeResponse, Status>>> {
        self.client(&request)?;
        let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
        if let Some(bearer) =
            token_in(request.metadata().as_ref()).and_then(|token| format!("Bearer {token}").parse().ok())
        {
            response.metadata_mut().insert("authorization", bearer);
        }
        Ok(response)
    }

    async fn get_flight_info_statement(
        &self,
        query: sql::CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        let answer = |client: Arc<Client>| async move {
            client.check_transaction(query.transaction_id.as_ref())?;
            answer_to(&client, client.prepare(&query.query, Vec::new()).await?).await
        };
        self.info(request, answer).await
    }

    async fn get_flight_info_prepared_statement(
        &self,
        query: sql::CommandPreparedStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        let answer = |client: Arc<Client>| async move {
            let prepared = client.with_prepared(&query.prepared_statement_handle, |own| own.clone())?;
            client.check_may_run(&prepared)?;
            let values = match prepared.parameters.map(Parameters::rows) {
                Some(rows) if rows.len() > 1 => return Err(Error::unsupported("a query takes one row of parameters")),
                rows => rows.and_then(|mut rows| rows.next()).transpose()?.unwrap_or_default(),
            };
            answer_to(&client, client.prepare(&prepared.sql, values).await?).await
        };
        self.info(request, answer).await
    }

    async fn get_flight_info_catalogs(
        &self,
        query: sql::CommandGetCatalogs,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        self.rows(request, |draft| async move { metadata::catalogs(&draft, query) }).await
    }

    async fn get_flight_info_schemas(
        &self,
        query: sql::CommandGetDbSchemas,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        self.rows(request, |draft| async move { metadata::schemas(&draft, query).await }).await
    }

    async fn get_flight_info_tables(
        &self,
        query: sql::CommandGetTables,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        self.rows(request, |draft| async move { metadata::tables(&draft, query).await }).await
    }

    async fn get_flight_info_table_types(
        &self,
        query: sql::CommandGetTableTypes,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        self.rows(request, |_| async move { metadata::table_types(query) }).await
    }

    async fn get_flight_info_sql_info(
        &self,
        query: sql::CommandGetSqlInfo,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        self.rows(request, |draft| async move { metadata::sql_info(&draft, query) }).await
    }

    async fn get_flight_info_xdbc_type_info(
        &self,
        query: sql::CommandGetXdbcTypeInfo,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        self.rows(request, |_| async move { metadata::type_info(query) }).await
    }

    async fn get_flight_info_primary_keys(
        &self,
        _: sql::CommandGetPrimaryKeys,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        self.rows(request, |_| async move { Ok(metadata::primary_keys()) }).await
    }

    async fn get_flight_info_exported_keys(
        &self,
        _: sql::CommandGetExportedKeys,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        self.rows(request, |_| async move { Ok(metadata::foreign_keys()) }).await
    }

    async fn get_flight_info_imported_keys(
        &self,
        _: sql::CommandGetImportedKeys,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        self.rows(request, |_| async move { Ok(metadata::foreign_keys()) }).await
    }

    async fn get_flight_info_cross_reference(
        &self,
        _: sql::CommandGetCrossReference,
        request: Request<FlightDescriptor>,
    ) -> Reply<FlightInfo> {
        self.rows(request, |_| async move { Ok(metadata::foreign_keys()) }).await
    }

    async fn do_get_statement(
        &self,
        ticket: TicketStatementQuery,
        request: Request<Ticket>,
    ) -> Reply<<Self as FlightService>::DoGetStream> {
        let client = self.client(&request)?;
        let (schema, batches) = match client.fetch(&ticket.statement_handle).map_err(status_of)? {
            Answer::Rows(rows) => (rows.schema(), stream::iter([Ok(rows)]).boxed()),
            Answer::Query(query) => {
                let schema = plain_schema(query.schema());
                let (batches, to) = (self.0.work.execute(query).await.map_err(status_of)?, Arc::clone(&schema));
                // The stream holds the session, which is therefore not idle.
                let plain = batches.map(move |batch| (&client, converted(&batch?, &to)).1);
                (schema, plain.boxed())
            }
        };
        let batches = batches.map_err(|error: Error| FlightError::from(status_of(error)));
        let messages = FlightDataEncoderBuilder::new().with_schema(schema).build(batches);
        Ok(Response::new(messages.map_err(Status::from).boxed()))
    }

    async fn do_put_statement_update(
        &self,
        update: sql::CommandStatementUpdate,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let client = self.client(&request)?;
        client.check_transaction(update.transaction_id.as_ref()).map_err(status_of)?;
        client.run_each(&update.query, std::iter::once(Ok(Vec::new()))).await.map_err(status_of)
    }

    async fn do_put_statement_ingest(
        &self,
        command: sql::CommandStatementIngest,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let client = self.client(&request)?;
        ingest(&client, command, request.into_inner()).await.map_err(status_of)
    }

    async fn do_put_prepared_statement_query(
        &self,
        query: sql::CommandPreparedStatementQuery,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<sql::DoPutPreparedStatementResult, Status> {
        let (client, id) = (self.client(&request)?, query.prepared_statement_handle);
        let values = Parameters::read(&client, request.into_inner()).await.map_err(status_of)?;
        client.with_prepared(&id, |own| own.parameters = values.map(Arc::new)).map_err(status_of)?;
        Ok(sql::DoPutPreparedStatementResult { prepared_statement_handle: Some(id) })
    }

    async fn do_put_prepared_statement_update(
        &self,
        update: sql::CommandPreparedStatementUpdate,
        request: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let client = self.client(&request)?;
        let run = async move {
            let prepared = client.with_prepared(&update.prepared_statement_handle, |own| own.clone())?;
            let values = Parameters::read(&client, request.into_inner()).await?;
            client.check_may_run(&prepared)?;
            match values {
                Some(values) => client.run_each(&prepared.sql, Arc::new(values).rows()).await,
                None => client.run_each(&prepared.sql, std::iter::once(Ok(Vec::new()))).await,
            }
        };
        run.await.map_err(status_of)
    }

    async fn do_action_create_prepared_statement(
        &self,
        query: sql::ActionCreatePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<sql::ActionCreatePreparedStatementResult, Status> {
        let client = self.client(&request)?;
        let prepare = async move {
            client.check_transaction(query.transaction_id.as_ref())?;
            let statement = client.prepare(&query.query, Vec::new()).await?;
            // JDBC takes a statement without columns for an update.
            let has_rows = matches!(statement.kind(), StatementKind::Query | StatementKind::Procedure);
            let result = if has_rows { plain_schema(statement.schema()) } else { Arc::new(Schema::empty()) };
            let field = |own: &Parameter| {
                let known = own.data_type().filter(|ty| !ty.is_null());
                Field::new(own.name(), known.map_or(DataType::Utf8, plain_type), true)
            };
            let parameters = Schema::new(statement.parameters().iter().map(field).collect::<Vec<_>>());
            let needs_transaction = query.transaction_id.is_some_and(|id| !id.is_empty());
            let prepared = Prepared { sql: query.query.into(), needs_transaction, parameters: None };
            Ok(sql::ActionCreatePreparedStatementResult {
                dataset_schema: encoded(&result)?,
                parameter_schema: encoded(&parameters)?,
                prepared_statement_handle: client.add_prepared(prepared)?,
            })
        };
        prepare.await.map_err(status_of)
    }

    async fn do_action_close_prepared_statement(
        &self,
        query: sql::ActionClosePreparedStatementRequest,
        request: Request<Action>,
    ) -> Result<(), Status> {
        self.client(&request).map(|client| client.close_prepared(&query.prepared_statement_handle))
    }

    async fn do_action_begin_transaction(
        &self,
        _: sql::ActionBeginTransactionRequest,
        request: Request<Action>,
    ) -> Result<sql::ActionBeginTransactionResult, Status> {
        let client = self.client(&request)?;
        Ok(sql::ActionBeginTransactionResult { transaction_id: client.begin().await.map_err(status_of)? })
    }

    async fn do_action_end_transaction(
        &self,
        end: sql::ActionEndTransactionRequest,
        request: Request<Action>,
    ) -> Result<(), Status> {
        let client = self.client(&request)?;
        client.end(&end.transaction_id, end.action() == EndTransaction::Commit).await.map_err(status_of)
    }

    async fn do_action_cancel_query(
        &self,
        query: sql::ActionCancelQueryRequest,
        request: Request<Action>,
    ) -> Result<sql::ActionCancelQueryResult, Status> {
        let info = FlightInfo::decode(query.info).map_err(|error| status_of(Error::invalid(error)))?;
        Ok(sql::ActionCancelQueryResult { result: cancel(&*self.client(&request)?, &info).into() })
    }

    async fn do_action_fallback(&self, request: Request<Action>) -> Reply<<Self as FlightService>::DoActionStream> {
        let body = match &*request.get_ref().r#type {
            "CancelFlightInfo" => {
                let asked = CancelFlightInfoRequest::decode(request.get_ref().body.clone());
                let info = asked.map_err(|error| status_of(Error::invalid(error)))?.info.unwrap_or_default();
                CancelFlightInfoResult::new(cancel(&*self.client(&request)?, &info)).encode_to_vec()
            }
            "CloseSession" => {
                let (user, _, key) = caller(&request).map_err(status_of)?;
                self.0.flight.close(user, &key.id);
                // The crate lacks this reply. It has the same form, and 1 means closed.
                CancelFlightInfoResult { status: 1 }.encode_to_vec()
            }
            other => {
                return Err(Status::unimplemented(format!(
                    "the action {} is not supported",
                    crate::error::excerpt(other)
                )));
            }
        };
        Ok(Response::new(stream::iter([Ok(arrow_flight::Result::new(body))]).boxed()))
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}
