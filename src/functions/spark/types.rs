//! Spark's types as Arrow's, their names, and which of them give way to which.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, IntervalUnit, TimeUnit};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::call::{Context, Typed};
use super::interval_text::Units;
use crate::error::{Error, Result};
use crate::syntax::parser::spark_tokens;
use crate::table::arrays::is_variant_or_geo;
use crate::table::schema::MAX_DEPTH;
use crate::table::{Primitive, variant::is_variant};

pub(super) const STRING: DataType = DataType::Utf8View;
/// TIMESTAMP_NTZ.
pub(super) const CLOCK: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(super) const YEAR_MONTH: DataType = DataType::Interval(IntervalUnit::YearMonth);
pub(super) const DAY_TIME: DataType = DataType::Duration(TimeUnit::Microsecond);
/// The older kind of interval, which has both months and days.
pub(super) const CALENDAR: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(super) const MAX_DIGITS: i32 = 38;

pub(super) fn list_of(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

pub(super) fn struct_of(fields: impl IntoIterator<Item = (impl Into<String>, DataType)>) -> DataType {
    DataType::Struct(fields.into_iter().map(|(name, ty)| Field::new(name, ty, true)).collect())
}

pub(super) fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry), false)), false)
}

pub(super) fn element_of(ty: &DataType) -> Option<&DataType> {
    use DataType::*;
    if let List(element) | LargeList(element) | FixedSizeList(element, _) = ty {
        Some(element.data_type())
    } else {
        None
    }
}

pub(super) fn entry_of(ty: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = ty else { return None };
    let DataType::Struct(fields) = entries.data_type() else { return None };
    Some((fields.first()?.data_type(), fields.get(1)?.data_type()))
}

/// A variant is a struct only to Arrow.
pub(super) fn fields_of(ty: &DataType) -> Option<&Fields> {
    if let DataType::Struct(fields) = ty { Some(fields).filter(|_| !is_variant_or_geo(ty)) } else { None }
}

pub(crate) fn has_fields(ty: &DataType) -> bool {
    fields_of(element_of(ty).unwrap_or(ty)).is_some()
}

/// As `typeof` and DESCRIBE give it.
pub(crate) fn type_name(field: &Field) -> String {
    name_of(field.data_type(), Units::of_field(field))
}

pub(super) fn is_interval(ty: &DataType) -> bool {
    matches!(*ty, YEAR_MONTH | DataType::Duration(_))
}

pub(super) fn is_datetime(ty: &DataType) -> bool {
    matches!(ty, DataType::Date32 | DataType::Timestamp(..))
}

fn is_atomic(ty: &DataType) -> bool {
    !ty.is_nested() && *ty != CALENDAR
}

/// The precision and the scale of the decimal that holds an exact number.
pub(super) fn digits(ty: &DataType) -> Option<(i32, i32)> {
    Some(match *ty {
        DataType::Decimal128(precision, scale) => (precision.into(), scale.into()),
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (20, 0),
        _ => return None,
    })
}

pub(super) fn decimal(precision: i32, scale: i32) -> DataType {
    DataType::Decimal128(precision.clamp(1, MAX_DIGITS) as u8, scale.clamp(0, MAX_DIGITS) as i8)
}

/// Whether Spark casts an argument of type `from` to what a function expects, without being told to.
pub(super) fn casts_implicitly(from: &DataType, to: &DataType) -> bool {
    from == to
        || from.is_null()
        || (from.is_string() && !to.is_nested())
        || (to.is_string() && is_atomic(from))
        || (from.is_numeric() && to.is_numeric())
        || (is_datetime(from) && is_datetime(to))
        || (from.is_binary() && to.is_binary())
        || matches!((from, to), (DataType::Duration(_), DataType::Duration(_)))
}

/// As `typeof` gives it.
pub(super) fn name_of(ty: &DataType, units: Option<Units>) -> String {
    let inner = |ty| name_of(ty, None);
    let name = match ty {
        _ if is_variant(ty) => "variant",
        _ if is_interval(ty) => {
            return format!("interval {}", units.unwrap_or(Units::all_of(ty)).to_string().to_lowercase());
        }
        _ if let Some(element) = element_of(ty) => return format!("array<{}>", inner(element)),
        _ if let Some((key, value)) = entry_of(ty) => return format!("map<{},{}>", inner(key), inner(value)),
        DataType::Struct(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|field| format!("{}:{}", field.name(), inner(field.data_type()))).collect();
            return format!("struct<{}>", fields.join(","));
        }
        DataType::Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        DataType::Null => "void",
        DataType::Boolean => "boolean",
        DataType::Int8 => "tinyint",
        DataType::Int16 => "smallint",
        DataType::Int32 => "int",
        DataType::Int64 => "bigint",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Date32 => "date",
        DataType::Timestamp(_, None) => "timestamp_ntz",
        DataType::Timestamp(..) => "timestamp",
        DataType::Interval(_) => "interval",
        _ if ty.is_string() => "string",
        _ if ty.is_binary() => "binary",
        other => return crate::table::Type::describe(other),
    };
    name.to_owned()
}

/// The one Arrow type that stands for a type of Spark's, of the several in which a column may come.
pub(super) fn canonical(ty: &DataType, zone: &Arc<str>) -> DataType {
    use DataType::*;
    match ty {
        _ if ty.is_string() => STRING,
        _ if let Some(element) = element_of(ty) => list_of(canonical(element, zone)),
        _ if let Some((key, value)) = entry_of(ty) => map_of(canonical(key, zone), canonical(value, zone)),
        _ if let Some(fields) = fields_of(ty) => {
            struct_of(fields.iter().map(|field| (field.name(), canonical(field.data_type(), zone))))
        }
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Timestamp(_, None) => CLOCK,
        Timestamp(..) => Timestamp(TimeUnit::Microsecond, Some(Arc::clone(zone))),
        Duration(_) => DAY_TIME,
        Dictionary(_, values) => canonical(values, zone),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        other => other.clone(),
    }
}

impl Context<'_> {
    pub(super) fn canonical(&self, ty: &DataType) -> DataType {
        canonical(ty, &self.zone.name)
    }

    /// The type in which Spark compares or combines values of two types.
    pub(super) fn wider(&self, left: &DataType, right: &DataType) -> Option<DataType> {
        use DataType::*;
        let (left, right) = (&self.canonical(left), &self.canonical(right));
        Some(match (left, right) {
            _ if left == right => left.clone(),
            (Null, other) | (other, Null) => other.clone(),
            _ if self.is_legacy
                && let Some(ty) = super::legacy::wider(left, right) =>
            {
                ty?
            }
            (&STRING, other) | (other, &STRING) => match other {
                _ if other.is_integer() => Int64,
                _ if other.is_numeric() => Float64,
                _ if !is_atomic(other) => return None,
                _ => other.clone(),
            },
            _ if left.is_integer() && right.is_integer() => {
                std::cmp::max_by_key(left, right, |ty| ty.primitive_width()).clone()
            }
            _ if let Some(((p1, s1), (p2, s2))) = digits(left).zip(digits(right)) => {
                let whole = (p1 - s1).max(p2 - s2);
                let scale = s1.max(s2).min(MAX_DIGITS - whole);
                decimal(whole + scale, scale)
            }
            _ if left.is_numeric() && right.is_numeric() => Float64,
            (Date32, &CLOCK) | (&CLOCK, Date32) => CLOCK,
            _ if is_datetime(left) && is_datetime(right) => self.timestamp(),
            (List(left), List(right)) => list_of(self.wider(left.data_type(), right.data_type())?),
            _ if let Some(((k1, v1), (k2, v2))) = entry_of(left).zip(entry_of(right)) => {
                map_of(self.wider(k1, k2)?, self.wider(v1, v2)?)
            }
            _ => {
                let (left, right) =
                    fields_of(left).zip(fields_of(right)).filter(|(left, right)| left.len() == right.len())?;
                let field = |(left, right): (&Arc<Field>, &Arc<Field>)| {
                    let ty = self.wider(left.data_type(), right.data_type());
                    Some((left.name().clone(), ty.filter(|_| left.name().eq_ignore_ascii_case(right.name()))?))
                };
                struct_of(left.iter().zip(right).map(field).collect::<Option<Vec<_>>>()?)
            }
        })
    }

    /// The values in their common type. `None` if they have none.
    pub fn unified(&self, values: Vec<Typed>) -> Result<Option<Vec<Typed>>> {
        let Some(ty) = values.iter().try_fold(DataType::Null, |ty, next| self.wider(&ty, &next.ty)) else {
            return Ok(None);
        };
        let units = values.iter().filter(|one| is_interval(&one.ty)).map(Typed::units).reduce(Units::with);
        // Two types that Spark takes for one need no cast, which would keep a filter from pruning.
        if values.iter().all(|one| one.ty == values[0].ty && one.units == values[0].units) {
            return Ok(Some(values));
        }
        values.into_iter().map(|one| self.cast_to(one, &ty, units, false)).collect::<Result<_>>().map(Some)
    }

    /// A type as SQL spells it, or a list of columns such as `a INT, b STRING`.
    /// It may also be in the JSON that `StructType.json()` gives.
    pub fn parse_type(&self, text: &str) -> Result<(DataType, Option<Units>)> {
        if text.trim_start().starts_with(['{', '"']) {
            return self.parse_type(&super::json_types::type_text(text)?);
        }
        let split = |token| match token {
            Token::ShiftRight => vec![Token::Gt, Token::Gt],
            Token::Neq => vec![Token::Lt, Token::Gt],
            other => vec![other],
        };
        let all: Vec<_> = spark_tokens(&text.replace(">=", "> =")).into_iter().flat_map(split).collect();
        let (mut one, mut columns) =
            (TypeParser { context: self, rest: &all }, TypeParser { context: self, rest: &all });
        match one.ty(0) {
            Ok(ty) if one.rest.is_empty() => Ok(ty),
            _ if let Ok(fields) = columns.fields(0)
                && columns.rest.is_empty() =>
            {
                Ok((fields, None))
            }
            other => {
                Err(other.err().unwrap_or_else(|| Error::unsupported(format!("the type {text} is not supported"))))
            }
        }
    }
}

struct TypeParser<'a> {
    context: &'a Context<'a>,
    rest: &'a [Token],
}

impl TypeParser<'_> {
    fn take<T>(&mut self, read: impl FnOnce(&Token) -> Option<T>) -> Option<T> {
        let found = read(self.rest.first()?)?;
        self.rest = &self.rest[1..];
        Some(found)
    }

    fn symbol(&mut self, wanted: &Token) -> bool {
        self.take(|token| (token == wanted).then_some(())).is_some()
    }

    fn expect(&mut self, wanted: &Token) -> Result<()> {
        if self.symbol(wanted) { Ok(()) } else { Err(Error::syntax(format!("a type lacks '{wanted}'"))) }
    }

    fn word(&mut self) -> Result<String> {
        self.take(|token| if let Token::Word(word) = token { Some(word.value.clone()) } else { None })
            .ok_or_else(|| Error::syntax("a type lacks a name"))
    }

    fn words(&mut self, wanted: &str) -> bool {
        let count = wanted.split(' ').count();
        let is_next = self.rest.len() >= count
            && wanted.split(' ').zip(self.rest).all(|(word, token)| token.to_string().eq_ignore_ascii_case(word));
        self.rest = &self.rest[if is_next { count } else { 0 }..];
        is_next
    }

    fn fields(&mut self, depth: usize) -> Result<DataType> {
        let mut fields = Vec::new();
        while self.rest.first().is_some_and(|next| *next != Token::Gt)
            && (fields.is_empty() || self.symbol(&Token::Comma))
        {
            let name = self.word()?;
            self.symbol(&Token::Colon);
            fields.push((name, self.ty(depth + 1)?.0));
            self.words("NOT NULL");
            if self.words("COMMENT") {
                self.take(|_| Some(()));
            }
        }
        Ok(struct_of(fields))
    }

    fn ty(&mut self, depth: usize) -> Result<(DataType, Option<Units>)> {
        use DataType::*;
        let name = self.word()?.to_uppercase();
        if depth > MAX_DEPTH {
            return Err(Error::unsupported(format!("a type cannot be nested more than {MAX_DEPTH} deep")));
        }
        if let "ARRAY" | "MAP" | "STRUCT" = &*name {
            self.expect(&Token::Lt)?;
            let mut ty = if name == "STRUCT" { self.fields(depth)? } else { self.ty(depth + 1)?.0 };
            if name == "MAP" {
                self.expect(&Token::Comma)?;
                ty = map_of(ty, self.ty(depth + 1)?.0);
            }
            return self.expect(&Token::Gt).map(|()| (if name == "ARRAY" { list_of(ty) } else { ty }, None));
        }
        let mut numbers = Vec::new();
        while self.rest.get(1).is_some_and(|next| matches!(next, Token::Number(..)))
            && self.symbol(if numbers.is_empty() { &Token::LParen } else { &Token::Comma })
        {
            numbers.push(
                self.take(|token| token.to_string().parse::<i32>().ok())
                    .ok_or_else(|| Error::syntax("a type has a wrong number"))?,
            );
        }
        if !numbers.is_empty() {
            self.expect(&Token::RParen)?;
        }
        let ty = match (&*name, &numbers[..]) {
            ("VOID", []) => Null,
            ("BOOLEAN", []) => Boolean,
            ("TINYINT" | "BYTE", []) => Int8,
            ("SMALLINT" | "SHORT", []) => Int16,
            ("INT" | "INTEGER", []) => Int32,
            ("BIGINT" | "LONG", []) => Int64,
            ("FLOAT" | "REAL", []) => Float32,
            ("DOUBLE", []) => Float64,
            ("DECIMAL" | "DEC" | "NUMERIC", []) => decimal(10, 0),
            ("DECIMAL" | "DEC" | "NUMERIC", &[precision @ 1..=MAX_DIGITS]) => decimal(precision, 0),
            ("DECIMAL" | "DEC" | "NUMERIC", &[precision @ 1..=MAX_DIGITS, scale]) if scale <= precision => {
                decimal(precision, scale)
            }
            ("STRING", []) | ("VARCHAR" | "CHAR" | "CHARACTER", [_]) if !self.words("COLLATE") => STRING,
            ("STRING", []) => return Err(Error::unsupported("COLLATE is not supported")),
            ("BINARY", []) => Binary,
            ("DATE", []) => Date32,
            ("TIMESTAMP", []) if self.words("WITHOUT TIME ZONE") => CLOCK,
            ("TIMESTAMP_NTZ", []) => CLOCK,
            ("TIMESTAMP" | "TIMESTAMP_LTZ", []) => self.context.timestamp(),
            ("VARIANT", []) => Primitive::Variant.to_arrow(&self.context.zone.name),
            ("INTERVAL", []) => {
                let unit = |token: &Token| Units::parse(&token.to_string());
                let Some(first) = self.take(unit) else { return Ok((CALENDAR, None)) };
                let last =
                    if self.words("TO") { self.take(unit).filter(|last| first.precedes(*last)) } else { Some(first) };
                let units = first.with(last.ok_or_else(|| Error::syntax("an interval's units are out of order"))?);
                return Ok((units.ty(), Some(units)));
            }
            _ => {
                return Err(Error::unsupported(format!(
                    "the type {name} is not supported in Spark's SQL with these arguments"
                )));
            }
        };
        Ok((ty, None))
    }
}
