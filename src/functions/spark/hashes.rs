//! Checksums and hashes, bit for bit as Spark's.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Int32Type, Int64Type};
use datafusion::functions::crypto::expr_fn::digest;
use datafusion::logical_expr::lit;
use sha1::{Digest, Sha1};

use super::Entry;
use super::call::{Call, Typed};
use super::encodings::hex;
use super::kernel::{Bin, Column, Double, Int, Long, Months, Str, each_row, rows};
use super::lists::Lists;
use super::types::{CALENDAR, STRING, YEAR_MONTH};
use crate::error::{Error, Result};
use crate::table::arrays::{checked_cast, holds, is_variant_or_geo, masked_by};

const SEED: u64 = 42;
/// A decimal of up to this many digits is hashed as a long.
const LONG_DIGITS: u8 = 18;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("crc32(expr)", |call| rows!(call, |bytes: Bin| -> Long { i64::from(crc32fast::hash(bytes)) })),
    ("md5(expr)", |call| digest_by(&call, "md5")),
    ("sha|sha1(expr)", |call| rows!(call, |bytes: Bin| -> Str { hex(&Sha1::digest(bytes)) })),
    ("sha2(expr, bitLength)", |mut call| match call.constant(1)?.to_string().parse::<i32>() {
        Ok(0) => digest_by(&call, "sha256"),
        Ok(bits @ (224 | 256 | 384 | 512)) => digest_by(&call, &format!("sha{bits}")),
        _ => call.context.cast(Typed::null(), &STRING),
    }),
    ("hash(expr[, ...])", |call| hash(&call, DataType::Int32, |bytes, seed| murmur3(bytes, seed as u32).into())),
    ("xxhash64(expr[, ...])", |call| {
        hash(&call, DataType::Int64, |bytes, seed| twox_hash::XxHash64::oneshot(seed, bytes))
    }),
];

fn digest_by(call: &Call, algorithm: &str) -> Result<Typed> {
    let bytes = Typed::new(digest(call.to(0, &DataType::Binary)?.expr, lit(algorithm)), DataType::Binary);
    rows!(call.with(vec![bytes]), |bytes: Bin| -> Str { hex(bytes) })
}

/// Spark's differs from the usual one in that it mixes in each byte of the tail as a word of its own, with its sign.
fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let (words, tail) = bytes.as_chunks::<4>();
    let words =
        words.iter().map(|word| u32::from_le_bytes(*word)).chain(tail.iter().map(|byte| byte.cast_signed() as u32));
    let mixed = words.fold(seed, |hash, word| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    let rounds = [(16, 0x85eb_ca6b), (13, 0xc2b2_ae35), (16, 1)];
    rounds
        .into_iter()
        .fold(mixed ^ bytes.len() as u32, |hash, (shift, factor)| (hash ^ (hash >> shift)).wrapping_mul(factor))
}

/// The hashes by which Spark's own hash tables place INTs, BIGINTs and strings. `None` for other types.
pub(super) fn in_hash_table(values: &ArrayRef) -> Option<Vec<u32>> {
    let of_text = |text: &str| murmur3(text.as_bytes(), 42);
    let codes: Vec<u32> = match values.data_type() {
        DataType::Utf8View => values.as_string_view().iter().map(|text| text.map_or(0, of_text)).collect(),
        DataType::Int32 => values.as_primitive::<Int32Type>().values().iter().map(|own| own.cast_unsigned()).collect(),
        DataType::Int64 => {
            values.as_primitive::<Int64Type>().values().iter().map(|own| (own ^ (own >> 32)) as u32).collect()
        }
        _ => return None,
    };
    Some(codes.into_iter().map(|code| murmur3(&code.to_le_bytes(), 0)).collect())
}

type Mix = fn(&[u8], u64) -> u64;
/// Mixes the value at a place into a hash.
type Hasher = Box<dyn Fn(usize, u64) -> u64>;

fn hash(call: &Call, ty: DataType, mix: Mix) -> Result<Typed> {
    if call
        .args
        .iter()
        .any(|one| holds(&one.ty, &|part| matches!(*part, DataType::Map(..) | CALENDAR) || is_variant_or_geo(part)))
    {
        return Err(call.mismatch());
    }
    let args = call
        .args
        .iter()
        .map(|one| call.context.cast(one.clone(), &call.context.canonical(&one.ty)))
        .collect::<Result<_>>()?;
    Ok(call.kernel(args, ty.clone(), move |args| {
        let hashers = args.arrays()?.iter().map(|values| hasher(values, mix)).collect::<Result<Vec<_>>>()?;
        let hash = |row| hashers.iter().fold(SEED, |seed, hasher| hasher(row, seed));
        match ty {
            DataType::Int32 => each_row::<Int, _>(args.rows, &ty, |row| Ok(hash(row) as i32)),
            _ => each_row::<Long, _>(args.rows, &ty, |row| Ok(hash(row).cast_signed())),
        }
    }))
}

fn hasher(values: &ArrayRef, mix: Mix) -> Result<Hasher> {
    use DataType::*;
    fn of<B: AsRef<[u8]>>(mix: Mix, bytes: impl Fn(usize) -> Option<B> + 'static) -> Hasher {
        Box::new(move |place, seed| bytes(place).map_or(seed, |bytes| mix(bytes.as_ref(), seed)))
    }
    Ok(match values.data_type() {
        Null => Box::new(|_, seed| seed),
        Boolean | Int8 | Int16 | Int32 | Date32 => {
            let numbers = Column::<Int>::of(&checked_cast(values, &Int32)?)?;
            of(mix, move |place| numbers.get(place).map(i32::to_le_bytes))
        }
        &YEAR_MONTH => {
            let months = Column::<Months>::of(values)?;
            of(mix, move |place| months.get(place).map(i32::to_le_bytes))
        }
        Int64 | Timestamp(..) | Duration(_) => {
            let numbers = Column::<Long>::of(&checked_cast(values, &Int64)?)?;
            of(mix, move |place| numbers.get(place).map(i64::to_le_bytes))
        }
        // Adding 0 makes 0.0 of -0.0.
        Float32 => {
            let numbers = values.as_primitive::<Float32Type>().clone();
            of(mix, move |place| numbers.is_valid(place).then(|| (numbers.value(place) + 0.0).to_le_bytes()))
        }
        Float64 => {
            let numbers = Column::<Double>::of(values)?;
            of(mix, move |place| numbers.get(place).map(|number| (number + 0.0).to_le_bytes()))
        }
        &Decimal128(precision, _) => {
            let numbers = values.as_primitive::<Decimal128Type>().clone();
            let bytes = move |number: i128| match precision <= LONG_DIGITS {
                true => (number as i64).to_le_bytes().to_vec(),
                false => number.to_be_bytes()[((number ^ (number >> 127)).leading_zeros() as usize - 1) / 8..].to_vec(),
            };
            of(mix, move |place| numbers.is_valid(place).then(|| bytes(numbers.value(place))))
        }
        Utf8View | Binary => {
            let all = Column::<Bin>::of(values)?;
            Box::new(move |place, seed| all.get(place).map_or(seed, |bytes| mix(bytes, seed)))
        }
        List(_) => {
            let lists = Lists::of(values)?;
            let element = hasher(lists.values(), mix)?;
            Box::new(move |row, seed| lists.places(row).fold(seed, |seed, place| element(place, seed)))
        }
        Struct(_) => {
            let whole = values.as_struct();
            let fields = whole
                .columns()
                .iter()
                .map(|field| hasher(&masked_by(whole, field)?, mix))
                .collect::<Result<Vec<_>>>()?;
            Box::new(move |row, seed| fields.iter().fold(seed, |seed, field| field(row, seed)))
        }
        other => {
            return Err(Error::unsupported(format!(
                "a value of type {} cannot be hashed",
                super::types::name_of(other, None)
            )));
        }
    })
}
