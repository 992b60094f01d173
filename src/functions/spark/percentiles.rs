//! The aggregates that need all of a group's values in order. Each collects them, and then works on the list.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::DataType::{self, Float64, Int64};
use datafusion::arrow::datatypes::Float64Type;
use datafusion::common::ScalarValue;

use super::aggregates::{collect, stock};
use super::call::{Call, Typed};
use super::casts::Conversion;
use super::conditions::with_units_of;
use super::kernel::{Column, Double, Long, each_row};
use super::lists::{Keys, Lists, build, pick, struct_from};
use super::types::{is_interval, list_of, struct_of};
use super::{Entry, intervals};
use crate::error::{Error, Result};
use crate::table::arrays::checked_cast;

pub(super) const AGGREGATES: &[Entry] = &[
    ("median(col)", |call| call.apply("percentile", [call.arg(0), Typed::literal(0.5)])),
    ("percentile(col, percentage[, frequency])", percentile),
    (
        "percentile_cont|percentile_disc|percentile_cont descending|percentile_disc descending(col, percentage)",
        percentile,
    ),
    ("percentile_approx|approx_percentile(col, percentage[, accuracy])", nearest),
    ("mode|mode descending(col[, deterministic])", |call| {
        let mut call = call.or(1, Typed::literal(false));
        let (takes_highest, takes_any) = (call.name.ends_with("descending"), call.constant(1)? == false.into());
        let commonest = call.kernel(vec![collect(&call)?], call.context.canonical(call.ty(0)), move |args| {
            let lists = Lists::of(&args.array(0)?)?;
            let keys = Keys::of(lists.values())?;
            let hashes = super::hashes::in_hash_table(lists.values()).filter(|_| takes_any && !takes_highest);
            pick(lists.values(), args.rows, |row| {
                let mut runs = runs(&keys, lists.places(row));
                // Of values that tie, Spark gives the first in a hash table that is at most seven tenths full.
                let slots = (runs.len() * 10).div_ceil(7).next_power_of_two().max(64);
                runs.sort_by_key(|(place, _)| hashes.as_ref().map(|all| all[*place] as usize % slots));
                if !takes_highest {
                    runs.reverse();
                }
                Ok(runs.into_iter().max_by_key(|(_, count)| *count).map(|(place, _)| place))
            })
        });
        with_units_of(&call, commonest, &call.arg(0))
    }),
    ("approx_top_k(expr[, k, maxItemsTracked])", top_values),
    ("histogram_numeric(expr, nb)", histogram),
    ("skewness(expr)", |call| moments(&call, |count, [second, third, _]| count.sqrt() * third / second.powi(3).sqrt())),
    ("kurtosis(expr)", |call| moments(&call, |count, [second, _, fourth]| count * fourth / (second * second) - 3.0)),
];

/// The place of each distinct value, from the lowest, and how often it comes.
fn runs(keys: &Keys, places: std::ops::Range<usize>) -> Vec<(usize, usize)> {
    let mut places: Vec<_> = places.collect();
    places.sort_by_key(|place| keys.get(*place));
    places.chunk_by(|a, b| keys.get(*a) == keys.get(*b)).map(|run| (run[0], run.len())).collect()
}

/// The percentages, and whether they came as an array.
fn shares(call: &mut Call) -> Result<(Vec<f64>, bool)> {
    let is_array = call.ty(1).is_nested();
    call.args[1] = if is_array {
        call.context.cast(call.arg(1), &list_of(Float64))?
    } else {
        call.apply("array", [call.to(1, &Float64)?])?
    };
    let ScalarValue::List(list) = call.constant(1)? else { return Err(call.mismatch()) };
    let shares: Option<_> = list
        .value(0)
        .as_primitive::<Float64Type>()
        .iter()
        .map(|share| share.filter(|share| (0.0..=1.0).contains(share)))
        .collect();
    Ok((shares.ok_or_else(|| Error::invalid("a percentage is between 0 and 1"))?, is_array))
}

fn all_or_first(call: &Call, lists: Typed, is_array: bool) -> Result<Typed> {
    if is_array { Ok(lists) } else { call.apply("get", [lists, Typed::literal(0)]) }
}

fn percentile(mut call: Call) -> Result<Typed> {
    let ((shares, is_array), of_intervals) = (shares(&mut call)?, is_interval(call.ty(0)));
    let (interpolates, descends) = (!call.name.contains("disc"), call.name.ends_with("descending"));
    let numbers =
        if of_intervals { call.context.cast(intervals::count(&call, 0)?, &Float64)? } else { call.to(0, &Float64)? };
    // Both lists get their elements in the same order.
    let mut lists = vec![stock(&call, "array_agg", vec![numbers], list_of(Float64))?];
    if call.args.len() > 2 {
        lists.push(stock(&call, "array_agg", vec![call.to(2, &Int64)?], list_of(Int64))?);
    }
    let ty = if of_intervals { call.context.canonical(call.ty(0)) } else { Float64 };
    let found = call.kernel(lists, list_of(ty.clone()), move |args| {
        let lists = args.arrays()?.iter().map(Lists::of).collect::<Result<Vec<_>>>()?;
        let (numbers, frequencies) = (
            Column::<Double>::of(lists[0].values())?,
            lists.get(1).map(|own| Column::<Long>::of(own.values())).transpose()?,
        );
        let (mut results, mut stretches) = (Vec::new(), Vec::new());
        for row in 0..args.rows {
            let frequency =
                |index: usize| frequencies.as_ref().map_or(Some(1), |own| own.get(lists[1].places(row).start + index));
            let mut counted: Vec<_> = lists[0]
                .places(row)
                .enumerate()
                .filter_map(|(index, place)| numbers.get(place).zip(frequency(index)))
                .collect();
            if counted.iter().any(|(_, count)| *count < 0) {
                return Err(Error::invalid("a frequency cannot be negative"));
            }
            counted.sort_by(|(a, _), (b, _)| if descends { b.total_cmp(a) } else { a.total_cmp(b) });
            let mut total = 0_i64;
            for (_, count) in &mut counted {
                total = total.saturating_add(*count);
                *count = total;
            }
            let at = |rank: f64| {
                counted
                    .get(counted.partition_point(|(_, upto)| *upto as f64 <= rank))
                    .map_or(f64::NAN, |(number, _)| *number)
            };
            let value = |share: &f64| match ((total - 1) as f64 * share, interpolates) {
                (_, false) => at((total as f64 * share).ceil().max(1.0) - 1.0),
                (rank, _) if at(rank.floor()) == at(rank.ceil()) => at(rank.floor()),
                (rank, _) => (rank.ceil() - rank) * at(rank.floor()) + (rank - rank.floor()) * at(rank.ceil()),
            };
            stretches.push((total > 0).then(|| results.len()..results.len() + shares.len()));
            results.extend(shares.iter().filter(|_| total > 0).map(value));
        }
        let results: ArrayRef = match ty {
            Float64 => std::sync::Arc::new(Float64Array::from(results)),
            super::types::YEAR_MONTH => {
                each_row::<super::kernel::Months, _>(results.len(), &ty, |place| Ok(results[place] as i32))?
            }
            _ => each_row::<super::kernel::Micros, _>(results.len(), &ty, |place| Ok(results[place] as i64))?,
        };
        build(&[&results], args.rows, |row| {
            Ok(stretches[row].clone().map(|places| places.map(|place| Some((0, place))).collect()))
        })
    });
    all_or_first(&call, found, is_array)
}

/// It is exact, which is within any accuracy.
fn nearest(mut call: Call) -> Result<Typed> {
    let (shares, is_array) = shares(&mut call)?;
    if !call.ty(0).is_numeric() && !call.ty(0).is_temporal() {
        call.args[0] = call.to(0, &Float64)?;
    }
    let values = collect(&call)?;
    let found = call.kernel(vec![values.clone()], values.ty, move |args| {
        let lists = Lists::of(&args.array(0)?)?;
        let keys = Keys::of(lists.values())?;
        lists.select(|_, places| {
            let mut places: Vec<_> = places.collect();
            places.sort_unstable_by_key(|place| keys.get(*place));
            Ok(shares
                .iter()
                .map(|share| places.get(((places.len() as f64 * share).ceil() as usize).saturating_sub(1)).copied())
                .collect())
        })
    });
    if is_array { Ok(found) } else { with_units_of(&call, all_or_first(&call, found, false)?, &call.arg(0)) }
}

fn count_at(call: &mut Call, place: usize, fewest: i64) -> Result<usize> {
    let count =
        i64::try_from(call.constant(place)?.cast_to(&Int64)?).ok().filter(|count| (fewest..=1_000_000).contains(count));
    count
        .map(|count| count as usize)
        .ok_or_else(|| Error::invalid(format!("{} takes a count from {fewest} to a million", call.name)))
}

/// Lists of structs of two fields, with `lengths` of them in each.
fn pairs(names: [&str; 2], columns: [ArrayRef; 2], lengths: &[Option<usize>]) -> Result<ArrayRef> {
    let (count, mut next) = (columns[0].len(), 0..);
    let structs = struct_from(&names.map(str::to_owned), columns.into(), None, count)?;
    build(&[&structs], lengths.len(), |row| {
        Ok(lengths[row].map(|length| next.by_ref().take(length).map(|place| Some((0, place))).collect()))
    })
}

fn top_values(call: Call) -> Result<Typed> {
    let mut call = call.or(1, Typed::literal(5));
    let (wanted, ty) = (count_at(&mut call, 1, 1)?, call.context.canonical(call.ty(0)));
    let values = stock(&call, "array_agg", vec![call.context.cast(call.arg(0), &ty)?], list_of(ty.clone()))?;
    Ok(call.kernel(vec![values], list_of(struct_of([("item", ty), ("count", Int64)])), move |args| {
        let (lists, mut all, mut lengths) = (Lists::of(&args.array(0)?)?, Vec::new(), Vec::new());
        let keys = Keys::of(lists.values())?;
        for row in 0..args.rows {
            let mut own = runs(&keys, lists.places(row));
            own.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
            own.truncate(wanted);
            lengths.push(Some(own.len()));
            all.extend(own);
        }
        let items = pick(lists.values(), all.len(), |place| Ok(Some(all[place].0)))?;
        pairs(
            ["item", "count"],
            [items, each_row::<Long, _>(all.len(), &Int64, |place| Ok(all[place].1 as i64))?],
            &lengths,
        )
    }))
}

/// By Ben-Haim and Tom-Tov's method: each value is a new bin, and the two closest bins are merged while there are too many.
fn histogram(mut call: Call) -> Result<Typed> {
    let (most, ty) = (
        count_at(&mut call, 1, 2)?,
        Some(call.ty(0).clone()).filter(DataType::is_numeric).ok_or_else(|| call.mismatch())?,
    );
    let (numbers, zone) = (collect(&call.with(vec![call.to(0, &Float64)?]))?, call.zone());
    Ok(call.kernel(vec![numbers], list_of(struct_of([("x", ty.clone()), ("y", Float64)])), move |args| {
        let (lists, mut all, mut lengths) = (Lists::of(&args.array(0)?)?, Vec::new(), Vec::new());
        let numbers = Column::<Double>::of(lists.values())?;
        for row in 0..args.rows {
            let (mut bins, mut random) = (Vec::<(f64, f64)>::new(), super::random::JavaRandom::new(31183));
            for number in lists.places(row).filter_map(|place| numbers.get(place)) {
                match bins.binary_search_by(|(centre, _)| centre.total_cmp(&number)) {
                    Ok(place) => bins[place].1 += 1.0,
                    Err(place) => bins.insert(place, (number, 1.0)),
                }
                if bins.len() > most {
                    // The closest two are merged, and chance decides among equal gaps.
                    let (gap, mut place, mut ties) = (|place: usize| bins[place].0 - bins[place - 1].0, 1, 1.0);
                    for next in 2..bins.len() {
                        ties = if gap(next) < gap(place) { 1.0 } else { ties + f64::from(gap(next) == gap(place)) };
                        if gap(next) < gap(place) || (gap(next) == gap(place) && random.next_double() <= 1.0 / ties) {
                            place = next;
                        }
                    }
                    let ((right, weight), (left, own)) = (bins.remove(place), bins[place - 1]);
                    bins[place - 1] = (left * (own / (own + weight)) + right / (own + weight) * weight, own + weight);
                }
            }
            lengths.push(Some(bins.len()).filter(|length| *length > 0));
            all.extend(bins);
        }
        let [centres, heights] = [0, 1]
            .map(|which| each_row::<Double, _>(all.len(), &Float64, |place| Ok(<[f64; 2]>::from(all[place])[which])));
        pairs(
            ["x", "y"],
            [checked_cast(&Conversion::lenient(&zone).convert(&centres?, &ty)?, &ty)?, heights?],
            &lengths,
        )
    }))
}

/// `result` gets the count, and the sums of the second, third and fourth powers of the distances from the mean.
fn moments(call: &Call, result: fn(f64, [f64; 3]) -> f64) -> Result<Typed> {
    Ok(call.kernel(vec![collect(&call.with(vec![call.to(0, &Float64)?]))?], Float64, move |args| {
        let lists = Lists::of(&args.array(0)?)?;
        let all = Column::<Double>::of(lists.values())?;
        each_row::<Double, _>(args.rows, &Float64, |row| {
            let numbers = || lists.places(row).filter_map(|place| all.get(place));
            let (count, total) = (numbers().count() as f64, numbers().sum::<f64>());
            let sums = [2, 3, 4].map(|power| numbers().map(|number| (number - total / count).powi(power)).sum::<f64>());
            Ok((sums[0] != 0.0).then(|| result(count, sums)))
        })
    }))
}
