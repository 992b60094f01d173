//! Where a task finds the output of the stage before it.
//!
//! Ballista spends some 200 bytes on each task of that stage, so a plan would grow with the table.
//! Here each costs little more than saying which executor ran it.

use std::collections::HashMap;

use ballista_core::execution_plans::ShuffleReaderExec;
use ballista_core::serde::protobuf;
use ballista_core::serde::scheduler::{PartitionLocation, PartitionStats};
use datafusion::physical_plan::ExecutionPlan;
use prost::Message;

use crate::error::{Error, Result};

/// A [`ShuffleReaderExec`], in columns that compress well.
#[derive(Message)]
pub(super) struct Reader {
    /// The node without its locations, in Ballista's encoding.
    #[prost(bytes, tag = 1)]
    pub bare: Vec<u8>,
    /// Each [`template`] once.
    #[prost(bytes, repeated, tag = 2)]
    templates: Vec<Vec<u8>>,
    /// The number of locations in each partition.
    #[prost(uint64, repeated, tag = 3)]
    counts: Vec<u64>,
    #[prost(uint64, repeated, tag = 4)]
    template_indices: Vec<u64>,
    /// Each is the difference from the location before.
    #[prost(sint64, repeated, tag = 5)]
    partition_steps: Vec<i64>,
    #[prost(sint64, repeated, tag = 6)]
    file_steps: Vec<i64>,
}

/// What a location shares with others. Of its statistics, a reader uses only the size, to limit
/// the bytes in flight, so that is rounded up and the rest left out.
fn template(location: &PartitionLocation) -> Result<Vec<u8>> {
    let bytes = location.partition_stats.num_bytes().and_then(u64::checked_next_power_of_two);
    let mut shared = location.clone();
    (shared.map_partition_id, shared.partition_id.partition_id) = (0, 0);
    (shared.file_id, shared.partition_stats) = (location.file_id.and(Some(0)), PartitionStats::new(None, None, bytes));
    let shared: protobuf::PartitionLocation = shared.try_into().map_err(Error::invalid)?;
    Ok(shared.encode_to_vec())
}

impl Reader {
    /// The other kinds of reader are left to Ballista.
    pub fn takes(node: &ShuffleReaderExec) -> bool {
        !node.broadcast && node.coalesce.is_none()
    }

    pub fn new(bare: Vec<u8>, partitions: &[Vec<PartitionLocation>]) -> Result<Self> {
        let mut reader = Self { bare, ..Self::default() };
        let (mut indices, mut partition, mut file) = (HashMap::new(), 0_i64, 0_i64);
        for locations in partitions {
            reader.counts.push(locations.len() as u64);
            // A reader fetches one partition's locations in a random order anyway.
            let mut locations: Vec<_> = locations.iter().collect();
            locations.sort_by_key(|location| location.file_id);
            for location in locations {
                let index = indices.entry(template(location)?).or_insert_with_key(|template| {
                    reader.templates.push(template.clone());
                    reader.templates.len() as u64 - 1
                });
                reader.template_indices.push(*index);
                let next = (location.partition_id.partition_id as i64, location.file_id.unwrap_or_default() as i64);
                reader.partition_steps.push(next.0.wrapping_sub(partition));
                reader.file_steps.push(next.1.wrapping_sub(file));
                (partition, file) = next;
            }
        }
        Ok(reader)
    }

    /// Gives `bare` its locations again.
    pub fn fill(&self, bare: &dyn ExecutionPlan) -> Result<ShuffleReaderExec> {
        let damaged = || Error::invalid("a task's list of shuffle locations is damaged");
        let stage_id = bare.downcast_ref::<ShuffleReaderExec>().ok_or_else(damaged)?.stage_id;
        let decode = |bytes: &Vec<u8>| {
            let template = protobuf::PartitionLocation::decode(bytes.as_slice()).map_err(Error::invalid)?;
            template.try_into().map_err(Error::invalid)
        };
        let templates: Vec<PartitionLocation> = self.templates.iter().map(decode).collect::<Result<_>>()?;
        let mut entries = self.template_indices.iter().zip(self.partition_steps.iter().zip(&self.file_steps));
        let (mut partition, mut file) = (0_i64, 0_i64);
        let mut next = || {
            let (index, (partition_step, file_step)) = entries.next()?;
            (partition, file) = (partition.wrapping_add(*partition_step), file.wrapping_add(*file_step));
            let mut location = templates.get(*index as usize)?.clone();
            location.partition_id.partition_id = partition as usize;
            location.file_id = location.file_id.and(Some(file as u64));
            Some(location)
        };
        let partitions = self.counts.iter().map(|count| (0..*count).map(|_| next()).collect());
        let partitions = partitions.collect::<Option<_>>().ok_or_else(damaged)?;
        Ok(ShuffleReaderExec::try_new(stage_id, partitions, bare.schema(), bare.properties().partitioning.clone())?)
    }

    pub fn compress(&self) -> Result<Vec<u8>> {
        zstd::bulk::compress(&self.encode_to_vec(), zstd::DEFAULT_COMPRESSION_LEVEL).map_err(Error::internal)
    }

    pub fn decompress(bytes: &[u8]) -> Result<Self> {
        Self::decode(zstd::decode_all(bytes).map_err(Error::invalid)?.as_slice()).map_err(Error::invalid)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use ballista_core::JobId;
    use ballista_core::serde::scheduler::{ExecutorMetadata, PartitionId};
    use datafusion::arrow::datatypes::{DataType, Field, Schema};
    use datafusion::execution::TaskContext;
    use datafusion::physical_plan::Partitioning;
    use datafusion_proto::bytes::{
        physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
    };
    use rand::rngs::StdRng;
    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};

    use super::super::Codec;
    use super::*;

    fn location(executor: u16, partition_id: usize, file_id: Option<u64>, bytes: Option<u64>) -> PartitionLocation {
        PartitionLocation {
            map_partition_id: 3,
            partition_id: PartitionId { job_id: JobId::new("job".to_owned()), stage_id: 2, partition_id },
            executor_meta: ExecutorMetadata {
                id: format!("executor {executor}"),
                host: format!("worker-{executor}"),
                port: 1000 + executor,
                grpc_port: 2000 + executor,
                specification: Default::default(),
                os_info: Default::default(),
            },
            partition_stats: PartitionStats::new(Some(1), Some(1), bytes),
            file_id,
            is_sort_shuffle: executor != 2,
        }
    }

    fn node(partitions: Vec<Vec<PartitionLocation>>) -> ShuffleReaderExec {
        let schema = Arc::new(Schema::new(vec![Field::new("k", DataType::Int64, true)]));
        let partitioning = Partitioning::UnknownPartitioning(partitions.len());
        ShuffleReaderExec::try_new(2, partitions, schema, partitioning).unwrap()
    }

    /// The copy, and the size of its encoding.
    fn round_trip(node: &ShuffleReaderExec) -> (ShuffleReaderExec, usize) {
        let codec = Codec::default();
        let bytes = physical_plan_to_bytes_with_extension_codec(Arc::new(node.clone()), &codec).unwrap();
        let copy = physical_plan_from_bytes_with_extension_codec(&bytes, &TaskContext::default(), &codec).unwrap();
        (copy.downcast_ref::<ShuffleReaderExec>().unwrap().clone(), bytes.len())
    }

    /// All that is needed to fetch each partition.
    fn addresses(node: &ShuffleReaderExec) -> Vec<Vec<String>> {
        let address = |at: &PartitionLocation| {
            format!("{:?}", (&at.executor_meta, &at.partition_id, at.file_id, at.is_sort_shuffle))
        };
        let mut partitions: Vec<Vec<_>> = node.partition.iter().map(|all| all.iter().map(address).collect()).collect();
        partitions.iter_mut().for_each(|addresses| addresses.sort());
        partitions
    }

    #[test]
    fn every_location_arrives_in_its_partition() {
        let original = node(vec![
            vec![
                location(1, 7, Some(9), Some(1000)),
                location(2, 7, Some(0), Some(1024)),
                location(1, 7, Some(u64::MAX), Some(1025)),
            ],
            vec![],
            vec![location(2, 3, None, None), location(1, 0, Some(4), Some(0))],
        ]);
        let (copy, _) = round_trip(&original);
        assert_eq!(addresses(&copy), addresses(&original));
        assert_eq!((copy.stage_id, copy.schema()), (2, original.schema()));
        assert_eq!(copy.properties().partitioning.partition_count(), 3);
        let sizes: Vec<_> = copy.partition.iter().flatten().map(|at| at.partition_stats.num_bytes()).collect();
        assert_eq!(sizes, [Some(1024), Some(1024), Some(2048), None, Some(1)]);
    }

    #[test]
    fn a_task_before_the_shuffle_costs_under_a_byte() {
        let mut random = StdRng::seed_from_u64(1);
        let mut locations: Vec<_> = (0..2000)
            .map(|task| {
                location(random.random_range(0..4), task, Some(task as u64), Some(random.random_range(900..1200)))
            })
            .collect();
        let gather = node(locations.iter().map(|location| vec![location.clone()]).collect());
        locations.iter_mut().for_each(|location| location.partition_id.partition_id = 5);
        locations.shuffle(&mut random);
        for original in [gather, node(vec![locations])] {
            let (copy, bytes) = round_trip(&original);
            assert_eq!(addresses(&copy), addresses(&original));
            assert!(bytes < 2000, "{bytes}");
        }
    }

    #[test]
    fn a_broadcast_stays_one() {
        let locations = vec![location(1, 0, Some(0), None), location(2, 1, Some(1), None)];
        let original = ShuffleReaderExec::try_new_broadcast(2, locations, node(Vec::new()).schema(), 2).unwrap();
        let (copy, _) = round_trip(&original);
        assert!(copy.broadcast && addresses(&copy) == addresses(&original));
    }

    #[test]
    fn a_list_that_lacks_a_location_is_an_error() {
        let mut reader = Reader::new(Vec::new(), &[vec![location(1, 0, Some(0), None)]]).unwrap();
        reader.counts[0] += 1;
        assert!(reader.fill(&node(Vec::new())).unwrap_err().to_string().contains("damaged"));
    }
}
