//! The form in which a plan travels.
//!
//! A [`TaskExec`] holds the nodes of one stage, encoded one by one. Its children are what Ballista
//! must cut into each task's share: lists of files, rows from the client, and shuffles.

mod body;
mod check;
mod codec;
mod expressions;
mod functions;
mod input;
mod node;
mod pinned;
mod shuffle;
mod task;

pub(super) use self::body::{Body, Piece};
pub(super) use self::check::check;
pub(super) use self::codec::Codec;
pub(super) use self::functions::STOCK;
pub(super) use self::input::{Input, InputExec, restamped};
pub(super) use self::node::{file_scan, storage_of};
pub(super) use self::task::{COUNTERS, TaskExec, Worker};

type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
type Expr = std::sync::Arc<dyn datafusion::physical_expr::PhysicalExpr>;
