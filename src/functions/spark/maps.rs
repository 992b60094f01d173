//! Functions of maps.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::arrow::datatypes::DataType;

use super::Entry;
use super::arrays::list;
use super::call::{Call, Typed};
use super::java_regex::compile;
use super::kernel::{Cache, Str};
use super::lists::{Keys, Lists, map_from, map_parts, pick, struct_from};
use super::regexes::split;
use super::types::{STRING, element_of, entry_of, fields_of, list_of, map_of};
use crate::error::Result;
use crate::table::arrays::masked_by;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("map([key, value, ...])", |call| {
        let every_other =
            |first| call.context.apply("array", call.args.iter().skip(first).step_by(2).cloned().collect());
        if call.args.len().is_multiple_of(2) {
            call.apply("map_from_arrays", [every_other(0)?, every_other(1)?])
        } else {
            Err(call.mismatch())
        }
    }),
    ("map_from_arrays(keys, values)", |call| {
        let (keys, values) = (list(&call, 0)?, list(&call, 1)?);
        let ty =
            element_of(&keys.ty).zip(element_of(&values.ty)).map(|(key, value)| map_of(key.clone(), value.clone()));
        Ok(call.kernel(vec![keys, values], ty.ok_or_else(|| call.mismatch())?, |args| {
            map_from(&args.array(0)?, &args.array(1)?)
        }))
    }),
    ("map_from_entries(arrayOfEntries)", |call| {
        let entries = list(&call, 0)?;
        let Some([key, value]) = element_of(&entries.ty).and_then(fields_of).map(|fields| &fields[..]) else {
            return Err(call.mismatch());
        };
        Ok(call.kernel(vec![entries.clone()], map_of(key.data_type().clone(), value.data_type().clone()), |args| {
            let all = Lists::of(&args.array(0)?)?;
            let whole = Lists::of(&all.select(|_, places| {
                Ok(places.map(|place| all.values().is_valid(place).then_some(place)).collect())
            })?)?;
            let entries = whole.values().as_struct();
            let part = |place| whole.with_values(masked_by(entries, entries.column(place))?);
            map_from(&part(0)?, &part(1)?)
        }))
    }),
    ("map_keys(map)", |call| {
        let (maps, key, _) = map(&call, 0)?;
        Ok(call.kernel(vec![maps], list_of(key), |args| Ok(map_parts(&args.array(0)?)?.0.into_array())))
    }),
    ("map_values(map)", |call| {
        let (maps, _, value) = map(&call, 0)?;
        Ok(call.kernel(vec![maps], list_of(value), |args| Ok(map_parts(&args.array(0)?)?.1.into_array())))
    }),
    ("map_entries(map)", |call| {
        call.apply(
            "zip named",
            [
                Typed::text("key"),
                call.apply("map_keys", [call.arg(0)])?,
                Typed::text("value"),
                call.apply("map_values", [call.arg(0)])?,
            ],
        )
    }),
    ("values at(map, keys)", |call| {
        let ((maps, _, value), key) = (map(&call, 0)?, element_of(call.ty(1)).ok_or_else(|| call.mismatch())?);
        Ok(call.kernel(
            vec![call.context.cast(maps, &map_of(key.clone(), value.clone()))?, call.arg(1)],
            list_of(value),
            |args| {
                let ((keys, values), wanted) = (map_parts(&args.array(0)?)?, Lists::of(&args.array(1)?)?);
                let (own, others) = (Keys::of(keys.values())?, Keys::of(wanted.values())?);
                super::lists::build(&[values.values()], args.rows, |row| {
                    let places: std::collections::HashMap<_, _> =
                        keys.places(row).map(|place| (own.get(place), (0, place))).collect();
                    Ok(wanted.get(row).map(|all| all.map(|place| places.get(&others.get(place)).copied()).collect()))
                })
            },
        ))
    }),
    ("map_contains_key(map, key)", |call| {
        call.apply("array_contains", [call.apply("map_keys", [call.arg(0)])?, call.arg(1)])
    }),
    ("map_concat([map, ...])", |call| {
        let entries =
            call.args.iter().map(|one| call.apply("map_entries", [one.clone()])).collect::<Result<Vec<_>>>()?;
        if entries.is_empty() {
            call.apply("map", [])
        } else {
            call.apply("map_from_entries", [call.context.apply("concat", entries)?])
        }
    }),
    ("sorted maps(value)", |call| {
        let value = call.context.cast(call.arg(0), &call.context.canonical(call.ty(0)))?;
        Ok(call.kernel(vec![value], call.ty(0).clone(), |args| with_sorted_maps(&args.array(0)?)))
    }),
    ("str_to_map(text[, pairDelim, keyValueDelim])", |call| {
        let call = call.or(1, Typed::text(",")).or(2, Typed::text(":"));
        let pairs = call.apply("split", [call.arg(0), call.arg(1)])?;
        Ok(call.kernel(vec![pairs, call.to(2, &STRING)?], map_of(STRING, STRING), |args| {
            let (pairs, patterns) = (Lists::of(&args.array(0)?)?, args.column::<Str>(1)?);
            let pairs = Lists::of(&pairs.select(|row, places| Ok(patterns.get(row).map(|_| places.collect())))?)?;
            let texts = pairs.values().as_string_view();
            let (mut cache, mut halves) = (Cache::default(), Vec::new());
            for row in 0..args.rows {
                for place in pairs.places(row) {
                    halves.push(split(
                        cache.get(patterns.get(row).unwrap_or_default(), compile)?,
                        texts.value(place),
                        2,
                    )?);
                }
            }
            let half = |which: usize| {
                let texts: StringViewArray = halves.iter().map(|both| both.get(which).copied()).collect();
                pairs.with_values(std::sync::Arc::new(texts))
            };
            map_from(&half(0)?, &half(1)?)
        }))
    }),
];

/// An argument that must be a map, and the types of its keys and its values.
pub(super) fn map(call: &Call, place: usize) -> Result<(Typed, DataType, DataType)> {
    let ty = call.context.canonical(call.ty(place));
    let (key, value) = entry_of(&ty).ok_or_else(|| call.mismatch())?;
    Ok((call.context.cast(call.arg(place), &ty)?, key.clone(), value.clone()))
}

/// `map[key]`.
pub(super) fn value(call: &Call) -> Result<Typed> {
    let (maps, key, value) = map(call, 0)?;
    let key = call.context.wider(&key, call.ty(1)).ok_or_else(|| call.mismatch())?;
    let args =
        vec![call.context.cast(maps, &map_of(key.clone(), value.clone()))?, call.context.cast(call.arg(1), &key)?];
    Ok(call.kernel(args, value, |args| {
        let ((keys, values), wanted) = (map_parts(&args.array(0)?)?, Keys::of(&args.array(1)?)?);
        let compared = Keys::of(keys.values())?;
        pick(values.values(), args.rows, |row| {
            Ok(keys.places(row).find(|place| compared.get(*place) == wanted.get(row)))
        })
    }))
}

/// Puts the entries of each map in the order of their keys, at any depth.
fn with_sorted_maps(values: &ArrayRef) -> Result<ArrayRef> {
    let inside = |lists: Lists| lists.with_values(with_sorted_maps(lists.values())?);
    match values.data_type() {
        DataType::List(_) => inside(Lists::of(values)?),
        ty if let Some(fields) = fields_of(ty) => {
            let names: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
            let columns = values.as_struct().columns().iter().map(with_sorted_maps).collect::<Result<_>>()?;
            struct_from(&names, columns, values.nulls().cloned(), values.len())
        }
        DataType::Map(..) => {
            let (keys, values) = map_parts(values)?;
            let (keys, values) = (Lists::of(&inside(keys)?)?, Lists::of(&inside(values)?)?);
            let compared = Keys::of(keys.values())?;
            let sorted = |_, places: std::ops::Range<usize>| {
                let mut places: Vec<_> = places.collect();
                places.sort_by_key(|place| compared.get(*place));
                Ok(Some(places))
            };
            map_from(&keys.select(sorted)?, &values.select(sorted)?)
        }
        _ => Ok(std::sync::Arc::clone(values)),
    }
}
