//! The codec that the client, the scheduler and the executors give Ballista.

use std::sync::Arc;

use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::shuffle::Reader;
use super::{Plan, TaskExec, Worker};
use crate::distributed::failure::Failure;
use crate::error::Error;

// No encoding of Ballista's begins with a zero.
const TASK: &[u8] = b"\0nunatak ";
const READER: &[u8] = b"\0shuffle ";
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "\0");

/// Ballista's codec, with [`TaskExec`] and a shorter form of its own [`ShuffleReaderExec`].
#[derive(Debug, Default)]
pub(in crate::distributed) struct Codec {
    /// Set on an executor.
    pub worker: Option<Arc<Worker>>,
    pub ballista: BallistaPhysicalExtensionCodec,
}

fn after_version(bytes: &[u8]) -> Result<&[u8]> {
    let other = || Error::unsupported("the client, the scheduler and the executors must be of one version of Nunatak");
    Ok(bytes.strip_prefix(VERSION.as_bytes()).ok_or_else(|| Failure::Error(other()))?)
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        plan: Plan,
        buffer: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(task) = plan.downcast_ref::<TaskExec>() {
            *buffer = [TASK, VERSION.as_bytes(), &task.encode()].concat();
        } else if let Some(node) = plan.downcast_ref::<ShuffleReaderExec>().filter(|node| Reader::takes(node)) {
            let (mut bare, mut encoded) = (node.clone(), Vec::new());
            let partitions = std::mem::take(&mut bare.partition);
            self.ballista.try_encode(Arc::new(bare), &mut encoded, converter)?;
            *buffer = [READER, VERSION.as_bytes(), &Reader::new(encoded, &partitions)?.compress()?].concat();
        } else {
            self.ballista.try_encode(plan, buffer, converter)?;
        }
        Ok(())
    }

    fn try_decode(
        &self,
        buffer: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        if let Some(bytes) = buffer.strip_prefix(TASK) {
            Ok(Arc::new(TaskExec::decode(after_version(bytes)?, inputs, self.worker.clone())?))
        } else if let Some(bytes) = buffer.strip_prefix(READER) {
            let reader = Reader::decompress(after_version(bytes)?)?;
            let bare = self.ballista.try_decode(&reader.bare, inputs, context, converter)?;
            Ok(Arc::new(reader.fill(bare.as_ref())?))
        } else {
            self.ballista.try_decode(buffer, inputs, context, converter)
        }
    }
}
