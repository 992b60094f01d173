//! Runs a session's work on an Apache Ballista cluster.
//!
//! The client plans and optimizes as it does alone, and then hands the parts of the plan that can
//! travel to Ballista, as jobs ([`client`]). Ballista sees only its own shuffles and one opaque
//! node for each stage ([`wire`]), because its rewrites of a finished plan can change the result.

mod address;
mod client;
mod daemon;
mod failure;
#[cfg(test)]
mod tests;
mod token;
mod wire;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;

pub use self::address::Address;
use self::client::{Client, PartitionedJoins, Placement};
pub use self::daemon::{Executor, Listener, Scheduler};
use crate::error::{Error, Result};
use crate::session::Session;
use crate::write::Cluster;

/// Of a job's plan, which lists every file, and of one batch.
const MAX_MESSAGE_BYTES: u32 = 1 << 30;

impl Session {
    /// Sends this session's work to the Ballista scheduler at `url`, which is `df://HOST:PORT`.
    ///
    /// Catalogs, planning and commits stay in this process, and so does what executors cannot run,
    /// such as the application's own functions; EXPLAIN shows which is which. The scheduler is first
    /// contacted by a statement that needs it. The cluster's token comes from the environment variable
    /// `NUNATAK_CLUSTER_TOKEN`, or else from the user's file. This needs the feature `distributed`.
    pub fn with_cluster(self, url: &str) -> Result<Self> {
        let mut state = self.context().state();
        if state.config().get_extension::<Cluster>().is_some() {
            return Err(Error::invalid("the session is already on a cluster"));
        }
        let placement = Arc::new(Placement(Arc::new(Client::new(url.parse()?, self.storage.clone())?)));
        state.config_mut().set_extension(Arc::new(Cluster(Arc::clone(&placement) as _)));
        let mut rules = state.physical_optimizers().to_vec();
        if let Some(sides) = rules.iter().position(|rule| rule.name() == "nunatak_join_sides") {
            rules.insert(sides + 1, Arc::new(PartitionedJoins));
        }
        rules.push(placement);
        // Shared rows are kept by the client, and so all that reads them would have to run there.
        let mut analyzers = state.analyzer().rules.clone();
        analyzers.retain(|rule| rule.name() != "nunatak_share_repeats");
        let builder = SessionStateBuilder::new_from_existing(state).with_analyzer_rules(analyzers);
        let state = builder.with_physical_optimizer_rules(rules).build();
        *self.context().state_ref().write() = state;
        Ok(self)
    }
}
