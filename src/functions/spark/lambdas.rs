//! The functions that take a lambda, such as `transform(list, x -> x + 1)`.
//!
//! A lambda's body is compiled as it is bound. What it reads from outside becomes further arguments of the kernel, which
//! repeats them for each element.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Int32Array, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::physical_expr::PhysicalExpr;

use super::arrays::{list, rearranged, side_by_side};
use super::call::{Call, Context, Typed};
use super::kernel::{Args, Bool, Column, each_row};
use super::lists::{Lists, map_from, map_parts, pick};
use super::maps::map;
use super::types::{element_of, list_of, map_of};
use crate::error::{Error, Result};

/// A lambda's body. Its columns are named by their places: first the parameters, and then what it has captured.
pub(crate) struct Body {
    pub value: Typed,
    pub captured: Vec<Typed>,
}

/// Binds the lambdas of a call, once the types of their parameters are known.
pub(crate) trait Lambdas {
    fn count(&self) -> usize;
    /// The lambda may name fewer parameters than there are `types`.
    fn bind(&mut self, which: usize, types: &[DataType]) -> Result<Body>;
}

const NAMES: [&str; 12] = [
    "aggregate",
    "map_zip_with",
    "array_sort",
    "exists",
    "filter",
    "forall",
    "map_filter",
    "reduce",
    "transform",
    "transform_keys",
    "transform_values",
    "zip_with",
];

pub(crate) fn takes_lambda(name: &str) -> bool {
    NAMES.contains(&name)
}

#[derive(Clone)]
struct Closure {
    body: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    ty: DataType,
    /// Which of the kernel's arguments it has captured.
    captured: std::ops::Range<usize>,
}

impl Closure {
    /// Adds what it captures to the call's arguments.
    fn compile(
        call: &mut Call,
        lambdas: &mut dyn Lambdas,
        which: usize,
        types: &[DataType],
        result: Option<&DataType>,
    ) -> Result<Self> {
        let Body { value, captured } = lambdas.bind(which, types)?;
        let ty = result.cloned().unwrap_or_else(|| call.context.canonical(&value.ty));
        if call.context.wider(&value.ty, &ty).as_ref() != Some(&ty) {
            return Err(call.with(vec![value]).mismatch());
        }
        let body = call.context.cast(value, &ty)?.expr;
        call.constants += &format!("{body:?}");
        let all = types.iter().chain(captured.iter().map(|one| &one.ty));
        let schema = Arc::new(Schema::new(
            all.enumerate().map(|(place, ty)| Field::new(place.to_string(), ty.clone(), true)).collect::<Vec<_>>(),
        ));
        let body = call.context.compiled(body, &Arc::new(DFSchema::try_from(Arc::clone(&schema))?))?;
        let first = call.args.len();
        call.args.extend(captured);
        Ok(Self { body, schema, ty, captured: first..call.args.len() })
    }

    /// `rows` has the row of the kernel's arguments that each value of the parameters belongs to.
    fn run(&self, mut parameters: Vec<ArrayRef>, args: &Args, rows: &UInt32Array) -> Result<ArrayRef> {
        if rows.is_empty() {
            return Ok(datafusion::arrow::array::new_empty_array(&self.ty));
        }
        for place in self.captured.clone() {
            parameters.push(take(&args.array(place)?, rows, None)?);
        }
        let options = RecordBatchOptions::new().with_match_field_names(false).with_row_count(Some(rows.len()));
        let values =
            self.body.evaluate(&RecordBatch::try_new_with_options(Arc::clone(&self.schema), parameters, &options)?)?;
        crate::table::arrays::checked_cast(&values.into_array(rows.len())?, &self.ty)
    }

    /// For each element of compact lists of the same lengths. With one list, the second parameter is the element's place.
    fn map(&self, lists: &[&Lists], args: &Args) -> Result<ArrayRef> {
        let each = || {
            (0..args.rows).flat_map(|row| (0..lists[0].places(row).len()).map(move |place| (row as u32, place as i32)))
        };
        let mut parameters: Vec<_> = lists.iter().map(|own| Arc::clone(own.values())).collect();
        if lists.len() == 1 {
            parameters.push(Arc::new(Int32Array::from_iter_values(each().map(|(_, place)| place))));
        }
        self.run(parameters, args, &UInt32Array::from_iter_values(each().map(|(row, _)| row)))
    }
}

fn kept(lists: &Lists, tests: &Column<Bool>) -> Result<ArrayRef> {
    lists.select(|_, places| Ok(Some(places.filter(|place| tests.get(*place) == Some(true)).collect())))
}

/// `args` are the arguments that are no lambdas.
pub(crate) fn apply_with_lambdas(
    context: &Context,
    name: &str,
    args: Vec<Typed>,
    lambdas: &mut dyn Lambdas,
) -> Result<Typed> {
    let mut call = Call::new(name, args, context);
    let element = |call: &mut Call, place| -> Result<DataType> {
        call.args[place] = list(call, place)?;
        element_of(call.ty(place)).cloned().ok_or_else(|| call.mismatch())
    };
    let truth = Some(&DataType::Boolean);
    let result = match (name, call.args.len(), lambdas.count()) {
        ("array_sort", 1, 0) => rearranged(&call, |places, keys| {
            let mut places: Vec<_> = places.collect();
            places.sort_by_key(|place| (keys.get(*place).is_none(), keys.get(*place)));
            places
        })?,
        ("transform" | "filter" | "exists" | "forall", 1, 1) => {
            let types = [element(&mut call, 0)?, DataType::Int32];
            let closure = Closure::compile(&mut call, lambdas, 0, &types, truth.filter(|_| name != "transform"))?;
            let (ty, decisive) = match name {
                "transform" => (list_of(closure.ty.clone()), None),
                "filter" => (call.ty(0).clone(), None),
                _ => (DataType::Boolean, Some(name == "exists")),
            };
            let is_filter = name == "filter";
            call.kernel(call.args.clone(), ty, move |args| {
                let lists = Lists::of(&args.array(0)?)?.compact()?;
                let values = closure.map(&[&lists], args)?;
                match decisive {
                    None if is_filter => kept(&lists, &Column::of(&values)?),
                    None => lists.with_values(values),
                    Some(decisive) => {
                        let tests = Column::<Bool>::of(&values)?;
                        let has = |row, wanted| lists.places(row).any(|place| tests.get(place) == wanted);
                        let answer = |row| {
                            if has(row, Some(decisive)) {
                                Some(decisive)
                            } else {
                                lists.get(row).filter(|_| !has(row, None)).map(|_| !decisive)
                            }
                        };
                        each_row::<Bool, _>(args.rows, &DataType::Boolean, |row| Ok(answer(row)))
                    }
                }
            })
        }
        ("zip_with", 2, 1) => {
            let types = [element(&mut call, 0)?, element(&mut call, 1)?];
            let closure = Closure::compile(&mut call, lambdas, 0, &types, None)?;
            call.kernel(call.args.clone(), list_of(closure.ty.clone()), move |args| {
                let both = side_by_side(&[Lists::of(&args.array(0)?)?, Lists::of(&args.array(1)?)?])?;
                both[0].with_values(closure.map(&[&both[0], &both[1]], args)?)
            })
        }
        ("map_filter" | "transform_keys" | "transform_values", 1, 1) => {
            let (maps, key, value) = map(&call, 0)?;
            call.args[0] = maps;
            let (is_filter, changes_keys) = (name == "map_filter", name == "transform_keys");
            let closure =
                Closure::compile(&mut call, lambdas, 0, &[key.clone(), value.clone()], truth.filter(|_| is_filter))?;
            let ty = if changes_keys {
                map_of(closure.ty.clone(), value)
            } else {
                map_of(key, if is_filter { value } else { closure.ty.clone() })
            };
            call.kernel(call.args.clone(), ty, move |args| {
                let (keys, values) = map_parts(&args.array(0)?)?;
                let (keys, values) = (keys.compact()?, values.compact()?);
                let results = closure.map(&[&keys, &values], args)?;
                match () {
                    () if is_filter => {
                        Column::of(&results).and_then(|tests| map_from(&kept(&keys, &tests)?, &kept(&values, &tests)?))
                    }
                    () if changes_keys => map_from(&keys.with_values(results)?, &values.into_array()),
                    () => map_from(&keys.into_array(), &values.with_values(results)?),
                }
            })
        }
        ("aggregate" | "reduce", 2, count @ (1 | 2)) => {
            let types = [context.canonical(call.ty(1)), element(&mut call, 0)?];
            call.args[1] = context.cast(call.arg(1), &types[0])?;
            let merge = Closure::compile(&mut call, lambdas, 0, &types, Some(&types[0]))?;
            let finish =
                (count == 2).then(|| Closure::compile(&mut call, lambdas, 1, &types[..1], None)).transpose()?;
            call.kernel(call.args.clone(), finish.as_ref().unwrap_or(&merge).ty.clone(), move |args| {
                fold(args, &merge, finish.as_ref())
            })
        }
        ("array_sort", 1, 1) => {
            let ty = element(&mut call, 0)?;
            let closure = Closure::compile(&mut call, lambdas, 0, &[ty.clone(), ty], Some(&DataType::Int32))?;
            call.kernel(call.args.clone(), call.ty(0).clone(), move |args| sort(args, &closure))
        }
        ("map_zip_with", 2, 1) => {
            let keys = call.apply(
                "array_union",
                [call.apply("map_keys", [call.arg(0)])?, call.apply("map_keys", [call.arg(1)])?],
            )?;
            call.args = vec![
                keys.clone(),
                call.apply("values at", [call.arg(0), keys.clone()])?,
                call.apply("values at", [call.arg(1), keys])?,
            ];
            let types = [element(&mut call, 0)?, element(&mut call, 1)?, element(&mut call, 2)?];
            let closure = Closure::compile(&mut call, lambdas, 0, &types, None)?;
            call.kernel(call.args.clone(), map_of(types[0].clone(), closure.ty.clone()), move |args| {
                let all = side_by_side(
                    &[0, 1, 2].into_iter().map(|place| Lists::of(&args.array(place)?)).collect::<Result<Vec<_>>>()?,
                )?;
                map_from(
                    &all[0].with_values(Arc::clone(all[0].values()))?,
                    &all[0].with_values(closure.map(&[&all[0], &all[1], &all[2]], args)?)?,
                )
            })
        }
        _ => {
            return Err(Error::of(
                crate::error::ErrorClass::WrongNumberOfArguments,
                format!("{name} takes other arguments or lambdas than these"),
            ));
        }
    };
    Ok(result)
}

/// A merge sort of all the lists at once, so that each comparison is made for many pairs together.
fn sort(args: &Args, comparator: &Closure) -> Result<ArrayRef> {
    let lists = Lists::of(&args.array(0)?)?;
    let mut order: Vec<_> = (0..lists.values().len()).collect();
    let longest = (0..args.rows).map(|row| lists.places(row).len()).max().unwrap_or(0);
    for width in std::iter::successors(Some(1), |width| Some(width * 2)).take_while(|width| *width < longest) {
        // Each merge has its row, what is left of its two runs, and the next place to fill.
        let merges_of = |row| {
            let places = lists.places(row);
            places.clone().step_by(2 * width).map(move |start| {
                let [middle, end] = [start + width, start + 2 * width].map(|place| place.min(places.end));
                (row as u32, start..middle, middle..end, start)
            })
        };
        let (mut merges, before): (Vec<_>, _) = ((0..args.rows).flat_map(merges_of).collect(), order.clone());
        while !merges.is_empty() {
            for (_, left, right, next) in
                merges.extract_if(.., |(_, left, right, _)| left.start == left.end || right.start == right.end)
            {
                left.chain(right).enumerate().for_each(|(offset, place)| order[next + offset] = before[place]);
            }
            let lefts = pick(lists.values(), merges.len(), |which| Ok(Some(before[merges[which].1.start])))?;
            let rights = pick(lists.values(), merges.len(), |which| Ok(Some(before[merges[which].2.start])))?;
            let signs = Column::<super::kernel::Int>::of(&comparator.run(
                vec![lefts, rights],
                args,
                &merges.iter().map(|own| own.0).collect(),
            )?)?;
            for (which, (_, left, right, next)) in merges.iter_mut().enumerate() {
                let taken =
                    if signs.get(which).ok_or_else(|| Error::invalid("the comparator of array_sort gave NULL"))? <= 0 {
                        left
                    } else {
                        right
                    };
                order[*next] = before[taken.start];
                (taken.start, *next) = (taken.start + 1, *next + 1);
            }
        }
    }
    lists.select(|_, places| Ok(Some(order[places].to_vec())))
}

/// Each step merges one more element of all the lists that are that long.
fn fold(args: &Args, merge: &Closure, finish: Option<&Closure>) -> Result<ArrayRef> {
    let (lists, mut steps) = (Lists::of(&args.array(0)?)?, vec![args.array(1)?]);
    // The step that has each row's latest value, and its place there.
    let mut latest: Vec<_> = (0..args.rows).map(|row| (0, row)).collect();
    let present: Vec<_> = (0..args.rows).filter(|row| lists.get(*row).is_some()).collect();
    let numbered = |rows: &[usize]| UInt32Array::from_iter_values(rows.iter().map(|row| *row as u32));
    let mut active = present.clone();
    for step in 0.. {
        active.retain(|row| lists.places(*row).len() > step);
        if active.is_empty() {
            break;
        }
        let so_far = pick(&steps[step], active.len(), |place| Ok(Some(latest[active[place]].1)))?;
        let next = pick(lists.values(), active.len(), |place| Ok(Some(lists.places(active[place]).start + step)))?;
        steps.push(merge.run(vec![so_far, next], args, &numbered(&active))?);
        active.iter().enumerate().for_each(|(place, row)| latest[*row] = (step + 1, place));
    }
    let totals = interleave(
        &steps.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>(),
        &present.iter().map(|row| latest[*row]).collect::<Vec<_>>(),
    )?;
    let totals =
        finish.map_or(Ok(Arc::clone(&totals)), |finish| finish.run(vec![totals], args, &numbered(&present)))?;
    pick(&totals, args.rows, |row| Ok(present.binary_search(&row).ok()))
}
