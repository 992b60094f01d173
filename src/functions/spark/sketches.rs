//! Bitmaps, and the sketches of Apache DataSketches, whose bytes Spark can read and write too.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType::{self, Binary, Float32, Float64, Int32, Int64};
use datasketches::common::SearchCriteria::Inclusive;
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};
use datasketches::kll::{KllFloat, KllSketch, KllValue};
use datasketches::theta::{CompactThetaSketch, ThetaANotB, ThetaIntersection, ThetaSketchBuilder, ThetaUnionBuilder};

use super::Entry;
use super::aggregates::collect;
use super::call::{Call, Typed};
use super::kernel::{Bin, Bool, Column, Double, Kind, Long, Str, each_row, rows};
use super::lists::Lists;
use super::strings::as_bytes;
use crate::error::{Error, Result};

const BITMAP_BYTES: usize = 4096;

/// Calls a function with the type of item that the call's name ends in.
macro_rules! of_items {
    ($function:ident) => {
        |call| match call.name.rsplit('_').next() {
            Some("bigint") => $function::<i64>(call),
            Some("float") => $function::<KllFloat<f32>>(call),
            _ => $function::<KllFloat<f64>>(call),
        }
    };
}

pub(super) const FUNCTIONS: &[Entry] = &[
    ("bitmap_count(child)", |call| {
        rows!(call, |bytes: Bin| -> Long { bytes.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>() })
    }),
    ("hll_sketch_estimate(expr)", |call| {
        rows!(call, |bytes: Bin| -> Long { HllSketch::deserialize(bytes).map_err(wrong)?.estimate().round() as i64 })
    }),
    ("hll_union(first, second[, allowDifferentLgConfigK])", |call| {
        rows!(call.or(2, Typed::literal(false)), |first: Bin, second: Bin, may_differ: Bool| -> Bin {
            hll_union(&[first, second], may_differ)?
        })
    }),
    ("theta_sketch_estimate(expr)", |call| {
        rows!(call, |bytes: Bin| -> Long { theta(bytes)?.estimate().round() as i64 })
    }),
    ("theta_union(first, second[, lgNomEntries])", |mut call| {
        let size = size_at(&mut call, 2, 12, 4..=26)? as u8;
        rows!(call, |first: Bin, second: Bin| -> Bin { theta_union(&[first, second], size)? })
    }),
    ("theta_intersection(first, second)", |call| {
        rows!(call, |first: Bin, second: Bin| -> Bin { theta_intersection(&[first, second])? })
    }),
    ("theta_difference(first, second)", |call| {
        rows!(call, |first: Bin, second: Bin| -> Bin {
            ThetaANotB::default().compute(&theta(first)?, &theta(second)?, true).map_err(wrong)?.serialize_compressed()
        })
    }),
    ("kll_sketch_get_n_bigint|kll_sketch_get_n_float|kll_sketch_get_n_double(expr)", of_items!(kll_count)),
    (
        "kll_sketch_to_string_bigint|kll_sketch_to_string_float|kll_sketch_to_string_double(expr)",
        of_items!(kll_summary),
    ),
    ("kll_sketch_merge_bigint|kll_sketch_merge_float|kll_sketch_merge_double(left, right)", of_items!(kll_merge)),
    (
        "kll_sketch_get_quantile_bigint|kll_sketch_get_quantile_float|kll_sketch_get_quantile_double(sketch, rank)",
        of_items!(kll_quantile),
    ),
    (
        "kll_sketch_get_rank_bigint|kll_sketch_get_rank_float|kll_sketch_get_rank_double(sketch, quantile)",
        of_items!(kll_rank),
    ),
];

pub(super) const AGGREGATES: &[Entry] = &[
    ("bitmap_construct_agg(child)", |call| {
        of_group::<Long>(&call, call.to(0, &Int64)?, |positions| {
            let mut bitmap = vec![0; BITMAP_BYTES];
            for position in positions {
                let byte = usize::try_from(*position).ok().and_then(|position| bitmap.get_mut(position / 8));
                *byte.ok_or_else(|| Error::invalid(format!("a bitmap has no position {position}")))? |=
                    1 << (position % 8);
            }
            Ok(bitmap)
        })
    }),
    ("bitmap_or_agg|bitmap_and_agg(child)", |call| {
        let is_and = call.name.contains("and");
        of_group::<Bin>(&call, call.to(0, &Binary)?, move |bitmaps| {
            let bytes = |place| bitmaps.iter().map(move |own: &&[u8]| own.get(place).copied().unwrap_or(0));
            Ok((0..BITMAP_BYTES)
                .map(
                    |place| {
                        if is_and { bytes(place).fold(255, |a, b| a & b) } else { bytes(place).fold(0, |a, b| a | b) }
                    },
                )
                .collect())
        })
    }),
    ("hll_sketch_agg(expr[, lgConfigK])", |mut call| {
        let size = size_at(&mut call, 1, 12, 4..=21)? as u8;
        of_group::<Bin>(&call, hashed_bytes(&call, false)?, move |items| {
            let mut sketch = HllSketch::new(size, HllType::Hll8).map_err(wrong)?;
            items.iter().filter(|own| !own.is_empty()).for_each(|own| sketch.update(raw_bytes::from_slice(own)));
            Ok(sketch.serialize())
        })
    }),
    ("hll_union_agg(expr[, allowDifferentLgConfigK])", |call| {
        let mut call = call.or(1, Typed::literal(false));
        let may_differ = call.constant(1)? == true.into();
        of_group::<Bin>(&call, call.to(0, &Binary)?, move |all| hll_union(all, may_differ))
    }),
    ("theta_sketch_agg(expr[, lgNomEntries])", |mut call| {
        let size = size_at(&mut call, 1, 12, 4..=26)? as u8;
        of_group::<Bin>(&call, hashed_bytes(&call, true)?, move |items| {
            let mut sketch = ThetaSketchBuilder::default().lg_k(size.max(5)).build().map_err(wrong)?;
            items.iter().filter(|own| !own.is_empty()).for_each(|own| sketch.update(raw_bytes::from_slice(own)));
            Ok(sketch.compact(true).serialize_compressed())
        })
    }),
    ("theta_union_agg(expr[, lgNomEntries])", |mut call| {
        let size = size_at(&mut call, 1, 12, 4..=26)? as u8;
        of_group::<Bin>(&call, call.to(0, &Binary)?, move |all| theta_union(all, size))
    }),
    ("theta_intersection_agg(expr)", |call| of_group::<Bin>(&call, call.to(0, &Binary)?, theta_intersection)),
    ("kll_sketch_agg_bigint|kll_sketch_agg_float|kll_sketch_agg_double(expr[, k])", of_items!(kll_of_items)),
    ("kll_merge_agg_bigint|kll_merge_agg_float|kll_merge_agg_double(expr[, k])", of_items!(kll_of_sketches)),
];

fn wrong(error: datasketches::error::Error) -> Error {
    Error::invalid(format!("the sketch is not valid: {error}"))
}

fn size_at(call: &mut Call, place: usize, usual: i64, range: std::ops::RangeInclusive<i64>) -> Result<i64> {
    let size =
        if call.args.len() > place { i64::try_from(call.constant(place)?.cast_to(&Int64)?).ok() } else { Some(usual) };
    size.filter(|size| range.contains(size))
        .ok_or_else(|| Error::invalid(format!("{} takes a size from {} to {}", call.name, range.start(), range.end())))
}

/// A binary that is made of each group's values.
fn of_group<K: Kind>(
    call: &Call,
    values: Typed,
    make: impl Fn(&[K::Value<'_>]) -> Result<Vec<u8>> + Send + Sync + 'static,
) -> Result<Typed> {
    Ok(call.kernel(vec![collect(&call.with(vec![values]))?], Binary, move |args| -> Result<ArrayRef> {
        let lists = Lists::of(&args.array(0)?)?;
        let all = Column::<K>::of(lists.values())?;
        each_row::<Bin, _>(args.rows, &Binary, |row| {
            make(&lists.places(row).filter_map(|place| all.get(place)).collect::<Vec<_>>())
        })
    }))
}

/// The bytes that Java's library hashes for an item.
fn hashed_bytes(call: &Call, takes_floats: bool) -> Result<Typed> {
    match call.ty(0) {
        Int32 | Int64 | DataType::Null => rows!(call, |number: Long| -> Bin { number.to_le_bytes().to_vec() }),
        Float32 | Float64 if takes_floats => {
            rows!(call, |number: Double| -> Bin { (number + 0.0).to_le_bytes().to_vec() })
        }
        ty if ty.is_string() || ty.is_binary() => {
            rows!(as_bytes(&call.with(vec![call.arg(0)]))?, |bytes: Bin| -> Bin { bytes })
        }
        _ => Err(call.mismatch()),
    }
}

fn hll_union(all: &[&[u8]], may_differ: bool) -> Result<Vec<u8>> {
    let sketches = all.iter().map(|bytes| HllSketch::deserialize(bytes).map_err(wrong)).collect::<Result<Vec<_>>>()?;
    let size = sketches.iter().map(HllSketch::lg_config_k).min().unwrap_or(12);
    if !may_differ && sketches.iter().any(|own| own.lg_config_k() != size) {
        return Err(Error::invalid("the sketches have different sizes; give true for allowDifferentLgConfigK"));
    }
    let mut union = HllUnion::new(size).map_err(wrong)?;
    sketches.iter().for_each(|own| union.update(own));
    Ok(union.serialize(HllType::Hll8))
}

fn theta(bytes: &[u8]) -> Result<CompactThetaSketch> {
    CompactThetaSketch::deserialize(bytes).map_err(wrong)
}

fn theta_union(all: &[&[u8]], size: u8) -> Result<Vec<u8>> {
    let mut union = ThetaUnionBuilder::default().lg_k(size.max(5)).build().map_err(wrong)?;
    all.iter().try_for_each(|own| union.update(&theta(own)?).map_err(wrong)).map(|()| union.serialize_compressed())
}

fn theta_intersection(all: &[&[u8]]) -> Result<Vec<u8>> {
    let mut shared = ThetaIntersection::default();
    all.iter().try_for_each(|own| shared.update(&theta(own)?).map_err(wrong))?;
    shared
        .to_sketch(true)
        .map(|own| own.serialize_compressed())
        .ok_or_else(|| Error::invalid("no sketches have no intersection"))
}

/// An item of a KLL sketch, and the values that a kernel has for it.
trait Item: KllValue + Ord + std::fmt::Display + 'static {
    const TYPE: DataType;

    fn parse(text: &str) -> Option<Self>;
}

impl Item for i64 {
    const TYPE: DataType = Int64;

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl Item for KllFloat<f32> {
    const TYPE: DataType = Float32;

    fn parse(text: &str) -> Option<Self> {
        Self::new(text.parse().ok()?).ok()
    }
}

impl Item for KllFloat<f64> {
    const TYPE: DataType = Float64;

    fn parse(text: &str) -> Option<Self> {
        Self::new(text.parse().ok()?).ok()
    }
}

/// Items of all three types travel as their exact text.
fn item_text<T: Item>(call: &Call, place: usize) -> Result<Typed> {
    call.context.cast(call.to(place, &T::TYPE)?, &super::types::STRING)
}

fn kll<T: Item>(bytes: &[u8]) -> Result<KllSketch<T>> {
    KllSketch::deserialize(bytes).map_err(wrong)
}

fn kll_union<T: Item>(all: &[&[u8]], size: Option<u16>) -> Result<Vec<u8>> {
    let sketches = all.iter().map(|own| kll::<T>(own)).collect::<Result<Vec<_>>>()?;
    let mut merged = KllSketch::<T>::new(size.or(sketches.first().map(KllSketch::k)).unwrap_or(200)).map_err(wrong)?;
    sketches.iter().for_each(|own| merged.merge(own));
    Ok(merged.serialize())
}

fn kll_of_items<T: Item>(mut call: Call) -> Result<Typed> {
    let size = size_at(&mut call, 1, 200, 8..=65535)? as u16;
    of_group::<Str>(&call, item_text::<T>(&call, 0)?, move |items| {
        let mut sketch = KllSketch::<T>::new(size).map_err(wrong)?;
        items.iter().filter_map(|own| T::parse(own)).for_each(|own| sketch.update(own));
        Ok(sketch.serialize())
    })
}

fn kll_of_sketches<T: Item>(mut call: Call) -> Result<Typed> {
    let size = Some(size_at(&mut call, 1, 200, 8..=65535)? as u16).filter(|_| call.args.len() > 1);
    of_group::<Bin>(&call, call.to(0, &Binary)?, move |all| kll_union::<T>(all, size))
}

fn kll_count<T: Item>(call: Call) -> Result<Typed> {
    rows!(call, |bytes: Bin| -> Long { kll::<T>(bytes)?.total_weight().cast_signed() })
}

fn kll_summary<T: Item>(call: Call) -> Result<Typed> {
    rows!(call, |bytes: Bin| -> Str {
        let sketch = kll::<T>(bytes)?;
        let [lowest, highest] =
            [sketch.min_item(), sketch.max_item()].map(|own| own.map_or("none".to_owned(), T::to_string));
        format!("KLL sketch: k {}, n {}, min {lowest}, max {highest}", sketch.k(), sketch.total_weight())
    })
}

fn kll_merge<T: Item>(call: Call) -> Result<Typed> {
    rows!(call, |left: Bin, right: Bin| -> Bin { kll_union::<T>(&[left, right], None)? })
}

fn kll_quantile<T: Item>(call: Call) -> Result<Typed> {
    let text = rows!(call, |bytes: Bin, rank: Double| -> Str {
        kll::<T>(bytes)?.quantile(rank, Inclusive).map_err(wrong)?.map(|own| own.to_string())
    })?;
    call.context.cast(text, &T::TYPE)
}

fn kll_rank<T: Item>(call: Call) -> Result<Typed> {
    rows!(call.with(vec![call.arg(0), item_text::<T>(&call, 1)?]), |bytes: Bin, item: Str| -> Double {
        let sketch = kll::<T>(bytes)?;
        T::parse(item).and_then(|item| sketch.rank(&item, Inclusive))
    })
}
