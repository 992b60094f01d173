//! Arrow Flight SQL, which ADBC and JDBC drivers speak.
//!
//! A client first asks for a statement's `FlightInfo`, and then fetches the rows with the ticket in it. A query only runs
//! at the second step. Any other statement runs at the first, since a client need not fetch a result that it doesn't want.

mod client;
mod ingest;
mod metadata;
mod service;

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use http::{HeaderMap, header};

pub(super) use self::client::Client;
use super::listener::Connection;
use super::{MAX_MESSAGE_BYTES, Shared};

pub(super) const SERVICE: &str = "/arrow.flight.protocol.FlightService/";
pub(super) const METHODS: &[&str] = &[
    "Handshake",
    "ListFlights",
    "GetFlightInfo",
    "PollFlightInfo",
    "GetSchema",
    "DoGet",
    "DoPut",
    "DoExchange",
    "DoAction",
    "ListActions",
];
const COOKIE: &str = "nunatak_session=";

/// The session that a request is for.
#[derive(Clone)]
struct SessionKey {
    id: String,
    is_cookie: bool,
}

fn cookie_in(headers: &HeaderMap) -> Option<String> {
    let mut cookies =
        headers.get_all(header::COOKIE).iter().flat_map(|line| line.to_str()).flat_map(|line| line.split(';'));
    cookies.find_map(|own| own.trim().strip_prefix(COOKIE)).map(|id| id.trim_matches('"').to_owned())
}

/// A session is named after the connection that opened it, and with the cookie it outlives that connection. A proxy
/// puts several clients on one connection, so behind one only the cookie can join two requests.
async fn offer_cookie(State(shared): State<Arc<Shared>>, mut request: Request, next: Next) -> Response {
    if let Some(id) = cookie_in(request.headers()) {
        request.extensions_mut().insert(SessionKey { id, is_cookie: true });
        return next.run(request).await;
    }
    let connection = request.extensions().get::<Arc<Connection>>().filter(|_| !shared.options.behind_proxy);
    let id = connection.map_or_else(|| uuid::Uuid::new_v4().to_string(), |own| own.id.clone());
    let cookie = format!("{COOKIE}{id}").parse().ok();
    request.extensions_mut().insert(SessionKey { id, is_cookie: false });
    let mut response = next.run(request).await;
    if let Some(cookie) = cookie {
        response.headers_mut().insert(header::SET_COOKIE, cookie);
    }
    response
}

pub(super) fn routes(shared: &Arc<Shared>) -> Router<Arc<Shared>> {
    let service =
        FlightServiceServer::new(service::Service(Arc::clone(shared))).max_decoding_message_size(MAX_MESSAGE_BYTES);
    Router::new()
        .route_service(&format!("{SERVICE}{{method}}"), service)
        .route_layer(from_fn_with_state(Arc::clone(shared), offer_cookie))
}
