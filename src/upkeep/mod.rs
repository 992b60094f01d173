//! Work on whole tables that is the same for every format.

mod clustering;
mod compact;
mod curve;
mod feed;
mod health;
mod key;
mod select;

pub(crate) use compact::{Compaction, Order, Rewritten, rewrite_deletes};
pub(crate) use feed::Feed;
pub(crate) use health::Health;
pub(crate) use select::{Group, Policy, bytes, has_equality_deletes, partitions};
#[cfg(feature = "distributed")]
pub(crate) use {curve::Curve, feed::pair::PairExec, key::Encode};
