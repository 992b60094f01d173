//! Functions of arrays and structs.

use std::collections::HashSet;
use std::ops::Range;

use datafusion::arrow::array::{Array, AsArray, new_empty_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::call::{Call, Typed};
use super::kernel::{Bool, Column, Int, Long, Str, each_row};
use super::lists::{Keys, Lists, Source, build, check_count, pick, struct_from};
use super::types::{STRING, element_of, entry_of, fields_of, list_of, struct_of};
use super::{Entry, maps};
use crate::error::{Error, ErrorClass, Result};
use crate::table::arrays::masked_by;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("array([expr, ...])", array),
    ("named_struct([name, value, ...])", named_struct),
    ("places in(array)", |call| {
        Ok(call.kernel(vec![list(&call, 0)?], list_of(DataType::Int32), |args| {
            let lists = Lists::of(&args.array(0)?)?.compact()?;
            lists.with_values(std::sync::Arc::new(
                (0..args.rows)
                    .flat_map(|row| 0..lists.places(row).len() as i32)
                    .collect::<datafusion::arrow::array::Int32Array>(),
            ))
        }))
    }),
    ("size|cardinality|array_size(expr)", |call| {
        let of_null = (call.context.is_legacy && call.name != "array_size").then_some(-1);
        let lists =
            if entry_of(call.ty(0)).is_some() { call.apply("map_keys", [call.arg(0)])? } else { list(&call, 0)? };
        Ok(call.kernel(vec![lists], DataType::Int32, move |args| {
            let lists = Lists::of(&args.array(0)?)?;
            each_row::<Int, _>(args.rows, &DataType::Int32, |row| {
                Ok(lists.get(row).map(|places| places.len() as i32).or(of_null))
            })
        }))
    }),
    ("value at(collection, index)", |call| match call.is_lenient() {
        true => element(&call, |index, count| Ok(from_zero(index, count))),
        false => element(&call, |index, count| from_zero(index, count).map(Some).ok_or_else(|| outside(index, count))),
    }),
    ("get(array, index)", |call| element(&call, |index, count| Ok(from_zero(index, count)))),
    ("element_at|try_element_at(collection, index)", |call| match call.is_lenient() {
        true => element(&call, place_of),
        false => element(&call, |index, count| place_of(index, count)?.map(Some).ok_or_else(|| outside(index, count))),
    }),
    ("field of each(array, place)", field_of_each),
    ("array_contains(array, value)", |call| {
        search::<Bool, _>(&call, DataType::Boolean, |elements, wanted| {
            let is_found = elements.contains(&Some(wanted));
            (is_found || !elements.contains(&None)).then_some(is_found)
        })
    }),
    ("array_position(array, element)", |call| {
        search::<Long, _>(&call, DataType::Int64, |elements, wanted| {
            Some(elements.iter().position(|own| *own == Some(wanted)).map_or(0, |place| place as i64 + 1))
        })
    }),
    ("array_remove(array, element)", |call| {
        let (args, ty) = with_element(&call, 1)?;
        Ok(call.kernel(args, ty, |args| {
            let (lists, unwanted) = (Lists::of(&args.array(0)?)?, Keys::of(&args.array(1)?)?);
            let keys = Keys::of(lists.values())?;
            lists.select(|row, places| {
                Ok(unwanted
                    .get(row)
                    .map(|unwanted| places.filter(|place| keys.get(*place) != Some(unwanted)).collect()))
            })
        }))
    }),
    ("array_append(array, element)", |call| call.apply("array_insert", [call.arg(0), Typed::literal(-1), call.arg(1)])),
    ("array_prepend(array, element)", |call| call.apply("array_insert", [call.arg(0), Typed::literal(1), call.arg(1)])),
    ("array_insert(x, pos, val)", insert),
    ("array_compact(array)", |call| {
        rearranged(&call, |places, keys| places.filter(|place| keys.get(*place).is_some()).collect())
    }),
    ("array_distinct(array)", |call| {
        rearranged(&call, |places, keys| {
            let mut seen = HashSet::new();
            places.filter(|place| seen.insert(keys.get(*place))).collect()
        })
    }),
    ("sort_array(array[, ascendingOrder])", |call| {
        let mut call = call.or(1, Typed::literal(true));
        let ScalarValue::Boolean(Some(ascends)) = call.constant(1)? else { return Err(call.mismatch()) };
        rearranged(&call, move |places, keys| {
            let mut places: Vec<_> = places.collect();
            places.sort_by(
                |a, b| if ascends { keys.get(*a).cmp(&keys.get(*b)) } else { keys.get(*b).cmp(&keys.get(*a)) },
            );
            places
        })
    }),
    ("array_min(array)", |call| extreme(&call, false)),
    ("array_max(array)", |call| extreme(&call, true)),
    ("array_union(array1, array2)", |call| call.apply("array_distinct", [concat_arrays(&call)?])),
    ("array_intersect(array1, array2)", |call| compare_sets(&call, true)),
    ("array_except(array1, array2)", |call| compare_sets(&call, false)),
    ("arrays_overlap(a1, a2)", |call| {
        Ok(call.kernel(lists(&call)?, DataType::Boolean, |args| {
            let (left, right) = (Lists::of(&args.array(0)?)?, Lists::of(&args.array(1)?)?);
            let (left_keys, right_keys) = (Keys::of(left.values())?, Keys::of(right.values())?);
            let overlap = |(own, other): (Range<usize>, Range<usize>)| {
                let (own, other): (HashSet<_>, HashSet<_>) = (
                    own.map(|place| left_keys.get(place)).collect(),
                    other.map(|place| right_keys.get(place)).collect(),
                );
                let is_found = own.intersection(&other).any(Option::is_some);
                (is_found || own.is_empty() || other.is_empty() || !(own.contains(&None) || other.contains(&None)))
                    .then_some(is_found)
            };
            each_row::<Bool, _>(args.rows, &DataType::Boolean, |row| {
                Ok(left.get(row).zip(right.get(row)).and_then(overlap))
            })
        }))
    }),
    ("array_join(array, delimiter[, nullReplacement])", |call| {
        let texts = call.context.cast(list(&call, 0)?, &list_of(STRING))?;
        let args = [Ok(texts)]
            .into_iter()
            .chain((1..call.args.len()).map(|place| call.to(place, &STRING)))
            .collect::<Result<_>>()?;
        Ok(call.kernel(args, STRING, |args| {
            let (lists, others) = (Lists::of(&args.array(0)?)?, args.columns::<Str>(1)?);
            let texts = Column::<Str>::of(lists.values())?;
            let join = |row| {
                let others: Vec<_> = others.iter().map(|own| own.get(row)).collect::<Option<_>>()?;
                Some(
                    lists
                        .get(row)?
                        .filter_map(|place| texts.get(place).or(others.get(1).copied()))
                        .collect::<Vec<_>>()
                        .join(others[0]),
                )
            };
            each_row::<Str, _>(args.rows, &STRING, |row| Ok(join(row)))
        }))
    }),
    ("array_repeat(element, count)", |call| {
        let ty = call.context.canonical(call.ty(0));
        Ok(call.kernel(
            vec![call.context.cast(call.arg(0), &ty)?, call.to(1, &DataType::Int32)?],
            list_of(ty),
            |args| {
                let counts = args.column::<Int>(1)?;
                build(&[&args.array(0)?], args.rows, |row| {
                    counts
                        .get(row)
                        .map(|count| Ok(vec![Some((0, row)); check_count(count.max(0) as usize)?]))
                        .transpose()
                })
            },
        ))
    }),
    ("slice(x, start, length)", |call| {
        let all = list(&call, 0)?;
        Ok(call.kernel(
            vec![all.clone(), call.to(1, &DataType::Int32)?, call.to(2, &DataType::Int32)?],
            all.ty,
            |args| {
                let (starts, lengths) = (args.column::<Int>(1)?, args.column::<Int>(2)?);
                Lists::of(&args.array(0)?)?.select(|row, places| {
                    let Some((start, length)) = starts.get(row).zip(lengths.get(row)) else { return Ok(None) };
                    let length = usize::try_from(length)
                        .map_err(|_| Error::invalid("the length of a slice cannot be negative"))?;
                    let first = place_of(start, places.len())?.unwrap_or(places.len());
                    Ok(Some(places.skip(first).take(length).collect()))
                })
            },
        ))
    }),
    ("flatten(arrayOfArrays)", |call| {
        let all = list(&call, 0)?;
        let ty =
            element_of(&all.ty).filter(|inner| element_of(inner).is_some()).ok_or_else(|| call.mismatch())?.clone();
        Ok(call.kernel(vec![all], ty, |args| {
            let outer = Lists::of(&args.array(0)?)?;
            let inner = Lists::of(outer.values())?;
            build(&[inner.values()], args.rows, |row| {
                let parts: Option<Vec<_>> =
                    outer.get(row).and_then(|places| places.map(|place| inner.get(place)).collect());
                Ok(parts.map(|parts| parts.into_iter().flatten().map(|place| Some((0, place))).collect()))
            })
        }))
    }),
    ("zip named([name, array, ...])", zip),
];

fn from_zero(index: i32, count: usize) -> Option<usize> {
    usize::try_from(index).ok().filter(|place| *place < count)
}

/// The place that a number counts to, from 1 at the start or from -1 at the end. `None` if there is no such place.
pub(super) fn place_of(number: i32, count: usize) -> Result<Option<usize>> {
    match number {
        0 => {
            Err(Error::of(ErrorClass::InvalidArrayIndex, "there is no position 0: the first is 1, and the last is -1"))
        }
        1.. => Ok(from_zero(number - 1, count)),
        _ => Ok(count.checked_sub(number.unsigned_abs() as usize)),
    }
}

fn outside(index: i32, count: usize) -> Error {
    Error::of(
        ErrorClass::InvalidArrayIndex,
        format!("an array of {count} elements has none at {index}; get and try_element_at give NULL for it"),
    )
}

/// An argument that must be an array.
pub(super) fn list(call: &Call, place: usize) -> Result<Typed> {
    match call.context.canonical(call.ty(place)) {
        DataType::Null => call.context.cast(call.arg(place), &list_of(DataType::Null)),
        ty @ DataType::List(_) => call.context.cast(call.arg(place), &ty),
        _ => Err(call.mismatch()),
    }
}

/// All the arguments, as arrays of one type.
fn lists(call: &Call) -> Result<Vec<Typed>> {
    call.with((0..call.args.len()).map(|place| list(call, place)).collect::<Result<_>>()?).unified(0..call.args.len())
}

/// The first argument and the one at `place`, as an array and a value of its elements' type. Then the array's type.
fn with_element(call: &Call, place: usize) -> Result<(Vec<Typed>, DataType)> {
    let all = list(call, 0)?;
    let ty =
        element_of(&all.ty).and_then(|own| call.context.wider(own, call.ty(place))).ok_or_else(|| call.mismatch())?;
    Ok((vec![call.context.cast(all, &list_of(ty.clone()))?, call.context.cast(call.arg(place), &ty)?], list_of(ty)))
}

fn array(call: Call) -> Result<Typed> {
    let elements = call.unified(0..call.args.len())?;
    let ty = elements.first().map_or(DataType::Null, |first| call.context.canonical(&first.ty));
    let elements = elements.into_iter().map(|one| call.context.cast(one, &ty)).collect::<Result<_>>()?;
    Ok(call.kernel(elements, list_of(ty.clone()), move |args| {
        let (mut sources, count) = (args.arrays()?, args.values.len());
        sources.push(new_empty_array(&ty));
        build(&sources.iter().collect::<Vec<_>>(), args.rows, |row| {
            Ok(Some((0..count).map(|source| Some((source, row))).collect()))
        })
    }))
}

/// The names and the values that a call has by turns.
fn pairs(call: &mut Call) -> Result<(Vec<String>, Vec<Typed>)> {
    if !call.args.len().is_multiple_of(2) {
        return Err(call.mismatch());
    }
    let names = (0..call.args.len()).step_by(2).map(|place| call.constant_text(place)).collect::<Result<_>>()?;
    let values =
        call.args.iter().skip(1).step_by(2).map(|one| call.context.cast(one.clone(), &call.context.canonical(&one.ty)));
    Ok((names, values.collect::<Result<_>>()?))
}

fn named_struct(mut call: Call) -> Result<Typed> {
    let (names, values) = pairs(&mut call)?;
    let ty = struct_of(names.iter().zip(values.iter().map(|one| one.ty.clone())));
    Ok(call.kernel(values, ty, move |args| struct_from(&names, args.arrays()?, None, args.rows)))
}

fn zip(mut call: Call) -> Result<Typed> {
    let (names, values) = pairs(&mut call)?;
    let values = (0..values.len()).map(|place| list(&call.with(values.clone()), place)).collect::<Result<Vec<_>>>()?;
    let ty = struct_of(names.iter().zip(values.iter().filter_map(|one| element_of(&one.ty).cloned())));
    if values.is_empty() {
        return call.context.cast(call.apply("array", [])?, &list_of(ty));
    }
    Ok(call.kernel(values, list_of(ty), move |args| {
        let fields = side_by_side(&args.arrays()?.iter().map(Lists::of).collect::<Result<Vec<_>>>()?)?;
        let columns = fields.iter().map(|field| field.values().clone()).collect();
        fields[0].with_values(struct_from(&names, columns, None, fields[0].values().len())?)
    }))
}

/// Pads each row's lists with NULLs to the longest of them. Where one is NULL, all are.
pub(super) fn side_by_side(all: &[Lists]) -> Result<Vec<Lists>> {
    let length = |row| all.iter().try_fold(0, |longest, own| Some(own.get(row)?.len().max(longest)));
    let padded = |own: &Lists| {
        let sources = |row| own.places(row).map(|place| Some((0, place))).chain(std::iter::repeat(None));
        Lists::of(&build(&[own.values()], own.len(), |row| {
            Ok(length(row).map(|length| sources(row).take(length).collect()))
        })?)
    };
    all.iter().map(padded).collect()
}

fn element(call: &Call, place: fn(i32, usize) -> Result<Option<usize>>) -> Result<Typed> {
    if entry_of(call.ty(0)).is_some() {
        return maps::value(call);
    }
    let all = list(call, 0)?;
    let ty = element_of(&all.ty).ok_or_else(|| call.mismatch())?.clone();
    Ok(call.kernel(vec![all, call.to(1, &DataType::Int32)?], ty, move |args| {
        let (lists, indexes) = (Lists::of(&args.array(0)?)?, args.column::<Int>(1)?);
        pick(lists.values(), args.rows, |row| {
            let Some((places, index)) = lists.get(row).zip(indexes.get(row)) else { return Ok(None) };
            Ok(place(index, places.len())?.map(|own| places.start + own))
        })
    }))
}

fn field_of_each(mut call: Call) -> Result<Typed> {
    let (all, place) = (list(&call, 0)?, usize::try_from(i64::try_from(call.constant(1)?)?).unwrap_or(usize::MAX));
    let field =
        element_of(&all.ty).and_then(fields_of).and_then(|fields| fields.get(place)).ok_or_else(|| call.mismatch())?;
    Ok(call.kernel(vec![all.clone()], list_of(field.data_type().clone()), move |args| {
        let lists = Lists::of(&args.array(0)?)?;
        let structs = lists.values().as_struct();
        lists.with_values(masked_by(structs, structs.column(place))?)
    }))
}

type Key<'k> = &'k [u8];

fn search<K: super::kernel::Kind, T: super::kernel::Put<K> + 'static>(
    call: &Call,
    ty: DataType,
    answer: fn(&[Option<Key>], Key) -> Option<T>,
) -> Result<Typed> {
    Ok(call.kernel(with_element(call, 1)?.0, ty.clone(), move |args| {
        let (lists, wanted) = (Lists::of(&args.array(0)?)?, Keys::of(&args.array(1)?)?);
        let keys = Keys::of(lists.values())?;
        let answer = |row| answer(&lists.get(row)?.map(|place| keys.get(place)).collect::<Vec<_>>(), wanted.get(row)?);
        each_row::<K, _>(args.rows, &ty, |row| Ok(answer(row)))
    }))
}

pub(super) fn rearranged(
    call: &Call,
    choose: impl Fn(Range<usize>, &Keys) -> Vec<usize> + Send + Sync + 'static,
) -> Result<Typed> {
    let all = list(call, 0)?;
    Ok(call.kernel(vec![all.clone()], all.ty, move |args| {
        let lists = Lists::of(&args.array(0)?)?;
        let keys = Keys::of(lists.values())?;
        lists.select(|_, places| Ok(Some(choose(places, &keys))))
    }))
}

pub(super) fn reverse(call: &Call) -> Result<Typed> {
    rearranged(call, |places, _| places.rev().collect())
}

fn extreme(call: &Call, is_greatest: bool) -> Result<Typed> {
    let best = rearranged(call, move |places, keys| {
        let present = places.filter_map(|place| Some((keys.get(place)?, place)));
        if is_greatest { present.max() } else { present.min() }.map(|(_, place)| place).into_iter().collect()
    })?;
    call.apply("get", [best, Typed::literal(0)])
}

pub(super) fn concat_arrays(call: &Call) -> Result<Typed> {
    let all = lists(call)?;
    let ty = all[0].ty.clone();
    Ok(call.kernel(all, ty, |args| {
        let all = args.arrays()?.iter().map(Lists::of).collect::<Result<Vec<_>>>()?;
        build(&all.iter().map(Lists::values).collect::<Vec<_>>(), args.rows, |row| {
            let parts: Option<Vec<_>> = all.iter().map(|own| own.get(row)).collect();
            Ok(parts.map(|parts| {
                (0..).zip(parts).flat_map(|(source, places)| places.map(move |place| Some((source, place)))).collect()
            }))
        })
    }))
}

/// The distinct elements of the first array that are in the second, or those that are not.
fn compare_sets(call: &Call, keeps_shared: bool) -> Result<Typed> {
    let both = lists(call)?;
    let ty = both[0].ty.clone();
    Ok(call.kernel(both, ty, move |args| {
        let (left, right) = (Lists::of(&args.array(0)?)?, Lists::of(&args.array(1)?)?);
        let (keys, others) = (Keys::of(left.values())?, Keys::of(right.values())?);
        left.select(|row, places| {
            let (mut seen, others) = (
                HashSet::new(),
                right.get(row).map(|places| places.map(|place| others.get(place)).collect::<HashSet<_>>()),
            );
            Ok(others.map(|others| {
                places
                    .filter(|place| others.contains(&keys.get(*place)) == keeps_shared && seen.insert(keys.get(*place)))
                    .collect()
            }))
        })
    }))
}

fn insert(call: Call) -> Result<Typed> {
    let (mut args, ty) = with_element(&call, 2)?;
    args.push(call.to(1, &DataType::Int32)?);
    Ok(call.kernel(args, ty, |args| {
        let (lists, new, numbers) = (Lists::of(&args.array(0)?)?, args.array(1)?, args.column::<Int>(2)?);
        build(&[lists.values(), &new], args.rows, |row| {
            let Some((places, number)) = lists.get(row).zip(numbers.get(row)) else { return Ok(None) };
            let mut sources: Vec<Source> = places.map(|place| Some((0, place))).collect();
            // A place beyond either end is reached over NULLs.
            let nulls = vec![None; check_count(number.unsigned_abs() as usize)?.saturating_sub(sources.len() + 1)];
            sources = if number > 0 { [sources, nulls] } else { [nulls, sources] }.concat();
            sources.insert(place_of(number, sources.len() + 1)?.unwrap_or(0), Some((1, row)));
            Ok(Some(sources))
        })
    }))
}
