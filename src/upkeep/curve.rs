//! Sorts rows along a Z curve or a Hilbert curve, so that files have narrow bounds in several columns at once.
//!
//! It interleaves the bits of each value's rank in a sample. The values' own bits would let a
//! column of wide range, or with a common prefix, drown the others.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BinaryViewArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr, ScalarFunctionExpr};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;

use super::key;
use crate::error::Result;
use crate::scan::Scan;
use crate::table::schema::struct_path;
use crate::table::wire::any_arguments;
use crate::table::{ScanFile, Schema};
use crate::write;

const NAME: &str = "place_on_curve";
const SAMPLE_ROWS: u64 = 1 << 14;
/// Longer values are ranked by their start.
const MAX_SAMPLE_BYTES: usize = 256;

pub(super) async fn sorted(
    rows: Arc<dyn ExecutionPlan>,
    scan: &Scan,
    files: &[Arc<ScanFile>],
    schema: &Schema,
    (ids, is_hilbert): (&[i32], bool),
    context: &Arc<TaskContext>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let stride =
        (files.iter().map(|file| file.record_count).fold(0, u64::saturating_add) / SAMPLE_ROWS).max(1) as usize;
    let (mut keys, mut samples) = (Vec::new(), Vec::new());
    for path in ids.iter().filter_map(|id| struct_path(&schema.fields, *id)) {
        let (index, top) = path[0];
        let inside: Vec<_> = path[1..].iter().map(|(index, _)| *index).collect();
        let key = |slot| key::encoded([(Arc::new(Column::new(&top.name, slot)) as _, inside.clone())].into_iter());
        let (mut batches, mut sample) =
            (execute_stream(scan.in_order(files, &[index]), Arc::clone(context))?, Vec::new());
        while let Some(batch) = batches.try_next().await? {
            let values = key(0).evaluate(&batch)?.into_array(batch.num_rows())?;
            // At random, because a fixed stride could fall in step with the data.
            let chosen = values.as_binary_view().iter().flatten().filter(|_| rand::random_range(0..stride) == 0);
            sample.extend(chosen.map(|value| value[..value.len().min(MAX_SAMPLE_BYTES)].to_vec()));
        }
        sample.sort();
        samples.push(sample);
        keys.push(key(index));
    }
    let function = ScalarUDF::new_from_impl(Curve { samples: samples.into(), is_hilbert, signature: any_arguments() });
    let field = Field::new(NAME, DataType::BinaryView, false);
    let curve: Arc<dyn PhysicalExpr> =
        Arc::new(ScalarFunctionExpr::new(NAME, function.into(), keys, field.into(), Arc::default()));
    Ok(write::sorted(rows, LexOrdering::new([PhysicalSortExpr::new_default(curve)]), true)?)
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Curve {
    is_hilbert: bool,
    /// Sorted, for each argument.
    samples: Arc<[Vec<Vec<u8>>]>,
    #[serde(skip, default = "any_arguments")]
    signature: Signature,
}

impl ScalarUDFImpl for Curve {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(DataType::BinaryView)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let (keys, width) = (ColumnarValue::values_to_arrays(&arguments.args)?, self.samples.len() * 2);
        let mut ranks = vec![0_u16; keys.first().map_or(0, |first| first.len()) * keys.len()];
        for (column, (values, sample)) in keys.iter().zip(&*self.samples).enumerate() {
            for (value, point) in values.as_binary_view().iter().flatten().zip(ranks.chunks_mut(keys.len())) {
                point[column] =
                    ((sample.partition_point(|other| other[..] < *value) << 16) / (sample.len() + 1)) as u16;
            }
        }
        let mut places = vec![0_u8; ranks.len() * 2];
        for (point, place) in ranks.chunks_mut(keys.len()).zip(places.chunks_mut(width)) {
            if self.is_hilbert {
                turn(point);
            }
            interleave(point, place);
        }
        Ok(ColumnarValue::Array(Arc::new(BinaryViewArray::from_iter_values(places.chunks(width)))))
    }
}

fn interleave(point: &[u16], place: &mut [u8]) {
    for (column, rank) in point.iter().enumerate() {
        for bit in 0..16 {
            let at = bit * point.len() + column;
            place[at / 8] |= ((rank >> (15 - bit) & 1) as u8) << (7 - at % 8);
        }
    }
}

/// Changes a point so that its interleaved bits are its place on the Hilbert curve, which unlike the Z curve never jumps.
/// The method is Skilling's ("Programming the Hilbert curve", 2004).
fn turn(point: &mut [u16]) {
    let levels = || (1..16).rev().map(|level| (1_u16 << level, (1_u16 << level) - 1));
    for (bit, lower) in levels() {
        for axis in 0..point.len() {
            // The finer levels are mirrored, or exchanged with those of the first axis.
            let differing = (point[0] ^ point[axis]) & lower;
            let (first, own) = if point[axis] & bit == 0 { (differing, differing) } else { (lower, 0) };
            point[0] ^= first;
            point[axis] ^= own;
        }
    }
    // The interleaved bits are now a Gray code, and this decodes it.
    (1..point.len()).for_each(|axis| point[axis] ^= point[axis - 1]);
    let last = point.last().copied().unwrap_or(0);
    let carried = levels().filter(|(bit, _)| last & bit != 0).fold(0, |all, (_, lower)| all ^ lower);
    point.iter_mut().for_each(|axis| *axis ^= carried);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hilbert_curve_goes_from_each_cell_to_a_neighbour() {
        for axes in 1..=4 {
            let mut cells: Vec<Vec<u16>> =
                (0..8_u16.pow(axes)).map(|cell| (0..axes).map(|axis| cell >> (3 * axis) & 7).collect()).collect();
            cells.sort_by_cached_key(|cell| {
                let (mut point, mut place): (Vec<_>, _) =
                    (cell.iter().map(|at| at << 13).collect(), vec![0; 2 * cell.len()]);
                turn(&mut point);
                interleave(&point, &mut place);
                place
            });
            let distance = |pair: &[Vec<u16>]| pair[0].iter().zip(&pair[1]).map(|(a, b)| a.abs_diff(*b)).sum::<u16>();
            assert!(cells.windows(2).all(|pair| distance(pair) == 1), "{axes} axes");
        }
    }
}
