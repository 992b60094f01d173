//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;

use super::Shared;

/// By protocol, method and status, the count of the requests and their time.
#[derive(Default)]
pub(super) struct Metrics(Mutex<BTreeMap<String, (u64, Duration)>>);

impl Metrics {
    /// All three words are the server's own, so they need no escaping and are few.
    pub fn count_request(&self, protocol: &str, method: &str, status: String, time: Duration) {
        let labels = format!("{{protocol=\"{protocol}\",method=\"{method}\",status=\"{status}\"}}");
        let mut all = self.0.lock();
        let (count, total) = all.entry(labels).or_default();
        *count += 1;
        *total += time;
    }
}

fn family(name: &str, help: &str, samples: impl IntoIterator<Item = (impl AsRef<str>, f64)>) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let lines = samples.into_iter().map(|(labels, value)| format!("nunatak_{name}{} {value}\n", labels.as_ref()));
    format!("# HELP nunatak_{name} {help}\n# TYPE nunatak_{name} {kind}\n{}", lines.collect::<String>())
}

pub(super) async fn report(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let (requests, engine) = (shared.metrics.0.lock().clone(), &shared.engine);
    let one = |value: usize| [("", value as f64)];
    let sessions = [
        ("{protocol=\"connect\"}", shared.connect.count() as f64),
        ("{protocol=\"flight\"}", shared.flight.count() as f64),
    ];
    let families = [
        family(
            "requests_total",
            "Requests that were answered.",
            requests.iter().map(|(key, (count, _))| (key, *count as f64)),
        ),
        family(
            "request_seconds_total",
            "Time from a request to the start of its reply.",
            requests.iter().map(|(key, (_, time))| (key, time.as_secs_f64())),
        ),
        family("sessions", "Open sessions.", sessions),
        family("statements_running", "Statements that have started and not ended.", one(shared.work.running())),
        family("statements_waiting", "Statements in the queue.", one(shared.work.waiting())),
        family("memory_used_bytes", "What the memory pool has given out.", one(engine.memory_used())),
        family("memory_limit_bytes", "The size of the memory pool.", engine.memory_limit().into_iter().flat_map(one)),
    ];
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], families.concat())
}
