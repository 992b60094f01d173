//! The functions that give rows, such as `explode`. Each is some lists, whose elements are unnested side by side.

use datafusion::common::ScalarValue;

use super::arrays::list;
use super::call::{Call, Context, Typed};
use super::types::{element_of, entry_of, fields_of};
use crate::error::Result;

pub(crate) struct Generated {
    /// Each with the name of its column.
    pub lists: Vec<(String, Typed)>,
    /// Whether there is a row of NULLs where the lists are empty.
    pub keeps_empty: bool,
}

type Generator = fn(Call) -> Result<Vec<(String, Typed)>>;

fn generator(name: &str) -> Option<Generator> {
    Some(match name {
        "explode" | "explode_outer" => explode,
        "posexplode" | "posexplode_outer" => posexplode,
        "inline" | "inline_outer" => inline,
        "variant_explode" | "variant_explode_outer" => {
            |call| inline(call.with(vec![call.context.apply("variant entries", call.args.clone())?]))
        }
        "stack" => stack,
        "json_tuple" => json_tuple,
        _ => return None,
    })
}

pub(crate) fn is_generator(name: &str) -> bool {
    generator(name).is_some()
}

pub(crate) fn generate(context: &Context, name: &str, args: Vec<Typed>) -> Result<Generated> {
    let make = generator(name).ok_or_else(|| crate::error::Error::internal(format!("{name} is no generator")))?;
    Ok(Generated { lists: make(Call::new(name, args, context))?, keeps_empty: name.ends_with("_outer") })
}

fn explode(call: Call) -> Result<Vec<(String, Typed)>> {
    match &call.args[..] {
        [only] if entry_of(&only.ty).is_some() => Ok(vec![
            ("key".to_owned(), call.apply("map_keys", [only.clone()])?),
            ("value".to_owned(), call.apply("map_values", [only.clone()])?),
        ]),
        [only] if element_of(&only.ty).is_some() => Ok(vec![("col".to_owned(), only.clone())]),
        _ => Err(call.mismatch()),
    }
}

fn posexplode(call: Call) -> Result<Vec<(String, Typed)>> {
    let mut lists = explode(call.clone())?;
    lists.insert(0, ("pos".to_owned(), call.apply("places in", [lists[0].1.clone()])?));
    Ok(lists)
}

fn inline(call: Call) -> Result<Vec<(String, Typed)>> {
    let structs = list(&call, 0)?;
    let fields =
        element_of(&structs.ty).and_then(fields_of).filter(|_| call.args.len() == 1).ok_or_else(|| call.mismatch())?;
    let column = |(place, name): (i64, &String)| {
        Ok((name.clone(), call.apply("field of each", [structs.clone(), Typed::literal(place)])?))
    };
    (0..).zip(fields.iter().map(|field| field.name())).map(column).collect()
}

fn stack(mut call: Call) -> Result<Vec<(String, Typed)>> {
    let ScalarValue::Int32(Some(rows @ 1..=1_000_000)) = call.constant(0)? else { return Err(call.mismatch()) };
    let (rows, values) = (rows as usize, call.args.len() - 1);
    let width = Some(values.div_ceil(rows)).filter(|width| *width > 0).ok_or_else(|| call.mismatch())?;
    let column = |place| {
        Ok((
            format!("col{place}"),
            call.context.apply("array", (0..rows).map(|row| call.arg(1 + row * width + place)).collect())?,
        ))
    };
    (0..width).map(column).collect()
}

fn json_tuple(call: Call) -> Result<Vec<(String, Typed)>> {
    if call.args.len() < 2 || call.args.iter().any(|one| !one.ty.is_string() && !one.ty.is_null()) {
        return Err(call.mismatch());
    }
    let column = |place| {
        Ok((
            format!("c{}", place - 1),
            call.apply("array", [call.apply("json field", [call.arg(0), call.arg(place)])?])?,
        ))
    };
    (1..call.args.len()).map(column).collect()
}
