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
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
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

/// The id of a session, from a client that keeps cookies.
#[derive(Clone)]
struct Cookie(String);

fn cookie_in(headers: &HeaderMap) -> Option<Cookie> {
    let mut cookies =
        headers.get_all(header::COOKIE).iter().flat_map(|line| line.to_str()).flat_map(|line| line.split(';'));
    cookies.find_map(|own| own.trim().strip_prefix(COOKIE)).map(|id| Cookie(id.trim_matches('"').to_owned()))
}

/// A session is named after the connection that opened it. With the cookie, it outlives that connection.
async fn offer_cookie(mut request: Request, next: Next) -> Response {
    if let Some(cookie) = cookie_in(request.headers()) {
        request.extensions_mut().insert(cookie);
        return next.run(request).await;
    }
    let connection = request.extensions().get::<Arc<Connection>>();
    let cookie = connection.and_then(|own| format!("{COOKIE}{}", own.id).parse().ok());
    let mut response = next.run(request).await;
    if let Some(cookie) = cookie {
        response.headers_mut().insert(header::SET_COOKIE, cookie);
    }
    response
}

pub(super) fn routes(shared: &Arc<Shared>) -> Router<Arc<Shared>> {
    let service =
        FlightServiceServer::new(service::Service(Arc::clone(shared))).max_decoding_message_size(MAX_MESSAGE_BYTES);
    Router::new().route_service(&format!("{SERVICE}{{method}}"), service).route_layer(from_fn(offer_cookie))
}
